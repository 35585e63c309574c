"""Align every utterance of a corpus, and record the words and utterances that are dropped."""

import logging
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd

from phonoprobe.alignment import mfa, sphinx, textgrid_verification
from phonoprobe.alignment.aligner_settings import Aligner, AlignmentSettings
from phonoprobe.alignment.auto_transcription import transcribe_utterances, validate_transcriber
from phonoprobe.alignment.drop_limits import ALIGNMENT_HINT
from phonoprobe.alignment.phone_sets import PhoneSet
from phonoprobe.alignment.textgrid_import import iter_textgrid_alignments, scan_textgrids
from phonoprobe.alignment.transcript_verification import find_mismatched_transcripts
from phonoprobe.alignment.utterance_alignment import (
    TRANSCRIPT_MISMATCH,
    UtteranceAlignment,
    build_phone_tables,
)
from phonoprobe.corpora.manifest import DropLimitSettings, check_drop_fraction, format_dropped_rows
from phonoprobe.errors import UserError, format_error_list
from phonoprobe.execution.checkpointing import map_with_checkpoints, open_checkpoint_directory
from phonoprobe.io.tables import Tables, TableSet, concatenate_tables
from phonoprobe.text import is_placeholder_transcript, tokenize_transcript

logger = logging.getLogger(__name__)

SPHINX_BATCH_SECONDS = 120


@dataclass(frozen=True)
class AlignmentTables(TableSet):
    """The alignment of a corpus, in utterance order.

    Attributes:
        phones: One row per phone, with the columns of `PHONE_DTYPES`.
        dropped: One row per unknown word and per utterance that could not be aligned. An
            utterance whose transcript is not that of its audio has the reason
            `TRANSCRIPT_MISMATCH`, and no phones.
        transcribed: The automatic transcripts of the utterances that had none.
    """

    phones: pd.DataFrame
    dropped: pd.DataFrame
    transcribed: pd.DataFrame


def validate_alignment_requirements(
    utterances: pd.DataFrame, aligner: Aligner, settings: AlignmentSettings
) -> list[str]:
    """Return an error per missing program or model that `utterances` need. Loads no weights."""
    unaligned = utterances[utterances.textgrid == ""]
    uses_mfa = aligner == "mfa" and len(unaligned)
    errors = mfa.validate_mfa_installation(settings.mfa) if uses_mfa else []
    if _find_empty_transcripts(unaligned).any():
        errors += validate_transcriber(settings.transcriber)
    return errors


def align_utterances(
    utterances: pd.DataFrame,
    aligner: Aligner,
    settings: AlignmentSettings,
    drop_limit: DropLimitSettings,
    output_directory: Path,
) -> AlignmentTables:
    """Read each utterance's phones from its TextGrid, or else align its transcript.

    Args:
        utterances: The manifest's utterances. Those with no TextGrid and no words are transcribed.
        aligner: The forced aligner for utterances that have no TextGrid.
        settings: The transcriber, the verifier of transcripts and the MFA models.
        drop_limit: The largest fraction of the utterances that may be dropped.
        output_directory: Checkpoints are kept next to it. Nothing is written to it.

    Raises:
        UserError: A TextGrid is invalid, a program or model is missing, or too much is dropped.
    """
    phone_set = _resolve_phone_set(utterances, aligner, settings)
    has_textgrid = utterances.textgrid != ""
    prealigned, unaligned = utterances[has_textgrid], utterances[~has_textgrid]
    uses_mfa = aligner == "mfa" and len(unaligned)
    model_paths = mfa.get_model_paths(settings.mfa).values() if uses_mfa else []
    inputs = utterances, aligner, settings, [path.stat().st_mtime for path in model_paths]
    with open_checkpoint_directory(output_directory, *inputs) as directory:
        untranscribed = unaligned[_find_empty_transcripts(unaligned)]
        transcribed = transcribe_utterances(untranscribed, settings.transcriber, directory / "text")
        texts = dict(zip(transcribed.utterance, transcribed.text, strict=True))
        unaligned = unaligned.assign(text=list(map(texts.get, unaligned.utterance, unaligned.text)))
        is_empty = _find_empty_transcripts(unaligned)
        is_automatic = unaligned.utterance.isin(texts)
        no_speech = UtteranceAlignment(failure="no speech was recognised")
        parts = [
            _import_textgrids(prealigned, phone_set, settings, directory),
            build_phone_tables(unaligned[is_empty], [no_speech] * is_empty.sum()),
            _run_aligner(
                unaligned[is_automatic & ~is_empty], aligner, settings, directory / "auto"
            ),
            _align_given_transcripts(unaligned[~is_automatic], aligner, settings, directory),
        ]
        tables = concatenate_tables(parts)
        phones, dropped = (_sort_rows(tables[name], utterances) for name in ("phones", "dropped"))
        check_drop_fraction(dropped, len(utterances), drop_limit, ALIGNMENT_HINT)
    if len(mismatches := dropped[dropped.reason == TRANSCRIPT_MISMATCH]):
        logger.warning(
            "Excluding %d of %d utterances from every measure:\n%s",
            *(len(mismatches), len(utterances), format_dropped_rows(mismatches)),
        )
    return AlignmentTables(phones, dropped, transcribed)


