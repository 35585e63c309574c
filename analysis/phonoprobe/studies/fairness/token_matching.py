"""Matching of two groups' tokens on text, phone duration and token count."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phonoprobe.probes.linear import Labels
from phonoprobe.studies.fairness.phone_vectors import TokenReader, Tokens

DURATION_BINS_PER_OCTAVE = 3
TEMPO_BINS_PER_OCTAVE = 6
TEMPO_WINDOW_LENGTH = 5  # phones
RAKING_ITERATION_COUNT = 20

Weights = NDArray[np.float64]


@dataclass(frozen=True)
class TokenStrata:
    """Three stratum indices for each token.

    Attributes:
        contexts: The phoneme and its word or, in an alignment without words, its adjacent phones.
        durations: The phoneme and its duration bin. At a coarse frame rate, a short phone shares
            its frame with its neighbors, which lowers F1 whoever speaks.
        tempos: The bin of the mean duration of the surrounding phones. One phone's aligned duration
            is noisy, so matching on it alone removes only part of the effect of speaking rate.
    """

    contexts: Labels
    durations: Labels
    tempos: Labels

    @classmethod
    def from_phones(cls, phones: pd.DataFrame) -> "TokenStrata":
        """Stratify the rows of a store's `phones`. Unknown words and times form one stratum."""
        phones = phones.assign(ms=(1000 * (phones.end - phones.start)).round().clip(lower=1))
        keys = [column for column in ("speaker", "utterance") if column in phones]
        in_order = phones.sort_values([*keys, "start", "end"])
        contexts = [phones.word]
        if (phones.word == "").all() and "utterance" in phones:
            contexts = [in_order.groupby(keys).phone.shift(offset) for offset in (1, -1)]
        windows = in_order.groupby(keys).ms.rolling(TEMPO_WINDOW_LENGTH, 1, center=True)
        tempos = windows.mean().droplevel(keys)
        margins = (
            ["phone", *contexts],
            ["phone", np.floor(DURATION_BINS_PER_OCTAVE * np.log2(phones.ms))],
            [np.floor(TEMPO_BINS_PER_OCTAVE * np.log2(tempos))],
        )
        return cls(*(phones.groupby(by, dropna=False).ngroup().to_numpy() for by in margins))

    def select_rows(self, rows: NDArray[np.integer]) -> "TokenStrata":
        """Return the strata of the store's `rows`."""
        return TokenStrata(self.contexts[rows], self.durations[rows], self.tempos[rows])


class Matching(NamedTuple):
    """Token weights under which two groups have equal distributions of each stratum index.

    Attributes:
        weights: The weights of the group's tokens and of the reference group's.
        shared_text: The fraction of tokens whose context occurs in the other group, for the group
            in which it is lower.
        shared_durations: The same fraction for the duration or the tempo bins, whichever is lower.
    """

    weights: list[Weights]
    shared_text: float
    shared_durations: float


def match_tokens(strata: list[TokenStrata], speaker_indices: list[Labels]) -> Matching:
    """Weight the tokens of two groups by iterative proportional fitting.

    Speakers start with equal weights. Each step scales a stratum's weight in both groups to the
    harmonic mean of the two, which is zero if one group lacks the stratum.
    """
    weights = [
        1 / np.bincount(indices)[indices] / (indices.max() + 1) for indices in speaker_indices
    ]
    margins = list(zip(*(vars(side).values() for side in strata), strict=True))
    shared_text, *shared_durations = (
        min(weights[side][np.isin(margin[side], margin[1 - side])].sum() for side in (0, 1))
        for margin in margins
    )
    # Contexts come last, so that they are matched exactly.
    for margin in [margins[0], *margins[::-1] * RAKING_ITERATION_COUNT]:
        stratum_count = max(codes.max() for codes in margin) + 1
        totals = np.array([np.bincount(margin[i], weights[i], stratum_count) for i in (0, 1)])
        factors = 2 * totals[::-1] / np.maximum(totals.sum(axis=0), np.finfo(float).tiny)
        weights = [weights[side] * factors[side, margin[side]] for side in (0, 1)]
    return Matching(weights, shared_text, min(shared_durations))


def equalize_token_counts(reader: TokenReader, groups: pd.Series) -> TokenReader:
    """Return a reader under which every group has the same distribution of tokens per speaker.

    One speaker's F1 is lower on few tokens. `groups` maps speakers to groups. A speaker at quantile
    q of their group's token counts keeps the minimum, over all groups, of the token count at q.
    """
    counts = pd.Series([len(reader(speaker).y) for speaker in groups.index], groups.index)
    by_group = counts.groupby(groups)
    quantiles = (by_group.rank(method="first") - 0.5) / by_group.transform("size")
    limits = [np.quantile(values, quantiles, method="inverted_cdf") for _, values in by_group]
    max_counts = dict(zip(groups.index, np.min(limits, axis=0), strict=True))

    def read_tokens(speaker: str) -> Tokens:
        tokens = reader(speaker)
        ranks = np.random.default_rng(len(tokens.y)).permutation(len(tokens.y))
        return tokens.select_rows(ranks < max_counts[speaker])

    return read_tokens
