import jiwer
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phonoprobe.alignment.utterance_alignment import ALIGNMENT_FAILURE, TRANSCRIPT_MISMATCH
from phonoprobe.studies.recognition.error_counts import (
    compute_speaker_rates,
    count_errors,
    select_references,
)
from phonoprobe.studies.recognition.normalization import normalize_transcript, normalize_transcripts

VOCABULARY = ["please", "call", "stella", "ask", "her", "to", "bring", "these", "things"]


def create_utterances(texts, speakers="a"):
    names = [f"u{index}" for index in range(len(texts))]
    return pd.DataFrame({"utterance": names, "speaker": speakers, "text": texts})


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Please call Stella. Ask her!", "PLEASE CALL STELLA ASK HER"),
        ("Six spoons, five slabs", "6 spoons 5 slabs"),
        ("twenty-five dollars", "$25"),
        ("one two three", "1, 2, 3."),
        ("one thousand two hundred", "1,200"),
        ("the third of May, nineteen eighty four", "the 3rd of may 1984"),
        ("at five thirty p.m.", "at 5:30 PM"),
        ("wake me at seven o'clock", "wake me at 7 oclock"),
        ("fifty percent", "50%"),
        ("I don’t know", "i dont know"),
        ("It's Stella's", "its stellas"),
        ("we'll go", "we will go"),
        ("call (if you can) 'Stella' — “now”…", "call if you can stella now"),
        ("salt & pepper [cough]", "salt and pepper"),
        ("cafe\u0301 ＴＥＡ\u200b", "cafe tea"),
    ],
)
def test_normalize_transcript_ignores_formatting(first, second):
    assert normalize_transcript(first) == normalize_transcript(second) != ""


@pytest.mark.parametrize(("first", "second"), [("six", "60"), ("we'll", "well"), ("dog's", "dog")])
def test_normalize_transcript_keeps_different_words_apart(first, second):
    assert normalize_transcript(first) != normalize_transcript(second)


@given(
    st.text()
    | st.lists(st.sampled_from([*"10.,$% ٣²", "point ", "and a half ", "double ", "million "])).map(
        "".join
    )
)
def test_normalize_transcript_accepts_any_text(text):
    normalized = normalize_transcript(text)
    assert normalized == " ".join(normalized.split())


@pytest.mark.parametrize("unit", ["1", "1,", "one "])
def test_normalize_transcript_accepts_repetition_loops(unit):
    assert set(normalize_transcript(unit * 5000)) == {"1"}


def test_normalize_transcripts_equals_the_full_normalizer():
    rng = np.random.default_rng(0)
    tokens = [
        *VOCABULARY,
        "And",
        "a",
        "half",
        "p.",
        "m.",
        "Bob?!",
        "one",
        "point",
        "um",
        "its",
        ".",
    ]
    texts = pd.Series([" ".join(rng.choice(tokens, rng.integers(5))) for _ in range(1000)])
    assert list(normalize_transcripts(texts)) == list(map(normalize_transcript, texts))


def test_speaker_rates_agree_with_jiwer():
    rng = np.random.default_rng(0)
    texts, recognized = (
        [" ".join(rng.choice(VOCABULARY, rng.integers(low, 12))) for _ in range(200)]
        for low in (1, 0)
    )
    utterances = create_utterances(texts, rng.choice(list("abcd"), 200)).assign(
        recognized=recognized
    )
    hypotheses = create_utterances(recognized).sample(frac=1, random_state=0)
    rates = compute_speaker_rates(count_errors(select_references(utterances), hypotheses))
    for speaker, rows in utterances.groupby("speaker"):
        expected, actual = (
            jiwer.process_words(list(rows.text), list(rows.recognized)),
            rates.loc[speaker],
        )
        assert actual.wer == pytest.approx(expected.wer)
        assert actual.cer == pytest.approx(jiwer.cer(list(rows.text), list(rows.recognized)))
        for name in ("substitutions", "deletions", "insertions"):
            assert actual[name] == getattr(expected, name)


def test_count_errors_counts_empty_and_null_hypotheses_as_deletions():
    references = select_references(create_utterances(["please call stella"] * 4))
    counts = count_errors(references, create_utterances(["", None, " ... ", np.nan]))
    assert list(counts.deletions) == list(counts.errors) == [3] * 4


def test_select_references_excludes_unusable_transcripts_but_not_alignment_failures():
    texts = ["0 46797 Call Stella.", "call stella", "call stella", "N/A", "[inaudible]", "um", ""]
    utterances = create_utterances(texts)
    dropped = utterances[1:3].assign(reason=[ALIGNMENT_FAILURE, TRANSCRIPT_MISMATCH])
    references = select_references(utterances, dropped, transcribed=utterances[-1:])
    expected = ["", "", TRANSCRIPT_MISMATCH, *["no transcript"] * 3, "automatic transcript"]
    assert list(references.reason) == expected
    counts = count_errors(references, utterances.assign(text="call stella"))
    assert counts.set_index("utterance").errors.to_dict() == {"u0": 0, "u1": 0}
