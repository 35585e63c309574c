"""Complete training runs of stub encoders, from the warm-up to the checkpoint."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from phonoprobe.audio import read_audio
from phonoprobe.encoders.checkpoint import compute_directory_checksum, find_checkpoint
from phonoprobe.encoders.decoder import load_decoder
from phonoprobe.encoders.inference import EncoderRunner
from phonoprobe.encoders.registry import detect_family, get_training_objective, load_encoder
from phonoprobe.errors import UserError
from phonoprobe.finetuning import warm_up
from phonoprobe.finetuning.backbone import Backbone
from phonoprobe.finetuning.joint import finetune_encoder
from phonoprobe.finetuning.progress import MetricAccumulator
from phonoprobe.finetuning.trainer import Trainer
from phonoprobe.io.tables import read_parquets
from tests.finetuning.tone_corpus import (
    JOINT,
    LOSS_WEIGHTS,
    SETTINGS,
    WARM_UP,
    create_warmed_up_plan,
)

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def plan(corpus, tmp_path_factory):
    directory = tmp_path_factory.mktemp("warm")
    return create_warmed_up_plan(
        "wav2vec2", corpus.utterances, directory, ("det-dat", "ctc-reseeded")
    )


@pytest.fixture(scope="module")
def uninterrupted_run(plan, corpus, tmp_path_factory):
    """The tables and the output directory of an uninterrupted run of `plan`."""
    output_directory = tmp_path_factory.mktemp("run") / "out"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PHONOPROBE_WORKERS", "1")
        return finetune_encoder(plan, corpus.phones, output_directory), output_directory


def replace_joint_schedule(plan, **changes):
    return replace(
        plan, schedule=plan.schedule.model_copy(update={"joint": JOINT.model_copy(update=changes)})
    )


def record_steps(monkeypatch, interrupt_at=None):
    """Return a list that records each step index. Interrupt step `interrupt_at` once."""
    steps, fit_batch = [], Trainer.fit_batch

    def record_step(self, step):
        if step == interrupt_at and interrupt_at not in steps:
            steps.append(step)
            raise KeyboardInterrupt
        steps.append(step)
        return fit_batch(self, step)

    monkeypatch.setattr(Trainer, "fit_batch", record_step)
    return steps


@pytest.mark.parametrize("family", ["xlsr", "wavlm-large", "decoar2", "whisper"])
def test_checkpoint_loads_with_trained_weights(family, corpus, tmp_path, monkeypatch):
    plan = replace_joint_schedule(
        create_warmed_up_plan(family, corpus.utterances, tmp_path), steps=1
    )
    trainers, run = [], Trainer.run_phase
    monkeypatch.setattr(
        Trainer, "run_phase", lambda self, *a: trainers.append(self) or run(self, *a)
    )
    schedule = finetune_encoder(plan, corpus.phones, tmp_path / "out")["schedule"].iloc[0]
    base, saved = find_checkpoint(plan.entry.model), find_checkpoint(str(tmp_path / "out"))
    assert {"config.json", "model.safetensors"} <= set(saved.files)
    assert (detect_family(saved), get_training_objective(saved)) == (
        detect_family(base),
        "recognition",
    )
    assert (schedule.start, schedule.reinitialised_blocks) == (
        get_training_objective(base),
        2 * (family == "xlsr"),
    )
    assert load_decoder(base, "cpu") is None

    objective, example = trainers[0].objective.eval(), trainers[0].examples[0]
    old, new = (
        EncoderRunner(load_encoder(c), "float32")(read_audio(example.audio))[-1]
        for c in (base, saved)
    )
    np.testing.assert_allclose(new, objective.source(example)["decoder"].detach(), atol=2e-3)
    assert np.abs(new - old).max() > 0.02
    for name, tensor in load_file(tmp_path / "out/decoder.safetensors").items():
        assert torch.equal(tensor, objective.heads["decoder"].state_dict()[name])


def test_warm_up_trains_heads_with_frozen_encoder(corpus, tmp_path, monkeypatch):
    backbones = []
    monkeypatch.setattr(
        warm_up, "Backbone", lambda *a, **k: backbones.append(Backbone(*a, **k)) or backbones[-1]
    )
    phase = WARM_UP.model_copy(update={"steps": 60, "validate_every": 20})
    plan = create_warmed_up_plan("wav2vec2", corpus.utterances, tmp_path, phase=phase)
    base = find_checkpoint(plan.entry.model)
    initial_weights = Backbone(base, SETTINGS, False).state_dict()
    assert all(
        torch.equal(tensor, initial_weights[name])
        for name, tensor in backbones[0].state_dict().items()
    )
    tables = read_parquets(plan.warm_up_directory)
    best_metrics = tables["kept"].iloc[0]
    assert best_metrics.validation_loss == tables["curve"].validation_loss.min() < 1
    assert best_metrics.enhancing_accuracy == best_metrics.adversarial_accuracy == 1

    output_directory = tmp_path / "out"
    curve = finetune_encoder(
        replace_joint_schedule(plan, encoder_rate=1e-9, head_rate=1e-9),
        corpus.phones,
        output_directory,
    )["curve"]
    assert list(curve.query("phase == 'joint'").validation_loss) == pytest.approx(
        [best_metrics.validation_loss] * 3, rel=0.05
    )
    checkpoint = find_checkpoint(str(output_directory))
    state = EncoderRunner(load_encoder(checkpoint), "float32")(
        read_audio(corpus.utterances.audio[0])
    )[-1]
    assert load_decoder(checkpoint, "cpu")(torch.tensor(state)) == "abc"


def test_warm_up_stops_when_no_validation_loss_improves(corpus, tmp_path, monkeypatch):
    means = MetricAccumulator.compute_means
    monkeypatch.setattr(
        MetricAccumulator, "compute_means", lambda self: dict.fromkeys(means(self), 1.0)
    )
    plan = create_warmed_up_plan(
        "wav2vec2", corpus.utterances, tmp_path, phase=WARM_UP.model_copy(update={"steps": 99})
    )
    tables = read_parquets(plan.warm_up_directory)
    assert list(tables["curve"].step) == [2, 4, 6]
    assert tables["kept"].converged.item()


def test_finetune_encoder_freezes_only_front_end(plan, uninterrupted_run):
    before, after = (
        load_encoder(find_checkpoint(str(directory))).model.state_dict()
        for directory in (plan.entry.model, uninterrupted_run[1])
    )
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert not any(name.startswith("feature_extractor") for name in changed)
    assert {f"encoder.layers.{k}.attention.q_proj.weight" for k in range(3)} <= changed


def test_runs_with_same_seed_share_batches_and_initial_heads(plan, corpus, tmp_path, monkeypatch):
    batches, forward = [], Backbone.forward
    monkeypatch.setattr(
        Backbone, "forward", lambda s, e: batches[-1].append(e.utterance) or forward(s, e)
    )
    initial_losses, checksums = [], set()
    for run, weights in LOSS_WEIGHTS.items():
        batches.append([])
        curve = finetune_encoder(
            replace(plan, run=run, weights=weights), corpus.phones, tmp_path / run
        )["curve"]
        initial_losses.append(curve.query("phase == 'joint'").validation_loss.iloc[0])
        checksums.add(compute_directory_checksum(tmp_path / run))
    for ctc, reseeded, det_dat, contrastive in (batches, initial_losses):
        assert ctc == det_dat == contrastive != reseeded
    assert len(checksums) == 4


def test_finetune_encoder_resumes_to_identical_result(
    plan, uninterrupted_run, corpus, tmp_path, monkeypatch
):
    steps = record_steps(monkeypatch, interrupt_at=3)
    with pytest.raises(KeyboardInterrupt):
        finetune_encoder(plan, corpus.phones, tmp_path / "out")
    (saved,) = tmp_path.glob(".out.partial/*/checkpoints/*")
    incomplete = saved.with_name("CKPT+unfinished")
    incomplete.mkdir()
    (incomplete / "CKPT.yaml").write_text("end-of-epoch: true\nunixtime: 99999999999.0\n")
    tables = finetune_encoder(plan, corpus.phones, tmp_path / "out")
    assert steps == [0, 1, 2, 3, 2, 3]
    assert compute_directory_checksum(tmp_path / "out") == compute_directory_checksum(
        uninterrupted_run[1]
    )
    pd.testing.assert_frame_equal(tables["curve"], uninterrupted_run[0]["curve"])
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_finetune_encoder_restarts_after_settings_change(plan, corpus, tmp_path, monkeypatch):
    steps = record_steps(monkeypatch, interrupt_at=3)
    with pytest.raises(KeyboardInterrupt):
        finetune_encoder(plan, corpus.phones, tmp_path / "out")
    finetune_encoder(
        replace_joint_schedule(plan, encoder_rate=0.002), corpus.phones, tmp_path / "out"
    )
    assert steps == [0, 1, 2, 3] * 2


def test_finetune_encoder_runs_in_two_processes(plan, uninterrupted_run, corpus, tmp_path):
    tables = finetune_encoder(
        replace_joint_schedule(plan, processes=2), corpus.phones, tmp_path / "out"
    )
    assert tables["schedule"].processes.item() == 2
    assert (
        tables["schedule"].hours_heard.item() == uninterrupted_run[0]["schedule"].hours_heard.item()
    )
    losses = tables["curve"].query("phase == 'joint'").validation_loss
    assert losses.iloc[-1] < losses.iloc[0]
    assert load_decoder(find_checkpoint(str(tmp_path / "out")), "cpu")


def test_mixed_precision_trains_float32_weights(plan, uninterrupted_run, corpus, tmp_path):
    mixed = replace(plan, settings=SETTINGS.model_copy(update={"precision": "bfloat16"}))
    losses = finetune_encoder(mixed, corpus.phones, tmp_path / "out")["curve"].validation_loss
    exact = uninterrupted_run[0]["curve"].validation_loss
    assert losses.iloc[-1] != exact.iloc[-1] == pytest.approx(losses.iloc[-1], rel=0.1)
    assert {t.dtype for t in load_file(tmp_path / "out/model.safetensors").values()} == {
        torch.float32
    }


def inject_nonfinite_states(monkeypatch, calls):
    """Return NaN states from the training-mode forward passes whose index is in `calls`."""
    affected_utterances, count, forward = [], iter(range(99)), Backbone.forward

    def forward_with_nan(self, example):
        states = forward(self, example)
        if self.training and next(count) in calls:
            affected_utterances.append(example.utterance)
            return {head: state * torch.nan for head, state in states.items()}
        return states

    monkeypatch.setattr(Backbone, "forward", forward_with_nan)
    return affected_utterances


def test_finetune_encoder_skips_and_reports_unusable_utterances(corpus, tmp_path, monkeypatch):
    invalid = corpus.utterances.iloc[:3].assign(
        utterance=list("xyz"), text=[" ... ", "a" * 7, "in 1984"]
    )
    plan = create_warmed_up_plan(
        "wav2vec2", pd.concat([corpus.utterances, invalid], ignore_index=True), tmp_path
    )
    affected_utterances = inject_nonfinite_states(monkeypatch, {2})
    tables = finetune_encoder(plan, corpus.phones, tmp_path / "out")
    reasons = tables["skipped"].set_index("utterance").reason
    assert list(reasons[["x", "y", "z", *affected_utterances]]) == [
        "empty transcript", "transcript too long for its audio", "transcript holds digits or signs",
        "non-finite loss",
    ]  # fmt: skip
    assert tables["schedule"][["utterances", "steps_skipped"]].to_numpy().tolist() == [[6, 1]]
    assert all(t.isfinite().all() for t in load_file(tmp_path / "out/model.safetensors").values())
    assert tables["curve"].ctc_loss.tail(2).notna().all()


def test_finetune_encoder_raises_on_divergence_without_checkpoint(
    plan, corpus, tmp_path, monkeypatch
):
    inject_nonfinite_states(monkeypatch, range(99))
    with pytest.raises(UserError, match="not finite in 2 of the last 2 steps"):
        finetune_encoder(plan, corpus.phones, tmp_path / "out")
    assert not (tmp_path / "out").exists()
