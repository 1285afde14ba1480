"""Blocks of kernel values from a user's function, and the rows of whatever it takes as points."""

from collections.abc import Callable
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices, Matrix, dense, pieces, sparse

# A user's kernel function is asked for at most this many values in one call, which take 32 MB.
BLOCK_VALUES = 1 << 22
# Blocks that are nearly square pass the fewest points to the function for each value.
_MOST_BLOCK_ROWS = 1024
# A function is tried on a sample of one row in eight, within this range, which adds little to a fit.
_ROWS_PER_TRIED_ROW, _FEWEST_TRIED, _MOST_TRIED = 8, 6, 32
# Values of the same pairs may differ by this share of their size. Rounding, even in float32, is far less.
_MOST_DIFFERENCE = 0.01
# Values that agree to this share do not do so by chance, so no other block need be tried.
_CONCLUSIVE_DIFFERENCE = 1e-5
NOT_FINITE = "The kernel function returned NaN or infinity."


def take(X: Any, rows: Indices | slice) -> Any:
    """Some rows of an array, a sparse matrix, a data frame or a sequence, in the same form."""
    if sparse.issparse(X):
        return X.tocsr()[rows].asformat(X.format)
    if hasattr(X, "column_names") and not isinstance(rows, slice):  # an Arrow table
        return X.take(rows)
    if hasattr(X, "shape"):
        return X.iloc[rows] if hasattr(X, "iloc") else X[rows]
    chosen = [X[row] for row in (range(len(X))[rows] if isinstance(rows, slice) else rows.tolist())]
    return tuple(chosen) if isinstance(X, tuple) else chosen


def joined(*blocks: Any) -> Any:
    """The rows of all, in the form of the first. They are sparse if any block is. One is not copied."""
    if len(blocks) == 1:
        return blocks[0]
    if (like := next(filter(sparse.issparse, blocks), None)) is not None:
        return type(like)(sparse.vstack([sparse.csr_array(block) for block in blocks]))
    if hasattr(first := blocks[0], "iloc"):
        import pandas

        return pandas.concat(blocks)
    return type(first)(chain(*blocks)) if isinstance(first, list | tuple) else np.concatenate(blocks)


def is_table(X: Any) -> bool:
    """Whether this is a list of equally long rows of numbers."""
    return (
        isinstance(X, list | tuple)
        and all(isinstance(row, list | tuple) or getattr(row, "ndim", 0) == 1 for row in X)
        and len({len(row) for row in X}) == 1
        and all(isinstance(value, Real | np.bool_) for value in X[0])
    )


def count(X: Any) -> int:
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


