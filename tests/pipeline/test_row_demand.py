"""Stores that hold only the demanded rows give the studies the same results as whole stores."""

import numpy as np
import pandas as pd
import pytest

from phonoprobe import diagnose_groups
from phonoprobe.config.params import read_default_params
from phonoprobe.config.profile import Profile
from phonoprobe.embeddings.selection import EmbeddingIndex
from phonoprobe.embeddings.store import VIEW_TABLES, Embeddings
from phonoprobe.embeddings.writer import EmbeddingWriter
from phonoprobe.pipeline.row_demand import compute_row_demand
from phonoprobe.pipeline.stored_rows import list_later_taps, list_row_readers
from phonoprobe.studies.fairness.speaker_groups import Variable
from phonoprobe.studies.finetuning_effects.manipulation_measures import measure_variant
from tests.studies.fairness.simulated_study import create_speakers
from tests.studies.finetuning_effects import simulated_runs
from tests.studies.fingerprint.synthetic_embeddings import PROBE_SETTINGS, SyntheticCorpus

EFFECT_SETTINGS = simulated_runs.SETTINGS.model_copy(update={"speakers": 5, "tokens": 20})


@pytest.fixture(autouse=True)
def single_worker(monkeypatch):
    monkeypatch.setenv("PHONOPROBE_WORKERS", "1")


@pytest.fixture
def run(tmp_path):
    """The two speakers of `rare` are too few to be compared."""
    speakers = create_speakers(base=8, noise=8, rare=2)
    return simulated_runs.SimulatedRun(speakers, {"fault": Variable()}, tmp_path / "whole")


def get_index(store):
    return EmbeddingIndex(store.utterances, store.phones, store.frames)


def copy_rows(store, rows, directory):
    """Write `rows` of `store` to a compact store in float32."""
    views = {view: np.load(store.directory / f"{view}.npy") for view in set(rows["view"])}
    layer_count, _, width = next(iter(views.values())).shape
    directory.mkdir()
    writer = EmbeddingWriter(directory, get_index(store), layer_count, width, "float32", rows)
    indices = range(len(store.utterances))
    writer.write_utterances(indices, views, [["text"]] * len(indices))
    writer.finalize_store(directory / "store", store.metadata | {"format": 2})
    compact = Embeddings(directory / "store")
    for view in views.keys() - {"utterance"}:
        assert len(compact.get_stored_rows(view)) < len(getattr(store, VIEW_TABLES[view]))
    return compact


def test_row_demand_covers_diagnosis(run, tmp_path):
    whole = run.embeddings
    demand = compute_row_demand(get_index(whole), run.design, None, PROBE_SETTINGS, EFFECT_SETTINGS)
    compact, tokens = (
        copy_rows(whole, demand.studies, tmp_path / "c"),
        whole.phones.merge(run.speakers),
    )
    actual, expected = (diagnose_groups(s, tokens, "fault").summary for s in (compact, whole))
    pd.testing.assert_frame_equal(actual, expected)


def test_row_demand_covers_manipulation_checks(run, tmp_path):
    whole = run.embeddings
    demand = compute_row_demand(get_index(whole), run.design, None, PROBE_SETTINGS, EFFECT_SETTINGS)
    training = simulated_runs.FixedLossLayers(simulated_runs.LOSS_LAYERS)
    actual, expected = (
        measure_variant(store, store, run.design.groups, training, EFFECT_SETTINGS).measures
        for store in (copy_rows(whole, demand.manipulation, tmp_path / "c"), whole)
    )
    pd.testing.assert_frame_equal(actual, expected)


def test_row_demand_covers_fingerprint_and_shuffled_control(tmp_path):
    corpus = SyntheticCorpus(speaker_count=12)
    whole = corpus.write_embeddings(tmp_path / "whole")
    settings = PROBE_SETTINGS.model_copy(update={"frames": 100, "phones": 100, "folds": 2})
    demand = compute_row_demand(
        corpus.index, None, corpus.build_targets(), settings, EFFECT_SETTINGS
    )
    compact = copy_rows(whole, demand.studies, tmp_path / "c")
    actual, expected = (corpus.score_encoder(store, settings).scores for store in (compact, whole))
    assert set(actual.probe) == {"main", "shuffled"}
    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.parametrize(
    ("encoder", "readers", "taps"),
    [
        ("whisper-tiny", ["fairness", "fingerprint", "shuffled"], []),
        ("whisper-tiny-random", ["fingerprint"], []),
        ("wav2vec2-base", ["fairness", "fingerprint", "shuffled", "manipulation"], []),
        ("wav2vec2-base-ctc", ["fairness", "manipulation"], []),
        ("parakeet-ctc", ["fairness", "fingerprint", "shuffled"], ["attention", "convolution"]),
        ("parakeet-attention", ["fingerprint"], ["convolution"]),
    ],
)
def test_open_profile_lists_readers_and_later_taps(encoder, readers, taps):
    profile = read_default_params("profiles.open", Profile)
    assert list_row_readers(profile, "speechocean762", encoder) == readers
    assert list_later_taps(profile, "speechocean762", encoder) == [f"parakeet-{t}" for t in taps]
