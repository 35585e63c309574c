"""A warning about the audio and metadata in a corpus directory that its reader did not use."""

import logging
import os
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from phonoprobe.audio import AUDIO_SUFFIXES, parse_reference
from phonoprobe.errors import format_error_list
from phonoprobe.io.table_files import TABLE_SUFFIXES
from phonoprobe.io.text_files import normalize_file_name, walk_directories

logger = logging.getLogger(__name__)

METADATA_SUFFIXES = (
    *TABLE_SUFFIXES, ".xls", ".ods", ".numbers", ".arrow", ".txt", ".lab", ".textgrid", ".eaf",
    ".cha", ".trs", ".stm", ".ctm", ".rttm", ".srt", ".vtt", ".phn", ".par", ".xml", ".docx",
)  # fmt: skip
REPORTED_SUFFIXES = (*METADATA_SUFFIXES, *AUDIO_SUFFIXES, ".raw", ".pcm", ".zip", ".tar", ".tar.gz")
DOCUMENTATION_PATTERN = re.compile(r"readme|licen[sc]e|copying|~\$", re.IGNORECASE)


def warn_unread_files(
    root: Path, references: Iterable[str], sidecar_suffixes: tuple[str, ...]
) -> None:
    """Log the audio and metadata files under `root` that are not among the `references`.

    A file that ends in one of `sidecar_suffixes` was read if its recording was.
    """
    resolve_directory = cache(os.path.realpath)
    used: dict[str, set[str]] = {}
    for reference in references:
        directory, _, name = parse_reference(reference).path.rpartition("/")
        used.setdefault(resolve_directory(directory), set()).add(name)
    unread = []
    for directory, names in walk_directories(root):
        used_names = used.get(resolve_directory(directory), set())
        if names := [name for name in names if name not in used_names]:
            stems = {normalize_file_name(name.rpartition(".")[0]) for name in used_names}
            unread += [
                f"{directory}/{name}"
                for name, key in zip(names, map(normalize_file_name, names), strict=True)
                if key.endswith(REPORTED_SUFFIXES)
                and not DOCUMENTATION_PATTERN.match(key)
                and not (key.endswith(sidecar_suffixes) and key.rpartition(".")[0] in stems)
            ]
    if unread:
        # Tables come first, so that the limit on the list's length does not hide one.
        unread.sort(key=lambda path: not path.lower().endswith(TABLE_SUFFIXES))
        logger.warning(
            "These files are not read. To read a table, pass its path, with --column for unusual"
            " headers; docs/corpora.md has the layouts:\n%s",
            format_error_list(unread),
        )
