import pytest
from hypothesis import given
from hypothesis import strategies as st

from phonoprobe.alignment.phone_sets import CMU_PHONES
from phonoprobe.alignment.sphinx import NOISE_PHONE, guess_pronunciation
from phonoprobe.text import (
    get_spoken_words,
    is_placeholder_transcript,
    strip_accents,
    tokenize_transcript,
)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("“Don’t,” she SAID—twice.", "don't she said twice"),
        ("a well-known 'quote' (as an aside)", "a well known quote as an aside"),
        ("0 46797 She had your suit.", "she had your suit"),
        ("1984 2001 word(s)", "1984 2001 word s"),
        ("6 or 42 or 90 & 13", "six or forty two or ninety and thirteen"),
        ("in 1984, $3.50 or 10% at 5:30 on the 2nd.", "in 1984 $3.50 or 10% at 5:30 on the 2nd"),
        ("so [door slams] <NOISE> (%hesitation%) go", "so [door_slams] <noise> (%hesitation%) go"),
        ("the wor- (wor-) word", "the wor- wor- word"),
        ("\ufeffhy\u00adphen\u00a0ﬁsh", "hyphen fish"),
        ("cafe\u0301 नमस्ते Москва", "café नमस्ते москва"),
        (" ... - ", ""),
    ],
)
def test_tokenize_transcript_splits_and_normalizes(text, words):
    assert tokenize_transcript(text) == words.split()


@pytest.mark.parametrize(
    "annotation",
    [
        "(laughs)", "(Door slams)", "(clears his throat loudly)", "((sighs))", "(0.5)", "(.)",
        "*coughs*", "++NOISE++", "/unintelligible/", "&=laughs", "%HESITATION", "sp", "SIL", "<p:>",
        "[the speaker stops, turns the page and drinks some water]",
    ],
)  # fmt: skip
def test_get_spoken_words_omits_annotation(annotation):
    assert get_spoken_words(f"well {annotation} I *do* agree") == ["well", "i", "do", "agree"]


@pytest.mark.parametrize(
    "text",
    ["N/A", " n.a. ", "NA", "#N/A", "NaN", "None", "NULL", "TODO", "xxx", "[inaudible]", "-", "",
     "(no transcript)", "Transcript not available.", "#REF!"],
)  # fmt: skip
def test_is_placeholder_transcript_accepts_marker(text):
    assert is_placeholder_transcript(text)


@pytest.mark.parametrize("text", ["None.", "no", "Nan is here", "none of it", "42", "你好"])
def test_is_placeholder_transcript_rejects_speech(text):
    assert not is_placeholder_transcript(text)


def test_strip_accents_affects_only_latin_letters():
    assert [strip_accents(word) for word in ("naïve", "नमस्ते")] == ["naive", "नमस्ते"]


@given(st.text())
def test_guess_pronunciation_returns_model_phones_for_any_token(text):
    for word in tokenize_transcript(text):
        assert word.split() == [word]
        assert set() < set(guess_pronunciation(word)) <= CMU_PHONES | {NOISE_PHONE}
