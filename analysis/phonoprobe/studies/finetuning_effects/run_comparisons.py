"""Compare each run with its baseline, by speaker and layer (Herron et al., Figures 8 and 9)."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import scipy

from phonoprobe.studies.fairness.knn import KnnDistances

PRETRAINED, CTC, RESEEDED = "pretrained", "ctc", "ctc-reseeded"
BASELINES = {CTC: PRETRAINED, "det-dat": CTC, "contrastive": CTC, RESEEDED: CTC}
# The tests of one family share a false discovery rate.
FAMILY_COLUMNS = ["run", "baseline", "measure", "variable"]
TEST_COLUMNS = [*FAMILY_COLUMNS, "layer", "group", "trained_on"]


def pair_runs(values: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Return each run's `value` as `after`, its baseline's as `before`, and their `change`.

    `values` is keyed by run. Rows are matched on all columns except `value`.
    """
    tables = [
        values[baseline]
        .rename(columns={"value": "before"})
        .merge(values[run].rename(columns={"value": "after"}), validate="one_to_one")
        .assign(run=run, baseline=baseline)
        for run, baseline in BASELINES.items()
        if run in values and baseline in values
    ]
    table = pd.concat(tables, ignore_index=True).dropna(subset=["before", "after"])
    return table.assign(change=table.after - table.before)


def compute_noise_floor(changes: pd.DataFrame, keys: list[str]) -> pd.Series:
    """Return, per row, the reseeded run's largest absolute change among rows with equal `keys`."""
    reseeded_changes = changes.change.abs().where(changes.run == RESEEDED)
    return reseeded_changes.groupby([changes[key] for key in keys]).transform("max")


def compute_speaker_measures(
    speaker_f1: pd.DataFrame, knn: KnnDistances, members: pd.DataFrame
) -> pd.DataFrame:
    """Return one run's `value` of `f1`, `gain`, `knn` and `knn_relative` per speaker and layer.

    `members` assigns speakers to groups. The KNN measures are omitted if `knn` is empty.
    """
    scores = speaker_f1.merge(members).rename(columns={"f1": "value"})
    balanced, single_group = scores[scores.trained_on == ""], scores[scores.trained_on != ""]
    speaker_keys, layer_keys = ["variable", "layer", "speaker"], ["variable", "layer"]
    baseline = single_group[speaker_keys].join(balanced.set_index(speaker_keys).value, speaker_keys)
    tables = [
        balanced.assign(measure="f1"),
        single_group.assign(measure="gain", value=single_group.value - baseline.value),
    ]
    if len(distances := knn.select_all_words()):
        means = distances.groupby(["layer", "speaker"], as_index=False).agg(value=("knn", "mean"))
        means = means.merge(members).assign(trained_on="", replication=0)
        layer_means = means.groupby([*layer_keys, "group"]).value.mean().groupby(layer_keys).mean()
        relative = means.value / means[layer_keys].join(layer_means, on=layer_keys).value
        tables.append(means.assign(measure="knn"))
        tables.append(means.assign(measure="knn_relative", value=relative))
    return pd.concat(tables, ignore_index=True)


def build_layer_changes(pairs: pd.DataFrame, confidence_level: float) -> pd.DataFrame:
    """Build the `changes` table: group means, the paper's two-sample test and a paired test."""
    table = pairs.groupby(TEST_COLUMNS, sort=False).agg(
        speakers=("change", "size"), before=("before", "mean"), change=("change", "mean"),
        before_sem=("before", "sem"), after_sem=("after", "sem"), paired_sem=("change", "sem"),
    ).reset_index()  # fmt: skip
    paired_sem = table.pop("paired_sem")
    unpaired_sem = np.hypot(table.pop("before_sem"), table.pop("after_sem"))
    degrees_of_freedom = table.speakers - 1
    half_width = scipy.stats.t.ppf((1 + confidence_level) / 2, degrees_of_freedom) * paired_sem
    table = table.assign(
        change_p=2 * scipy.stats.t.sf((table.change / unpaired_sem).abs(), 2 * degrees_of_freedom),
        paired_low=table.change - half_width,
        paired_high=table.change + half_width,
        paired_p=2 * scipy.stats.t.sf((table.change / paired_sem).abs(), degrees_of_freedom),
        floor=compute_noise_floor(table, ["measure", "variable", "layer", "trained_on"]),
    )
    for test in ("change", "paired"):
        p_values = table.dropna(subset=f"{test}_p").groupby(FAMILY_COLUMNS)[f"{test}_p"]
        q_values = p_values.transform(scipy.stats.false_discovery_control)
        table.insert(table.columns.get_loc(f"{test}_p") + 1, f"{test}_q", q_values)
    return table
