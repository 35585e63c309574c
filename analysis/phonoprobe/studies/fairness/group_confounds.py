"""Differences between groups that are not the encoder's: recordings, durations, dropped words."""

from dataclasses import dataclass, field

import pandas as pd

from phonoprobe.io.tables import TableSet
from phonoprobe.studies.statistics import compute_mean_ratio, compute_welch_difference

# A significant difference in recording conditions is reported if it exceeds these margins.
SNR_MARGIN_DB = 3
BANDWIDTH_MARGIN = 1.1
CONDITION_COLUMNS = ["snr_db", "bandwidth_hz"]
EMPTY_CONDITIONS = pd.DataFrame({"speaker": "", "snr_db": 0.0, "bandwidth_hz": 0.0}, [0]).head(0)
EMPTY_PARTS = pd.DataFrame(columns=["variable", "group"])


@dataclass(frozen=True)
class AudioControls(TableSet):
    """The result of `measure_audio_controls` for one corpus. Both tables are empty without audio.

    Attributes:
        conditions: The `speaker`, `snr_db` and `bandwidth_hz` of each utterance.
        parts: The macro F1 rows of `decompose_gaps` for log-mel features, by variable.
    """

    conditions: pd.DataFrame = field(default_factory=EMPTY_CONDITIONS.copy)
    parts: pd.DataFrame = field(default_factory=EMPTY_PARTS.copy)


def summarize_speakers(speech: pd.DataFrame, controls: AudioControls) -> pd.DataFrame:
    """Return each speaker's `words_lost` fraction, `duration_ms` and mean recording conditions."""
    table = speech.set_index("speaker").eval("words_lost = words_lost / (words + words_lost)")
    conditions = controls.conditions.groupby("speaker")[CONDITION_COLUMNS].mean()
    return table[["words_lost", "duration_ms"]].join(conditions)


def compare_confounds(
    speakers: pd.DataFrame, reference: pd.DataFrame, level: float
) -> tuple[dict[str, float], list[str]]:
    """Compare two groups' rows of `summarize_speakers`.

    Returns the summary columns, and the recording conditions that differ: "noise", "bandwidth".
    """
    loss = compute_welch_difference(speakers.words_lost, reference.words_lost, level)
    duration = compute_mean_ratio(speakers.duration_ms, reference.duration_ms, level)
    snr = compute_welch_difference(speakers.snr_db, reference.snr_db, level)
    bandwidth = compute_mean_ratio(speakers.bandwidth_hz, reference.bandwidth_hz, level)
    differs = {
        "noise": (snr.low > 0 or snr.high < 0) and abs(snr.value) > SNR_MARGIN_DB,
        "bandwidth": (bandwidth.low > 1 or bandwidth.high < 1)
        and max(bandwidth.value, 1 / bandwidth.value) > BANDWIDTH_MARGIN,
    }
    columns = loss.to_columns("words_lost_difference") | duration.to_columns("duration_ratio")
    columns |= snr.to_columns("snr_difference") | bandwidth.to_columns("bandwidth_ratio")
    return columns, [name for name in differs if differs[name]]
