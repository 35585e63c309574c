"""The metrics of a training run, and the checkpoints from which an interrupted run resumes."""

import json
import shutil
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from speechbrain.utils import checkpoints
from speechbrain.utils.distributed import ddp_barrier, if_main_process

from phonoprobe.finetuning.objective import BatchMetrics

TEMPORARY_CHECKPOINT_NAME = "unfinished"


@checkpoints.register_checkpoint_hooks
@dataclass
class TrainingHistory:
    """One row of metrics per validation, and the zero-based indices of the skipped steps."""

    rows: list[dict[str, Any]] = field(default_factory=list)
    skipped_steps: list[int] = field(default_factory=list)

    @checkpoints.mark_as_saver
    def _save_state(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)))

    @checkpoints.mark_as_loader
    def _load_state(self, path: Path, end_of_epoch: bool) -> None:
        vars(self).update(json.loads(path.read_bytes()))


class MetricAccumulator:
    """Accumulates weighted means over batches and processes."""

    def __init__(self) -> None:
        self.totals: Counter[tuple[str, str]] = Counter()

    def add_metrics(self, metrics: BatchMetrics) -> None:
        for name, (mean, count) in metrics.items():
            self.totals.update({(name, "sum"): mean.item() * count, (name, "count"): count})

    def compute_means(self) -> dict[str, float]:
        """Return each metric's mean. This is a collective operation: every process must call it."""
        process_totals, totals = [self.totals], Counter[tuple[str, str]]()
        if torch.distributed.is_initialized():
            process_totals *= torch.distributed.get_world_size()
            torch.distributed.all_gather_object(process_totals, self.totals)
        for counter in process_totals:
            totals.update(counter)
        names = [name for name, _ in totals if totals[name, "count"]]
        return {name: totals[name, "sum"] / totals[name, "count"] for name in names}


def create_checkpointer(directory: Path, **recoverables: object) -> checkpoints.Checkpointer:
    """Delete any partially written checkpoint in `directory`, and return a checkpointer for it."""
    if if_main_process():
        temporary_path = directory / f"{checkpoints.CKPT_PREFIX}+{TEMPORARY_CHECKPOINT_NAME}"
        shutil.rmtree(temporary_path, ignore_errors=True)
    ddp_barrier()
    return checkpoints.Checkpointer(directory, recoverables)


def save_checkpoint_atomically(checkpointer: checkpoints.Checkpointer, step: int) -> None:
    """Write under a temporary name, since SpeechBrain marks a checkpoint valid before writing."""
    checkpoint = checkpointer.save_checkpoint(name=TEMPORARY_CHECKPOINT_NAME)
    if if_main_process():
        checkpoint.path.rename(checkpoint.path.with_name(f"{checkpoints.CKPT_PREFIX}+{step}"))
    ddp_barrier()
    checkpointer.delete_checkpoints(num_to_keep=1)
