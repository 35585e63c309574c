"""The fairness study's result tables and metrics, from designs, probe scores and KNN distances."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from phonoprobe.execution.parallel import map_jobs
from phonoprobe.io.tables import Metrics, Tables, add_constant_columns, concatenate_tables
from phonoprobe.studies.fairness.diagnosis_rule import FINDING_VERDICTS, DiagnosisSettings
from phonoprobe.studies.fairness.fairness_curves import build_curve_tables
from phonoprobe.studies.fairness.group_confounds import AudioControls
from phonoprobe.studies.fairness.group_summary import (
    SUMMARY_COLUMNS,
    build_group_summary,
    build_part_table,
)
from phonoprobe.studies.fairness.knn import KnnDistances
from phonoprobe.studies.fairness.probe_scores import ProbeScores
from phonoprobe.studies.fairness.simulation import simulate_examples
from phonoprobe.studies.fairness.speaker_groups import select_compared_speakers
from phonoprobe.studies.fairness.study_design import StudyDesign


@dataclass(frozen=True)
class FairnessPair:
    """The measurements of one corpus and encoder.

    `encoder` is the encoder's key in the metrics, and `label` its name in the result tables.
    """

    corpus: str
    encoder: str
    label: str
    design: StudyDesign
    probes: ProbeScores
    knn: KnnDistances
    controls: AudioControls | None = None


def build_fairness_tables(
    pairs: Sequence[FairnessPair], settings: DiagnosisSettings
) -> tuple[Tables, Metrics]:
    """Return the result tables by file stem, and the metrics by corpus and encoder.

    The tables always include `summary`, which is empty if `pairs` is.
    """
    parts = [
        {"summary": pd.DataFrame(columns=["corpus", "encoder", *SUMMARY_COLUMNS])},
        {"settings": pd.DataFrame([settings.model_dump()])},
        simulate_examples(),
    ]
    for corpus, design in {pair.corpus: pair.design for pair in pairs}.items():
        parts.append(add_constant_columns(build_corpus_tables(design), corpus=corpus))
    metrics: Metrics = {}

    def tabulate_pair(pair: FairnessPair) -> Tables:
        return build_pair_tables(pair.design, pair.probes, pair.knn, settings, pair.controls)

    table_sets = map_jobs(tabulate_pair, pairs, "Tabulating the diagnoses", "processes")
    for pair, tables in zip(pairs, table_sets, strict=True):
        parts.append(add_constant_columns(tables, corpus=pair.corpus, encoder=pair.label))
        if "gaps" in tables:
            pair_metrics = compute_metrics(tables["summary"], tables["gaps"])
            metrics.setdefault(pair.corpus, {})[pair.encoder] = pair_metrics
    return concatenate_tables(parts), metrics


def build_corpus_tables(design: StudyDesign) -> Tables:
    """Return the encoder-independent result tables: `groups`, `left_out` and `losses`."""
    groups, splits, keys = design.groups, design.splits, ["variable", "group"]
    speakers = groups.merge(design.speech, how="left").assign(female=groups.gender == "female")
    by_group = select_compared_speakers(speakers).groupby(keys, sort=False)
    table = by_group.agg(reference=("reference", "first"), speakers=("speaker", "size"))
    table = table.join(by_group[["female", "words", "words_lost"]].sum())
    training = splits[(splits.role == "single") & (splits.replication == 0)].groupby(keys).size()
    left_out = groups[groups.reason != ""].groupby([*keys, "reason"]).size().rename("speakers")
    return {
        "groups": table.join(training.rename("training_speakers")).reset_index(),
        "left_out": left_out.reset_index(),
        "losses": design.losses,
    }


def build_pair_tables(
    design: StudyDesign,
    probes: ProbeScores,
    knn: KnnDistances,
    settings: DiagnosisSettings,
    controls: AudioControls | None = None,
) -> Tables:
    """Return one pair's `summary`, and the other tables for which it has measurements."""
    members, distances = design.members, knn.select_all_words()
    tables = {"summary": build_group_summary(design, probes, knn, settings, controls)}
    if len(probes.best_layers):
        tables |= build_curve_tables(probes, distances.merge(members), members)
        tables["parts"] = build_part_table(probes.parts, tables["summary"], settings)
    if len(distances):
        is_measured = members.speaker.isin(distances.speaker)
        by_group = is_measured.groupby([members.variable, members.group])
        tables["knn_samples"] = knn.samples
        tables["knn_speakers"] = by_group.agg(speakers="size", measured="sum").reset_index()
        tables["example"] = knn.example.merge(distances)
    return tables


def compute_metrics(summary: pd.DataFrame, gaps: pd.DataFrame) -> dict[str, Any]:
    """Return one pair's macro F1, F1 gap and number of findings, by variable."""
    finding_counts = summary.diagnosis.isin(FINDING_VERDICTS).groupby(summary.variable).sum()
    return {
        row.variable: {
            "macro_f1": round(row.macro_f1, 4),
            "gap_percent": round(row.gap, 2),
            "findings": int(finding_counts[row.variable]),
        }
        for row in gaps.itertuples()
    }
