"""Rows that stand in for a table's own in many fits, and the ``gamma="scale"`` of each fold.

A *stack* is several tables of the same size, one below the other. Each QP takes the rows of one table, so one
engine serves them all, and no kernel value between two tables is ever computed.
"""

from typing import Any

import numpy as np
from scipy import linalg, sparse
from sklearn.utils.sparsefuncs import mean_variance_axis

from widemargin._arrays import Floats, Matrix, dense, pieces
from widemargin.solvers.threads import serial_blas

# Rows are converted to float64 this many values at a time, which stay in the processor's cache.
_VALUES_AT_A_TIME = 1 << 18
# The power of gamma that multiplies the rows, for a kernel of them with a gamma of 1.
_POWERS = {"rbf": 0.5, "poly": 0.5, "laplacian": 1.0, "chi2": 1.0}


def narrowed(X: Matrix, kernel: Any, free_intercept: bool) -> Matrix:
    """For a kernel of dot products, rows with the same kernel values, and no more columns than rows."""
    if kernel not in ("linear", "rbf", "poly") or X.shape[1] <= X.shape[0]:
        return X
    with serial_blas():
        if sparse.issparse(X):
            products = dense(X.astype(np.float64) @ X.T)
        else:
            products = np.zeros((len(X), len(X)))
            for part in pieces(X.shape[1], _VALUES_AT_A_TIME // len(X)):
                block = X[:, part].astype(np.float64)
                if kernel == "rbf" or (kernel == "linear" and free_intercept):
                    block -= block[0].copy()  # An offset would only cost digits.
                products += block @ block.T
        # Cholesky's method with pivoting stops at the matrix's rank.
        factor, pivots, rank, _ = linalg.lapack.dpstrf(products, lower=True)
    return np.ascontiguousarray(np.tril(factor)[pivots.argsort(), :rank]) if rank else X


def scaled_copies(X: Matrix, gammas: Floats, kernel: str) -> Matrix:
    """A stack with a copy of each table for each of its ``gammas``, in which that gamma has become 1."""
    tables = dense(X).reshape(len(gammas), 1, -1)
    return (tables * gammas[:, :, None] ** _POWERS[kernel]).reshape(-1, X.shape[1])


class ScaleGammas:
    """`scale_gamma` for many folds of a stack, from one pass over it."""

    def __init__(self, X: Matrix, n_tables: int, kernel: str) -> None:
        self._kernel, self._width = kernel, X.shape[1]
        if sparse.issparse(X):
            means, variances = mean_variance_axis(X.astype(np.float64), axis=1)
        else:
            blocks = (
                X[part].astype(np.float64) for part in pieces(len(X), _VALUES_AT_A_TIME // X.shape[1] + 1)
            )
            means, variances = np.hstack([(block.mean(axis=1), block.var(axis=1)) for block in blocks])
        means = means.reshape(n_tables, -1)
        self._centres = np.median(means, axis=1, keepdims=True)
        means -= self._centres
        # For each table and row: 1, and the row's first two moments about the table's centre.
        self._moments = np.array([np.ones_like(means), means, variances.reshape(means.shape) + means**2])

    def of_folds(self, weights: Floats) -> Floats:
        """From a row of weights for each fold, to an array of shape (tables, folds)."""
        return self._from_sums(np.einsum("mtr,fr->mtf", self._moments, weights))

    def without_each(self, weights: Floats) -> Floats:
        """For leave-one-out on one table. Nothing is subtracted, since one row may dwarf the others."""
        terms = np.pad(self._moments * weights, ((0, 0), (0, 0), (1, 1)))
        before, after = terms.cumsum(axis=2)[..., :-2], terms[..., ::-1].cumsum(axis=2)[..., -3::-1]
        return np.asarray(self._from_sums(before + after)[0])

    def _from_sums(self, sums: Floats) -> Floats:
        shift, square = sums[1:] / sums[0]
        mean, variance = self._centres + shift, square - shift * shift
        if self._kernel == "chi2":
            scale, flat = mean, mean <= 0
        else:
            flat = variance <= 1e-26 * mean * mean
            scale = np.sqrt(np.abs(variance)) if self._kernel == "laplacian" else variance
        return np.asarray(1 / np.where(flat, 1.0, self._width * scale))
