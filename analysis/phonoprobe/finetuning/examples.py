"""Turn manifests into training examples: screening, the validation split and batching."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phonoprobe.audio import SAMPLE_RATE, convert_to_samples
from phonoprobe.encoders.base import MAX_SAMPLE_COUNT, MIN_SAMPLE_COUNT
from phonoprobe.encoders.decoder import ALPHABET, normalize_text
from phonoprobe.errors import UserError, format_error_list


@dataclass(frozen=True)
class Example:
    """One utterance. `speaker` and `phones` are class indices; `spans` are samples from `start`."""

    utterance: str
    audio: str
    start: float
    end: float
    text: str
    speaker: int
    phones: NDArray[np.int64]
    spans: NDArray[np.int64]


def read_training_tables(directory: Path, corpora: Sequence[str], table_name: str) -> pd.DataFrame:
    """Concatenate `table_name` of all `corpora` in `directory`, prefixing ids with the corpus."""
    tables = []
    for corpus in corpora:
        table = pd.read_parquet(directory / corpus / f"{table_name}.parquet")
        id_columns = table.columns.intersection(["utterance", "speaker"])
        tables.append(table.assign(**{name: f"{corpus}/" + table[name] for name in id_columns}))
    return pd.concat(tables, ignore_index=True)


def screen_utterances(utterances: pd.DataFrame, count_frames: Callable[[int], int]) -> pd.DataFrame:
    """Normalize `text`, and add a `reason` that is non-empty if CTC cannot use the utterance."""
    texts = utterances.text.map(normalize_text)
    sample_counts = (utterances.end - utterances.start).map(convert_to_samples)
    reasons = [
        _get_skip_reason(text, sample_count, count_frames)
        for text, sample_count in zip(texts, sample_counts, strict=True)
    ]
    rows = utterances[["utterance", "speaker", "audio", "start", "end"]]
    return rows.assign(text=texts, reason=reasons)


def _get_skip_reason(text: str, sample_count: int, count_frames: Callable[[int], int]) -> str:
    if not text:
        return "empty transcript"
    if not set(text) <= set(ALPHABET):
        return "transcript holds digits or signs"
    if not MIN_SAMPLE_COUNT < sample_count < MAX_SAMPLE_COUNT:  # strict, since resampling rounds
        min_seconds, max_seconds = MIN_SAMPLE_COUNT / SAMPLE_RATE, MAX_SAMPLE_COUNT // SAMPLE_RATE
        return f"audio is not between {min_seconds} and {max_seconds} s"
    if len(text) + sum(a == b for a, b in pairwise(text)) > count_frames(sample_count - 1):
        return "transcript too long for its audio"  # CTC needs a blank between repeated letters
    return ""


def split_utterances(
    screened: pd.DataFrame, validation_count: int, warm_up_count: int, seed: int
) -> pd.DataFrame:
    """Return the usable rows with the flags `validation` and `warm_up`, set round-robin by speaker.

    Every speaker keeps a training utterance, since each is a class of the speaker classifiers.
    """
    usable = screened[screened.reason == ""].drop(columns="reason")
    usable = usable.sample(frac=1, random_state=np.random.default_rng(seed))
    usable["position"] = usable.groupby("speaker").cumcount()
    usable = usable.sort_values("position", kind="stable")
    is_candidate = usable.pop("position") > 0
    max_count = min(validation_count, len(usable) // 2)
    is_validation = is_candidate & (is_candidate.cumsum() <= max_count)
    if usable.speaker.nunique() < 2 or not is_validation.any():
        reasons = screened.reason[screened.reason != ""].value_counts()
        raise UserError(
            "Fine-tuning needs two speakers, and two usable utterances from one of them; there are"
            f" {len(usable)} from {usable.speaker.nunique()}. Add to the training corpus.\n"
            + format_error_list([f"{count} skipped: {reason}" for reason, count in reasons.items()])
        )
    return usable.assign(
        validation=is_validation,
        warm_up=is_validation | ((~is_validation).cumsum() <= warm_up_count),
        speaker=usable.speaker.factorize(sort=True)[0],
    )


def create_examples(rows: pd.DataFrame, phones: pd.DataFrame | None = None) -> list[Example]:
    """Convert `rows` to examples. An utterance absent from `phones` is kept, with no phones."""
    if phones is None:
        phones = pd.DataFrame(columns=["utterance", "phone", "start", "end"])
    phone_indices, classes = phones.groupby("utterance").indices, phones.phone.factorize()[0]
    spans = np.rint(phones[["start", "end"]].to_numpy(float) * SAMPLE_RATE).astype(np.int64)
    examples = []
    for row in rows.itertuples():
        indices = phone_indices.get(row.utterance, np.empty(0, np.int64))
        fields = (row.utterance, row.audio, row.start, row.end, row.text, row.speaker)
        relative_spans = spans[indices] - convert_to_samples(row.start)
        examples.append(Example(*fields, classes[indices], relative_spans))
    return examples


def get_batch(examples: Sequence[Example], batch_size: int, seed: int, step: int) -> list[Example]:
    """Return the batch of the zero-based `step`. `examples` is reshuffled for each epoch."""
    offsets = range(step * batch_size, (step + 1) * batch_size)
    positions = (divmod(offset, len(examples)) for offset in offsets)
    return [examples[_get_epoch_order(len(examples), seed, epoch)[i]] for epoch, i in positions]


@lru_cache(2)
def _get_epoch_order(example_count: int, seed: int, epoch: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, epoch]).permutation(example_count)
