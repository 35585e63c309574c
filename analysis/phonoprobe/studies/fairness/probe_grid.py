"""The probes of one variable at one layer: phoneme classification and group separability."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product, starmap
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phonoprobe.io.tables import Tables
from phonoprobe.probes.linear import LinearProbe, Matrix, TrainingSet
from phonoprobe.probes.logistic import fit_logistic_batch, tune_logistic_batch
from phonoprobe.probes.ridge import fit_ridge_path
from phonoprobe.studies.fairness.f1_scores import (
    compute_class_f1,
    compute_log_likelihood,
    compute_macro_f1,
    compute_speaker_f1,
    predict_phonemes,
)
from phonoprobe.studies.fairness.phone_vectors import TokenReader, Tokens, concatenate_tokens
from phonoprobe.studies.fairness.speaker_splits import select_speakers_by_role
from phonoprobe.studies.fairness.token_matching import equalize_token_counts


@dataclass(frozen=True)
class ProbeGrid:
    """Each replication's probe by training group, where "" is the balanced probe."""

    probes: dict[str, list[LinearProbe]]
    l2_penalty: float


class GridRequest(NamedTuple):
    """One variable's `splits` at one layer, and the `groups` that get a probe of their own."""

    reader: TokenReader
    splits: pd.DataFrame
    groups: Iterable[str]


def fit_probe_grid(
    reader: TokenReader,
    splits: pd.DataFrame,
    phoneme_count: int,
    penalties: Sequence[float],
    groups: Iterable[str],
) -> ProbeGrid:
    """Fit the balanced probe and the single-group probe of each of `groups`, in every replication.

    The L2 penalty is selected from `penalties` in replication 0.
    """
    return fit_probe_grids([GridRequest(reader, splits, groups)], phoneme_count, penalties)[0]


def fit_probe_grids(
    requests: Sequence[GridRequest],
    phoneme_count: int,
    penalties: Sequence[float],
    device: str = "cpu",
) -> list[ProbeGrid]:
    """Return `fit_probe_grid` of each request. A GPU solves the probes of all requests together."""
    replications = [[roles for _, roles in r.splits.groupby("replication")] for r in requests]
    sets, scorers = [], []
    for (reader, *_), (roles, *_) in zip(requests, replications, strict=True):
        sets.append(_read_training_set(reader, roles, ""))
        validation = concatenate_tokens(reader, select_speakers_by_role(roles, "validation"))
        validation = validation.select_rows(np.isin(validation.y, sets[-1].y))
        # With so few validation speakers, likelihood is a less noisy criterion than F1.
        scorers.append(partial(compute_log_likelihood, tokens=validation))
    tuned = tune_logistic_batch(sets, scorers, phoneme_count, penalties, device=device)
    grids = [
        ProbeGrid({"": [probe]} | {group: [] for group in request.groups}, penalty)
        for request, (probe, penalty, _) in zip(requests, tuned, strict=True)
    ]

    def read_cell(index: int, group: str) -> TrainingSet:
        """Return the next replication's set, which shares speakers with the earlier ones."""
        earlier = grids[index].probes[group]
        roles, reader = replications[index][len(earlier)], requests[index].reader
        similar = list(earlier or grids[index].probes[""][:1])
        return _read_training_set(reader, roles, group)._replace(similar_probes=similar)

    for replication, penalty in product(range(max(map(len, replications))), set(penalties)):
        cells = [
            (index, group)
            for index, grid in enumerate(grids)
            for group, probes in grid.probes.items()
            if grid.l2_penalty == penalty and len(probes) == replication < len(replications[index])
        ]
        fitted = fit_logistic_batch(starmap(read_cell, cells), phoneme_count, penalty, device)
        for (index, group), probe in zip(cells, fitted, strict=True):
            grids[index].probes[group].append(probe)
    return grids


def _read_training_set(reader: TokenReader, roles: pd.DataFrame, group: str) -> TrainingSet:
    """Return the training tokens of the probe of `group`, or of the balanced probe for ""."""
    speakers = select_speakers_by_role(roles, "single" if group else "balanced", group or None)
    tokens = list(map(reader, speakers))
    return TrainingSet([part.x for part in tokens], np.concatenate([part.y for part in tokens]))


