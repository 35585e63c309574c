"""Validation of a manifest's audio files."""

import hashlib
import logging
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from phonoprobe import audio
from phonoprobe.audio import AudioError, AudioHeader, AudioSource, Waveform
from phonoprobe.corpora.channels import has_separate_sources, infer_channels
from phonoprobe.corpora.duplicates import ANALYSIS_RATE, compute_signature, find_duplicates
from phonoprobe.corpora.manifest import (
    DROPPED_COLUMN_TYPES,
    REPEATED_AUDIO_REASON,
    DropLimitSettings,
    Manifest,
    check_drop_fraction,
    format_dropped_rows,
    list_alignment_files,
)
from phonoprobe.errors import format_error_list
from phonoprobe.execution.parallel import Backend, map_jobs

logger = logging.getLogger(__name__)

MIN_UTTERANCE_SECONDS = 0.1
MAX_UTTERANCE_SECONDS = 30 * 60
MAX_RECORDING_HOURS = 6  # for a recording that `start` and `end` split into utterances
END_TOLERANCE_SECONDS = 0.5  # an `end` up to this far past the audio is a rounding error
FILES_PER_JOB = 200
PROCESS_POOL_MIN_FILES = 50_000
TOO_LONG_REASON = (
    f"longer than the limit of {MAX_UTTERANCE_SECONDS // 60} minutes; cut it with start and end"
)
SHARED_AUDIO_REASON = "the same audio is listed under two speakers"
UNUSABLE_RECORDING_HINT = "Restore these recordings, or remove them from the corpus."

Span = tuple[str, float, float, int]  # speaker, start, end (inf if open) and channel (0 for all)


class RecordingInfo(NamedTuple):
    """The properties of an utterance's audio file, or the `error` that makes it unusable."""

    seconds: float = math.nan
    rate: int = 0
    checksum: str = ""
    error: str = ""
    inferred_channel: int = 0
    signature: Waveform | None = None
    mixes_sources: bool = False


def drop_unusable_recordings(
    manifest: Manifest, drop_limit: DropLimitSettings, keep_repeats: bool = False
) -> Manifest:
    """Run `check_recordings` and log what it drops. Raise `UserError` above `drop_limit`."""
    usable = check_recordings(manifest, keep_repeats=keep_repeats)
    hint = UNUSABLE_RECORDING_HINT
    check_drop_fraction(usable.dropped, len(manifest.utterances), drop_limit, hint)
    if len(usable.dropped):
        logger.warning("Skipping unusable audio. %s\n%s", hint, format_dropped_rows(usable.dropped))
    return usable


