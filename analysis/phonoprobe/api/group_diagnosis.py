"""The fairness study's public functions, which work on an `Embeddings` or a plain array."""

import json
import logging
import tempfile
import zlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from phonoprobe.api.vectors import LayerReader, Vectors, create_layer_reader, require_stored_rows
from phonoprobe.config.params import read_default_params
from phonoprobe.corpora.labels import find_column, normalize_label
from phonoprobe.corpora.manifest import build_dropped_table
from phonoprobe.embeddings.store import FORMAT_VERSION, METADATA_FILE_NAME, Embeddings
from phonoprobe.errors import UserError
from phonoprobe.studies.fairness import knn
from phonoprobe.studies.fairness.diagnosis_rule import DiagnosisSettings
from phonoprobe.studies.fairness.group_probing import probe_groups
from phonoprobe.studies.fairness.group_summary import build_group_summary
from phonoprobe.studies.fairness.measurement_settings import (
    FairnessProbeSettings,
    KnnSettings,
    OutlierSettings,
)
from phonoprobe.studies.fairness.phone_vectors import PhoneVectors
from phonoprobe.studies.fairness.speaker_groups import Variable
from phonoprobe.studies.fairness.speaker_splits import GroupSettings
from phonoprobe.studies.fairness.study_design import build_study_design

if TYPE_CHECKING:
    from matplotlib.figure import Figure

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class GroupDiagnosis:
    """The result of `diagnose_groups`.

    Attributes:
        summary: A row per group, with the columns of summary.csv. `corpus` is empty, and `encoder`
            is the model of an `Embeddings`, or "vectors" for an array.
        settings: The error rate and margins of the decision rule.
    """

    summary: pd.DataFrame
    settings: DiagnosisSettings

    def plot(self) -> "Figure":
        """Plot each group's F1 difference and its three parts, with confidence intervals.

        Raises:
            UserError: If no groups were compared.
        """
        from phonoprobe.report.fairness.diagnosis_figures import plot_diagnosis_evidence
        from phonoprobe.report.style import assign_line_styles

        rows = self.summary.dropna(subset="best_layer").query("diagnosis != 'reference'")
        if rows.empty:
            raise UserError("No groups were compared; summary.reason gives the cause for each.")
        styles = assign_line_styles(rows.encoder)
        return plot_diagnosis_evidence(rows, styles, self.settings.f1_margin)


def compute_knn_distances(vectors: Vectors, labels: ArrayLike, k: int = 3) -> pd.Series:
    """Compute the spread of one speaker's vectors within each label.

    The vectors are standardized and projected on the principal components that explain 95% of their
    variance. A label's distance is the mean squared distance from each of its rows to the `k`
    nearest other rows of that label. It decreases as the row count grows, so compare only equal
    counts. Outliers are not removed, and the row order does not matter.

    Args:
        vectors: An array of rows × width or layers × rows × width, or an `Embeddings`, whose
            `normalised` view is used.
        labels: The label of each row, such as its phoneme.
        k: The number of neighbors.

    Returns:
        The distances indexed by `label`, or by `layer` and `label` unless `vectors` is
        two-dimensional. The distance is NaN for a label with at most `k` rows.

    Raises:
        UserError: If an argument is invalid, or no label has more than `k` rows.
    """
    reader = create_layer_reader(vectors, "normalised")
    if not isinstance(k, int | np.integer) or k < 1:
        raise UserError(f"k must be a positive integer, not {k!r}.")
    if np.ndim(labels) != 1 or pd.isna(labels).any():
        raise UserError("labels must be a one-dimensional sequence without missing values.")
    codes, names = pd.factorize(pd.Series(labels), sort=True)
    reader.validate_length("labels", len(codes))
    is_measurable = np.bincount(codes) > k
    if not is_measurable.any():
        raise UserError(f"No label has more than k ({k}) rows.")
    if not is_measurable.all():
        logger.warning("Labels with at most k (%d) rows: %s", k, list(names[~is_measurable]))
    order = np.lexsort((_hash_rows(reader), codes))
    variance_kept = read_default_params("knn", KnnSettings).variance_kept
    distances = np.full((reader.layer_count, len(names)), np.nan)
    for layer in range(reader.layer_count):
        scores = knn.compute_principal_scores(reader.read_layer(layer)[order], variance_kept)
        for code in np.flatnonzero(is_measurable):
            label_scores = scores[None, codes[order] == code]
            distances[layer, code] = knn.compute_neighbor_distances(label_scores, k)[0, 0]
    index = pd.MultiIndex.from_product([range(len(distances)), names], names=["layer", "label"])
    result = pd.Series(distances.ravel(), index, name="knn")
    has_layers = isinstance(vectors, Embeddings) or np.ndim(vectors) == 3
    return result if has_layers else result.droplevel("layer")


