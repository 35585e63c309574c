"""Synthetic embeddings in which each feature's signal is strongest at a known layer."""

import json

import numpy as np
import pandas as pd
import soundfile
from scipy.signal import lfilter

from phonoprobe.audio import SAMPLE_RATE
from phonoprobe.config.params import PROJECT_DIRECTORY, read_default_params
from phonoprobe.corpora.manifest import Manifest
from phonoprobe.embeddings.selection import EmbeddingIndex
from phonoprobe.embeddings.store import FORMAT_VERSION, METADATA_FILE_NAME, VIEW_TABLES, Embeddings
from phonoprobe.studies.fingerprint.architecture_tests import StatisticsSettings
from phonoprobe.studies.fingerprint.encoder_probing import probe_encoder
from phonoprobe.studies.fingerprint.fingerprint_tables import PeakSettings, build_fingerprint_tables
from phonoprobe.studies.fingerprint.probe_targets import ACOUSTIC_TARGETS, build_corpus_targets
from phonoprobe.studies.fingerprint.probe_tasks import FingerprintProbeSettings, plan_probe_tasks
from phonoprobe.studies.fingerprint.stored_scores import BaselineScores
from phonoprobe.studies.fingerprint.task_scoring import score_task

PUBLISHED_DIRECTORY = PROJECT_DIRECTORY / "data" / "published"
PROBE_SETTINGS = read_default_params("fingerprint.probes", FingerprintProbeSettings).model_copy(
    update={"other_probes": {}}
)
PEAK_SETTINGS = read_default_params("fingerprint.peaks", PeakSettings)
STATISTICS_SETTINGS = read_default_params("fingerprint.statistics", StatisticsSettings)
LAYER_COUNT = 5
PEAK_LAYERS = {"acoustic": 0, "gender": 1, "phoneme": 2, "accent": 3, "duration": 4}
WIDTH = 16


def synthesize_vowel(f0, formants=(500, 1500, 2500), seconds=0.5):
    time = np.arange(int(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    harmonics = range(1, int(SAMPLE_RATE / 2 / f0))
    waveform = sum(np.sin(2 * np.pi * k * f0 * time) / k for k in harmonics)
    for formant in (*formants, 3500, 4500):
        radius, angle = np.exp(-np.pi * 80 / SAMPLE_RATE), 2 * np.pi * formant / SAMPLE_RATE
        waveform = lfilter([1], [1, -2 * radius * np.cos(angle), radius**2], waveform)
    return (0.3 * waveform / np.abs(waveform).max()).astype(np.float32)


class SyntheticCorpus:
    def __init__(self, speaker_count=24, seed=0):
        self.rng = rng = np.random.default_rng(seed)
        indices = np.arange(speaker_count)
        self.labels = pd.DataFrame(
            {
                "gender": np.array(["female", "male"])[indices % 2],
                "accent": np.array(["arabic", "korean", "spanish"])[indices % 3],
            },
            [f"s{index:02}" for index in indices],
        )
        records = [(f"{s}-{n}", s, f"text {n}") for s in self.labels.index for n in range(4)]
        self.utterances = pd.DataFrame(records, columns=["utterance", "speaker", "text"])
        rows = self.utterances[["utterance", "speaker"]]
        tokens = rows.loc[rows.index.repeat(10)].reset_index(drop=True)
        phones = tokens.assign(
            phone=rng.choice(["AA", "IY", "S", "T"], len(tokens)),
            start=0.0,
            end=rng.uniform(0.03, 0.2, len(tokens)),
            sampled=True,
        )
        self.index = EmbeddingIndex(rows, phones, tokens.assign(time=0.0))
        self.pitch = rng.normal(size=len(rows))
        values = {t: 100 + self.pitch + rng.normal(0, 0.1, len(rows)) for t in ACOUSTIC_TARGETS}
        self.acoustics = rows[["utterance"]].assign(**values)
        self.probes = []

    def write_audio(self, path):
        """Assign each utterance a vowel whose F0 encodes gender, and return the F0 values."""
        f0 = self.utterances.speaker.map(self.labels.gender).map({"female": 220, "male": 110})
        soundfile.write(path, np.r_[synthesize_vowel(110), synthesize_vowel(220)], SAMPLE_RATE)
        starts = (f0 == 220) * 0.5
        self.utterances = self.utterances.assign(
            audio=str(path), start=starts, end=starts + 0.5, rate=SAMPLE_RATE
        )
        frames = self.index.frames
        frames["time"] = frames.utterance.map(self.utterances.set_index("utterance").start) + 0.25
        return f0

    def write_embeddings(self, directory, peak_layers=PEAK_LAYERS, **metadata):
        frames, phones = self.index.frames, self.index.phones
        signals = {
            "acoustic": ("utterance", 0, self.pitch[:, None]),
            "gender": ("frame", 0, pd.get_dummies(frames.speaker.map(self.labels.gender))),
            "accent": ("frame", 2, pd.get_dummies(frames.speaker.map(self.labels.accent))),
            "phoneme": ("plain", 0, pd.get_dummies(phones.phone)),
            "duration": ("plain", 4, 12 * phones[["end"]]),
        }
        row_counts = {view: len(getattr(self.index, name)) for view, name in VIEW_TABLES.items()}
        views = {
            view: self.rng.normal(size=(LAYER_COUNT, row_counts[view], WIDTH))
            for view in ("utterance", "frame", "plain")
        }
        for feature, (view, offset, signal) in signals.items():
            gains = np.where(np.arange(LAYER_COUNT) == peak_layers[feature], 3, 0.7)[:, None, None]
            views[view][..., offset : offset + signal.shape[1]] += gains * np.asarray(signal, float)
        self.index.save(directory)
        for view, array in views.items():
            np.save(directory / f"{view}.npy", array.astype(np.float32))
        metadata = {
            "format": FORMAT_VERSION, "model": "lab/synthetic", "checkpoint": "lab/synthetic",
            "family": "synthetic", "architecture": "transformer", "parameters": 10**6,
            "layers": LAYER_COUNT, "units": [1] * LAYER_COUNT, "weights": "trained", "tap": "block",
            **metadata,
        }  # fmt: skip
        (directory / METADATA_FILE_NAME).write_text(json.dumps(metadata))
        return Embeddings(directory)

    def build_manifest(self):
        return Manifest(self.utterances, self.labels.reset_index(names="speaker"))

    def build_targets(self):
        return build_corpus_targets(self.build_manifest(), {}, [], self.probes)

    def plan_tasks(self, settings=PROBE_SETTINGS):
        return plan_probe_tasks(self.index, self.acoustics, self.build_targets(), settings)

    def score_majority(self, settings=PROBE_SETTINGS):
        tasks, table = self.plan_tasks(settings)
        if not tasks:
            return BaselineScores(table)
        scores = pd.concat(score_task(task.y, task, "majority", settings) for task in tasks)
        return BaselineScores(table, scores.assign(probe="majority", layer=0))

    def score_encoder(self, embeddings, settings=PROBE_SETTINGS):
        inputs = self.utterances, self.acoustics, self.build_targets()
        return probe_encoder(embeddings, *inputs, settings, embeddings.directory / "scores")

    def run_study(self, embeddings_by_name, settings=PROBE_SETTINGS):
        scores = {
            ("synthetic", name): self.score_encoder(embeddings, settings)
            for name, embeddings in embeddings_by_name.items()
        }
        baselines = {"synthetic": self.score_majority(settings)}
        return build_fingerprint_tables(baselines, scores, PEAK_SETTINGS, STATISTICS_SETTINGS)
