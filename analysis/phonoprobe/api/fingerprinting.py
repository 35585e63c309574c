"""Public functions of the fingerprint study: layer-wise probes, peaks and architecture tests."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from phonoprobe.api.corpus import read_corpus
from phonoprobe.api.vectors import Vectors, create_layer_reader
from phonoprobe.config.params import read_default_params
from phonoprobe.corpora.manifest import Manifest
from phonoprobe.embeddings.selection import EmbeddingIndex
from phonoprobe.embeddings.store import Embeddings, View
from phonoprobe.errors import UserError
from phonoprobe.io.tables import Tables, TableSet
from phonoprobe.report.fingerprint.architecture_figures import plot_mean_peaks
from phonoprobe.report.fingerprint.peak_figures import plot_layer_curves
from phonoprobe.report.style import assign_line_styles, get_short_names
from phonoprobe.studies.fingerprint import layer_curves
from phonoprobe.studies.fingerprint.acoustics import AcousticSettings, measure_corpus_acoustics
from phonoprobe.studies.fingerprint.architecture_comparison import compute_architecture_statistics
from phonoprobe.studies.fingerprint.architecture_tests import StatisticsSettings
from phonoprobe.studies.fingerprint.baselines import probe_baselines
from phonoprobe.studies.fingerprint.encoder_fingerprints import compute_encoder_fingerprint
from phonoprobe.studies.fingerprint.encoder_probing import probe_encoder
from phonoprobe.studies.fingerprint.fingerprint_tables import PeakSettings, summarize_baselines
from phonoprobe.studies.fingerprint.peak_table import convert_peak_table, read_peak_table
from phonoprobe.studies.fingerprint.probe_targets import (
    ARCHITECTURES,
    ProbeTarget,
    build_corpus_targets,
)
from phonoprobe.studies.fingerprint.probe_tasks import (
    FingerprintProbeSettings,
    UnsupportedTargetError,
    build_probe_task,
)
from phonoprobe.studies.fingerprint.task_scoring import score_task

MAX_INTEGER_CLASS_COUNT = 10
CORPUS_NAME = "corpus"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fingerprint(TableSet):
    """The result of `compute_fingerprint`. A score is accuracy or R² on held-out speakers.

    Attributes:
        peaks: A row per feature, with the best layer's relative depth (`position`), its score
            (`strength`), their 95% intervals, and the other columns of fingerprints.csv.
        curves: A row per feature and layer: `depth`, `score` and its interval, `low` to `high`.
        baselines: The scores of the majority class and of log-mel features.
        tasks: A row per target, with its size or the `reason` why it was skipped.
    """

    peaks: pd.DataFrame
    curves: pd.DataFrame
    baselines: pd.DataFrame
    tasks: pd.DataFrame

    def plot(self) -> Figure:
        """Plot each feature's score by depth, with the baselines."""
        labels = get_short_names(self.curves.encoder)
        curves, baselines = (
            table.assign(corpus="Score") for table in (self.curves, self.baselines)
        )
        return plot_layer_curves(curves, baselines, labels, assign_line_styles(labels.values()))


@dataclass(frozen=True)
class ArchitectureComparison(TableSet):
    """The result of `compare_architectures`. A statistic that cannot be computed has a `reason`.

    Attributes:
        peaks: The validated input.
        means: Mean peak position by architecture and feature.
        tests: A t-test per `comparison` and feature. `delta` is Conformer minus Transformer; the
            main comparison is "all models".
        left_out: `delta` and `p` without each model.
        regression: Peak position regressed on architecture and log size.
        classifier: Cross-validated `auc` of predicting the architecture from the peaks.
        hierarchy: The number of models that match each pattern of Roll et al.
    """

    peaks: pd.DataFrame
    means: pd.DataFrame
    tests: pd.DataFrame
    left_out: pd.DataFrame
    regression: pd.DataFrame
    classifier: pd.DataFrame
    hierarchy: pd.DataFrame

    def get_statistics(self) -> Tables:
        """Return every table except `peaks`, by name."""
        return {name: table for name, table in vars(self).items() if name != "peaks"}

    def plot(self) -> Figure:
        """Plot each architecture's mean peak positions, with a point per model."""
        return plot_mean_peaks(self.means, self.peaks)