def diagnose_groups(
    vectors: Vectors, tokens: pd.DataFrame, by: str, reference: str | None = None
) -> GroupDiagnosis:
    """Split each speaker group's F1 gap into shifted phonemes (bias) and spread (variance).

    This runs the study of docs/fairness.md with the default settings. The order of the rows does
    not matter. An array is copied to a temporary file, which the worker processes share.

    Args:
        vectors: One vector per phone token: an array of rows × width or layers × rows × width, or
            an `Embeddings`, whose `normalised` view is used.
        tokens: A row per vector, matched by position, with the columns `speaker`, `phone` and `by`.
            For an `Embeddings`, use `embeddings.phones.merge(embeddings.speakers)`. Optional
            columns: `word`, to match the groups on text; `start` and `end` in seconds, to match
            them on phone duration and, with `utterance` and no `word`, on adjacent phones;
            `gender`, to stratify the splits; and `rank`, the priority of a speaker's tokens of a
            phoneme when there are more than needed (default: pseudorandom).
        by: The column of `tokens` with each speaker's group. Speakers without a value are omitted.
        reference: The group that the others are compared with; by default the largest.

    Returns:
        The diagnosis of each group. The columns that need audio or an alignment's records (log-mel,
        recording conditions, `words_lost`) are NaN, as are those that need a column that `tokens`
        lacks.

    Raises:
        UserError: If an argument is invalid. A group that is too small is `underpowered` instead.
    """
    reader = create_layer_reader(vectors, "normalised", reads_all_rows=False)
    phones, speakers = _parse_tokens(tokens, by, vectors, reader)
    groups = sorted(speakers[by].dropna().unique())
    reference = None if reference is None else str(reference)
    if reference is not None and normalize_label(reference) not in map(normalize_label, groups):
        raise UserError(f"reference {reference!r} is not a value of tokens[{by!r}]: {groups}.")
    design = build_study_design(
        speakers[["speaker"]].assign(utterance=speakers.speaker),
        speakers,
        phones.assign(utterance=phones.speaker, word_index=0).drop(columns="speaker"),
        build_dropped_table([]),
        {by: Variable(reference=reference)},
        read_default_params("groups", GroupSettings),
    )
    if isinstance(vectors, Embeddings):
        require_stored_rows(vectors, "normalised", design.select_read_rows(phones))
    with tempfile.TemporaryDirectory() as name:
        store = _write_store(vectors, reader, phones, Path(name))
        outliers = read_default_params("outliers", OutlierSettings)
        phone_vectors = PhoneVectors(store, design.phonemes.phone, outliers)
        probe_settings = read_default_params("fairness", FairnessProbeSettings)
        knn_settings, directory = read_default_params("knn", KnnSettings), Path(name, "scores")
        probes = probe_groups(phone_vectors, design, probe_settings, directory)
        distances = knn.measure_knn_distances(phone_vectors, design, None, knn_settings, directory)
    settings = read_default_params("diagnosis", DiagnosisSettings)
    summary = build_group_summary(design, probes, distances, settings)
    unknown_prefixes = ("words_lost",) if "word" in tokens else ("words_lost", "shared_")
    summary[summary.columns[summary.columns.str.startswith(unknown_prefixes)]] = np.nan
    summary.insert(0, "encoder", store.metadata["model"])
    summary.insert(0, "corpus", "")
    return GroupDiagnosis(summary, settings)


def _hash_rows(reader: LayerReader) -> NDArray[np.int64]:
    """Return a checksum of each row over all layers, as a sort key independent of the row order."""
    checksums = [0] * reader.row_count
    for layer in range(reader.layer_count):
        checksums = list(map(zlib.crc32, np.ascontiguousarray(reader.read_layer(layer)), checksums))
    return np.array(checksums)


