"""The recognition study's result tables. They need no alignment, audio or embeddings.

speakers = add_intersection_columns(relabel_speakers(manifest.speakers, rules), variables)
groups = assign_groups(speakers, speakers.speaker, variables, group_settings)
references = select_references(manifest.utterances)
results = build_recognition_results(corpus, references, groups, hypotheses, settings, baseline)
results.write_public_tables(directory)
summary = add_error_rates(summary, results.rates)
has_regressed = len(find_regressions(results.comparison, max_regression_points)) > 0
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import pandas as pd

from phonoprobe.io.tables import (
    Tables,
    TableSet,
    add_constant_columns,
    concatenate_tables,
    write_csv,
    write_csvs,
)
from phonoprobe.studies.recognition import error_sources
from phonoprobe.studies.recognition.error_counts import (
    EDIT_COUNTS,
    compute_speaker_rates,
    count_errors,
)
from phonoprobe.studies.recognition.geometry_correlations import build_geometry_table
from phonoprobe.studies.recognition.group_members import count_gaps, select_members
from phonoprobe.studies.recognition.group_rates import build_group_rates, summarize_speakers
from phonoprobe.studies.recognition.poisson_regression import build_adjusted_ratios
from phonoprobe.studies.recognition.recognition_settings import RecognitionSettings
from phonoprobe.studies.recognition.system_comparison import compare_systems
from phonoprobe.studies.statistics import Estimate

WORST_RECORDING_COUNT = 50
SUMMARY_KEYS = ["corpus", "encoder", "variable", "group"]
SUMMARY_RATE_COLUMNS = [
    column for name in ("wer", "cer", "wer_difference") for column in Estimate().to_columns(name)
]


@dataclass(frozen=True)
class RecognitionResults(TableSet):
    """The tables of docs/recognition.md. One that does not apply is empty, without columns.

    Every table has `corpus` and `encoder` (the system's name). Rates are fractions.

    Attributes:
        rates: By variable and group: `RATE_COLUMNS` and `ADJUSTED_COLUMNS`.
        systems: Over all speakers: `TOTAL_COLUMNS`, the `RATES` and `empty_hypotheses`.
        words: By group: `error_type`, `word`, `recognized_word` and `SOURCE_COLUMNS`.
        confusions: The same, with `phone` and `recognized_phone`. The words are an example.
        geometry: `GEOMETRY_COLUMNS`, for the systems whose encoder was probed.
        unscored: The number of `utterances` without a reference or hypothesis, by group and reason.
        changes: With a baseline, each system's change over all speakers: `OVERALL_COLUMNS`.
        comparison: With a baseline, comparison.csv: `COMPARISON_COLUMNS`.
        worst_recordings: PRIVATE, as it has speakers, utterances and transcripts.
    """

    rates: pd.DataFrame = field(default_factory=pd.DataFrame)
    systems: pd.DataFrame = field(default_factory=pd.DataFrame)
    words: pd.DataFrame = field(default_factory=pd.DataFrame)
    confusions: pd.DataFrame = field(default_factory=pd.DataFrame)
    geometry: pd.DataFrame = field(default_factory=pd.DataFrame)
    unscored: pd.DataFrame = field(default_factory=pd.DataFrame)
    changes: pd.DataFrame = field(default_factory=pd.DataFrame)
    comparison: pd.DataFrame = field(default_factory=pd.DataFrame)
    worst_recordings: pd.DataFrame = field(default_factory=pd.DataFrame)

    @classmethod
    def concatenate(cls, results: Sequence[Self]) -> Self:
        """Combine the results of several corpora."""
        return cls(**concatenate_tables(map(vars, results)))

    def write_public_tables(self, directory: Path) -> None:
        """Write `recognition/*.csv` and `comparison.csv`, but not `worst_recordings`."""
        tables = {name: table for name, table in vars(self).items() if len(table.columns)}
        tables.pop("worst_recordings", None)
        if "comparison" in tables:
            write_csv(tables.pop("comparison"), directory / "comparison.csv")
        write_csvs(tables, directory / "recognition")


def build_recognition_results(
    corpus: str,
    references: pd.DataFrame,
    groups: pd.DataFrame,
    hypotheses: Mapping[str, pd.DataFrame],
    settings: RecognitionSettings,
    baseline: str | None = None,
    geometry: Mapping[str, pd.DataFrame] | None = None,
) -> RecognitionResults:
    """Score each system on one corpus.

    Args:
        corpus: The value of the `corpus` column.
        references: The table of `select_references`.
        groups: A row per variable and speaker, as `select_members` describes.
        hypotheses: Each system's `utterance` and `text`, by name.
        settings: The confidence level is corrected for the number of each system's gaps.
        baseline: The name of the system that the others are compared with.
        geometry: By system, `variable`, `layer`, `speaker`, `f1` and `knn`.

    Raises:
        UserError: `baseline` is not a system with scored hypotheses.
    """
    counts = {name: count_errors(references, table) for name, table in hypotheses.items()}
    parts = [
        add_constant_columns(
            {"unscored": _count_unscored(references, table, groups)}, corpus=corpus, encoder=name
        )
        for name, table in counts.items()
    ]
    counts = {name: table for name, table in counts.items() if len(table)}
    for name, table in counts.items():
        tables = _build_system_tables(table, groups, (geometry or {}).get(name), settings)
        parts.append(add_constant_columns(tables, corpus=corpus, encoder=name))
    if baseline is not None:
        comparison, changes = compare_systems(counts, groups, baseline, settings)
        parts.append({"comparison": comparison.assign(corpus=corpus)})
        parts.append(add_constant_columns({"changes": changes}, corpus=corpus))
    return RecognitionResults(**concatenate_tables(parts))


def add_error_rates(summary: pd.DataFrame, rates: pd.DataFrame) -> pd.DataFrame:
    """Return the table of summary.csv with the `SUMMARY_RATE_COLUMNS` of `rates`.

    A system or group that `summary` lacks gets a row with no diagnosis. `summary` may be empty.
    """
    columns = [*SUMMARY_KEYS, "speakers", "reference", "reason"]
    summary = summary.drop(columns=SUMMARY_RATE_COLUMNS, errors="ignore")
    summary = summary.reindex(columns=list(dict.fromkeys([*summary.columns, *columns])))
    if rates.empty:
        return summary.reindex(columns=[*summary.columns, *SUMMARY_RATE_COLUMNS])
    rates = rates.set_index(SUMMARY_KEYS)
    is_new = ~rates.index.isin(pd.MultiIndex.from_frame(summary[SUMMARY_KEYS]))
    tables = [{"summary": summary}, {"summary": rates[is_new].reset_index()[columns]}]
    table = concatenate_tables(tables)["summary"].reindex(columns=summary.columns)
    table = table.join(rates[SUMMARY_RATE_COLUMNS], on=SUMMARY_KEYS)
    wer_reference = table[SUMMARY_KEYS].join(rates.reference, on=SUMMARY_KEYS).reference
    has_reference = table.reference.fillna("") != ""
    table["reference"] = table.reference.astype("str").where(has_reference, wer_reference)
    # If the probes' reference group has too few transcripts, the difference is to another group.
    table.loc[table.reference != wer_reference, SUMMARY_RATE_COLUMNS[-3:]] = float("nan")
    return table


def _build_system_tables(
    counts: pd.DataFrame,
    groups: pd.DataFrame,
    geometry: pd.DataFrame | None,
    settings: RecognitionSettings,
) -> Tables:
    speakers = compute_speaker_rates(counts)
    members = select_members(groups, speakers.index, settings.min_speakers)
    level = settings.get_confidence_level(count_gaps(members))
    rates = build_group_rates(speakers, members, level, settings.wer_margin)
    adjusted = build_adjusted_ratios(speakers, members, groups, level, settings.min_speakers)
    overall = summarize_speakers(speakers, 1 - settings.alpha)
    word_edits, phone_edits = error_sources.list_edits(counts)
    worst = counts[counts.errors > 0].assign(wer=counts.errors / counts.words).dropna()
    worst = worst.sort_values(["errors", "wer"], ascending=False, kind="stable")
    worst_columns = [
        "utterance",
        "speaker",
        "wer",
        "words",
        *EDIT_COUNTS,
        "transcript",
        "hypothesis",
    ]
    tables = {
        "rates": rates.merge(adjusted, how="left", on=["variable", "group"]),
        "systems": pd.DataFrame([overall | {"empty_hypotheses": (counts.hypothesis == "").sum()}]),
        "words": error_sources.build_source_table(
            word_edits, ["error_type", "word"], speakers, members
        ),
        "confusions": error_sources.build_source_table(
            phone_edits, error_sources.PHONE_KEYS, speakers, members
        ),
        "worst_recordings": worst.head(WORST_RECORDING_COUNT)[worst_columns],
    }
    if geometry is not None:
        tables["geometry"] = build_geometry_table(speakers, members, geometry)
    return tables


def _count_unscored(
    references: pd.DataFrame, counts: pd.DataFrame, groups: pd.DataFrame
) -> pd.DataFrame:
    is_scored = references.utterance.isin(set(counts.utterance))
    unscored = references[~is_scored].replace({"reason": {"": "not decoded"}})
    members = select_members(groups, unscored.speaker.unique(), 0).drop(columns="reason")
    sizes = unscored.merge(members).groupby(["variable", "group", "reason"]).size()
    return sizes.rename("utterances").reset_index()
