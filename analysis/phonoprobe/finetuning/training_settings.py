"""`finetuning` in params.yaml: the training method, which all profiles share."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from phonoprobe.config.params import Settings
from phonoprobe.config.profile import Name, Run
from phonoprobe.corpora.sampling import SampleSettings


class TrainingCorpus(Settings):
    """An entry of `finetuning.corpora`."""

    obtain: str = ""
    sample: SampleSettings | None


class ClassifierLayers(Settings):
    """An entry of `taps`: the speaker classifiers' input layers, in an encoder of `blocks`."""

    blocks: PositiveInt
    enhancing: PositiveInt
    adversarial: PositiveInt


class TrainingSettings(Settings):
    """`finetuning.training`."""

    taps: list[ClassifierLayers] = Field(min_length=1)
    reinitialised_blocks: NonNegativeInt
    segments: int = Field(ge=2)  # the classifiers' batch normalization needs two
    segment_frames: int = Field(ge=4)  # their convolutions reflect-pad by three frames
    temperature: PositiveFloat
    ramp_share: float = Field(ge=0, lt=1)
    max_gradient_norm: PositiveFloat
    precision: Literal["auto", "float32", "bfloat16"]
    seed: int = Field(ge=0, lt=2**32)

    def get_seed(self, run: Run) -> int:
        """Return `seed`, or `seed + 1` for the run that estimates the noise floor."""
        return self.seed + (run == "ctc-reseeded")

    def get_head_layers(self, block_count: int) -> dict[str, int]:
        """Return each head's input layer, scaled from the `taps` entry nearest `block_count`."""
        nearest = min(self.taps, key=lambda entry: abs(entry.blocks - block_count))
        layers = {"enhancing": nearest.enhancing, "adversarial": nearest.adversarial}
        return {"decoder": block_count} | {
            head: min(block_count, max(1, round(layer * block_count / nearest.blocks)))
            for head, layer in layers.items()
        }

    def get_loss_layers(self, block_count: int) -> dict[str, int]:
        """Return the layer of each loss in `LossWeights`. Contrastive equals adversarial."""
        layers = self.get_head_layers(block_count)
        del layers["decoder"]
        return layers | {"contrastive": layers["adversarial"]}


class LossWeights(Settings):
    """An entry of `finetuning.losses`: the weight of each loss in the encoder's gradient."""

    enhancing: NonNegativeFloat = 0
    adversarial: NonNegativeFloat = 0
    contrastive: NonNegativeFloat = 0


class FinetuningSettings(Settings):
    """`finetuning`."""

    corpora: dict[Name, TrainingCorpus]
    training: TrainingSettings
    losses: dict[Run, LossWeights]
