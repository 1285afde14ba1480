"""Simpler models that stand in for a fit that a time limit stopped, wherever they predict better.

Midway, the coefficients can be far from any good model, though the dual objective only rises. A stand-in is
the fit of a sample (`samples`), or a classifier by the classes' means, which takes no solving.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from widemargin._arrays import Flags, Floats, Indices, Matrix, dense, sparse
from widemargin.engines.array.values import take
from widemargin.fitting.linear_data import LARGEST_DENSE
from widemargin.fitting.samples import Sample, random_places
from widemargin.models.rules import NEVER, class_rule
from widemargin.problems.budget import MANY_CLASSES, Budget
from widemargin.problems.losses import margin_hinge
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Entries, Solution
from widemargin.solvers.threads import serial_blas

#: A solution's scores at some of the training rows, with a row for each function.
Score = Callable[[Solution, Indices], Floats]

# Whole models are compared on this many rows, which tell accuracies a few points apart.
_ROWS_FOR_ACCURACY = 500
# Single functions are compared on as many rows as the overtime allows at this rate, within this range.
_KERNEL_VALUES_PER_SECOND = 5e7
_FEWEST_ROWS_FOR_LOSS, _MOST_ROWS_FOR_LOSS = 200, 4000
# With more functions than this, too few of those rows would bear on each.
_MOST_FUNCTIONS_COMPARED = 500
# A linear model's class means are taken from this many stored values for each second of overtime.
_VALUES_PER_SECOND = 2e6
#: The covariance of up to this many dense features takes only milliseconds to estimate and to invert.
MOST_CORRELATED_FEATURES = 256


def has_many_rivals(problem: Problem, fewest: int = MANY_CLASSES) -> bool:
    """Whether the highest of many scores wins, so that one unfinished function can claim every row."""
    return problem.single_label and problem.scheme != "ovo" and len(problem.present) >= fewest


def most_accurate(
    problem: Problem, stopped: Solution, by_means: Solution, sample: Sample | None, score: Score
) -> Solution:
    """For `has_many_rivals`. The scores of different models do not compare, so a model is taken whole."""
    rows = _some(problem.rows, _ROWS_FOR_ACCURACY)
    best = max(
        [stopped, by_means, sample.solution] if sample else [stopped, by_means],
        key=lambda each: problem.row_weights[rows] @ (score(each, rows).argmax(axis=0) == problem.y[rows]),
    )
    if best is stopped:
        return stopped
    return replace(stopped, weights=best.weights, intercepts=best.intercepts, resume=None).unmeasured()


def best_functions(
    problem: Problem, stopped: Solution, sample: Sample, score: Score, budget: Budget
) -> Solution:
    """``stopped``, with the sample's kernel function for each unfinished problem, unless it loses more.

    Without labels there is no loss to compare, and the sample's model is the one sure to be sound.
    """
    wins = stopped.stopped
    if wins.any() and problem.y is not None and len(stopped.intercepts) <= _MOST_FUNCTIONS_COMPARED:
        count = affordable_rows(budget, sample.solution, stopped)
        rows = _some(sample.others, int(min(count, _MOST_ROWS_FOR_LOSS)))
        own, other = (_losses(problem, score(each, rows), rows) for each in (sample.solution, stopped))
        wins &= ~(other < own)
    return _with_unmeasured(stopped, sample.solution, wins) if wins.any() else stopped


def affordable_rows(budget: Budget, *solutions: Solution) -> float:
    """How many rows the overtime allows these solutions to score. Linear ones take next to no time."""
    points = [each.weights.points for each in solutions if isinstance(each.weights, Entries)]
    values = sum(np.count_nonzero(np.bincount(each)) for each in points)
    return max(_KERNEL_VALUES_PER_SECOND * budget.overtime() / (values + 1), _FEWEST_ROWS_FOR_LOSS)


def linear_means(X: Matrix, problem: Problem, budget: Budget) -> Solution:
    """The `discriminant` of as many rows as there is time for."""
    share = _VALUES_PER_SECOND * budget.overtime() / max(X.size, 1)
    rows = np.flatnonzero(random_places(problem) < min(share, 1))
    with serial_blas():
        weights, intercepts = discriminant(take(X, rows), problem.on(rows))
    weights = dense(weights) if np.prod(weights.shape) <= LARGEST_DENSE else sparse.csr_array(weights)
    return Solution.unsolved(intercepts, weights)


def discriminant(X: Matrix, problem: Problem) -> tuple[Matrix, Floats]:
    """Weights and intercepts for the log odds of Gaussian classes that share a covariance.

    Features that are many or sparse are taken to be uncorrelated.
    """
    labels, shares = problem.y, problem.row_weights / problem.row_weights.sum()
    priors, centre = np.bincount(labels, shares, len(problem.classes)), np.zeros(X.shape[1])
    if is_sparse := sparse.issparse(X):
        X = sparse.csr_array(X, dtype=np.float64)
    else:
        centre = shares @ X if problem.intercept else centre
        X = X - centre
    members = shares / priors[labels], (labels, np.arange(len(labels)))
    means = sparse.csr_array(members, (len(priors), len(labels))) @ X
    between = priors @ means**2
    variances = np.maximum(shares @ X**2 - between, 0)
    # A feature that hardly varies in the sample must not decide everything. Classes of one row have no
    # variance of their own, so a little of the means' is added too.
    ridge = between / len(priors)
    totals = variances + ridge
    ridge += np.median(totals[totals > 0]) if totals.any() else 1.0
    if is_sparse or X.shape[1] > MOST_CORRELATED_FEATURES:
        weights = means * (1 / (variances + ridge))
    else:
        deviations = (X - means[labels]) * np.sqrt(shares)[:, None]
        weights = np.linalg.solve(deviations.T @ deviations + np.diag(ridge), means.T).T
    norms, present = (weights * means).sum(axis=1), priors > 0
    if not problem.intercept:  # then the likeliest mean is the one at the smallest angle
        return weights * (np.where(norms > 0, norms, 1) ** -0.5)[:, None], np.where(present, 0.0, NEVER)
    odds = np.log(np.where(present, priors * present.sum(), 1))
    return weights, np.where(present, odds - norms / 2 - weights @ centre, NEVER)


def _some(rows: Indices, count: int) -> Indices:
    return np.sort(np.random.default_rng(1).permutation(rows)[:count])


def _losses(problem: Problem, scores: Floats, rows: Indices) -> Floats:
    """Each problem's weighted hinge loss, or absolute error, on some rows."""
    if problem.classes is None:
        losses = problem.errors(problem.y[rows].T - scores)
    else:
        k = len(problem.classes)
        member = np.arange(k)[:, None] == problem.y[rows]
        losses = margin_hinge().slacks(class_rule(k, problem.scheme).margins(scores, member))
    return np.asarray(losses @ problem.row_weights[rows])


def _with_unmeasured(solution: Solution, other: Solution, problems: Flags) -> Solution:
    """``solution``, with the functions of ``other`` for some problems, which then have no certificate."""
    functions = np.broadcast_to(problems, solution.intercepts.shape)
    kept, taken = ~functions[solution.weights.functions], functions[other.weights.functions]
    parts = [
        np.r_[own[kept], others[taken]] for own, others in zip(solution.weights, other.weights, strict=True)
    ]
    order = parts[0].argsort(kind="stable")
    weights = Entries(*parts).only(order)
    intercepts = np.where(functions, other.intercepts, solution.intercepts)
    return replace(solution, weights=weights, intercepts=intercepts).unmeasured(problems)
