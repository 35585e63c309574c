"""Read the acoustic model in PocketSphinx's wheel, and evaluate it with matrix products.

Each phone in context (a triphone) is a left-to-right hidden Markov model of three states. A state
emits by a senone: for each of three feature streams, a mixture of its phone's codebook of
Gaussians. All scores are natural logarithms.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pocketsphinx import get_model_path

STATE_COUNT = 3
SILENCE_PHONE = "SIL"
WORD_POSITION_COUNT = 4
VARIANCE_FLOOR = 1e-4
LOG_UNIT = 1024 * np.log(1.0001)  # of PocketSphinx's integer scores
# As in PocketSphinx, a codebook scores at most this far below a stream's best, which limits the
# weight of one distorted stream.
MAX_CODEBOOK_DEFICIT = float(96 * LOG_UNIT)
MIN_LOG_DENSITY = -30  # relative to a codebook's best Gaussian; avoids slow subnormal numbers
TRIPHONE_DTYPE = np.dtype(
    [("sequence", "<i4"), ("transitions", "<i4")]
    + [(name, "u1") for name in ("position", "phone", "left", "right")]
)


@dataclass(frozen=True)
class AcousticModel:
    """The parameters of the model. A phone's index is also that of its codebook.

    Attributes:
        phone_indices: The index of each phone name.
        triphones: Word position × phone × left phone × right phone indices into `senones`.
        senones: Triphones × states. The first rows are the context-independent phones.
        senone_phones: The phone of each senone.
        loop_scores: The score of the self-transition of each senone's state.
        phone_scores: Per phone, the scores of leaving its states, less their `loop_scores`.
        gaussians: Phones × streams × Gaussians × coefficients of (x², x, 1) in the log density.
        weights: Streams × senones × Gaussians.
    """

    phone_indices: dict[str, int]
    triphones: NDArray[np.int32]
    senones: NDArray[np.uint16]
    senone_phones: NDArray[np.intp]
    loop_scores: NDArray[np.float32]
    phone_scores: NDArray[np.float32]
    gaussians: NDArray[np.float32]
    weights: NDArray[np.float32]


@cache
def load_acoustic_model() -> AcousticModel:
    """Return the US English model."""
    names, entries, senones = _read_model_definition()
    phones = np.concatenate([np.arange(len(names)), entries["phone"][len(names) :]])
    senone_phones, senone_states = np.zeros((2, senones.max() + 1), np.intp)
    senone_phones[senones], senone_states[senones] = phones[:, None], np.arange(STATE_COUNT)

    counts = _read_parameters("transition_matrices", 0)[entries["transitions"][: len(names)]]
    transitions = counts / counts.sum(axis=2, keepdims=True)
    loop_scores, exit_scores = (np.log(transitions.diagonal(k, 1, 2)) for k in (0, 1))

    means = _read_parameters("means", 3)
    precisions = 1 / np.maximum(_read_parameters("variances", 3), VARIANCE_FLOOR)
    constants = (np.log(precisions / (2 * np.pi)) - means**2 * precisions).sum(-1, keepdims=True)
    gaussians = np.concatenate([-precisions / 2, means * precisions, constants / 2], axis=-1)

    shape = *means.shape[1:3], len(senone_phones)
    weight_costs = np.frombuffer(_read_model_file("sendump")[-np.prod(shape) :], np.uint8)
    weights = np.exp(np.float32(-LOG_UNIT) * weight_costs.reshape(shape).transpose(0, 2, 1).copy())
    return AcousticModel(
        phone_indices={name: index for index, name in enumerate(names)},
        triphones=_index_triphones(entries, names),
        senones=senones,
        senone_phones=senone_phones,
        loop_scores=loop_scores[senone_phones, senone_states],
        phone_scores=(exit_scores - loop_scores).sum(axis=1),
        gaussians=gaussians.astype(np.float32),
        weights=weights,
    )


def score_senones(features: NDArray[np.float32], senones: NDArray) -> NDArray[np.float32]:
    """Return the log-likelihoods of `senones` for `features`, with frames on a new first axis.

    They are relative to each frame's best context-independent senone, so that they measure the fit.
    """
    model = load_acoustic_model()
    phone_count = len(model.phone_indices)
    reference_senones = model.senones[:phone_count].ravel()
    unique = np.union1d(reference_senones, senones)
    phones = model.senone_phones[unique]
    monomials = np.concatenate([features**2, features, np.ones_like(features[:, :1])], axis=1)
    stream_count, _, frame_count = features.shape
    likelihoods = np.empty((len(unique), frame_count), np.float32)
    peaks = np.empty((phone_count, stream_count, frame_count), np.float32)
    for phone in range(phone_count):  # one codebook's densities fit in the CPU's cache
        densities = model.gaussians[phone] @ monomials
        densities -= densities.max(axis=1, out=peaks[phone])[:, None]
        np.exp(densities.clip(MIN_LOG_DENSITY, 0, out=densities), out=densities)
        rows = np.flatnonzero(phones == phone)
        likelihoods[rows] = (model.weights.take(unique[rows], axis=1) @ densities).prod(axis=0)
    levels = np.maximum(peaks - peaks.max(axis=0), -MAX_CODEBOOK_DEFICIT).sum(axis=1)
    scores = np.log(likelihoods) + levels[phones]
    scores -= scores[np.searchsorted(unique, reference_senones)].max(axis=0)
    return scores.T.take(np.searchsorted(unique, senones), axis=1)


def _read_model_file(name: str) -> bytes:
    return Path(get_model_path(f"en-us/en-us/{name}")).read_bytes()


def _read_parameters(name: str, stream_count: int) -> NDArray[np.float32]:
    """Read a Sphinx-3 array: three dimensions, each stream's length, the size, and the values."""
    words = np.frombuffer(_read_model_file(name).partition(b"endhdr\n")[2], "<i4")[1:]
    shape, size = words[: 4 if stream_count else 3], words[3 + stream_count]
    return words[4 + stream_count :][:size].view("<f4").reshape(shape)


