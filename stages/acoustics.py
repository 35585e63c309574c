"""Measure the acoustic targets of one corpus."""

from phonoprobe.config.params import read_params
from phonoprobe.corpora.manifest import Manifest
from phonoprobe.io.tables import write_parquets
from phonoprobe.pipeline.stage import open_profile, replace_outputs, run_stage
from phonoprobe.studies.fingerprint.acoustics import AcousticSettings, measure_corpus_acoustics


def main(profile: str, corpus: str) -> None:
    paths = open_profile(profile)
    utterances = Manifest.load(paths.manifests / corpus).utterances
    settings = read_params("fingerprint.acoustics", AcousticSettings)
    with replace_outputs(paths.acoustics) as staging_directory:
        write_parquets(
            measure_corpus_acoustics(utterances, settings, paths.acoustics / corpus),
            staging_directory / corpus,
        )


run_stage(main)
