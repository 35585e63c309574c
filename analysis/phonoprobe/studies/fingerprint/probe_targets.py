"""The table of probe targets, and their values in a corpus."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from phonoprobe.corpora.labels import RelabelRule, find_column, normalize_label, relabel_speakers
from phonoprobe.corpora.manifest import Manifest
from phonoprobe.embeddings.store import View
from phonoprobe.errors import UserError

ACOUSTIC_TRACKS = ("f0", "f1", "f2", "f3", "f3_f2", "intensity")
TRACK_STATISTICS = ("min", "mean", "median", "max")
ACOUSTIC_TARGETS = tuple(
    f"{track}_{statistic}" for track in ACOUSTIC_TRACKS for statistic in TRACK_STATISTICS
)
ARCHITECTURES = ("transformer", "conformer")
MISSING_NUMBER_LABELS = ("", "na", "n/a", "nan", "null", "none", "unknown", "-", "–")


@dataclass(frozen=True)
class ProbeTarget:
    """A feature that is decoded from the embeddings.

    Attributes:
        feature: Name in the result tables.
        view: Pooled view of the embeddings that the probe reads.
        source: Table that contains `columns`. `acoustics` has a row per utterance, and `phones`
            also has `duration_ms`.
        columns: Columns to predict. Their scores are averaged into the feature's score.
        is_categorical: True for classification (accuracy), False for regression (R²).
        is_published: True for the features of Roll et al., the only ones that enter the
            architecture statistics.
    """

    feature: str
    view: View
    source: Literal["speakers", "utterances", "acoustics", "phones"]
    columns: tuple[str, ...]
    is_categorical: bool
    is_published: bool = False


PROBE_TARGETS = (
    ProbeTarget("acoustic", "utterance", "acoustics", ACOUSTIC_TARGETS, False, is_published=True),
    ProbeTarget("gender", "frame", "speakers", ("gender",), True, is_published=True),
    ProbeTarget("accent", "frame", "speakers", ("first_language",), True, is_published=True),
    ProbeTarget("phoneme", "plain", "phones", ("phone",), True, is_published=True),
    ProbeTarget("duration", "plain", "phones", ("duration_ms",), False, is_published=True),
)
FEATURES = tuple(target.feature for target in PROBE_TARGETS if target.is_published)


@dataclass(frozen=True)
class CorpusTargets:
    """The probe targets of one corpus.

    Attributes:
        targets: `PROBE_TARGETS`, followed by the user's columns.
        speakers: Indexed by speaker, with a column per speaker-level feature in the corpus.
        utterances: Indexed by utterance, with a column per utterance-level feature in the corpus.
    """

    targets: tuple[ProbeTarget, ...]
    speakers: pd.DataFrame
    utterances: pd.DataFrame


def get_feature_name(target: str) -> str:
    """Return the feature whose score includes the target named `target`."""
    return "acoustic" if target in ACOUSTIC_TARGETS else target


def build_corpus_targets(
    manifest: Manifest,
    labels: Mapping[str, RelabelRule],
    accents: Sequence[str],
    probes: Sequence[str] = (),
) -> CorpusTargets:
    """Collect the target values of `manifest`, under its `corpora.<name>` settings.

    Args:
        manifest: The corpus.
        labels: Relabelling rules of the speaker columns.
        accents: Classes of the accent target. Empty selects every first language.
        probes: Speaker or utterance columns to probe in addition to `PROBE_TARGETS`.

    Raises:
        UserError: If a name in `probes` is not a column of `manifest`.
    """
    tables = {
        "speakers": relabel_speakers(manifest.speakers, labels).set_index("speaker"),
        "utterances": manifest.utterances.set_index("utterance"),
    }
    values = {source: table[[]] for source, table in tables.items()}
    for target in PROBE_TARGETS:
        table = tables.get(target.source)
        if table is not None and (column := find_column(table.columns, target.columns[0])):
            raw = table[column]
            values[target.source][target.feature] = (
                raw if target.is_categorical else _parse_numbers(raw)
            )
    if accents and "accent" in values["speakers"]:
        spellings = {normalize_label(accent): accent for accent in accents}
        normalized = values["speakers"].accent.map(normalize_label, na_action="ignore")
        values["speakers"]["accent"] = normalized.map(spellings)
    user_targets = {}
    for name in probes:
        target, column_values = _build_user_target(name, tables, manifest.speakers)
        user_targets[target.feature] = target
        values[target.source][target.feature] = column_values
    return CorpusTargets((*PROBE_TARGETS, *user_targets.values()), **values)


def _infer_value_type(values: pd.Series) -> pd.Series:
    """Return `values` as floats if they are numbers with over two distinct values, else as text."""
    numbers = _parse_numbers(values)
    text = values.astype("str")
    is_missing = values.isna() | text.str.casefold().isin(MISSING_NUMBER_LABELS)
    if numbers.notna().any() and (numbers.notna() | is_missing).all():
        return numbers if numbers.nunique() > 2 else numbers.astype("str")
    return text.mask(text == "")


def _parse_numbers(values: pd.Series) -> pd.Series:
    text = values.astype("str").str.replace(",", ".")
    numbers = pd.to_numeric(text, errors="coerce").astype(float)
    return numbers.where(np.isfinite(numbers))


def _build_user_target(
    name: str, tables: Mapping[str, pd.DataFrame], raw_speakers: pd.DataFrame
) -> tuple[ProbeTarget, pd.Series]:
    """Return the target for the column `name` and its values. Numeric columns are not binned."""
    speaker_column = find_column(tables["speakers"].columns, name)
    column = speaker_column or find_column(tables["utterances"].columns, name)
    if column is None or column == "speaker":
        raise UserError(
            f"Cannot probe {name!r}: the manifest has no such column. The columns with one value"
            f" per speaker are: {', '.join(tables['speakers'].columns) or 'none'}."
        )
    source: Literal["speakers", "utterances"] = "speakers" if speaker_column else "utterances"
    values = _infer_value_type(tables[source][column])
    if speaker_column in raw_speakers:
        raw_values = _infer_value_type(raw_speakers.set_index("speaker")[column])
        values = raw_values if raw_values.dtype == float else values
    is_categorical = values.dtype != float
    reserved_names = {*ACOUSTIC_TARGETS, *(target.feature for target in PROBE_TARGETS)}
    feature = f"{column} (column)" if column.casefold() in reserved_names else column
    view: View = "frame" if speaker_column and is_categorical else "utterance"
    return ProbeTarget(feature, view, source, (column,), is_categorical), values
