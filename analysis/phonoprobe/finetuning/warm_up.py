"""The first phase: train the heads on the frozen encoder, once for all runs with the same seed."""

import copy
import logging
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from safetensors.torch import save_file

from phonoprobe.config.profile import EncoderEntry, Run
from phonoprobe.encoders.checkpoint import find_checkpoint
from phonoprobe.encoders.optimized.onednn import configure_memory
from phonoprobe.errors import UserError
from phonoprobe.execution.checkpointing import open_checkpoint_directory
from phonoprobe.finetuning.backbone import Backbone
from phonoprobe.finetuning.examples import (
    Example,
    create_examples,
    get_batch,
    screen_utterances,
    split_utterances,
)
from phonoprobe.finetuning.hardware import configure_process, select_training_precision
from phonoprobe.finetuning.heads import SPEAKER_HEADS, create_heads
from phonoprobe.finetuning.objective import Objective
from phonoprobe.finetuning.schedule import WarmUpSchedule
from phonoprobe.finetuning.state_cache import StateCache
from phonoprobe.finetuning.trainer import DIVERGENCE_HINT, Trainer
from phonoprobe.finetuning.training_settings import LossWeights, TrainingSettings
from phonoprobe.io.tables import Tables, concatenate_tables, write_parquets

logger = logging.getLogger(__name__)

# Head -> its validation columns. The first is the early-stopping criterion.
HEAD_COLUMNS = {"decoder": ["validation_loss", "validation_cer"]} | {
    head: [f"validation_{head}_loss", f"{head}_accuracy"] for head in SPEAKER_HEADS
}
HEADS_FILE_NAME = "heads-{seed}.safetensors"
NORMALIZATION_UTTERANCE_COUNT = 64


class WarmUpTrainer(Trainer):
    """Keeps each head's weights at its lowest validation loss, and stops when no head improves."""

    phase: WarmUpSchedule

    def on_fit_start(self) -> None:
        self.best_heads = copy.deepcopy(self.objective.heads)
        self.checkpointer.add_recoverable("best_heads", self.best_heads)
        super().on_fit_start()

    def on_validation_end(self) -> None:
        for head in HEAD_COLUMNS:
            if self.get_best_row(head) is self.history.rows[-1]:
                self.best_heads[head].load_state_dict(self.objective.heads[head].state_dict())
        if self.has_converged():
            self.epochs.limit = self.epochs.current

    def get_best_row(self, head: str) -> dict[str, Any]:
        """Return the history row with the lowest validation loss of `head`."""
        return min(self.history.rows, key=lambda row: row[HEAD_COLUMNS[head][0]])

    def has_converged(self) -> bool:
        """Return whether no head has improved in the last `phase.patience` validations."""
        recent_rows = self.history.rows[-self.phase.patience :]
        return not any(self.get_best_row(head) in recent_rows for head in HEAD_COLUMNS)


def warm_up_heads(
    utterances: pd.DataFrame,
    entry: EncoderEntry,
    runs: list[Run],
    phase: WarmUpSchedule,
    settings: TrainingSettings,
    output_directory: Path,
    staging_directory: Path | None = None,
) -> None:
    """Write the heads for each seed of `runs`, and `utterances`, `skipped`, `curve` and `kept`.

    With `staging_directory` they go there, and only checkpoints go beside `output_directory`.
    """
    destination = staging_directory or output_directory
    checkpoint = find_checkpoint(entry.model, entry.revision)
    backbone = Backbone(checkpoint, settings, dropout=False)
    precision = select_training_precision(settings.precision)
    screened = screen_utterances(utterances, backbone.encoder.count_frames)
    rows = split_utterances(screened, phase.validation_utterances, phase.utterances, settings.seed)
    skipped = screened.query("reason != ''")[["utterance", "reason"]].assign(phase="screening")
    inputs = (utterances, checkpoint.revision, phase, settings, precision)
    with open_checkpoint_directory(output_directory, *inputs) as directory:
        configure_memory()
        cache, examples = StateCache(directory / "states"), create_examples(rows[rows.warm_up])
        nonfinite = cache.compute_missing_states(backbone, examples, precision)
        rows = rows[~rows.utterance.isin(nonfinite)]
        if len(nonfinite) > rows.warm_up.sum() or rows[rows.warm_up].validation.nunique() < 2:
            raise UserError(f"The states of {entry.label} are not finite. {DIVERGENCE_HINT}")
        dropped = {"utterance": nonfinite, "reason": "non-finite states", "phase": "warm-up"}
        table_sets = [{"utterances": rows, "skipped": skipped}, {"skipped": pd.DataFrame(dropped)}]
        destination.mkdir(parents=True, exist_ok=True)
        configure_process()
        for seed in sorted(set(map(settings.get_seed, runs))):
            logger.info("Warming up the heads of %s, with seed %d", entry.label, seed)
            heads, tables = _train_heads(cache, rows, phase, settings, seed, directory / str(seed))
            heads_path = destination / HEADS_FILE_NAME.format(seed=seed)
            save_file(heads.cpu().state_dict(), heads_path)
            table_sets.append({name: table.assign(seed=seed) for name, table in tables.items()})
        write_parquets(concatenate_tables(table_sets), destination)


def list_skipped_utterances(
    examples: list[Example], batch_size: int, seed: int, skipped_steps: list[int], phase: str
) -> pd.DataFrame:
    """Return a row of the `skipped` table for each utterance in the batches of `skipped_steps`."""
    batches = (get_batch(examples, batch_size, seed, step) for step in skipped_steps)
    utterances = [example.utterance for batch in batches for example in batch]
    return pd.DataFrame({"utterance": utterances, "phase": phase, "reason": "non-finite loss"})


def _train_heads(
    cache: StateCache,
    rows: pd.DataFrame,
    phase: WarmUpSchedule,
    settings: TrainingSettings,
    seed: int,
    checkpoint_directory: Path,
) -> tuple[torch.nn.ModuleDict, Tables]:
    examples = create_examples(rows[rows.warm_up & ~rows.validation])
    sample = [cache(example) for example in examples[:NORMALIZATION_UTTERANCE_COUNT]]
    torch.manual_seed(seed)
    heads = create_heads(sample[0]["decoder"].shape[1], rows.speaker.max() + 1, phase, settings)
    for name in heads:
        norm: Any = heads[name].norm
        norm.fit_statistics(torch.cat([states[name] for states in sample]).float())
    objective = Objective(cache, heads, LossWeights(), settings.temperature)
    trainer = WarmUpTrainer(objective, phase, settings, seed, "float32", checkpoint_directory)
    history = trainer.run_phase(examples, create_examples(rows[rows.validation]))
    best_metrics = {
        column: trainer.get_best_row(head)[column]
        for head in heads
        for column in HEAD_COLUMNS[head]
    }
    skipped = list_skipped_utterances(examples, phase.batch, seed, history.skipped_steps, "warm-up")
    kept = pd.DataFrame([best_metrics | {"converged": trainer.has_converged()}])
    return trainer.best_heads, {
        "curve": pd.DataFrame(history.rows),
        "kept": kept,
        "skipped": skipped,
    }
