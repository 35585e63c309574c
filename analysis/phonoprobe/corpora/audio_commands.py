"""Translation of the decoding commands in Kaldi and Lhotse manifests. Nothing is executed."""

import re
import shlex
from pathlib import Path, PurePosixPath

from phonoprobe.io.text_files import resolve_paths

# For each program, the arguments that only convert the format. Any other may change the audio.
# {file} is the input, and {channel} a channel number from 1.
SOX_OPTIONS = (
    r"(?:(?:-[trbce]|--(?:type|rate|bits|channels|encoding)) \S+ |-[trbceV]\S+ |-[DGRqs] )*"
)
SOX_EFFECTS = r"(?:rate (?:-\w )*\S+ |channels 1 |dither |remix (?:-|{channel}) )*"
FLAC_OPTIONS = r"(?:(?:-[cdsfF]+|--(?:decode|stdout|silent|totally-silent|force)) )*"
FFMPEG_OPTIONS = (
    r"(?:-(?:v|loglevel|threads|f|ar|ac|ab|acodec|c:a|sample_fmt) \S+ "
    r"|-(?:nostdin|hide_banner|y|vn) )*"
)
FFMPEG_OUTPUT = rf"(?:-map_channel 0\.0\.(?P<index>\d+) {FFMPEG_OPTIONS})?(?:-|pipe:1?) "
COMMAND_TEMPLATES = {
    "cat": "{file} ",
    "flac": f"{FLAC_OPTIONS}{{file}} {FLAC_OPTIONS}",
    "sox": f"{SOX_OPTIONS}{{file}} {SOX_OPTIONS}- {SOX_EFFECTS}",
    "sph2pipe": r"(?:-f \w+ |-[pua] |-c ?{channel} )*{file} ",
    "ffmpeg": f"{FFMPEG_OPTIONS}-i {{file}} {FFMPEG_OPTIONS}{FFMPEG_OUTPUT}",
}
PLACEHOLDERS = {"file": r"(?P<file>-|[^-\s]\S*)", "channel": "(?P<channel>[1-9])"}
COMMAND_PATTERNS = {
    program: re.compile(template.format(**PLACEHOLDERS))
    for program, template in COMMAND_TEMPLATES.items()
}
COMMAND_HINT = (
    f"commands are never run, and only a plain conversion by {', '.join(COMMAND_PATTERNS)} is"
    " understood; save its output as an audio file"
)
MAX_PROBED_PATHS = 100


def parse_command(command: str) -> tuple[str, int] | None:
    """Return the file and channel (from 1, or 0 for all) that the shell pipeline `command` decodes.

    Returns None if it does more than convert the format, as a change of speed does.
    """
    command = re.sub(r"\s2>\s*/dev/null", "", command).strip().removesuffix("|")
    try:
        words = shlex.split(command) if re.search(r"""["'\\]""", command) else command.split()
    except ValueError:
        return None
    path, channel = "", 0
    # NUL stands for a quoted space, so that each argument is one run of non-space characters.
    for stage in " ".join(word.replace(" ", "\0") for word in words).split("|"):
        program, _, arguments = stage.strip().partition(" ")
        pattern = COMMAND_PATTERNS.get(PurePosixPath(program).name)
        if not (match := pattern and pattern.fullmatch(f"{arguments} ")):
            return None
        fields = match.groupdict()
        if (fields["file"] == "-") != bool(path):  # only the later stages read standard input
            return None
        path = path or fields["file"].replace("\0", " ")
        channel = channel or int(fields.get("channel") or int(fields.get("index") or -1) + 1)
    return path, channel


def resolve_recipe_paths(paths: list[str], directories: list[Path]) -> list[str]:
    """Resolve `paths` against the first of `directories` in which any of a sample of them exists.

    A toolkit's paths are relative to its working directory, which the manifest does not record.
    """
    sample = paths[:: max(1, len(paths) // MAX_PROBED_PATHS)]
    for directory in directories:
        if any(Path(path).is_file() for path in resolve_paths(directory, sample) if path):
            return resolve_paths(directory, paths)
    return resolve_paths(directories[0], paths)
