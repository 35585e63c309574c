"""Decide with Whisper whether a transcript that PocketSphinx fits poorly belongs to its audio.

The statistic is the gain: the mean log-likelihood of the transcript's tokens given the audio, less
that given silence. An accent lowers the likelihood but leaves the gain positive, because the audio
still predicts the words. Unrelated audio gives no gain.
"""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phonoprobe.alignment.auto_transcription import load_whisper_model
from phonoprobe.audio import SAMPLE_RATE, Waveform, read_audio
from phonoprobe.errors import UserError
from phonoprobe.execution.checkpointing import map_with_checkpoints
from phonoprobe.io.tables import Tables
from phonoprobe.text import get_spoken_words, is_annotation, tokenize_transcript

# Log-likelihoods of a text's tokens: row 0 given the audio, and row 1 given silence.
TokenScores = NDArray[np.float32]

BATCH_SIZE = 16
WINDOW_SECONDS = 10  # a third of Whisper's usual input, at a quarter of the cost
WINDOW_MARGIN_SECONDS = 0.5
MAX_WINDOW_COUNT = 2
MAX_TOKEN_COUNT = 100
MIN_TOKEN_GAIN = -2.0  # limits the weight of one mispronounced word
# The required gain in nats per token, by token count. The mean of few tokens is noisy.
MIN_GAIN_BY_TOKEN_COUNT = {10: 0.35, 25: 0.8}
# A text that Whisper predicts even from silence has no gain, so a high likelihood also passes.
MIN_LOG_LIKELIHOOD = -2.0
VERIFIER_HINT = (
    "It checks the transcripts that fit their audio poorly. Download it into the model hub's cache,"
    " or set alignment.verifier to a local copy"
)


class Window(NamedTuple):
    """At most `WINDOW_SECONDS` of a recording, and the words that the transcript puts there."""

    start: float
    end: float
    words: list[str]


def find_mismatched_transcripts(
    suspects: pd.DataFrame, phones: pd.DataFrame, model: str, directory: Path
) -> list[str]:
    """Return the IDs of the `suspects` whose `text` does not match their audio.

    Args:
        suspects: Rows of the manifest's utterances.
        phones: An alignment, which locates the words of long utterances.
        model: A Whisper checkpoint. It is loaded only if there are `suspects`.
        directory: The directory of the checkpoints, one per batch.
    """
    if suspects.empty:
        return []
    import torch

    by_utterance = dict(
        list(phones[phones.utterance.isin(suspects.utterance)].groupby("utterance"))
    )
    windows = [
        select_windows(row.text, row.start, row.end, by_utterance.get(row.utterance))
        for row in suspects.itertuples()
    ]
    rows = suspects[["utterance", "audio"]].assign(windows=pd.Series(windows, suspects.index))
    batches = [rows.iloc[start : start + BATCH_SIZE] for start in range(0, len(rows), BATCH_SIZE)]
    thread_count = torch.get_num_threads()
    try:
        tables = map_with_checkpoints(_Verifier(model), batches, directory, "Checking transcripts")
    finally:
        torch.set_num_threads(thread_count)
    verdicts = tables["verdicts"]
    return verdicts.utterance[~verdicts.is_match].tolist()


def select_windows(
    text: str, start: float, end: float, phones: pd.DataFrame | None
) -> list[Window]:
    """Return the whole utterance if it fits in a window, or else the windows with most words."""
    if end - start <= WINDOW_SECONDS:
        return [Window(start, end, get_spoken_words(text))]
    if phones is None:  # at an even rate, these words fill the first half of the window
        words = get_spoken_words(text)
        word_count = int(np.ceil(len(words) * WINDOW_SECONDS / 2 / (end - start)))
        return [Window(start, start + WINDOW_SECONDS, words[:word_count])]
    tokens = tokenize_transcript(text)
    spans = phones.groupby("word_index").agg(start=("start", "min"), end=("end", "max"))
    windows = []
    while len(spans):
        window_start = max(start, spans.start.iloc[0] - WINDOW_MARGIN_SECONDS)
        is_inside = spans.end <= window_start + WINDOW_SECONDS - WINDOW_MARGIN_SECONDS
        word_count = max(1, is_inside.sum())
        inside, spans = spans.iloc[:word_count], spans.iloc[word_count:]
        words = [w for w in tokens[inside.index[0] : inside.index[-1] + 1] if not is_annotation(w)]
        windows.append(Window(window_start, min(end, window_start + WINDOW_SECONDS), words))
    return sorted(windows, key=lambda window: -len(window.words))[:MAX_WINDOW_COUNT]


