import numpy as np
import pandas as pd
import torch
from hypothesis import given
from hypothesis import strategies as st

from phonoprobe.config.params import read_default_params
from phonoprobe.embeddings.extraction import split_into_chunks
from phonoprobe.embeddings.pooling import BatchStates, UtteranceTimes, pool_states
from phonoprobe.embeddings.selection import EmbeddingSettings, select_rows


def compute_span_mean(frames, centers, start, end):
    inside = (centers >= start) & (centers < end)
    return (
        frames[inside].mean(0)
        if inside.any()
        else frames[abs(centers - (start + end) / 2).argmin()]
    )


@given(st.integers(0, 999), st.sampled_from([320, 1280]), st.integers(1, 39))
def test_pool_states_matches_reference_loop_for_any_chunking(seed, stride, split):
    rng = np.random.default_rng(seed)
    frames = rng.normal(100, 2, (40, 6)).astype(np.float32)
    frames[:, 0] = 3.7
    centers = 200 + stride * np.arange(40)
    edges = np.sort(rng.choice(41 * stride, 13, replace=False))
    spans, instants = np.c_[edges[:-1], edges[1:]], edges[:3]
    parts = torch.tensor(frames).tensor_split([split])
    batches = [BatchStates([part[None]], [len(part)]) for part in parts]
    views = pool_states(batches, [UtteranceTimes(centers, spans, instants)])

    standardized = np.c_[np.zeros(40), (frames - frames.mean(0))[:, 1:] / frames.std(0)[1:]]
    expected = {
        "plain": [compute_span_mean(frames, centers, a, b) for a, b in spans],
        "normalised": [
            compute_span_mean(standardized, centers, a + (b - a) / 3, b - (b - a) / 3)
            for a, b in spans
        ],
        "utterance": [frames.mean(0)],
        "frame": [compute_span_mean(frames, centers, t, t) for t in instants],
    }
    for view, rows in expected.items():
        np.testing.assert_allclose(views[view][0], rows, atol=2e-4)


@given(st.lists(st.lists(st.integers(1, 9), min_size=1, max_size=3), min_size=1, max_size=4))
def test_pool_states_separates_padded_utterances_in_shared_batches(splits):
    rng = np.random.default_rng(0)
    chunks = [[torch.tensor(rng.normal(9, 2, (n, 3))).float() for n in split] for split in splits]
    spans = np.array([[0, 3], [3, 4], [4, 30]])
    times = [
        UtteranceTimes(np.arange(sum(split)), spans[n % 4 :], spans[:n, 0])
        for n, split in enumerate(splits)
    ]
    all_chunks, batches = [chunk for utterance_chunks in chunks for chunk in utterance_chunks], []
    for first in range(0, len(all_chunks), 2):
        state = torch.full((3, 10, 3), torch.nan)
        for row, chunk in enumerate(all_chunks[first : first + 2]):
            state[row, : len(chunk)] = chunk
        batches.append(
            BatchStates([state], [len(chunk) for chunk in all_chunks[first : first + 2]])
        )
    unbatched = [
        pool_states(
            [BatchStates([chunk[None]], [len(chunk)]) for chunk in utterance_chunks],
            [utterance_times],
        )
        for utterance_chunks, utterance_times in zip(chunks, times, strict=True)
    ]
    for view, rows in pool_states(batches, times).items():
        np.testing.assert_allclose(
            rows, torch.cat([views[view] for views in unbatched], 1), atol=1e-5
        )


def test_pool_states_returns_utterance_mean_without_phones():
    frames = torch.arange(12.0).reshape(4, 3)
    times = UtteranceTimes(np.arange(4), np.empty((0, 2)), np.empty(0))
    views = pool_states([BatchStates([frames[None], -frames[None]], [4])], [times])
    assert views["plain"].shape == views["frame"].shape == (2, 0, 3)
    np.testing.assert_allclose(views["utterance"][1, 0], -frames.mean(0))


@given(st.lists(st.tuples(st.integers(0, 200), st.integers(1, 400)), min_size=1, max_size=60))
def test_split_into_chunks_covers_audio_within_limits(pauses_and_phones):
    spans = np.cumsum(pauses_and_phones).reshape(-1, 2)
    length = int(spans[-1, 1]) + 10
    chunks = np.array(split_into_chunks(spans, length, 300))
    assert (chunks[0, 0], chunks[-1, 1]) == (0, length)
    assert (chunks[1:, 0] == chunks[:-1, 1]).all()
    assert np.diff(chunks).max() <= 300
    assert np.diff(chunks).min() >= min(100, length)


def test_split_into_chunks_uses_longest_pause():
    spans = np.array([[0, 120], [125, 200], [240, 280], [285, 400]])
    assert split_into_chunks(spans, 400, 300) == [(0, 220), (220, 400)]


def test_select_rows_picks_same_tokens_for_same_text_despite_missing_word():
    utterances = pd.DataFrame({"utterance": list("abc"), "speaker": list("abc"), "text": "same"})
    rows = [(u, "AA", f"w{n}", n, n, n + 1) for u in "abc" for n in range(20) if (u, n) != ("c", 4)]
    phones = pd.DataFrame(
        rows, columns=["utterance", "phone", "word", "word_index", "start", "end"]
    )
    limits = {"tokens_per_phoneme": 18, "phones": 3}
    settings = read_default_params("embedding", EmbeddingSettings).model_copy(update=limits)
    stored = select_rows(utterances, phones, settings).phones
    first = stored[stored["rank"] < 18].groupby("speaker").word.agg(frozenset)
    assert first.nunique() == 1
    assert len(first.a) == 18
    assert sorted(stored.speaker[stored.sampled]) == list("abc")
    assert stored.sampled[stored["rank"] >= 18].all()
