"""The design matrix of a linear model: the data where it lies, and one more, constant, column.

Weights have shape ``(width,)`` or ``(outputs, width)``, the constant's entry last. Scores and coefficients
have shape ``(rows,)`` or ``(rows, outputs)``. Arithmetic is in float64, whatever the data's type.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from widemargin import native
from widemargin._arrays import Flags, Floats, Indices, Matrix, contiguous, index_arrays, pieces
from widemargin.native.deadline import check_deadline
from widemargin.native.parallel import in_threads

# Rough nanoseconds for a multiply-add: in a pass over dense rows, in one over sparse rows, and in BLAS.
_DENSE_COST, _SPARSE_COST, BLAS_COST = 0.3, 1.0, 0.05
# Rough nanoseconds for reaching a row, whatever its length.
_ROW_COST = 10.0
# Values in a block for BLAS: it stays in the cache, and its product ends soon enough for Ctrl-C.
_BLOCK_VALUES = 1 << 18
# A block of long rows has this many all the same, since BLAS is slow on thinner ones.
_LEAST_BLOCK_ROWS = 1024
# A narrower block's product is too quick to pay for handing it to a thread.
_LEAST_WIDTH_FOR_THREADS = 256
# The largest order that LAPACK factorises by Cholesky's method soon enough for Ctrl-C.
LARGEST_FACTOR = 2200
# NumPy takes those up to this order, so that a small fit does not wait for SciPy to load.
SMALL_FACTOR = 64
# The functions that the core takes through the rows together, and those of a narrow bundle.
BUNDLE_SIZE, NARROW_BUNDLE_SIZE = 16, 4
# Float32 safely holds products of squared lengths and factors within this range.
_FLOAT32_RANGE = (1e-10, 1e10)


class Design:
    """``[X, constant]``, for a C-ordered array ``X``, or a CSR matrix with no column twice in a row."""

    def __init__(self, X: Matrix, constant: float = 0.0, threads: int = 1, *, one_pass: bool = False) -> None:
        self.X, self.constant, self.threads = X, float(constant), threads
        self.count: int = X.shape[0]
        self.width: int = X.shape[1] + 1
        self.is_sparse = not isinstance(X, np.ndarray)
        self.core = native.core()
        if self.is_sparse:
            self.rows = self.core.LinearRows(contiguous(X.data), *index_arrays(X), X.shape[1], self.constant)
            # Finding the shortcuts takes longer than they save in one pass.
            if not one_pass:
                self.rows.find_shortcuts()
        else:
            self.rows = self.core.LinearRows(contiguous(X), self.constant)
        self.row_length: float = (X.data if self.is_sparse else X).size / max(self.count, 1) + 1
        self._everything = np.arange(self.count)

    def set_constant(self, constant: float) -> None:
        """Gives a design that has no constant one. The norms are not computed again."""
        self.norms = self.norms + constant * constant
        self.constant = float(constant)
        self.rows.set_constant(self.constant)
        vars(self).pop("mean_norm", None)

    def derive(self, X: Matrix, constant: float) -> "Design":
        """A design for a part of the same fit: cancelling this one cancels it too."""
        design = Design(X, constant, self.threads)
        design.rows.cancel_with(self.rows)
        return design

    @cached_property
    def norms(self) -> Floats:
        """The squared length of each row."""
        norms = np.empty(self.count)
        self.rows.squared_norms(norms, self.threads)
        return norms

    @cached_property
    def mean_norm(self) -> float:
        return float(self.norms.sum()) / max(self.count, 1)

    @cached_property
    def used_columns(self) -> Flags:
        """False where no row has a value, or by chance where the values sum to zero."""
        return np.asarray(self.combine(np.ones(self.count)) != 0)

    def suits_float32(self, *factors: Floats) -> bool:
        """Whether the rows, times these positive factors, are of a size for arithmetic in float32."""
        least, most = _FLOAT32_RANGE
        return all(least < each.min() and each.max() < most for each in (self.norms.max(), *factors))

    def scores(self, weights: Floats, rows: Indices | None = None) -> Floats:
        """``X[rows] @ weights.T``."""
        rows = self._everything if rows is None else rows
        scores = np.empty((len(rows), *weights.shape[:-1]))
        self.rows.scores(rows, weights, scores, self.threads)
        return scores

    def combine(self, coefficients: Floats, rows: Indices | None = None, *, squared: bool = False) -> Floats:
        """``coefficients.T @ X[rows]``, or the same for the squares of the entries."""
        weights = np.zeros((*coefficients.shape[1:], self.width))
        rows = self._everything if rows is None else rows
        self.rows.combine(rows, coefficients, squared, weights, self.threads)
        return weights

    def project(self, vector: Floats, factors: Floats, rows: Indices) -> Floats:
        """``X[rows].T @ diag(factors) @ X[rows] @ vector``."""
        product = np.zeros(self.width)
        self.rows.project(rows, factors, vector, product, self.threads)
        return product

    def block(self, rows: Indices, factors: Floats | None = None, dtype: Any = np.float64) -> Floats:
        """A dense copy of some rows, each times its factor."""
        block = np.empty((len(rows), self.width), dtype)
        self.rows.gather(rows, np.ones(len(rows)) if factors is None else factors, block, self.threads)
        return block

    def column_products(self, factors: Floats, rows: Indices, dtype: Any = np.float64) -> Floats:
        """``X[rows].T @ diag(factors) @ X[rows]``, for factors of at least zero."""
        total = np.zeros((self.width, self.width))
        if self._entrywise_cost < self._blockwise_cost:
            self.rows.outer_products(rows, factors, total, self.threads)
            return np.asarray(total + np.tril(total, -1).T)

        def product(part: slice) -> Any:
            block = self.block(rows[part], np.sqrt(factors[part]), dtype)
            return block.T @ block

        threads = self.threads if self.width >= _LEAST_WIDTH_FOR_THREADS else 1
        for each in in_threads(product, list(slices(len(rows), self.width)), threads):
            check_deadline()
            total += each
        return total

    def row_products(self, rows: Indices) -> Floats:
        """``X[rows] @ X[rows].T``."""
        points = self.X[rows]
        total = np.full((len(rows), len(rows)), self.constant**2)
        if self.is_sparse:
            points = points.astype(np.float64)
            transposed = points.T.tocsr()
            for part in slices(len(rows), len(rows)):
                self.rows.check()
                total[part] += (points[part] @ transposed).toarray()
            return total
        for part in slices(self.width - 1, len(rows)):
            self.rows.check()
            block = points[:, part].astype(np.float64)
            total += block @ block.T
        return total

    def select(self, rows: Indices, columns: Indices) -> "Design":
        """A copy of some rows and some stored columns, in increasing order."""
        if self.is_sparse:
            return self.derive(self.X[rows][:, columns], self.constant)
        X = np.empty((len(rows), len(columns)), self.X.dtype)
        for part in slices(len(rows), self.width):
            self.rows.check()
            X[part] = self.X.take(rows[part], axis=0).take(columns, axis=1)
        return self.derive(X, self.constant)

    @property
    def row_cost(self) -> float:
        """Rough nanoseconds for one row of `scores` or `combine`."""
        return _ROW_COST + self.row_length * (_SPARSE_COST if self.is_sparse else _DENSE_COST)

    @property
    def outer_cost(self) -> float:
        """Rough nanoseconds for one row of `column_products`."""
        return min(self._entrywise_cost, self._blockwise_cost)

    @property
    def _entrywise_cost(self) -> float:
        return _ROW_COST + _SPARSE_COST * self.row_length**2 / 2 if self.is_sparse else np.inf

    @property
    def _blockwise_cost(self) -> float:
        return _ROW_COST + self.width * (1 + BLAS_COST * self.width / 2)


def is_sound_unsorted(X: Matrix, threads: int) -> bool:
    """Whether a `Design` can read a CSR matrix as it is, and that is quicker than sorting its rows.

    Few columns make for Hessians, which are summed sooner from sorted rows. Too many make the check slow.
    """
    if not LARGEST_FACTOR < X.shape[1] <= X.indptr[-1] == len(X.data) == len(X.indices):
        return False
    try:
        design = Design(X, 0.0, threads)
    except ValueError:
        return False
    return bool(np.isfinite(design.norms).all()) and not design.rows.repeats_columns(threads)


def slices(count: int, length: int) -> Iterator[slice]:
    """Cuts ``count`` rows of ``length`` values into blocks for BLAS."""
    return pieces(count, max(_LEAST_BLOCK_ROWS, _BLOCK_VALUES // max(length, 1)))
