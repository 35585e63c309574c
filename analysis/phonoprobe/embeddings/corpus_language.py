"""Detection of English transcripts, which selects the language token of Whisper's prompt.

Whisper's own detection often takes accented English for the speaker's first language and then
translates it, so an English corpus is decoded as English throughout.
"""

import re
from collections.abc import Iterable
from pathlib import Path

import pocketsphinx

MIN_ENGLISH_WORD_FRACTION = 0.8
WORD_PATTERN = re.compile(r"[^\W\d_]+")


def is_english(texts: Iterable[str]) -> bool:
    """Return whether at least `MIN_ENGLISH_WORD_FRACTION` of the words are in CMUdict."""
    path = Path(pocketsphinx.get_model_path("en-us/cmudict-en-us.dict"))
    dictionary = set(re.findall(r"^[a-z]+", path.read_text("utf-8"), re.MULTILINE))
    known = [word in dictionary for text in texts for word in WORD_PATTERN.findall(text.lower())]
    return bool(known) and sum(known) >= MIN_ENGLISH_WORD_FRACTION * len(known)
