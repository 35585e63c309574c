"""Stratified, speaker-disjoint splits. `strata` maps each speaker to a stratum label."""

from collections.abc import Hashable, Mapping
from itertools import chain, zip_longest

import numpy as np


def split_stratified_folds(
    strata: Mapping[str, Hashable], fold_count: int, rng: np.random.Generator
) -> list[list[str]]:
    """Return folds of speakers whose sizes differ by at most 1, overall and in each stratum."""
    speakers = list(chain(*_shuffle_strata(strata, rng)))
    return [speakers[fold::fold_count] for fold in range(fold_count)]


def interleave_strata(strata: Mapping[str, Hashable], rng: np.random.Generator) -> list[str]:
    """Order the speakers round-robin by stratum, so that every prefix is maximally balanced."""
    rounds = zip_longest(*_shuffle_strata(strata, rng))
    return [speaker for speaker in chain(*rounds) if speaker is not None]


def _shuffle_strata(strata: Mapping[str, Hashable], rng: np.random.Generator) -> list[list[str]]:
    speakers = sorted(strata)
    members: dict[Hashable, list[str]] = {}
    for index in rng.permutation(len(speakers)):
        members.setdefault(strata[speakers[index]], []).append(speakers[index])
    return list(members.values())
