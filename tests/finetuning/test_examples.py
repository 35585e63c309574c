"""The selection, screening, splitting and batching of training utterances."""

import pytest

from phonoprobe.corpora.manifest import DropLimitSettings
from phonoprobe.corpora.reader_registry import load_corpus
from phonoprobe.corpora.sampling import SampleSettings
from phonoprobe.encoders.checkpoint import Checkpoint
from phonoprobe.encoders.decoder import normalize_text
from phonoprobe.errors import UserError
from phonoprobe.finetuning.examples import get_batch, screen_utterances, split_utterances
from phonoprobe.finetuning.trainable_families import get_front_end
from phonoprobe.finetuning.training_corpus import read_training_corpus
from tests.corpora.fixtures import create_tone_clips, write_corpus

DROP_LIMITS = DropLimitSettings(max_share=0.2)


def create_sample(speaker_count):
    return SampleSettings(
        speakers=speaker_count, min_utterances=1, max_utterances=None, balance=None, seed=0
    )


def test_read_training_corpus_excludes_evaluated_speakers(tmp_path):
    corpus = write_corpus("kaldi", tmp_path, create_tone_clips(speakers=6))
    evaluated = load_corpus(corpus, DROP_LIMITS, create_sample(3))
    for sample, count in ((create_sample(2), 2), (None, 3)):
        sampled = set(
            read_training_corpus(corpus, DROP_LIMITS, sample, [evaluated]).utterances.speaker
        )
        assert len(sampled) == count
        assert sampled.isdisjoint(evaluated.utterances.speaker)
    with pytest.raises(UserError, match="evaluated is never drawn for training"):
        read_training_corpus(corpus, DROP_LIMITS, None, [load_corpus(corpus, DROP_LIMITS)])


def test_read_training_corpus_rejects_evaluated_recording_under_another_id(tmp_path):
    corpus = write_corpus("kaldi", tmp_path, create_tone_clips())
    evaluated = load_corpus(corpus, DROP_LIMITS, create_sample(1))
    evaluated.utterances["speaker"] = "someone else"
    with pytest.raises(UserError, match="also evaluated"):
        read_training_corpus(corpus, DROP_LIMITS, None, [evaluated])


def test_normalize_text_returns_plain_words():
    assert normalize_text("Don’t [cough] see Zoë's 21 well-known ca- CATS!") == (
        "don't see zoe's twenty one well known ca cats"
    )


def test_split_utterances_selects_speakers_round_robin(corpus):
    screened = screen_utterances(corpus.utterances, lambda sample_count: sample_count // 320)
    rows = split_utterances(screened, validation_count=2, warm_up_count=4, seed=0)
    assert sorted(rows[rows.validation].speaker) == [0, 1]
    assert sorted(rows[rows.warm_up & ~rows.validation].speaker) == [0, 0, 1, 1]
    capped = split_utterances(screened, validation_count=99, warm_up_count=4, seed=0)
    assert set(capped[~capped.validation].speaker) == {0, 1}
    with pytest.raises(UserError, match=r"(?s)needs two speakers.*4 skipped: empty transcript"):
        untranscribed = corpus.utterances.assign(
            text=corpus.utterances.text.where(corpus.utterances.speaker == "0", "")
        )
        split_utterances(
            screen_utterances(untranscribed, lambda sample_count: sample_count // 320), 2, 4, 0
        )


def test_get_batch_yields_every_example_once_per_epoch():
    items = [item for step in range(14) for item in get_batch(range(7), 2, 0, step)]
    assert all(sorted(items[start : start + 7]) == list(range(7)) for start in (0, 7, 14, 21))
    assert items[:7] != items[7:14]


def test_get_front_end_rejects_unsupported_family():
    with pytest.raises(UserError, match="parakeet_ctc, and only decoar2"):
        get_front_end(Checkpoint("some/model", "0", {"model_type": "parakeet_ctc"}, ()))
