"""The rows of a corpus's embeddings that each analysis reads. They are the same for any encoder."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from phonoprobe.embeddings.selection import EmbeddingIndex
from phonoprobe.embeddings.store import View
from phonoprobe.io.tables import TableSet
from phonoprobe.pipeline.stored_rows import RowReader
from phonoprobe.studies.fairness.study_design import StudyDesign
from phonoprobe.studies.finetuning_effects.effect_settings import EffectSettings
from phonoprobe.studies.finetuning_effects.manipulation_tokens import draw_tokens
from phonoprobe.studies.fingerprint.probe_targets import CorpusTargets
from phonoprobe.studies.fingerprint.probe_tasks import FingerprintProbeSettings, plan_probe_tasks

RowSets = list[tuple[RowReader, View, ArrayLike]]


@dataclass(frozen=True)
class RowDemand(TableSet):
    """Tables of `reader`, `view` and `row`.

    The rows of the manipulation checks are separate, so that a change to them outdates only the
    embeddings of fine-tuned encoders and their bases.
    """

    studies: pd.DataFrame
    manipulation: pd.DataFrame


def compute_row_demand(
    index: EmbeddingIndex,
    design: StudyDesign | None,
    targets: CorpusTargets | None,
    probe_settings: FingerprintProbeSettings,
    effect_settings: EffectSettings,
) -> RowDemand:
    """List the rows of `index` that are read. `design` or `targets` is None if its study is off."""
    studies: RowSets = []
    manipulation: RowSets = []
    if design is not None:
        studies.append(("fairness", "normalised", design.select_read_rows(index.phones)))
        tokens = draw_tokens(index.phones, set(design.members.speaker), effect_settings).index
        manipulation += [("manipulation", "plain", tokens), ("manipulation", "normalised", tokens)]
    if targets is not None:
        # Which utterance means are read depends on the acoustic measurements, so all are stored.
        studies.append(("fingerprint", "utterance", index.utterances.index))
        targets = replace(
            targets, targets=tuple(t for t in targets.targets if t.view != "utterance")
        )
        readers: dict[RowReader, bool] = {"fingerprint": False, "shuffled": True}
        for reader, shuffled in readers.items():
            tasks, _ = plan_probe_tasks(index, pd.DataFrame(), targets, probe_settings, shuffled)
            studies += [(reader, task.view, task.rows) for task in tasks]
    return RowDemand(_tabulate_rows(studies), _tabulate_rows(manipulation))


def _tabulate_rows(row_sets: RowSets) -> pd.DataFrame:
    records = {
        (reader, view, row) for reader, view, rows in row_sets for row in np.asarray(rows).tolist()
    }
    return pd.DataFrame(sorted(records), columns=["reader", "view", "row"])
