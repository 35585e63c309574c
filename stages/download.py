"""Download an open corpus from its pinned source."""

from phonoprobe.config.params import read_params
from phonoprobe.corpora.download import Source, download_corpus
from phonoprobe.pipeline.paths import SPEAKER_TABLE_DIRECTORY
from phonoprobe.pipeline.stage import open_profile, run_stage


def main(profile: str, corpus: str) -> None:
    source = read_params(f"sources.{corpus}", Source)
    download_corpus(
        corpus, source, SPEAKER_TABLE_DIRECTORY, open_profile(profile).downloads / corpus
    )


run_stage(main)
