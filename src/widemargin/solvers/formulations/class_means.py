"""A kernel classifier that takes no solving: each row goes to the class whose mean ``μ`` is nearest.

It stands in for the problems that a time limit left unsolved. With a few rows from each class it predicts
about as well as an SVM on those rows, whose coefficients would nearly all be equal.
"""

import numpy as np

from widemargin._arrays import Floats, Indices, pieces
from widemargin.engines.base import Engine
from widemargin.problems.budget import Budget
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Entries, Solution

# A mean of more rows than this is little better, and makes predictions slower.
_MOST_ROWS_PER_MEAN = 8
# The functions have at most this many coefficients for each second of overtime, since each must be laid out.
_COEFFICIENTS_PER_SECOND = 1.2e6
# The means' lengths come from Gram matrices of this many classes, since each call has a fixed cost.
_CLASSES_PER_GRAM = 32


def nearest_means(problem: Problem, engine: Engine, budget: Budget, first: int = 0) -> Solution:
    """A function for each problem of the reduction from ``first`` on. Without time, they are constant."""
    reduction = problem.reduction
    sides = np.searchsorted(reduction.present, reduction.sides[first:])
    size = min(int(_COEFFICIENTS_PER_SECOND * budget.overtime() / sides.size), _MOST_ROWS_PER_MEAN)
    if not size:
        return Solution.unsolved(reduction.heavier_sides(first))
    points, shares = _members(problem, size)
    norms = np.empty(len(points))
    for part in pieces(len(points), _CLASSES_PER_GRAM):
        gram = np.asarray(engine.gram(points[part].ravel())).reshape(2 * points[part].shape)
        norms[part] = np.einsum("ci,cicj,cj->c", shares[part], gram, shares[part])
    if not problem.intercept:  # then the nearest mean is the one at the smallest angle
        shares, norms = shares / np.sqrt(np.where(norms > 0, norms, 1))[:, None], 0 * norms
    # A class's score is μ·φ(x) − ½‖μ‖², and a pair's is the difference of two.
    signs = np.array([1.0, -1.0])[: sides.shape[1]]
    values = (shares[sides] * signs[:, None]).ravel()
    entries = np.arange(len(sides)).repeat(sides.shape[1] * size), points[sides].ravel(), values
    return Solution.unsolved(-norms[sides] @ signs / 2, Entries(*entries).only(values != 0))


def _members(problem: Problem, size: int) -> tuple[Indices, Floats]:
    """For each class, ``size`` of its rows and their shares in its mean. A small class pads with zeros."""
    rows = np.random.default_rng(0).permutation(problem.rows)
    rows = rows[problem.y[rows].argsort(kind="stable")]
    counts = np.bincount(problem.y[rows])[problem.present, None]
    points = rows[counts.cumsum(axis=0) - counts + np.minimum(np.arange(size), counts - 1)]
    weights = problem.row_weights[points] * (np.arange(size) < counts)
    return points, weights / weights.sum(axis=1, keepdims=True)