def probe_layers(
    vectors: Vectors,
    targets: ArrayLike,
    speakers: ArrayLike,
    *,
    categorical: bool | None = None,
    view: View = "plain",
) -> pd.DataFrame:
    """Score a linear probe on every layer, cross-validated by speaker.

    Args:
        vectors: An `Embeddings`, or an array of rows × width or layers × rows × width.
        targets: A label or a number per row, matched by position. Missing values are skipped.
        speakers: The speaker of each row, matched by position. The row order has no effect.
        categorical: True to classify, False to regress. By default floats, and integers with
            more than 10 distinct values, are regressed.
        view: The view of an `Embeddings`: "plain" or "normalised" (a row per phone), "utterance"
            or "frame".

    Returns:
        A row per `layer`: `score` (accuracy or R²), and its 95% speaker-bootstrap interval from
        `score_low` to `score_high`.

    Raises:
        UserError: An argument is invalid, there are under 6 speakers or 20 rows, `targets` is
            constant, or its classes do not recur across speakers.
    """
    reader = create_layer_reader(vectors, view)
    for name, column in {"targets": targets, "speakers": speakers}.items():
        if np.ndim(column) != 1:
            raise UserError(f"{name} has shape {np.shape(column)}; expected one value per row.")
        reader.validate_length(name, np.size(column))
    rows = pd.DataFrame({"value": pd.array(targets), "speaker": pd.array(speakers)})
    if rows.speaker.isna().any():
        raise UserError(f"speakers is missing in row {rows.speaker.isna().argmax()}.")
    # A canonical row order makes the floating-point results independent of the input order.
    rows = rows.assign(speaker=rows.speaker.astype("str"), key=reader.read_layer(0).sum(axis=1))
    rows = rows.dropna(subset="value")
    rows["value"], categorical = _convert_targets(rows.value, categorical)
    rows = rows.sort_values(["speaker", "value", "key"])
    if categorical and (rows.groupby("value").speaker.nunique() > 1).sum() < 2:
        raise UserError(
            "targets needs at least two classes that occur in several speakers, because probes are"
            " tested on held-out speakers. Pass categorical=False for a numeric target."
        )
    by_speaker = rows.groupby("speaker").value
    strata = by_speaker.first().astype("str").where(categorical & (by_speaker.nunique() == 1), "")
    settings = read_default_params("fingerprint.probes", FingerprintProbeSettings)
    target = ProbeTarget("value", "plain", "phones", ("value",), categorical)
    try:
        task = build_probe_task(target, rows, rows[["value"]], strata, settings)
    except UnsupportedTargetError as error:
        raise UserError(f"Cannot probe targets: {str(error).replace('phones', 'rows')}.") from None
    sums = pd.concat(
        score_task(reader.read_layer(k)[task.rows], task, settings.probe, settings).assign(layer=k)
        for k in range(reader.layer_count)
    )
    bootstrap = read_default_params("fingerprint.peaks", PeakSettings)
    weights = layer_curves.draw_speaker_weights(
        sums.speaker, CORPUS_NAME, bootstrap.resamples, bootstrap.seed
    )
    curves = layer_curves.compute_bootstrap_curves(sums, weights)
    draws = curves.scores["value"]
    interval = pd.DataFrame(layer_curves.compute_percentile_interval(draws)).add_prefix("score_")
    return pd.DataFrame({"layer": curves.layers, "score": draws[0]}).join(interval)


def _convert_targets(values: pd.Series, categorical: bool | None) -> tuple[pd.Series, bool]:
    """Return `values` as strings or floats, and whether they are categorical."""
    if categorical is None:
        is_many_integers = values.dtype.kind in "iu" and values.nunique() > MAX_INTEGER_CLASS_COUNT
        categorical = not (values.dtype.kind == "f" or is_many_integers)
    if categorical:
        return values.astype("str"), True
    numbers = pd.to_numeric(values, errors="coerce").astype(float)
    if len(invalid := values[~np.isfinite(numbers)]):
        raise UserError(f"targets must be finite numbers for regression, not {invalid.iloc[0]!r}.")
    return numbers, False


