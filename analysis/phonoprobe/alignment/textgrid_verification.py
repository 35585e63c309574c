"""Find given alignments whose words are not those of their transcript, or of their audio."""

import logging
from collections.abc import Callable

import pandas as pd
from anyascii import anyascii
from rapidfuzz import fuzz

from phonoprobe.text import get_spoken_words, is_placeholder_transcript

logger = logging.getLogger(__name__)

MIN_TEXT_SIMILARITY = 70  # percent, of the shorter text to its best match in the longer
MIN_WORD_COUNT = 3
EXCERPT_SECONDS = 5.0
EXCERPT_MARGIN_SECONDS = 0.1
MIN_SPEAKER_COUNT = 6  # the smallest group that is compared by default
MIN_VERIFIED_FRACTION = 0.25


def get_aligned_words(phones: pd.DataFrame) -> pd.DataFrame:
    """Return the `utterance`, `word`, `start` and `end` of each labelled word in `phones`."""
    by_word = phones[phones.word != ""].groupby(["utterance", "word_index"], sort=False)
    words = by_word.agg(word=("word", "first"), start=("start", "min"), end=("end", "max"))
    return words.reset_index()


def find_conflicting_texts(utterances: pd.DataFrame, words: pd.DataFrame) -> list[str]:
    """Return the IDs of the `utterances` whose `text` is unrelated to their aligned `words`.

    Either may cover only part of the other. Texts under `MIN_WORD_COUNT` words are not compared,
    because one numeral or abbreviation could make them differ.
    """
    aligned_texts = words.groupby("utterance").word.agg(" ".join)
    rows = utterances.assign(aligned_text=utterances.utterance.map(aligned_texts))
    return [
        row.utterance
        for row in rows.dropna(subset="aligned_text").itertuples()
        if not is_placeholder_transcript(row.text) and _are_unrelated(row.text, row.aligned_text)
    ]


def _are_unrelated(*texts: str) -> bool:
    words = [[word for word in get_spoken_words(text) if word[0].isalpha()] for text in texts]
    if min(map(len, words)) < MIN_WORD_COUNT:
        return False
    first, second = (anyascii(" ".join(text_words)).lower() for text_words in words)
    # Words that were aligned as `spn` are missing from one text, which token sets tolerate.
    return fuzz.token_set_ratio(first, second) < MIN_TEXT_SIMILARITY and (
        fuzz.partial_ratio(first, second) < MIN_TEXT_SIMILARITY
    )


def build_excerpts(utterances: pd.DataFrame, words: pd.DataFrame) -> pd.DataFrame:
    """Return `utterances`, each cut to its first `EXCERPT_SECONDS` of `words`, which are `text`."""
    onsets = words.groupby("utterance").start.transform("min")
    excerpts = words[words.end <= onsets + EXCERPT_SECONDS].groupby("utterance").agg(
        text=("word", " ".join), word_count=("word", "size"), onset=("start", "min"),
        offset=("end", "max"),
    )  # fmt: skip
    excerpts = excerpts[excerpts.word_count >= MIN_WORD_COUNT]
    rows = utterances.drop(columns="text").join(excerpts, on="utterance", how="inner")
    rows = rows[~rows.text.map(is_placeholder_transcript).astype(bool)]
    return rows.assign(
        start=(rows.onset - EXCERPT_MARGIN_SECONDS).clip(lower=rows.start),
        end=(rows.offset + EXCERPT_MARGIN_SECONDS).clip(upper=rows.end),
    )


def find_mismatched_excerpts(
    excerpts: pd.DataFrame,
    find_suspects: Callable[[pd.DataFrame, str], pd.DataFrame],
    find_mismatches: Callable[[pd.DataFrame, str], list[str]],
) -> list[str]:
    """Check one excerpt per speaker, and then the others of each speaker whose first one failed.

    TextGrids may be in any language, but the checks know only English. So nothing is flagged
    unless they accept `MIN_VERIFIED_FRACTION` of the speakers.

    Args:
        excerpts: The result of `build_excerpts`.
        find_suspects: Returns the rows that PocketSphinx fits poorly, given a checkpoint name.
        find_mismatches: Returns the IDs of the rows that Whisper rejects, likewise.
    """
    sample = excerpts.sort_values("word_count", kind="stable").groupby("speaker").tail(1)
    if len(sample) < MIN_SPEAKER_COUNT:
        return []
    suspects = find_suspects(sample, "sample-fit")
    has_good_fit = len(suspects) < len(sample)
    mismatched_ids = find_mismatches(suspects, "sample-verdicts") if has_good_fit else []
    if not has_good_fit or len(mismatched_ids) > (1 - MIN_VERIFIED_FRACTION) * len(sample):
        logger.warning(
            "The TextGrids' words could not be confirmed in the audio, so they are used as given."
            " If the speech is English, check that each TextGrid belongs to its recording."
        )
        return []
    speakers = sample.speaker[sample.utterance.isin(mismatched_ids)]
    others = excerpts[excerpts.speaker.isin(speakers) & ~excerpts.utterance.isin(mismatched_ids)]
    return mismatched_ids + find_mismatches(find_suspects(others, "other-fit"), "other-verdicts")
