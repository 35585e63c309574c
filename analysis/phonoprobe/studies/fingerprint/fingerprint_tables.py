"""Aggregate the probe scores of every corpus and encoder into the study's result tables."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import pandas as pd
from pydantic import Field

from phonoprobe.config.params import Settings
from phonoprobe.io.tables import Metrics, Tables, add_constant_columns, concatenate_tables
from phonoprobe.studies.fingerprint.architecture_comparison import (
    compute_architecture_means,
    compute_architecture_statistics,
)
from phonoprobe.studies.fingerprint.architecture_tests import StatisticsSettings
from phonoprobe.studies.fingerprint.encoder_fingerprints import (
    CorpusBootstrap,
    EncoderFingerprint,
    average_feature_curves,
    compute_encoder_fingerprint,
    compute_sublayer_gains,
)
from phonoprobe.studies.fingerprint.layer_curves import (
    compute_bootstrap_curves,
    compute_percentile_interval,
    draw_speaker_weights,
)
from phonoprobe.studies.fingerprint.probe_targets import FEATURES, get_feature_name
from phonoprobe.studies.fingerprint.stored_scores import BaselineScores, EncoderScores
from phonoprobe.studies.fingerprint.trajectories import compute_trajectory, compute_tsne_coordinates

ScoresByCorpus = dict[str, EncoderScores]


class PeakSettings(Settings):
    """`fingerprint.peaks` in params.yaml."""

    resamples: int = Field(ge=100)
    lowess_fraction: float = Field(ge=0.1, le=1)
    seed: int = Field(ge=0)


def build_fingerprint_tables(
    baselines: Mapping[str, BaselineScores],
    pair_scores: Mapping[tuple[str, str], EncoderScores],
    settings: PeakSettings,
    statistics: StatisticsSettings,
    reference: pd.DataFrame | None = None,
) -> Tables:
    """Return the result tables by CSV file name, omitting those without rows.

    Args:
        baselines: Baseline scores by corpus name.
        pair_scores: Encoder scores by (corpus, encoder). An encoder may lack some corpora.
        settings: Bootstrap and smoothing settings.
        statistics: Settings of the architecture statistics.
        reference: Peak table of other encoders, included unchanged as `reference`.
    """
    table_sets = [] if reference is None else [{"reference": reference}]
    corpora = {}
    for corpus, baseline_scores in baselines.items():
        tables, bootstrap = summarize_baselines(corpus, baseline_scores, settings)
        table_sets.append(add_constant_columns(tables, corpus=corpus))
        if bootstrap:
            corpora[corpus] = bootstrap
    by_encoder: dict[str, ScoresByCorpus] = defaultdict(dict)
    for (corpus, entry), scores in pair_scores.items():
        if corpus in corpora:
            by_encoder[entry][corpus] = scores
    if not by_encoder:
        return concatenate_tables(table_sets)

    encoders = _build_encoder_table(by_encoder)
    fingerprints: dict[str, EncoderFingerprint] = {}
    for entry, name in encoders.encoder.items():
        sums = {corpus: scores.scores for corpus, scores in by_encoder[entry].items()}
        fingerprints[name] = compute_encoder_fingerprint(sums, corpora)
        table_sets.append(add_constant_columns(fingerprints[name].tables, encoder=name))
    tables = concatenate_tables(table_sets) | {"encoders": encoders}
    tables["sublayers"] = compute_sublayer_gains(encoders, fingerprints)
    if len(models := encoders[encoders.role == "model"]):
        tables["peaks"] = _pivot_features(models, tables["fingerprints"], "position")
        tables["strengths"] = _pivot_features(models, tables["fingerprints"], "strength")
        tables["mean_strengths"] = compute_architecture_means(tables["strengths"])
        tables["acoustic_means"] = _average_acoustic_targets(models, tables["targets"])
        tables |= compute_architecture_statistics(tables["peaks"], statistics)
        tables |= concatenate_tables(_iter_trajectories(models, fingerprints, settings))
        tables |= concatenate_tables(_iter_tsne_tables(models, by_encoder, settings.seed))
    return {name: table for name, table in tables.items() if len(table)}


def compute_metrics(tables: Tables) -> Metrics:
    """Return the mean peak positions of each architecture, for `dvc metrics`."""
    positions: dict[str, dict[str, float]] = defaultdict(dict)
    for row in tables.get("means", pd.DataFrame()).itertuples():
        positions[row.architecture][row.feature] = round(row.mean, 4)
    return {"peak_position": positions}


def summarize_baselines(
    corpus: str, baselines: BaselineScores, settings: PeakSettings
) -> tuple[Tables, CorpusBootstrap | None]:
    """Return the `tasks` and `baselines` tables, and the bootstrap unless no target was probed."""
    tasks, scores = baselines.tasks.copy(), baselines.scores
    tasks.insert(0, "feature", tasks.target.map(get_feature_name))
    if scores is None:
        return {"tasks": tasks}, None
    weights = draw_speaker_weights(scores.speaker, corpus, settings.resamples, settings.seed)
    probes = {
        probe: compute_bootstrap_curves(sums, weights) for probe, sums in scores.groupby("probe")
    }
    rows = [
        {"probe": probe, "feature": feature, "score": draws[0, 0]}
        | compute_percentile_interval(draws[:, 0])
        for probe, curves in probes.items()
        for feature, draws in average_feature_curves(curves).items()
    ]
    bootstrap = CorpusBootstrap(weights, probes["majority"])
    return {"tasks": tasks, "baselines": pd.DataFrame(rows)}, bootstrap


def _build_encoder_table(by_encoder: dict[str, ScoresByCorpus]) -> pd.DataFrame:
    """Return a row per encoder, indexed by entry name, which is appended to duplicate names."""
    encoders = pd.concat(
        next(iter(scores.values())).encoder.set_axis([entry])
        for entry, scores in by_encoder.items()
    )
    counts = Counter(encoders.encoder)
    names = [
        name if counts[name] == 1 else f"{name} ({entry})"
        for entry, name in encoders.encoder.items()
    ]
    return encoders.assign(encoder=names)


def _pivot_features(models: pd.DataFrame, fingerprints: pd.DataFrame, measure: str) -> pd.DataFrame:
    """Return a row per model and a column per published feature, as in the published tables."""
    values = fingerprints.pivot(index="encoder", columns="feature", values=measure)
    table = models[["encoder", "family", "architecture", "params_millions"]]
    table = table.join(values.reindex(columns=FEATURES), on="encoder")
    return table.rename(columns={"encoder": "model"})


def _average_acoustic_targets(models: pd.DataFrame, targets: pd.DataFrame) -> pd.DataFrame:
    acoustic = targets[targets.feature == "acoustic"].merge(models[["encoder", "architecture"]])
    grouped = acoustic.groupby(["architecture", "target"], as_index=False, sort=False)
    return grouped[["position", "strength"]].mean()


def _iter_trajectories(
    models: pd.DataFrame, fingerprints: dict[str, EncoderFingerprint], settings: PeakSettings
) -> Iterator[Tables]:
    for architecture, members in models.groupby("architecture", sort=False):
        curves = defaultdict(list)
        for name in members.encoder:
            for feature, draws in fingerprints[name].scaled_scores.items():
                curves[feature].append(draws)
        for feature in filter(FEATURES.__contains__, curves):
            table = compute_trajectory(curves[feature], settings.lowess_fraction, settings.seed)
            keys = {"architecture": architecture, "feature": feature}
            yield add_constant_columns({"trajectories": table}, **keys)


def _iter_tsne_tables(
    models: pd.DataFrame, by_encoder: dict[str, ScoresByCorpus], seed: int
) -> Iterator[Tables]:
    """Yield the t-SNE of each architecture's largest model on its corpus with the most accents."""
    for entry in models.groupby("architecture", sort=False).params_millions.idxmax():
        corpus, scores = max(
            by_encoder[entry].items(),
            key=lambda item: item[1].tasks.set_index("target").classes["accent"],
        )
        if len(scores.points):
            tables = {"tsne": compute_tsne_coordinates(scores.points, seed)}
            yield add_constant_columns(tables, corpus=corpus, encoder=models.encoder[entry])
