"""Checks that a new store does not replace the embeddings of another corpus."""

import hashlib

import numpy as np
import pandas as pd

from phonoprobe.audio import read_audio
from phonoprobe.embeddings.store import Embeddings
from phonoprobe.errors import UserError
from phonoprobe.execution.parallel import map_jobs

CHECKSUMS_TABLE_NAME = "checksums"
MIN_SHARED_SPAN_FRACTION = 0.5


def compute_audio_checksums(utterances: pd.DataFrame) -> pd.DataFrame:
    """Return each utterance's checksum, which depends on its samples and not on its path."""
    spans = list(utterances[["audio", "start", "end"]].itertuples(index=False))
    checksums = list(map_jobs(_hash_audio, spans, "Reading recordings"))
    return utterances[["utterance"]].assign(checksum=checksums)


def check_same_recordings(stored: Embeddings, checksums: pd.DataFrame) -> None:
    """Raise `UserError` if `stored` has an utterance whose audio is not in `checksums`."""
    if (path := stored.directory / f"{CHECKSUMS_TABLE_NAME}.parquet").exists():
        previous = pd.read_parquet(path)
        _raise_if_lost(stored, previous.utterance[~previous.checksum.isin(checksums.checksum)])


def check_same_phones(stored: Embeddings, phones: pd.DataFrame) -> None:
    """For a store without checksums, raise `UserError` if an utterance's phone spans differ."""
    if not (stored.directory / f"{CHECKSUMS_TABLE_NAME}.parquet").exists():
        columns = ["utterance", "phone", "start", "end"]
        stored_spans = pd.MultiIndex.from_frame(stored.phones[columns])
        is_shared = pd.Series(stored_spans.isin(pd.MultiIndex.from_frame(phones[columns])))
        fractions = is_shared.groupby(stored.phones.utterance).mean()
        _raise_if_lost(stored, fractions.index[fractions < MIN_SHARED_SPAN_FRACTION].to_series())


def _hash_audio(span: tuple[str, float, float]) -> str:
    samples = np.rint(read_audio(*span) * 2**15)
    return hashlib.sha256(samples.tobytes()).hexdigest()[:16]


def _raise_if_lost(stored: Embeddings, lost_ids: pd.Series) -> None:
    if len(lost_ids):
        raise UserError(
            f"{stored.directory} holds the embeddings of another corpus: this one lacks"
            f" {len(lost_ids)} of its recordings, such as {lost_ids.iloc[0]!r}. Choose another"
            " output directory, or delete them."
        )
