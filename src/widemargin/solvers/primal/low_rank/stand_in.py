"""A quick model of many classes, which stands in for a low-rank fit that is stopped early.

A stage solves the classes one by one, so with hundreds of them even the first takes seconds. Linear
discriminant analysis of a sample's Nyström features takes one factor, however many classes there are.
"""

import numpy as np
from scipy import linalg, sparse

from widemargin._arrays import Floats, Indices
from widemargin.engines.base import Engine
from widemargin.engines.nystrom import Basis
from widemargin.problems.problem import Problem
from widemargin.solvers.primal.low_rank.basis import extend_basis

#: With fewer classes than this, the first stage is as quick as a stand-in and as good.
FEWEST_CLASSES = 10
# No time limit stops it, so it has at most these many basis points, and these many rows beyond one a class.
_MOST_POINTS, _MOST_ROWS = 256, 6000
# This share of the mean variance is added to each, since a sample understates the smallest.
_SHRINKAGE = 0.3
# An SVM's margin of one stands for about these log odds.
_LOG_ODDS_PER_MARGIN = 3.0
# Two models are compared on this many rows, which tells accuracies a few points apart.
_JUDGED_ROWS = 400


def discriminant(
    engine: Engine, problem: Problem, order: Indices, size: int, memory: float
) -> tuple[Basis, Floats]:
    """A basis of up to ``size`` points, and weights for each class. ``order`` begins with a row of each."""
    points = np.sort(order[: len(problem.present) + _MOST_ROWS])
    candidates = np.sort(order[: min(size, _MOST_POINTS)])
    functions = candidates, np.ones((1, len(candidates)))
    basis = extend_basis(engine, Basis(), len(candidates), candidates, functions, memory)
    features, shares = basis.features(engine, points)[:-1].T, problem.row_weights[points]
    labels, shares = np.searchsorted(problem.present, problem.y[points]), shares / shares.sum()
    members = sparse.csr_array(
        (shares / np.bincount(labels, shares)[labels], (labels, np.arange(len(points))))
    )
    means, centre = members @ features, shares @ features
    deviations = (features - means[labels]) * np.sqrt(shares)[:, None]
    covariance, means = deviations.T @ deviations, means - centre
    # Classes of one row have no variance of their own, so a little of the means' keeps the matrix regular.
    variance = covariance.diagonal().mean() + np.square(means).mean() / len(means)
    covariance[np.diag_indices(len(basis))] += _SHRINKAGE * variance or 1.0
    weights = linalg.solve(covariance, means.T, assume_a="pos").T
    priors = np.log(np.bincount(problem.y, problem.row_weights)[problem.present])
    intercepts = priors - priors.mean() - np.einsum("kj,kj->k", weights, means / 2 + centre)
    return basis, np.column_stack([weights, intercepts]) / _LOG_ODDS_PER_MARGIN


def accuracy(engine: Engine, problem: Problem, order: Indices, basis: Basis, weights: Floats) -> float:
    """On the last rows of ``order``, which no sample has unless it is nearly all of them."""
    points = np.sort(order[-_JUDGED_ROWS:])
    winners = problem.present[basis.scores(engine, weights, points).argmax(axis=0)]
    return float(np.average(winners == problem.y[points], weights=problem.row_weights[points]))
