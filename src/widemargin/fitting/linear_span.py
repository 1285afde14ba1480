"""Writes a linear ``w`` as a sum of few rows without kernel values, which lose their digits to a timestamp.

A basis that spans the rows confines nothing. So for a low-rank fit the linear solvers, which work on the
columns themselves, find ``w``. For a compression it is the model's own.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg, sparse

from widemargin._arrays import Floats, Indices, Matrix, dense, pieces
from widemargin.fitting.linear import LinearFitter
from widemargin.models.expansion import KernelFunctions, linear_weights
from widemargin.models.pairs import class_pairs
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
    points, wanted = _spanning_rows(X), dense(found.weights)
    points = points if problem.classes is None else points[np.argsort(problem.y[points], kind="stable")]
    anchor, scales = dense(X[[0]])[0].astype(np.float64), _ranges(X)
    coefficients = _as_sum_of(X[points], wanted, int(points.argmin()), scales)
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


def rewritten_in_span(functions: KernelFunctions, size: int) -> Matrix | None:
    """Coefficients of the same linear functions on at most ``size`` of their vectors, if so few span all.

    They are a CSR matrix. Each pair of classes uses only its own classes' vectors.
    """
    vectors, counts = functions.vectors, functions.counts if functions.in_pairs else None
    if vectors.shape[1] >= size:
        return None
    groups = np.split(np.arange(vectors.shape[0]), [] if counts is None else np.cumsum(counts)[:-1])
    bases = [rows[_spanning_rows(vectors[rows])] if len(rows) else rows for rows in groups]
    if sum(map(len, bases)) > size:
        return None
    wanted, scales, parts = dense(functions.weights()), _ranges(vectors), []
    # The weight of a constant column is the sum of the coefficients, or zero if that is rounding.
    sums = linear_weights(functions.coefficients, np.ones((vectors.shape[0], 1)))
    pairs = [[0]] if counts is None else class_pairs(len(bases))
    for own, sides in zip(np.split(np.arange(len(wanted)), len(pairs)), pairs, strict=True):
        points = np.concatenate([bases[side] for side in sides])
        part = sparse.lil_array((len(own), vectors.shape[0]))
        if len(points):
            part[:, points] = _as_sum_of(vectors[points], wanted[own], 0, scales, sums[own])
        parts.append(part)
    return sparse.vstack(parts, format="csr")


def _as_sum_of(rows: Matrix, wanted: Floats, anchor: int, scales: Floats, sums: Any = 0.0) -> Floats:
    """For each ``wanted`` row, coefficients that add up to its entry of ``sums``.

    They are found from the differences to the row at ``anchor``, in which the rows' offset cancels.
    """
    rows = dense(rows).astype(np.float64)
    rest = wanted - sums * rows[anchor]
    coefficients: Floats = linalg.lstsq(((rows - rows[anchor]) / scales).T, (rest / scales).T)[0].T
    coefficients[:, [anchor]] += sums - coefficients.sum(axis=1, keepdims=True)
    return coefficients


def _ranges(X: Matrix) -> Floats:
    highest, lowest = (dense(extreme).ravel() for extreme in (X.max(axis=0), X.min(axis=0)))
    return np.where(highest > lowest, highest - lowest, 1.0)


def _spanning_rows(X: Matrix) -> Indices:
    """The first row, and rows whose differences from it span all the rows', by pivoted QR. They ascend.

    Near rows are preferred, since a sum of them has less to cancel.
    """
    anchor, scales, kept = dense(X[[0]])[0].astype(np.float64), _ranges(X), np.empty(0, dtype=np.int64)
    for block in pieces(X.shape[0], _BLOCK_ROWS):
        rows = np.r_[kept, block]
        differences = dense(X[rows]) - anchor
        differences /= np.maximum(np.linalg.norm(differences, axis=1, keepdims=True), np.finfo(float).tiny)
        triangle, pivots = linalg.qr((differences / scales).T, mode="r", pivoting=True)
        sizes = np.abs(triangle.diagonal())
        kept = rows[pivots[: np.count_nonzero(sizes > _LEAST_DIRECTION * sizes[0])]]
    return np.sort(np.r_[0, kept])
