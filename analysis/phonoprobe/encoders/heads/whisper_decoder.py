"""Greedy decoding with Whisper's decoder, in batches and with a key-value cache."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional
from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

from phonoprobe.encoders.checkpoint import Checkpoint
from phonoprobe.encoders.heads.cross_attention import CrossAttentionCache, CrossAttentionProjection
from phonoprobe.encoders.optimized.convolutions import pack_layers
from phonoprobe.encoders.optimized.onednn import PackedLinear
from phonoprobe.encoders.weights import load_pretrained_model

# The limits of one batch: its rows, and the bytes of its cross-attention keys and values.
MAX_BATCH_SIZE = {"cpu": 16, "cuda": 48}
MAX_CACHE_BYTES = {"cpu": 2**30, "cuda": 2**33}
MIN_MULTILINGUAL_VOCABULARY_SIZE = 51_865
GENERATION_FILE_NAME = "generation_config.json"

LayerCache = tuple[torch.Tensor, CrossAttentionCache]  # for self-attention and cross-attention


def _read_generation_settings(checkpoint: Checkpoint) -> dict[str, Any]:
    for source in filter(None, (checkpoint, checkpoint.base)):
        if GENERATION_FILE_NAME in source.files:
            return source.read_json(GENERATION_FILE_NAME)
    return checkpoint.config


class WhisperGreedyDecoder:
    """Produces the tokens of transformers' greedy `generate` without timestamps. Thread-safe.

    The language is the one in the checkpoint's generation settings. Without one, it is English for
    an English corpus, and is otherwise detected in each chunk.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        projection_weight: torch.Tensor,
        tokenizer: Any,
        device: str,
        precision: str,
    ) -> None:
        from transformers.models.whisper.modeling_whisper import WhisperDecoder

        self.decoder = load_pretrained_model(WhisperDecoder, checkpoint, r"decoder\.")
        self.decoder.requires_grad_(False).to(device)
        config, self.tokenizer = self.decoder.config, tokenizer
        self.projection = PackedLinear(projection_weight.to(device), None, torch.float32)
        self.head_count = config.decoder_attention_heads
        self.cross_projections = [
            CrossAttentionProjection(layer.encoder_attn, getattr(torch, precision))
            for layer in self.decoder.layers
        ]
        pack_layers(self.decoder.layers, torch.float32)
        self.max_length = config.max_target_positions
        row_bytes = 8 * config.decoder_layers * config.max_source_positions * config.d_model
        self.batch_size = max(1, min(MAX_BATCH_SIZE[device], MAX_CACHE_BYTES[device] // row_bytes))

        settings, vocabulary = _read_generation_settings(checkpoint), tokenizer.get_vocab()
        self.end_id = config.eos_token_id
        self.suppressed_ids, self.initially_suppressed_ids = (
            torch.tensor([i for i in ids or () if i < config.vocab_size], device=device).long()
            for ids in map(settings.get, ["suppress_tokens", "begin_suppress_tokens"])
        )
        tokens = {code: f"<|{code}|>" for code in LANGUAGES}
        self.language_ids = {code: vocabulary[t] for code, t in tokens.items() if t in vocabulary}
        self.language = self._get_configured_language(settings)
        has_large_vocabulary = config.vocab_size >= MIN_MULTILINGUAL_VOCABULARY_SIZE
        self.is_multilingual = settings.get("is_multilingual", has_large_vocabulary)
        self.start_id = config.decoder_start_token_id
        self.transcribe_id = vocabulary.get("<|transcribe|>")
        self.no_timestamps_id = vocabulary.get("<|notimestamps|>")

    def _get_configured_language(self, settings: dict[str, Any]) -> str | None:
        if language := settings.get("language"):
            name = language.lower().strip("<|>")
            return TO_LANGUAGE_CODE.get(name, name)
        forced_id = dict(settings.get("forced_decoder_ids") or ()).get(1)
        return next((code for code, i in self.language_ids.items() if i == forced_id), None)

    def transcribe_batch(self, outputs: Sequence[torch.Tensor], is_english: bool) -> list[str]:
        """Return the text of each encoder output (1,500 frames × width)."""
        language = self.language or ("en" if is_english else None)
        rows = self.generate_tokens(outputs, language)
        return [self.tokenizer.decode(row, skip_special_tokens=True).strip() for row in rows]

    @torch.inference_mode()
    def generate_tokens(
        self, outputs: Sequence[torch.Tensor], language: str | None
    ) -> list[list[int]]:
        """Return the token ids between the prompt and the end token, for each of `outputs`."""
        caches = self._create_caches(outputs)
        logits, prompt_length = self._process_prompt(caches, language)
        logits[:, self.initially_suppressed_ids] = -torch.inf
        results: list[list[int]] = [[] for _ in outputs]
        active = list(results)  # the token list of each cache row that is still being decoded
        for position in range(prompt_length, self.max_length):
            logits[:, self.suppressed_ids] = -torch.inf
            token_ids = logits.argmax(-1).tolist()
            for row in reversed(range(len(active))):
                if token_ids[row] != self.end_id:
                    active[row].append(token_ids[row])
                    continue
                # The last active row replaces the finished one, so the active rows stay a slice.
                last = len(active) - 1
                for self_cache, cross_cache in caches if row < last else ():
                    self_cache[:, row, :, :position] = self_cache[:, last, :, :position]
                    cross_cache.copy_row(last, row)
                active[row] = active[last]
                active.pop()
            if not active:
                break
            state = self._append_tokens([tokens[-1] for tokens in active], position, caches)
            logits = self.projection(state)
        return results

    def _process_prompt(
        self, caches: list[LayerCache], language: str | None
    ) -> tuple[torch.Tensor, int]:
        """Fill `caches` with the prompt. Return the next token's logits and the prompt length."""
        row_count = caches[0][0].shape[1]
        state = self._append_tokens([self.start_id] * row_count, 0, caches)
        prompt = [[self.no_timestamps_id] * row_count]
        if self.is_multilingual:
            candidates = [i for code, i in self.language_ids.items() if language in (None, code)]
            logits = self.projection(state)[:, candidates]
            language_ids = [candidates[i] for i in logits.argmax(-1).tolist()]
            prompt = [language_ids, [self.transcribe_id] * row_count, *prompt]
        for position, token_ids in enumerate(prompt, 1):
            state = self._append_tokens(token_ids, position, caches)
        return self.projection(state), len(prompt) + 1

    def _create_caches(self, outputs: Sequence[torch.Tensor]) -> list[LayerCache]:
        """Return each layer's empty self-attention cache and its filled cross-attention cache.

        The former is (keys, values) × rows × heads × positions × head width.
        """
        head_width = outputs[0].shape[1] // self.head_count
        shape = (2, len(outputs), self.head_count, self.max_length, head_width)
        return [
            (outputs[0].new_empty(shape), projection.create_cache(outputs))
            for projection in self.cross_projections
        ]

    def _append_tokens(
        self, token_ids: list[int], position: int, caches: list[LayerCache]
    ) -> torch.Tensor:
        """Append a token to each of the first rows of `caches`, and return the decoder's output."""
        decoder, row_count = self.decoder, len(token_ids)
        x = decoder.embed_tokens.weight[token_ids] + decoder.embed_positions.weight[position]
        for layer, (self_cache, cross_cache) in zip(decoder.layers, caches, strict=True):
            attention, normalized = layer.self_attn, layer.self_attn_layer_norm(x)
            for index, linear in enumerate([attention.k_proj, attention.v_proj]):
                self_cache[index, :row_count, :, position] = self._split_heads(linear(normalized))
            keys, values = self_cache[:, :row_count, :, : position + 1]
            queries = self._split_heads(attention.q_proj(normalized))[:, :, None]
            attended = functional.scaled_dot_product_attention(queries, keys, values)
            x += attention.out_proj(attended.flatten(1))
            queries = layer.encoder_attn.q_proj(layer.encoder_attn_layer_norm(x))
            attended = cross_cache.compute_attention(self._split_heads(queries))
            x += layer.encoder_attn.out_proj(attended.flatten(1))
            x += layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x))))
        return decoder.layer_norm(x)

    def _split_heads(self, x: torch.Tensor) -> torch.Tensor:
        return x.unflatten(-1, (self.head_count, -1))
