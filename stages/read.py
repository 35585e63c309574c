"""Read a corpus into a manifest."""

from pydantic import RootModel

from phonoprobe.config.params import read_params
from phonoprobe.corpora.labels import RelabelRule
from phonoprobe.corpora.manifest import DropLimitSettings
from phonoprobe.corpora.reader_registry import load_corpus
from phonoprobe.corpora.sampling import SampleSettings
from phonoprobe.pipeline.stage import open_profile, read_profile, run_stage, save_tables


def main(profile: str, corpus: str) -> None:
    manifest = load_corpus(
        read_profile(profile).recordings / corpus,
        read_params("loss", DropLimitSettings),
        read_params(f"corpora.{corpus}.sample", RootModel[SampleSettings | None]).root,
        read_params(f"corpora.{corpus}.labels", dict[str, RelabelRule]),
    )
    save_tables(manifest, open_profile(profile).manifests / corpus)


run_stage(main)
