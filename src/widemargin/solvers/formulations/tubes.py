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
from widemargin.problems.reductions import BATCH_VARIABLES, Batch
from widemargin.solvers.dual.status import DualPoint
from widemargin.solvers.formulations.machines import Machines
from widemargin.solvers.formulations.margins import Margin

# Scores within this many times their rounding error are noise.
_FLAT = 1e3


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
    """``min ½‖w‖² + C Σ s_i (|y_i − f(x_i)| − ε)₊``, on the segments of `target_batches`."""

    C: float
    epsilon: float

    def qps(self, segments: Segments, y: Floats, weights: Floats) -> QPBatch:
        above = np.tile(np.repeat([True, False], len(segments.blocks.points)), len(segments))
        costs = np.multiply(self.C, weights, out=np.zeros(len(y)), where=weights > 0)
        linear = np.where(above, y - self.epsilon, y + self.epsilon)
        return QPBatch(segments, linear, np.where(above, 0.0, -costs), np.where(above, costs, 0.0), sums=1)


def epsilon_regression(targets: Floats, weights: Floats, C: float, epsilon: float) -> QPBatch:
    """`Tube` for one vector of targets."""
    segments = _segments(weighted_points(weights), 2)
    return Tube(C, epsilon).qps(segments, targets[segments.points], weights[segments.points])


def nu_regression(targets: Floats, weights: Floats, C: float, nu: float) -> QPBatch:
    """The same, plus ``C ν S ε`` with ``S = Σ s_i``, minimised over ``ε`` too."""
    qps = epsilon_regression(targets, weights, C, 0.0)
    half, group = C * nu * weights.sum() / 2, np.arange(2, dtype=np.int8).repeat(len(qps.linear) // 2)
    return replace(qps, sums=2, group=group, totals=np.array([[half, -half]]))


def regression_start(qps: QPBatch, coefficients: Floats) -> Floats:
    """From a coefficient for each point, in a row for each QP, to the point's two variables."""
    return np.asarray(
        np.clip(np.tile(coefficients[..., qps.segments.blocks.points], 2).ravel(), qps.lower, qps.upper)
    )


def both_sides(qps: QPBatch, beta: Floats) -> Floats:
    """The variables for targets above the tube and those for targets below, each with a row for each QP."""
    return beta.reshape(len(qps.segments), 2, -1).swapaxes(0, 1)


def cancelling_start(qps: QPBatch) -> tuple[Floats, Floats]:
    """A feasible ``β`` for ν-regression, and its gradient. A point's two variables cancel, so ``w = 0``."""
    assert qps.totals is not None
    costs = qps.upper[: len(qps.upper) // 2]
    above = np.clip(qps.totals[0, 0] - np.concatenate([[0.0], costs.cumsum()[:-1]]), 0, costs)
    return np.concatenate([above, -above]), -qps.linear


def with_best_tube(qps: QPBatch, solution: DualPoint, C: float, nu: float, weights: Floats) -> DualPoint:
    """A solution of either problem, with the gap of its function under the ν objective at its best ``ε``."""
    if not solution.has_gradient():
        return replace(solution, outcome=np.full(1, Outcome.UNMEASURED, dtype=np.int8))
    size, costs = len(qps.linear) // 2, C * weights[weights > 0]
    errors = np.abs(solution.gradient()[:size] + solution.multipliers[0, : qps.sums].mean())
    order = np.argsort(-errors)
    # The best tube leaves a share ν of the weight outside.
    epsilon = np.append(errors[order], 0.0)[np.searchsorted(costs[order].cumsum(), nu * costs.sum())]
    loss = costs @ np.maximum(errors - epsilon, 0) + nu * costs.sum() * epsilon
    if solution.outcome[0] == Outcome.STALLED:
        loss += 2 * costs.sum() * solution.error[0]  # rounding in the scores, and in the intercept
    return replace(solution, gap=solution.norm / 2 + loss + solution.objective)


def with_rounding_of_w(qps: QPBatch, solution: DualPoint, largest_value: float, tol: float) -> DualPoint:
    """A regression's solution, which has stalled if the rounding of ``w = Σ β x`` may spoil its gap.

    ``Σβ`` should be zero. What is left of it makes ``w`` depend on the origin about which it is formed.
    """
    most = qps.upper.sum() * (2 * abs(math.fsum(solution.beta.tolist())) * largest_value + solution.error)
    gap, converged = solution.gap + most, solution.outcome == Outcome.CONVERGED
    if not (converged & (gap > GAP_FACTOR * tol * np.abs(solution.gap - solution.objective))).any():
        return solution
    return replace(solution, gap=gap, outcome=np.full(1, Outcome.STALLED, dtype=np.int8))


def regression_machines(qps: QPBatch, solution: DualPoint) -> Machines:
    above, below = both_sides(qps, solution.beta)
    intercepts = solution.multipliers[:, : qps.sums].sum(axis=1) / qps.sums
    segments = _segments(qps.segments.blocks, 1, len(qps.segments))
    return Machines.of(segments, replace(solution, beta=(above + below).ravel()), intercepts)


def one_class(weights: Floats, nu: float) -> QPBatch:
    """``min ½‖w‖² − νSρ + Σ s_i (ρ − w·φ(x_i))₊``. The intercept is ``−ρ``."""
    segments = _segments(weighted_points(weights), 1)
    zeros, totals = np.zeros(len(segments.points)), np.array([[nu * weights.sum(), 0.0]])
    return QPBatch(segments, zeros, zeros, weights[segments.points], sums=1, totals=totals)


def one_class_machine(qps: QPBatch, solution: DualPoint, tol: float) -> Machines:
    """Points on the boundary go just inside, if the gap allows, or rounding would choose their labels."""
    if not solution.has_gradient():
        return Machines.of(qps.segments, solution, solution.multipliers[:, 0])
    values, rho, mass = solution.gradient(), -solution.multipliers[:, 0], solution.beta.sum()
    # Where the points surround the origin, w is zero but for rounding, and every point is on the boundary.
    # A primal below zero, which is that of w = 0, proves otherwise.
    flat = solution.norm[0] <= _FLAT * solution.error[0] * mass and solution.gap[0] >= solution.objective[0]
    if flat and solution.outcome[0] == Outcome.CONVERGED:
        solution = replace(solution, outcome=np.full(1, Outcome.NEAR_ZERO, dtype=np.int8))
    lowest = values.min(where=solution.beta < qps.upper, initial=np.inf)
    moved = np.minimum(rho, lowest - (_FLAT if flat else 4) * solution.error - 1e-13 * np.abs(rho))
    gap = solution.norm - mass * moved + qps.upper @ np.maximum(moved - values, 0)
    allowed = GAP_FACTOR * tol * np.abs(gap - solution.objective)
    if flat or (solution.outcome[0] == Outcome.CONVERGED and gap <= allowed):
        return Machines.of(qps.segments, replace(solution, gap=gap), -moved)
    return Machines.of(qps.segments, solution, -rho)
