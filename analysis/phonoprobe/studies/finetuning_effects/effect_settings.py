"""The settings and stored tables that per-variant measurement and aggregation both use."""

from dataclasses import dataclass

import pandas as pd
from pydantic import Field

from phonoprobe.config.params import Settings
from phonoprobe.io.tables import TableSet


class EffectSettings(Settings):
    """`remedies` in params.yaml: the manipulation checks. `strength` is an L2 penalty."""

    action_margin: float = Field(ge=0, lt=1)
    speakers: int = Field(ge=2)
    tokens: int = Field(ge=10)
    strength: float = Field(gt=0)
    seed: int = Field(ge=0)


@dataclass(frozen=True)
class VariantMeasurements(TableSet):
    """Everything that the result tables need from one variant's embeddings of one corpus.

    The last three fields are None if too few speakers have enough phone tokens.

    Attributes:
        hypotheses: `utterance` and the decoder's `hypothesis`.
        token_sample: One row: the number of sampled `speakers`, and of those with `one_utterance`.
        measures: The variant's `value` for each `measure`, `layer` and `speaker`.
        base_measures: The same for the base encoder.
    """

    hypotheses: pd.DataFrame
    token_sample: pd.DataFrame | None = None
    measures: pd.DataFrame | None = None
    base_measures: pd.DataFrame | None = None
