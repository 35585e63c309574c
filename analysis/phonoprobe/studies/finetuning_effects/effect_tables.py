"""Aggregate the stored scores of fine-tuning runs into result tables, without embeddings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from phonoprobe.io.tables import Metrics, Tables, add_constant_columns, concatenate_tables
from phonoprobe.studies.fairness.diagnosis_rule import DiagnosisSettings
from phonoprobe.studies.fairness.knn import KnnDistances
from phonoprobe.studies.fairness.probe_scores import ProbeScores
from phonoprobe.studies.fairness.speaker_groups import select_compared_speakers
from phonoprobe.studies.finetuning_effects.effect_settings import (
    EffectSettings,
    VariantMeasurements,
)
from phonoprobe.studies.finetuning_effects.error_rates import (
    ERROR_RATES,
    build_group_errors,
    compute_speaker_errors,
)
from phonoprobe.studies.finetuning_effects.manipulation_checks import (
    build_manipulation_checks,
    get_verified_runs,
)
from phonoprobe.studies.finetuning_effects.run_comparisons import (
    CTC,
    PRETRAINED,
    RESEEDED,
    build_layer_changes,
    compute_speaker_measures,
    pair_runs,
)
from phonoprobe.studies.finetuning_effects.verdict_rule import EFFECTS, build_verdicts


@dataclass(frozen=True)
class EncoderScores:
    """The fairness study's scores for one encoder on one corpus."""

    probes: ProbeScores
    knn: KnnDistances


@dataclass(frozen=True)
class VariantScores(EncoderScores):
    """A fine-tuned encoder's scores, with the result of `measure_variant`."""

    measurements: VariantMeasurements


@dataclass(frozen=True)
class FinetuningExperiment:
    """One base encoder and its fine-tuning runs, evaluated on one corpus.

    Attributes:
        corpus: The corpus's name.
        encoder: The base encoder's name, which keys the metrics.
        label: The base encoder's label in result tables.
        groups: The corpus's group assignments.
        references: The reference transcripts, from `select_references`.
        base: The base encoder's scores.
        runs: Each variant's scores, keyed by run name.
    """

    corpus: str
    encoder: str
    label: str
    groups: pd.DataFrame
    references: pd.DataFrame
    base: EncoderScores
    runs: Mapping[str, VariantScores]


def build_finetuning_tables(
    experiments: Sequence[FinetuningExperiment],
    diagnosis: DiagnosisSettings,
    settings: EffectSettings,
) -> tuple[Tables, Metrics]:
    """Return the result tables and metrics of `experiments`. Both are empty if there are none."""
    if not experiments:
        return {}, {}
    table_sets = [{"settings": pd.DataFrame([diagnosis.model_dump() | settings.model_dump()])}]
    metrics: Metrics = defaultdict(dict)
    for experiment in experiments:
        if tables := build_experiment_tables(experiment, diagnosis, settings):
            corpus = experiment.corpus
            table_sets.append(add_constant_columns(tables, corpus=corpus, encoder=experiment.label))
            metrics[corpus][experiment.encoder] = compute_metrics(tables)
    return concatenate_tables(table_sets), metrics


def build_experiment_tables(
    experiment: FinetuningExperiment, diagnosis: DiagnosisSettings, settings: EffectSettings
) -> Tables:
    """Build `recognition`, `actions`, `changes` and `verdicts`, omitting the empty ones."""
    members = select_compared_speakers(experiment.groups)
    members, runs = members[["variable", "group", "reference", "speaker"]], experiment.runs
    if members.empty:
        return {}
    measurements = {run: scores.measurements for run, scores in runs.items()}
    speaker_errors = {
        run: compute_speaker_errors(experiment.references, measurements[run].hypotheses)
        for run in runs
    }
    contrasts = {run: scores.probes.contrasts for run, scores in runs.items()}
    tables = {"recognition": build_group_errors(speaker_errors, contrasts, members, diagnosis)}
    if CTC in runs:  # it is one side of every comparison
        speaker_measures = {
            run: compute_speaker_measures(scores.probes.speaker_f1, scores.knn, members)
            for run, scores in {PRETRAINED: experiment.base, **runs}.items()
        }
        pairs, confidence_level = pair_runs(speaker_measures), 1 - diagnosis.alpha
        checks = build_manipulation_checks(measurements, confidence_level, settings.action_margin)
        best_layers = runs[CTC].probes.best_layers
        tables |= {
            "actions": checks,
            "changes": build_layer_changes(pairs, confidence_level),
            "verdicts": build_verdicts(pairs, best_layers, get_verified_runs(checks), diagnosis),
        }
    return {name: table for name, table in tables.items() if len(table)}


def compute_metrics(tables: Tables) -> dict[str, Any]:
    """Return each run's mean error rates over groups, manipulation check and verdict counts."""
    rates = tables["recognition"].groupby("run", sort=False)[list(ERROR_RATES)].mean().round(4)
    metrics = {run: row.dropna().to_dict() for run, row in rates.iterrows()}
    verified_runs = get_verified_runs(tables.get("actions", pd.DataFrame()))
    for run, rows in tables["verdicts"].groupby("run") if "verdicts" in tables else ():
        if run != RESEEDED:
            metrics[run] |= {
                "acted": int(run in verified_runs),
                "effects": int(rows.verdict.isin(EFFECTS).sum()),
                "no_effect": int((rows.verdict == "no effect").sum()),
                "inconclusive": int((rows.verdict == "inconclusive").sum()),
            }
    return metrics