class FunctionValues:
    """From a function of two blocks of points. It gets them in the type and form that they came in."""

    def __init__(self, X: Any, function: Callable[[Any, Any], Any], form: str | None = None) -> None:
        """``form`` is the sparse format for the function, if not that of ``X``."""
        self.n_points, self._function = count(X), function
        self._format = form or (X.format if sparse.issparse(X) else None)
        self._X = X.tocsr() if self._format else X
        # However few the points, a block is at most half of the matrix, which the cache may not hold.
        self.block_rows = min(max(self.n_points // 2, 1), _MOST_BLOCK_ROWS)
        self.block_columns = BLOCK_VALUES // _MOST_BLOCK_ROWS
        #: The type of the last values that the function returned.
        self.given_type: Any = np.float64

    @property
    def width(self) -> float:
        """The values stored for a point, or 1 if it is not a row of an array."""
        return float(getattr(self._X, "size", self.n_points) / self.n_points)

    def check_function(self) -> None:
        """Refuse a function that takes single points, or whose values depend on the rest of their block."""
        size = min(max(self.n_points // _ROWS_PER_TRIED_ROW, _FEWEST_TRIED), _MOST_TRIED, self.n_points)
        if not np.isfinite(
            self.tried_on(self.rows(np.arange(size) * (self.n_points - 1) // max(size - 1, 1)))
        ).all():
            raise ValueError(NOT_FINITE)

    def tried_on(self, U: Any) -> Floats:
        """``call(U, U)``, whose corner must come out the same in a smaller block. It may not be finite."""
        whole = self.call(U, U)
        for down in (1, 3):
            part = self.call(take(U, slice(down)), take(U, slice(-down - 1, None)))
            same = whole[: part.shape[0], -part.shape[1] :]
            difference, size = np.abs(part - same).max(), np.abs(same).max()
            if difference < _CONCLUSIVE_DIFFERENCE * size or not np.isfinite(whole).all():
                break
            # Values near zero may be mostly rounding, so they are judged beside the largest.
            if not difference <= _MOST_DIFFERENCE * max(size, _MOST_DIFFERENCE * np.abs(whole).max()):
                raise ValueError(
                    "The kernel function gives other values for the same points in another block. It is "
                    "called on blocks of rows, so k(u, v) must depend on u and v alone. Compute any width, "
                    "scale or random features once, outside the function."
                )
        return whole

    def _takes_points(self) -> bool:
        first = self.rows(slice(1))
        point = first[0] if isinstance(first, list | tuple) else dense(first)[0]
        try:
            return isinstance(self._function(point, point), Real)
        except (ValueError, TypeError, IndexError, AttributeError):
            return False

    def matrix_fits(self, room: float) -> bool:
        """Whether the matrix takes at most so many bytes. If its type decides, one value is asked for."""
        size = self.n_points**2
        if not 4 * size <= room < 8 * size:
            return 8 * size <= room
        first = self.rows(slice(1))
        return self.call(first, first).itemsize == 4

    def rows(self, rows: Indices | slice) -> Any:
        points = take(self._X, rows)
        return points.asformat(self._format) if self._format else points

    def subset(self, rows: Indices) -> "FunctionValues":
        """Consecutive rows of an array are not copied."""
        chosen = slice(rows[0], rows[-1] + 1) if (rows[1:] - rows[:-1] == 1).all() else rows
        return FunctionValues(take(self._X, chosen), self._function, self._format)

    def block(self, rows: Indices, columns: Indices) -> Floats:
        """``K[rows, columns]``, of at most ``block_rows × block_columns``."""
        return self._checked(self.rows(rows), self.rows(columns))

    def against(self, queries: Matrix) -> Callable[[Indices], Floats]:
        """The function ``rows ↦ k(points[rows], queries)``."""
        return lambda rows: self._checked(queries, self.rows(rows)).T

    def matrix(self, rows: Indices, columns: Indices) -> Floats:
        """``K[rows, columns]`` of any size."""
        if 0 < len(rows) <= self.block_rows and 0 < len(columns) <= self.block_columns:
            return self.block(rows, columns)
        out = np.empty((len(rows), len(columns)))
        for down in pieces(len(rows), self.block_rows):
            for across in pieces(len(columns), self.block_columns):
                out[down, across] = self.block(rows[down], columns[across])
        return out

    def lengths(self) -> Floats:
        """``√|k(x, x)|`` for each point."""
        parts = (np.arange(part.start, part.stop) for part in pieces(self.n_points, min(self.block_rows, 64)))
        diagonal: Floats = np.concatenate([self.block(part, part).diagonal() for part in parts])
        return np.sqrt(np.abs(diagonal))

    def call(self, U: Any, V: Any) -> Floats:
        """The function's values, of the right shape, in float32 or float64. They may not be finite."""
        try:
            return self._values_of(U, V)
        except (ValueError, TypeError, IndexError) as error:
            if not self._takes_points():
                raise
            raise ValueError(
                "The kernel function takes two points. It must take two blocks of points, and return a "
                "matrix with a row for each point of the first and a column for each of the second. "
                "sklearn.metrics.pairwise_kernels(U, V, metric=function) does that, slowly."
            ) from error

    def _values_of(self, U: Any, V: Any) -> Floats:
        try:
            block = dense(self._function(U, V))
        except (TypeError, AttributeError):
            if not (is_table(U) or is_table(V)):
                raise
            # A function written for arrays, such as U @ V.T, also serves lists of numbers.
            arrays = (np.array(W, dtype=np.float64) if is_table(W) else W for W in (U, V))
            block = dense(self._function(*arrays))
        if block.shape != (count(U), count(V)):
            raise ValueError(
                f"The kernel function returned shape {block.shape} for blocks of {count(U)} and {count(V)} "
                "points. It must return a matrix with a row for each point of the first, and a column for "
                "each of the second."
            )
        self.given_type = block.dtype
        return block if block.dtype == np.float32 else block.astype(np.float64, copy=False)

    def _checked(self, U: Any, V: Any) -> Floats:
        block = self.call(U, V).astype(np.float64, copy=False)
        if not np.isfinite(block).all():
            raise ValueError(NOT_FINITE)
        return block
