import numpy as np
import pandas as pd
import pytest

from phonoprobe.api.fingerprinting import compare_architectures, compute_fingerprint, probe_layers
from phonoprobe.errors import UserError
from tests.studies.fingerprint.synthetic_embeddings import (
    PEAK_LAYERS,
    PUBLISHED_DIRECTORY,
    SyntheticCorpus,
)

PEAK_TABLE_PATH = PUBLISHED_DIRECTORY / "roll-peak-positions.csv"
SPEAKERS = np.repeat([f"speaker {index}" for index in range(12)], 20)
SIGNAL = np.random.default_rng(0).normal(size=240)
LABELS = np.where(SIGNAL > 0, "high", "low")
VECTORS = np.random.default_rng(1).normal(size=(3, 240, 6))
VECTORS[1, :, 0] += 5 * SIGNAL


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("targets", "chance"),
    [
        (LABELS, 0.5),
        (list(LABELS), 0.5),
        (pd.Series(LABELS, np.arange(240)[::-1], "category"), 0.5),
        (SIGNAL > 0, 0.5),
        ((SIGNAL > 0).astype(int), 0.5),
        (SIGNAL, 0),
        ((100 * SIGNAL).astype(int), 0),
    ],
)
def test_probe_layers_finds_informative_layer(targets, chance):
    scores = probe_layers(VECTORS, targets, SPEAKERS)
    assert list(scores) == ["layer", "score", "score_low", "score_high"]
    assert scores.score[1] > 0.85
    assert scores.score[[0, 2]].tolist() == pytest.approx([chance, chance], abs=0.12)
    assert scores.score.between(scores.score_low, scores.score_high).all()


def test_probe_layers_ignores_row_order_and_missing_targets():
    targets = np.where(np.arange(240) < 10, None, LABELS)
    order = np.random.default_rng(2).permutation(240)
    pd.testing.assert_frame_equal(
        probe_layers(VECTORS[1, order], targets[order], SPEAKERS[order]),
        probe_layers(VECTORS[1, 10:], LABELS[10:], SPEAKERS[10:]),
        check_exact=True,
    )


def test_probe_layers_reads_embeddings_view(tmp_path):
    corpus = SyntheticCorpus()
    embeddings, frames = corpus.write_embeddings(tmp_path / "store"), corpus.index.frames
    genders = frames.speaker.map(corpus.labels.gender)
    scores = probe_layers(embeddings, genders, frames.speaker, view="frame")
    assert scores.score.idxmax() == PEAK_LAYERS["gender"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"targets": LABELS[:5]}, "targets has 5 rows"),
        ({"targets": VECTORS[0]}, "one value per row"),
        ({"targets": SPEAKERS}, "several speakers"),
        ({"targets": np.ones(240)}, "never varies"),
        ({"targets": np.full(240, np.nan)}, "0 have a value"),
        ({"targets": np.r_[np.inf, SIGNAL[1:]]}, "finite numbers"),
        ({"categorical": False}, "finite numbers"),
        ({"speakers": [None, *SPEAKERS[1:]]}, "missing in row 0"),
        ({"speakers": np.arange(240) % 3}, "6 speakers"),
    ],
)
def test_probe_layers_rejects_invalid_arguments(arguments, message):
    with pytest.raises(UserError, match=message):
        probe_layers(VECTORS, **{"targets": LABELS, "speakers": SPEAKERS} | arguments)


@pytest.mark.integration
def test_compute_fingerprint_recovers_peaks_and_plots_them(tmp_path):
    corpus = SyntheticCorpus()
    corpus.write_audio(tmp_path / "vowels.wav")
    corpus.labels["site"] = corpus.labels.accent.str.upper()
    corpus.write_embeddings(tmp_path / "store")
    fingerprint = compute_fingerprint("store", corpus.build_manifest(), probes="site")
    positions = fingerprint.peaks.set_index("feature").position.drop("acoustic").to_dict()
    expected = {"gender": 0.25, "accent": 0.75, "phoneme": 0.5, "duration": 1, "site": 0.75}
    assert positions == expected
    assert len(fingerprint.curves) == 6 * 5
    fingerprint.plot().savefig("curves.svg")
    assert ">Site</text>" in (tmp_path / "curves.svg").read_text()


def test_compute_fingerprint_rejects_mismatched_arguments(tmp_path):
    embeddings = SyntheticCorpus(8).write_embeddings(tmp_path / "store")
    with pytest.raises(UserError, match="corpus lacks 8 utterances"):
        compute_fingerprint(embeddings, SyntheticCorpus(6).build_manifest())
    with pytest.raises(UserError, match="Cannot probe 'height'"):
        compute_fingerprint(embeddings, SyntheticCorpus(8).build_manifest(), probes=["height"])
    with pytest.raises(UserError, match="use probe_layers"):
        compute_fingerprint(VECTORS, SyntheticCorpus(8).build_manifest())


def test_compare_architectures_accepts_path_or_data_frame(tmp_path):
    expected = compare_architectures(str(PEAK_TABLE_PATH))
    actual = compare_architectures(pd.read_csv(PEAK_TABLE_PATH)[::-1].set_index("model"))
    pd.testing.assert_frame_equal(actual.tests, expected.tests)
    assert actual.classifier.auc[0] == pytest.approx(0.874, abs=5e-4)
    actual.plot().savefig("means.svg")
    assert ">Conformer (7)</text>" in (tmp_path / "means.svg").read_text()


def test_compare_architectures_rejects_invalid_data_frame():
    table = pd.read_csv(PEAK_TABLE_PATH)
    with pytest.raises(UserError, match="column named accent"):
        compare_architectures(table.drop(columns="accent"))
    with pytest.raises(UserError, match=r"row 0 .* gender is '2.0'"):
        compare_architectures(table.assign(gender=2.0, accent=np.nan))
    with pytest.raises(UserError, match="no transformer and no conformer"):
        compare_architectures(table[:0])
