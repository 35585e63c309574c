"""List the rows of a corpus's embeddings that its studies read, and that are therefore stored."""

import pandas as pd

from phonoprobe.config.params import read_params
from phonoprobe.corpora.manifest import Manifest
from phonoprobe.embeddings.selection import EmbeddingSettings, select_rows
from phonoprobe.pipeline.row_demand import compute_row_demand
from phonoprobe.pipeline.stage import open_profile, run_stage, save_tables
from phonoprobe.pipeline.target_settings import read_corpus_targets
from phonoprobe.studies.fairness.study_design import StudyDesign
from phonoprobe.studies.finetuning_effects.effect_settings import EffectSettings
from phonoprobe.studies.fingerprint.probe_tasks import FingerprintProbeSettings


def main(
    profile: str, corpus: str, study: list[str] | None = None, probe: list[str] | None = None
) -> None:
    paths, design, targets = open_profile(profile), None, None
    manifest = Manifest.load(paths.manifests / corpus)
    if "fairness" in (study or ()):
        design = StudyDesign.load(paths.groups / corpus)
    if "fingerprint" in (study or ()):
        targets = read_corpus_targets(manifest, corpus, probe)
    phones = pd.read_parquet(paths.alignments / corpus / "phones.parquet")
    demand = compute_row_demand(
        select_rows(manifest.utterances, phones, read_params("embedding", EmbeddingSettings)),
        design,
        targets,
        read_params("fingerprint.probes", FingerprintProbeSettings),
        read_params("remedies", EffectSettings),
    )
    save_tables(demand, paths.rows / corpus)


run_stage(main)
