"""The latent SVM: a bag of candidates scores as its best one does.

    minimise ½‖w‖² + Σ_b C_b (1 − y_b max_{i ∈ b} f_i)₊

A negative bag's term is convex. A positive's becomes so, and no smaller, once its candidate is fixed. So
fixing each positive's best candidate and solving what remains never raises the objective.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from widemargin._arrays import Flags, Floats, Indices, dot
from widemargin.engines.design import Design
from widemargin.problems.budget import Budget
from widemargin.problems.losses import Loss
from widemargin.solvers.primal.newton import LEAST_TOL
from widemargin.solvers.primal.objective import Objective
from widemargin.solvers.primal.solver import LinearSolution, solve

# Makes the convex loss on a subset of the rows, given the offset of each bag in that subset.
BagLoss: TypeAlias = Callable[[Indices], Loss]

# The steps for one working set, and the working sets of one convex problem. Both only guard against cycling.
_MOST_STEPS, _MOST_WORKING_SETS = 1000, 200
# A convex problem is solved only to this share of what the last alternation gained, until they gain no more.
_INEXACT_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Bags:
    """Bag ``b`` has the design's rows from ``offsets[b]`` to ``offsets[b + 1]``."""

    design: Design
    offsets: Indices
    positive: Flags
    loss: BagLoss


def best_rows(scores: Floats, offsets: Indices) -> Indices:
    """The row with the highest score in each bag. A tie goes to the first."""
    highest = np.maximum.reduceat(scores, offsets[:-1])
    winners = np.flatnonzero(~(scores < highest.repeat(np.diff(offsets))))
    return winners[np.searchsorted(winners, offsets[:-1])]


def alternate(bags: Bags, start: Floats, budget: Budget) -> tuple[LinearSolution, list[float]]:
    """From the weights ``start``. Also returns the objective after each alternation.

    The solution's dual bounds the last convex problem, and its iterations are the alternations.
    """
    tol = max(budget.tol, LEAST_TOL)
    whole = bags.loss(np.arange(len(bags.offsets)))
    weights, coefficients, scores = start, np.zeros(bags.design.count), bags.design.scores(start)
    best = best_rows(scores, bags.offsets)
    primal = _penalty(weights) + whole.value(scores[best])
    history: list[float] = []
    dual, accuracy, converged = 0.0, max(tol, _INEXACT_SHARE), False
    while len(history) < budget.steps and not converged:
        convex = _solve_convex(bags, best, weights, coefficients, accuracy, budget)
        coefficients, dual, previous = convex.coefficients, convex.dual, primal
        scores = bags.design.scores(convex.weights)
        fresh_best = best_rows(scores, bags.offsets)
        fresh = _penalty(convex.weights) + whole.value(scores[fresh_best])
        if fresh <= primal:
            weights, primal, best = convex.weights, fresh, fresh_best
        history.append(primal)
        settled = previous - primal <= tol * primal
        converged = settled and primal - dual <= tol * primal
        if (settled and accuracy <= tol) or budget.late():
            break
        accuracy = max(min(_INEXACT_SHARE * (previous - primal) / primal, accuracy), tol / 2)
    return LinearSolution(weights, coefficients, primal, min(dual, primal), converged, len(history)), history


def _penalty(weights: Floats) -> float:
    return dot(weights[:-1], weights[:-1]) / 2


def _solve_convex(
    bags: Bags, best: Indices, weights: Floats, coefficients: Floats, tol: float, budget: Budget
) -> LinearSolution:
    """With each positive's candidate fixed at ``best``. Negative candidates are added as they violate."""
    design, offsets, positive = bags.design, bags.offsets, bags.positive
    whole = bags.loss(np.arange(len(offsets)))
    bag_totals = np.add.reduceat(coefficients, offsets[:-1])
    coefficients = np.minimum(coefficients, 0)
    coefficients[best[positive]] = bag_totals[positive]
    working = coefficients != 0
    worst, budget = best.copy(), replace(budget, tol=tol / 2, steps=_MOST_STEPS)
    for _ in range(_MOST_WORKING_SETS):
        working[worst] = True
        rows = np.flatnonzero(working)
        part = design.derive(design.X[rows], design.constant)
        objective = Objective(part, bags.loss(np.searchsorted(rows, offsets)), free_intercept=True)
        solution = solve(objective, budget, (weights, coefficients[rows]))
        weights, coefficients[rows] = solution.weights, solution.coefficients
        scores = design.scores(weights)
        worst[~positive] = best_rows(scores, offsets)[~positive]
        primal = _penalty(weights) + whole.value(scores[worst])
        if primal - solution.dual <= tol * primal or working[worst].all() or budget.late():
            break
    return replace(solution, coefficients=coefficients, primal=primal)
