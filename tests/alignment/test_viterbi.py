"""The features, the model and the search, against PocketSphinx's own decoder."""

import numpy as np
import pytest
from pocketsphinx import Decoder

from phonoprobe.alignment import viterbi
from phonoprobe.alignment.pronunciations import get_pronunciations
from phonoprobe.alignment.sphinx_features import compute_cepstra, compute_features
from phonoprobe.alignment.sphinx_model import load_acoustic_model
from phonoprobe.alignment.utterance_alignment import convert_to_pcm
from tests.alignment.samples import SENTENCES, synthesize_text

# It has a one-phone word, alternative pronunciations, and triphones that the model lacks.
TEXT = "a beige zhivago read the oyster thwarts in rouge"


def align_text(waveform, text):
    features = compute_features(convert_to_pcm(waveform))
    return viterbi.align_pronunciations(features, list(map(get_pronunciations, text.split())))


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """Return noisy speech, PocketSphinx's cepstra, and its (name, start, senones) per phone."""
    waveform, directory = synthesize_text(TEXT)[0], tmp_path_factory.mktemp("cepstra")
    waveform = waveform + np.random.default_rng(0).normal(0, 0.002, len(waveform))
    decoder = Decoder(lm=None, bestpath=False, mfclogdir=str(directory), loglevel="FATAL")
    for set_search in (lambda: decoder.set_align_text(TEXT), decoder.set_alignment):
        set_search()
        decoder.reinit_feat()
        decoder.start_utt()
        decoder.process_raw(convert_to_pcm(waveform).tobytes(), full_utt=True)
        decoder.end_utt()
    words = [
        [(phone.name, phone.start, [int(state.name) for state in phone]) for phone in word]
        for word in decoder.get_alignment()
    ]
    return waveform, np.fromfile(min(directory.iterdir()), ">f4")[1:], words


def test_compute_cepstra_matches_pocketsphinx(reference):
    waveform, expected, _ = reference
    actual = compute_cepstra(convert_to_pcm(waveform))
    np.testing.assert_allclose(actual.ravel(), expected, atol=1e-3)


def test_load_acoustic_model_selects_pocketsphinx_senones(reference):
    model = load_acoustic_model()
    phones = [
        ((index == 0) + 2 * (index == len(word) - 1), model.phone_indices[name], senones)
        for word in reference[2]
        for index, (name, _, senones) in enumerate(word)
    ]
    positions, indices, expected = zip(*phones, strict=True)
    silence = model.phone_indices["SIL"]
    triphones = model.triphones[
        positions, indices, (silence, *indices[:-1]), (*indices[1:], silence)
    ]
    np.testing.assert_array_equal(model.senones[triphones], expected)


def test_align_pronunciations_matches_pocketsphinx(reference):
    waveform, _, words = reference
    actual = align_text(waveform, TEXT)
    expected = [phone for word in words for phone in word if phone[0] != "SIL"]
    names, starts, _ = zip(*expected, strict=True)
    assert tuple(phone.name for phone in actual) == names
    assert np.mean(np.abs(np.subtract([phone.start for phone in actual], starts)) <= 1) > 0.9


@pytest.mark.parametrize("block_frames", [7, viterbi.BLOCK_FRAMES])
def test_align_pronunciations_matches_unpruned_search(monkeypatch, block_frames):
    waveform = np.concatenate([synthesize_text(text)[0] for text in SENTENCES[:3]])
    text = " ".join(SENTENCES[:3])
    monkeypatch.setattr(viterbi, "BLOCK_FRAMES", block_frames)
    actual = align_text(waveform, text)
    monkeypatch.setattr(viterbi, "BLOCK_FRAMES", len(waveform))
    expected = align_text(waveform, text)
    assert expected[-1].word_index == len(text.split()) - 1
    assert [phone[:-1] for phone in actual] == [phone[:-1] for phone in expected]
    assert [p.cost for p in actual] == pytest.approx([p.cost for p in expected], abs=0.01)


def test_get_pronunciations_lists_alternatives():
    assert get_pronunciations("the") == [["DH", "AH"], ["DH", "IY"]]
    assert get_pronunciations("zorblatt") == []