def _hash_stored_rows(vectors: Vectors, reader: LayerReader) -> NDArray[np.int64]:
    """Return the result of `_hash_rows`, with 0 for the rows that a pipeline's store omits."""
    if not isinstance(vectors, Embeddings):
        return _hash_rows(reader)
    rows, checksums = vectors.get_stored_rows("normalised"), np.zeros(reader.row_count, np.int64)
    read_layer = partial(vectors.layer, view="normalised", rows=rows)
    checksums[rows] = _hash_rows(LayerReader(reader.layer_count, len(rows), read_layer))
    return checksums


def _parse_tokens(
    tokens: pd.DataFrame, by: str, vectors: Vectors, reader: LayerReader
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Validate `tokens`, and return its phone table and its speaker table.

    The phones are in an order that depends only on their content, indexed by position in `tokens`.
    """
    if not isinstance(tokens, pd.DataFrame):
        raise UserError(f"tokens must be a DataFrame, not {type(tokens).__name__}.")
    if not isinstance(by, str) or by in ("speaker", "phone"):
        raise UserError(f"by must name one column of speaker groups, not {by!r}.")
    if missing := [column for column in ("speaker", "phone", by) if column not in tokens]:
        raise UserError(f"tokens lacks the columns {missing}; it has {list(tokens.columns)}.")
    reader.validate_length("tokens", len(tokens))
    tokens = tokens.reset_index(drop=True)
    if tokens[["speaker", "phone"]].isna().any(axis=None) or tokens.phone.nunique() < 2:
        raise UserError("tokens needs a speaker and a phone in every row, and two distinct phones.")
    gender_column = find_column(map(str, tokens.columns), "gender") or by
    speakers = tokens[list(dict.fromkeys(["speaker", by, gender_column]))].astype("str")
    speakers = speakers.drop_duplicates().sort_values("speaker", ignore_index=True)
    if len(duplicates := speakers.speaker[speakers.speaker.duplicated()]):
        columns = " or ".join(speakers.columns[1:])
        raise UserError(f"Speaker {duplicates.iloc[0]!r} has more than one {columns} in tokens.")
    labels = tokens.reindex(columns=["speaker", "phone", "word"]).astype("str").fillna("")
    try:
        numbers = tokens.drop(columns=by).reindex(columns=["rank", "start", "end"]).astype(float)
    except (TypeError, ValueError) as error:
        raise UserError(f"rank, start and end in tokens must be numeric: {error}") from None
    if {"utterance", "start"} <= set(tokens):
        labels["utterance"] = tokens.utterance.astype("str").fillna("")
    phones = labels.join(numbers).assign(checksum=_hash_stored_rows(vectors, reader))
    phones = phones.sort_values(["speaker", "phone", "rank", "checksum", "word", "start", "end"])
    return phones.assign(rank=phones.groupby(["speaker", "phone"]).cumcount()), speakers


def _write_store(
    vectors: Vectors, reader: LayerReader, phones: pd.DataFrame, directory: Path
) -> Embeddings:
    """Write `vectors` and `phones` to `directory` as a store with only the `normalised` view."""
    metadata = {"format": FORMAT_VERSION, "model": "vectors", "layers": reader.layer_count}
    array_path, phones = directory / "normalised.npy", phones.sort_index()
    if isinstance(vectors, Embeddings):
        is_shifted = (phones.start - vectors.phones.start).abs() > 1e-3  # false without `start`
        if (is_shifted | (phones.speaker != vectors.phones.speaker)).any():
            raise UserError("tokens must have the rows of vectors.phones, in the same order.")
        metadata = vectors.metadata
        for path in vectors.directory.resolve().glob("normalised.np[yz]"):
            (directory / path.name).symlink_to(path)
    else:
        array = np.asarray(vectors, np.float32)
        np.save(array_path, array.reshape(reader.layer_count, reader.row_count, -1))
    phones.to_parquet(directory / "phones.parquet", index=False)
    (directory / METADATA_FILE_NAME).write_text(json.dumps(metadata))
    return Embeddings(directory)
