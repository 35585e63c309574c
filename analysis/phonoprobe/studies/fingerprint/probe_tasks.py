"""Probe tasks: the rows, target values and speaker-disjoint folds of each probe."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt

from phonoprobe.config.params import Settings
from phonoprobe.embeddings.selection import EmbeddingIndex
from phonoprobe.embeddings.store import VIEW_TABLES, Embeddings, View
from phonoprobe.errors import UserError
from phonoprobe.probes.speaker_folds import split_stratified_folds
from phonoprobe.studies.fingerprint.probe_targets import FEATURES, CorpusTargets, ProbeTarget

VALIDATION_FOLD_COUNT = 5  # one fifth of the non-test speakers select the penalty or the epoch
MIN_ROW_COUNT = 20
MIN_TEST_SPEAKER_COUNT = 3

RowIndices = NDArray[np.intp]


def _validate_probe_name(name: str) -> str:
    if not re.fullmatch(r"convex|adam|mlp|pca-[1-9]\d*", name):
        raise ValueError("a probe is convex, adam, mlp, or pca-N for N principal components")
    return name


ProbeName = Annotated[str, AfterValidator(_validate_probe_name)]


class FingerprintProbeSettings(Settings):
    """`fingerprint.probes` in params.yaml."""

    probe: ProbeName
    other_probes: dict[ProbeName, PositiveInt | None]  # probe -> layer count; None for all layers
    shuffled_layers: int = Field(ge=0)
    split: Literal["cross-validation", "80/10/10"]
    folds: int = Field(ge=2)
    min_speakers: int = Field(ge=6)
    min_class_speakers: int = Field(ge=4)
    utterances: PositiveInt
    frames: PositiveInt
    phones: PositiveInt
    logistic_strengths: list[PositiveFloat] = Field(min_length=1)
    ridge_strengths: list[PositiveFloat] = Field(min_length=1)
    mlp_width: PositiveInt
    seed: int = Field(ge=0)


class UnsupportedTargetError(UserError):
    """The data cannot support a target. The message is the `reason` in tasks.csv."""


@dataclass(frozen=True)
class ProbeTask:
    """Targets that are fitted together on the same rows.

    `y` contains class indices, or standardized values (rows × targets) if `class_count` is 0.
    Each fold is the training, validation and test indices into `rows`.
    """

    targets: list[str]
    view: View
    rows: RowIndices
    speakers: NDArray
    weights: NDArray[np.float64]
    y: NDArray
    class_count: int
    folds: list[tuple[RowIndices, ...]]


def plan_probe_tasks(
    index: EmbeddingIndex | Embeddings,
    acoustics: pd.DataFrame,
    targets: CorpusTargets,
    settings: FingerprintProbeSettings,
    shuffled: bool = False,
) -> tuple[list[ProbeTask], pd.DataFrame]:
    """Return the supported tasks, and a table of each target's size or reason for being skipped.

    `index` contains the row tables of the embeddings. If `shuffled`, the values are permuted.
    """
    tasks, records = [], []
    # Only the published labels stratify the folds, so an added target changes no other result.
    labels = targets.speakers[[name for name in FEATURES if name in targets.speakers]]
    default_strata = pd.Series([repr(row) for row in labels.to_numpy()], labels.index)
    for target in targets.targets:
        rng = np.random.default_rng(settings.seed)
        table_name = VIEW_TABLES[target.view]
        rows = getattr(index, table_name)
        rows = rows[rows.sampled] if table_name == "phones" else rows
        is_acoustic = target.source == "acoustics"
        for names in _group_columns(acoustics, target) if is_acoustic else [[target.feature]]:
            try:
                if target.source == "speakers":
                    by_speaker = _select_speaker_values(target, targets, rows, settings)
                    by_speaker = _permute_values(by_speaker, rng) if shuffled else by_speaker
                    values = rows.speaker.map(by_speaker).to_frame().dropna()
                    strata = by_speaker if target.is_categorical else default_strata
                else:
                    values = _select_row_values(target, names, targets, rows, acoustics, settings)
                    values = _permute_values(values, rng) if shuffled else values
                    strata = default_strata
                row_count = min(len(values), getattr(settings, table_name))
                values = values.sample(row_count, random_state=rng).sort_index()
                values.columns = names
                task = build_probe_task(target, rows.loc[values.index], values, strata, settings)
            except UnsupportedTargetError as error:
                records += [(name, 0, 0, 0, str(error)) for name in names]
            else:
                tasks.append(task)
                counts = len(task.rows), len(set(task.speakers)), task.class_count
                records += [(name, *counts, "") for name in names]
    return tasks, pd.DataFrame(records, columns=["target", "rows", "speakers", "classes", "reason"])


def build_probe_task(
    target: ProbeTarget,
    rows: pd.DataFrame,
    values: pd.DataFrame,
    strata: pd.Series,
    settings: FingerprintProbeSettings,
) -> ProbeTask:
    """Build the task that predicts `values` on `rows`, with speakers stratified by `strata`.

    Raises:
        UnsupportedTargetError: If there are too few speakers or rows, or a column is constant.
    """
    if (speaker_count := rows.speaker.nunique()) < settings.min_speakers:
        raise UnsupportedTargetError(
            f"it takes {settings.min_speakers} speakers, and {speaker_count} have a value"
        )
    if len(rows) < MIN_ROW_COUNT:
        raise UnsupportedTargetError(
            f"it takes {MIN_ROW_COUNT} {VIEW_TABLES[target.view]}, and there are {len(rows)}"
        )
    if values.nunique().min() < 2:
        raise UnsupportedTargetError("its value never varies")
    folds = [
        tuple(np.flatnonzero(rows.speaker.isin(speakers)) for speakers in split)
        for split in _split_speakers(strata[rows.speaker.unique()].to_dict(), settings)
    ]
    test_rows = np.concatenate([test for *_, test in folds])
    if (
        rows.speaker.iloc[test_rows].nunique() < MIN_TEST_SPEAKER_COUNT
        or values.iloc[test_rows].nunique().min() < 2
    ):
        raise UnsupportedTargetError(
            "a tenth of the speakers is too few to test on; use cross-validation"
        )
    weights = np.ones(len(rows))
    if target.view == "frame":  # each utterance has a total weight of 1, whatever its frame count
        weights /= rows.groupby("utterance").speaker.transform("size").to_numpy()
    if target.is_categorical:
        y, classes = pd.factorize(values.iloc[:, 0], sort=True)
    else:
        y, classes = ((values - values.mean()) / values.std()).to_numpy(np.float32), []
    indices, speakers = rows.index.to_numpy(), rows.speaker.to_numpy()
    return ProbeTask(list(values), target.view, indices, speakers, weights, y, len(classes), folds)


def _group_columns(acoustics: pd.DataFrame, target: ProbeTarget) -> list[list[str]]:
    """Group the columns of `target` that are missing in the same rows, and so can share a fit."""
    groups: dict[tuple[bytes, bool], list[str]] = {}
    for name in target.columns:
        key = acoustics[name].isna().to_numpy().tobytes(), acoustics[name].nunique() > 1
        groups.setdefault(key, []).append(name)
    return list(groups.values())


def _select_speaker_values(
    target: ProbeTarget,
    targets: CorpusTargets,
    rows: pd.DataFrame,
    settings: FingerprintProbeSettings,
) -> pd.Series:
    values = _get_target_column(target, targets.speakers)
    values = values[values.index.isin(rows.speaker)].dropna()
    return _drop_small_classes(target, values, values.value_counts(), settings)


def _select_row_values(
    target: ProbeTarget,
    names: list[str],
    targets: CorpusTargets,
    rows: pd.DataFrame,
    acoustics: pd.DataFrame,
    settings: FingerprintProbeSettings,
) -> pd.DataFrame:
    if target.source == "acoustics":
        return rows.join(acoustics.set_index("utterance"), on="utterance")[names].dropna()
    if target.source == "phones":
        phones = rows.assign(duration_ms=(1000 * (rows.end - rows.start)).round(3))
        return phones[list(target.columns)].dropna()
    values = rows.utterance.map(_get_target_column(target, targets.utterances)).dropna()
    speaker_counts = rows.speaker[values.index].groupby(values).nunique()
    return _drop_small_classes(target, values, speaker_counts, settings).to_frame()


def _get_target_column(target: ProbeTarget, table: pd.DataFrame) -> pd.Series:
    if target.feature not in table:
        column = target.columns[0].replace("_", " ")
        raise UnsupportedTargetError(f"the corpus has no {column} column")
    return table[target.feature]


def _drop_small_classes(
    target: ProbeTarget,
    values: pd.Series,
    speaker_counts: pd.Series,
    settings: FingerprintProbeSettings,
) -> pd.Series:
    """Drop the classes with fewer than `min_class_speakers` speakers from a categorical target."""
    if not target.is_categorical:
        return values
    classes = speaker_counts.index[speaker_counts >= settings.min_class_speakers]
    if len(classes) < 2:
        scope = " among the listed accents" if target.feature == "accent" else ""
        counts = ", ".join(f"{name} {count}" for name, count in speaker_counts.head(6).items())
        raise UnsupportedTargetError(
            f"it takes two {target.columns[0].replace('_', ' ')} classes{scope} with"
            f" {settings.min_class_speakers} speakers each (found: {counts or 'none'})"
        )
    return values[values.isin(classes)]


def _permute_values(values: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    return values.sample(frac=1, random_state=rng).set_axis(values.index)


def _split_speakers(
    strata: dict[str, str], settings: FingerprintProbeSettings
) -> Iterator[tuple[list[str], ...]]:
    """Yield the training, validation and test speakers of each fold."""
    rng = np.random.default_rng(settings.seed)
    if settings.split == "80/10/10":
        test, validation, *training = split_stratified_folds(strata, 10, rng)
        yield [speaker for fold in training for speaker in fold], validation, test
        return
    for test in split_stratified_folds(strata, min(settings.folds, len(strata)), rng):
        remaining = {speaker: strata[speaker] for speaker in strata.keys() - test}
        validation, *training = split_stratified_folds(remaining, VALIDATION_FOLD_COUNT, rng)
        yield [speaker for fold in training for speaker in fold], validation, test
