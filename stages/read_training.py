"""Read a training corpus into a manifest, without the evaluated speakers."""

from pydantic import RootModel

from phonoprobe.config.params import read_params
from phonoprobe.corpora.manifest import DropLimitSettings, Manifest
from phonoprobe.corpora.sampling import SampleSettings
from phonoprobe.finetuning.training_corpus import read_training_corpus
from phonoprobe.pipeline.stage import open_profile, read_profile, run_stage, save_tables


def main(profile: str, corpus: str) -> None:
    selected, paths = read_profile(profile), open_profile(profile)
    manifest = read_training_corpus(
        selected.recordings / corpus,
        read_params("loss", DropLimitSettings),
        read_params(f"finetuning.corpora.{corpus}.sample", RootModel[SampleSettings | None]).root,
        [Manifest.load(paths.manifests / name) for name in selected.corpora],
    )
    save_tables(manifest, paths.training_manifests / corpus)


run_stage(main)
