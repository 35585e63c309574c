import pandas as pd
import pytest

from phonoprobe.alignment import corpus_alignment, sphinx
from phonoprobe.alignment.aligner_settings import MfaModels
from phonoprobe.alignment.utterance_alignment import ALIGNMENT_FAILURE, PHONE_DTYPES
from phonoprobe.errors import UserError
from tests.alignment.samples import (
    IPA,
    SENTENCES,
    SETTINGS,
    create_utterances,
    relabel_phones,
    run_alignment,
    synthesize_text,
    write_textgrid,  # fmt: skip
)


def create_truncated_row():
    return {"text": SENTENCES[0], "waveform": synthesize_text(SENTENCES[0])[0][:4000]}


def test_align_utterances_accounts_for_every_word_in_order(tmp_path):
    utterances = create_utterances(
        tmp_path,
        {"text": "she took the zorblatt fish"},
        {"textgrid": write_textgrid(tmp_path / "a.TextGrid")},
        create_truncated_row() | {"speaker": "bo"},
        {"text": SENTENCES[1]},
    )
    tables = run_alignment(utterances, tmp_path)
    phones, dropped = tables.phones, tables.dropped
    assert phones.dtypes.astype(str).to_dict() == PHONE_DTYPES
    words = phones.groupby("utterance", sort=False).word_index.nunique()
    assert list(words.items()) == [("u9", 4), ("u8", 2), ("u6", 10)]
    assert phones.groupby("utterance").start.is_monotonic_increasing.all()
    assert dropped.drop(columns="detail").values.tolist() == [
        ["u9", "ann", "zorblatt", 1, "unknown word"],
        ["u7", "bo", "", 8, ALIGNMENT_FAILURE],
    ]
    assert list(tables.transcribed) == ["utterance", "speaker", "text"]
    assert tables.transcribed.empty


def test_align_utterances_lists_rows_above_drop_limit(tmp_path):
    utterances = create_utterances(
        tmp_path, {"text": SENTENCES[0]}, create_truncated_row(), create_truncated_row()
    )
    with pytest.raises(UserError, match=r"(?s)2 of 3 utterances.*row 3.*row 4"):
        run_alignment(utterances, tmp_path, max_share=0.5)


def test_align_utterances_rejects_mixed_phone_sets(tmp_path):
    grid = write_textgrid(tmp_path / "a.TextGrid", {"phones": relabel_phones(IPA)})
    utterances = create_utterances(tmp_path, {"textgrid": grid}, {"text": SENTENCES[0]})
    with pytest.raises(UserError, match=r"row 2.* is in IPA, but pocketsphinx .*ARPAbet.*row 3"):
        run_alignment(utterances, tmp_path)


def test_align_utterances_resumes_after_interrupt(tmp_path, monkeypatch):
    monkeypatch.setenv("PHONOPROBE_WORKERS", "1")
    monkeypatch.setattr(corpus_alignment, "SPHINX_BATCH_SECONDS", 1)
    utterances = create_utterances(tmp_path, *({"text": text} for text in SENTENCES[:2]))
    expected, align, aligned_texts = run_alignment(utterances, tmp_path), sphinx.align_waveform, []

    def interrupt_second_call(waveform, text, offset):
        aligned_texts.append(text)
        if len(aligned_texts) == 2:
            raise KeyboardInterrupt
        return align(waveform, text, offset)

    monkeypatch.setattr(sphinx, "align_waveform", interrupt_second_call)
    with pytest.raises(KeyboardInterrupt):
        run_alignment(utterances, tmp_path)
    pd.testing.assert_frame_equal(run_alignment(utterances, tmp_path).phones, expected.phones)
    assert aligned_texts == [SENTENCES[0], SENTENCES[1], SENTENCES[1]]


def test_resolve_for_corpus_selects_corpus_models():
    ipa = MfaModels(acoustic="english_mfa", dictionary="english_us_mfa")
    settings = SETTINGS.model_copy(update={"mfa_by_corpus": {"sonos": ipa}})
    assert settings.resolve_for_corpus("sonos").mfa == ipa
    assert settings.resolve_for_corpus("other").mfa == SETTINGS.mfa
