"""Properties of every encoder family, tested through its adapter on a stub checkpoint."""

import io
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from phonoprobe.encoders.base import MAX_SAMPLE_COUNT, MIN_SAMPLE_COUNT
from phonoprobe.encoders.checkpoint import find_checkpoint
from phonoprobe.encoders.inference import BATCH_SECONDS, EncoderRunner
from phonoprobe.encoders.registry import (
    ADAPTERS,
    detect_family,
    get_encoder_shape,
    get_training_objective,
    load_encoder,
)
from phonoprobe.errors import UserError
from tests.encoders.stub_checkpoints import FAMILIES, SELF_SUPERVISED, STUB_WRITERS
from tests.encoders.stub_weights import WAVEFORM


@pytest.fixture(scope="module")
def stub_checkpoints(tmp_path_factory):
    stubs = {}
    for name in FAMILIES:
        directory = tmp_path_factory.mktemp("stub checkpoint é")
        reference, checkpoint = STUB_WRITERS[name](directory), find_checkpoint(str(directory))
        stubs[name] = SimpleNamespace(
            name=name, directory=directory, reference=reference, checkpoint=checkpoint
        )
    return stubs


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, stub_checkpoints):
    stub = stub_checkpoints[request.param]
    stub.runner = EncoderRunner(load_encoder(stub.checkpoint), "float32")
    return stub


def generate_noise(sample_count, std=0.1):
    return np.random.default_rng(sample_count).normal(0, std, sample_count).astype(np.float32)


def test_stub_checkpoints_cover_every_adapter(stub_checkpoints):
    assert {detect_family(stub.checkpoint) for stub in stub_checkpoints.values()} == ADAPTERS.keys()


def test_runner_matches_reference_states_before_final_norm(family):
    states, expected = family.runner(WAVEFORM), family.reference.compute_states()
    blocks = family.runner.encoder.model.get_submodule(family.runner.encoder.blocks_path)
    assert len(states) == len(expected) == len(blocks) + 1
    if family.reference.final_norm is not None:
        normalized = family.reference.final_norm(torch.tensor(states[-1])).numpy()
        assert np.abs(normalized - states[-1]).max() > 0.1
        states[-1] = normalized
    for state, reference_state in zip(states, expected, strict=True):
        if reference_state is not None:
            np.testing.assert_allclose(state, reference_state[0, : len(state)], atol=2e-4)


def test_registry_reports_shape_and_objective_without_weights(family):
    states, shape = family.runner(WAVEFORM), get_encoder_shape(family.checkpoint)
    if family.name in ("nemo-parakeet", "nemo-canary", "decoar2"):
        assert shape is None
    else:
        assert shape == (len(states), states[0].shape[1], family.runner.encoder.stride)
    assert (get_training_objective(family.checkpoint) == "self-supervised") == (
        family.name in SELF_SUPERVISED
    )


def test_count_frames_matches_model_and_covers_audio(family):
    encoder = family.runner.encoder
    edges = [2560 + offset + step for offset in (0, 80, 160, 400) for step in (-1, 0)]
    for sample_count in (MIN_SAMPLE_COUNT, 1600, *edges, 16_000, MAX_SAMPLE_COUNT):
        states, frames = (
            family.runner(generate_noise(sample_count)),
            encoder.count_frames(sample_count),
        )
        assert {len(state) for state in states} == {frames}
        assert np.isfinite(states).all()
        last_center = encoder.first_frame_center + (frames - 1) * encoder.stride
        assert (
            0 <= sample_count - last_center <= encoder.stride + max(200, encoder.first_frame_center)
        )


@pytest.mark.integration
@pytest.mark.parametrize("has_avx512", [False, True])
def test_optimize_model_preserves_states_at_any_length(family, has_avx512, monkeypatch):
    monkeypatch.setattr("phonoprobe.encoders.optimized.attention.HAS_AVX512", has_avx512)
    unoptimized = EncoderRunner(
        replace(load_encoder(family.checkpoint), optimize_model=lambda *_: None), "float32"
    )
    chunk, block = 48 * 320, 128 * 320  # the chunk sizes of the front end and the FFT
    for sample_count in (
        MIN_SAMPLE_COUNT,
        chunk + 399,
        chunk + 400,
        block + 79,
        block + 80,
        MAX_SAMPLE_COUNT,
    ):
        waveform = generate_noise(sample_count) + 0.05
        for state, expected in zip(family.runner(waveform), unoptimized(waveform), strict=True):
            np.testing.assert_allclose(state, expected, atol=2e-4)