def compute_fingerprint(
    embeddings: Embeddings | str | Path,
    corpus: Manifest | str | Path,
    *,
    probes: str | Sequence[str] = (),
    accents: str | Sequence[str] = (),
) -> Fingerprint:
    """Find the depth at which each feature is best decoded. Skipped targets are logged.

    Args:
        embeddings: The result of `extract_embeddings`, or its directory.
        corpus: The corpus of `embeddings`: the result of `read_corpus`, or its path. Its audio is
            read for the acoustic targets and the log-mel baseline.
        probes: Columns of the corpus to probe in addition to the five standard features.
        accents: First languages that the accent probe distinguishes. By default, all that have
            enough speakers.

    Raises:
        UserError: `corpus` lacks an utterance of `embeddings` or a column in `probes`, or it
            supports no target.
    """
    if isinstance(embeddings, str | Path):
        embeddings = Embeddings(Path(embeddings))
    if not isinstance(embeddings, Embeddings):
        raise UserError("embeddings must be an Embeddings or a path. For arrays, use probe_layers.")
    corpus = corpus if isinstance(corpus, Manifest) else read_corpus(corpus)
    stored = embeddings.utterances[["utterance", "speaker"]]
    utterances = corpus.utterances.merge(stored)
    if len(unknown := stored.utterance[~stored.utterance.isin(utterances.utterance)]):
        raise UserError(
            f"corpus lacks {len(unknown)} utterances of embeddings, such as {unknown.iloc[0]!r}."
            " Pass the corpus that the embeddings were extracted from."
        )
    accents, probes = ([item] if isinstance(item, str) else item for item in (accents, probes))
    targets = build_corpus_targets(corpus, {}, accents, probes)
    settings = read_default_params("fingerprint.probes", FingerprintProbeSettings)
    settings = settings.model_copy(update={"other_probes": {}, "shuffled_layers": 0})
    acoustic_settings = read_default_params("fingerprint.acoustics", AcousticSettings)
    index = EmbeddingIndex(embeddings.utterances, embeddings.phones, embeddings.frames)
    with TemporaryDirectory() as directory:
        work_directory = Path(directory, "fingerprint")
        acoustics = measure_corpus_acoustics(utterances, acoustic_settings, work_directory)
        inputs = utterances, acoustics["acoustics"], targets, settings
        baselines = probe_baselines(index, *inputs)
        scores = probe_encoder(embeddings, *inputs, work_directory)
    peak_settings = read_default_params("fingerprint.peaks", PeakSettings)
    tables, bootstrap = summarize_baselines(CORPUS_NAME, baselines, peak_settings)
    if bootstrap is None:
        raise UserError(f"corpus supports no probe target: {baselines.tasks.reason.iloc[0]}.")
    for row in tables["tasks"].query("reason != ''").itertuples():
        logger.warning("Skipped the target %s: %s.", row.target, row.reason)
    result = compute_encoder_fingerprint({CORPUS_NAME: scores.scores}, {CORPUS_NAME: bootstrap})
    encoder = scores.encoder[["encoder", "architecture", "params_millions"]]
    peaks = encoder.merge(result.tables["fingerprints"].drop(columns="corpora"), how="cross")
    curves = result.tables["curves"].drop(columns=["corpus", "probe"])
    curves = encoder[["encoder"]].merge(curves, how="cross")
    return Fingerprint(peaks, curves, tables["baselines"], tables["tasks"])


def compare_architectures(peak_table: pd.DataFrame | str | Path) -> ArchitectureComparison:
    """Test whether Transformers and Conformers peak at different depths.

    Args:
        peak_table: A DataFrame or a CSV file with a row per model and the columns `model`,
            `architecture` ("transformer" or "conformer"), `params_millions`, and the peak
            positions from 0 to 1: `acoustic`, `gender`, `accent`, `phoneme` and `duration`.
            Numbers may be missing. `family` is optional.

    Raises:
        UserError: A column is missing, a value is invalid, or an architecture has no model.
    """
    if isinstance(peak_table, pd.DataFrame):
        source, peaks = "peak_table", convert_peak_table(peak_table, "peak_table")
    elif isinstance(peak_table, str | Path):
        source, peaks = str(peak_table), read_peak_table(Path(peak_table))
    else:
        raise UserError(
            f"peak_table must be a DataFrame or a path, not {type(peak_table).__name__}."
        )
    if absent := [name for name in ARCHITECTURES if name not in set(peaks.architecture)]:
        raise UserError(
            f"{source} has no {' and no '.join(absent)} in its architecture column."
            " Add models of both architectures."
        )
    settings = read_default_params("fingerprint.statistics", StatisticsSettings)
    return ArchitectureComparison(peaks, **compute_architecture_statistics(peaks, settings))
