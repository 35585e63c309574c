"""Word and character error rates by group, with the phoneme probe's F1 gap for comparison."""

from collections.abc import Iterator, Mapping

import pandas as pd

from phonoprobe.studies.fairness.diagnosis_rule import DiagnosisSettings
from phonoprobe.studies.fairness.speaker_groups import sort_reference_first
from phonoprobe.studies.finetuning_effects.run_comparisons import BASELINES
from phonoprobe.studies.recognition.error_counts import compute_speaker_rates, count_errors
from phonoprobe.studies.recognition.group_rates import estimate_gap, estimate_mean, estimate_rate
from phonoprobe.studies.statistics import compute_probe_difference

ERROR_RATES = ("wer", "cer")


def compute_speaker_errors(references: pd.DataFrame, hypotheses: pd.DataFrame) -> pd.DataFrame:
    """Return each speaker's `wer` and `cer`. `hypotheses` has `utterance` and `hypothesis`."""
    counts = count_errors(references, hypotheses.rename(columns={"hypothesis": "text"}))
    return compute_speaker_rates(counts)[list(ERROR_RATES)]


def build_group_errors(
    speaker_errors: Mapping[str, pd.DataFrame],
    contrasts: Mapping[str, pd.DataFrame],
    members: pd.DataFrame,
    settings: DiagnosisSettings,
) -> pd.DataFrame:
    """Build the `recognition` table: error rates, gaps to the reference, and paired changes.

    Both mappings are keyed by run. `contrasts` holds the probe scores at the run's best layer.
    """
    rows: list[dict[str, object]] = []
    for run, rates in speaker_errors.items():
        changes = rates - speaker_errors.get(BASELINES[run], float("nan"))
        scores = contrasts[run][contrasts[run].vocabulary == "all"]
        f1 = scores.groupby(["variable", "speaker"])[["replication", "matched_f1"]].mean()
        speakers = members.join(rates.join(changes.add_suffix("_change")), on="speaker")
        speakers = speakers.join(f1, on=["variable", "speaker"])
        for variable, table in speakers.groupby("variable", sort=False):
            keys = {"run": run, "variable": variable}
            rows += (keys | row for row in _iter_group_rows(table, settings))
    return pd.DataFrame(rows)


def _iter_group_rows(
    speakers: pd.DataFrame, settings: DiagnosisSettings
) -> Iterator[dict[str, object]]:
    reference = speakers.reference.iloc[0]
    groups = sort_reference_first(speakers.group, reference)
    confidence = settings.get_confidence_level(len(groups))
    reference_rows = speakers[speakers.group == reference]
    for group in groups:
        group_rows = speakers[speakers.group == group]
        row = {"group": group, "reference": reference}
        row |= {"speakers": group_rows.wer.count(), "confidence": confidence}
        for column in (*ERROR_RATES, *(f"{rate}_change" for rate in ERROR_RATES)):
            estimate = estimate_rate if column in ERROR_RATES else estimate_mean
            row |= estimate(group_rows[column], confidence).to_columns(column)
        if group != reference:
            for rate in ERROR_RATES:
                gap = estimate_gap(group_rows[rate], reference_rows[rate], confidence)
                row |= gap.to_columns(f"{rate}_gap")
            gap = compute_probe_difference(group_rows, reference_rows, "matched_f1", confidence)
            row |= gap.to_columns("f1_gap")
        yield row
