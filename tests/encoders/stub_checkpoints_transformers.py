"""Stub checkpoints, including decoders, that transformers builds and saves."""

import json

import torch
import transformers as hf
from safetensors.torch import save_file

from tests.encoders.stub_weights import (
    BLOCK_COUNT,
    WAVEFORM,
    WIDTH,
    ReferenceModel,
    randomize_weights,
)

SIZES = {"hidden_size": WIDTH, "num_attention_heads": 2, "intermediate_size": 64}
DECODER = {**SIZES, "num_hidden_layers": 1, "num_key_value_heads": 2, "vocab_size": 16}


def _save_model(directory, model, extractor, **options):
    model = randomize_weights(model)
    model.save_pretrained(directory, **options)
    extractor.save_pretrained(directory)
    return model


def _compute_states(encoder, **inputs):
    result = encoder(**inputs, output_hidden_states=True)
    return [*result.hidden_states[:-1], result.last_hidden_state]


def _extract_features(extractor):
    return extractor(WAVEFORM, sampling_rate=16_000, return_tensors="pt")


def save_whisper(directory, mels):
    config = hf.WhisperConfig(
        num_mel_bins=mels, d_model=WIDTH, encoder_layers=BLOCK_COUNT, encoder_attention_heads=1,
        encoder_ffn_dim=64, decoder_layers=1, decoder_attention_heads=1, decoder_ffn_dim=8,
        vocab_size=16, pad_token_id=0, bos_token_id=1, eos_token_id=2, decoder_start_token_id=1,
    )  # fmt: skip
    extractor = hf.WhisperFeatureExtractor(feature_size=mels)
    encoder = _save_model(
        directory, hf.WhisperForConditionalGeneration(config), extractor
    ).model.encoder
    return ReferenceModel(
        lambda: _compute_states(encoder, **_extract_features(extractor)), encoder.layer_norm
    )


def save_wav2vec2(directory, head, large=False, pickled=False):
    model_class = getattr(hf, head)
    config = model_class.config_class(
        **SIZES, num_hidden_layers=BLOCK_COUNT, conv_dim=(16,) * 7, num_conv_pos_embeddings=16,
        num_conv_pos_embedding_groups=4, num_codevectors_per_group=4, layerdrop=0.9, vocab_size=32,
        do_stable_layer_norm=large, feat_extract_norm="layer" if large else "group",
    )  # fmt: skip
    extractor = hf.Wav2Vec2FeatureExtractor(do_normalize=large)
    model = _save_model(directory, model_class(config), extractor)
    if pickled:  # as in older repositories: no safetensors, and weight norm's legacy keys
        (directory / "model.safetensors").unlink()
        norm = "parametrizations.weight.original"
        weights = {
            name.replace(f"{norm}0", "weight_g").replace(f"{norm}1", "weight_v"): tensor
            for name, tensor in model.state_dict().items()
        }
        torch.save(weights, directory / "pytorch_model.bin", _use_new_zipfile_serialization=False)
    base = model.base_model
    return ReferenceModel(
        lambda: _compute_states(base, **_extract_features(extractor)),
        base.encoder.layer_norm if large else None,
    )


def save_w2v_bert(directory):
    config = hf.Wav2Vec2BertConfig(
        **SIZES, num_hidden_layers=BLOCK_COUNT, vocab_size=32, add_adapter=True
    )
    extractor = hf.SeamlessM4TFeatureExtractor(padding_value=1)
    base = _save_model(directory, hf.Wav2Vec2BertForCTC(config), extractor).base_model
    return ReferenceModel(
        lambda: base(**_extract_features(extractor), output_hidden_states=True).hidden_states
    )


def save_parakeet(directory, head):
    model_class = getattr(hf, head)
    sizes = {**SIZES, "num_hidden_layers": BLOCK_COUNT, "subsampling_conv_channels": 16}
    options = {"encoder_config": hf.ParakeetEncoderConfig(**sizes, num_mel_bins=128)}
    if "Canary" in head:
        options["decoder_config"] = DECODER | {"head_dim": 16}
    elif "CTC" not in head:
        options |= {"decoder_hidden_size": 8, "blank_token_id": 15}
    extractor = hf.ParakeetFeatureExtractor(feature_size=128)
    config = model_class.config_class(**options, vocab_size=16, pad_token_id=2)
    model = _save_model(directory, model_class(config), extractor)
    encoder = model.model.encoder if "Canary" in head else model.encoder
    return ReferenceModel(lambda: _compute_states(encoder, **_extract_features(extractor)))


