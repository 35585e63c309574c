"""The sample of phones on which the changes of fine-tuning are measured."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from phonoprobe.studies.finetuning_effects.effect_settings import EffectSettings

MIN_TOKEN_COUNT = 10  # per speaker, in both the training half and the test half


def draw_tokens(
    phones: pd.DataFrame, speakers: Collection[str], settings: EffectSettings
) -> pd.DataFrame:
    """Sample rows of `phones`, identically for every run. `test` marks the held-out half.

    Alternate utterances are held out. For a speaker with `one_utterance`, its second half is.
    """
    phones = phones[phones.speaker.isin(speakers)]
    by_speaker = phones.groupby("speaker")
    has_one_utterance = by_speaker.utterance.transform("nunique") == 1
    is_odd = by_speaker.utterance.transform(lambda names: pd.factorize(names)[0]) % 2 == 1
    is_test = is_odd.mask(has_one_utterance, phones.start > by_speaker.start.transform("median"))
    phones = phones.assign(test=is_test, one_utterance=has_one_utterance)

    rng = np.random.default_rng(settings.seed)
    min_counts = is_test.groupby(phones.speaker).agg(lambda mask: min(mask.sum(), (~mask).sum()))
    selected = rng.permutation(min_counts.index[min_counts >= MIN_TOKEN_COUNT])[: settings.speakers]
    shuffled = phones[phones.speaker.isin(selected)].sample(frac=1, random_state=rng)
    return shuffled.groupby(["speaker", "test"]).head(settings.tokens).sort_index()
