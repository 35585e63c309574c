"""Simulated fine-tuning runs with known effects."""

import zlib
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import pandas as pd

from phonoprobe.config.params import read_default_params
from phonoprobe.embeddings.selection import EmbeddingSettings, select_rows
from phonoprobe.embeddings.store import Embeddings
from phonoprobe.embeddings.writer import EmbeddingWriter
from phonoprobe.finetuning.training_settings import TrainingSettings
from phonoprobe.studies.fairness.diagnosis_rule import DiagnosisSettings
from phonoprobe.studies.fairness.measurement_settings import OutlierSettings
from phonoprobe.studies.fairness.phone_vectors import PhoneVectors
from phonoprobe.studies.fairness.speaker_groups import Variable
from phonoprobe.studies.finetuning_effects.effect_settings import EffectSettings
from phonoprobe.studies.finetuning_effects.effect_tables import (
    EncoderScores,
    FinetuningExperiment,
    VariantScores,
    build_experiment_tables,
)
from phonoprobe.studies.finetuning_effects.manipulation_measures import measure_variant
from phonoprobe.studies.recognition.error_counts import select_references
from tests.studies.fairness.simulated_study import PHONEMES, WIDTH, SimulatedStudy, create_speakers

TRANSCRIPT = "one text"
DIAGNOSIS = read_default_params("diagnosis", DiagnosisSettings)
SETTINGS = read_default_params("remedies", EffectSettings)
TRAINING = read_default_params("finetuning.training", TrainingSettings)
LOSS_LAYERS = {"enhancing": 0, "adversarial": 1, "contrastive": 1}
# DET/DAT changes speaker information only. The contrastive run removes the excess variance.
RUN_EFFECTS = {
    "pretrained": {"drift": 0},
    "ctc": {},
    "ctc-reseeded": {},
    "det-dat": {"speaker_stds": (0.8, 0.2)},
    "contrastive": {"noise_std": 1.0},
}


@dataclass
class FixedLossLayers:
    """Replaces `TrainingSettings`, which would select layer 1 for every loss of a 1-block model."""

    loss_layers: dict

    def get_loss_layers(self, block_count):
        return self.loss_layers


@dataclass
class SimulatedRun(SimulatedStudy):
    """Every run embeds the same speech. Speakers with the fault `noise` also have more errors."""

    name: str = ""
    drift: float = 0.3  # the seed-independent rotation of every vector, in radians
    speaker_stds: tuple = (0.5, 0.5)  # of speaker offsets in the plain view, per layer
    noise_std: float = 1.6  # for speakers with the fault `noise`

    @cached_property
    def embeddings(self):
        rng, run_rng = map(np.random.default_rng, (0, zlib.crc32(self.name.encode())))
        layer_count = len(self.speaker_stds)
        signal = np.linspace(0.2, 0.8, layer_count).reshape(-1, 1, 1)
        means = rng.normal(size=(len(PHONEMES), WIDTH))
        settings = read_default_params("embedding", EmbeddingSettings)
        index = select_rows(self.utterances, self.phones, settings)
        self.directory.mkdir(parents=True)
        writer = EmbeddingWriter(self.directory, index, layer_count, WIDTH, "float32")
        for row, (speaker, fault) in enumerate(self.speakers[["speaker", "fault"]].to_numpy()):
            y = pd.Index(PHONEMES).get_indexer(self.phones.phone[self.phones.utterance == speaker])
            noise, drift_noise = rng.normal(size=(2, layer_count, len(y), WIDTH))
            noise = np.cos(self.drift) * noise + np.sin(self.drift) * drift_noise
            noise += run_rng.normal(0, 0.02, noise.shape)
            x = signal * means[y] + (self.noise_std if fault == "noise" else 1) * noise
            plain = x + np.reshape(self.speaker_stds, (-1, 1, 1)) * rng.normal(size=WIDTH)
            views = {"normalised": x.astype(np.float32), "plain": plain.astype(np.float32)}
            hypothesis = "one test" if fault == "noise" and row % 4 > 0 else TRANSCRIPT
            writer.write_utterances([row], views, [[hypothesis]])
        metadata = {"model": self.name, "layers": layer_count, "units": [1] * layer_count}
        writer.finalize_store(self.directory / "store", metadata)
        return Embeddings(self.directory / "store")

    @cached_property
    def vectors(self):
        outliers = read_default_params("outliers", OutlierSettings)
        return PhoneVectors(self.embeddings, self.design.phonemes.phone, outliers)


@cache
def simulate_runs(directory):
    """Return every run by name. The study's tests and the report's share the result."""
    speakers, variables = create_speakers(base=16, noise=16), {"fault": Variable(reference="base")}
    return {
        name: SimulatedRun(speakers, variables, directory / name, name=name, **effects)
        for name, effects in RUN_EFFECTS.items()
    }


def measure_runs(runs, training=None, groups=None):
    """Return the `VariantMeasurements` of each fine-tuned run."""
    base, training = runs["pretrained"], training or FixedLossLayers(LOSS_LAYERS)
    groups = base.design.groups if groups is None else groups
    return {
        name: measure_variant(run.embeddings, base.embeddings, groups, training, SETTINGS)
        for name, run in runs.items()
        if run is not base
    }


def create_experiment(runs, measurements):
    base = runs["pretrained"]
    return FinetuningExperiment(
        corpus="speech",
        encoder="base",
        label="org/base",
        groups=base.design.groups,
        references=select_references(base.utterances),
        base=EncoderScores(base.probes, base.knn),
        runs={
            name: VariantScores(runs[name].probes, runs[name].knn, tables)
            for name, tables in measurements.items()
        },
    )


def build_tables(runs):
    return build_experiment_tables(create_experiment(runs, measure_runs(runs)), DIAGNOSIS, SETTINGS)
