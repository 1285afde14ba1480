"""The sigmoids that scikit-learn's ``probability=True`` fits, by the method of the LIBSVM inside it.

Each pair of classes shuffles its own rows, and cuts them into five folds without regard to class. Platt's
sigmoid is fitted to the held-out scores by maximum likelihood, and no weight counts in that.
"""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy.special import expit

from widemargin._arrays import Flags, Floats, Indices
from widemargin.engines.base import Engine
from widemargin.engines.qps import QPBatch, Segments
from widemargin.models.calibration import CERTAIN
from widemargin.problems.budget import Budget
from widemargin.problems.problem import Problem
from widemargin.problems.reductions import Batch
from widemargin.problems.solution import Solution
from widemargin.solvers.dual.working_set import minimise
from widemargin.solvers.formulations.folds import Folded, carried_over, scores_at
from widemargin.solvers.formulations.margins import Margin, margin_of

_N_FOLDS = 5
# Newton's method has LIBSVM's limits: on its steps, on the gradient at its end, and on the curvature.
_MOST_STEPS, _GRADIENT_TOL, _LEAST_CURVATURE = 100, 1e-5, 1e-12


def pair_sigmoids(
    problem: Problem, solution: Solution, engine: Engine, budget: Budget, seed: int
) -> tuple[Floats, Floats]:
    """``A`` and ``B`` for each pair. The folds' fits start from the ``solution`` on all the rows."""
    reduction, k = problem.reduction, len(problem.classes)
    A, B = np.full(k * (k - 1) // 2, CERTAIN), np.zeros(k * (k - 1) // 2)
    folds_of = cache(lambda size: _shuffled_folds(size, seed))
    budget = replace(budget, certify=False, report=None)
    for batch in reduction.batches(_N_FOLDS):
        segments, slots = batch.segments, reduction.slots[batch.problems]
        folds = np.concatenate([folds_of(size) for size in segments.sizes.tolist()])
        # A pair's QP is positive for its first class, but a model of two classes for the second.
        start = solution.weights.at(segments.spread(slots), segments.points) * (-1 if k == 2 else 1)
        scores = _held_out_scores(problem, batch, folds, start, engine, budget)
        A[slots], B[slots] = _likeliest_sigmoids(segments, scores, batch.y > 0)
    return A, B


def _shuffled_folds(size: int, seed: int) -> Indices:
    """The fold of each of a pair's rows. scikit-learn seeds its Mersenne Twister anew for every pair."""
    twister = np.random.MT19937()
    twister.state = np.random.RandomState(seed).get_state(legacy=False)  # type: ignore[assignment]
    jumps = np.random.Generator(twister).integers(np.arange(size, 0, -1), dtype=np.uint32)
    order = list(range(size))
    for place, jump in enumerate(jumps.tolist()):
        order[place], order[place + jump] = order[place + jump], order[place]
    folds = np.empty(size, dtype=np.int64)
    folds[order] = np.arange(_N_FOLDS).repeat(np.diff(np.arange(_N_FOLDS + 1) * size // _N_FOLDS))
    return folds


class _FoldedPairs(Folded):
    """``weights`` has a column for each variable, since a point's fold differs from pair to pair."""

    def qps(self, margin: Margin) -> QPBatch:
        return margin.qps(self.segments, np.tile(self.batch.y, _N_FOLDS), self.weights.ravel())


def _held_out_scores(
    problem: Problem, batch: Batch, folds: Indices, start: Floats, engine: Engine, budget: Budget
) -> Floats:
    """For each variable. A fold that trains on one class alone scores every row as of that class."""
    margin, segments, size = margin_of(problem), batch.segments, len(folds)
    trains = folds != np.arange(_N_FOLDS)[:, None]
    first, second = (
        np.array([segments.count(row & side) > 0 for row in trains]) for side in (batch.y > 0, batch.y < 0)
    )
    lone_class = np.repeat(1.0 * first - second, segments.sizes, axis=1)
    # Such a fold's QP may have no solution, so it is given all the rows, and its scores are not used.
    folded = _FoldedPairs(batch, problem.row_weights[segments.points] * (trains | (lone_class != 0)))
    qps = folded.qps(margin)
    # One gradient of the whole serves all the folds as their start.
    whole = margin.qps(segments, batch.y, problem.row_weights[segments.points])
    known = carried_over(whole, minimise(whole, engine, budget, margin.start(whole, start)), qps)
    point = minimise(qps, engine, budget, known[0], known)
    own = folds * size + np.arange(size)
    return np.where(lone_class.ravel()[own] != 0, lone_class.ravel()[own], scores_at(margin, qps, point, own))


def _likeliest_sigmoids(segments: Segments, f: Floats, positive: Flags) -> tuple[Floats, Floats]:
    """Minimises the cross-entropy of ``1 / (1 + exp(A f + B))`` against Platt's smoothed targets."""
    total, spread = segments.total, segments.spread
    positives, negatives = segments.count(positive), segments.count(~positive)
    targets = np.where(positive, spread((positives + 1) / (positives + 2)), spread(1 / (negatives + 2)))

    def loss(A: Floats, B: Floats) -> Floats:
        z = spread(A) * f + spread(B)
        return total(np.logaddexp(0, -z) + targets * z)

    A, B, length = np.zeros(len(segments)), np.log((negatives + 1) / (positives + 1)), np.ones(len(segments))
    least = loss(A, B)
    for _ in range(_MOST_STEPS):
        p = expit(-(spread(A) * f + spread(B)))
        slope_A, slope_B, curvature = total((targets - p) * f), total(targets - p), p * (1 - p)
        if not (going := np.maximum(abs(slope_A), abs(slope_B)) >= _GRADIENT_TOL).any():
            break
        AA, AB, BB = (
            total(curvature * f * f) + _LEAST_CURVATURE,
            total(curvature * f),
            total(curvature) + _LEAST_CURVATURE,
        )
        scale = going * length / np.maximum(AA * BB - AB * AB, _LEAST_CURVATURE**2)
        new_A, new_B = A - scale * (BB * slope_A - AB * slope_B), B - scale * (AA * slope_B - AB * slope_A)
        better = (found := loss(new_A, new_B)) <= least
        A, B, least = np.where(better, [new_A, new_B, found], [A, B, least])
        length = np.where(better, 1.0, length / 2)
    return A, B
