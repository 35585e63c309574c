"""Align the phones of a corpus with its audio."""

from phonoprobe.alignment.aligner_settings import AlignmentSettings
from phonoprobe.alignment.corpus_alignment import align_utterances
from phonoprobe.config.params import read_params
from phonoprobe.corpora.manifest import DropLimitSettings, Manifest
from phonoprobe.pipeline.stage import open_profile, read_profile, run_stage, save_tables


def main(profile: str, corpus: str, training: bool = False) -> None:
    paths = open_profile(profile)
    manifest_directory = (paths.training_manifests if training else paths.manifests) / corpus
    output_directory = (paths.training_alignments if training else paths.alignments) / corpus
    alignment = align_utterances(
        Manifest.load(manifest_directory).utterances,
        read_profile(profile).aligner,
        read_params("alignment", AlignmentSettings).resolve_for_corpus(corpus),
        read_params("loss", DropLimitSettings),
        output_directory,
    )
    save_tables(alignment, output_directory)


run_stage(main)
