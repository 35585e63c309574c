"""Validation and safety of checkpoint loading."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from omegaconf import OmegaConf

from phonoprobe.encoders.base import MAX_SAMPLE_COUNT, MIN_SAMPLE_COUNT
from phonoprobe.encoders.checkpoint import find_checkpoint
from phonoprobe.encoders.inference import EncoderRunner
from phonoprobe.encoders.registry import load_encoder
from phonoprobe.errors import UserError
from tests.encoders.stub_checkpoints import save_stub_checkpoint
from tests.encoders.stub_checkpoints_nemo import save_archive
from tests.encoders.stub_weights import WAVEFORM


def load_runner(directory):
    return EncoderRunner(load_encoder(find_checkpoint(str(directory))), "float32")


def replace_in_file(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


class FileCreatingPickle:
    """Creates the file `path` if it is unpickled without `weights_only`."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.network
def test_whisper_tiny_matches_transformers():
    name = "openai/whisper-tiny"
    states = load_runner(name)(WAVEFORM)
    features = transformers.AutoFeatureExtractor.from_pretrained(name)(
        WAVEFORM, sampling_rate=16_000, return_tensors="pt"
    )
    encoder = transformers.WhisperModel.from_pretrained(name).encoder
    with torch.inference_mode():
        expected = encoder(**features, output_hidden_states=True).hidden_states
        states[-1] = encoder.layer_norm(torch.tensor(states[-1])).numpy()
    assert np.shape(states) == (5, 29, 384)
    np.testing.assert_allclose(states, torch.cat(expected)[:, :29], atol=1e-4)


@pytest.mark.parametrize("sample_count", [0, 399, MIN_SAMPLE_COUNT - 1, MAX_SAMPLE_COUNT + 1])
def test_runner_rejects_audio_outside_length_limits(tmp_path, sample_count):
    with pytest.raises(UserError, match=r"takes 0.05 to 30 s"):
        load_runner(save_stub_checkpoint("whisper", tmp_path))(np.zeros(sample_count, np.float32))


@pytest.mark.parametrize(("family", "normalizes"), [("wavlm-base", False), ("wavlm-large", True)])
def test_preprocess_follows_checkpoint_normalization(tmp_path, family, normalizes):
    values = load_runner(save_stub_checkpoint(family, tmp_path)).encoder.preprocess(WAVEFORM)[
        "input_values"
    ]
    assert values.std().item() == pytest.approx(1 if normalizes else WAVEFORM.std(), rel=0.01)


def test_load_encoder_converts_half_precision_weights_to_float32(tmp_path):
    transformers.AutoModel.from_pretrained(
        save_stub_checkpoint("wavlm-large", tmp_path)
    ).half().save_pretrained(tmp_path)
    assert {weight.dtype for weight in load_runner(tmp_path).encoder.model.parameters()} == {
        torch.float32
    }


@pytest.mark.parametrize("family", ["whisper", "wav2vec2", "parakeet-ctc"])
def test_load_encoder_disables_hub_kernels(tmp_path, family):
    encoder = load_encoder(find_checkpoint(str(save_stub_checkpoint(family, tmp_path))))
    models = [m for m in encoder.model.modules() if isinstance(m, transformers.PreTrainedModel)]
    assert models and not any(model.use_kernels for model in models)


def test_load_encoder_rejects_missing_feature_extractor(tmp_path):
    (save_stub_checkpoint("hubert", tmp_path) / "preprocessor_config.json").unlink()
    with pytest.raises(UserError, match=r"has no preprocessor_config\.json"):
        load_runner(tmp_path)


def test_load_encoder_skips_pickled_objects(tmp_path):
    expected = load_runner(save_stub_checkpoint("decoar2", tmp_path))(WAVEFORM)
    path = tmp_path / "checkpoint_decoar2.pt"
    extra_objects = {
        "cfg": OmegaConf.create({"model": {"sizes": [1]}}),
        "x": FileCreatingPickle(tmp_path / "ran"),
    }
    torch.save(torch.load(path, weights_only=False) | extra_objects, path)
    np.testing.assert_array_equal(load_runner(tmp_path)(WAVEFORM), expected)
    assert not (tmp_path / "ran").exists()


def test_load_encoder_rejects_pytorch_bin_with_code(tmp_path):
    torch.save(
        {"x": FileCreatingPickle(tmp_path / "ran")},
        save_stub_checkpoint("xlsr", tmp_path) / "pytorch_model.bin",
    )
    with pytest.raises(UserError, match="cannot be read"):
        load_runner(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_load_encoder_executes_no_code_from_speechbrain_yaml(tmp_path):
    expected = load_runner(save_stub_checkpoint("loquacious", tmp_path))(WAVEFORM)
    path, call = tmp_path / "hyperparams.yaml", f"!apply:os.mkdir [{tmp_path / 'ran'}]"
    replace_in_file(path, "n_mels: 80\n", f"n_mels: 80\n__set_up: {call}\n")
    np.testing.assert_array_equal(load_runner(tmp_path)(WAVEFORM), expected)
    replace_in_file(path, "!name:torch.nn.GELU", "!name:os.getcwd")
    with pytest.raises(UserError, match="does not describe a SpeechBrain Conformer"):
        load_runner(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("encoder_module: conformer", "encoder_module: branchformer"),
        ("sample_rate: 16000", "sample_rate: 8000"),
        ("    normalize: !ref <normalizer>\n", ""),
        ("modules:", "modules: ["),
    ],
)
def test_load_encoder_rejects_unsupported_speechbrain_model(tmp_path, old, new):
    replace_in_file(save_stub_checkpoint("loquacious", tmp_path) / "hyperparams.yaml", old, new)
    with pytest.raises(UserError, match="does not describe a SpeechBrain Conformer"):
        load_runner(tmp_path)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"att_context_size": [70, 13]}, r"encoder\.att_context_size = \[70, 13\]"),
        ({"subsampling": "striding"}, r"encoder\.subsampling = 'striding'"),
        ({"use_bias": False}, "does not define"),
        ({"n_layers": 2}, "does not define"),
        ({"conv_kernel_size": 31}, "would be uninitialized"),
    ],
)
def test_load_encoder_rejects_unsupported_nemo_model(tmp_path, overrides, message):
    save_archive(tmp_path / "model.nemo", bias=True, **overrides)
    with pytest.raises(UserError, match=message):
        load_runner(tmp_path)


def test_load_encoder_rejects_multiple_archives(tmp_path):
    save_archive(save_stub_checkpoint("nemo-parakeet", tmp_path) / "another.nemo", bias=True)
    with pytest.raises(UserError, match=r"several \.nemo files"):
        load_runner(tmp_path)


@pytest.mark.parametrize(
    ("family", "package"),
    [("granite", "torchaudio"), ("decoar2", "torchaudio"), ("loquacious", "speechbrain")],
)
def test_load_encoder_names_missing_optional_package(tmp_path, monkeypatch, family, package):
    save_stub_checkpoint(family, tmp_path)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(UserError, match=f"pip install {package}"):
        load_runner(tmp_path)


@pytest.mark.integration
def test_registry_imports_no_model_or_optional_package():
    slow_imports = {"speechbrain", "torchaudio", "transformers.modeling_utils"}
    script = f"import sys, phonoprobe.encoders.registry; print({slow_imports} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_load_encoder_reports_invalid_feature_extractor(tmp_path):
    (save_stub_checkpoint("hubert", tmp_path) / "preprocessor_config.json").write_text("{")
    with pytest.raises(UserError, match=r"feature extractor .* \(JSONDecodeError"):
        load_runner(tmp_path)
