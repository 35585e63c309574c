"""Probe every layer of one pair for the fingerprint's targets."""

import pandas as pd

from phonoprobe.config.params import read_params
from phonoprobe.corpora.manifest import Manifest
from phonoprobe.embeddings.store import Embeddings
from phonoprobe.pipeline.stage import open_profile, replace_pair_output, run_stage
from phonoprobe.pipeline.target_settings import read_corpus_targets
from phonoprobe.studies.fingerprint.encoder_probing import probe_encoder
from phonoprobe.studies.fingerprint.probe_tasks import FingerprintProbeSettings


def main(
    profile: str, corpus: str, encoder: str, probe: list[str] | None = None, mlp_layers: int = 0
) -> None:
    paths = open_profile(profile)
    settings = read_params("fingerprint.probes", FingerprintProbeSettings)
    if mlp_layers:
        other_probes = settings.other_probes | {"mlp": mlp_layers}
        settings = settings.model_copy(update={"other_probes": other_probes})
    manifest = Manifest.load(paths.manifests / corpus)
    targets = read_corpus_targets(manifest, corpus, probe)
    output_directory = paths.fingerprint / corpus / encoder
    with replace_pair_output(output_directory) as directory:
        probe_encoder(
            Embeddings(paths.embeddings / corpus / encoder),
            manifest.utterances,
            pd.read_parquet(paths.acoustics / corpus / "acoustics.parquet"),
            targets,
            settings,
            output_directory,
        ).save(directory)


run_stage(main)
