"""Solves exactly those problems of a low-rank fit whose support vectors are few enough to be its basis.

This is chunking. The dual loop solves a *chunk*: the support vectors so far, and some rows that violate the
margin. Then all the rows are scored, to find the next. A chunk with too many support vectors ends the
attempt, so its time grows only in proportion to the rows.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.engines.base import Engine
from widemargin.engines.nystrom import Basis, kernel_sums
from widemargin.native.deadline import check_deadline
from widemargin.problems.budget import Budget
from widemargin.problems.labelled_losses import box_loss_of
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Solution
from widemargin.solvers.formulations.classes import solve_classes
from widemargin.solvers.formulations.regression import solve_regression
from widemargin.solvers.primal.low_rank.basis import LEAST_PIVOT, PIVOT_RATIO, extend_basis

# With up to this many support vectors for each place, the best of them still make a better basis than others.
_MOST_VECTORS_PER_PLACE = 1.5
# A chunk takes this many new rows for each place. It is more than the last, so one chunk can end an attempt.
_NEW_ROWS_PER_PLACE = 2
# The few violators that are left after this many chunks would hardly change the basis.
_MOST_CHUNKS = 12
# A chunk that needs more steps than this for each row is too ill-conditioned for the dual loop to be quick.
_MOST_STEPS_PER_ROW = 200
# The dual loop's tolerance proves the default gap. It is not the fit's own, so tol does not change the basis.
_TOL = 1e-4


class Functions(NamedTuple):
    points: Indices
    coefficients: Floats  # a row for each function, and a column for each of the points
    intercepts: Floats
    duals: Floats  # lower bounds on the optima, which confining ``w`` can only raise

    def spanned(self, engine: Engine, basis: Basis, size: int, others: Indices, memory: float) -> Basis:
        """``basis``, followed by the functions' own points, and then by ``others``, up to ``size``."""
        # Points that are almost spanned already wait for the others, for the sake of conditioning.
        for points, least in (self.points, 1 / PIVOT_RATIO), (np.union1d(self.points, others), LEAST_PIVOT):
            candidates = np.setdiff1d(points, basis.points)
            basis = extend_basis(engine, basis, size, candidates, self[:2], memory, least)
        return basis

    def projected(self, engine: Engine, basis: Basis) -> Floats:
        """A row of weights on the basis's features for each function."""
        values = kernel_sums(engine, self.points, self.coefficients, basis.points, exact=True)
        return np.column_stack([values @ basis.whitening.T, self.intercepts])


def exact_functions(
    engine: Engine,
    problem: Problem,
    order: Indices,
    starts: Iterable[tuple[int, Callable[[Indices], Floats]]],
    offset: float,
    places: int,
    budget: Budget,
) -> Functions:
    """The solutions of the first problems, for as long as they have few support vectors in all.

    ``starts`` has each problem's class, and a rough model that scores points. ``order`` has the rows,
    shuffled. Scores and intercepts are less the targets' ``offset``.
    """
    points, found = np.empty(0, dtype=np.int64), list[Solution]()
    for own, rough in starts:
        solution = _by_chunks(engine, _alone(problem, own, offset), order, rough, places, budget)
        if not solution or len(joined := np.union1d(points, solution.weights.points)) > _most(places):
            break
        points = joined
        found.append(solution)
    engine.forget()
    coefficients = np.zeros((len(found), len(points)))
    for row, solution in zip(coefficients, found, strict=True):
        np.add.at(row, np.searchsorted(points, solution.weights.points), solution.weights.values)
    intercepts, duals = np.reshape([(each.intercepts[0], each.dual[0]) for each in found], (-1, 2)).T
    return Functions(points, coefficients, intercepts, duals)


def _most(places: int) -> float:
    return _MOST_VECTORS_PER_PLACE * places


def _alone(problem: Problem, own: int, offset: float) -> Problem:
    """The problem of one function: a regression, or a class against the rest."""
    if problem.classes is None:
        return replace(problem, y=problem.y - offset)
    y = (problem.y == own).astype(np.int64)
    return Problem(problem.loss, y, problem.row_weights, problem.C, classes=np.arange(2))


def _by_chunks(
    engine: Engine,
    problem: Problem,
    order: Indices,
    rough: Callable[[Indices], Floats],
    places: int,
    budget: Budget,
) -> Solution | None:
    """None if there are too many support vectors."""
    rows, method = problem.rows, solve_regression if problem.classes is None else solve_classes
    loss, excess = box_loss_of(problem, 1, rows), np.empty(len(problem.weights))
    excess[rows], solution = loss.excess(rough(rows)[0]), None
    # Every chunk needs a row of each sign.
    anchors = rows[[loss.targets.argmin(), loss.targets.argmax()]]
    for _ in range(_MOST_CHUNKS):
        # Violators come in random order, since the worst alone may all be noise. Then come the nearest rows.
        new = order[np.argsort(-np.minimum(excess[order], 0), kind="stable")[: _NEW_ROWS_PER_PLACE * places]]
        chunk = np.unique(np.concatenate([new, anchors, *([solution.weights.points] if solution else [])]))
        weights = np.zeros(len(excess))
        weights[chunk] = problem.weights[chunk]
        limits = Budget(_TOL, _MOST_STEPS_PER_ROW * len(chunk), budget.seconds, started=budget.started)
        start = solution.weights if solution else None
        solution = method(replace(problem, weights=weights), engine, limits, start)
        check_deadline()
        _, points, values = solution.weights
        if not solution.converged.all() or len(points) > _most(places):
            return None
        excess[rows] = loss.excess(kernel_sums(engine, points, values[None], rows)[0] + solution.intercepts)
        excess[points] = -np.inf
        if not (np.delete(excess[rows], np.searchsorted(rows, chunk)) > _TOL).any():
            break
    return solution
