"""The latent SVM: a bag of candidates scores as its best one does.

    minimise ½‖w‖² + Σ_b C_b (1 − y_b max_{i ∈ b} f_i)₊

A negative bag's term is convex. A positive's becomes so, and no smaller, once its candidate is fixed. So
fixing each positive's best candidate and solving what remains never raises the objective.
"""

from dataclasses import replace

import numpy as np

from widemargin._arrays import Floats, Indices, Matrix, dot, sparse
from widemargin.engines.design import Design
from widemargin.problems.budget import Budget
from widemargin.problems.group_losses import BagHinge
from widemargin.problems.labelled_losses import box_loss_of, own_classes
from widemargin.problems.losses import BoxLoss
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Solution
from widemargin.solvers.bounds import LEAST_TOL, Bounds, solution_from
from widemargin.solvers.primal.objective import Objective
from widemargin.solvers.primal.solver import minimise
from widemargin.solvers.threads import parallel_map

# The first weights only choose the first candidates, so a rough solution will do.
_FIRST_TOL, _FIRST_STEPS = 1e-2, 200
# The steps for one working set, and the working sets of one convex problem. Both only guard against cycling.
_MOST_STEPS, _MOST_WORKING_SETS = 1000, 200
# A convex problem is solved only to this share of what the last alternation gained, until they gain no more.
_INEXACT_SHARE = 0.1


def solve_latent(design: Design, offsets: Indices, problem: Problem, budget: Budget) -> Solution:
    """Bag ``b`` has the design's rows from ``offsets[b]`` to ``offsets[b + 1]``. Every bag has weight.

    The solution's dual bounds the last convex problem, and its steps are the alternations.
    """
    classes, means = own_classes(problem), _bag_means(design, offsets)
    rough = replace(budget, tol=_FIRST_TOL, steps=_FIRST_STEPS)

    def solve_one(index: int) -> tuple[Bounds, bool, list[float]]:
        loss = box_loss_of(problem, classes[index])
        first = minimise(Objective(means, loss, free_intercept=True), rough)
        return _alternate(design, offsets, loss, first.weights, budget)

    found, converged, histories = zip(*parallel_map(design, solve_one, len(classes)), strict=True)
    longest, weights = max(map(len, histories)), np.vstack([each.weights for each in found])
    objectives = np.sum([np.pad(each, (0, longest - len(each)), "edge") for each in histories], axis=0)
    return replace(solution_from(found, weights, design.constant, budget, converged), objectives=objectives)


def best_rows(scores: Floats, offsets: Indices) -> Indices:
    """The row with the highest score in each bag. A tie goes to the first."""
    highest = np.maximum.reduceat(scores, offsets[:-1])
    winners = np.flatnonzero(~(scores < highest.repeat(np.diff(offsets))))
    return winners[np.searchsorted(winners, offsets[:-1])]


def _bag_means(design: Design, offsets: Indices) -> Design:
    sizes = np.diff(offsets)
    shares = (1 / sizes).astype(design.X.dtype).repeat(sizes)
    means: Matrix = sparse.csr_array((shares, np.arange(design.count), offsets)) @ design.X
    if design.is_sparse:
        means.sum_duplicates()
    return design.derive(means, design.constant)


def _alternate(
    design: Design, offsets: Indices, loss: BoxLoss, start: Floats, budget: Budget
) -> tuple[Bounds, bool, list[float]]:
    """``loss`` is on the bags' scores. Also returns whether it converged, and the objective's history."""
    tol = max(budget.tol, LEAST_TOL)
    weights, coefficients, scores = start, np.zeros(design.count), design.scores(start)
    best = best_rows(scores, offsets)
    primal = _penalty(weights) + loss.value(scores[best])
    history: list[float] = []
    dual, accuracy, converged = 0.0, max(tol, _INEXACT_SHARE), False
    while len(history) < budget.steps and not converged:
        convex = _solve_convex(
            design, offsets, loss, best, (weights, coefficients), replace(budget, tol=accuracy)
        )
        coefficients, dual, previous = convex.coefficients, convex.dual, primal
        scores = design.scores(convex.weights)
        fresh_best = best_rows(scores, offsets)
        fresh = _penalty(convex.weights) + loss.value(scores[fresh_best])
        if fresh <= primal:
            weights, primal, best = convex.weights, fresh, fresh_best
        history.append(primal)
        settled = previous - primal <= tol * primal
        converged = settled and primal - dual <= tol * primal
        if (settled and accuracy <= tol) or budget.late():
            break
        accuracy = max(min(_INEXACT_SHARE * (previous - primal) / primal, accuracy), tol / 2)
    return Bounds(weights, tol, primal, dual, len(history), coefficients), converged, history


def _penalty(weights: Floats) -> float:
    return dot(weights[:-1], weights[:-1]) / 2


def _solve_convex(
    design: Design,
    offsets: Indices,
    loss: BoxLoss,
    best: Indices,
    start: tuple[Floats, Floats],
    budget: Budget,
) -> Bounds:
    """With each positive's candidate fixed at ``best``. Negative candidates are added as they violate."""
    (weights, coefficients), positive, tol = start, loss.targets > 0, budget.tol
    bag_totals = np.add.reduceat(coefficients, offsets[:-1])
    coefficients = np.minimum(coefficients, 0)
    coefficients[best[positive]] = bag_totals[positive]
    working = coefficients != 0
    worst, budget = best.copy(), replace(budget, tol=tol / 2, steps=_MOST_STEPS)
    for _ in range(_MOST_WORKING_SETS):
        working[worst] = True
        rows = np.flatnonzero(working)
        part = design.derive(design.X[rows], design.constant)
        bags = BagHinge(np.searchsorted(rows, offsets), loss.targets, loss.C)
        solution = minimise(Objective(part, bags, free_intercept=True), budget, (weights, coefficients[rows]))
        weights, coefficients[rows] = solution.weights, solution.coefficients
        scores = design.scores(weights)
        worst[~positive] = best_rows(scores, offsets)[~positive]
        primal = _penalty(weights) + loss.value(scores[worst])
        if primal - solution.dual <= tol * primal or working[worst].all() or budget.late():
            break
    return Bounds(weights, tol, primal, min(solution.dual, solution.primal), coefficients=coefficients)
