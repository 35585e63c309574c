"""One encoder's fingerprint: measures per target, averaged per feature and then over corpora."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from phonoprobe.io.tables import Tables
from phonoprobe.studies.fingerprint.layer_curves import (
    Draws,
    TargetCurves,
    average_measures,
    compute_bootstrap_curves,
    compute_percentile_interval,
    measure_curve,
    summarize_measures,
)
from phonoprobe.studies.fingerprint.probe_targets import FEATURES, get_feature_name


@dataclass(frozen=True)
class CorpusBootstrap:
    """The speaker weights of each bootstrap draw, and the majority baseline under those draws."""

    weights: pd.DataFrame
    chance: TargetCurves


@dataclass(frozen=True)
class EncoderFingerprint:
    """Result tables, and each feature's scores (draws × layers) averaged over corpora.

    `scaled_scores` are min-max scaled within each corpus before averaging.
    """

    tables: Tables
    scores: dict[str, Draws]
    scaled_scores: dict[str, Draws]


def group_targets_by_feature(curves: TargetCurves) -> dict[str, list[str]]:
    """Return the probed targets of each feature, with the published features first."""
    groups: dict[str, list[str]] = {feature: [] for feature in FEATURES}
    for target in curves.scores:
        groups.setdefault(get_feature_name(target), []).append(target)
    return {feature: targets for feature, targets in groups.items() if targets}


def average_feature_curves(curves: TargetCurves) -> dict[str, Draws]:
    """Return the mean score of each feature over its targets."""
    return {
        feature: np.mean([curves.scores[target] for target in targets], axis=0)
        for feature, targets in group_targets_by_feature(curves).items()
    }


def compute_encoder_fingerprint(
    scores: dict[str, pd.DataFrame], corpora: dict[str, CorpusBootstrap]
) -> EncoderFingerprint:
    """Compute the fingerprint from an encoder's speaker sums (`scores`) by corpus name."""
    rows: dict[str, list[dict]] = defaultdict(list)
    corpus_measures, corpus_curves = defaultdict(list), defaultdict(list)
    for corpus, table in scores.items():
        weights, chance = corpora[corpus].weights, corpora[corpus].chance.scores
        probes = {
            probe: compute_bootstrap_curves(sums, weights) for probe, sums in table.groupby("probe")
        }
        main, main_curves = probes["main"], average_feature_curves(probes["main"])
        for feature, targets in group_targets_by_feature(main).items():
            keys = {"corpus": corpus, "feature": feature}
            measures = [
                measure_curve(
                    main.scores[name], chance[name][:, 0], main.balanced_margins.get(name)
                )
                for name in targets
            ]
            for name, values in zip(targets, measures, strict=True):
                rows["targets"].append(keys | {"target": name} | summarize_measures(values))
            corpus_measures[feature].append(average_measures(measures))
            rows["by_corpus"].append(keys | summarize_measures(corpus_measures[feature][-1]))
            corpus_curves[feature].append(main_curves[feature])
        for probe, curves in probes.items():
            for feature, draws in average_feature_curves(curves).items():
                keys = {"corpus": corpus, "probe": probe, "feature": feature}
                axis = {"layer": curves.layers, "depth": curves.layers / max(main.layers[-1], 1)}
                points = axis | {"score": draws[0]} | compute_percentile_interval(draws)
                rows["curves"] += [keys | row for row in pd.DataFrame(points).to_dict("records")]
                if probe != "main":
                    main_draws = main_curves[feature][:, curves.layers]
                    rows["other_probes"].append(keys | _compare_probes(draws, main_draws))

    features = [
        name for name in dict.fromkeys([*FEATURES, *corpus_curves]) if name in corpus_curves
    ]
    overall = {feature: average_measures(corpus_measures[feature]) for feature in features}
    for feature, values in overall.items():
        counts = {"feature": feature, "corpora": len(corpus_measures[feature])}
        rows["fingerprints"].append(counts | summarize_measures(values))
    for (first, a), (second, b) in combinations(overall.items(), 2):
        interval = compute_percentile_interval(b["position"] - a["last"], b["last"] - a["position"])
        delta = b["position"][0] - a["position"][0]
        rows["deltas"].append({"first": first, "second": second, "delta": delta, **interval})
    return EncoderFingerprint(
        {name: pd.DataFrame(table) for name, table in rows.items()},
        {feature: np.mean(draws, axis=0) for feature, draws in corpus_curves.items()},
        {
            feature: np.mean([_scale_curve(curve) for curve in draws], axis=0)
            for feature, draws in corpus_curves.items()
        },
    )


def compute_sublayer_gains(
    encoders: pd.DataFrame, fingerprints: dict[str, EncoderFingerprint]
) -> pd.DataFrame:
    """Return the mean score gain per block of each Conformer sublayer (Roll et al., section 4).

    A checkpoint is included if `encoders` has its block outputs and both of its taps.
    """
    rows, roles = [], ["model", "attention", "convolution"]
    for model, entries in encoders.groupby("model", sort=False):
        names = entries.drop_duplicates("role").set_index("role").encoder
        if not set(roles) <= set(names.index):
            continue
        scores = [fingerprints[name].scores for name in names[roles]]
        for feature, block in scores[0].items():
            if not all(feature in tap for tap in scores):
                continue
            attention, convolution = (tap[feature][:, 1:] for tap in scores[1:])
            gains = {
                "attention": attention - block[:, :-1],
                "convolution": convolution - attention,
                "rest": block[:, 1:] - convolution,
            }
            gains["convolution less attention"] = gains["convolution"] - gains["attention"]
            for step, gain in gains.items():
                block_ranges = {"first half": np.array_split(gain, 2, 1)[0], "all": gain}
                for blocks, draws in block_ranges.items():
                    mean = draws.mean(axis=1)
                    keys = {"model": model, "feature": feature, "blocks": blocks, "step": step}
                    rows.append(keys | {"gain": mean[0]} | compute_percentile_interval(mean))
    return pd.DataFrame(rows)


def _compare_probes(other: Draws, main: Draws) -> dict[str, object]:
    """Compare the `other` probe with the `main` probe, averaged over their common layers."""
    score, gain = other.mean(axis=1), (other - main).mean(axis=1)
    interval = {
        f"gain_{bound}": value for bound, value in compute_percentile_interval(gain).items()
    }
    row = {"layers": other.shape[1], "score": score[0], **compute_percentile_interval(score)}
    return row | {"main": main[0].mean(), "gain": gain[0], **interval}


def _scale_curve(draws: Draws) -> Draws:
    score_range = np.ptp(draws, axis=1, keepdims=True)
    offsets = draws - draws.min(axis=1, keepdims=True)
    return np.divide(offsets, score_range, out=np.ones_like(draws), where=score_range != 0)
