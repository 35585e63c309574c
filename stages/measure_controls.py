"""Measure one corpus's recording conditions, and its groups' gaps on log-mel features."""

import pandas as pd

from phonoprobe.config.params import read_params
from phonoprobe.embeddings.selection import EmbeddingSettings
from phonoprobe.pipeline.stage import open_profile, run_stage, save_tables
from phonoprobe.studies.fairness.audio_controls import measure_audio_controls
from phonoprobe.studies.fairness.measurement_settings import FairnessProbeSettings, OutlierSettings
from phonoprobe.studies.fairness.study_design import StudyDesign


def main(profile: str, corpus: str) -> None:
    paths = open_profile(profile)
    controls = measure_audio_controls(
        pd.read_parquet(paths.manifests / corpus / "utterances.parquet"),
        pd.read_parquet(paths.alignments / corpus / "phones.parquet"),
        StudyDesign.load(paths.groups / corpus),
        read_params("embedding", EmbeddingSettings),
        read_params("outliers", OutlierSettings),
        read_params("fairness", FairnessProbeSettings),
    )
    save_tables(controls, paths.controls / corpus)


run_stage(main)
