"""A Kaldi data directory, or a directory of several, such as speechocean762."""

import re
from pathlib import Path

import pandas as pd

from phonoprobe.audio import select_channel
from phonoprobe.corpora.audio_commands import COMMAND_HINT, parse_command, resolve_recipe_paths
from phonoprobe.io import text_files

NON_ATTRIBUTE_NAMES = ("utt", "spk", "warp", "num_utts", "dur", "num_frames", "num_samples", "uniq")
# Kaldi reads standard input for "-", and seeks in an archive that ends in an offset.
NON_FILE_PATTERN = re.compile(r"^-$|\.ark:\d+$")

Entries = dict[str, tuple[str, str]]  # key -> (source location, value)


def matches_layout(directory: Path) -> bool:
    """Return whether `directory` or one of its subdirectories contains `wav.scp`."""
    return bool(_find_data_directories(directory))


def read_utterances(root: Path) -> pd.DataFrame:
    """Read every data directory. A file `spk2<name>` or `utt2<name>` is the column `<name>`."""
    errors: list[str] = []
    tables = [_read_data_directory(path, root, errors) for path in _find_data_directories(root)]
    text_files.raise_file_errors(root, errors)
    return pd.concat(tables)


def _find_data_directories(root: Path) -> list[Path]:
    if (root / "wav.scp").is_file():
        return [root]
    return [path for path in text_files.list_subdirectories(root) if (path / "wav.scp").is_file()]


def _read_data_directory(directory: Path, root: Path, errors: list[str]) -> pd.DataFrame:
    """Return one row per segment or recording, and append any validation errors to `errors`."""

    def read_values(file_name: str) -> dict[str, str]:
        entries = _read_entries(directory / file_name, root, errors)
        return {key: value for key, (_, value) in entries.items()}

    recordings = _read_entries(directory / "wav.scp", root, errors)
    files = [_parse_recording(*entry, errors) for entry in recordings.values()]
    if not (directory / "utt2spk").is_file():
        errors.append(f"{directory / 'utt2spk'} is missing; list each utterance's speaker in it")
    # The recipe's working directory is `directory`, or up to two levels above it.
    bases = [directory, root, root / ".."] + [root / "../.."] * (directory == root)
    paths = resolve_recipe_paths([path for path, _ in files], bases)
    references = map(select_channel, paths, [channel for _, channel in files])
    audio = dict(zip(recordings, references, strict=True))
    spans = {source: (key, audio[key], "", "") for key, (source, _) in recordings.items()}
    if (directory / "segments").is_file():
        spans = {}
        for key, (source, value) in _read_entries(directory / "segments", root, errors).items():
            match value.split():
                case [recording, start, end, *rest] if recording in audio and (
                    rest in ([], ["0"], ["1"])  # an optional channel, from 0
                ):
                    reference = select_channel(audio[recording], int(rest[0]) + 1 if rest else 0)
                    spans[source] = (key, reference, start, re.sub(r"^-1(\.0*)?$", "", end))
                case _:
                    errors.append(f"{source}: expected a recording of wav.scp, a start and an end")
    columns = ["utterance", "audio", "start", "end"]
    rows = pd.DataFrame.from_dict(spans, orient="index", columns=columns)
    rows["speaker"] = rows.utterance.map(read_values("utt2spk"))
    rows["text"] = rows.utterance.map(read_values("text"))
    for prefix, keys in ("utt2", rows.utterance), ("spk2", rows.speaker):
        for path in sorted(directory.glob(f"{prefix}*")):
            column = path.name.removeprefix(prefix).casefold()
            if column not in NON_ATTRIBUTE_NAMES and not path.suffix:
                rows[column] = keys.map(read_values(path.name))
    return rows


def _parse_recording(source: str, value: str, errors: list[str]) -> tuple[str, int]:
    """Return the path and channel of an entry of wav.scp, or append to `errors`."""
    if NON_FILE_PATTERN.search(value):
        errors.append(f"{source}: archives and standard input are not read; use an audio file")
    elif value.endswith("|"):
        if parsed := parse_command(value):
            return parsed
        errors.append(f"{source}: {COMMAND_HINT}")
    return value, 0


def _read_entries(path: Path, root: Path, errors: list[str]) -> Entries:
    """Read an optional file of "key value" lines, and append duplicate keys to `errors`."""
    entries: Entries = {}
    for source, line in text_files.read_lines(path, root) if path.is_file() else ():
        key, *value = line.split(maxsplit=1)
        if key in entries:
            errors.append(f"{source}: {key!r} is repeated from {entries[key][0]}; remove one")
        entries[key] = (source, "".join(value))
    return entries