def _resolve_phone_set(
    utterances: pd.DataFrame, aligner: Aligner, settings: AlignmentSettings
) -> PhoneSet:
    """Return the corpus's phone set. Raise every error that is detectable before aligning."""
    errors, examples = scan_textgrids(utterances)
    requirement_errors = validate_alignment_requirements(utterances, aligner, settings)
    errors += requirement_errors
    phone_set: PhoneSet = next(iter(examples), "ARPAbet")
    unaligned_sources = utterances.source[utterances.textgrid == ""]
    if len(unaligned_sources) and not requirement_errors:
        phone_set = mfa.detect_dictionary_phone_set(settings.mfa) if aligner == "mfa" else "ARPAbet"
        errors += [
            f"{example} is in {textgrid_phone_set}, but {aligner} would write {phone_set} for the"
            f" rows without a TextGrid ({unaligned_sources.iloc[0]}). Give every row a TextGrid,"
            f" or none, or use MFA models in {textgrid_phone_set}"
            for textgrid_phone_set, example in examples.items()
            if textgrid_phone_set != phone_set
        ]
    if errors:
        raise UserError(f"The corpus cannot be aligned:\n{format_error_list(errors)}")
    return phone_set


def _find_empty_transcripts(utterances: pd.DataFrame) -> pd.Series:
    """Return a boolean mask of the utterances whose `text` contains no word."""
    is_empty = [not tokenize_transcript(text) for text in utterances.text]
    return pd.Series(is_empty, utterances.index, dtype=bool)


def _import_textgrids(
    utterances: pd.DataFrame, phone_set: PhoneSet, settings: AlignmentSettings, directory: Path
) -> Tables:
    """Read the TextGrids of `utterances`, and drop those that contradict the text or the audio."""
    tables = build_phone_tables(utterances, iter_textgrid_alignments(utterances, phone_set))
    words = textgrid_verification.get_aligned_words(tables["phones"])
    if words.empty:
        return tables

    def find_suspects(rows: pd.DataFrame, name: str) -> pd.DataFrame:
        return _select_suspects(
            rows, _run_aligner(rows, "pocketsphinx", settings, directory / name)
        )

    def find_mismatches(rows: pd.DataFrame, name: str) -> list[str]:
        phones = tables["phones"]
        return find_mismatched_transcripts(rows, phones, settings.verifier, directory / name)

    excerpts = textgrid_verification.build_excerpts(utterances, words)
    mismatched_ids = [
        *textgrid_verification.find_conflicting_texts(utterances, words),
        *textgrid_verification.find_mismatched_excerpts(excerpts, find_suspects, find_mismatches),
    ]
    return _drop_mismatches(tables, utterances[utterances.utterance.isin(mismatched_ids)])


def _align_given_transcripts(
    utterances: pd.DataFrame, aligner: Aligner, settings: AlignmentSettings, directory: Path
) -> Tables:
    """Align `utterances`, and drop those whose transcript is a placeholder or of other audio.

    PocketSphinx's scores select the transcripts to verify, so it also runs before MFA.
    """
    is_mismatch = utterances.text.map(is_placeholder_transcript).astype(bool)
    tables = _run_aligner(utterances[~is_mismatch], "pocketsphinx", settings, directory / "fit")
    if len(suspects := _select_suspects(utterances, tables)):
        is_mismatch |= utterances.utterance.isin(
            find_mismatched_transcripts(
                suspects, tables["phones"], settings.verifier, directory / "verdicts"
            )
        )
    if aligner == "mfa":
        tables = _run_aligner(utterances[~is_mismatch], aligner, settings, directory / "mfa")
    return _drop_mismatches(tables, utterances[is_mismatch])


def _select_suspects(utterances: pd.DataFrame, tables: Tables) -> pd.DataFrame:
    """Return the `utterances` that PocketSphinx's `tables` list as poor fits."""
    return utterances[utterances.utterance.isin(tables["suspects"].utterance if tables else [])]


def _drop_mismatches(tables: Tables, mismatches: pd.DataFrame) -> Tables:
    """Replace the rows of the utterances `mismatches` in `tables` by one `dropped` row each."""
    kept = {name: rows[~rows.utterance.isin(mismatches.utterance)] for name, rows in tables.items()}
    failures = [UtteranceAlignment(failure=TRANSCRIPT_MISMATCH)] * len(mismatches)
    return concatenate_tables([kept, build_phone_tables(mismatches, failures)])


def _run_aligner(
    utterances: pd.DataFrame, aligner: Aligner, settings: AlignmentSettings, directory: Path
) -> Tables:
    """Align `utterances` in batches, with a checkpoint per batch in `directory`."""
    if aligner == "mfa":
        align_batch = partial(mfa.align_batch, models=settings.mfa)
        batches = mfa.split_into_batches(utterances)
        return map_with_checkpoints(align_batch, batches, directory, "Aligning", "serial")
    batch_indices = (utterances.end - utterances.start).cumsum() // SPHINX_BATCH_SECONDS
    batches = [batch for _, batch in utterances.groupby(batch_indices)]
    return map_with_checkpoints(sphinx.align_batch, batches, directory, "Aligning", "processes")


def _sort_rows(table: pd.DataFrame, utterances: pd.DataFrame) -> pd.DataFrame:
    """Sort `table` stably into the order of `utterances`."""
    indices = pd.Index(utterances.utterance).get_indexer(table.utterance)
    return table.iloc[indices.argsort(kind="stable")].reset_index(drop=True)
