"""Tests of corpus sampling."""

import pandas as pd
import pytest

from phonoprobe.corpora.labels import RelabelRule
from phonoprobe.corpora.manifest import DropLimitSettings, Manifest
from phonoprobe.corpora.reader_registry import load_corpus, read_manifest
from phonoprobe.corpora.sampling import SampleSettings, sample_corpus
from phonoprobe.errors import UserError
from tests.corpora.fixtures import create_tone_clips, write_corpus

NO_LIMITS = {
    "speakers": None,
    "min_utterances": 1,
    "max_utterances": None,
    "balance": None,
    "seed": 0,
}
SPEAKERS = pd.DataFrame(
    {
        "speaker": [f"s{index}" for index in range(60)],
        "accent": ["us"] * 50 + ["korean"] * 5 + [None] * 5,
    }
)
ROWS = pd.DataFrame(
    [
        (f"s{index}-{take}", f"s{index}")
        for index in range(60)
        for take in range(2 if index < 10 else 6)
    ],
    columns=["utterance", "speaker"],
)


def draw_sample(**settings):
    return sample_corpus(Manifest(ROWS, SPEAKERS), SampleSettings(**NO_LIMITS | settings), {})


def test_sample_corpus_applies_utterance_limits():
    assert draw_sample().utterances.equals(ROWS)
    rows = draw_sample(min_utterances=3, max_utterances=4).utterances
    assert rows.speaker.value_counts().tolist() == [4] * 50


def test_sample_corpus_depends_on_seed_and_not_row_order():
    def sample_utterance_ids(rows, speakers, count, seed):
        sample = SampleSettings(
            **NO_LIMITS | {"speakers": count, "max_utterances": 2, "seed": seed}
        )
        return set(sample_corpus(Manifest(rows, speakers), sample, {}).utterances.utterance)

    expected = sample_utterance_ids(ROWS, SPEAKERS, 10, 0)
    assert len(expected) == 20
    assert expected == sample_utterance_ids(ROWS[::-1], SPEAKERS[::-1], 10, 0)
    assert expected != sample_utterance_ids(ROWS, SPEAKERS, 10, 1)
    assert expected < sample_utterance_ids(ROWS, SPEAKERS, 20, 0)


@pytest.mark.parametrize(("count", "us_count", "korean_count"), [(8, 4, 4), (20, 15, 5)])
def test_sample_corpus_balances_groups(count, us_count, korean_count):
    speakers = draw_sample(speakers=count, balance="accent").speakers
    assert speakers.accent.value_counts(dropna=False).to_dict() == {
        "us": us_count,
        "korean": korean_count,
    }


def test_sample_corpus_rejects_unsatisfiable_settings():
    with pytest.raises(UserError, match="which the corpus lacks"):
        draw_sample(balance="age")
    with pytest.raises(UserError, match="No speaker fits"):
        draw_sample(min_utterances=7)


def test_load_corpus_opens_only_sampled_recordings(tmp_path):
    write_corpus("common-voice", tmp_path, create_tone_clips(8, 1))
    for clip in tmp_path.rglob("common_voice_en_[1-6].mp3"):
        clip.unlink()
    labels = {"first_language": RelabelRule(column="accent", words={"korean": ["korean"]})}
    sample = SampleSettings(**NO_LIMITS | {"balance": "first_language"})
    manifest = load_corpus(tmp_path, DropLimitSettings(max_share=0), sample, labels)
    assert manifest.speakers.accent.tolist() == ["Korean"] * 2
    assert manifest.dropped.empty


def test_read_manifest_samples_without_opening_recordings(tmp_path):
    write_corpus("table", tmp_path, create_tone_clips(4, 2))
    for path in tmp_path.rglob("*.wav"):
        path.unlink()
    manifest = read_manifest(tmp_path, SampleSettings(**NO_LIMITS | {"speakers": 3}))
    assert (len(manifest.speakers), len(manifest.utterances)) == (3, 6)
