"""Measure how often right and wrong transcripts are flagged as not matching their audio.

docs/corpora.md has the commands and the results.
"""

import logging
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import pandas as pd
import typer
from typer import Option

from phonoprobe.alignment.aligner_settings import AlignmentSettings
from phonoprobe.alignment.corpus_alignment import align_utterances
from phonoprobe.alignment.utterance_alignment import TRANSCRIPT_MISMATCH
from phonoprobe.config.params import read_default_params
from phonoprobe.corpora.corpus_summary import get_default_label_rules
from phonoprobe.corpora.labels import relabel_speakers
from phonoprobe.corpora.manifest import DropLimitSettings, Manifest
from phonoprobe.corpora.reader_registry import detect_layout, read_manifest
from phonoprobe.corpora.recordings import drop_unusable_recordings
from phonoprobe.errors import exit_on_user_error

NO_DROP_LIMIT = DropLimitSettings(max_share=1.0)
LENGTH_RATIOS = (1.0, 0.5, 0.15)  # of an unrelated text to the right one


def draw_unrelated_texts(texts: pd.Series, source: Path, rng: np.random.Generator) -> list[str]:
    """Return a run of the words of the corpus `source` for each of `texts`."""
    words = " ".join(read_manifest(source).utterances.text).split()
    lengths = [max(1, round(len(text.split()) * rng.choice(LENGTH_RATIOS))) for text in texts]
    starts = rng.integers(len(words) - np.array(lengths))
    return [" ".join(words[i : i + length]) for i, length in zip(starts, lengths, strict=True)]


def measure_flag_rates(
    corpus: Path,
    by: Annotated[list[str], Option(help="A speaker column to report by. Repeatable.")],
    per_speaker: Annotated[int, Option(help="Utterances per speaker.")] = 3,
    skip_count: Annotated[int, Option(help="Utterances per speaker to skip first.")] = 0,
    max_count: Annotated[int, Option(help="The most utterances in all.")] = 1000,
    wrong_count: Annotated[int, Option(help="Utterances that also get a wrong text.")] = 200,
    texts: Annotated[Path | None, Option(help="A corpus of texts. Default: the next row.")] = None,
    exclude: Annotated[Path | None, Option(help="A corpus whose speakers are excluded.")] = None,
    exclude_every: Annotated[int, Option(help="Exclude every nth speaker, from the first.")] = 0,
    seed: int = 1,
) -> None:
    """Print the flagged and total counts of right and wrong transcripts in each group."""
    logging.disable(logging.WARNING)
    manifest, rng = read_manifest(corpus), np.random.default_rng(seed)
    speakers = relabel_speakers(
        manifest.speakers, get_default_label_rules(detect_layout(corpus)[0])
    )
    excluded = list(read_manifest(exclude).speakers.speaker) if exclude else []
    excluded += sorted(speakers.speaker)[::exclude_every] if exclude_every else []
    rows = manifest.utterances
    rows = rows[~rows.speaker.isin(excluded)].sample(frac=1, random_state=rng)
    ranks = rows.groupby("speaker").cumcount() - skip_count
    right = Manifest(rows[ranks.between(0, per_speaker - 1)].head(max_count), speakers)
    right_rows = drop_unusable_recordings(right, NO_DROP_LIMIT).utterances
    next_texts = pd.Series(np.roll(manifest.utterances.text, -1), manifest.utterances.utterance)
    wrong_rows = right_rows.sample(wrong_count, random_state=rng)
    wrong_rows = wrong_rows.assign(
        utterance="wrong/" + wrong_rows.utterance,
        text=draw_unrelated_texts(wrong_rows.text, texts, rng)
        if texts
        else wrong_rows.utterance.map(next_texts),
    )
    rows = pd.concat([right_rows.assign(transcript="right"), wrong_rows.assign(transcript="wrong")])
    rows = rows.reset_index(drop=True)
    settings, start = read_default_params("alignment", AlignmentSettings), time.process_time()
    with TemporaryDirectory() as directory:
        output_directory = Path(directory, "alignment")
        tables = align_utterances(rows, "pocketsphinx", settings, NO_DROP_LIMIT, output_directory)
    print(f"{time.process_time() - start:.0f} CPU-seconds in this process")
    flagged = tables.dropped.utterance[tables.dropped.reason == TRANSCRIPT_MISMATCH]
    rows = rows.assign(is_flagged=rows.utterance.isin(flagged)).merge(speakers, on="speaker")
    for columns in [[], *([column] for column in by), *([by] if len(by) > 1 else [])]:
        rates = rows.groupby(["transcript", *columns]).is_flagged.agg(
            flagged="sum", total="size", fraction="mean"
        )
        print(rates.round(3).to_string(), end="\n\n")


if __name__ == "__main__":
    with exit_on_user_error():
        typer.run(measure_flag_rates)
