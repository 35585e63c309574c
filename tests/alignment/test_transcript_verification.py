"""Detection of transcripts and TextGrids that do not belong to their audio."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from phonoprobe.alignment import transcript_verification
from phonoprobe.alignment.drop_limits import check_alignment_losses
from phonoprobe.alignment.transcript_verification import (
    WINDOW_SECONDS,
    is_transcript_supported,
    load_token_scorer,
    select_windows,
)
from phonoprobe.alignment.utterance_alignment import ALIGNMENT_FAILURE, TRANSCRIPT_MISMATCH
from phonoprobe.audio import SAMPLE_RATE
from phonoprobe.corpora.manifest import DropLimitSettings, build_dropped_table
from phonoprobe.errors import UserError
from tests.alignment.samples import (
    SENTENCES,
    create_utterances,
    run_alignment,
    synthesize_text,
    write_textgrid,
)


@pytest.fixture
def rejecting_verifier(monkeypatch):
    scores = np.array([[-7.0], [-6.0]])
    monkeypatch.setattr(transcript_verification, "load_token_scorer", lambda _: lambda *_: scores)


def create_row(spoken, written):
    return {"text": written, "waveform": synthesize_text(spoken)[0]}


def create_aligned_row(path, spoken, aligned, **columns):
    """Return a row of the audio `spoken`, with a TextGrid that spreads `aligned` over it."""
    waveform, words = synthesize_text(spoken)[0], aligned.split()
    times = np.linspace(0, len(waveform) / SAMPLE_RATE, len(words) + 1)
    tiers = {
        "words": list(zip(times, times[1:], words, strict=False)),
        "phones": [(start, end, "AA1") for start, end in pairwise(times)],
    }
    return {"waveform": waveform, "textgrid": write_textgrid(path, tiers), **columns}


def get_mismatched_ids(tables):
    return list(tables.dropped.utterance[tables.dropped.reason == TRANSCRIPT_MISMATCH])


@pytest.mark.network
@pytest.mark.integration
def test_align_utterances_drops_and_lists_only_wrong_transcripts(tmp_path, caplog):
    passage, other_passage = " ".join(SENTENCES * 2), "nobody can tell why it rained all night " * 6
    rows = [
        create_row(SENTENCES[0], SENTENCES[1]),
        create_row(SENTENCES[1], "der Hund läuft jeden Morgen durch den Wald"),
        create_row(SENTENCES[2], "我们今天去学校"),
        create_row(passage, other_passage),
        create_row(SENTENCES[3], SENTENCES[3]),
        create_row("yes", "yes"),
        create_row("zorblatt met kwenzik", "zorblatt met kwenzik"),
    ]
    tables = run_alignment(create_utterances(tmp_path, *rows), tmp_path)
    assert get_mismatched_ids(tables) == ["u9", "u8", "u7", "u6"]
    assert set(tables.phones.utterance) == {"u5", "u4", "u3"}
    assert all(f"row {number})" in caplog.text for number in range(2, 6))


def test_align_utterances_verifies_only_poor_fits(tmp_path, verified_texts):
    rows = [create_row(text, text) for text in SENTENCES[:2]]
    rows += [create_row(SENTENCES[2], SENTENCES[3]), create_row(SENTENCES[2], "N/A")]
    tables = run_alignment(create_utterances(tmp_path, *rows), tmp_path)
    assert verified_texts == [SENTENCES[3]]
    assert get_mismatched_ids(tables) == ["u6"]
    assert "u6" not in set(tables.phones.utterance)


def test_align_utterances_drops_textgrid_that_contradicts_text(tmp_path):
    texts = [SENTENCES[0].title() + "!", "took the big", "N/A", SENTENCES[1]]
    row = create_aligned_row(tmp_path / "a.TextGrid", SENTENCES[0], SENTENCES[0])
    utterances = create_utterances(tmp_path, *(row | {"text": text} for text in texts))
    assert get_mismatched_ids(run_alignment(utterances, tmp_path)) == ["u6"]


@pytest.mark.parametrize(("wrong_speaker_count", "expected"), [(1, ["u9", "u3"]), (6, [])])
def test_align_utterances_checks_textgrids_against_audio(
    tmp_path, rejecting_verifier, caplog, wrong_speaker_count, expected
):
    rows = [
        create_aligned_row(
            tmp_path / f"{index}.TextGrid",
            SENTENCES[0],
            SENTENCES[3 if index % 6 < wrong_speaker_count else 0],
            speaker=str(index % 6),
        )
        for index in range(7)
    ]
    tables = run_alignment(create_utterances(tmp_path, *rows), tmp_path)
    assert get_mismatched_ids(tables) == expected
    assert ("used as given" in caplog.text) == (not expected)


def test_select_windows_follows_aligned_words():
    words = [f"w{index}" for index in range(30)]
    starts = np.concatenate([20 + np.arange(5), 40 + np.arange(25) / 4])
    phones = pd.DataFrame({"word_index": range(30), "start": starts, "end": starts + 0.2})
    assert select_windows(" ".join(words), 0, 48, phones.drop(10)) == [
        (39.5, 48, words[5:]),
        (19.5, 19.5 + WINDOW_SECONDS, words[:5]),
    ]
    assert select_windows(" ".join(words), 0, 50, None) == [(0, WINDOW_SECONDS, words[:3])]


@pytest.mark.parametrize(
    ("given_audio", "given_silence", "expected"),
    [(-6.0, -8.0, True), (-0.5, -0.6, True), (-5.0, -5.2, False)],
)
def test_is_transcript_supported_needs_gain_or_high_likelihood(
    given_audio, given_silence, expected
):
    assert is_transcript_supported(np.repeat([[given_audio], [given_silence]], 9, 1)) == expected


@pytest.mark.integration
def test_load_token_scorer_names_setting_if_model_is_missing(tmp_path):
    with pytest.raises(UserError, match=r"alignment\.verifier"):
        load_token_scorer(str(tmp_path))


def test_check_alignment_losses_names_group_with_many_mismatches():
    speakers = [str(index) for index in range(40)]
    utterances = pd.DataFrame({"utterance": speakers, "speaker": speakers})
    groups = utterances.assign(variable="age", group=["child"] * 10 + ["adult"] * 30, reason="")

    def check_losses(count, reason):
        dropped = build_dropped_table([(s, s, "", 5, reason, f"row {s}") for s in speakers[:count]])
        check_alignment_losses(dropped, utterances, groups, DropLimitSettings(max_share=0.2))

    check_losses(2, TRANSCRIPT_MISMATCH)
    check_losses(4, ALIGNMENT_FAILURE)
    with pytest.raises(UserError, match=r"(?s)4 of 10 where age is 'child'\..*row 3"):
        check_losses(4, TRANSCRIPT_MISMATCH)
    with pytest.raises(UserError, match="9 of 40 utterances"):
        check_losses(9, ALIGNMENT_FAILURE)
