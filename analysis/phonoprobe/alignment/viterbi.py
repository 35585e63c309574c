"""Find the best path through the triphones of a transcript, by a Viterbi beam search."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phonoprobe.alignment.sphinx_model import (
    SILENCE_PHONE,
    STATE_COUNT,
    load_acoustic_model,
    score_senones,
)

Pronunciation = Sequence[str]

# PocketSphinx's defaults: the language weight, the insertion penalty and the probabilities.
FILLER_SCORES = {SILENCE_PHONE: 6.5 * np.log(0.65 * 5e-3), "+NSN+": 6.5 * np.log(0.65 * 1e-8)}
BEAM_WIDTH = -np.log(1e-200)
BLOCK_FRAMES = 192  # the search is pruned after each block
NO_WORD = -1


class AlignedPhone(NamedTuple):
    """A phone in frames `start` to `end`. `cost` is its negative score per frame."""

    name: str
    word_index: int
    start: int
    end: int
    cost: float


class _Node(NamedTuple):
    """One triphone of the graph. A filler's `word_index` is `NO_WORD`."""

    name: str
    word_index: int
    triphone: int
    predecessors: list[int]


class _Graph(NamedTuple):
    """Nodes in transcript order. A segment holds the fillers before a word, and then that word."""

    nodes: list[_Node]
    segment_starts: NDArray[np.intp]  # node indices, which end with the node count
    min_phone_counts: NDArray[np.intp]  # on a path to the start of each segment
    final_nodes: list[int]


class _Block(NamedTuple):
    """Scores before each frame and after the last, as frames × (entry and states) × nodes."""

    first_node: int
    scores: NDArray[np.float32]


def align_pronunciations(
    features: NDArray[np.float32], words: Sequence[Sequence[Pronunciation]]
) -> list[AlignedPhone]:
    """Return the phones of one pronunciation per word, or [] if no path in the beam has them all.

    Any number of silences and noises may surround each word. They are not returned.
    """
    graph = _build_graph(words)
    blocks = _run_forward_pass(graph, features)
    phones = _trace_back(graph, blocks, features.shape[-1])
    return [phone for phone in phones if phone.word_index != NO_WORD]


def _build_graph(words: Sequence[Sequence[Pronunciation]]) -> _Graph:
    """Return a graph with a copy of each word's first and last phone per possible context."""
    model = load_acoustic_model()
    indices = model.phone_indices
    nodes: list[_Node] = []
    segment_starts = []
    # The nodes that end the previous word, by their phone and by the phone that must follow.
    exits: dict[tuple[str, str], list[int]] = {}
    for word_index, pronunciations in enumerate([*words, []]):
        segment_starts.append(len(nodes))
        fillers = list(range(len(nodes), len(nodes) + len(FILLER_SCORES)))
        before_pause = [
            node for (_, right), ends in exits.items() if right == SILENCE_PHONE for node in ends
        ] + fillers
        nodes += [_Node(name, NO_WORD, indices[name], before_pause) for name in FILLER_SCORES]
        next_word = words[word_index + 1] if word_index + 1 < len(words) else []
        next_phones = dict.fromkeys([SILENCE_PHONE, *(phones[0] for phones in next_word)])
        word_exits = defaultdict(list)
        for phones in pronunciations:
            sources = {left: ends for (left, right), ends in exits.items() if right == phones[0]}
            sources[SILENCE_PHONE] = fillers
            for index, name in enumerate(phones):
                is_last, first_node = index == len(phones) - 1, len(nodes)
                by_context = model.triphones[(index == 0) + 2 * is_last, indices[name]]
                right_phones = next_phones if is_last else [phones[index + 1]]
                for left, right in product(sources, right_phones):
                    if is_last:
                        word_exits[name, right].append(len(nodes))
                    triphone = by_context[indices[left], indices[right]]
                    nodes.append(_Node(name, word_index, triphone, sources[left]))
                sources = {name: list(range(first_node, len(nodes)))}
        exits = word_exits
    min_phone_counts = np.cumsum([0, *(min(map(len, word)) for word in words)])
    return _Graph(nodes, np.array([*segment_starts, len(nodes)]), min_phone_counts, before_pause)


