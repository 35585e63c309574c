"""Measure what fine-tuning changed in one variant's embeddings, against its base encoder's."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from phonoprobe.config.params import read_params
from phonoprobe.embeddings.selection import EmbeddingSettings
from phonoprobe.embeddings.store import Embeddings
from phonoprobe.finetuning.training_settings import TrainingSettings
from phonoprobe.pipeline.stage import open_profile, read_profile, replace_pair_output, run_stage
from phonoprobe.pipeline.stored_rows import read_stored_rows
from phonoprobe.studies.finetuning_effects.effect_settings import EffectSettings
from phonoprobe.studies.finetuning_effects.manipulation_measures import measure_variant


def main(profile: str, corpus: str, variant: str) -> None:
    selected, paths = read_profile(profile), open_profile(profile)
    base = selected.variants[variant].encoder
    base_directory = paths.embeddings / corpus / base
    utterances = pd.read_parquet(paths.manifests / corpus / "utterances.parquet")
    with TemporaryDirectory(".partial", ".", paths.embeddings) as temporary_directory:
        if not base_directory.exists():
            from phonoprobe.embeddings.extraction import embed_corpus  # torch is slow to import

            base_directory = Path(temporary_directory, base)
            phones = pd.read_parquet(paths.alignments / corpus / "phones.parquet")
            settings = read_params("embedding", EmbeddingSettings)
            rows = read_stored_rows(selected, paths, corpus, base)
            embed_corpus(
                utterances, phones, selected.encoders[base], settings, base_directory, rows=rows
            )
        measurements = measure_variant(
            Embeddings(paths.embeddings / corpus / variant),
            Embeddings(base_directory),
            pd.read_parquet(paths.groups / corpus / "groups.parquet"),
            read_params("finetuning.training", TrainingSettings),
            read_params("remedies", EffectSettings),
        )
    with replace_pair_output(paths.manipulation / corpus / variant) as directory:
        measurements.save(directory)


run_stage(main)
