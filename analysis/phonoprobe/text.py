"""Tokenize transcripts into the words that aligners and recognition scoring use."""

import unicodedata

import regex

LETTERS = r"[\p{L}\p{N}][\p{L}\p{M}\p{N}]*"
# Stems of the words with which transcribers describe a sound or a gap.
EVENT_PATTERN = (
    r"laugh|chuckl|giggl|cough|sneez|sniff|sigh|yawn|breath|inhal|exhal|throat|smack|click|nois"
    r"|music|applau|pause|silen|inaudib|unintellig|indistinct|unclear|crosstalk|background|foreign"
)
ANNOTATION_PATTERN = rf"""(?:
    \[[^\[\]]{{1,200}}\] | <[^<>]{{1,200}}> | \{{[^{{}}]{{1,200}}\}}
    | \(\([^()]{{0,200}}\)\) | \(%[^()]{{1,40}}%\) | \(\d*\.\d+\)  # ((sighs)), (%um%), (0.5)
    # Parentheses also enclose speech, so they need at most two words or an event: (door slams).
    | (?<!\p{{L}}) \( [\s_]* \p{{L}}+ (?:[\s_-]\p{{L}}+)? [\s_.?!]* \) (?!\p{{L}})
    | \( (?=[^()]{{1,40}}\)) (?:[^()]*[\s_])? (?:{EVENT_PATTERN}) [^()]* \)
    | (?<!\S) (?P<mark>[*+/\#]{{1,2}}) (?:\p{{L}}+[\s_])? (?:{EVENT_PATTERN})
      [\p{{L}}\s_]{{0,20}} (?P=mark)                               # *laughs*, ++noise++
    | (?<!\S) (?:&[=+-]|%) \p{{L}}[\p{{L}}:_]*                     # &=laughs, %hesitation
    | (?<!\S) !? (?:sil|sp|spn|nsn|pau) (?!\S)                     # aligners' pause symbols
)"""
_COMPILED_ANNOTATION_PATTERN = regex.compile(ANNOTATION_PATTERN, regex.VERBOSE)
WORD_PATTERN = regex.compile(
    rf"""
    {ANNOTATION_PATTERN}
    | \p{{Sc}}? \d+ (?:[.,:/]\d+)* (?: % | (?:'?{LETTERS})? )  # 3.5, $20, 5:30, 10%, 2nd
    | {LETTERS} (?:'{LETTERS})* (?: -(?=[\s)]|$) )?            # don't, or the word fragment wor-
    | &
    """,
    regex.VERBOSE,
)
# TIMIT's transcripts start with the first and last sample number: "0 46797 She had your ...".
SAMPLE_RANGE_PATTERN = regex.compile(r"^\s*(?:0\s+\d{4,}|\d{3,}\s+\d{5,})\s+(?=\D)")
# The missing-value markers of spreadsheets and data tools, and notes that a transcript is missing.
PLACEHOLDER_PATTERN = regex.compile(
    r"""
    \W* (?:
        n[\W_]*a | nan | null | nil | undefined | todo | tbd | tba | x{3,} | unk | placeholder
        | inaudible | unintelligible | untranscribed | lorem\ ipsum .*
        | not[\W_](?:available|applicable|transcribed) | to\ be\ transcribed
        | (?:no|missing)[\W_](?:transcript|transcription|text|speech|audio)(?:\ available)?
        | (?:transcript|transcription|text)[\W_](?:missing|unavailable|pending|not\ available)
        | ignore_time_segment_in_scoring
    ) \W*
    | none | unknown | missing             # with punctuation, these are one-word sentences
    | \#(?:ref!|value!|name\?|null!|num!|div/0!)
    """,
    regex.VERBOSE,
)
APOSTROPHE_TABLE = str.maketrans(dict.fromkeys("’‘ʼ`´", "'"))
NUMBER_NAMES = [
    "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven",
    "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen",
]  # fmt: skip
TENS_NAMES = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
# Only tokens with a single reading are spelled out: 0, 101 and 1984 have several.
SPOKEN_FORMS = {"&": ["and"]} | {str(n): [NUMBER_NAMES[n]] for n in range(1, 20)}
SPOKEN_FORMS |= {
    str(n): [TENS_NAMES[n // 10 - 2]] + [NUMBER_NAMES[n % 10]] * (n % 10 > 0)
    for n in range(20, 100)
}


def tokenize_transcript(text: str) -> list[str]:
    """Return the lowercase words of `text`, split at hyphens. An annotation is one word."""
    text = unicodedata.normalize("NFKC", text.translate(APOSTROPHE_TABLE)).casefold()
    text = strip_sample_range(regex.sub(r"\p{Cf}", "", text))  # format characters
    tokens = (match[0] for match in WORD_PATTERN.finditer(text))
    return [word for token in tokens for word in SPOKEN_FORMS.get(token, ["_".join(token.split())])]


def strip_sample_range(text: str) -> str:
    """Remove the two sample numbers with which a TIMIT transcript starts."""
    return SAMPLE_RANGE_PATTERN.sub("", text)


def is_annotation(word: str) -> bool:
    """Return whether the lowercase `word` is an annotation of a sound, such as [cough]."""
    return _COMPILED_ANNOTATION_PATTERN.fullmatch(word) is not None


def get_spoken_words(text: str) -> list[str]:
    """Return the words of `text` without its annotations."""
    return [word for word in tokenize_transcript(text) if not is_annotation(word)]


def is_placeholder_transcript(text: str) -> bool:
    """Return whether `text` only marks a missing transcript, as N/A, TODO and [inaudible] do.

    Any text without a spoken word is a placeholder, including "-" and "".
    """
    is_marker = PLACEHOLDER_PATTERN.fullmatch(" ".join(text.casefold().split()))
    return bool(is_marker) or not get_spoken_words(text)


def strip_accents(word: str) -> str:
    """Remove the accents from Latin letters, as English dictionaries do: café becomes cafe."""
    return regex.sub(r"(?<=[a-z])\p{M}+", "", unicodedata.normalize("NFD", word))