def _run_forward_pass(graph: _Graph, features: NDArray[np.float32]) -> list[_Block]:
    """Return the scores of the segments that are in the beam, so that memory is linear in time."""
    model, nodes, starts = load_acoustic_model(), graph.nodes, graph.segment_starts
    senones = model.senones[[node.triphone for node in nodes]].T
    entry_scores = model.phone_scores[[model.phone_indices[node.name] for node in nodes]]
    entry_scores += [FILLER_SCORES.get(node.name, 0) for node in nodes]
    width = max(len(node.predecessors) for node in nodes)
    predecessors = np.transpose([(node.predecessors * width)[:width] for node in nodes])

    survivors = np.full((STATE_COUNT, 1), -np.inf, np.float32)
    survivors[-1] = 0  # the search starts at the end of the first silence
    blocks, first_node, last_segment = [], 0, 0
    for start in range(0, features.shape[-1], BLOCK_FRAMES):
        frames = features[..., start : start + BLOCK_FRAMES]
        # The active segments are those that a path can enter, at one frame per state.
        reach = graph.min_phone_counts[last_segment : last_segment + 2][-1]
        reach += frames.shape[-1] // STATE_COUNT + 1
        active = slice(first_node, starts[np.searchsorted(graph.min_phone_counts, reach, "right")])
        emissions = score_senones(frames, senones[:, active])
        emissions += model.loop_scores[senones[:, active]]
        sources = predecessors[:, active] - first_node
        scores = _advance_frames(survivors, emissions, sources, entry_scores[active])
        node_scores = scores[-1, 1:].max(axis=0)
        in_beam = first_node + np.flatnonzero(node_scores >= node_scores.max() - BEAM_WIDTH)
        first_segment, last_segment = np.searchsorted(starts, in_beam[[0, -1]], "right") - 1
        scores = scores[..., : starts[last_segment + 1] - first_node].copy()
        blocks.append(_Block(first_node, scores))
        survivors = scores[-1, 1:, starts[first_segment] - first_node :]
        first_node = starts[first_segment]
    return blocks


def _advance_frames(
    initial: NDArray[np.float32],
    emissions: NDArray[np.float32],
    predecessors: NDArray[np.intp],
    entry_scores: NDArray[np.float32],
) -> NDArray[np.float32]:
    """Return the `scores` of a `_Block`, for frames × states × nodes `emissions`.

    `initial` has the state scores of the leading nodes. A negative predecessor has been pruned.
    """
    frame_count, _, node_count = emissions.shape
    scores = np.empty((frame_count + 1, STATE_COUNT + 1, node_count), np.float32)
    scores[0], scores[-1] = -np.inf, -np.inf
    scores[0, 1:, : initial.shape[1]] = initial
    arc_scores = np.where(predecessors < 0, -np.inf, entry_scores)
    predecessors = np.ascontiguousarray(predecessors.clip(0))
    rows = scores[:, 0], scores[:, -1], scores[:, :-1], scores[:, 1:], scores[1:, 1:], emissions
    for entries, exits, advancing, staying, updated, emitted in zip(*rows, strict=False):
        np.maximum.reduce(exits.take(predecessors) + arc_scores, out=entries)
        np.maximum(advancing, staying, out=updated)
        updated += emitted
    return scores


def _trace_back(graph: _Graph, blocks: list[_Block], frame_count: int) -> list[AlignedPhone]:
    """Return the phones of the best path to a final node, or [] if that is outside the beam."""

    def find_best_exit(nodes: list[int], block: _Block, frame: int) -> tuple[float, int]:
        exits = block.scores[frame, -1]
        stored = (node for node in nodes if 0 <= node - block.first_node < len(exits))
        return max(((float(exits[n - block.first_node]), n) for n in stored), default=(-np.inf, 0))

    end_score, node = find_best_exit(graph.final_nodes, blocks[-1], -1)
    if end_score < blocks[-1].scores[-1].max() - BEAM_WIDTH:
        return []
    phones, state, end = [], STATE_COUNT, frame_count
    for frame in reversed(range(frame_count)):
        block, row = blocks[frame // BLOCK_FRAMES], frame % BLOCK_FRAMES
        column = node - block.first_node
        if block.scores[row, state - 1, column] > block.scores[row, state, column]:
            state -= 1
        if not state:
            name, word_index, _, predecessors = graph.nodes[node]
            start_score, node = find_best_exit(predecessors, block, row)
            cost = (start_score - end_score) / (end - frame)
            phones.append(AlignedPhone(name, word_index, frame, end, cost))
            state, end, end_score = STATE_COUNT, frame, start_score
    return phones[::-1]
