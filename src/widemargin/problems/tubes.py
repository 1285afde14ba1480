"""Regression and novelty detection, as quadratic programs in ``β``, where ``w = Σ β_i φ(x_i)``.

Regression has two variables a point, for a target above the tube and one below. They share kernel values.
"""

import math
from dataclasses import replace

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.engines.qps import Blocks, QPBatch, Segments
from widemargin.problems.machines import Machines
from widemargin.solvers.dual.status import Solution
from widemargin.solvers.limits import GAP_FACTOR, Outcome

# Scores within this many times their rounding error are noise.
_FLAT = 1e3


def _segments(weights: Floats, copies: int) -> tuple[Segments, Indices]:
    points = (weights != 0).nonzero()[0]
    members, offsets = np.zeros((1, copies), dtype=np.int64), np.array([0, copies * len(points)])
    return Segments(Blocks.single(points), members, offsets, np.concatenate([points] * copies)), points


def epsilon_regression(targets: Floats, weights: Floats, C: float, epsilon: float) -> QPBatch:
    """``min ½‖w‖² + C Σ s_i (|t_i − f(x_i)| − ε)₊``."""
    segments, points = _segments(weights, 2)
    costs, zeros, t = C * weights[points], np.zeros(len(points)), targets[points]
    linear = np.concatenate([t - epsilon, t + epsilon])
    return QPBatch(segments, linear, np.concatenate([zeros, -costs]), np.concatenate([costs, zeros]), sums=1)


def nu_regression(targets: Floats, weights: Floats, C: float, nu: float) -> QPBatch:
    """The same, plus ``C ν S ε`` with ``S = Σ s_i``, minimised over ``ε`` too."""
    qps = epsilon_regression(targets, weights, C, 0.0)
    half, group = C * nu * weights.sum() / 2, np.arange(2, dtype=np.int8).repeat(len(qps.linear) // 2)
    return replace(qps, sums=2, group=group, totals=np.array([[half, -half]]))


def regression_start(qps: QPBatch, coefficients: Floats) -> Floats:
    """From a coefficient for each point to its two variables."""
    return np.asarray(np.clip(coefficients[qps.segments.points], qps.lower, qps.upper))


def cancelling_start(qps: QPBatch) -> tuple[Floats, Floats]:
    """A feasible ``β`` for ν-regression, and its gradient. A point's two variables cancel, so ``w = 0``."""
    assert qps.totals is not None
    costs = qps.upper[: len(qps.upper) // 2]
    above = np.clip(qps.totals[0, 0] - np.concatenate([[0.0], costs.cumsum()[:-1]]), 0, costs)
    return np.concatenate([above, -above]), -qps.linear


def with_best_tube(qps: QPBatch, solution: Solution, C: float, nu: float, weights: Floats) -> Solution:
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


def with_rounding_of_w(qps: QPBatch, solution: Solution, largest_value: float, tol: float) -> Solution:
    """A regression's solution, which has stalled if the rounding of ``w = Σ β x`` may spoil its gap.

    ``Σβ`` should be zero. What is left of it makes ``w`` depend on the origin about which it is formed.
    """
    most = qps.upper.sum() * (2 * abs(math.fsum(solution.beta.tolist())) * largest_value + solution.error)
    gap, converged = solution.gap + most, solution.outcome == Outcome.CONVERGED
    if not (converged & (gap > GAP_FACTOR * tol * np.abs(solution.gap - solution.objective))).any():
        return solution
    return replace(solution, gap=gap, outcome=np.full(1, Outcome.STALLED, dtype=np.int8))


def regression_machine(qps: QPBatch, solution: Solution) -> Machines:
    above, below = solution.beta.reshape(2, -1)
    intercept = solution.multipliers[:, : qps.sums].sum(axis=1) / qps.sums
    return Machines.of(qps.segments, replace(solution, beta=above + below), intercept)


def one_class(weights: Floats, nu: float) -> QPBatch:
    """``min ½‖w‖² − νSρ + Σ s_i (ρ − w·φ(x_i))₊``. The intercept is ``−ρ``."""
    segments, points = _segments(weights, 1)
    zeros = np.zeros(len(points))
    return QPBatch(
        segments, zeros, zeros, weights[points], sums=1, totals=np.array([[nu * weights.sum(), 0.0]])
    )


def one_class_machine(qps: QPBatch, solution: Solution, tol: float) -> Machines:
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
