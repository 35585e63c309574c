"""The tables of `private/`, which name speakers, recordings and files."""

import pandas as pd

from phonoprobe.alignment.utterance_alignment import TRANSCRIPT_MISMATCH
from phonoprobe.corpora.manifest import Manifest
from phonoprobe.io.tables import Tables, read_csv, read_parquets
from phonoprobe.pipeline.paths import ProfilePaths

WORST_RECORDINGS_FILE_NAME = "worst_recordings.parquet"


def build_private_tables(paths: ProfilePaths, corpus: str, withheld: pd.DataFrame) -> Tables:
    """Return the nonempty tables by file stem. `withheld` is from `find_withheld_labels`."""
    manifest = Manifest.load(paths.manifests / corpus)
    recordings = manifest.utterances[["utterance", "audio", "text"]]
    unaligned = read_parquets(paths.alignments / corpus).get("dropped")
    dropped = pd.concat([manifest.dropped, unaligned])
    mismatches = dropped[dropped.reason == TRANSCRIPT_MISMATCH][["utterance", "speaker", "detail"]]
    tables = {
        "withheld_groups": withheld,
        "dropped_recordings": dropped[dropped.word == ""].drop(columns="word"),
        "dropped_words": dropped[dropped.word != ""],
        "mismatched_transcripts": mismatches.merge(recordings).rename(
            columns={"text": "transcript"}
        ),
    }
    if len(worst := pd.read_parquet(paths.results / WORST_RECORDINGS_FILE_NAME)):
        tables["worst_recordings"] = worst.merge(recordings.drop(columns="text"), how="left")
    if (example_path := paths.results / "fairness/example.csv").exists():
        tables["example"] = read_csv(example_path)
    return {name: table for name, table in tables.items() if len(table)}
