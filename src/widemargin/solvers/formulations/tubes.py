"""Regression and novelty detection, as quadratic programs in ``β``, where ``w = Σ β_i φ(x_i)``.

Regression has two variables a point, for a target above the tube and one below. They share kernel values.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from widemargin._arrays import Floats
from widemargin.engines.qps import Blocks, QPBatch, Segments
from widemargin.problems.budget import GAP_FACTOR, Outcome
from widemargin.problems.losses import hinge
from widemargin.problems.problem import Problem
from widemargin.problems.reductions import BATCH_VARIABLES, Batch
from widemargin.problems.solution import Solution
from widemargin.solvers.dual.status import DualPoint
from widemargin.solvers.formulations.margins import Margin, solution_of

# Scores within this many times their rounding error are noise.
_NOISE_FACTOR = 1e3


def _segments(block: Blocks, copies: int, count: int = 1) -> Segments:
    """``count`` QPs, each with so many ``copies`` of the block's points."""
    members, offsets = np.zeros((count, copies), dtype=np.int64), np.arange(count + 1) * copies
    return Segments(block, members, offsets * len(block.points), np.tile(block.points, count * copies))


def weighted_points(weights: Floats) -> Blocks:
    return Blocks.single((weights != 0).nonzero()[0])


def target_batches(targets: Floats, block: Blocks, copies: int = 1) -> Iterator[Batch]:
    """A problem for each row of ``targets``, in batches that allow for ``copies`` of each.

    All are on one block of points, and so share its kernel values.
    """
    step = max(1, BATCH_VARIABLES // (2 * copies * len(block.points)))
    for first in range(0, len(targets), step):
        y = targets[first : first + step, block.points]
        yield Batch(first + np.arange(len(y)), _segments(block, 2, len(y)), np.hstack([y, y]).ravel())


@dataclass(frozen=True)
class Tube(Margin):
    """``min ½‖w‖² + C Σ s_i (|y_i − f(x_i)| − ε)₊``, or of their squares. Each QP has its points twice.

    Unequal ``slopes`` on its two sides, as in `Problem`, make it the pinball loss.
    """

    C: float
    epsilon: float
    slopes: tuple[float, float] = 1.0, 1.0
    squared: bool = False
    intercept: bool = True

    def qps(self, segments: Segments, y: Floats, weights: Floats) -> QPBatch:
        """Each side of the tube is a hinge, whose kink lies ``ε`` from the target."""
        sides = np.tile(np.array([1, -1], np.int8).repeat(segments.sizes[0] // 2), len(segments))
        costs = np.multiply(self.C, weights, out=np.zeros(len(y)), where=weights > 0)
        loss, linear = hinge(sides, costs, self.squared), y - float(self.epsilon) * sides
        lower, upper = loss.box()
        upper *= self.slopes[0]
        lower *= self.slopes[1]
        return QPBatch(segments, linear, lower, upper, sums=int(self.intercept), diagonal=loss.diagonal)


def tube_of(problem: Problem) -> Tube:
    return Tube(problem.C, problem.epsilon, problem.slopes, problem.squared, problem.intercept)


def epsilon_regression(targets: Floats, weights: Floats, C: float, epsilon: float) -> QPBatch:
    """`Tube` for one vector of targets."""
    segments = _segments(weighted_points(weights), 2)
    return Tube(C, epsilon).qps(segments, targets[segments.points], weights[segments.points])


def nu_regression(targets: Floats, weights: Floats, C: float, nu: float) -> QPBatch:
    """The same, plus ``C ν S ε`` with ``S = Σ s_i``, minimised over ``ε`` too."""
    qps = epsilon_regression(targets, weights, C, 0.0)
    half, group = C * nu * weights.sum() / 2, np.arange(2, dtype=np.int8).repeat(len(qps.linear) // 2)
    return replace(qps, sums=2, group=group, totals=np.array([[half, -half]]))


def both_sides(qps: QPBatch, beta: Floats) -> Floats:
    """The variables for targets above the tube and those for targets below, each with a row for each QP."""
    return beta.reshape(len(qps.segments), 2, -1).swapaxes(0, 1)


def cancelling_start(qps: QPBatch) -> tuple[Floats, Floats]:
    """A feasible ``β`` for ν-regression, and its gradient. A point's two variables cancel, so ``w = 0``."""
    assert qps.totals is not None
    costs = qps.upper[: len(qps.upper) // 2]
    above = np.clip(qps.totals[0, 0] - np.concatenate([[0.0], costs.cumsum()[:-1]]), 0, costs)
    return np.concatenate([above, -above]), -qps.linear


def with_best_tube(qps: QPBatch, point: DualPoint, C: float, nu: float, weights: Floats) -> DualPoint:
    """A solution of either problem, with the gap of its function under the ν objective at its best ``ε``."""
    if not point.has_gradient():
        return replace(point, gap=np.full(1, np.inf), outcome=np.full(1, Outcome.UNMEASURED, dtype=np.int8))
    size, costs = len(qps.linear) // 2, C * weights[weights > 0]
    errors = np.abs(point.gradient()[:size] + point.multipliers[0, : qps.sums].mean())
    order = np.argsort(-errors)
    # The best tube leaves a share ν of the weight outside.
    epsilon = np.append(errors[order], 0.0)[np.searchsorted(costs[order].cumsum(), nu * costs.sum())]
    loss = costs @ np.maximum(errors - epsilon, 0) + nu * costs.sum() * epsilon
    if point.outcome[0] == Outcome.STALLED:
        loss += 2 * costs.sum() * point.error[0]  # rounding in the scores, and in the intercept
    return replace(point, gap=point.norm / 2 + loss + point.objective)


def with_rounding_of_w(qps: QPBatch, point: DualPoint, largest_value: float, tol: float) -> DualPoint:
    """A regression's solution, which has stalled if the rounding of ``w = Σ β x`` may spoil its gap.

    ``Σβ`` should be zero. What is left of it makes ``w`` depend on the origin about which it is formed.
    """
    most = qps.upper.sum() * (2 * abs(math.fsum(point.beta.tolist())) * largest_value + point.error)
    gap, converged = point.gap + most, point.outcome == Outcome.CONVERGED
    if not (converged & (gap > GAP_FACTOR * tol * np.abs(point.gap - point.objective))).any():
        return point
    return replace(point, gap=gap, outcome=np.full(1, Outcome.STALLED, dtype=np.int8))


def regression_solution(qps: QPBatch, point: DualPoint) -> Solution:
    above, below = both_sides(qps, point.beta)
    intercepts = point.multipliers[:, : qps.sums].sum(axis=1) / max(qps.sums, 1)
    segments = _segments(qps.segments.blocks, 1, len(qps.segments))
    return solution_of(segments, replace(point, beta=(above + below).ravel()), intercepts)


def one_class(weights: Floats, nu: float) -> QPBatch:
    """``min ½‖w‖² − νSρ + Σ s_i (ρ − w·φ(x_i))₊``. The intercept is ``−ρ``."""
    segments = _segments(weighted_points(weights), 1)
    zeros, totals = np.zeros(len(segments.points)), np.array([[nu * weights.sum(), 0.0]])
    return QPBatch(segments, zeros, zeros, weights[segments.points], sums=1, totals=totals)


def one_class_solution(qps: QPBatch, point: DualPoint, tol: float) -> Solution:
    """Points on the boundary go just inside, if the gap allows, or rounding would choose their labels."""
    if not point.has_gradient():
        return solution_of(qps.segments, point, point.multipliers[:, 0])
    values, rho, mass = point.gradient(), -point.multipliers[:, 0], point.beta.sum()
    # Where the points surround the origin, w is zero but for rounding, and every point is on the boundary.
    # A primal below zero, which is that of w = 0, proves otherwise.
    flat = point.norm[0] <= _NOISE_FACTOR * point.error[0] * mass and point.gap[0] >= point.objective[0]
    if flat and point.outcome[0] == Outcome.CONVERGED:
        point = replace(point, outcome=np.full(1, Outcome.NEAR_ZERO, dtype=np.int8))
    lowest = values.min(where=point.beta < qps.upper, initial=np.inf)
    moved = np.minimum(rho, lowest - (_NOISE_FACTOR if flat else 4) * point.error - 1e-13 * np.abs(rho))
    gap = point.norm - mass * moved + qps.upper @ np.maximum(moved - values, 0)
    allowed = GAP_FACTOR * tol * np.abs(gap - point.objective)
    if flat or (point.outcome[0] == Outcome.CONVERGED and gap <= allowed):
        return solution_of(qps.segments, replace(point, gap=gap), -moved)
    return solution_of(qps.segments, point, -rho)
