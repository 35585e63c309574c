"""The Montreal Forced Aligner's layout: audio files next to .lab, .txt or TextGrid files."""

import logging
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import pandas as pd

from phonoprobe.audio import count_channels, select_channel
from phonoprobe.corpora.channels import find_solo_frames
from phonoprobe.corpora.columns import ColumnNames
from phonoprobe.corpora.recordings import MAX_RECORDING_HOURS
from phonoprobe.corpora.speaker_table import find_speaker_table, read_speakers
from phonoprobe.errors import UserError, format_error_list
from phonoprobe.io import textgrid
from phonoprobe.io.text_files import (
    normalize_file_name,
    read_transcript,
    walk_files,
    walk_recordings,
)

logger = logging.getLogger(__name__)

TRANSCRIPT_SUFFIXES = (".lab", ".txt", ".textgrid", ".phn")
# Directory and tier names that describe content, and so are not speaker IDs.
GENERIC_NAMES = {
    "audio", "clips", "flac", "mp3", "recordings", "wav", "wavs", "sentence", "sentences", "text",
    "transcript", "transcription", "utt", "utterance", "utterances",
}  # fmt: skip


def matches_layout(directory: Path) -> bool:
    """Return whether there is any audio under `directory`."""
    return any(walk_recordings(directory))


def has_transcripts(directory: Path) -> bool:
    """Return whether any recording under `directory` has a transcript or a TextGrid next to it."""
    transcript_paths = walk_files(directory, TRANSCRIPT_SUFFIXES)
    stems = {normalize_file_name(path.with_suffix("")) for path in transcript_paths}
    audio_paths = walk_recordings(directory)
    return any(normalize_file_name(path.with_suffix("")) in stems for path in audio_paths)


def read_utterances(
    root: Path, columns: ColumnNames | None = None, tier_names: textgrid.TierNames | None = None
) -> pd.DataFrame:
    """Read every recording. Its directory name is its speaker ID, and speakers.csv adds labels."""
    speakers = read_speakers(find_speaker_table(root), columns or {})
    speaker_ids = {normalize_file_name(speaker): speaker for speaker in speakers.speaker}
    records = dict(_iter_rows(root, speaker_ids, tier_names or {}))
    rows = pd.DataFrame(list(records.values()), list(records))
    if speaker_ids and not rows.speaker.isin(speakers.speaker).any():
        raise UserError(
            f"The speaker table in {root} matches no recording. Name each speaker's directory"
            " after its value in the column `speaker`."
        )
    if speaker_ids and (unlisted := sorted(set(rows.speaker) - set(speakers.speaker))):
        logger.warning("The speaker table in %s lacks:\n%s", root, format_error_list(unlisted))
    rows["audio"] = _assign_channels_by_tier_order(rows)
    return rows.join(speakers.set_index("speaker"), on="speaker")


def _iter_rows(
    root: Path, speaker_ids: dict[str, str], names_by_role: textgrid.TierNames
) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the source location and row of each recording, or of each utterance in its TextGrid."""
    sidecars = {normalize_file_name(path): path for path in walk_files(root, TRANSCRIPT_SUFFIXES)}
    unused_tier_names: set[str] = set()
    prefix, root_name = str(root / "_").removesuffix("_"), root.resolve().name
    find_speaker = cache(partial(_find_speaker, speaker_ids=speaker_ids))
    for audio_path in walk_recordings(root):
        # String operations, because each Path costs as much as reading an audio header.
        relative_path = str(audio_path).removeprefix(prefix)
        stem = normalize_file_name(str(audio_path).rpartition(".")[0])
        lab_path, txt_path, *grid_paths = (sidecars.get(stem + end) for end in TRANSCRIPT_SUFFIXES)
        grid_path = next(filter(None, grid_paths), None)
        tiers = textgrid.read_tiers_or_empty(grid_path, names_by_role) if grid_path else {}
        is_aligned = grid_path and (textgrid.has_phone_tier(tiers) or not tiers)
        text_path = lab_path or txt_path
        speaker = find_speaker(relative_path.rpartition("/")[0])
        row = {
            "utterance": relative_path.rpartition(".")[0],
            "speaker": speaker or root_name,
            "audio": str(audio_path),
            "text": read_transcript(text_path) if text_path else textgrid.extract_transcript(tiers),
            "textgrid": str(grid_path) if is_aligned else "",
        }
        # Per speaker, a transcript has one tier of utterances, and an alignment has two tiers.
        has_text = is_aligned or (text_path and row["text"] and "utterances" not in names_by_role)
        turns = textgrid.find_speaker_turns(tiers) if has_text else textgrid.find_utterances(tiers)
        tier_names = [name for name in turns if turns[name] and name.casefold() != "notes"]
        if not is_aligned:  # alignment reports the others
            unused_tier_names.update(textgrid.find_unused_tiers(tiers, tier_names))
        if not tier_names or (len(tier_names) == 1 and has_text and row["text"]):
            yield relative_path, row
            continue
        for name in tier_names:
            key = normalize_file_name(name)
            is_speaker_id = key not in GENERIC_NAMES and (len(tier_names) > 1 or not speaker)
            for number, (start, end, text) in enumerate(turns[name], 1):
                turn = {
                    "utterance": f"{row['utterance']}-{name}-{number}",
                    "speaker": speaker_ids.get(key, name) if is_speaker_id else row["speaker"],
                    "start": str(start),
                    "end": str(end),
                    "text": text,
                }
                yield f"{relative_path}, tier {name!r}, utterance {number}", row | turn
    textgrid.warn_unused_tiers(unused_tier_names)


def _find_speaker(directory: str, speaker_ids: dict[str, str]) -> str:
    """Return the innermost directory in `speaker_ids`, or else the innermost non-generic one."""
    parents = [(normalize_file_name(name), name) for name in Path(directory).parts[::-1]]
    listed = [speaker_ids[key] for key, _ in parents if key in speaker_ids]
    return next(iter(listed or [name for key, name in parents if key not in GENERIC_NAMES]), "")


def _assign_channels_by_tier_order(rows: pd.DataFrame) -> pd.Series:
    """Return `rows.audio`, with MFA's channels where no speaker of a recording ever speaks alone.

    There, the first tier is the first channel. `check_recordings` measures the other recordings.
    """
    references = rows.audio.copy()
    for path, group in rows.dropna(subset="start").groupby("audio") if "start" in rows else ():
        speakers, ends = list(group.speaker.unique()), group.end.astype(float)
        turns = list(zip(group.speaker, group.start.astype(float), ends, strict=True))
        seconds = min(ends.max(), MAX_RECORDING_HOURS * 3600)
        if not find_solo_frames(turns, seconds) and count_channels(str(path)) == len(speakers) > 1:
            if sorted(map(str.casefold, speakers)) == ["left", "right"]:
                speakers.sort(key=str.casefold)
            channels = [speakers.index(speaker) + 1 for speaker in group.speaker]
            references[group.index] = [select_channel(str(path), number) for number in channels]
    return references
