"""Decomposition of each group's F1 gap into bias, between-speaker and within-speaker parts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from phonoprobe.probes.linear import Labels, LinearProbe, Matrix
from phonoprobe.studies.fairness.diagnosis_rule import PARTS
from phonoprobe.studies.fairness.gap_pseudovalues import Array, ScoredTokens, compute_pseudovalues
from phonoprobe.studies.fairness.phone_vectors import TokenReader
from phonoprobe.studies.fairness.token_matching import TokenStrata, Weights, match_tokens

MIN_LOGIT = -1000  # replaces the logit of a class without training tokens, to keep sums accurate
MAX_FRACTION_STD = 0.5
PHONEME_PARTS = PARTS[:3]


@dataclass(frozen=True)
class GroupLogits:
    """The tokens of one group's test speakers, with their logits under each replication's probe."""

    speakers: pd.Index
    logits: list[Matrix]
    y: Labels
    speaker_indices: Labels
    strata: TokenStrata

    @classmethod
    def compute_logits(
        cls,
        reader: TokenReader,
        strata: TokenStrata,
        speakers: Sequence[str],
        probes: Sequence[LinearProbe],
    ) -> "GroupLogits":
        """Read each of `speakers` once, and apply all `probes`."""
        logits, labels, rows = [], [], []
        for tokens in map(reader, speakers):
            logits.append([probe.compute_outputs(tokens.x) for probe in probes])
            labels.append(tokens.y)
            rows.append(tokens.rows)
        return cls(
            pd.Index(speakers),
            [
                np.maximum(np.concatenate(x), MIN_LOGIT, order="C")
                for x in zip(*logits, strict=True)
            ],
            np.concatenate(labels),
            np.repeat(np.arange(len(speakers)), [len(y) for y in labels]),
            strata.select_rows(np.concatenate(rows)),
        )

    def select_tokens(self, replication: int, speakers: Labels, weights: Weights) -> ScoredTokens:
        """Return the tokens with nonzero `weights` of the speakers at the indices `speakers`."""
        new_indices = np.full(len(self.speakers), -1)
        new_indices[speakers] = np.arange(len(speakers))
        indices = new_indices[self.speaker_indices]
        mask = (indices >= 0) & (weights > 1e-9 * weights.max())
        columns = self.logits[replication], self.y, indices, self.strata.contexts, weights
        logits, y, indices, contexts, weights = (column[mask] for column in columns)
        return ScoredTokens(logits, y, indices, contexts, weights, len(speakers))


def decompose_gaps(
    reader: TokenReader,
    strata: TokenStrata,
    splits: pd.DataFrame,
    reference: str,
    phonemes: Sequence[str],
    probes: Mapping[str, Sequence[LinearProbe]],
) -> pd.DataFrame:
    """Decompose the gap between each group of one variable and `reference`, on matched tokens.

    `probes` maps a training group, or "" for the balanced probe, to each replication's probe. A
    probe scores every speaker who neither trained nor validated it.

    Returns:
        A row per `trained_on`, `group`, `phone` (empty for macro F1) and `part`, with its `value`,
        the three variance terms of its interval, and the fractions of `Matching`.
    """
    return decompose_gaps_by_speaker(reader, strata, splits, reference, phonemes, probes)["parts"]


def decompose_gaps_by_speaker(
    reader: TokenReader,
    strata: TokenStrata,
    splits: pd.DataFrame,
    reference: str,
    phonemes: Sequence[str],
    probes: Mapping[str, Sequence[LinearProbe]],
) -> dict[str, pd.DataFrame]:
    """Return the result of `decompose_gaps` as `parts`, and `part_influences`.

    The latter has a row per compared `group` and `speaker` of it or of `reference`, and a column
    per part of the balanced probe's macro F1 gap: the speaker's term in its sampling error.
    """
    test_speakers = splits[splits.role == "test"].groupby("group").speaker.agg(sorted)
    keys = [("", part) for part in PARTS]
    keys += [(phone, part) for part in PHONEME_PARTS for phone in phonemes]
    (phones, parts), tables, influences = zip(*keys, strict=True), [], []
    for trained_on, replication_probes in probes.items():
        is_training = splits.role == ("single" if trained_on else "balanced")
        training = splits[is_training & ((splits.group == trained_on) | (not trained_on))]
        training_sets = list(training.groupby("replication").speaker.agg(list))
        arguments = reader, strata, test_speakers[reference], replication_probes
        reference_logits = GroupLogits.compute_logits(*arguments)
        for group, speakers in test_speakers.drop(reference).items():
            sides = [GroupLogits.compute_logits(reader, strata, speakers, replication_probes)]
            sides.append(reference_logits)
            matching = match_tokens([s.strata for s in sides], [s.speaker_indices for s in sides])
            values = _collect_pseudovalues(sides, matching.weights, training_sets)
            pool_size = sum(map(len, test_speakers[[trained_on]] if trained_on else test_speakers))
            values = _split_parts(values)
            terms = _estimate_differences(values, len(training_sets[0]) / pool_size)
            if not trained_on:
                influences.append(_compute_influences(sides, values).assign(group=group))
            constants = {
                "shared_text": matching.shared_text,
                "shared_durations": matching.shared_durations,
                "trained_on": trained_on,
                "group": group,
            }
            tables.append(pd.DataFrame({"phone": phones, "part": parts} | terms | constants))
    return {
        "parts": pd.concat(tables, ignore_index=True),
        "part_influences": pd.concat(influences, ignore_index=True),
    }


def _compute_influences(sides: list[GroupLogits], values: list[Array]) -> pd.DataFrame:
    """Return each speaker's signed deviation, scaled so that the squares sum to the variance."""
    influences = []
    for side_values, sign in zip(values, (1, -1), strict=True):
        means = _average(side_values[..., : len(PARTS)], 0)
        counts = np.isfinite(means).sum(axis=0)
        scale = sign / np.sqrt(np.maximum(counts * (counts - 1), 1))
        influences.append((means - _average(means, 0)) * scale)
    speakers = [speaker for side in sides for speaker in side.speakers]
    return pd.DataFrame(np.concatenate(influences), columns=PARTS).assign(speaker=speakers)


