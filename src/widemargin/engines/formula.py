"""A formula's kernel values from matrix products, in NumPy or CuPy, and in float32 where that is enough."""

import math
from collections.abc import Callable
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from widemargin._arrays import Floats, Indices, Matrix
from widemargin.engines import scales
from widemargin.engines.backend import Array, Backend, pieces
from widemargin.engines.values import Values
from widemargin.kernels.functions import Kernel, Linear

_SAMPLE_ROWS = 63
# Above this share of nonzeros, a dense matrix product beats a sparse one.
_DENSE_ENOUGH = 0.05


class _Side(NamedTuple):
    """Some points, centred and in the precision in use."""

    points: Array  # dense or CSR
    norms: Array  # squared
    beyond: Array = None  # the part of the norms from columns that no training point uses


class FormulaValues(Values):
    """``X`` is the host's, or a dense array of the backend. About ``at_once`` values make a block."""

    def __init__(
        self, X: Matrix, kernel: Kernel, backend: Backend, at_once: int, tol: float, may_shift: bool
    ) -> None:
        self.n_points, self.backend, self.at_once, self._tol = X.shape[0], backend, at_once, tol
        xp = self._xp = backend.xp
        self._columns: Indices | None = None  # those in use, if the points stay sparse
        self._centre: Floats | None = None
        if sparse.issparse(X) and X.nnz < _DENSE_ENOUGH * X.shape[0] * X.shape[1]:
            self._columns = np.union1d(X.indices, [0]).astype(np.int64)
            self._X, self._norms, _ = self._sparse_side(X)
            self.width = len(self._columns)
        else:
            self._X, self.width = self._dense(X), X.shape[1]
            if kernel._shift_invariant or (may_shift and isinstance(kernel, Linear)):
                count = min(self.n_points, _SAMPLE_ROWS)
                sample = backend.to_host(self._X[xp.arange(count) * self.n_points // count])
                # A median: one far row would ruin a mean.
                self._centre = xp.asarray(np.sort(sample, axis=0)[count // 2].astype(np.float64))
            parts = pieces(self.n_points, max(1, at_once // self.width))
            self._norms = xp.concatenate(
                [self._dense_side(self._X[part], np.float64).norms for part in parts]
            )
        self._host_norms = backend.to_host(self._norms)
        self.origin = None
        if self._centre is not None and isinstance(kernel, Linear):
            self.origin = backend.to_host(self._centre)
        self.block_rows = max(1, min(math.isqrt(at_once), at_once // self.width))
        self.block_columns = max(1, at_once // max(self.block_rows, self.width if self.is_dense else 0))
        self._set(kernel)

    @property
    def is_dense(self) -> bool:
        return self._columns is None

    def _set(self, kernel: Kernel) -> None:
        self._kernel, self._largest = kernel, float(self._host_norms.max())
        single = self._tol > 0 and scales.suits_float32(kernel, self._host_norms, self._tol)
        self.dtype = np.float32 if single else np.float64

    def with_kernel(self, kernel: Kernel) -> "FormulaValues":
        """The same points under a kernel of the same kind, so that their centring still suits it."""
        other = copy(self)
        other._set(kernel)
        return other

    def exact(self) -> "FormulaValues":
        other = copy(self)
        other.dtype = np.float64
        return other

    @property
    def rounding(self) -> float:
        return scales.relative_rounding(self._kernel, self._largest, self.dtype == np.float32)

    def lengths(self) -> Floats | None:
        return scales.point_lengths(self._kernel, self._host_norms)

    def block(self, rows: Indices, columns: Indices) -> Array:
        return self._between(self._take(rows, dense=True), self._take(columns))

    def against(self, queries: Matrix) -> Callable[[Indices], Array]:
        if self.is_dense:
            side = self._dense_side(self._dense(queries), self.dtype)
        else:
            side = self._sparse_side(queries if sparse.issparse(queries) else self.backend.to_host(queries))
            side = side._replace(points=side.points.astype(self.dtype), norms=side.norms.astype(self.dtype))
        return lambda rows: self._between(self._take(rows, dense=True), side)

    def grams(self, points: Indices) -> Array:
        """The Gram matrix of each row of ``points``: in one product, if they make no more than a block."""
        count, size = points.shape
        if not self.is_dense or self._delicate or count * size * max(size, self.width) > self.at_once:
            grams = [self.matrix(row, row)[None] for row in points]
            return grams[0] if count == 1 else self._xp.concatenate(grams)
        side = self._take(points)
        dots = side.points @ side.points.transpose(0, 2, 1)
        return self._kernel._evaluate(dots, self._distances(dots, side, side), self._xp)

    def _dense(self, X: Matrix) -> Array:
        return self._xp.asarray(X.toarray() if sparse.issparse(X) else X)

    def _centred(self, X: Array, dtype: Any) -> Array:
        if self._centre is not None:
            wide = np.promote_types(np.promote_types(X.dtype, self._X.dtype), dtype)
            X = X - self._centre.astype(wide, copy=False)
        return X.astype(dtype, copy=False)

    def _dense_side(self, X: Array, dtype: Any) -> _Side:
        X = self._centred(X, dtype)
        return _Side(X, (X * X).sum(axis=1, dtype=np.float64).astype(dtype, copy=False))

    def _sparse_side(self, X: Matrix) -> _Side:
        """In float64, and without the columns that the training points leave empty."""
        assert self._columns is not None
        X = sparse.coo_array(X, dtype=np.float64)
        columns = np.searchsorted(self._columns, X.col).clip(max=len(self._columns) - 1)
        shared, count = self._columns[columns] == X.col, X.shape[0]
        points = sparse.csr_array(
            (X.data[shared], (X.row[shared], columns[shared])), (count, len(self._columns))
        )
        with np.errstate(over="ignore"):
            squares = np.square(X.data)
        norms, beyond = (np.bincount(X.row[part], squares[part], count) for part in (slice(None), ~shared))
        return _Side(
            self.backend.csr(points),
            self._xp.asarray(norms, np.float64),
            self._xp.asarray(beyond, np.float64),
        )

    def _take(self, points: Indices, dense: bool = False) -> _Side:
        at = self._xp.asarray(points)
        if self.is_dense:
            taken = self._centred(self._X[at], self.dtype)
        else:
            taken = self._X[at].astype(self.dtype)
            taken = taken.toarray() if dense else taken
        return _Side(taken, self._norms[at].astype(self.dtype, copy=False))

    def _between(self, rows: _Side, columns: _Side) -> Array:
        dots = rows.points @ columns.points.T if self.is_dense else (columns.points @ rows.points.T).T
        distances = self._distances(dots, rows, columns)
        if self._delicate:
            self._measure_near_pairs(distances, rows, columns)
        return self._kernel._evaluate(dots, distances, self._xp)

    def _distances(self, dots: Array, rows: _Side, columns: _Side) -> Array:
        if not self._kernel._uses_distances:
            return None
        distances = dots * -2
        distances += rows.norms[..., :, None]
        distances += columns.norms[..., None, :]
        return self._xp.maximum(distances, 0, out=distances)

    @property
    def _delicate(self) -> bool:
        """Whether ``‖u‖² + ‖v‖² − 2 u·v`` loses too many digits on some points."""
        rate = max(scales.gaussian_rates(self._kernel), default=0.0)
        return self.dtype == np.float64 and 4 * rate * self._largest > scales.SAFE_EXPONENT

    def _measure_near_pairs(self, distances: Array, rows: _Side, columns: _Side) -> None:
        """Take the distances that matter from differences instead."""
        rates, norms = scales.gaussian_rates(self._kernel), rows.norms[:, None] + columns.norms
        far = distances - 1e-12 * norms > scales.NEGLIGIBLE_EXPONENT / min(rates)
        down, across = self._xp.nonzero((norms > scales.SAFE_EXPONENT / max(rates)) & ~far)
        for part in pieces(len(down), max(1, self.at_once // self.width)):
            i, j = down[part], across[part]
            difference = rows.points[i] - (
                columns.points[j] if self.is_dense else columns.points[j].toarray()
            )
            beyond = 0.0 if columns.beyond is None else columns.beyond[j]
            distances[i, j] = (difference * difference).sum(axis=1) + beyond
