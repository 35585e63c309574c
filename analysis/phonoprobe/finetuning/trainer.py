"""The SpeechBrain training loop. One SpeechBrain epoch is the steps between two validations."""

import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import speechbrain as sb
import torch
from speechbrain.utils.distributed import ddp_all_reduce, if_main_process
from speechbrain.utils.epoch_loop import EpochCounter
from torch.utils.data import DataLoader

from phonoprobe.errors import UserError
from phonoprobe.finetuning.examples import Example, get_batch
from phonoprobe.finetuning.hardware import get_run_options
from phonoprobe.finetuning.objective import BatchMetrics, Objective
from phonoprobe.finetuning.progress import (
    MetricAccumulator,
    TrainingHistory,
    create_checkpointer,
    save_checkpoint_atomically,
)
from phonoprobe.finetuning.schedule import JointSchedule, PhaseSchedule
from phonoprobe.finetuning.training_settings import TrainingSettings

logger = logging.getLogger(__name__)

DIVERGENCE_HINT = "Lower the learning rates, or set finetuning.training.precision to float32."


class Trainer(sb.Brain):
    """Trains one phase. A step's batch and random state depend only on the seed and step index.

    Runs with the same seed are therefore paired, and resuming does not change the result.
    """

    def __init__(
        self,
        objective: Objective,
        phase: PhaseSchedule,
        settings: TrainingSettings,
        seed: int,
        precision: str,
        checkpoint_directory: Path,
    ) -> None:
        self.objective, self.phase, self.settings, self.seed = objective, phase, settings, seed
        self.history, self.accumulator = TrainingHistory(), MetricAccumulator()
        self.epochs = EpochCounter(math.ceil(phase.steps / phase.validate_every))
        checkpointer = create_checkpointer(
            checkpoint_directory, objective=objective, history=self.history, epochs=self.epochs
        )
        options = get_run_options(precision) | {"max_grad_norm": settings.max_gradient_norm}
        super().__init__({"objective": objective}, run_opts=options, checkpointer=checkpointer)
        is_distributed = torch.distributed.is_initialized()
        self.rank = torch.distributed.get_rank() if is_distributed else 0
        self.process_count = torch.distributed.get_world_size() if is_distributed else 1

    def run_phase(
        self, training: Sequence[Example], validation: Sequence[Example]
    ) -> TrainingHistory:
        """Train to the end of the phase, resuming from the last checkpoint if there is one."""
        self.examples, size = training, self.phase.batch // self.process_count
        batches = [validation[start : start + size] for start in range(0, len(validation), size)]
        loaders = [
            DataLoader(items, batch_size=None, collate_fn=lambda item: item)  # type: ignore[arg-type]
            for items in (_StepDataset(self), batches[self.rank :: self.process_count])
        ]
        self.fit(self.epochs, *loaders)
        return self.history

    def get_epoch_steps(self) -> range:
        """Return the zero-based step indices of the current epoch."""
        start = (self.epochs.current - 1) * self.phase.validate_every
        return range(start, min(start + self.phase.validate_every, self.phase.steps))

    def init_optimizers(self) -> None:
        """Create one optimizer per module, so that gradients are clipped independently."""
        modules: dict[str, Any] = dict(self.objective.heads)
        self.learning_rates = dict.fromkeys(modules, self.phase.head_rate)
        if isinstance(self.phase, JointSchedule):
            modules["encoder"] = self.objective.source
            self.learning_rates["encoder"] = self.phase.encoder_rate
        self.optimizers_dict = {
            name: torch.optim.Adam([p for p in module.parameters() if p.requires_grad], fused=True)
            for name, module in modules.items()
        }
        self.checkpointer.add_recoverables(self.optimizers_dict)

    def fit_batch(self, step: int) -> torch.Tensor:
        self.step_index = step
        for name, optimizer in self.optimizers_dict.items():
            optimizer.param_groups[0]["lr"] = self.learning_rates[name] * self._get_rate_scale(step)
        seed_sequence = np.random.SeedSequence([self.seed, step, self.rank])
        torch.manual_seed(int(seed_sequence.generate_state(1)[0]))
        batch = get_batch(self.examples, self.phase.batch, self.seed, step)
        return super().fit_batch(batch[self.rank :: self.process_count])

    def _get_rate_scale(self, step: int) -> float:
        """Return the learning-rate factor: in the joint phase, a linear ramp and a linear decay."""
        if not isinstance(self.phase, JointSchedule):
            return 1
        step_count = self.phase.steps
        ramp_steps = max(1, self.settings.ramp_share * step_count)
        return min(1, (step + 1) / ramp_steps, (step_count - step) / (step_count - ramp_steps + 1))

    def compute_forward(self, batch: Sequence[Example], stage: sb.Stage) -> Any:
        # Validation bypasses the distributed wrapper, since processes differ in batch count.
        return (self.modules.objective if stage == sb.Stage.TRAIN else self.objective)(batch)

    def compute_objectives(
        self, outputs: tuple[torch.Tensor, BatchMetrics], batch: Sequence[Example], stage: sb.Stage
    ) -> torch.Tensor:
        loss, self.batch_metrics = outputs
        if stage == sb.Stage.VALID:
            self.accumulator.add_metrics(self.batch_metrics)
        return loss

    def check_loss_isfinite(self, loss: torch.Tensor) -> None:
        self.is_loss_finite = loss.isfinite()

    def optimizers_step(self) -> None:
        """Skip a step with a non-finite loss or gradient, which SpeechBrain would apply."""
        is_finite = self.is_loss_finite
        if not self.scaler.is_enabled():  # an enabled scaler handles gradient overflow itself
            gradients = [p.grad for p in self.objective.parameters() if p.grad is not None]
            is_finite = is_finite & torch.nn.utils.get_total_norm(gradients).isfinite()
        if ddp_all_reduce(is_finite.int(), torch.distributed.ReduceOp.MIN):
            self.accumulator.add_metrics(self.batch_metrics)
            super().optimizers_step()
        else:
            self.history.skipped_steps.append(self.step_index)
            self.zero_grad(set_to_none=True)

    def on_stage_end(self, stage: sb.Stage, stage_loss: float, epoch: int) -> None:
        means, steps = self.accumulator.compute_means(), self.get_epoch_steps()
        self.accumulator = MetricAccumulator()
        if stage == sb.Stage.TRAIN:
            skipped_count = sum(step in steps for step in self.history.skipped_steps)
            if skipped_count > len(steps) / 2:
                raise UserError(
                    f"The loss was not finite in {skipped_count} of the last {len(steps)} steps."
                    f" {DIVERGENCE_HINT}"
                )
            self.training_losses = {name: means[name] for name in means if name.endswith("_loss")}
            return
        if not all(map(math.isfinite, means.values())):
            raise UserError(
                f"Validation loss is not finite at step {steps.stop}. {DIVERGENCE_HINT}"
            )
        validation = {_get_validation_column(name): mean for name, mean in means.items()}
        self.history.rows.append({"step": steps.stop, **self.training_losses, **validation})
        if if_main_process():
            logger.info(
                f"Step {steps.stop} of {self.phase.steps}: validation loss {means['ctc_loss']:.3f},"
                f" character error {means['cer']:.1%}"
            )
        self.on_validation_end()
        if self.epochs.current < self.epochs.limit:
            save_checkpoint_atomically(self.checkpointer, steps.stop)

    def on_validation_end(self) -> None:
        """Hook called after a row is added to `history` and before the checkpoint is written."""


class _StepDataset(torch.utils.data.IterableDataset[int]):
    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer

    def __iter__(self) -> Iterator[int]:
        return iter(self.trainer.get_epoch_steps())


def _get_validation_column(metric: str) -> str:
    if metric.endswith("_accuracy"):
        return metric
    return "validation_loss" if metric == "ctc_loss" else f"validation_{metric}"
