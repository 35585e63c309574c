"""The stored scores of the baselines and of an encoder's probes.

They are separate from the computations so that reading them imports no solver.
"""

from dataclasses import dataclass

import pandas as pd

from phonoprobe.io.tables import TableSet


@dataclass(frozen=True)
class BaselineScores(TableSet):
    """Output of `probe_baselines`. `scores` is None if every target in `tasks` is skipped."""

    tasks: pd.DataFrame
    scores: pd.DataFrame | None = None


@dataclass(frozen=True)
class EncoderScores(TableSet):
    """Output of `probe_encoder`. `encoder` is one row of metadata; `points` is t-SNE's input."""

    encoder: pd.DataFrame
    tasks: pd.DataFrame
    points: pd.DataFrame
    scores: pd.DataFrame | None = None
