"""The rows of summary.csv: each group's diagnosis, with its estimates and confounds."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from phonoprobe.studies import statistics
from phonoprobe.studies.fairness.diagnosis_rule import (
    PART_COLUMNS,
    Diagnosis,
    DiagnosisSettings,
    diagnose_group,
    estimate_part,
)
from phonoprobe.studies.fairness.group_confounds import (
    AudioControls,
    compare_confounds,
    summarize_speakers,
)
from phonoprobe.studies.fairness.knn import KnnDistances
from phonoprobe.studies.fairness.probe_scores import ProbeScores
from phonoprobe.studies.fairness.speaker_groups import (
    select_included_speakers,
    sort_reference_first,
)
from phonoprobe.studies.fairness.study_design import StudyDesign
from phonoprobe.studies.statistics import Estimate

AFFECTED_PHONEME_COUNT = 3
GROUP_ESTIMATES = ("macro_f1", "in_domain_gain", "knn_relative")
COMPARISON_ESTIMATES = (
    "f1_difference", "bias", "knn_ratio", "shared_f1_difference", "shared_bias", "shared_knn_ratio",
    "words_lost_difference", "duration_ratio", *list(PART_COLUMNS.values())[1:],
    *(f"reference_probe_{name}" for name in PART_COLUMNS.values()),
    *(f"log_mel_{name}" for name in PART_COLUMNS.values()),
    "unmatched_f1_difference", "snr_difference", "bandwidth_ratio",
)  # fmt: skip
SUMMARY_COLUMNS = [
    "variable", "group", "speakers", "best_layer",
    *(column for name in GROUP_ESTIMATES for column in Estimate().to_columns(name)),
    "diagnosis", "reason", "reference", "confidence", "bias_phonemes", "variance_phonemes",
    "shared_diagnosis", "words_lost", "duration_ms",
    *(column for name in COMPARISON_ESTIMATES for column in Estimate().to_columns(name)),
    "speakers_needed", "confound", "shared_text", "snr_db", "bandwidth_hz",
]  # fmt: skip

SummaryRow = dict[str, object]


def build_group_summary(
    design: StudyDesign,
    probes: ProbeScores,
    knn: KnnDistances,
    settings: DiagnosisSettings,
    controls: AudioControls | None = None,
) -> pd.DataFrame:
    """Return a row of `SUMMARY_COLUMNS` for each variable and group.

    A group that cannot be compared is `underpowered`, with a reason and no estimates. Its
    `speakers_needed` is the smallest size at which it would be compared.
    """
    rows: list[SummaryRow] = []
    min_sizes = design.min_sizes.set_index("variable").speakers
    for variable, speakers in design.groups.groupby("variable", sort=False):
        members = design.members[design.members.variable == variable]
        if len(members):
            inputs = design, probes, knn, controls or AudioControls(), settings
            rows += VariableSummary(variable, members, *inputs).iter_rows()
        eligible = select_included_speakers(speakers[speakers.group != ""])
        omitted = eligible[~eligible.group.isin(members.group)] if len(eligible) else speakers
        for group, reasons in omitted.groupby("group").reason:
            row = {"variable": variable, "group": group, "speakers": len(reasons)}
            row |= {"diagnosis": "underpowered", "reason": "; ".join(sorted(set(reasons)))}
            rows.append(row | {"speakers_needed": min_sizes.get(variable)})
    table = pd.DataFrame(rows, columns=SUMMARY_COLUMNS)
    return table.astype({"best_layer": "Int64", "speakers_needed": "Int64"})


def _convert_parts_to_columns(parts: Mapping[str, Estimate], prefix: str = "") -> SummaryRow:
    return {
        column: value
        for part, estimate in parts.items()
        for column, value in estimate.to_columns(prefix + PART_COLUMNS[part]).items()
    }


@dataclass(frozen=True)
class VariableSummary:
    """Builds the rows of one `variable`, whose compared speakers are `members`."""

    variable: str
    members: pd.DataFrame
    design: StudyDesign
    probes: ProbeScores
    knn: KnnDistances
    controls: AudioControls
    settings: DiagnosisSettings

    @cached_property
    def reference(self) -> str:
        """The reference group."""
        return self.design.get_reference(self.variable)

    @cached_property
    def layer(self) -> int:
        """The layer of the comparison."""
        return int(self.probes.best_layers.set_index("variable").layer[self.variable])

    @cached_property
    def level(self) -> float:
        """The confidence level of every interval."""
        return self.settings.get_confidence_level(self.members.group.nunique())

    @cached_property
    def speakers(self) -> dict[str, pd.DataFrame]:
        """Each group's scores, KNN distances and confounds, with a row per speaker."""

        def average_layer(table: pd.DataFrame, column: str) -> pd.Series:
            rows = table[table.layer == self.layer].merge(self.members)
            return rows.groupby("speaker")[column].mean()

        table = self.members.merge(self.probes.contrasts, how="left").set_index("speaker")
        table = table.join(summarize_speakers(self.design.speech, self.controls)).assign(
            gain=average_layer(self.probes.phoneme_f1, "gain"),
            knn=average_layer(self.knn.select_all_words(), "knn"),
            shared_knn=average_layer(self.knn.distances, "knn"),
        )
        return dict(iter(table.groupby("group")))

    def iter_rows(self) -> Iterator[SummaryRow]:
        """Yield the rows of the compared groups, starting with the reference group."""
        mean_distance = pd.Series(table.knn.mean() for table in self.speakers.values()).mean()
        for group in sort_reference_first(self.members.group, self.reference):
            table, level = self.speakers[group], self.level
            row: SummaryRow = {
                "variable": self.variable, "group": group, "speakers": len(table),
                "best_layer": self.layer, "diagnosis": "reference", "reference": self.reference,
                "confidence": level,
                **table[["words_lost", "duration_ms", "snr_db", "bandwidth_hz"]].mean(),
            }  # fmt: skip
            f1, gain = (statistics.compute_probe_mean(table, c, level) for c in ("f1", "gain"))
            ratios = table.knn / mean_distance
            terms = [statistics.compute_speaker_variance(ratios)]
            knn_relative = statistics.compute_t_interval(ratios.mean(), terms, level)
            row |= Estimate(*np.clip(f1, 0, 1)).to_columns("macro_f1")  # a t interval is unbounded
            row |= gain.to_columns("in_domain_gain") | knn_relative.to_columns("knn_relative")
            yield row if group == self.reference else row | self._compare_group(group)

    def _compare_group(self, group: str) -> SummaryRow:
        """Return the columns that compare `group` with the reference group."""
        table, reference_table = self.speakers[group], self.speakers[self.reference]
        parts, log_mel_parts = (
            rows[(rows.variable == self.variable) & (rows.group == group)]
            for rows in (self.probes.parts, self.controls.parts)
        )
        parts = parts[parts.layer == self.layer]
        diagnosis = diagnose_group(parts, len(self.speakers), self.settings)
        confound_columns, conditions = compare_confounds(table, reference_table, self.level)
        row = _describe_diagnosis(diagnosis, parts) | confound_columns
        row["confound"] = " ".join([*diagnosis.confounds, *conditions])
        if diagnosis.test_speakers_needed:  # the validation speakers grow in proportion
            ratio = max(len(rows) / rows.f1.count() for rows in (table, reference_table))
            row["speakers_needed"] = math.ceil(diagnosis.test_speakers_needed * ratio)
        if diagnosis.verdict != "confounded":
            records = log_mel_parts.to_dict("records")
            estimates = {record["part"]: estimate_part(record, self.level) for record in records}
            row |= _convert_parts_to_columns(estimates, "log_mel_")
        gap = statistics.compute_probe_difference(table, reference_table, "matched_f1", self.level)
        row |= gap.to_columns("unmatched_f1_difference")
        for column in ("knn", "shared_knn"):
            distances = table[column], reference_table[column]
            if min(values.count() for values in distances) >= self.settings.min_knn_speakers:
                ratio_estimate = statistics.compute_mean_ratio(*distances, self.level)
                row |= ratio_estimate.to_columns(f"{column}_ratio")
        return row


