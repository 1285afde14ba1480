"""Models that stand in for a stopped fit of many classes, in which the highest score wins.

One unfinished function can then claim every row, and the scores of different models do not compare. So the
whole model is replaced, by whichever makes the fewest mistakes.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from widemargin._arrays import Floats, Indices, Matrix, dense, sparse
from widemargin.engines.array.values import take
from widemargin.fitting.linear_data import LARGEST_DENSE
from widemargin.fitting.samples import random_places
from widemargin.models.rules import NEVER
from widemargin.problems.budget import MANY_CLASSES, Budget
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Solution

# The models are compared on this many rows, which tell accuracies a few points apart.
_TEST_ROWS = 500
# Class means are taken from this many stored values for each second of overtime.
_VALUES_PER_SECOND = 2e6


def has_many_rivals(problem: Problem) -> bool:
    return problem.single_label and problem.scheme != "ovo" and len(problem.present) >= MANY_CLASSES


def most_accurate(
    problem: Problem,
    stopped: Solution,
    others: Sequence[Solution],
    score: Callable[[Solution, Indices], Floats],
) -> Solution:
    """``stopped``, or with the functions of one of the ``others``. ``score`` gives a row for each class."""
    rows = np.sort(np.random.default_rng(1).permutation(problem.rows)[:_TEST_ROWS])
    best = max(
        (stopped, *others),
        key=lambda each: problem.row_weights[rows] @ (score(each, rows).argmax(axis=0) == problem.y[rows]),
    )
    if best is stopped:
        return stopped
    return replace(stopped, weights=best.weights, intercepts=best.intercepts, resume=None).unmeasured()


def linear_means(X: Matrix, problem: Problem, budget: Budget) -> Solution:
    """The log-likelihoods of Gaussian classes that share a variance for each feature, from a sample."""
    share = _VALUES_PER_SECOND * budget.overtime() / max(X.size, 1)
    rows = np.flatnonzero(random_places(problem) < min(share, 1))
    sample, labels, weights = take(X, rows).astype(np.float64), problem.y[rows], problem.row_weights[rows]
    sample = sparse.csr_array(sample) if sparse.issparse(sample) else sample
    totals = np.bincount(labels, weights, len(problem.classes))
    shares = weights / totals[labels], (labels, np.arange(len(rows)))
    means = sparse.csr_array(shares, (len(totals), len(rows))) @ sample
    variances = np.maximum(weights @ sample**2 - totals @ means**2, 0) / weights.sum()
    # A feature that hardly varies in the sample must not decide everything.
    variances += np.median(variances[variances > 0]) if variances.any() else 1.0
    slopes = means * (1 / variances)
    norms = (slopes * means).sum(axis=1)
    if not problem.intercept:  # then the likeliest mean is the one at the smallest angle
        slopes, norms = slopes * (np.where(norms > 0, norms, 1) ** -0.5)[:, None], 0 * norms
    slopes = dense(slopes) if np.prod(slopes.shape) <= LARGEST_DENSE else sparse.csr_array(slopes)
    return replace(Solution.unsolved(np.where(totals > 0, -norms / 2, NEVER)), weights=slopes)