def score_probe_grid(
    reader: TokenReader, splits: pd.DataFrame, phonemes: Sequence[str], grid: ProbeGrid
) -> Tables:
    """Return the tables `speaker_f1`, `phoneme_f1`, `contrasts` and `validation` of a full grid."""
    trained_on, predictions = pd.Index(["", *splits.group.unique()]), dict[str, Tokens]()
    for replication, roles in splits.groupby("replication"):
        probes = [grid.probes[name][replication] for name in trained_on]
        predictions |= predict_phonemes(probes, reader, select_speakers_by_role(roles, "test"))
    test = splits[splits.role == "test"]
    equalized_reader = equalize_token_counts(
        predictions.__getitem__, test.set_index("speaker").group
    )
    test = test.sort_values("replication", kind="stable")
    replications, speakers = test.replication.to_numpy(), test.speaker.array
    score_speakers = partial(compute_speaker_f1, phoneme_count=len(phonemes))
    f1 = score_speakers(predictions.values())
    macro_f1 = compute_macro_f1(f1)
    probe_indices, rows = np.indices(macro_f1.shape).reshape(2, -1)
    speaker_f1 = {
        "replication": replications[rows],
        "trained_on": trained_on[probe_indices],
        "speaker": speakers[rows],
        "f1": macro_f1.ravel(),
    }
    gains = f1[trained_on.get_indexer(test.group), np.arange(len(test))] - f1[0]
    rows, phoneme_indices = np.nonzero(np.isfinite(f1[0]))
    phoneme_f1 = {
        "replication": replications[rows],
        "speaker": speakers[rows],
        "phone": np.array(phonemes)[phoneme_indices],
        "f1": f1[0, rows, phoneme_indices],
        "gain": gains[rows, phoneme_indices],
    }
    halves = (tokens.select_half(1) for tokens in predictions.values())
    contrasts = {
        "replication": replications,
        "speaker": speakers,
        "vocabulary": "all",
        "f1": macro_f1[0],
        "matched_f1": compute_macro_f1(score_speakers(map(equalized_reader, predictions))[0]),
        "half_f1": compute_macro_f1(score_speakers(halves)[0]),
    }
    validation_speakers = dict.fromkeys(select_speakers_by_role(splits, "validation"))
    validation = predict_phonemes(grid.probes[""], reader, validation_speakers)
    validation_f1 = np.nanmean(compute_macro_f1(score_speakers(validation.values())))
    return {
        "speaker_f1": pd.DataFrame(speaker_f1).sort_values(
            "replication", kind="stable", ignore_index=True
        ),
        "phoneme_f1": pd.DataFrame(phoneme_f1),
        "contrasts": pd.DataFrame(contrasts),
        "validation": pd.DataFrame({"strength": [grid.l2_penalty], "validation_f1": validation_f1}),
    }


def compute_separability(
    reader: TokenReader, splits: pd.DataFrame, phonemes: Sequence[str], penalties: Sequence[float]
) -> pd.DataFrame:
    """Score a ridge classifier of the speaker's group, per replication and phoneme.

    This is appendix E.1 of Herron et al. `f1` is the macro F1 on the test speakers with groups
    weighted equally, so chance is 1 / group count. It is NaN for a phoneme that some group lacks
    among its training, validation or test speakers.
    """
    groups, rows = sorted(set(splits.group)), []
    for replication, roles in splits.groupby("replication"):
        subsets = [
            [_split_by_phoneme(reader, select_speakers_by_role(roles, role, g)) for g in groups]
            for role in ("balanced", "validation", "test")
        ]
        for index, phone in enumerate(phonemes):
            f1 = np.nan
            if all(index in blocks for subset in subsets for blocks in subset):
                (x, y), validation, test = (_select_phoneme(subset, index) for subset in subsets)
                probes = fit_ridge_path(x, np.eye(len(groups), dtype=np.float32)[y], penalties)
                best = np.argmax([_compute_balanced_f1(probe, *validation) for probe in probes])
                f1 = _compute_balanced_f1(probes[best], *test)
            rows.append((replication, phone, f1))
    return pd.DataFrame(rows, columns=["replication", "phone", "f1"])


def _split_by_phoneme(reader: TokenReader, speakers: list[str]) -> dict[int, list[Matrix]]:
    """Map each phoneme index that occurs to views of its vectors, one per speaker."""
    blocks = defaultdict(list)
    for tokens in map(reader, speakers):
        start = 0
        for index, count in enumerate(np.bincount(tokens.y).tolist()):
            if count:
                blocks[index].append(tokens.x[start : start + count])
                start += count
    return blocks


def _select_phoneme(groups: list[dict[int, list[Matrix]]], index: int) -> tuple[NDArray, NDArray]:
    """Return the vectors of the phoneme `index`, and the position in `groups` of each."""
    counts = [sum(map(len, blocks[index])) for blocks in groups]
    x = np.concatenate([block for blocks in groups for block in blocks[index]])
    return x, np.repeat(np.arange(len(groups)), counts)


def _compute_balanced_f1(probe: LinearProbe, x: NDArray, y: NDArray) -> float:
    weights = 1 / np.bincount(y)[y]
    return float(compute_class_f1(y, probe.predict_classes(x), len(probe.bias), weights).mean())