def _read_model_definition() -> tuple[list[str], NDArray, NDArray[np.uint16]]:
    """Return the phone names, and each triphone's entry and senones. `mdef` documents itself."""
    content = _read_model_file("mdef")
    offset = 12 + int.from_bytes(content[8:12], "little")
    counts = np.frombuffer(content, "<i4", 10, offset).tolist()
    phone_count, triphone_count, sequence_count, tree_node_count = (counts[k] for k in (0, 1, 6, 8))
    *names, remainder = content[offset + 40 :].split(b"\0", phone_count)
    offset = -(-(len(content) - len(remainder)) // 4) * 4 + 8 * tree_node_count
    entries = np.frombuffer(content, TRIPHONE_DTYPE, triphone_count, offset)
    offset += entries.nbytes + 4
    sequences = np.frombuffer(content, "<u2", sequence_count * STATE_COUNT, offset)
    senones = sequences.reshape(-1, STATE_COUNT)[entries["sequence"]]
    return [name.decode() for name in names], entries, senones


def _index_triphones(entries: NDArray, names: list[str]) -> NDArray[np.int32]:
    """Return the table of triphones, with PocketSphinx's substitutes for those that are missing.

    In order of preference, these have another word position, silence at the word's boundaries, or
    no context. A word position is 1 for a word's first phone plus 2 for its last.
    """
    phone_count, silence = len(names), names.index(SILENCE_PHONE)
    table = np.full((WORD_POSITION_COUNT, *[phone_count] * 3), -1, np.int32)
    keys = tuple(entries[name][phone_count:] for name in ("position", "phone", "left", "right"))
    table[keys] = np.arange(phone_count, len(entries))
    for other_position in table.copy():
        table = np.where(table < 0, other_position, table)
    phones = np.arange(phone_count, dtype=np.int32)
    contexts = np.where([name.startswith("+") for name in names], silence, phones)  # noises
    table = table[:, :, contexts][..., contexts]
    for position, by_phone in enumerate(table):
        substitutes = by_phone[:, [silence]] if position & 1 else by_phone
        substitutes = substitutes[..., [silence]] if position & 2 else substitutes
        table[position] = np.where(by_phone < 0, substitutes, by_phone)
    return np.where(table < 0, phones[:, None, None], table)
