"""Selection of the phones and frames to store. It is independent of the encoder."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import Field

from phonoprobe.config.params import Settings
from phonoprobe.embeddings.store import VIEW_TABLES, View
from phonoprobe.io.tables import TableSet


class EmbeddingSettings(Settings):
    """The `embedding` section of params.yaml."""

    piece_seconds: float = Field(ge=5, le=30)
    tokens_per_phoneme: int | None = Field(gt=0)
    phones: int = Field(gt=0)
    frames: int = Field(gt=0)
    seed: int = Field(ge=0)


@dataclass(frozen=True)
class EmbeddingIndex(TableSet):
    """The tables that describe the rows of a store, each in corpus order."""

    utterances: pd.DataFrame
    phones: pd.DataFrame
    frames: pd.DataFrame

    def build_row_masks(self, rows: pd.DataFrame | None) -> dict[View, NDArray[np.bool_]]:
        """Mark each view's rows that are in `rows`, a table of `view` and `row`; all for None."""
        masks = {}
        for view, table_name in VIEW_TABLES.items():
            masks[view] = np.full(len(getattr(self, table_name)), rows is None)
            if rows is not None:
                masks[view][rows.row[rows["view"] == view].to_numpy(int)] = True
        return masks


def rank_tokens(phones: pd.DataFrame, texts: pd.Series, seed: int) -> pd.Series:
    """Rank each speaker's tokens of each phoneme, so that callers can take the first N.

    Text positions that more speakers read rank first, and a hash seeded by `seed` breaks ties.
    Speakers who read the same text therefore contribute the same tokens.
    """
    within_word = phones.groupby(["utterance", "word_index", "phone"]).cumcount()
    positions = phones[["word_index", "word", "phone"]].assign(
        text=texts, within_word=within_word, seed=seed
    )
    position_hash = pd.util.hash_pandas_object(positions, index=False)
    speaker_counts = phones.speaker.groupby(position_hash).transform("nunique")
    repetition = phones.groupby([phones.speaker, position_hash]).cumcount()
    order = np.lexsort((position_hash, -speaker_counts, repetition))
    return phones.iloc[order].groupby(["speaker", "phone"]).cumcount().sort_index()


def select_rows(
    utterances: pd.DataFrame, phones: pd.DataFrame, settings: EmbeddingSettings
) -> EmbeddingIndex:
    """Select the utterances, phones and frames to store."""
    by_id = utterances.set_index("utterance")
    phones = phones.reset_index(drop=True)
    phones.insert(1, "speaker", phones.utterance.map(by_id.speaker))
    phones["rank"] = rank_tokens(phones, phones.utterance.map(by_id.text), settings.seed)

    rng = np.random.default_rng(settings.seed)
    phones["sampled"] = _sample_evenly(phones.speaker, settings.phones, rng)
    frame_phones = phones[_sample_evenly(phones.speaker, settings.frames, rng)]
    times = rng.uniform(frame_phones.start, frame_phones.end)

    rank_limit = np.inf if settings.tokens_per_phoneme is None else settings.tokens_per_phoneme
    aligned = utterances[utterances.utterance.isin(phones.utterance)]
    return EmbeddingIndex(
        utterances=aligned[["utterance", "speaker"]].reset_index(drop=True),
        phones=phones[phones.sampled | (phones["rank"] < rank_limit)].reset_index(drop=True),
        frames=frame_phones[["utterance", "speaker"]].assign(time=times).reset_index(drop=True),
    )


def _sample_evenly(speakers: pd.Series, row_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return a mask of `row_count` random rows, drawn round-robin from the speakers."""
    shuffled = speakers.iloc[rng.permutation(len(speakers))]
    round_index = shuffled.groupby(shuffled).cumcount()
    return speakers.index.isin(round_index.sort_values(kind="stable").index[:row_count])
