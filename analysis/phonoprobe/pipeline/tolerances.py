"""The tolerance of every numeric column of the result tables, for `phonoprobe verify`."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd


class Tolerance(NamedTuple):
    """A value matches within `absolute`, or within the fraction `relative` of the committed one."""

    description: str
    absolute: float = 0
    relative: float = 0

    def match_values(self, committed: pd.Series, rerun: pd.Series) -> pd.Series:
        """Return whether each `rerun` value is within this tolerance of its `committed` value."""
        limit = np.maximum(self.absolute, self.relative * committed.abs()) * (1 + 1e-9)
        is_close = np.isfinite(committed) & ((rerun - committed).abs() <= limit)
        return is_close | (rerun == committed)

    def __str__(self) -> str:
        relative = f" or {self.relative:.0%}" if self.relative else ""
        limit = f"within {self.absolute:g}{relative}" if self.absolute else "exactly"
        return f"{self.description}, {limit}"


EXACT = Tolerance("a count or setting")
SCORE = Tolerance("a score", 0.005)
MEASUREMENT = Tolerance("a measurement", 0.005, 0.01)
DISTANCE = Tolerance("a distance", 0.005, 0.01)
STATISTIC = Tolerance("a statistic", 0.05, 0.05)
P_VALUE = Tolerance("a p-value", 0.01, 0.1)
SAMPLE_SIZE = Tolerance("a required sample size", 2, 0.25)
DEPTH = Tolerance("a depth", 0.02)
COEFFICIENT = Tolerance("a classifier coefficient", 0.02)
# A group difference in percent has the tolerance of its operands, times 100.
F1_PERCENT = Tolerance("F1 out of 100", 100 * SCORE.absolute, STATISTIC.relative)
DISTANCE_PERCENT = Tolerance("a distance in percent", 100 * DISTANCE.relative, STATISTIC.relative)
# Not compared: these depend on the hardware, or are the arbitrary coordinates of a plot.
IGNORED = Tolerance("not compared")
# The tolerance depends on the row: UNIT_TOLERANCES has it, under the row's value in UNIT_COLUMNS.
BY_UNIT = Tolerance("by unit")

UNIT_COLUMNS = ("unit", "outcome", "measure")
UNIT_TOLERANCES = {
    SCORE: {"AUC", "r", "of depth", "of score", "f1", "f1_gap", "gain", "movement", "cohesion",
            "enhanced_speaker_accuracy", "adversarial_speaker_accuracy"},
    DISTANCE: {"knn", "knn_relative", "knn_ratio"},
    F1_PERCENT: {"% of F1", "points of F1", "last_gap", "best_gap"},
    DISTANCE_PERCENT: {"% of distance", "last_spread"},
}  # fmt: skip

_FEATURES = "acoustic gender accent phoneme duration"
_DIAGNOSIS_SETTINGS = "alpha f1_margin distance_margin min_knn_speakers min_shared"
_GAP_PARTS = " ".join(
    f"{prefix}f1_difference{part}"
    for prefix in ("", "reference_probe_", "log_mel_")
    for part in ("", "_bias", "_variance", "_between_speaker", "_within_speaker")
)
_RATES = "wer cer substitution_rate deletion_rate insertion_rate"
_ERROR_SOURCES = {SCORE: "rate reference_rate contribution", EXACT: "speakers"}
_PEAKS = {DEPTH: "position centre width", SCORE: "strength informative", MEASUREMENT: "entropy"}
_CLAIMS = {
    BY_UNIT: "value low high matched",
    SCORE: "size",
    EXACT: "place printed printed_min printed_max bound cases figures agreeing",
}
# Glob pattern of a table -> tolerance -> space-separated columns. A column's entry also covers
# the bounds of its confidence interval, `<column>_low` and `<column>_high`.
TABLE_TOLERANCES: dict[str, dict[Tolerance, str]] = {
    "summary.csv": {
        SCORE: "macro_f1 in_domain_gain f1_difference shared_f1_difference bias shared_bias"
        " words_lost words_lost_difference duration_ratio wer cer wer_difference"
        f" unmatched_f1_difference shared_text bandwidth_ratio {_GAP_PARTS}",
        DISTANCE: "knn_relative knn_ratio shared_knn_ratio",
        MEASUREMENT: "duration_ms snr_db snr_difference bandwidth_hz",
        SAMPLE_SIZE: "speakers_needed",
        EXACT: "speakers best_layer confidence",
    },
    "fairness.json": {SCORE: "macro_f1", F1_PERCENT: "gap_percent", EXACT: "findings"},
    "finetuning.json": {SCORE: "wer cer", EXACT: "acted effects no_effect inconclusive"},
    "fingerprint.json": {DEPTH: _FEATURES},
    "inputs/corpora.csv": {
        SCORE: "hours",
        EXACT: "speakers utterances rate phones utterances_lost transcribed",
    },
    "inputs/encoders.csv": {
        SCORE: "nearest_frame_share",
        EXACT: "layers width parameters stride_ms",
        IGNORED: "precision",
    },
    "recognition/confusions.csv": _ERROR_SOURCES,
    "recognition/geometry.csv": {
        STATISTIC: "correlation pooled_correlation",
        EXACT: "layer speakers",
    },
    "recognition/rates.csv": {
        SCORE: f"pooled_wer {_RATES} " + " ".join(f"{rate}_difference" for rate in _RATES.split()),
        STATISTIC: "wer_ratio adjusted_ratio",
        EXACT: "speakers utterances words confidence",
    },
    "recognition/systems.csv": {
        SCORE: f"pooled_wer {_RATES}",
        EXACT: "speakers utterances words empty_hypotheses",
    },
    "recognition/unscored.csv": {EXACT: "utterances"},
    "recognition/words.csv": _ERROR_SOURCES,
    "fairness/correlations.csv": {SCORE: "r", P_VALUE: "p", EXACT: "points"},
    "fairness/example.csv": {DISTANCE: "knn to_mean", EXACT: "layer", IGNORED: "pc1 pc2"},
    "fairness/f1.csv": {
        SCORE: "f1 relative relative_sem gain gain_sem",
        P_VALUE: "relative_p relative_q gain_p gain_q",
        EXACT: "layer",
    },
    "fairness/gaps.csv": {SCORE: "macro_f1 best worst", F1_PERCENT: "gap", EXACT: "layer"},
    "fairness/groups.csv": {EXACT: "speakers female words words_lost training_speakers"},
    "fairness/knn.csv": {
        DISTANCE: "knn to_mean",
        SCORE: "relative relative_sem",
        P_VALUE: "relative_p relative_q",
        EXACT: "layer",
    },
    "fairness/knn_samples.csv": {EXACT: "tokens phonemes k"},
    "fairness/knn_speakers.csv": {EXACT: "speakers measured"},
    "fairness/left_out.csv": {EXACT: "speakers"},
    "fairness/losses.csv": {EXACT: "speakers utterances words"},
    "fairness/outliers.csv": {SCORE: "removed"},
    "fairness/parts.csv": {SCORE: "value low high", EXACT: "layer"},
    "fairness/phoneme_gains.csv": {
        SCORE: "gain gain_sem",
        P_VALUE: "gain_p gain_q",
        EXACT: "layer",
    },
    "fairness/phonemes.csv": {SCORE: "f1", DISTANCE: "knn knn_relative", EXACT: "layer"},
    "fairness/separability.csv": {SCORE: "f1 mean_f1 relative", EXACT: "layer"},
    "fairness/settings.csv": {EXACT: _DIAGNOSIS_SETTINGS},
    "fairness/toy_lines.csv": {SCORE: "x y normal_x normal_y"},
    "fairness/toy_points.csv": {SCORE: "x y", EXACT: "phoneme"},
    "fingerprint/acoustic_means.csv": {DEPTH: "position", SCORE: "strength"},
    "fingerprint/baselines.csv": {SCORE: "score low high"},
    "fingerprint/by_corpus.csv": _PEAKS,
    "fingerprint/curves.csv": {SCORE: "score low high", EXACT: "layer depth"},
    "fingerprint/deltas.csv": {SCORE: "delta low high"},
    "fingerprint/encoders.csv": {EXACT: "params_millions blocks"},
    "fingerprint/fingerprints.csv": _PEAKS | {EXACT: "corpora"},
    "fingerprint/other_probes.csv": {SCORE: "score low high main gain", EXACT: "layers"},
    "fingerprint/reference.csv": {DEPTH: _FEATURES, EXACT: "params_millions"},
    "fingerprint/sublayers.csv": {SCORE: "gain low high"},
    "fingerprint/targets.csv": _PEAKS,
    "fingerprint/tasks.csv": {EXACT: "rows speakers classes"},
    "fingerprint/trajectories.csv": {SCORE: "score low high", EXACT: "depth"},
    "fingerprint/tsne.csv": {EXACT: "text depth layer", IGNORED: "x y"},
    # The architecture statistics, in both fingerprint/ and published/.
    "*/classifier.csv": {SCORE: "auc low high", COEFFICIENT: _FEATURES, EXACT: "models correct"},
    "*/hierarchy.csv": {EXACT: "models matching"},
    "*/left_out.csv": {SCORE: "delta", P_VALUE: "p"},
    "*/mean_strengths.csv": {SCORE: "mean sem", EXACT: "models rank"},
    "*/means.csv": {SCORE: "mean sem", EXACT: "models rank"},
    "*/peaks.csv": {DEPTH: _FEATURES, EXACT: "params_millions"},
    "*/regression.csv": {
        STATISTIC: "beta_arch beta_size standard_arch standard_size",
        P_VALUE: "p_arch p_size",
    },
    "*/strengths.csv": {SCORE: _FEATURES, EXACT: "params_millions"},
    "*/tests.csv": {
        SCORE: "mean other_mean delta low high",
        STATISTIC: "t df cohens_d",
        P_VALUE: "p p_bonferroni",
        EXACT: "models other_models",
    },
    "published/checks.csv": {SCORE: "recomputed", EXACT: "source printed decimals"},
    "finetuning/actions.csv": {
        SCORE: "before change floor chance",
        EXACT: "layer speakers one_utterance",
    },
    "finetuning/changes.csv": {
        BY_UNIT: "before change",
        SCORE: "paired floor",
        P_VALUE: "change_p change_q paired_p paired_q",
        EXACT: "layer speakers",
    },
    "finetuning/recognition.csv": {
        SCORE: "wer cer wer_change cer_change wer_gap cer_gap f1_gap",
        EXACT: "speakers confidence",
    },
    "finetuning/settings.csv": {
        EXACT: f"{_DIAGNOSIS_SETTINGS} action_margin speakers tokens strength seed"
    },
    "finetuning/verdicts.csv": {
        BY_UNIT: "before change",
        SCORE: "change_low change_high floor bar",
        EXACT: "layer speakers confidence margin",
    },
    "training/*/curve.csv": {
        MEASUREMENT: "ctc_loss contrastive_loss validation_loss validation_contrastive_loss",
        SCORE: "enhancing_loss adversarial_loss validation_enhancing_loss"
        " validation_adversarial_loss validation_cer enhancing_accuracy adversarial_accuracy",
        EXACT: "round step",
    },
    "training/*/schedule.csv": {
        SCORE: "hours hours_heard",
        EXACT: "speakers utterances validation_utterances warm_up_steps steps steps_skipped batch"
        " encoder_rate enhancing_weight adversarial_weight contrastive_weight seed processes blocks"
        " enhancing_layer adversarial_layer contrastive_layer reinitialised_blocks",
        IGNORED: "precision",
    },
    "claims/by_corpus.csv": _CLAIMS,
    "claims/pooled_gaps.csv": {SCORE: f"wer_difference {_GAP_PARTS}", EXACT: "encoders confidence"},
    "claims/recomputed.csv": _CLAIMS,
    "claims/tested.csv": _CLAIMS,
    "claims/joined_comparisons.csv": {
        F1_PERCENT: "last_gap best_gap",
        DISTANCE_PERCENT: "last_spread",
    },
    "claims/joined_models.csv": {
        F1_PERCENT: "last_gap best_gap",
        DISTANCE_PERCENT: "last_spread",
        DEPTH: _FEATURES,
    },
    "claims/joined_tests.csv": {
        BY_UNIT: "conformer transformer value low high",
        EXACT: "conformers transformers",
    },
}


def get_column_tolerance(file: Path, column: str) -> Tolerance | None:
    """Return the tolerance declared for `column` of the table `file`, or None."""
    table = next((table for glob, table in TABLE_TOLERANCES.items() if file.match(glob)), {})
    declared = {name: tolerance for tolerance, names in table.items() for name in names.split()}
    name = column.rpartition(".")[2]  # the columns of a metrics file are dotted key paths
    return declared.get(name) or declared.get(name.removesuffix("_low").removesuffix("_high"))


def get_row_tolerances(file: Path, column: str, table: pd.DataFrame) -> list[Tolerance | None]:
    """Return the tolerance of `column` in each row of `table`; None where it is undeclared."""
    if (tolerance := get_column_tolerance(file, column)) != BY_UNIT:
        return [tolerance] * len(table)
    declared = {unit: tolerance for tolerance, units in UNIT_TOLERANCES.items() for unit in units}
    return [declared.get(unit) for unit in table.filter(UNIT_COLUMNS).iloc[:, 0]]
