"""Linear functions, whose scores are ``X @ coef.T``. Either matrix may be sparse."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices, Matrix, dense, sparse
from widemargin.engines.design import Design
from widemargin.native.resources import thread_count

# Up to this many dense rows, NumPy's product is done sooner than the weights are laid out for the core.
_MOST_ROWS_FOR_BLAS = 256
# Terms of this many times the scores still leave those five digits in float32.
_HARMLESS_CANCELLATION = 100
# Enough rows to show the size of the scores.
_ROWS_FOR_CANCELLATION = 32


@dataclass(frozen=True, eq=False)
class LinearFunctions:
    """``f_j(x) = weights[j] · x``."""

    weights: Matrix
    n_jobs: int | None = None

    @property
    def count(self) -> int:
        return int(self.weights.shape[0])

    def __call__(self, X: Matrix) -> Floats:
        """A row for each function, and a column for each point."""
        return linear_products(X, self.weights, self.n_jobs).T

    def rough(self, points: int) -> Iterator[Any]:
        """Reading the points takes the time, so rougher scores would come no sooner."""
        return iter(())


def cancellation(X: Matrix, weights: Matrix, intercepts: Floats) -> float:
    """How many times a score's terms exceed the scores, as in the difference of two timestamps.

    It is 0 unless that could matter to rows in float32. Sparse rows have no offsets to cancel.
    """
    if not isinstance(X, np.ndarray) or not isinstance(weights, np.ndarray):
        return 0.0
    # Most fits need only a bound on the terms of one score.
    row = X[0]
    bound = math.sqrt(float(np.vdot(row, row)) * float(np.vdot(weights, weights)))
    if bound <= _HARMLESS_CANCELLATION * abs(row.dot(weights[0]) + intercepts[0]):
        return 0.0
    rows = X[:: 1 + len(X) // _ROWS_FOR_CANCELLATION]
    terms, scores = (abs(rows) @ abs(weights.T)).max(), abs(rows @ weights.T + intercepts).max()
    return float(terms / scores) if terms > _HARMLESS_CANCELLATION * scores > 0 else 0.0


def squared_lengths(weights: Matrix) -> Floats:
    """``‖w‖²`` for each row."""
    if isinstance(weights, np.ndarray):
        return np.asarray(np.einsum("kj,kj->k", weights, weights))
    return np.asarray(weights.multiply(weights).sum(axis=1)).ravel()


def margins_of(norms: Floats) -> Floats:
    """``1 / ‖w‖``, from ``‖w‖²``."""
    with np.errstate(all="ignore"):
        return np.asarray(1.0 / np.sqrt(norms))


def on_columns(X: Matrix, columns: Indices) -> Matrix:
    """``X[:, columns]`` for a CSR matrix and sorted columns, with no array as long as ``X`` is wide."""
    positions = np.searchsorted(columns, X.indices)
    found = np.r_[columns, -1][positions] == X.indices
    offsets = np.r_[0, found.cumsum()][X.indptr]
    return sparse.csr_array((X.data[found], positions[found], offsets), shape=(X.shape[0], len(columns)))


def linear_products(X: Matrix, coef: Matrix, n_jobs: int | None = None) -> Floats:
    """In float64, with a column for each row of ``coef``."""
    sparse_rows = not isinstance(X, np.ndarray)
    if sparse_rows and not isinstance(coef, np.ndarray):
        coef = coef.tocsr()
        columns = np.unique(coef.indices).astype(np.int64)
        X, coef = on_columns(X, columns), on_columns(coef, columns)
    coef = coef if type(coef) is np.ndarray else dense(coef)
    if sparse_rows and (stored := X.indptr[-1]) < X.shape[1]:
        # Only the weights of the stored values are read, since laying out the weights would copy them all.
        terms = coef[:, X.indices[:stored]] * X.data[:stored]
        scores, filled = np.zeros((X.shape[0], len(coef))), X.indptr[:-1] < X.indptr[1:]
        scores[filled] = np.add.reduceat(terms, X.indptr[:-1][filled], axis=1, dtype=np.float64).T
        return scores
    if not sparse_rows and len(X) <= _MOST_ROWS_FOR_BLAS:
        return np.asarray(X @ coef.T.astype(np.float64, copy=False))
    weights = np.zeros((coef.shape[0], coef.shape[1] + 1))
    weights[:, :-1] = coef
    return Design(X, 0.0, thread_count(n_jobs), one_pass=True).scores(weights)
