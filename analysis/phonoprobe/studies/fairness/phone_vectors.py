"""Per-speaker access to the `normalised` phone vectors, with outliers removed."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phonoprobe.embeddings.store import Embeddings
from phonoprobe.probes.linear import Labels, Matrix
from phonoprobe.studies.fairness.measurement_settings import OutlierSettings

MAX_CACHED_SPEAKERS = 256

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Tokens:
    """Vectors `x`, their phoneme indices `y`, and their row indices `rows` in the store.

    One speaker's tokens are sorted by phoneme index, then by rank.
    """

    x: Matrix
    y: Labels
    rows: NDArray[np.integer]

    def select_rows(self, mask: Mask) -> "Tokens":
        """Return the tokens where `mask` is true."""
        return self if mask.all() else Tokens(self.x[mask], self.y[mask], self.rows[mask])

    def mark_first_tokens(self, max_count: int, row_mask: Mask | None = None) -> Mask:
        """Return the mask of each phoneme's first `max_count` tokens in the store's `row_mask`."""
        is_allowed = np.ones(len(self.y), bool) if row_mask is None else row_mask[self.rows]
        preceding_counts = is_allowed.cumsum() - is_allowed
        ranks = preceding_counts - preceding_counts[self.y.searchsorted(self.y)]
        return is_allowed & (ranks < max_count)

    def limit_per_phoneme(self, max_count: int, row_mask: Mask | None = None) -> "Tokens":
        """Return the tokens of `mark_first_tokens`. `y` must be sorted."""
        return self.select_rows(self.mark_first_tokens(max_count, row_mask))

    def select_half(self, parity: int) -> "Tokens":
        """Return each phoneme's even (`parity` 0) or odd tokens. `y` must be sorted."""
        return self.select_rows(
            (np.arange(len(self.y)) - self.y.searchsorted(self.y)) % 2 == parity
        )


# Maps a speaker ID to that speaker's tokens at one layer.
TokenReader = Callable[[str], Tokens]


def concatenate_tokens(reader: TokenReader, speakers: Iterable[str]) -> Tokens:
    """Read the tokens of `speakers` and concatenate them in that order."""
    parts = [vars(reader(speaker)).values() for speaker in speakers]
    return Tokens(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))


def limit_token_reader(
    reader: TokenReader, max_count: int, row_mask: Mask | None = None
) -> TokenReader:
    """Limit `reader` to each phoneme's first `max_count` tokens among the store's `row_mask`."""
    return lambda speaker: reader(speaker).limit_per_phoneme(max_count, row_mask)


def compute_phoneme_means(tokens: Tokens, phoneme_count: int) -> Matrix:
    """Return the mean vector of each phoneme, or zeros for a phoneme without tokens."""
    counts = np.bincount(tokens.y, minlength=phoneme_count)
    weights = (tokens.y == np.arange(phoneme_count)[:, None]) / np.maximum(counts, 1)[:, None]
    return weights.astype(np.float32) @ tokens.x


def remove_outliers(tokens: Tokens, phoneme_count: int, z: float) -> Tokens:
    """Remove the tokens whose distance to their phoneme's mean has a z-score above `z`.

    `tokens.y` must be sorted. Among at most 1 + z² tokens no z-score exceeds `z`, so those
    phonemes are skipped.
    """
    counts, distances = np.bincount(tokens.y, minlength=phoneme_count), np.zeros(len(tokens.y))
    is_large = counts > 1 + z**2
    for end, count in zip(counts.cumsum()[is_large], counts[is_large], strict=True):
        x = tokens.x[end - count : end]
        residuals = x - x.sum(axis=0) / np.float32(count)
        distances[end - count : end] = np.sqrt(np.vecdot(residuals, residuals))
    deviations = distances - np.bincount(tokens.y, distances)[tokens.y] / counts[tokens.y]
    std = np.sqrt(np.bincount(tokens.y, deviations**2)[tokens.y] / counts[tokens.y])
    return tokens.select_rows(deviations <= z * std + 1e-6 * distances)  # rounding tolerance


class PhoneVectors:
    """Reads the tokens of the target `phonemes` from `store`, by speaker and layer."""

    def __init__(self, store: Embeddings, phonemes: Iterable[str], outliers: OutlierSettings):
        self.store, self.phonemes, self.outliers = store, list(phonemes), outliers

    def __reduce__(self) -> tuple[type, tuple]:
        """Pickle the store's path without the cached tables, which each worker reads itself."""
        return PhoneVectors, (Embeddings(self.store.directory), self.phonemes, self.outliers)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The store's target phones, sorted by phoneme index `y`, then by rank."""
        phones = self.store.phones
        table = phones.assign(y=pd.Index(self.phonemes).get_indexer(phones.phone))
        return table[table.y >= 0].sort_values(["y", "rank"])

    @cached_property
    def _speaker_index(self) -> dict[str, tuple[Labels, NDArray[np.integer]]]:
        y, rows = self.table.y.to_numpy(), self.table.index.to_numpy()
        indices = self.table.groupby("speaker").indices
        return {speaker: (y[index], rows[index]) for speaker, index in indices.items()}

    def create_reader(self, layer: int, phonemes: Sequence[int] | None = None) -> TokenReader:
        """Return a caching reader of the tokens at `layer`, with outliers removed.

        `phonemes` limits it to those phoneme indices.
        """
        indices = np.arange(len(self.phonemes))
        is_read = np.isin(indices, indices if phonemes is None else phonemes)
        read_rows = self.store.open_layer(layer, "normalised")

        @lru_cache(MAX_CACHED_SPEAKERS)
        def read_tokens(speaker: str) -> Tokens:
            y, rows = self._speaker_index[speaker]
            y, rows = y[is_read[y]], rows[is_read[y]]
            tokens = Tokens(read_rows(rows), y, rows)
            return remove_outliers(tokens, len(self.phonemes), self.outliers.z)

        return read_tokens

    def count_tokens(self, speaker: str) -> int:
        """Return the number of tokens that `speaker` has before outlier removal."""
        return len(self._speaker_index[speaker][0])

    def get_word_mask(self, words: Collection[str]) -> Mask:
        """Return the mask of the store's rows that belong to one of `words`."""
        return self.store.phones.word.isin(words).to_numpy()