def check_recordings(
    manifest: Manifest, decode: bool = True, keep_repeats: bool = False
) -> Manifest:
    """Add end times, sample rates and checksums, and move unusable utterances to `dropped`.

    If `decode` is false, a file is decoded only if its header lacks its length. The checksums are
    then empty, and silence, duplicate audio and the speakers' channels are not detected.
    `keep_repeats` keeps the copies within one speaker, which bias distances but not training.
    """
    rows = manifest.utterances
    info = _inspect_recordings(rows, decode)
    requested_end = rows.end.fillna(info.seconds)
    if "duration" in rows:  # NeMo reads this much of a file, but rounds the length of a whole one
        is_excerpt = rows.end.isna() & (rows.duration < info.seconds - END_TOLERANCE_SECONDS)
        requested_end = requested_end.mask(is_excerpt, rows.duration)
    end = np.minimum(requested_end, info.seconds)
    reason = pd.Series("", index=rows.index).case_when([
        (info.error != "", info.error),
        (rows.start > info.seconds, "starts after its recording ends"),
        (requested_end > info.seconds + END_TOLERANCE_SECONDS, "ends after its recording does"),
        (end - rows.start < MIN_UTTERANCE_SECONDS, f"shorter than {MIN_UTTERANCE_SECONDS} s"),
        (end - rows.start > MAX_UTTERANCE_SECONDS, TOO_LONG_REASON),
    ])  # fmt: skip
    textgrids = [path for path in rows.textgrid.unique() if decode and Path(path).is_file()]
    checksums = rows.textgrid.map(
        {path: "".join(map(_compute_checksum, list_alignment_files(path))) for path in textgrids}
    )
    rows = rows.drop(columns="duration", errors="ignore")
    rows = rows.assign(end=end, rate=info.rate, checksum=info.checksum)
    rows["textgrid_checksum"] = checksums.astype("str").fillna("")
    if info.inferred_channel.any():
        rows["audio"] = list(map(audio.select_channel, rows.audio, info.inferred_channel))
    detail = rows.audio + " (" + rows.source + ")"
    if decode and (is_usable := reason == "").any():
        copies = _describe_copies(rows[is_usable], info.signature[is_usable], detail)
        if keep_repeats:
            copies = copies[copies.reason != REPEATED_AUDIO_REASON]
        reason.loc[copies.index], detail.loc[copies.index] = copies.reason, copies.detail
    if info.mixes_sources.any():
        logger.warning(
            "These recordings have different sound on each channel, and are read as the mean. If"
            " the speaker is on one channel, give it in a table's column channel:\n%s",
            format_error_list(rows.audio[info.mixes_sources].unique().tolist()),
        )
    unusable = rows.assign(word="", reason=reason, detail=detail)[reason != ""]
    word_counts = unusable.text.str.count(r"\S+").mask(unusable.reason == REPEATED_AUDIO_REASON, 0)
    dropped = unusable.assign(words=word_counts)[list(DROPPED_COLUMN_TYPES)]
    return replace(
        manifest,
        utterances=rows[reason == ""].reset_index(drop=True),
        dropped=dropped.astype(DROPPED_COLUMN_TYPES).reset_index(drop=True),
    )


def _describe_copies(rows: pd.DataFrame, signatures: pd.Series, detail: pd.Series) -> pd.DataFrame:
    """Return the `reason` and `detail` of each duplicate to drop.

    One speaker's first copy is kept. Of several speakers none is, since any label may be wrong.
    """
    copies: dict[int, tuple[str, str]] = {}
    for positions in find_duplicates(rows, np.stack(signatures.tolist())):
        first, *others = rows.index[positions]
        is_shared = rows.speaker.iloc[positions].nunique() > 1
        reason = SHARED_AUDIO_REASON if is_shared else REPEATED_AUDIO_REASON
        pairs = [(index, first) for index in others] + [(first, others[0])] * is_shared
        copies |= {index: (reason, f"{detail[index]}, like {detail[n]}") for index, n in pairs}
    return pd.DataFrame(list(copies.values()), list(copies), ["reason", "detail"], dtype="str")


def _inspect_recordings(utterances: pd.DataFrame, decode: bool) -> pd.DataFrame:
    """Return the `RecordingInfo` fields of each utterance, opening each audio file once."""
    spans: dict[str, list[Span]] = {}
    positions: dict[str, list[int]] = {}
    columns = utterances.audio, utterances.speaker, utterances.start, utterances.end.fillna(np.inf)
    for position, row in enumerate(zip(*(column.tolist() for column in columns), strict=True)):
        reference, speaker, start, end = row
        if channel := "#" in reference and audio.parse_reference(reference).channel:
            reference = reference.rpartition("#")[0]
        spans.setdefault(reference, []).append((speaker, start, end, int(channel)))
        positions.setdefault(reference, []).append(position)
    files = list(spans.items())
    jobs = [files[start : start + FILES_PER_JOB] for start in range(0, len(files), FILES_PER_JOB)]
    # Reading a header holds the GIL, and a process pool repays its startup only for many files.
    header_backend: Backend = "processes" if len(files) > PROCESS_POOL_MIN_FILES else "serial"
    backend: Backend = "threads" if decode else header_backend
    results = map_jobs(partial(_inspect_files, decode=decode), jobs, "Reading recordings", backend)
    table = pd.DataFrame([info for job in results for info in job], columns=RecordingInfo._fields)
    order = np.argsort([position for group in positions.values() for position in group])
    return table.iloc[order].set_index(utterances.index)


