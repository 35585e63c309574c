"""Checkpoints as training tools save them: PEFT adapters, wrapped keys, no preprocessor file."""

import json
import shutil

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from phonoprobe.audio import read_audio
from phonoprobe.encoders.checkpoint import find_checkpoint
from phonoprobe.errors import UserError
from tests.embeddings.test_extraction import create_corpus
from tests.embeddings.test_hypotheses import ENGLISH, decode_corpus
from tests.encoders.stub_checkpoints import save_stub_checkpoint
from tests.encoders.stub_recognizers import (
    save_ctc_recognizer,
    save_whisper_recognizer,
    transcribe_with_transformers,
)
from tests.encoders.stub_weights import WAVEFORM, create_random_weight
from tests.encoders.test_loading import load_runner

TARGETS = ["q_proj", "v_proj"]


def compute_states(directory):
    return np.array(load_runner(directory)(WAVEFORM))


def create_peft_model(base, config=None):
    """Wrap the checkpoint in `base`, and randomize every trainable weight."""
    torch.manual_seed(0)
    class_name = json.loads((base / "config.json").read_text())["architectures"][0]
    model = getattr(transformers, class_name).from_pretrained(base)
    model = peft.get_peft_model(model, config or peft.LoraConfig(r=4, target_modules=TARGETS))
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            parameter.data += 0.3 * create_random_weight(name, parameter.shape)
    return model.eval()


def save_merged(model, base, directory):
    shutil.copytree(base, directory, ignore=shutil.ignore_patterns("model*", "adapter*"))
    model.merge_and_unload().save_pretrained(directory)
    return directory


def assert_matches_merged(directory, model, base):
    actual = compute_states(directory)
    expected = compute_states(save_merged(model, base, base.with_name("merged")))
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    return expected


@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("whisper", peft.LoraConfig(target_modules="all-linear", use_dora=True, lora_alpha=32)),
        ("whisper", peft.LoraConfig(target_modules=r".*encoder.*(conv1|fc2)", use_rslora=True)),
        ("whisper", peft.AdaLoraConfig(target_modules=TARGETS, total_step=10)),
        ("whisper", peft.LoraConfig(target_modules=TARGETS, init_lora_weights="pissa")),
        ("wav2vec2", peft.LoraConfig(target_modules=TARGETS, bias="all")),
        ("wav2vec2", peft.LoraConfig(target_modules=TARGETS, rank_pattern={"q_proj": 2})),
        ("wav2vec2", peft.LoraConfig(target_modules=TARGETS, modules_to_save=["final_layer_norm"])),
        ("wav2vec2", peft.IA3Config(target_modules=TARGETS, feedforward_modules=[])),
        ("parakeet-ctc", peft.LoraConfig(target_modules=TARGETS, layers_to_transform=[1])),
        ("granite", peft.LoraConfig(target_modules=["to_kv", "q_proj"])),
    ],
)  # fmt: skip
def test_adapter_alone_matches_merged_model(tmp_path, family, config):
    base = save_stub_checkpoint(family, tmp_path / "base")
    model = create_peft_model(base, config)
    model.save_pretrained(tmp_path / "adapter", safe_serialization=family != "wav2vec2")
    expected = assert_matches_merged(tmp_path / "adapter", model, base)
    assert np.abs(expected - compute_states(base)).max() > 0.01


def test_pruned_adalora_adapter_matches_peft(tmp_path):
    base = save_stub_checkpoint("whisper", tmp_path / "base")
    model = create_peft_model(
        base, peft.AdaLoraConfig(target_modules=TARGETS, init_r=3, total_step=9)
    )
    names = [name for name, _ in model.base_model.model.named_parameters() if "lora_E" in name]
    model.peft_config["default"].rank_pattern = {name: [True, False, True] for name in names}
    model.save_pretrained(tmp_path / "adapter")
    reloaded = transformers.WhisperForConditionalGeneration.from_pretrained(base)
    reloaded = peft.PeftModel.from_pretrained(reloaded, tmp_path / "adapter")
    assert_matches_merged(tmp_path / "adapter", reloaded, base)


@pytest.mark.parametrize("layout", ["base", "copy of base", "merged", "state dict"])
def test_adapter_beside_weights_is_applied_once(tmp_path, layout):
    base = save_stub_checkpoint("whisper", tmp_path / "base")
    model, directory = create_peft_model(base), base if layout == "base" else tmp_path / "model"
    if layout == "merged":
        save_merged(create_peft_model(base), base, directory)
    elif layout != "base":
        shutil.copytree(base, directory)
    model.save_pretrained(directory)
    if layout == "state dict":
        for path in directory.glob("*.safetensors"):
            path.unlink()
        torch.save(model.state_dict(), directory / "pytorch_model.bin")
    assert_matches_merged(directory, model, base)