def is_transcript_supported(scores: TokenScores) -> bool:
    """Return whether `scores` show that the audio contains the text."""
    given_audio, given_silence = scores
    gain = np.maximum(given_audio - given_silence, MIN_TOKEN_GAIN).mean()
    token_counts, min_gains = zip(*MIN_GAIN_BY_TOKEN_COUNT.items(), strict=True)
    min_gain = np.interp(len(given_audio), token_counts, min_gains)
    return bool(gain >= min_gain or given_audio.mean() >= MIN_LOG_LIKELIHOOD)


class _Verifier:
    """A job function that loads its model once, in the process that calls it."""

    _load_lock = threading.Lock()

    def __init__(self, model: str) -> None:
        self._model = model
        self._score: Callable[[Waveform, list[str]], TokenScores] | None = None

    def __call__(self, rows: pd.DataFrame) -> Tables:
        with self._load_lock:
            score = self._score = self._score or load_token_scorer(self._model)

        def verify_windows(audio: str, windows: list[Window]) -> bool:
            scores = []
            for start, end, words in windows:
                scores.append(score(read_audio(audio, start, end), words))
                if is_transcript_supported(np.hstack(scores)):
                    return True
            return False

        is_match = list(map(verify_windows, rows.audio, rows.windows))
        return {"verdicts": rows[["utterance"]].assign(is_match=is_match)}


def load_token_scorer(name: str) -> Callable[[Waveform, list[str]], TokenScores]:
    """Return a thread-safe function that scores words against one window of audio.

    It runs in float32 on the CPU, so that the verdicts do not depend on an accelerator.
    """
    import torch

    try:
        processor, model = load_whisper_model(name, VERIFIER_HINT)
    except (OSError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"{name} cannot be loaded ({cause}). {VERIFIER_HINT}.") from None
    encoder, extractor = model.get_encoder(), processor.feature_extractor
    position_count = model.config.max_source_positions * WINDOW_SECONDS // extractor.chunk_length
    positions = encoder.embed_positions.weight[:position_count].detach()
    encoder.embed_positions = torch.nn.Embedding.from_pretrained(positions)
    encoder.config.max_source_positions = position_count
    is_multilingual = getattr(model.generation_config, "is_multilingual", False)
    task = ["<|en|>", "<|transcribe|>"] if is_multilingual else []
    tokenizer, tokenizer_lock = processor.tokenizer, threading.Lock()
    prompt = tokenizer.convert_tokens_to_ids(["<|startoftranscript|>", *task, "<|notimestamps|>"])

    @torch.inference_mode()
    def encode_waveform(waveform: Waveform) -> torch.Tensor:
        torch.set_num_threads(1)  # parallelism is across utterances
        inputs = extractor(
            waveform / max(float(np.abs(waveform).max(initial=0)), 1e-9),
            sampling_rate=SAMPLE_RATE,
            max_length=WINDOW_SECONDS * SAMPLE_RATE,
            return_tensors="pt",
        )
        return encoder(inputs.input_features).last_hidden_state

    silence_states = encode_waveform(np.zeros(SAMPLE_RATE, np.float32))

    @torch.inference_mode()
    def score_tokens(waveform: Waveform, words: list[str]) -> TokenScores:
        text = " ".join("I" if word == "i" else word for word in words)
        with tokenizer_lock:
            tokens = tokenizer.encode(f" {text[:1].upper()}{text[1:]}", add_special_tokens=False)
        tokens = tokens[:MAX_TOKEN_COUNT]
        states = torch.cat([encode_waveform(waveform), silence_states])
        inputs = torch.tensor([prompt + tokens[:-1]] * 2)
        logits = model(encoder_outputs=(states,), decoder_input_ids=inputs, use_cache=False).logits
        return logits[:, -len(tokens) :].log_softmax(-1)[:, range(len(tokens)), tokens].numpy()

    return score_tokens
