"""Loading of a checkpoint's own recognition head, and greedy CTC decoding."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
import transformers

from phonoprobe.encoders.checkpoint import Checkpoint, find_checkpoint
from phonoprobe.encoders.decoder import DECODER_FILE_NAME, load_decoder
from phonoprobe.encoders.heads.whisper_decoder import WhisperGreedyDecoder
from phonoprobe.encoders.hub import format_root_cause
from phonoprobe.encoders.state_dicts import read_weights
from phonoprobe.errors import UserError

logger = logging.getLogger(__name__)

VOCABULARY_FILE_NAMES = ("tokenizer.json", "vocab.json")
TOKENIZER_FILE_NAMES = (
    "added_tokens.json", "config.json", "merges.txt", "special_tokens_map.json",
    "tokenizer_config.json",
)  # fmt: skip
# Whisper's vocabulary size determines its tokenizer, which training scripts often do not save.
WHISPER_TOKENIZERS = {
    51_864: "openai/whisper-tiny.en",
    51_865: "openai/whisper-tiny",
    51_866: "openai/whisper-large-v3",
}
WHISPER_CLASS_NAMES = {"WhisperForConditionalGeneration", "WhisperModel"}


class RecognitionHead(NamedTuple):
    """A decoder from an encoder's output to text.

    Attributes:
        transcribe: Maps one frames × width tensor per audio chunk, and whether the corpus is in
            English, to one text per chunk.
        input_name: "state" is the last hidden state, and "output" the encoder's output, after its
            final norm. "full_output" also includes the frames of the padding.
        batch_size: The number of chunks to pass to `transcribe` at once.
    """

    transcribe: Callable[[Sequence[torch.Tensor], bool], list[str]]
    input_name: Literal["state", "output", "full_output"]
    batch_size: int = 1


class _UnusableHeadError(Exception):
    """The encoder can be embedded, but its head cannot produce words."""


def get_head_type(checkpoint: Checkpoint) -> Literal["finetuned", "ctc", "whisper"] | None:
    """Return the type of the checkpoint's head, or None if it has no supported one."""
    class_names = checkpoint.config.get("architectures") or ()
    if DECODER_FILE_NAME in checkpoint.files:
        return "finetuned"
    if WHISPER_CLASS_NAMES.intersection(class_names):
        return "whisper"
    return "ctc" if any(name.endswith("ForCTC") for name in class_names) else None


def load_head(
    checkpoint: Checkpoint, device: str, precision: str = "float32"
) -> RecognitionHead | None:
    """Load the checkpoint's head. Return None if it has no head or no vocabulary.

    Heads run in float32. The encoder's `precision` applies only to Whisper's cross-attention cache.
    """
    if decode_state := load_decoder(checkpoint, device):
        return RecognitionHead(partial(_decode_separately, decode_state), "state")
    if (head_type := get_head_type(checkpoint)) is None:
        return None
    try:
        tokenizer = _load_tokenizer(checkpoint)
        if head_type == "ctc":
            return _load_ctc_head(checkpoint, tokenizer, device)
        if not (projection := read_weights(checkpoint, r"proj_out\.")):
            raise _UnusableHeadError("the weights of its decoder were not saved")
    except _UnusableHeadError as error:
        logger.warning("%s yields no transcripts and no error rates: %s.", checkpoint.model, error)
        return None
    decoder = WhisperGreedyDecoder(checkpoint, projection["weight"], tokenizer, device, precision)
    return RecognitionHead(decoder.transcribe_batch, "full_output", decoder.batch_size)


def _load_ctc_head(checkpoint: Checkpoint, tokenizer: Any, device: str) -> RecognitionHead:
    tensors = read_weights(checkpoint, r"(lm|ctc)_head\.")
    if not tensors.keys() >= {"weight", "bias"}:
        raise _UnusableHeadError("the weights of its CTC head were not saved")
    weight, bias = (tensors[name].to(device, torch.float32) for name in ("weight", "bias"))
    weight = weight.flatten(1)  # Parakeet's is a convolution with kernel size 1

    def decode_output(output: torch.Tensor) -> str:
        labels = torch.nn.functional.linear(output, weight, bias).argmax(-1).unique_consecutive()
        # Repeats are merged first, because removing blanks first would merge double letters.
        text = tokenizer.decode(labels.tolist(), group_tokens=False)
        for token in (tokenizer.bos_token, tokenizer.eos_token, tokenizer.unk_token):
            text = text.replace(token or "", "")
        return " ".join(text.split())

    # Unbatched encoders whose output has other frames than their states: a convolutional adapter
    # lowers the frame rate, and w2v-BERT may append a frame.
    config = checkpoint.config
    is_full = config.get("add_adapter") or config["model_type"] == "wav2vec2-bert"
    input_name: Any = "full_output" if is_full else "output"
    return RecognitionHead(partial(_decode_separately, decode_output), input_name)


def _decode_separately(
    decode: Callable[[torch.Tensor], str], chunks: Sequence[torch.Tensor], is_english: bool
) -> list[str]:
    return list(map(decode, chunks))


def _load_tokenizer(checkpoint: Checkpoint) -> Any:
    config = checkpoint.config
    directory = checkpoint.fetch_directory(VOCABULARY_FILE_NAMES, TOKENIZER_FILE_NAMES)
    model = WHISPER_TOKENIZERS.get(config.get("vocab_size", 0))
    if directory is None and config["model_type"] == "whisper" and model:
        with suppress(UserError):  # the encoder still works offline
            source = find_checkpoint(model)
            directory = source.fetch_directory(VOCABULARY_FILE_NAMES, TOKENIZER_FILE_NAMES)
    if directory is None:
        raise _UnusableHeadError("it has no tokenizer.json or vocab.json; save its tokenizer")
    settings_path = directory / "tokenizer_config.json"
    if settings_path.exists() and b"PhonemeCTCTokenizer" in settings_path.read_bytes():
        raise _UnusableHeadError("its head predicts phonemes, not words")
    try:
        return transformers.AutoTokenizer.from_pretrained(
            directory, config=transformers.AutoConfig.for_model(**config), trust_remote_code=False
        )
    except Exception as error:  # each tokenizer class raises its own types
        raise UserError(
            f"The tokenizer of {checkpoint.model} cannot be loaded ({format_root_cause(error)})."
            " Download or save it again."
        ) from error