@pytest.mark.parametrize("family", ["whisper", "wav2vec2"])
def test_adapter_applies_to_recognition_head(tmp_path, family):
    if family == "whisper":
        base, options = save_whisper_recognizer(tmp_path / "base"), {"language": "en"}
        config = peft.LoraConfig(target_modules=[*TARGETS, "proj_out", "embed_tokens"])
    else:
        base, options = save_ctc_recognizer(family, tmp_path / "base"), {}
        config = peft.LoraConfig(target_modules=TARGETS, modules_to_save=["lm_head"])
    model = create_peft_model(base, config)
    model.save_pretrained(tmp_path / "adapter")
    utterances, phones = create_corpus(tmp_path, [2.0])
    expected, unadapted = (
        transcribe_with_transformers(directory, map(read_audio, utterances.audio), **options)
        for directory in (save_merged(model, base, tmp_path / "merged"), base)
    )
    utterances["text"] = ENGLISH
    assert decode_corpus(utterances, phones, tmp_path / "out", tmp_path / "adapter") == expected
    assert expected != unadapted


def test_adapter_revision_covers_base_weights(tmp_path):
    base = save_stub_checkpoint("wav2vec2", tmp_path / "base")
    create_peft_model(base).save_pretrained(tmp_path / "adapter")
    revision = find_checkpoint(str(tmp_path / "adapter")).revision
    save_stub_checkpoint("hubert", base)
    assert find_checkpoint(str(tmp_path / "adapter")).revision != revision


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"base_model_name_or_path": None}, "base model cannot be loaded"),
        ({"r": 2}, "cannot be merged"),
        ({"target_modules": ["q_proj"]}, "cannot be merged"),
        ({"peft_type": "PREFIX_TUNING"}, "peft_type is PREFIX_TUNING"),
    ],
)
def test_load_encoder_rejects_invalid_adapter(tmp_path, settings, message):
    base = save_stub_checkpoint("wav2vec2", tmp_path / "base")
    create_peft_model(base).save_pretrained(tmp_path / "adapter")
    path = tmp_path / "adapter" / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    with pytest.raises(UserError, match=message):
        compute_states(path.parent)


def test_load_encoder_rejects_adapter_weights_without_configuration(tmp_path):
    base = save_stub_checkpoint("wav2vec2", tmp_path)
    save_file(create_peft_model(base).state_dict(), base / "model.safetensors")
    with pytest.raises(UserError, match="unmerged adapter weights"):
        compute_states(base)


@pytest.mark.parametrize("family", ["whisper", "wav2vec2", "parakeet-ctc"])
@pytest.mark.parametrize(
    ("prefix", "file_name"),
    [
        ("module._orig_mod.", "model.safetensors"),
        ("base_model.model.", "pytorch_model.bin"),
        ("encoder.", "epoch=3.ckpt"),
    ],
)
def test_load_encoder_removes_wrapper_prefixes(tmp_path, family, prefix, file_name):
    expected = compute_states(save_stub_checkpoint(family, tmp_path))
    path = tmp_path / "model.safetensors"
    tensors = {prefix + key: tensor.clone() for key, tensor in load_file(path).items()}
    path.unlink()
    content = {"state_dict": tensors, "epoch": 3} if file_name.endswith(".ckpt") else tensors
    (save_file if file_name == path.name else torch.save)(content, tmp_path / file_name)
    np.testing.assert_array_equal(compute_states(tmp_path), expected)


def test_load_encoder_rejects_several_encoders(tmp_path):
    path = save_stub_checkpoint("wav2vec2", tmp_path) / "model.safetensors"
    items = load_file(path).items()
    save_file({p + k: v.clone() for p in ("student.", "teacher.") for k, v in items}, path)
    with pytest.raises(UserError, match="several encoders"):
        compute_states(tmp_path)


@pytest.mark.parametrize(
    "family", ["whisper", "whisper-128-mel", "parakeet-ctc", "w2v-bert", "granite", "phi4"]
)
def test_load_encoder_derives_preprocessor_from_config(tmp_path, family):
    expected = compute_states(save_stub_checkpoint(family, tmp_path))
    (tmp_path / "preprocessor_config.json").unlink()
    np.testing.assert_array_equal(compute_states(tmp_path), expected)


def test_load_encoder_reads_preprocessor_of_trainer_output_directory(tmp_path):
    directory = save_stub_checkpoint("wavlm-large", tmp_path / "checkpoint-500")
    expected = compute_states(directory)
    shutil.move(directory / "preprocessor_config.json", tmp_path)
    np.testing.assert_array_equal(compute_states(directory), expected)
