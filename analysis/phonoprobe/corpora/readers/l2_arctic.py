"""L2-ARCTIC: the ARCTIC prompts, read by 24 speakers of six first languages."""

from pathlib import Path

import pandas as pd

from phonoprobe.io.text_files import read_transcript, walk_recordings

# From the table in the corpus's README: two men, then two women.
SPEAKER_CODES = {
    "arabic": "ABA YBAA SKA ZHAA",
    "chinese": "BWC TXHC LXC NCC",
    "hindi": "ASI RRBI SVBI TNI",
    "korean": "HKK YKWK HJK YDCK",
    "spanish": "EBVS ERMS MBMPS NJS",
    "vietnamese": "HQTV TLV PNV THV",
}
SPEAKER_LABELS = {
    code: {"gender": "male" if index < 2 else "female", "first_language": language}
    for language, codes in SPEAKER_CODES.items()
    for index, code in enumerate(codes.split())
}


def matches_layout(directory: Path) -> bool:
    """Return whether `directory` contains `<code>/transcript` or `<code>/<code>/transcript`."""
    paths = (Path(code, nested, "transcript") for code in SPEAKER_LABELS for nested in ("", code))
    return any((directory / path).is_dir() for path in paths)


def read_utterances(root: Path) -> pd.DataFrame:
    """Read the prompted speech and its forced alignments, but not the manual annotations."""
    rows = {}
    for code, labels in sorted(SPEAKER_LABELS.items()):
        for audio in walk_recordings(root / code):
            text_path = audio.parent.parent / "transcript" / f"{audio.stem}.txt"
            textgrid_path = audio.parent.parent / "textgrid" / f"{audio.stem}.TextGrid"
            rows[audio.relative_to(root).as_posix()] = {
                "utterance": f"{code}-{audio.stem}",
                "speaker": code,
                "audio": str(audio),
                "text": read_transcript(text_path) if text_path.is_file() else "",
                "textgrid": str(textgrid_path) if textgrid_path.is_file() else "",
                **labels,
            }
    return pd.DataFrame.from_dict(rows, orient="index")
