"""Per-speaker scores, and the joint resampling of the speakers that several estimates share.

An estimate's *influences* are a series indexed by sampling unit: its change per extra copy of that
unit in a resample. The inner product of two such series is the bootstrap covariance of the two
estimates, to first order, so no random draws are needed.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from phonoprobe.io.tables import Tables, add_constant_columns, concatenate_tables
from phonoprobe.studies.fairness.fairness_tables import FairnessPair

COMPARISON_KEYS = ["corpus", "encoder", "variable"]
SCORE_COLUMNS = ["gain", "knn", "last_knn", "half_f1", "half_knn"]


def build_speaker_tables(pairs: Iterable[FairnessPair]) -> Tables:
    """Return `speaker_scores` and `part_influences`. They hold speaker IDs, so never publish them.

    Scores are at the variable's best layer, except for `last_knn`.
    """
    table_sets = []
    for pair in pairs:
        probes, distances = pair.probes, pair.knn.select_all_words()
        if probes.best_layers.empty:
            continue
        members = pair.design.members.merge(probes.best_layers[["variable", "layer"]])
        gains = probes.phoneme_f1.groupby(["variable", "layer", "speaker"]).gain.mean()
        knn = distances.groupby(["layer", "speaker"], as_index=False).knn.mean()
        last_knn = knn[knn.layer == knn.layer.max()].set_index("speaker").knn
        scores = members.assign(last_knn=members.speaker.map(last_knn))
        half_f1 = probes.contrasts.filter(["variable", "speaker", "half_f1"])
        for table in (gains.reset_index(), knn, half_f1, pair.knn.half_distances):
            if table is not None and len(table):
                scores = scores.merge(table, how="left")
        tables = {"speaker_scores": scores.reindex(columns=[*members, *SCORE_COLUMNS])}
        if probes.part_influences is not None:
            tables["part_influences"] = probes.part_influences
        table_sets.append(add_constant_columns(tables, corpus=pair.corpus, encoder=pair.label))
    return concatenate_tables(table_sets)


def compute_mean_influences(values: pd.Series) -> pd.Series:
    """Return the influences on the mean of `values`. Their norm is its standard error."""
    values = values.dropna()
    return (values - values.mean()) / np.sqrt(max(len(values) * (len(values) - 1), 1))


def compute_case_influences(
    cases: pd.DataFrame,
    table: pd.DataFrame | None,
    compute_influences: Callable[[Any, pd.DataFrame], pd.Series],
) -> pd.Series:
    """Return `compute_influences(case, rows)` for each case, or None if it has no rows.

    `rows` are those of `table` with the case's `COMPARISON_KEYS`, indexed by speaker.
    """
    influences = np.full(len(cases), None, object)
    if table is not None:
        table = table.set_index("speaker")
        row_indices = table.groupby(COMPARISON_KEYS).indices
        for index, case in enumerate(cases.itertuples()):
            if (key := (case.corpus, case.encoder, case.variable)) in row_indices:
                influences[index] = compute_influences(case, table.iloc[row_indices[key]])
    return pd.Series(influences, cases.index)


def compute_part_influences(
    cases: pd.DataFrame, part_influences: pd.DataFrame | None, part: str
) -> pd.Series:
    """Return the influences on `part` of each case's gap, times the case's `scale`."""
    return compute_case_influences(
        cases, part_influences, lambda case, rows: case.scale * rows[part][rows.group == case.group]
    )


def pool_half_widths(
    half_widths: Sequence[float], influences: Sequence[pd.Series | None], z: float
) -> float:
    """Return the interval half-width of the mean of estimates that share their sampling units.

    The part of each of `half_widths` that its `influences` explain, at the normal quantile `z`, is
    pooled by resampling the units jointly. The remainder, mainly the variance due to the probes'
    training speakers, is treated as perfectly correlated, which is conservative.
    """
    total, remainders = pd.Series(dtype=float), []
    for half_width, values in zip(half_widths, influences, strict=True):
        explained = 0.0
        if values is not None and (norm := np.linalg.norm(values.dropna())) > 0:
            explained = min(half_width, z * norm)
            total = total.add(values.dropna() * explained / norm, fill_value=0)
        remainders.append(np.sqrt(half_width**2 - explained**2))
    return float(np.hypot(np.linalg.norm(total), sum(remainders)) / len(half_widths))
