"""Scores of training rows by fits that have not seen them, from one fold after another.

The first fold is fitted before all the rows are, and stands in for them if time runs out. So even a stopped
model has scores that were held out.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from widemargin._arrays import Flags, Floats, Indices
from widemargin.fitting.samples import random_places
from widemargin.fitting.stand_ins import affordable_rows
from widemargin.problems.budget import Budget
from widemargin.problems.problem import Problem
from widemargin.problems.solution import HeldOut, Solution

if TYPE_CHECKING:
    from widemargin.fitting.fitter import Fitter

# A stopped fit of all the rows is preferred to the first fold's if its relative gap is under this.
_WIDEST_GAP_OF_STOPPED = 0.1
# A fold scores a sample of its rows with about this many scores, since more would not move a calibration.
_SCORES_PER_FOLD = 200_000
# However many classes there are, it scores this many rows for each, but fewer once time is up.
_ROWS_PER_CLASS_IN_FOLD, _ROWS_PER_CLASS_WHEN_LATE = 4, 1
# Each fold costs a whole fit, so no more are run once every class has had this many rows held out.
_ENOUGH_HELD_OUT_ROWS_PER_CLASS = 2000


def solve_fold_by_fold(
    fitter: "Fitter", problem: Problem, budget: Budget, start: Solution | None
) -> Solution:
    """The solution of a classifier's ``problem``, with held-out scores for enough rows of each class."""
    folds, tol = problem.folds, max(budget.tol, fitter.tol_of_fold)
    rough = replace(budget, tol=tol, report=None, again=True)
    parts, solution = list[HeldOut](), None
    for fold in _needed_folds(problem):
        fitted = fitter.solve(replace(problem, weights=problem.weights * (folds != fold), folds=None), rough)
        if not solution or not budget.late():
            parts.append(_scored(fitter, problem, fitted, folds == fold, budget))
        solution = solution or _whole_or(fitted, fitter, problem, budget, start)
        if budget.late():
            solution = solution.out_of_time()
            break
        if solution.held_out:  # the solver has done the other folds too
            return solution
    solution = solution or fitter.solve(replace(problem, folds=None), budget, start)
    # A class that no fold has held out has only the model's own scores.
    labels = problem.strata
    scored = [label for part in parts for label in np.unique(labels[part.rows])]
    if (unscored := ~np.isin(labels, scored))[problem.rows].any():
        parts.append(_scored(fitter, problem, solution, unscored, budget))
    return replace(solution, held_out=HeldOut(*map(np.hstack, zip(*parts, strict=True))))


def _whole_or(
    fold: Solution, fitter: "Fitter", problem: Problem, budget: Budget, start: Solution | None
) -> Solution:
    """The fit of all the rows, or the ``fold``'s model if that fit is stopped far from its optimum."""
    if not budget.late():
        whole = fitter.solve(problem, budget, start)
        if not whole.stopped.any() or whole.dual.sum() >= (1 - _WIDEST_GAP_OF_STOPPED) * whole.primal.sum():
            return whole
    return fold.unmeasured()


def _scored(fitter: "Fitter", problem: Problem, solution: Solution, chosen: Flags, budget: Budget) -> HeldOut:
    """A sample of the ``chosen`` rows that has all their classes."""
    part = replace(problem, weights=problem.weights * chosen)
    rows, classes = part.rows, len(problem.present)
    size = min(_SCORES_PER_FOLD / max(classes - 1, 1), affordable_rows(budget, solution))
    if size < len(rows) and problem.single_label:  # of many labels a row, any may be rare
        fewest = _ROWS_PER_CLASS_WHEN_LATE if budget.late() else _ROWS_PER_CLASS_IN_FOLD
        rows = thinned(part, np.maximum(size / len(rows), fewest / np.bincount(problem.y[rows]).clip(1)))
    return HeldOut(rows, fitter.score_table(problem, solution, rows, budget))


def thinned(problem: Problem, shares: Floats) -> Indices:
    """A random sample of the problem's rows, with this share of each class."""
    rows = problem.rows
    return np.asarray(rows[random_places(problem)[rows] < shares[problem.y[rows]]])


def _needed_folds(problem: Problem) -> Indices:
    """The first folds, which hold enough rows of each class between them, or else all."""
    folds = np.asarray(problem.folds)
    if problem.multilabel:  # any label may be rare
        return np.arange(folds.max() + 1)
    rows = problem.rows[folds[problem.rows] >= 0]
    counts = np.zeros((folds.max() + 1, len(problem.classes)), dtype=np.int64)
    np.add.at(counts, (folds[rows], problem.y[rows]), 1)
    earlier = counts.cumsum(axis=0) - counts
    return np.flatnonzero(((counts > 0) & (earlier < _ENOUGH_HELD_OUT_ROWS_PER_CLASS)).any(axis=1))
