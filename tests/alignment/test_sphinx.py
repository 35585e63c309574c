import numpy as np
import pytest

from phonoprobe.alignment import sphinx
from phonoprobe.alignment.phone_sets import CMU_PHONES
from phonoprobe.alignment.textgrid_import import read_speaker_tiers
from phonoprobe.alignment.utterance_alignment import ALIGNMENT_FAILURE
from phonoprobe.audio import SAMPLE_RATE, read_audio
from tests.alignment.samples import SENTENCES, compute_phone_agreement, synthesize_text


def test_align_waveform_matches_synthesizer_timings():
    waveform, expected = synthesize_text(SENTENCES[0])
    actual = sphinx.align_waveform(waveform, SENTENCES[0].upper() + "!", offset=5.0).phones
    assert [p.phone for p in actual[:5]] == ["SH", "IY", "T", "UH", "K"]
    assert {p.phone for p in actual} <= CMU_PHONES
    starts = [start + 5 for start, _, name in expected if name != "pau"]
    assert np.median(np.abs(np.subtract([p.start for p in actual], starts))) < 0.025


@pytest.mark.parametrize(
    ("spoken", "written"),
    [
        ("zorblatt", "zorblatt"),
        ("nineteen eighty four", "1984"),
        ("moskva", "москва"),
        ("beijing", "北京"),
        ("um", "[cough]"),
        ("um", "<sil>"),
        ("um", "sil"),
        ("um", "(laughs)"),
    ],
)
def test_align_waveform_drops_only_unknown_word(spoken, written):
    waveform, expected = synthesize_text(f"she took the {spoken} fish to school")
    actual = sphinx.align_waveform(waveform, f"she took the {written} fish to school")
    assert actual.unknown_words == [written]
    assert {p.word_index: p.word for p in actual.phones} == {
        0: "she", 1: "took", 2: "the", 4: "fish", 5: "to", 6: "school",
    }  # fmt: skip
    starts = [start for start, _, name in expected if name != "pau"]
    assert np.abs(np.subtract([p.start for p in actual.phones[-8:]], starts[-8:])).max() < 0.06


def test_align_waveform_keeps_numbers_hyphens_and_accents():
    waveform, _ = synthesize_text("twenty six well known cafe tables")
    actual = sphinx.align_waveform(waveform, "26 well-known café tables")
    assert actual.unknown_words == []
    assert list(dict.fromkeys(p.word for p in actual.phones))[:2] == ["twenty", "six"]


def test_align_waveform_is_independent_of_earlier_calls():
    waveform, text = synthesize_text(SENTENCES[1])[0], SENTENCES[1].replace("fish", "fisch")
    first_result = sphinx.align_waveform(waveform, text)
    other = synthesize_text(SENTENCES[2])[0]
    noisy = other + np.random.default_rng(0).normal(0, 0.03, len(other)).astype(np.float32)
    sphinx.align_waveform(noisy, SENTENCES[2].replace("green", "grheen"))
    assert sphinx.align_waveform(other[:2000], SENTENCES[2]).failure == ALIGNMENT_FAILURE
    assert sphinx.align_waveform(waveform, text) == first_result


def test_align_waveform_is_invariant_to_gain():
    waveform = synthesize_text(SENTENCES[0])[0]
    assert sphinx.align_waveform(waveform / 1024, SENTENCES[0]) == sphinx.align_waveform(
        waveform, SENTENCES[0]
    )


@pytest.mark.parametrize("sample_count", [0, 1, 410, SAMPLE_RATE])
def test_align_waveform_does_not_verify_digital_silence(sample_count):
    actual = sphinx.align_waveform(np.zeros(sample_count, np.float32), SENTENCES[0])
    assert not actual.is_transcript_verified


def test_align_waveform_verifies_only_own_transcript():
    actual = [
        [
            sphinx.align_waveform(synthesize_text(spoken)[0], written).is_transcript_verified
            for written in SENTENCES
        ]
        for spoken in SENTENCES
    ]
    np.testing.assert_array_equal(actual, np.eye(len(SENTENCES), dtype=bool))


def test_align_waveform_fails_if_audio_ends_long_before_transcript():
    actual = sphinx.align_waveform(synthesize_text(SENTENCES[0])[0], " ".join(SENTENCES[:2]))
    assert actual.failure == ALIGNMENT_FAILURE


def test_align_waveform_aligns_several_sentences_without_dropping_words():
    waveforms, expected_phones = zip(*map(synthesize_text, SENTENCES), strict=True)
    offsets = np.cumsum([0, *map(len, waveforms[:-1])]) / SAMPLE_RATE
    expected = [
        (start + offset, end + offset, name)
        for offset, phones in zip(offsets, expected_phones, strict=True)
        for start, end, name in phones
    ]
    actual = sphinx.align_waveform(np.concatenate(waveforms), " ".join(SENTENCES)).phones
    assert list({p.word_index: p.word for p in actual}.values()) == " ".join(SENTENCES).split()
    assert np.all(np.diff([(p.start, p.end) for p in actual], axis=0) > 0)
    assert compute_phone_agreement(actual, expected) > 0.8


def test_align_waveform_matches_reference_on_real_speech(real_corpora):
    stem = real_corpora / "aligned-samples" / "cold_corpus"
    actual = sphinx.align_waveform(
        read_audio(f"{stem}.wav"), stem.with_suffix(".lab").read_text()
    ).phones
    assert compute_phone_agreement(actual, read_speaker_tiers(f"{stem}.TextGrid").phones) > 0.7


def test_align_waveform_tolerates_deviation_from_transcript(real_corpora):
    waveform = read_audio(real_corpora / "speech-accent-archive" / "recordings" / "arabic11.flac")
    text = (real_corpora / "speech-accent-archive" / "reading-passage.txt").read_text()
    assert sphinx.align_waveform(waveform, text).phones[-1].word == "station"
