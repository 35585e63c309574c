"""Multinomial logistic regression, and selection of its L2 penalty on validation data."""

import ctypes
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from phonoprobe.probes.linear import Labels, LinearProbe, Matrix, TrainingSet

if TYPE_CHECKING:
    from phonoprobe.probes.lbfgs import LbfgsSolver

TOLERANCE = 2e-5  # the estimated suboptimality at convergence, as a fraction of the objective
COARSE_TOLERANCE_FACTOR = 8  # a coarse fit is accurate enough to rank two penalties
NEAR_TIE_FRACTION = 0.03  # validation scores closer than this are compared at full accuracy
MAX_GPU_BATCH_VALUES = 2**30  # padded rows × channels; about 5 GB of GPU memory in bfloat16

ProbeScorer = Callable[[LinearProbe], float]


class TunedProbe(NamedTuple):
    """The probe with the best validation score, its L2 penalty and that score."""

    probe: LinearProbe
    l2_penalty: float
    score: float


def select_solver_device() -> str:
    """Return "cuda" or "cpu". Without a CUDA driver, torch is not imported."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "cpu"
    from phonoprobe.encoders.device import select_device

    return select_device()


def fit_logistic(x: Matrix, y: Labels, class_count: int, l2_penalty: float) -> LinearProbe:
    """Minimize the summed cross-entropy plus `l2_penalty / 2 × |weights|²` on standardized inputs.

    Equivalent to scikit-learn's `LogisticRegression(C=1 / l2_penalty)`, or `C=2 / l2_penalty` for
    two classes.
    """
    return fit_logistic_batch([TrainingSet([x], y)], class_count, l2_penalty)[0]


def fit_logistic_batch(
    sets: Iterable[TrainingSet], class_count: int, l2_penalty: float, device: str = "cpu"
) -> list[LinearProbe]:
    """Return the probe of `fit_logistic` for each of `sets`, which are consumed lazily.

    A GPU solves many sets at once. A CPU solves one at a time, which keeps its rows in the cache.
    """
    return [
        probe
        for batch in _split_batches(sets, device)
        for probe in _create_solver(batch, class_count, l2_penalty, device).solve(TOLERANCE)
    ]


def tune_logistic_batch(
    sets: Iterable[TrainingSet],
    scorers: Iterable[ProbeScorer],
    class_count: int,
    l2_penalties: Sequence[float],
    tolerance: float = TOLERANCE,
    device: str = "cpu",
) -> list[TunedProbe]:
    """For each of `sets`, decrease the penalty while its scorer, a log-likelihood, increases.

    Only the best candidate and near ties are solved to `tolerance`.
    """
    penalties, remaining_scorers, results = sorted(l2_penalties, reverse=True), iter(scorers), []
    for batch in _split_batches(sets, device):
        solver = _create_solver(batch, class_count, penalties[0], device)
        batch_scorers = list(islice(remaining_scorers, len(batch)))
        results += _follow_penalty_path(solver, batch_scorers, penalties[1:], tolerance)
    return results


def _follow_penalty_path(
    solver: "LbfgsSolver", scorers: list[ProbeScorer], penalties: list[float], tolerance: float
) -> list[TunedProbe]:
    solvers, coarse_tolerance = [solver], COARSE_TOLERANCE_FACTOR * tolerance
    candidates: dict[tuple[int, int], TunedProbe] = {}  # by problem and index into `solvers`

    def solve_candidates(indices: dict[int, int], tolerance: float) -> None:
        """Solve and score, for each problem in `indices`, the solver at its index."""
        for index in set(indices.values()):
            problems = [problem for problem in indices if indices[problem] == index]
            is_selected = np.isin(np.arange(len(scorers)), problems)
            probes, penalty = (
                solvers[index].solve(tolerance, is_selected),
                solvers[index].l2_penalty,
            )
            for problem in problems:
                score = scorers[problem](probes[problem])
                candidates[problem, index] = TunedProbe(probes[problem], penalty, score)

    def get_gain(problem: int) -> float:
        return (
            candidates[problem, len(solvers) - 1].score - candidates[problem, best[problem]].score
        )

    best = dict.fromkeys(range(len(scorers)), 0)
    solve_candidates(best, coarse_tolerance)
    searching = list(best)
    for index, penalty in enumerate(penalties, 1):
        solvers.append(solvers[-1].warm_start(penalty))
        solve_candidates(dict.fromkeys(searching, index), coarse_tolerance)
        ties = {
            problem: best[problem]
            for problem in searching
            if abs(get_gain(problem))
            < NEAR_TIE_FRACTION * abs(candidates[problem, best[problem]].score)
        }
        solve_candidates(ties, tolerance)
        solve_candidates(dict.fromkeys(ties, index), tolerance)
        searching = [problem for problem in searching if get_gain(problem) >= 0]
        best |= {problem: index for problem in searching if get_gain(problem) > 0}
        if not searching:
            break
    solve_candidates(best, tolerance)
    return [candidates[key] for key in best.items()]


def _split_batches(sets: Iterable[TrainingSet], device: str) -> Iterator[list[TrainingSet]]:
    """Yield consecutive sets: singly for a CPU, and up to `MAX_GPU_BATCH_VALUES` for a GPU."""
    batch = []
    for training_set in sets:
        batch.append(training_set)
        row_count, width = max(len(s.y) for s in batch), training_set.blocks[0].shape[1]
        if device == "cpu" or len(batch) * row_count * width >= MAX_GPU_BATCH_VALUES:
            yield batch
            batch = []
    if batch:
        yield batch


def _create_solver(
    sets: Sequence[TrainingSet], class_count: int, l2_penalty: float, device: str
) -> "LbfgsSolver":
    # Imported here because torch takes seconds to import, and a process that only submits jobs
    # does not need it.
    from phonoprobe.probes.design_batch import DesignBatch
    from phonoprobe.probes.lbfgs import LbfgsSolver

    return LbfgsSolver(DesignBatch(sets, class_count, device), l2_penalty)
