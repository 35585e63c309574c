"""Reading and phone alignment of a corpus."""

import logging
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

import pandas as pd

from phonoprobe.alignment.aligner_settings import Aligner, AlignmentSettings
from phonoprobe.config.params import read_default_params
from phonoprobe.corpora.manifest import DropLimitSettings, Manifest, format_dropped_rows
from phonoprobe.corpora.reader_registry import load_corpus
from phonoprobe.errors import UserError

logger = logging.getLogger(__name__)


def read_corpus(
    path: str | Path,
    *,
    columns: Mapping[str, str] | None = None,
    tiers: Mapping[str, str] | None = None,
) -> Manifest:
    """Read and validate a corpus. Unusable recordings are logged and skipped.

    Args:
        path: A table or manifest with the columns `audio` and `speaker` (CSV, TSV, JSON Lines,
            Parquet or .xlsx), a directory of recordings and transcripts, Kaldi's or Lhotse's
            files, or a public corpus in its released layout.
        columns: The table's header for each standard column that has an unusual one, such as
            `{"speaker": "informant"}`.
        tiers: The name of the TextGrid tier with the "phones", the "words" or the "utterances",
            where it is not detected, such as `{"phones": "Narrow"}`.

    Returns:
        A `Manifest` with the DataFrames `utterances`, `speakers`, `dropped` and `annotations`. Its
        audio and TextGrid paths are absolute, so they stay valid if the working directory changes.

    Raises:
        UserError: The layout is unknown, a row is invalid, or too many recordings are unusable.
    """
    if not isinstance(path, str | Path):
        raise UserError(f"path must be a str or a Path, not {type(path).__name__}.")
    drop_limit = read_default_params("loss", DropLimitSettings)
    return load_corpus(Path(path).absolute(), drop_limit, columns=columns, tiers=tiers)


def align_corpus(corpus: Manifest | str | Path, aligner: Aligner = "pocketsphinx") -> pd.DataFrame:
    """Find the start and end time of every phone. Dropped words and utterances are logged.

    An utterance's TextGrid is used if it has one. Without a transcript, Whisper transcribes it.

    Args:
        corpus: The result of `read_corpus`, or a path that `read_corpus` accepts.
        aligner: "pocketsphinx" (built in) or "mfa" (with its `english_us_arpa` models).

    Returns:
        One row per phone, in utterance order: `utterance`, `phone`, `word`, `word_index`, and
        `start` and `end` in seconds from the start of the recording.

    Raises:
        UserError: A TextGrid is invalid, a model is missing, or too many utterances are dropped.
    """
    # Imported lazily, so that read_corpus does not load the aligners.
    from phonoprobe.alignment.corpus_alignment import align_utterances

    if aligner not in get_args(Aligner):
        raise UserError(f"aligner must be one of {get_args(Aligner)}, not {aligner!r}.")
    if not isinstance(corpus, Manifest | str | Path):
        raise UserError(
            f"corpus must be a path or the result of read_corpus, not {type(corpus).__name__}."
        )
    manifest = corpus if isinstance(corpus, Manifest) else read_corpus(corpus)
    settings = read_default_params("alignment", AlignmentSettings)
    drop_limit = read_default_params("loss", DropLimitSettings)
    with TemporaryDirectory(prefix="phonoprobe-") as directory:
        alignment = align_utterances(
            manifest.utterances, aligner, settings, drop_limit, Path(directory, "alignment")
        )
    if len(alignment.dropped):
        logger.warning("Not aligned:\n%s", format_dropped_rows(alignment.dropped))
    return alignment.phones
