"""Lhotse's manifests: cuts, or recordings and supervisions."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from phonoprobe.audio import select_channel
from phonoprobe.corpora.audio_commands import COMMAND_HINT, parse_command, resolve_recipe_paths
from phonoprobe.corpora.columns import ColumnNames, match_headers, rename_columns
from phonoprobe.corpora.speaker_table import find_tables
from phonoprobe.errors import UserError
from phonoprobe.io import table_files
from phonoprobe.io.text_files import raise_file_errors

Record = dict[str, Any]
MANIFEST_KEYS = {
    "cuts": {"id", "supervisions"},
    "supervisions": {"id", "recording_id", "start", "duration"},
    "recordings": {"id", "sources", "sampling_rate"},
}


def get_manifest_type(path: Path) -> str:
    """Return the key of `MANIFEST_KEYS` that the file at `path` is, or ""."""
    keys = set(table_files.read_column_names(path, len)) if table_files.is_json(path) else set()
    if {"tracks", "type"} <= keys:  # a MixedCut
        return "cuts"
    if "audio" in match_headers(keys, {}) and "supervisions" not in keys:
        return ""
    return next((name for name, expected in MANIFEST_KEYS.items() if expected <= keys), "")


def find_manifests(root: Path) -> dict[Path, str]:
    """Return the type of each manifest to read for `root`, a directory or one manifest.

    A directory's supervisions take precedence over its cuts, which repeat them.
    """
    paths = find_tables(root if root.is_dir() else root.parent)
    types = {path: name for path in paths if (name := get_manifest_type(path))}
    if not root.is_dir():
        if types.get(root) == "cuts":
            return {root: "cuts"}
        # The files of one split have the same name, apart from their type.
        partner = root.with_name(root.name.replace("recordings", "supervisions"))
        selected = partner if types.get(partner) == "supervisions" else root
        if types.get(selected) == "supervisions":
            types = {p: name for p, name in types.items() if p == selected or name == "recordings"}
    has_pair = {"recordings", "supervisions"} <= set(types.values())
    use_cuts = "cuts" in types.values() and not has_pair
    return {path: name for path, name in types.items() if (name == "cuts") == use_cuts}


def matches_layout(directory: Path) -> bool:
    """Return whether `directory` contains cuts or supervisions."""
    return bool(set(find_manifests(directory).values()) - {"recordings"})


def read_utterances(root: Path, columns: ColumnNames | None = None) -> pd.DataFrame:
    """Read each supervision as an utterance. Its `custom` fields are further columns."""
    manifests, errors = find_manifests(root), list[str]()
    if set(manifests.values()) not in ({"cuts"}, {"recordings", "supervisions"}):
        raise UserError(f"{root} needs Lhotse's recordings and supervisions in one directory.")
    rows: dict[str, dict[str, str]] = {}
    channels, visited = [], set()
    for source, supervision, recording, offset in _iter_supervisions(manifests, errors):
        try:
            path, channel = _locate_audio(recording, supervision.get("channel", 0))
            start = round(offset + supervision["start"], 8)
            span = {"start": start, "end": round(start + supervision["duration"], 8)}
            if (key := (supervision["id"], path, channel, start)) in visited:
                continue  # a supervision occurs in every cut that it overlaps
            visited.add(key)
            labels = {n: supervision[n] for n in ("gender", "language") if n in supervision}
            fields = {name: supervision.get(name) for name in ("speaker", "text")} | labels | span
            fields |= {"utterance": supervision["id"], "audio": path}
            rows[source] = table_files.flatten_record((supervision.get("custom") or {}) | fields)
            channels.append(channel)
        except UserError as error:
            errors.append(f"{source}: {error}")
        except (KeyError, TypeError) as error:
            errors.append(f"{source}: differs from Lhotse's format ({error!r})")
    raise_file_errors(root, errors)
    if (table := table_files.build_record_table(rows)).empty:
        return table
    table = rename_columns(table, {n: h for n, h in (columns or {}).items() if h in table})
    directory = root if root.is_dir() else root.parent
    paths = resolve_recipe_paths(table.audio.tolist(), [directory / ("../" * n) for n in range(4)])
    table = table.drop(columns="duration", errors="ignore")
    return table.assign(audio=list(map(select_channel, paths, channels)))


def _iter_supervisions(
    manifests: dict[Path, str], errors: list[str]
) -> Iterator[tuple[str, Record, Record | None, float]]:
    """Yield each supervision's location, the supervision, its recording and its cut's start."""
    records: dict[str, dict[str, Record]] = {name: {} for name in MANIFEST_KEYS}
    for path, name in manifests.items():
        records[name] |= table_files.read_json_records(path)
    recordings = {record.get("id"): record for record in records["recordings"].values()}
    for source, record in records["supervisions"].items():
        yield source, record, recordings.get(record.get("recording_id")), 0.0
    for source, cut in records["cuts"].items():
        if not cut.get("supervisions"):
            errors.append(f"{source}: a mixed cut, or one without supervisions, cannot be read")
        for number, supervision in enumerate(cut.get("supervisions") or [], 1):
            location = f"{source}, supervision {number}"
            yield location, supervision, cut.get("recording"), cut.get("start", 0.0)


def _locate_audio(recording: Record | None, channel: int | list[int]) -> tuple[str, int]:
    """Return the file that has Lhotse's `channel`, and its channel there (0 for all)."""
    if recording is None:
        raise UserError("its recording is in none of the manifests")
    if any(step["name"] != "Resample" for step in recording.get("transforms") or []):
        raise UserError("its recording has transforms, such as speed; use the original manifest")
    requested = channel if isinstance(channel, list) else [channel]
    for source in recording["sources"]:
        available = source["channels"]
        if not (requested == available or (len(requested) == 1 and requested[0] in available)):
            continue
        file_channel = 0 if requested == available else available.index(requested[0]) + 1
        if source["type"] == "file":
            return source["source"], file_channel
        if source["type"] != "command":
            raise UserError(f"its audio source is of type {source['type']!r}; save it as a file")
        if not (parsed := parse_command(source["source"])):
            raise UserError(COMMAND_HINT)
        return parsed[0], parsed[1] or file_channel
    raise UserError(f"no one source of its recording has exactly the channels {requested}")
