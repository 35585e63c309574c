"""The stored scores of the phoneme probes.

They are separate from the computations so that reading them imports no solver.
"""

from dataclasses import dataclass, field

import pandas as pd

from phonoprobe.io.tables import TableSet


@dataclass(frozen=True)
class ProbeScores(TableSet):
    """The probe scores of one corpus and encoder. All tables are empty if no groups are compared.

    Attributes:
        speaker_f1: Macro F1 by layer, variable, training group (`trained_on`) and test speaker.
        phoneme_f1: The balanced probe's F1, and the own-group probe's gain, by speaker and phone.
        separability: The F1 of a group classifier by layer, variable, replication and phone.
        outliers: Each speaker's token count before and after outlier removal, by layer.
        contrasts: Each test speaker's macro F1 at the best layer, on all of their tokens (`f1`)
            with token counts equalized between the groups (`matched_f1`), and on the odd tokens
            of each phoneme (`half_f1`).
        parts: The rows of `decompose_gaps` by layer and variable; by phone at the best layer only.
        best_layers: Each variable's layer with the highest validation F1, and its L2 penalty.
        part_influences: That table of `decompose_gaps_by_speaker`, by variable, at the best layer.
    """

    speaker_f1: pd.DataFrame = field(default_factory=pd.DataFrame)
    phoneme_f1: pd.DataFrame = field(default_factory=pd.DataFrame)
    separability: pd.DataFrame = field(default_factory=pd.DataFrame)
    outliers: pd.DataFrame = field(default_factory=pd.DataFrame)
    contrasts: pd.DataFrame = field(default_factory=pd.DataFrame)
    best_layers: pd.DataFrame = field(default_factory=pd.DataFrame)
    parts: pd.DataFrame = field(default_factory=pd.DataFrame)
    part_influences: pd.DataFrame | None = None
