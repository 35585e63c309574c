"""Deterministic sampling of a corpus's speakers and utterances."""

from collections.abc import Mapping

import pandas as pd
from pydantic import Field, PositiveInt

from phonoprobe.config.params import Settings
from phonoprobe.corpora.labels import RelabelRule, find_column, relabel_speakers
from phonoprobe.corpora.manifest import Manifest
from phonoprobe.errors import UserError


class SampleSettings(Settings):
    """A corpus's `sample` in params.yaml. None disables a limit."""

    speakers: PositiveInt | None
    min_utterances: PositiveInt
    max_utterances: PositiveInt | None
    balance: str | None
    seed: int = Field(ge=0, lt=2**64)
    leave_out: frozenset[str] = frozenset()


def sample_corpus(
    manifest: Manifest, sample: SampleSettings, labels: Mapping[str, RelabelRule]
) -> Manifest:
    """Sample speakers, round-robin over the groups of `sample.balance`, and then utterances.

    Rows are ranked by a seeded hash of their IDs, so the result does not depend on row order, and
    a larger sample contains a smaller one.
    """
    rows, speakers = manifest.utterances, manifest.speakers
    utterance_counts = speakers.speaker.map(rows.speaker.value_counts())
    is_excluded = speakers.speaker.isin(sample.leave_out)
    is_eligible = (utterance_counts >= sample.min_utterances) & ~is_excluded
    eligible = relabel_speakers(speakers, labels)[is_eligible]
    column = find_column(eligible.columns, sample.balance) if sample.balance else None
    if sample.balance and column is None:
        raise UserError(
            f"sample.balance is {sample.balance!r}, which the corpus lacks. Set it to null or to"
            f" one of its columns: {', '.join(eligible.columns)}."
        )
    groups, hashes = eligible[column] if column else 0, _hash_ids(eligible.speaker, sample.seed)
    candidates = eligible[["speaker"]].assign(hash=hashes, group=groups).dropna()
    candidates["rank"] = candidates.groupby("group").hash.rank()
    selected = candidates.sort_values(["rank", "hash"]).speaker.iloc[: sample.speakers]
    if selected.empty:
        raise UserError(
            "No speaker fits the corpus's `sample` in params.yaml. Lower its min_utterances, or"
            " set its balance to null."
            + (" A speaker who is evaluated is never drawn for training." * bool(sample.leave_out))
        )
    rows = rows[rows.speaker.isin(selected)]
    if sample.max_utterances:
        ranks = _hash_ids(rows.utterance, sample.seed).groupby(rows.speaker).rank(method="first")
        rows = rows[ranks <= sample.max_utterances]
    speakers = speakers[speakers.speaker.isin(selected)]
    if (annotations := manifest.annotations) is not None:
        annotations = annotations[annotations.utterance.isin(rows.utterance)].reset_index(drop=True)
    return Manifest(
        rows.reset_index(drop=True), speakers.reset_index(drop=True), annotations=annotations
    )


def _hash_ids(ids: pd.Series, seed: int) -> pd.Series:
    return pd.util.hash_pandas_object(ids, index=False, hash_key=f"{seed:016x}")