def test_first_frame_center_matches_impulse_response(family):
    encoder = load_encoder(family.checkpoint)
    for name, weight in encoder.model.named_parameters():
        if "pos_conv" in name and name.endswith("original0"):
            weight.data.zero_()  # it mixes neighboring frames
        elif weight.dim() > 2 and "pos_conv" not in name:  # asymmetric kernels shift in time
            weight.data = (weight + weight.flip(list(range(2, weight.dim())))).data / 2
    runner, stride = EncoderRunner(encoder, "float32"), encoder.stride
    frames, phases = 6 + 7 * np.arange(32), np.tile(np.arange(-7.5, 8) / 16, 2)
    impulses = np.rint(encoder.first_frame_center + (frames + phases) * stride).astype(int)
    # Each waveform has actual of the impulses, so that both have the same normalization statistics.
    waveforms = np.tile(generate_noise(230 * stride, 0.002), (2, 1))
    waveforms[np.arange(32) // 16, impulses] = 0.5
    change = ((runner(waveforms[0])[0] - runner(waveforms[1])[0]) ** 2).sum(axis=1)
    offsets = np.arange(-3, 4)
    responses = change[frames[:, None] + offsets]
    assert (offsets[responses.argmax(axis=1)][np.abs(phases) < 0.1] == 0).all()
    delays = (responses @ offsets / responses.sum(axis=1) - phases) * stride
    assert np.abs(delays).max() < max(stride, 400) / 2  # 25 ms windows overlap at 20 ms
    assert abs(delays.mean()) < stride / 16


def test_runner_is_independent_of_call_order_and_thread(family):
    waveforms = [generate_noise(sample_count) for sample_count in (3000, 12_000, 5000, 3000)]
    sequential = [family.runner(waveform) for waveform in waveforms]
    with ThreadPoolExecutor(2) as pool:
        concurrent = list(pool.map(family.runner, reversed(waveforms)))
    for actual, expected in zip(reversed(concurrent), sequential, strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.integration
@pytest.mark.filterwarnings("ignore:Support for mismatched key_padding_mask")
@pytest.mark.parametrize("lengths", [(MIN_SAMPLE_COUNT, 16_000, 9001), (MAX_SAMPLE_COUNT, 40_000)])
def test_runner_ignores_batch_padding(family, monkeypatch, lengths):
    runner, waveforms = (
        family.runner,
        [generate_noise(sample_count) + 0.05 for sample_count in lengths],
    )
    monkeypatch.setitem(BATCH_SECONDS, runner.device, 0)
    unbatched = iter([runner(waveform) for waveform in waveforms])
    monkeypatch.setitem(BATCH_SECONDS, runner.device, 2 * MAX_SAMPLE_COUNT // 16_000)
    batches = runner.create_batches(waveforms)
    assert (len(batches) < len(waveforms)) == (runner.encoder.padding != "unsupported")
    for batch in batches:
        states = torch.stack(runner.compute_states(batch)).cpu()
        for row, frames in enumerate(batch.frame_counts):
            np.testing.assert_allclose(states[:, row, :frames], next(unbatched), atol=2e-4)


def test_runner_supports_bfloat16_and_defaults_to_it_only_where_measured(family):
    encoder = load_encoder(family.checkpoint)
    measured = ("whisper", "wav2vec2", "wav2vec2-conformer", "parakeet_ctc")
    assert detect_family(family.checkpoint) in measured or not encoder.supports_bfloat16
    for actual, expected in zip(
        EncoderRunner(encoder, "bfloat16")(WAVEFORM), family.runner(WAVEFORM), strict=True
    ):
        assert actual.dtype == np.float32
        assert 0 < np.linalg.norm(actual - expected) < 0.1 * np.linalg.norm(expected)


def _remove_one_weight(tensors):
    """Delete a matrix of the second block."""
    state_dict = tensors.get("model", tensors)
    for name, tensor in state_dict.items():
        if (
            "encoder" in name
            and ("layers.1." in name or "encoders.1." in name)
            and tensor.dim() > 1
        ):
            del state_dict[name]
            break
    return tensors


def _list_weight_files(directory):
    suffixes = (".safetensors", ".bin", ".pt", ".nemo")
    return [
        path for path in directory.iterdir() if path.suffix in suffixes or path.name == "asr.ckpt"
    ]


def test_load_encoder_rejects_missing_weight(family, tmp_path):
    shutil.copytree(family.directory, tmp_path, dirs_exist_ok=True)
    for path in _list_weight_files(tmp_path):
        source = family.directory / path.name
        if path.suffix == ".safetensors":
            save_file(_remove_one_weight(load_file(source)), path)
        elif path.suffix == ".nemo":
            with tarfile.open(source) as old, tarfile.open(path, "w") as new:
                config, weights = old.getmembers()
                new.addfile(config, old.extractfile(config))
                torch.save(
                    _remove_one_weight(torch.load(old.extractfile(weights))), buffer := io.BytesIO()
                )
                weights.size = buffer.tell()
                new.addfile(weights, io.BytesIO(buffer.getvalue()))
        else:
            torch.save(_remove_one_weight(torch.load(source, weights_only=False)), path)
    with pytest.raises(UserError, match=r"lacks \d of its encoder's weights.*uninitialized"):
        load_encoder(find_checkpoint(str(tmp_path)))


@pytest.mark.parametrize("corruption", ["truncated", "missing"])
def test_load_encoder_rejects_corrupt_or_missing_file(family, tmp_path, corruption):
    shutil.copytree(family.directory, tmp_path, dirs_exist_ok=True)
    for path in _list_weight_files(tmp_path):
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        if corruption == "missing":
            path.unlink()
    with pytest.raises(UserError, match=r"(Download or save|Pass the directory|Choose one)[^\n]*$"):
        load_encoder(find_checkpoint(str(tmp_path)))
