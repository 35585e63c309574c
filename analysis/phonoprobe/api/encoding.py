"""Extraction and loading of embeddings."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from phonoprobe.alignment.aligner_settings import Aligner, AlignmentSettings
from phonoprobe.config.params import read_default_params
from phonoprobe.config.profile import EncoderEntry, Precision
from phonoprobe.corpora.manifest import DropLimitSettings, Manifest
from phonoprobe.corpora.reader_registry import detect_layout, load_corpus
from phonoprobe.embeddings import corpus_identity
from phonoprobe.embeddings.selection import EmbeddingSettings
from phonoprobe.embeddings.store import (
    HYPOTHESES_FILE_NAME,
    METADATA_FILE_NAME,
    VIEW_TABLES,
    Embeddings,
)
from phonoprobe.errors import UserError
from phonoprobe.execution.checkpointing import open_checkpoint_directory
from phonoprobe.io.output_directory import OutputDirectory
from phonoprobe.io.tables import write_csv, write_parquets

if TYPE_CHECKING:
    from phonoprobe.encoders.custom import CustomEncoder

logger = logging.getLogger(__name__)

LOCK_FILE_NAME = ".phonoprobe.lock"
PHONE_COLUMNS = ["utterance", "phone", "start", "end"]
# The metadata comes last, because its presence marks the store as complete.
OUTPUT_FILE_NAMES = [
    *(f"{view}.npy" for view in VIEW_TABLES),
    *(f"{name}.parquet" for name in ("frames", "phones", "utterances", "speakers", "transcribed")),
    f"{corpus_identity.CHECKSUMS_TABLE_NAME}.parquet",
    *("dropped.csv", HYPOTHESES_FILE_NAME, METADATA_FILE_NAME),
]


def load_embeddings(directory: str | Path) -> Embeddings:
    """Open stored embeddings. Arrays are read on demand, one layer at a time.

    Args:
        directory: A directory written by `extract_embeddings`, `phonoprobe embed` or the pipeline.
    """
    return Embeddings(Path(directory))


def extract_embeddings(
    corpus: str | Path | Manifest,
    encoder: "str | Path | CustomEncoder",
    output_directory: str | Path,
    *,
    phones: pd.DataFrame | None = None,
    aligner: Aligner = "pocketsphinx",
    precision: Precision = "auto",
) -> Embeddings:
    """Store the vector of every phone at every layer, and return the opened store.

    An interrupted call resumes if its corpus, settings and weights are unchanged.

    Args:
        corpus: The path of a corpus, or the result of `read_corpus`.
        encoder: A model hub name, the directory of a checkpoint, or a `CustomEncoder`.
        output_directory: The directory of the store. Files that phonoprobe did not write, edited
            files and the embeddings of another encoder or corpus are never overwritten. A corpus
            is the same if it includes the audio of every stored utterance.
        phones: One row per phone, as from `align_corpus`: `utterance`, `phone`, `start` and `end`
            (seconds from the start of the recording), and optionally `word` and `word_index`.
            By default the corpus is aligned with `aligner`.
        aligner: "pocketsphinx" or "mfa", for utterances without a TextGrid.
        precision: "auto" uses bfloat16 where the hardware has it and the encoder family was
            validated in it. "float32" also stores float32 instead of float16. "bfloat16" forces it.
    """
    import torch  # imported lazily, so that load_embeddings does not need it

    from phonoprobe.alignment.corpus_alignment import AlignmentTables, align_utterances
    from phonoprobe.embeddings.extraction import embed_corpus

    for name, value, choices in [
        ("aligner", aligner, Aligner),
        ("precision", precision, Precision),
    ]:
        if value not in get_args(choices):
            raise UserError(f"{name} must be one of {get_args(choices)}, not {value!r}.")
    model, directory = _validate_encoder(encoder), Path(output_directory)
    drop_limit = read_default_params("loss", DropLimitSettings)
    aligner_settings = read_default_params("alignment", AlignmentSettings)
    if not isinstance(corpus, Manifest):
        aligner_settings = aligner_settings.resolve_for_corpus(detect_layout(Path(corpus))[0])
        corpus = load_corpus(Path(corpus), drop_limit)
    utterances, dropped = corpus.utterances, corpus.dropped
    phones = None if phones is None else _validate_phones(phones, utterances)
    settings = read_default_params("embedding", EmbeddingSettings)
    settings = settings.model_copy(update={"tokens_per_phoneme": None})
    entry = EncoderEntry(model=model, precision=precision)
    inputs = (utterances, aligner, aligner_settings)
    with ExitStack() as stack:
        output = stack.enter_context(_lock_output_directory(directory))
        stored = Embeddings(directory) if (directory / METADATA_FILE_NAME).exists() else None
        if stored and (stored_model := stored.metadata["model"]) != model:
            raise UserError(
                f"{directory} holds the embeddings of {stored_model}. Choose another output"
                " directory, or delete them."
            )
        checksums = corpus_identity.compute_audio_checksums(utterances)
        if stored:
            corpus_identity.check_same_recordings(stored, checksums)
        work_directory = stack.enter_context(
            open_checkpoint_directory(directory / "phonoprobe", *inputs, checksums)
        )
        store, tables = work_directory / "store", {"speakers": corpus.speakers}
        tables[corpus_identity.CHECKSUMS_TABLE_NAME] = checksums
        if phones is None:
            aligned, pending = work_directory / "aligned", work_directory / "aligning"
            if not aligned.exists():
                align_utterances(*inputs, drop_limit, pending).save(pending)
                pending.rename(aligned)
            alignment = AlignmentTables.load(aligned)
            phones, tables["transcribed"] = alignment.phones, alignment.transcribed
            dropped = pd.concat([dropped, alignment.dropped])
        if stored:
            corpus_identity.check_same_phones(stored, phones)
        custom_encoder = None if isinstance(encoder, str | Path) else encoder
        thread_count = torch.get_num_threads()
        try:
            embed_corpus(utterances, phones, entry, settings, store, custom_encoder)
        finally:
            torch.set_num_threads(thread_count)
        write_parquets(tables, store)
        write_csv(dropped, store / "dropped.csv")
        output.remove_stale_files(METADATA_FILE_NAME, HYPOTHESES_FILE_NAME, "transcribed.parquet")
        files = {name: store / name for name in OUTPUT_FILE_NAMES if (store / name).exists()}
        output.copy_files(files, move=True)
    if len(dropped):
        logger.warning(
            "%d words were dropped; see %s.", dropped.words.sum(), directory / "dropped.csv"
        )
    return Embeddings(directory)


@contextmanager
def _lock_output_directory(directory: Path) -> Iterator[OutputDirectory]:
    """Yield `directory` for exclusive use, or raise `UserError` if another call is using it."""
    if not (directory / LOCK_FILE_NAME).exists():
        OutputDirectory(directory, OUTPUT_FILE_NAMES)  # creates it, or rejects it unchanged
    try:
        lock = FileLock(directory / LOCK_FILE_NAME).acquire(blocking=False)
    except Timeout:
        raise UserError(
            f"Another run is writing embeddings to {directory}. Wait until it finishes, or choose"
            " another output directory."
        ) from None
    with lock:
        yield OutputDirectory(directory, OUTPUT_FILE_NAMES)


def _validate_encoder(encoder: object) -> str:
    """Return the encoder's name. Raise `UserError` if it is invalid, before any alignment."""
    from phonoprobe.encoders.checkpoint import find_checkpoint
    from phonoprobe.encoders.custom import CustomEncoder
    from phonoprobe.encoders.registry import detect_family

    if isinstance(encoder, CustomEncoder):
        encoder.load_encoder()
        return encoder.name
    if not isinstance(encoder, str | Path):
        raise UserError(
            f"encoder must be a name, a path or a CustomEncoder, not {type(encoder).__name__}."
        )
    detect_family(find_checkpoint(str(encoder)))
    return str(encoder)


