"""Transcribe the utterances that have no transcript, with Whisper."""

import json
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, HFValidationError

from phonoprobe.audio import SAMPLE_RATE, Waveform, read_audio
from phonoprobe.errors import UserError
from phonoprobe.execution.checkpointing import map_with_checkpoints
from phonoprobe.io.tables import Tables

TRANSCRIPT_DTYPES = {"utterance": "str", "speaker": "str", "text": "str"}
BATCH_SIZE = 4
TRANSCRIBER_HINT = "Set alignment.transcriber to a Whisper checkpoint, such as openai/whisper-small"


def validate_transcriber(model: str) -> list[str]:
    """Return an error unless `model` is an available Whisper checkpoint. Downloads no weights."""
    try:
        config_path = Path(model, "config.json")
        if not Path(model).is_dir():
            config_path = Path(hf_hub_download(model, "config.json"))
        model_type = json.loads(config_path.read_bytes()).get("model_type")
    except (OSError, EntryNotFoundError, HFValidationError, json.JSONDecodeError):
        return [f"{model!r} is neither a local checkpoint nor on the model hub. {TRANSCRIBER_HINT}"]
    if model_type != "whisper":
        return [f"{model!r} is a {model_type} model. {TRANSCRIBER_HINT}"]
    return []


def transcribe_utterances(utterances: pd.DataFrame, model: str, directory: Path) -> pd.DataFrame:
    """Return the table `transcribed`, with a checkpoint per batch in `directory`."""
    if utterances.empty:
        return _build_transcript_table(utterances, [])
    starts = range(0, len(utterances), BATCH_SIZE)
    batches = [utterances.iloc[start : start + BATCH_SIZE] for start in starts]
    tables = map_with_checkpoints(_Transcriber(model), batches, directory, "Transcribing")
    return tables["transcribed"]


def _build_transcript_table(utterances: pd.DataFrame, texts: list[str]) -> pd.DataFrame:
    return utterances.assign(text=texts)[list(TRANSCRIPT_DTYPES)].astype(TRANSCRIPT_DTYPES)


class _Transcriber:
    """A job function that loads its model once, in the process that calls it."""

    _load_lock = threading.Lock()

    def __init__(self, model: str) -> None:
        self._model = model
        self._transcribe: Callable[[Waveform], str] | None = None

    def __call__(self, utterances: pd.DataFrame) -> Tables:
        with self._load_lock:
            transcribe = self._transcribe = self._transcribe or load_whisper(self._model)
        waveforms = (read_audio(row.audio, row.start, row.end) for row in utterances.itertuples())
        texts = [transcribe(waveform) for waveform in waveforms]
        return {"transcribed": _build_transcript_table(utterances, texts)}


def load_whisper_model(name: str, hint: str) -> tuple[Any, Any]:
    """Return the processor and float32 model of `name`. `hint` ends the error messages."""
    import torch
    from transformers import WhisperForConditionalGeneration, WhisperProcessor, logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    processor = WhisperProcessor.from_pretrained(name)
    result: Any = WhisperForConditionalGeneration.from_pretrained(
        name, dtype=torch.float32, output_loading_info=True, use_kernels=False
    )
    model, loading_info = result
    if missing_keys := loading_info["missing_keys"]:
        raise UserError(f"{name} lacks weights, such as {min(missing_keys)}. {hint}.")
    return processor, model


def load_whisper(name: str) -> Callable[[Waveform], str]:
    """Return a thread-safe function that greedily transcribes English audio of any length."""
    import torch

    processor, model = load_whisper_model(name, TRANSCRIBER_HINT)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model.to(device)
    is_multilingual = getattr(model.generation_config, "is_multilingual", False)
    language_options = {"language": "en", "task": "transcribe"} if is_multilingual else {}

    def transcribe_waveform(waveform: Waveform) -> str:
        torch.set_num_threads(1)  # parallelism is across utterances
        # Beyond 30 s, Whisper advances its window by the timestamps that it predicts.
        is_long = len(waveform) > processor.feature_extractor.n_samples
        inputs = processor.feature_extractor(
            waveform, sampling_rate=SAMPLE_RATE, truncation=False, return_attention_mask=True,
            padding="longest" if is_long else "max_length", return_tensors="pt",
        )  # fmt: skip
        tokens = model.generate(**inputs.to(device), return_timestamps=is_long, **language_options)
        return processor.tokenizer.decode(tokens[0], skip_special_tokens=True).strip()

    return transcribe_waveform
