"""The decision rule that maps the parts of a group's F1 gap to a diagnosis."""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

import pandas as pd
import scipy
from pydantic import Field

from phonoprobe.config.params import Settings
from phonoprobe.studies.statistics import Estimate, compute_t_interval

Verdict = Literal["bias", "variance", "both", "none", "underpowered", "confounded"]
FINDING_VERDICTS = ("bias", "variance", "both")
# `variance` is the sum of the last two parts, and `gap` the sum of `bias` and `variance`.
PARTS = ("gap", "bias", "variance", "between_speaker", "within_speaker")
TESTED_PARTS: tuple[Verdict, ...] = ("bias", "variance")
PART_COLUMNS = {part: f"f1_difference_{part}".removesuffix("_gap") for part in PARTS}
VARIANCE_SOURCES = ("group", "reference", "training")
TARGET_POWER = 0.8


class DiagnosisSettings(Settings):
    """The `diagnosis` section of params.yaml."""

    alpha: float = Field(gt=0, lt=1)
    f1_margin: float = Field(ge=0)
    distance_margin: float = Field(ge=0)
    min_knn_speakers: int = Field(ge=2)
    min_shared: float = Field(gt=0, le=1)

    def get_confidence_level(self, group_count: int) -> float:
        """Return the Bonferroni level for two two-sided tests per non-reference group."""
        return 1 - self.alpha / (2 * (group_count - 1))


class Diagnosis(NamedTuple):
    """A verdict and its evidence.

    Attributes:
        verdict: The diagnosis.
        parts: The gap and its parts under the balanced probe. NaN if the verdict is `confounded`.
        reference_parts: The same under the probe trained on the reference group.
        reason: The inconclusive tests, or why the groups cannot be matched.
        confounds: What could not be matched: "text", "duration" or both.
        test_speakers_needed: If `underpowered`, the test speakers per group for `TARGET_POWER`.
    """

    verdict: Verdict
    parts: dict[str, Estimate]
    reference_parts: dict[str, Estimate]
    reason: str = ""
    confounds: tuple[str, ...] = ()
    test_speakers_needed: int | None = None


def estimate_part(row: Mapping[str, float], level: float) -> Estimate:
    """Return the estimate in one `row` of `decompose_gaps`, at the confidence `level`."""
    terms = [(row[f"{name}_variance"], row[f"{name}_degrees"]) for name in VARIANCE_SOURCES]
    return compute_t_interval(row["value"], terms, level)


def diagnose_group(rows: pd.DataFrame, group_count: int, settings: DiagnosisSettings) -> Diagnosis:
    """Diagnose one of `group_count` groups from its `rows` of `decompose_gaps`, at one layer.

    A finding requires that, under the balanced probe, both the gap and the part cost more than the
    margin, and that the part's interval lies below zero. For bias, the interval under the
    reference group's probe also counts, because a balanced probe learns some of the shift.
    """
    level, margin = settings.get_confidence_level(group_count), settings.f1_margin
    records = rows[rows.phone == ""].to_dict("records")
    by_part = {row["part"]: row for row in records if not row["trained_on"]}
    shared = {"text": records[0]["shared_text"], "duration": records[0]["shared_durations"]}
    if confounds := tuple(name for name in shared if shared[name] < settings.min_shared):
        reason = "; ".join(
            f"only {shared[name]:.0%} of the phones can be matched with the reference group's on"
            f" {name}, and {settings.min_shared:.0%} are required"
            for name in confounds
        )
        unknown = dict.fromkeys(by_part, Estimate())
        return Diagnosis("confounded", unknown, unknown, reason, confounds)
    parts = {name: estimate_part(row, level) for name, row in by_part.items()}
    reference_parts = {
        row["part"]: estimate_part(row, level) for row in records if row["trained_on"]
    }
    costly = [n for n in TESTED_PARTS if parts["gap"].value < -margin and parts[n].value < -margin]
    findings = [
        name
        for name in costly
        if parts[name].high < 0 or (name == "bias" and reference_parts[name].high < 0)
    ]
    unresolved = [n for n in TESTED_PARTS if n not in findings and not parts[n].low > -margin]
    reason = "; ".join(
        f"too little speech to test {name}"
        if pd.isna(parts[name].low)
        else f"{name} is not ruled out"
        for name in unresolved
    )
    if findings:
        verdict = findings[0] if len(findings) == 1 else "both"
        return Diagnosis(verdict, parts, reference_parts, reason)
    if not unresolved or parts["gap"].low > -margin:
        return Diagnosis("none", parts, reference_parts)
    # One detected cost gives a finding. Without one, every part must be resolved at the margin.
    effects = {n: -parts[n].value for n in costly} or dict.fromkeys(unresolved, margin)
    counts = filter(None, (count_required_speakers(by_part[n], effects[n], level) for n in effects))
    count = min(counts, default=None) if costly else max(counts, default=None)
    return Diagnosis("underpowered", parts, reference_parts, reason, (), count)


def count_required_speakers(row: Mapping[str, float], effect: float, level: float) -> int | None:
    """Return the test speakers per group that detect a part of size `effect` with `TARGET_POWER`.

    Every variance term of `row` is taken to be inversely proportional to the number of speakers.
    The result is None if the variance is unknown or `effect` is zero.
    """
    sizes = row["group_degrees"] + 1, row["reference_degrees"] + 1
    variance = row["group_variance"] * sizes[0] + row["reference_variance"] * sizes[1]
    variance += row["training_variance"] * min(sizes)
    if not (effect > 0 and variance >= 0):
        return None
    z_level, z_power = scipy.special.ndtri([(1 + level) / 2, TARGET_POWER])
    # The last term is Guenther's correction for the t distribution.
    count = math.ceil(variance * ((z_level + z_power) / effect) ** 2 + z_level**2 / 4)
    return max(count, int(min(sizes)) + 1)