def _validate_phones(phones: pd.DataFrame, utterances: pd.DataFrame) -> pd.DataFrame:
    """Return `phones` in corpus order, with defaults for the optional columns."""
    if not (isinstance(phones, pd.DataFrame) and len(phones) and {*PHONE_COLUMNS} <= {*phones}):
        raise UserError(f"phones must be a non-empty DataFrame with the columns {PHONE_COLUMNS}.")
    phones = phones.drop(columns="speaker", errors="ignore").reset_index(drop=True)
    times = phones[["start", "end"]].apply(pd.to_numeric, errors="coerce").astype(float)
    phones = phones.astype({"utterance": "str"}).assign(**times)
    indices = pd.Index(utterances.utterance).get_indexer(phones.utterance)
    bounds = utterances.iloc[indices].reset_index(drop=True)
    midpoints = times.mean(axis=1)
    checks = {
        "an utterance that is not in the corpus": indices >= 0,
        "no phone label": phones.phone.notna(),
        "a start that is not a number below its end": times.start < times.end,
        "times outside its utterance": midpoints.between(bounds.start, bounds.end),
    }
    for description, valid in checks.items():
        if not valid.all():
            row = phones.loc[~valid, PHONE_COLUMNS].iloc[0].to_dict()
            raise UserError(f"phones has a row with {description}: {row}")
    phones = phones.assign(word=phones.get("word", ""), word_index=phones.get("word_index", 0))
    phones = phones.fillna({"word": "", "word_index": 0})
    return phones.iloc[np.lexsort((times.start, indices))]
