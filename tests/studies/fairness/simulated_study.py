"""Runs the whole fairness study on simulated vectors with an injected effect."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from phonoprobe.config.params import read_default_params
from phonoprobe.corpora.manifest import build_dropped_table
from phonoprobe.embeddings.selection import EmbeddingSettings, select_rows
from phonoprobe.embeddings.store import Embeddings
from phonoprobe.embeddings.writer import EmbeddingWriter
from phonoprobe.studies.fairness.diagnosis_rule import DiagnosisSettings
from phonoprobe.studies.fairness.fairness_tables import build_pair_tables
from phonoprobe.studies.fairness.group_probing import probe_groups
from phonoprobe.studies.fairness.knn import measure_knn_distances
from phonoprobe.studies.fairness.measurement_settings import (
    FairnessProbeSettings,
    KnnSettings,
    OutlierSettings,
)
from phonoprobe.studies.fairness.phone_vectors import PhoneVectors
from phonoprobe.studies.fairness.speaker_groups import Variable
from phonoprobe.studies.fairness.speaker_splits import GroupSettings
from phonoprobe.studies.fairness.study_design import build_study_design

PHONEMES = ["AA", "B", "D", "EH", "F", "IY", "K", "M", "S", "T"]
WIDTH, TOKEN_COUNT, BEST_LAYER = 24, 12, 1
SIGNAL_SCALES = (0.2, 0.8)  # scale of the phoneme means at each layer


@dataclass
class SimulatedStudy:
    """The `fault` column of `speakers` selects the effect: `shift`, `noise`, or otherwise none."""

    speakers: pd.DataFrame
    variables: dict[str, Variable]
    directory: Path
    omitted_phonemes: tuple = ()  # (speaker, phoneme) pairs

    @cached_property
    def phones(self):
        rows = [
            (speaker, phone, f"w{token}", token * len(PHONEMES) + index)
            for speaker in self.speakers.speaker
            for token in range(TOKEN_COUNT)
            for index, phone in enumerate(PHONEMES)
            if (speaker, phone) not in self.omitted_phonemes
        ]
        table = pd.DataFrame(rows, columns=["utterance", "phone", "word", "word_index"])
        return table.assign(start=table.word_index / 10, end=table.word_index / 10 + 0.1)

    @cached_property
    def utterances(self):
        return self.speakers[["speaker"]].assign(utterance=self.speakers.speaker, text="one text")

    @cached_property
    def design(self):
        settings, dropped = read_default_params("groups", GroupSettings), build_dropped_table([])
        return build_study_design(
            self.utterances, self.speakers, self.phones, dropped, self.variables, settings
        )

    @cached_property
    def vectors(self):
        rng, layer_count = np.random.default_rng(0), len(SIGNAL_SCALES)
        means = rng.normal(size=(len(PHONEMES), WIDTH))
        settings = read_default_params("embedding", EmbeddingSettings)
        rows = select_rows(self.utterances, self.phones, settings)
        writer = EmbeddingWriter(self.directory, rows, layer_count, WIDTH, "float32")
        for index, (speaker, fault) in enumerate(self.speakers[["speaker", "fault"]].to_numpy()):
            y = pd.Index(PHONEMES).get_indexer(self.phones.phone[self.phones.utterance == speaker])
            # `shift` moves the first three phonemes most of the way to their common mean.
            is_shifted = (y < 3)[:, None] & (fault == "shift")
            centers = means[y] + 0.8 * is_shifted * (means[:3].mean(axis=0) - means[y])
            noise = rng.normal(0, 1.6 if fault == "noise" else 1, (layer_count, len(y), WIDTH))
            x = np.reshape(SIGNAL_SCALES, (-1, 1, 1)) * centers + noise
            writer.write_utterances([index], {"normalised": x.astype(np.float32)}, [[]])
        store_directory = self.directory / "store"
        writer.finalize_store(store_directory, {"model": "simulated", "layers": layer_count})
        outliers = read_default_params("outliers", OutlierSettings)
        return PhoneVectors(Embeddings(store_directory), self.design.phonemes.phone, outliers)

    @cached_property
    def probes(self):
        settings = read_default_params("fairness", FairnessProbeSettings)
        return probe_groups(self.vectors, self.design, settings, self.directory / "probes")

    @cached_property
    def knn(self):
        settings, directory = read_default_params("knn", KnnSettings), self.directory / "knn"
        return measure_knn_distances(self.vectors, self.design, None, settings, directory)

    @cached_property
    def results(self):
        settings = read_default_params("diagnosis", DiagnosisSettings)
        return build_pair_tables(self.design, self.probes, self.knn, settings)


def create_speakers(**counts):
    """Return a speaker table with `counts[fault]` speakers for each fault."""
    rows = [(f"{fault}-{n}", fault) for fault, count in counts.items() for n in range(count)]
    return pd.DataFrame(rows, columns=["speaker", "fault"])
