"""The text normalizer that is applied to both references and hypotheses."""

import re
import unicodedata
from functools import cache, lru_cache
from typing import TYPE_CHECKING

import pandas as pd
import regex

from phonoprobe.text import ANNOTATION_PATTERN, APOSTROPHE_TABLE

if TYPE_CHECKING:
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

# Contractions that are restored where a transcript omits the apostrophe.
CONTRACTION_PATTERN = re.compile(
    r"\b(?:(?:ai|are|ca|could|did|do|does|had|has|have|is|must|should|was|were|wo|would)n(?=t\b)"
    r"|(?:he|here|how|it|let|she|that|there|what|where|who)(?=s\b)"
    r"|(?:you|they)(?=(?:re|ve|ll|d)\b)|(?:i|we|could|should|would)(?=ve\b)|i(?=m\b)"
    r"|ma(?=am\b)|o(?=clock\b))"
)
DIGIT_SEQUENCE_PATTERN = re.compile(r"(?<!\S)(?:one|\d+)(?: (?:one|\d+))+(?!\S)")
# Python refuses to convert over 4,300 digits, which a recognizer's repetition loop can produce.
LONG_NUMBER_PATTERN = re.compile(r"\d(?:[,.]?\d){99}")


def normalize_transcript(text: str) -> str:
    """Return the words of `text`, without differences of case, punctuation or number format.

    This is Whisper's English normalizer, without its British-to-American spelling table (a
    download). The steps around it cover the formats that it would score as errors.
    """
    text = unicodedata.normalize("NFKC", text.translate(APOSTROPHE_TABLE)).casefold()
    text = regex.sub(ANNOTATION_PATTERN, " ", regex.sub(r"\p{Cf}", "", text), flags=regex.VERBOSE)
    # Whisper's normalizer would delete the words in parentheses, and join quoted words.
    text = re.sub(r"[()<>\[\]]|(?<!\w)'|'(?!\w)", " ", text).replace("&", " and ")
    text = re.sub(r"\b[a-z](?:\.[a-z]\b)+", lambda match: match[0].replace(".", ""), text)  # p.m.
    text = CONTRACTION_PATTERN.sub(r"\g<0>'", re.sub(r"'s\b", "s", text))  # dog's is not "dog is"
    text = LONG_NUMBER_PATTERN.sub(r"\g<0> ", re.sub(r"\.(?!\d)|(?<=[a-z.])\.", " ", text))
    text = " ".join(re.findall(r"\S*\w\S*", _load_normalizer()(text + " ")))
    # It writes "one two" as 12, but leaves "1, 2" as two words.
    return DIGIT_SEQUENCE_PATTERN.sub(lambda m: m[0].replace("one", "1").replace(" ", ""), text)


def normalize_transcripts(texts: pd.Series) -> pd.Series:
    """Apply `normalize_transcript` to `texts`. A null becomes the empty string.

    It is skipped for a text of plain words, which only loses its case and punctuation.
    """
    texts, normalized = texts.astype("str").fillna(""), {}
    for text in texts.unique().tolist():
        words = [token.rstrip(".,;:!?") for token in text.lower().split()]
        is_plain = all(map(_is_plain_word, words))
        normalized[text] = " ".join(words) if is_plain else normalize_transcript(text)
    return texts.map(normalized).astype("str")


@lru_cache(maxsize=2**17)
def _is_plain_word(word: str) -> bool:
    """Return whether normalization keeps `word` in any sequence of such words."""
    is_numeric = word == "half" or (
        word != "and" and word in _load_normalizer().standardize_numbers.words
    )
    return (
        word.isascii() and word.isalpha() and not is_numeric and normalize_transcript(word) == word
    )


@cache
def _load_normalizer() -> "EnglishTextNormalizer":
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    return EnglishTextNormalizer({})
