"""Checkpoints with random weights, and generated recordings, for benchmarks without the hub."""

import json
import string
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import soundfile
import torch
import transformers
from tokenizers import Tokenizer, decoders, models

from phonoprobe.audio import SAMPLE_RATE

TINY_SIZES = {
    "hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 64, "num_hidden_layers": 2,
}  # fmt: skip
WHISPER_SPECIAL_TOKENS = [
    "<|endoftext|>", "<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>",
]  # fmt: skip
PHONE_SECONDS, PHONEME_COUNT = 0.1, 39


def _create_whisper(directory: Path, is_tiny: bool) -> tuple[Any, ...]:
    """The dimensions are whisper-small's, except that decoding stops after 64 positions."""
    width, block_count, word_count = (64, 2, 50) if is_tiny else (768, 12, 51_860)
    tokens = [*(f"Ġw{index}" for index in range(word_count)), *WHISPER_SPECIAL_TOKENS]
    ids = {token: index for index, token in enumerate(tokens)}
    special_ids: dict[str, Any] = {f"{name}_token_id": word_count for name in ("pad", "bos", "eos")}
    special_ids["decoder_start_token_id"] = ids["<|startoftranscript|>"]
    sizes: dict[str, Any] = {
        "layers": block_count,
        "attention_heads": width // 64,
        "ffn_dim": 4 * width,
    }
    config = transformers.WhisperConfig(
        d_model=width, vocab_size=len(ids), max_target_positions=64, tie_word_embeddings=False,
        init_std=width**-0.5, **special_ids,
        **{f"{part}_{key}": size for part in ("encoder", "decoder") for key, size in sizes.items()},
    )  # fmt: skip
    model: Any = transformers.WhisperForConditionalGeneration(config)
    model.generation_config = transformers.GenerationConfig(
        max_length=64, is_multilingual=True, language="en", lang_to_id={"<|en|>": ids["<|en|>"]},
        task="transcribe", task_to_id={"transcribe": ids["<|transcribe|>"]},
        no_timestamps_token_id=ids["<|notimestamps|>"],
        suppress_tokens=list(range(word_count + 1, len(ids))), **special_ids,
    )  # fmt: skip
    tokenizer = transformers.WhisperTokenizer(
        ids, [], extra_special_tokens=WHISPER_SPECIAL_TOKENS[1:]
    )
    return model, transformers.WhisperFeatureExtractor(), tokenizer


def _create_character_recognizer(
    model_class: Any, directory: Path, is_tiny: bool, **settings: Any
) -> tuple[Any, ...]:
    tokens = ["<pad>", "|", *string.ascii_uppercase, *"'123", "<unk>", "<s>", "</s>"]
    (directory / "vocab.json").write_text(json.dumps({t: i for i, t in enumerate(tokens)}))
    settings |= TINY_SIZES | {"conv_dim": (16,) * 7} if is_tiny else {}
    return (
        model_class(model_class.config_class(vocab_size=32, **settings)),
        transformers.Wav2Vec2FeatureExtractor(),
        transformers.Wav2Vec2CTCTokenizer(directory / "vocab.json"),
    )


def _create_wav2vec2(directory: Path, is_tiny: bool) -> tuple[Any, ...]:
    """The dimensions are wav2vec2-base-960h's."""
    return _create_character_recognizer(transformers.Wav2Vec2ForCTC, directory, is_tiny)


def _create_conformer(directory: Path, is_tiny: bool) -> tuple[Any, ...]:
    """The dimensions are wav2vec2-conformer-rope-large-960h-ft's."""
    return _create_character_recognizer(
        transformers.Wav2Vec2ConformerForCTC, directory, is_tiny, hidden_size=1024,
        num_attention_heads=16, intermediate_size=4096, num_hidden_layers=24, hidden_act="swish",
        position_embeddings_type="rotary", feat_extract_norm="layer", conv_bias=True,
    )  # fmt: skip


def _create_parakeet(directory: Path, is_tiny: bool) -> tuple[Any, ...]:
    """The dimensions are parakeet-ctc-0.6b's, which are transformers' defaults."""
    sizes: dict[str, Any] = TINY_SIZES | {"subsampling_conv_channels": 16} if is_tiny else {}
    pieces = ["<unk>", *(f"▁w{index}" for index in range(1023)), "<pad>"]
    backend = Tokenizer(models.BPE({p: i for i, p in enumerate(pieces)}, [], unk_token="<unk>"))
    backend.decoder = decoders.Metaspace()
    config = transformers.ParakeetCTCConfig(
        encoder_config=transformers.ParakeetEncoderConfig(**sizes)
    )
    return (
        transformers.ParakeetForCTC(config),
        transformers.ParakeetFeatureExtractor(),
        transformers.ParakeetTokenizer(tokenizer_object=backend, pad_token="<pad>"),
    )


FACTORIES: dict[str, Callable[[Path, bool], tuple[Any, ...]]] = {
    "whisper": _create_whisper,
    "wav2vec2": _create_wav2vec2,
    "wav2vec2-conformer": _create_conformer,
    "parakeet": _create_parakeet,
}


def save_random_checkpoint(family: str, directory: Path, is_tiny: bool) -> None:
    """Save a recognizer of `family`, with its feature extractor and tokenizer, to `directory`."""
    directory.mkdir()
    torch.manual_seed(0)
    for component in FACTORIES[family](directory, is_tiny):
        component.save_pretrained(directory)


def generate_corpus(
    directory: Path, recording_count: int, seconds: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Write recordings in which each phone is a tone in noise. Return utterances and phones."""
    rng, phone_count = np.random.default_rng(0), round(seconds / PHONE_SECONDS)
    starts, utterances, phones = PHONE_SECONDS * np.arange(phone_count), [], []
    for name in map(str, range(recording_count)):
        labels, path = rng.integers(PHONEME_COUNT, size=phone_count), directory / f"{name}.wav"
        frequencies = (200 + 100 * labels).repeat(round(PHONE_SECONDS * SAMPLE_RATE))
        tones = np.sin(2 * np.pi * frequencies.cumsum() / SAMPLE_RATE)
        soundfile.write(path, 0.2 * tones + rng.normal(0, 0.02, len(tones)), SAMPLE_RATE)
        utterances.append((name, name, str(path), 0.0, float(seconds), "a tone"))
        columns = {"utterance": name, "phone": labels.astype(str), "word": "tone", "word_index": 0}
        phones.append(pd.DataFrame(columns | {"start": starts, "end": starts + PHONE_SECONDS}))
    names = ["utterance", "speaker", "audio", "start", "end", "text"]
    return pd.DataFrame(utterances, columns=names), pd.concat(phones, ignore_index=True)