def save_granite(directory):
    config = hf.GraniteSpeechConfig(
        encoder_config={"num_layers": BLOCK_COUNT, "hidden_dim": WIDTH, "num_heads": 2},
        projector_config={
            **SIZES, "model_type": "blip_2_qformer", "num_hidden_layers": 1,
            "encoder_hidden_size": WIDTH,
        },
        text_config={**DECODER, "model_type": "granite"},
        has_lora_adapter=False,
    )  # fmt: skip
    extractor = hf.GraniteSpeechFeatureExtractor()
    model = hf.GraniteSpeechForConditionalGeneration(config)
    encoder = _save_model(directory, model, extractor, max_shard_size="200KB").model.encoder

    def compute_states():
        features = extractor(WAVEFORM)["input_features"]
        states = _compute_states(encoder, hidden_states=features)
        # transformers reports the middle state with the CTC feedback added to it in place.
        states[1] = encoder.layers[0](states[0], attention_dists=encoder.attention_dists)
        return states

    return ReferenceModel(compute_states)


def _create_phi4():
    audio = hf.Phi4MultimodalAudioConfig(
        **SIZES, num_blocks=BLOCK_COUNT, ext_pw_out_channel=WIDTH, nemo_conv_channels=16,
        depthwise_separable_out_channel=WIDTH, bias_max_distance=500,
    )  # fmt: skip
    vision = hf.Phi4MultimodalVisionConfig(
        **SIZES, num_hidden_layers=2, image_size=56, crop_size=56
    )
    config = hf.Phi4MultimodalConfig(
        **DECODER, audio_config=audio, vision_config=vision, pad_token_id=0, bos_token_id=1,
        eos_token_id=2,
    )  # fmt: skip
    model = randomize_weights(hf.Phi4MultimodalForCausalLM(config))
    encoder = model.model.embed_tokens_extend.audio_embed.encoder

    def compute_states():
        mels = _extract_features(hf.Phi4MultimodalFeatureExtractor())["audio_input_features"]
        first, _ = encoder.embed(encoder.encoder_embedding(mels), None)
        return [first, *[None] * (BLOCK_COUNT - 1), encoder(mels, None)]

    return model, ReferenceModel(compute_states)


def save_phi4(directory):
    model, reference = _create_phi4()
    _save_model(directory, model, hf.Phi4MultimodalFeatureExtractor())
    return reference


def save_phi4_microsoft(directory):
    """The names and settings are those that transformers' conversion script starts from."""
    model, reference = _create_phi4()
    key_renames = {"gate_up_proj": "net.0.linear", "down_proj": "net.2", "o_proj": "linear_out"}
    key_renames |= {"q_proj": "linear_q", "k_proj": "linear_k", "v_proj": "linear_v"}
    shards = {"model-00001-of-00002.safetensors": {}, "model-00002-of-00002.safetensors": {}}
    encoder_tensors, other_tensors = shards.values()
    for name, tensor in model.state_dict().items():
        if ".audio_embed.encoder." in name:
            encoder_tensors[".".join(key_renames.get(part, part) for part in name.split("."))] = (
                tensor
            )
        else:
            other_tensors[name] = tensor.clone()
    for shard, tensors in shards.items():
        save_file(tensors, directory / shard)
    audio = {
        "activation": "swish", "attention_dim": WIDTH, "attention_heads": 2, "batch_norm": False,
        "bias_in_glu": True, "causal": True, "chunk_size": -1, "cnn_layer_norm": True,
        "depthwise_seperable_out_channel": WIDTH, "dropout_rate": 0.0, "ext_pw_kernel_size": 1,
        "encoder_embedding_config": {"input_size": 80}, "ext_pw_out_channel": WIDTH,
        "input_layer": "nemo_conv", "input_size": 80, "kernel_size": 3, "left_chunk": 18,
        "linear_units": 64, "nemo_conv_settings": {"conv_channels": 16}, "num_blocks": BLOCK_COUNT,
        "relative_attention_bias_args": {"t5_bias_max_distance": 500, "type": "t5"},
        "time_reduction": 8,
    }  # fmt: skip
    files = {
        "config.json": {
            "model_type": "phi4mm",
            "audio_processor": {"config": audio, "name": "cascades"},
            "auto_map": {"AutoConfig": "phi4mm.Phi4MMConfig"},
        },
        "preprocessor_config.json": {
            "feature_extractor_type": "Phi4MMAudioFeatureExtractor",
            "auto_map": {"AutoFeatureExtractor": "phi4mm.Phi4MMAudioFeatureExtractor"},
            "audio_compression_rate": 8,
        },
        "model.safetensors.index.json": {
            "weight_map": {name: shard for shard, tensors in shards.items() for name in tensors}
        },
    }
    for name, content in files.items():
        (directory / name).write_text(json.dumps(content))
    (directory / "phi4mm.py").write_text("raise SystemExit('code from the repository ran')\n")
    return reference