def _collect_pseudovalues(
    sides: list[GroupLogits], weights: list[Weights], training_sets: list[list[str]]
) -> list[Array]:
    """Return, for each side, replications × speakers × (F1 and bias by phoneme, two components).

    A training speaker's values are NaN.
    """
    column_count = 2 * sides[0].logits[0].shape[1] + 2
    values = [np.full((len(training_sets), len(s.speakers), column_count), np.nan) for s in sides]
    for replication, training_speakers in enumerate(training_sets):
        # The order selects the larger group's speakers for the phoneme means.
        rng = np.random.default_rng(replication)
        held_out = [
            rng.permutation(np.flatnonzero(~side.speakers.isin(training_speakers)))
            for side in sides
        ]
        tokens = [sides[i].select_tokens(replication, held_out[i], weights[i]) for i in (0, 1)]
        if all(side.speaker_count > 1 and len(side.y) for side in tokens):
            for index, result in enumerate(compute_pseudovalues(*tokens)):
                columns = np.c_[result.f1, result.bias, result.components]
                values[index][replication, held_out[index]] = columns
    return values


def _average(values: Array, axis: int) -> Array:
    """Like `np.nanmean`, without its warning for a slice that is all NaN."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis) / np.isfinite(values).sum(axis)


def _split_parts(values: list[Array]) -> list[Array]:
    """Convert `_collect_pseudovalues` to `PARTS` of macro F1, then `PHONEME_PARTS` by phoneme.

    The `variance` part is divided in proportion to the groups' differences in the two components.
    A component whose difference would have the opposite effect on F1 gets none of it.
    """
    by_phoneme = []
    for side in values:
        f1, bias = np.split(side[..., :-2], 2, axis=2)
        by_phoneme.append(np.stack([f1, bias, f1 - bias], axis=2))
    macro = [_average(side, 3) for side in by_phoneme]
    columns = [np.dstack([macro[i][..., 2], values[i][..., -2:]]) for i in (0, 1)]
    means = [_average(_average(side, 0), 0) for side in columns]
    variance_part, *differences = means[0] - means[1]
    direction = -1 if variance_part > 0 else 1  # the group with more variance has the lower F1
    magnitudes = np.maximum(np.abs(differences), np.finfo(np.float32).tiny)
    effects = magnitudes * (direction * np.array(differences) > 0)
    fraction = effects[0] / effects.sum() if effects.any() else magnitudes[0] / magnitudes.sum()
    gradient = direction * magnitudes[::-1] * [1, -1] / magnitudes.sum() ** 2  # of `fraction`
    influences = [(columns[i][..., 1:] - means[i][1:]) @ gradient for i in (0, 1)]
    speaker_influences = (_average(side, 0) for side in influences)
    variance = sum(_average(side**2, 0) / len(side) for side in speaker_influences)
    # The linearization diverges as both differences approach zero, whereas a fraction is bounded.
    damping = MAX_FRACTION_STD / max(float(np.sqrt(variance)), MAX_FRACTION_STD)
    results = []
    for index, side in enumerate(columns):
        between = fraction * side[..., 0] + variance_part * damping * influences[index]
        phoneme_columns = by_phoneme[index].reshape(*between.shape, -1)
        results.append(np.dstack([macro[index], between, side[..., 0] - between, phoneme_columns]))
    return results


def _estimate_differences(values: list[Array], training_fraction: float) -> dict[str, Array]:
    """Return each column's difference between the two sides, and its variance terms.

    A probe's effect is the mean deviation of its speakers from their own means over all probes. The
    probes draw `training_fraction` of one pool of speakers, so averaging them removes only part of
    its variance; the factor is Nadeau and Bengio's.
    """
    columns, means, probe_effects = {}, [], []
    for name, side in zip(("group", "reference"), values, strict=True):
        speaker_values, is_scored = _average(side, 0), np.isfinite(side)
        means.append(_average(speaker_values, 0))
        degrees = np.maximum(np.isfinite(speaker_values).sum(axis=0) - 1, 1)
        columns[f"{name}_variance"] = _average((speaker_values - means[-1]) ** 2, 0) / degrees
        columns[f"{name}_degrees"] = degrees
        # A speaker's own mean absorbs 1 / (number of probes that scored them) of each effect.
        leverage = (is_scored * (1 - 1 / np.maximum(is_scored.sum(axis=0), 1))).sum(axis=1)
        deviations = np.nansum(side - speaker_values, axis=1)
        probe_effects.append(deviations / np.maximum(leverage, 0.5) * (1 - 1 / len(side)))
    probe_count = len(values[0])
    factor = 1 / probe_count + training_fraction / (1 - training_fraction)
    columns["training_variance"] = factor * np.var(np.subtract(*probe_effects), axis=0, ddof=1)
    columns["training_degrees"] = np.full(len(means[0]), probe_count - 1)
    return {"value": means[0] - means[1], **columns}
