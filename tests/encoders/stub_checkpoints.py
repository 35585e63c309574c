"""A small random checkpoint of every family, saved in its published format."""

from functools import partial
from pathlib import Path

from tests.encoders import stub_checkpoints_nemo as nemo
from tests.encoders import stub_checkpoints_toolkits as toolkits
from tests.encoders import stub_checkpoints_transformers as hf

STUB_WRITERS = {
    "whisper": partial(hf.save_whisper, mels=80),
    "whisper-128-mel": partial(hf.save_whisper, mels=128),
    "wav2vec2": partial(hf.save_wav2vec2, head="Wav2Vec2ForCTC"),
    "xlsr": partial(hf.save_wav2vec2, head="Wav2Vec2ForPreTraining", large=True, pickled=True),
    "hubert": partial(hf.save_wav2vec2, head="HubertForCTC", large=True, pickled=True),
    "wavlm-base": partial(hf.save_wav2vec2, head="WavLMModel", pickled=True),
    "wavlm-large": partial(hf.save_wav2vec2, head="WavLMModel", large=True),
    "wav2vec2-conformer": partial(hf.save_wav2vec2, head="Wav2Vec2ConformerForCTC", large=True),
    "data2vec": partial(hf.save_wav2vec2, head="Data2VecAudioForCTC"),
    "unispeech-sat": partial(hf.save_wav2vec2, head="UniSpeechSatForCTC"),
    "unispeech-sat-large": partial(hf.save_wav2vec2, head="UniSpeechSatModel", large=True),
    "w2v-bert": hf.save_w2v_bert,
    "parakeet-ctc": partial(hf.save_parakeet, head="ParakeetForCTC"),
    "parakeet-rnnt": partial(hf.save_parakeet, head="ParakeetForRNNT"),
    "parakeet-tdt": partial(hf.save_parakeet, head="ParakeetForTDT"),
    "canary": partial(hf.save_parakeet, head="CanaryForConditionalGeneration"),
    "nemo-parakeet": nemo.save_parakeet,
    "nemo-canary": nemo.save_canary,
    "canary-qwen": nemo.save_canary_qwen,
    "granite": hf.save_granite,
    "phi4": hf.save_phi4,
    "phi4-microsoft": hf.save_phi4_microsoft,
    "loquacious": toolkits.save_loquacious,
    "decoar2": toolkits.save_decoar2,
}
FAMILIES = tuple(STUB_WRITERS)
SELF_SUPERVISED = ("xlsr", "wavlm-base", "wavlm-large", "unispeech-sat-large", "decoar2")


def save_stub_checkpoint(family, directory):
    """Save the stub checkpoint of `family` in `directory`, and return `directory`."""
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    STUB_WRITERS[family](directory)
    return directory
