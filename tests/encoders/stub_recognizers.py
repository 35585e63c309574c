"""Stub checkpoints with a recognition head and a tokenizer, and transformers' own transcripts."""

import json
import string

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models

from tests.encoders.stub_checkpoints import save_stub_checkpoint
from tests.encoders.stub_weights import BLOCK_COUNT, WIDTH, randomize_weights

WHISPER_TOKENS = [
    *string.ascii_lowercase, "<|endoftext|>", "<|startoftranscript|>", "<|en|>", "<|zh|>", "<|de|>",
    "<|translate|>", "<|transcribe|>", "<|notimestamps|>",
]  # fmt: skip


def save_whisper_recognizer(directory, **generation_settings):
    """Save a Whisper whose transcripts depend on the audio and have different lengths."""
    ids = {token: index for index, token in enumerate(WHISPER_TOKENS)}
    end_id = ids["<|endoftext|>"]
    special_ids = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], end_id)
    special_ids["decoder_start_token_id"] = ids["<|startoftranscript|>"]
    config = hf.WhisperConfig(
        d_model=WIDTH, encoder_layers=BLOCK_COUNT, encoder_attention_heads=1, encoder_ffn_dim=64,
        decoder_layers=2, decoder_attention_heads=2, decoder_ffn_dim=64, vocab_size=len(ids),
        max_target_positions=24, tie_word_embeddings=False, **special_ids,
    )  # fmt: skip
    model = randomize_weights(hf.WhisperForConditionalGeneration(config))
    model.model.encoder.conv2.weight *= 10
    model.model.decoder.embed_positions.weight *= 10
    for layer in model.model.decoder.layers:
        layer.encoder_attn.q_proj.weight *= 10
    model.proj_out.weight[end_id] *= 1.5
    settings = {
        "is_multilingual": True,
        "lang_to_id": {token: ids[token] for token in ("<|en|>", "<|zh|>", "<|de|>")},
        "task_to_id": {task: ids[f"<|{task}|>"] for task in ("translate", "transcribe")},
        "no_timestamps_token_id": ids["<|notimestamps|>"],
        "suppress_tokens": [0, *range(end_id + 1, len(ids))],
        "begin_suppress_tokens": [1, end_id],
    }
    settings |= special_ids | generation_settings
    model.generation_config = hf.GenerationConfig(
        max_length=24, **{key: value for key, value in settings.items() if value is not None}
    )
    model.save_pretrained(directory)
    hf.WhisperFeatureExtractor().save_pretrained(directory)
    tokenizer = hf.WhisperTokenizer(ids, [], extra_special_tokens=WHISPER_TOKENS[end_id + 1 :])
    tokenizer.save_pretrained(directory)
    return directory


def save_ctc_recognizer(family, directory):
    """Save the stub checkpoint of a CTC `family` with a tokenizer."""
    save_stub_checkpoint(family, directory)
    if family == "parakeet-ctc":
        pieces = ["<unk>", "▁", "<pad>", *(f"▁{c}" for c in "abcdef"), *"ghijklm"]
        backend = Tokenizer(models.BPE({p: i for i, p in enumerate(pieces)}, [], unk_token="<unk>"))
        backend.decoder = decoders.Metaspace()
        tokenizer = hf.ParakeetTokenizer(tokenizer_object=backend, pad_token="<pad>")
    else:
        tokens = ["<pad>", "|", *string.ascii_uppercase, *"'123", "<unk>", "<s>", "</s>"]
        (directory / "vocab.json").write_text(json.dumps({t: i for i, t in enumerate(tokens)}))
        tokenizer = hf.Wav2Vec2CTCTokenizer(directory / "vocab.json")
    tokenizer.save_pretrained(directory)
    return directory


@torch.no_grad()
def transcribe_with_transformers(model_name, waveforms, **generation_options):
    """Decode one waveform at a time, with `generate` or the tokenizer's CTC decoding."""
    is_whisper = hf.AutoConfig.from_pretrained(model_name).model_type == "whisper"
    model_class = hf.WhisperForConditionalGeneration if is_whisper else hf.AutoModelForCTC
    model = model_class.from_pretrained(model_name).eval()
    extractor = hf.AutoFeatureExtractor.from_pretrained(model_name)
    tokenizer = hf.AutoTokenizer.from_pretrained(model_name)
    texts = []
    for waveform in waveforms:
        inputs = extractor(waveform, sampling_rate=16_000, return_tensors="pt")
        if is_whisper or model.config.model_type == "parakeet_ctc":
            token_ids = model.generate(**inputs, **generation_options)
        else:
            token_ids = model(**inputs).logits.argmax(-1)
        text = tokenizer.decode(token_ids[0], skip_special_tokens=is_whisper)
        texts.append(" ".join(text.replace("<unk>", "").split()))
    return texts
