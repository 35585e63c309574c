"""The second phase: train the encoder together with its warmed-up heads, and save a checkpoint."""

import logging
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd
from safetensors.torch import load_file
from speechbrain.utils.distributed import if_main_process

from phonoprobe.config.profile import EncoderEntry, Run
from phonoprobe.encoders.checkpoint import Checkpoint, compute_directory_checksum, find_checkpoint
from phonoprobe.encoders.registry import get_training_objective
from phonoprobe.execution.checkpointing import open_checkpoint_directory
from phonoprobe.finetuning.backbone import Backbone
from phonoprobe.finetuning.examples import create_examples, get_batch
from phonoprobe.finetuning.hardware import run_in_process_group, select_training_precision
from phonoprobe.finetuning.heads import create_heads
from phonoprobe.finetuning.objective import Objective
from phonoprobe.finetuning.progress import TrainingHistory
from phonoprobe.finetuning.schedule import Schedule
from phonoprobe.finetuning.trainable_families import save_checkpoint
from phonoprobe.finetuning.trainer import Trainer
from phonoprobe.finetuning.training_settings import LossWeights, TrainingSettings
from phonoprobe.finetuning.warm_up import HEADS_FILE_NAME, list_skipped_utterances
from phonoprobe.io.tables import Tables, concatenate_tables, read_parquets, write_parquets

logger = logging.getLogger(__name__)

CURVE_COLUMNS = [
    "round", "phase", "step", "ctc_loss", "enhancing_loss", "adversarial_loss", "contrastive_loss",
    "validation_loss", "validation_cer", "validation_enhancing_loss", "validation_adversarial_loss",
    "validation_contrastive_loss", "enhancing_accuracy", "adversarial_accuracy",
]  # fmt: skip


@dataclass(frozen=True)
class FinetuningPlan:
    """The inputs of one variant. `warm_up_directory` holds the output of `warm_up_heads`."""

    entry: EncoderEntry
    run: Run
    weights: LossWeights
    schedule: Schedule
    settings: TrainingSettings
    warm_up_directory: Path

    @property
    def seed(self) -> int:
        return self.settings.get_seed(self.run)


def finetune_encoder(plan: FinetuningPlan, phones: pd.DataFrame, output_directory: Path) -> Tables:
    """Write a checkpoint to `output_directory`, and return `curve`, `skipped` and `schedule`."""
    base = find_checkpoint(plan.entry.model, plan.entry.revision)
    precision = select_training_precision(plan.settings.precision)
    checksum = compute_directory_checksum(plan.warm_up_directory)
    inputs = (plan, phones, base.revision, checksum, precision)
    with open_checkpoint_directory(output_directory, *inputs) as directory:
        train = partial(_train_encoder, plan, base, phones, precision, directory)
        run_in_process_group(train, plan.schedule.joint.processes, directory)
        tables = read_parquets(directory / "tables")
        shutil.rmtree(output_directory, ignore_errors=True)
        (directory / "model").rename(output_directory)
    for reason, count in tables["skipped"].reason.value_counts().items():
        logger.warning("Skipped utterances (%s): %d", reason, count)
    return tables


def _train_encoder(
    plan: FinetuningPlan, base: Checkpoint, phones: pd.DataFrame, precision: str, directory: Path
) -> None:
    phase, settings = plan.schedule.joint, plan.settings
    rows = pd.read_parquet(plan.warm_up_directory / "utterances.parquet")
    backbone = Backbone(base, settings, phase.dropout)
    head_weights = load_file(plan.warm_up_directory / HEADS_FILE_NAME.format(seed=plan.seed))
    width = len(head_weights["decoder.norm.mean"])
    heads = create_heads(width, rows.speaker.max() + 1, plan.schedule.warm_up, settings)
    heads.load_state_dict(head_weights)
    objective = Objective(backbone, heads, plan.weights, settings.temperature)
    trainer = Trainer(objective, phase, settings, plan.seed, precision, directory / "checkpoints")
    training = create_examples(rows[~rows.validation], phones)
    history = trainer.run_phase(training, create_examples(rows[rows.validation], phones))
    if if_main_process():
        save_checkpoint(base, backbone.model, heads["decoder"], directory / "model")
        tables, block_count = _build_run_tables(plan, history), backbone.head_layers["decoder"]
        tables["schedule"] = tables["schedule"].assign(
            blocks=block_count,
            **{f"{loss}_layer": k for loss, k in settings.get_loss_layers(block_count).items()},
            start=get_training_objective(base),
            reinitialised_blocks=backbone.reinitialized_count,
            precision=precision,
        )
        write_parquets(tables, directory / "tables")


def _build_run_tables(plan: FinetuningPlan, history: TrainingHistory) -> Tables:
    """Combine the joint phase's `history` with the warm-up tables of the same seed."""
    warm_up, phase, seed = read_parquets(plan.warm_up_directory), plan.schedule.joint, plan.seed
    warm_up_curve, best_metrics, warm_up_skipped = (
        table[table.seed.fillna(seed) == seed] if "seed" in table else table
        for table in (warm_up["curve"], warm_up["kept"], warm_up["skipped"])
    )
    rows = warm_up["utterances"]
    examples = create_examples(rows[~rows.validation])
    joint_curve = pd.concat([best_metrics.assign(step=0), pd.DataFrame(history.rows)])
    curve = pd.concat([warm_up_curve.assign(phase="warm-up"), joint_curve.assign(phase="joint")])
    curve["round"] = range(1, len(curve) + 1)
    applied_steps = sorted(set(range(phase.steps)) - set(history.skipped_steps))
    batches = (get_batch(examples, phase.batch, seed, step) for step in applied_steps)
    schedule = {
        "speakers": rows.speaker.nunique(),
        "utterances": len(examples),
        "hours": sum(example.end - example.start for example in examples) / 3600,
        "validation_utterances": rows.validation.sum(),
        "warm_up_steps": warm_up_curve.step.max(),
        "warm_up_converged": best_metrics.converged.item(),
        "steps": phase.steps,
        "steps_skipped": len(history.skipped_steps),
        "batch": phase.batch,
        "hours_heard": sum(item.end - item.start for batch in batches for item in batch) / 3600,
        "encoder_rate": phase.encoder_rate,
        **{f"{loss}_weight": weight for loss, weight in plan.weights},
        "seed": seed,
        "processes": phase.processes,
    }
    skipped = list_skipped_utterances(examples, phase.batch, seed, history.skipped_steps, "joint")
    return concatenate_tables([
        {"curve": curve.reindex(columns=CURVE_COLUMNS)},
        {"skipped": warm_up_skipped[skipped.columns]},
        {"skipped": skipped, "schedule": pd.DataFrame([schedule])},
    ])  # fmt: skip
