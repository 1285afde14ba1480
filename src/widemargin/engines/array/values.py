"""Blocks of kernel values for the array engine: from a user's function, or a precomputed matrix."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from widemargin._arrays import Floats, Indices, Matrix, dense, pieces

# A block is at most this many rows by this many columns: 8 MB.
BLOCK_ROWS = 256
BLOCK_COLUMNS = 4096


def take(X: Any, rows: Indices | slice) -> Any:
    """Some rows of an array, a sparse matrix, a data frame or a sequence, in the same form."""
    if sparse.issparse(X):
        return X.tocsr()[rows].asformat(X.format)
    if hasattr(X, "shape"):
        return X.iloc[rows] if hasattr(X, "iloc") else X[rows]
    chosen = [X[row] for row in (range(len(X))[rows] if isinstance(rows, slice) else rows.tolist())]
    return tuple(chosen) if isinstance(X, tuple) else chosen


def joined(first: Any, second: Any) -> Any:
    """The rows of both, in the form of the first. They are sparse if either is."""
    if sparse.issparse(first) or sparse.issparse(second):
        like = first if sparse.issparse(first) else second
        return type(like)(sparse.vstack([sparse.csr_array(first), sparse.csr_array(second)]))
    if hasattr(first, "iloc"):
        import pandas

        return pandas.concat([first, second])
    return (
        type(first)([*first, *second]) if isinstance(first, list | tuple) else np.concatenate([first, second])
    )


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


class Values(ABC):
    """A source of float64 kernel values, in blocks of at most ``block_rows × block_columns``."""

    n_points: int
    block_rows, block_columns = BLOCK_ROWS, BLOCK_COLUMNS

    @abstractmethod
    def block(self, rows: Indices, columns: Indices) -> Floats:
        """``K[rows, columns]``."""

    @abstractmethod
    def against(self, queries: Matrix) -> Callable[[Indices], Floats]:
        """The function ``rows ↦ k(points[rows], queries)``."""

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


class FunctionValues(Values):
    """From a function of two blocks of points. It gets them in the type and form that they came in."""

    def __init__(self, X: Any, function: Callable[[Any, Any], Any]) -> None:
        self.n_points, self._function = count(X), function
        self._format: str | None = X.format if sparse.issparse(X) else None
        self._X = X.tocsr() if self._format else X
        # However few the points, a user's function is never asked for the whole matrix.
        self.block_rows = int(np.clip(self.n_points // 2, 1, BLOCK_ROWS))

    def _points(self, rows: Indices) -> Any:
        points = take(self._X, rows)
        return points.asformat(self._format) if self._format else points

    def block(self, rows: Indices, columns: Indices) -> Floats:
        return self._call(self._points(rows), self._points(columns))

    def against(self, queries: Matrix) -> Callable[[Indices], Floats]:
        return lambda rows: self._call(queries, self._points(rows)).T

    def given_type(self) -> Any:
        """The type of the values that the function returns."""
        first = self._points(np.arange(1))
        return self._as_given(first, first).dtype

    def _as_given(self, U: Any, V: Any) -> Floats:
        try:
            block = self._function(U, V)
        except (TypeError, AttributeError):
            if not (is_table(U) or is_table(V)):
                raise
            # A function written for arrays, such as U @ V.T, also serves lists of numbers.
            block = self._function(*(np.array(W, dtype=np.float64) if is_table(W) else W for W in (U, V)))
        return dense(block)

    def _call(self, U: Any, V: Any) -> Floats:
        block = self._as_given(U, V).astype(np.float64, copy=False)
        if block.shape != (count(U), count(V)):
            raise ValueError(
                f"The kernel function returned shape {block.shape} for blocks of {count(U)} and {count(V)} "
                "points. It must return a matrix with a row for each point of the first, and a column for "
                "each of the second."
            )
        if not np.isfinite(block).all():
            raise ValueError("The kernel function returned NaN or infinity.")
        return block


class MatrixValues(Values):
    """From the Gram matrix itself. A query is its row of values against the points."""

    def __init__(self, K: Any) -> None:
        self.n_points, self._K = K.shape[1], np.ascontiguousarray(K)

    def block(self, rows: Indices, columns: Indices) -> Floats:
        return np.asarray(self._K.take(rows[:, None] * self.n_points + columns), dtype=np.float64)

    def against(self, queries: Matrix) -> Callable[[Indices], Floats]:
        return lambda rows: np.asarray(queries[:, rows].T, dtype=np.float64)