def _inspect_files(files: list[tuple[str, list[Span]]], decode: bool) -> list[tuple]:
    results: list[RecordingInfo] = []
    for reference, spans in files:
        try:
            results += _inspect_file(reference, spans, decode)
        except AudioError as error:
            results += [RecordingInfo(error=str(error))] * len(spans)
    return list(map(tuple, results))  # plain tuples are quicker to pickle


def _inspect_file(reference: str, spans: list[Span], decode: bool) -> list[RecordingInfo]:
    """Return the information for each of the `spans` of one audio file."""
    header = audio.read_header(source := audio.load_source(audio.parse_reference(reference)))
    if header.is_truncated:
        raise AudioError(audio.TRUNCATED_REASON)
    is_split = any(start or end < math.inf for _, start, end, _ in spans)
    _check_length((header.frame_count or 0) / header.rate, is_split)
    if header.frame_count is not None and not decode:
        return [RecordingInfo(header.frame_count / header.rate, header.rate)] * len(spans)
    samples, seconds, peaks = _decode_file(source, header, is_split)
    info = RecordingInfo(seconds, header.rate, _compute_checksum(source) if decode else "")
    if not decode or seconds < MIN_UTTERANCE_SECONDS:
        return [info] * len(spans)
    if not np.isfinite(peaks).all():
        raise AudioError("holds samples that are not numbers")
    is_mono, turns = header.channel_count == 1, [span[:3] for span in spans if not span[3]]
    inferred = {} if is_mono else infer_channels(samples, ANALYSIS_RATE, turns)
    mixes_sources = not (is_mono or inferred) and has_separate_sources(samples, ANALYSIS_RATE)
    results = []
    for speaker, start, end, stated_channel in spans:
        inferred_channel = 0 if stated_channel else inferred.get(speaker, 0)
        channel = 0 if is_mono else stated_channel or inferred_channel
        frames = samples[round(start * ANALYSIS_RATE) : round(min(end, seconds) * ANALYSIS_RATE)]
        signature = compute_signature(audio.mix_channels(frames, channel))
        results.append(
            RecordingInfo(
                *info[:3],
                error="" if peaks[channel] else "silent",
                inferred_channel=inferred_channel,
                signature=signature,
                mixes_sources=mixes_sources and not channel,
            )
        )
    return results


def _decode_file(
    source: AudioSource, header: AudioHeader, is_split: bool
) -> tuple[Waveform, float, np.ndarray]:
    """Return samples at `ANALYSIS_RATE`, the seconds, and the peaks of the mean and channels."""
    frame_count, peaks = 0, np.zeros(1 + header.channel_count)

    def measure_blocks() -> Iterator[Waveform]:
        nonlocal frame_count, peaks
        for block in audio.iter_blocks(source, header):
            frame_count += len(block)
            _check_length(frame_count / header.rate, is_split)
            signals = audio.mix_channels(block, 0), *block.T
            peaks = np.maximum(peaks, [np.abs(signal).max(initial=0) for signal in signals])
            yield block

    samples = audio.resample_blocks(measure_blocks(), header.rate, ANALYSIS_RATE)
    return samples, frame_count / header.rate, peaks


def _check_length(seconds: float, is_split: bool) -> None:
    if seconds > MAX_UTTERANCE_SECONDS and not is_split:
        raise AudioError(TOO_LONG_REASON)
    if seconds > MAX_RECORDING_HOURS * 3600:
        raise AudioError(f"recording is over the limit of {MAX_RECORDING_HOURS} hours")


def _compute_checksum(source: AudioSource) -> str:
    if isinstance(source, bytes):
        return hashlib.sha256(source).hexdigest()
    with Path(source).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
