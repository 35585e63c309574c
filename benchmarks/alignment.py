"""Time the alignment step against release 603f615, and compare both with reference TextGrids.

Each side runs in a new process, so its time includes imports and the start of its workers.
"""

import os
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import pandas as pd
import typer
from aligners import match_phones, summarize_agreement
from side_by_side import BenchmarkResult, time_call

from phonoprobe.alignment.textgrid_import import iter_textgrid_alignments
from phonoprobe.alignment.utterance_alignment import build_phone_tables
from phonoprobe.corpora.manifest import DropLimitSettings, Manifest
from phonoprobe.corpora.reader_registry import read_manifest
from phonoprobe.corpora.recordings import drop_unusable_recordings
from phonoprobe.errors import exit_on_user_error
from phonoprobe.pipeline.code_hashes import SOURCE_DIRECTORY

RELEASE_IMPORTS = """
from phonoprobe.alignment.corpus import align_corpus as align_utterances
from phonoprobe.alignment.settings import AlignmentSettings
from phonoprobe.corpora.manifest import LossSettings as DropLimitSettings
from phonoprobe.params import defaults as read_default_params
"""
CURRENT_IMPORTS = """
from phonoprobe.alignment.aligner_settings import AlignmentSettings
from phonoprobe.alignment.corpus_alignment import align_utterances
from phonoprobe.config.params import read_default_params
from phonoprobe.corpora.manifest import DropLimitSettings
"""
ALIGNMENT_SCRIPT = """
from pathlib import Path
import pandas as pd

settings = read_default_params("alignment", AlignmentSettings)
utterances, drop_limit = pd.read_parquet("utterances"), DropLimitSettings(max_share=1)
tables = align_utterances(utterances, "pocketsphinx", settings, drop_limit, Path("out").resolve())
(tables["phones"] if isinstance(tables, dict) else tables.phones).to_parquet("phones")
"""
AGREEMENT_METRICS = ("within 25 ms", "middle inside")
REFERENCE_SECONDS = 300  # of audio per reference corpus


def select_evenly(utterances: pd.DataFrame, audio_seconds: float) -> pd.DataFrame:
    """Return every nth of `utterances`, so that they last about `audio_seconds`."""
    return utterances[:: max(1, round((utterances.end - utterances.start).sum() / audio_seconds))]


def align_in_subprocess(utterances: pd.DataFrame, library: Path, imports: str) -> pd.DataFrame:
    """Return the phones from the package in the directory `library`, ignoring any TextGrids."""
    with TemporaryDirectory() as directory:
        audio = [str(Path(path).absolute()) for path in utterances.audio]
        utterances.assign(audio=audio, textgrid="").to_parquet(Path(directory, "utterances"))
        command = [sys.executable, "-c", imports + ALIGNMENT_SCRIPT]
        environment = os.environ | {"PYTHONPATH": str(library.resolve())}
        subprocess.run(command, cwd=directory, env=environment, check=True)
        return pd.read_parquet(Path(directory, "phones"))


def compare_phones(name: str, actual: pd.DataFrame, expected: pd.DataFrame) -> dict[str, float]:
    """Return `AGREEMENT_METRICS`, with keys that start with `name`."""
    summary = summarize_agreement(name, match_phones(actual, expected))
    return {f"{name}, {metric}": summary[metric] for metric in AGREEMENT_METRICS}


def run_benchmark(
    data: Path,
    corpus: str,
    release: Path,
    references: Sequence[Path] = (),
    audio_seconds: float = 2200,
) -> list[BenchmarkResult]:
    """Align about `audio_seconds` of `corpus`, whose manifest is in the stage outputs `data`.

    `release` is a checkout of 603f615. `references` are corpora with ARPAbet TextGrids, on which
    both sides' accuracy is measured outside the timing.
    """
    aligners = {
        "release": partial(
            align_in_subprocess, library=release / "analysis", imports=RELEASE_IMPORTS
        ),
        "current": partial(align_in_subprocess, library=SOURCE_DIRECTORY, imports=CURRENT_IMPORTS),
    }
    utterances = select_evenly(Manifest.load(data / "manifests" / corpus).utterances, audio_seconds)
    phones, seconds, agreement = {}, {}, {}
    for side, align in aligners.items():
        phones[side], seconds[side] = time_call(partial(align, utterances))
        agreement[f"{side}, aligned words"] = float(
            phones[side].groupby(["utterance", "word_index"]).ngroups
        )
    agreement |= compare_phones("current against release", phones["current"], phones["release"])
    for path in references:
        rows = drop_unusable_recordings(read_manifest(path), DropLimitSettings(max_share=1))
        rows = select_evenly(rows.utterances.query("textgrid != ''"), REFERENCE_SECONDS)
        expected = build_phone_tables(rows, iter_textgrid_alignments(rows, "ARPAbet"))["phones"]
        words = expected.drop_duplicates(["utterance", "word_index"]).groupby("utterance").word
        rows = rows.assign(text=rows.utterance.map(words.agg(" ".join))).dropna(subset="text")
        for side, align in aligners.items():
            agreement |= compare_phones(f"{side} against {path.name}", align(rows), expected)
    task = f"Alignment of {len(utterances)} utterances"
    return [BenchmarkResult(task, seconds["release"], seconds["current"], agreement)]


def main(
    data: Path,
    corpus: str,
    release: Path,
    reference: Annotated[list[Path] | None, typer.Option(help="A corpus with TextGrids.")] = None,
    audio_seconds: float = 2200,
) -> None:
    """DATA contains a profile's stage outputs, and RELEASE is a checkout of 603f615."""
    print(*run_benchmark(data, corpus, release, reference or (), audio_seconds), sep="\n")


if __name__ == "__main__":
    with exit_on_user_error():
        typer.run(main)
