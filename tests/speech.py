"""Short synthetic utterances for test corpora."""

from functools import cache

import numpy as np

from phonoprobe.corpora.synthetic.generation import SENTENCES
from phonoprobe.corpora.synthetic.synthesis import (
    PAUSE,
    VOICES,
    Voice,
    get_pronunciation,
    synthesize_phones,
)
from tests.corpora.fixtures import Clip

get_cached_pronunciation = cache(get_pronunciation)


@cache
def synthesize_clip(speaker, sentence):
    """Return the clip for the indices `speaker` and `sentence`. Even speaker indices are female."""
    base = "slt" if speaker % 2 == 0 else ("rms", "kal16")[speaker // 2 % 2]
    text = SENTENCES[sentence].lower()
    lexicon = [(word, get_cached_pronunciation(word)) for word in text.split()]
    sequence = [phone for _, phones in lexicon for phone in phones]
    voice = Voice.sample_variant(base, np.random.default_rng(speaker))
    waveform, ends = synthesize_phones([PAUSE, *sequence, PAUSE], voice, seed=1)
    phones = [(ends[n], ends[n + 1], p.replace("ax", "ah").upper()) for n, p in enumerate(sequence)]
    bounds = np.cumsum([0, *(len(phones) for _, phones in lexicon)])
    words = [(ends[bounds[n]], ends[bounds[n + 1]], word) for n, (word, _) in enumerate(lexicon)]
    return Clip(f"s{speaker}", waveform, text, words, phones, VOICES[base][0])
