"""A profile's `finetuning.schedule`: the length, batch size and learning rates of both phases."""

from typing import Self

from pydantic import PositiveFloat, PositiveInt, model_validator

from phonoprobe.config.params import Settings


class PhaseSchedule(Settings):
    """The settings common to both phases. `batch` counts utterances over all processes."""

    steps: PositiveInt
    batch: PositiveInt
    validate_every: PositiveInt
    head_rate: PositiveFloat


class WarmUpSchedule(PhaseSchedule):
    """The phase with a frozen encoder. It may stop early, so `steps` is an upper limit."""

    utterances: PositiveInt
    validation_utterances: PositiveInt
    patience: PositiveInt
    decoder_width: PositiveInt
    xvector_width: PositiveInt


class JointSchedule(PhaseSchedule):
    """The phase that trains the encoder together with the heads."""

    encoder_rate: PositiveFloat
    dropout: bool
    processes: PositiveInt

    @model_validator(mode="after")
    def _validate_batch_size(self) -> Self:
        if self.batch % self.processes:
            raise ValueError(
                f"batch ({self.batch}) must be divisible by processes ({self.processes})"
            )
        return self


class Schedule(Settings):
    """The schedules of both phases."""

    warm_up: WarmUpSchedule
    joint: JointSchedule
