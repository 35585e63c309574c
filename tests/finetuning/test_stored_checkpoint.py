"""A fine-tuned checkpoint in format 1 still loads and gives the same output.

`checkpoint-format-1` was written by commit 603f615: a randomly initialized 3-block wav2vec2,
fine-tuned on the tone corpus, and that commit's states and hypotheses for two waveforms.
Do not regenerate it.
"""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from phonoprobe.encoders.checkpoint import find_checkpoint
from phonoprobe.encoders.decoder import load_decoder
from phonoprobe.encoders.inference import EncoderRunner
from phonoprobe.encoders.registry import detect_family, get_training_objective, load_encoder

DIRECTORY = Path(__file__).with_name("checkpoint-format-1")


def test_load_encoder_restores_every_stored_weight():
    checkpoint = find_checkpoint(str(DIRECTORY / "checkpoint"))
    assert detect_family(checkpoint) == "wav2vec2"
    assert get_training_objective(checkpoint) == "recognition"
    actual = load_encoder(checkpoint).model.state_dict()
    expected = load_file(DIRECTORY / "checkpoint" / "model.safetensors")
    assert len(expected) > 50
    assert all(torch.equal(actual[name], tensor) for name, tensor in expected.items())


def test_stored_checkpoint_reproduces_states_and_hypotheses():
    checkpoint = find_checkpoint(str(DIRECTORY / "checkpoint"))
    encode = EncoderRunner(load_encoder(checkpoint), "float32")
    decode = load_decoder(checkpoint, "cpu")
    with np.load(DIRECTORY / "expected.npz") as expected:
        states = np.array([encode(waveform) for waveform in expected["waveforms"]])
        np.testing.assert_allclose(states, expected["states"], atol=1e-3)
        hypotheses = [decode(torch.tensor(layers[-1])) for layers in states]
        assert hypotheses == list(expected["hypotheses"]) == ["abc", "bab"]
