"""The low-rank fit of a linear kernel whose values have too few digits, as they do beside a timestamp.

A basis that spans the rows confines nothing. So the linear solvers, which work on the columns themselves,
find ``w``, and it is then written as a sum of rows.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg

from widemargin._arrays import Floats, Indices, Matrix, dense, pieces
from widemargin.fitting.linear import LinearFitter
from widemargin.models.expansion import linear_weights
from widemargin.problems.budget import Budget, Outcome
from widemargin.problems.labelled_losses import losses_of
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Entries, Solution

# The rows that are made dense at a time.
_BLOCK_ROWS = 8192
# A direction this much shorter than the longest, once the columns are scaled, is rounding.
_LEAST_DIRECTION = 1e-11
# A model whose rounding leaves a gap of more than this share of the objective is not worth returning.
_LARGEST_ROUNDED_GAP = 0.5


def solve_in_span(X: Matrix, problem: Problem, budget: Budget, n_jobs: int) -> Solution:
    """Every row and class takes part. The basis has at most one point more than there are columns."""
    found = LinearFitter(X, n_jobs).solve(problem, budget)
    anchor = dense(X[[0]])[0].astype(np.float64)
    others, scales = _spanning_rows(X, anchor)
    points = np.sort(np.r_[0, others])
    points = points if problem.classes is None else points[np.argsort(problem.y[points], kind="stable")]
    vectors, wanted = dense(X[points]).astype(np.float64), dense(found.weights)
    # The coefficients sum to zero, so the rows' offset cancels. Only the anchor's own difference is zero.
    coefficients = linalg.lstsq(((vectors - anchor) / scales).T, (wanted / scales).T)[0].T
    coefficients[:, points == 0] -= coefficients.sum(axis=1, keepdims=True)
    # The objective is measured again, for the w that rounding leaves to the model.
    w = dense(linear_weights(coefficients, X[points].astype(np.float64)))
    norms, intercepts = np.square(w).sum(axis=1), found.intercepts + (wanted - w) @ anchor
    functions = zip(losses_of(problem), w, intercepts, strict=True)
    primal = norms / 2 + np.array([loss.value(X @ own + b) for loss, own, b in functions])
    if (primal - found.primal > _LARGEST_ROUNDED_GAP * primal).any():
        raise ValueError(
            f"Column {scales.argmax()} of X varies so much more than the others that float64 cannot hold "
            "this model as a sum of rows. Scale the features, for example with StandardScaler."
        )
    stalled = found.converged & (primal - found.dual > budget.tol * primal)
    owners, terms = np.indices(coefficients.shape).reshape(2, -1)
    weights = Entries(owners, points[terms], coefficients.ravel())
    outcome = np.where(stalled, np.int8(Outcome.STALLED), found.outcome)
    return replace(found, weights=weights, intercepts=intercepts, norm=norms, primal=primal, outcome=outcome)


def _spanning_rows(X: Matrix, anchor: Floats) -> tuple[Indices, Floats]:
    """Rows whose differences from the ``anchor`` span all the rows', by pivoted QR; and the columns' scales.

    Near rows are preferred, since a sum of them has less to cancel.
    """
    highest, lowest = (dense(extreme).ravel() for extreme in (X.max(axis=0), X.min(axis=0)))
    scales, kept = np.where(highest > lowest, highest - lowest, 1.0), np.empty(0, dtype=np.int64)
    for block in pieces(X.shape[0], _BLOCK_ROWS):
        rows = np.r_[kept, block]
        differences = dense(X[rows]) - anchor
        differences /= np.maximum(np.linalg.norm(differences, axis=1, keepdims=True), np.finfo(float).tiny)
        triangle, pivots = linalg.qr((differences / scales).T, mode="r", pivoting=True)
        sizes = np.abs(triangle.diagonal())
        kept = rows[pivots[: np.count_nonzero(sizes > _LEAST_DIRECTION * sizes[0])]]
    return kept, scales