def _describe_diagnosis(diagnosis: Diagnosis, parts: pd.DataFrame) -> SummaryRow:
    """Return the columns of `diagnosis`. `parts` has the rows that it was made from."""
    row: SummaryRow = {"diagnosis": diagnosis.verdict, "reason": diagnosis.reason}
    row |= _convert_parts_to_columns(diagnosis.parts)
    row |= _convert_parts_to_columns(diagnosis.reference_parts, "reference_probe_")
    value, low, high = diagnosis.parts["bias"]
    bias = Estimate(-value, -high, -low)
    row |= bias.to_columns("bias") | bias.to_columns("shared_bias")
    row |= diagnosis.parts["gap"].to_columns("shared_f1_difference")
    row |= {"shared_diagnosis": diagnosis.verdict, "shared_text": parts.shared_text.iloc[0]}
    costs = parts[(parts.trained_on == "") & (parts.phone != "") & (parts.value < 0)]
    for finding, rows in costs.groupby("part"):
        if finding != "gap" and diagnosis.verdict in (finding, "both"):
            phonemes = rows.nsmallest(AFFECTED_PHONEME_COUNT, "value").phone
            row[f"{finding}_phonemes"] = " ".join(phonemes)
    return row


def build_part_table(
    parts: pd.DataFrame, summary: pd.DataFrame, settings: DiagnosisSettings
) -> pd.DataFrame:
    """Return `parts` with confidence intervals, for the groups that are not `confounded`."""
    is_matched = parts[["shared_text", "shared_durations"]].min(axis=1) >= settings.min_shared
    rows = parts[is_matched].merge(summary[["variable", "group", "confidence"]])
    estimates = [estimate_part(row, row["confidence"]) for row in rows.to_dict("records")]
    keys = rows[["variable", "group", "trained_on", "layer", "phone", "part"]]
    return keys.join(pd.DataFrame(estimates, columns=Estimate._fields))
