"""Blocks of kernel values for the array engine: from a user's function, or a precomputed matrix."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from widemargin._arrays import Floats, Indices, Matrix
from widemargin.engines.backend import HOST, Array, Backend, pieces

# On the host, a block is at most this many rows by this many columns: 8 MB.
BLOCK_ROWS = 256
BLOCK_COLUMNS = 4096


def take(X: Any, rows: Indices | slice) -> Any:
    """Some rows of an array, a sparse matrix, a data frame or a list."""
    if isinstance(X, list | tuple):
        return X[rows] if isinstance(rows, slice) else [X[row] for row in rows]
    return X.iloc[rows] if hasattr(X, "iloc") else X[rows]


def count(X: Any) -> int:
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


class Values(ABC):
    """Indices are the host's, and values the backend's. A block is at most ``block_rows × block_columns``."""

    n_points: int
    backend: Backend = HOST
    dtype: Any = np.float64
    block_rows, block_columns = BLOCK_ROWS, BLOCK_COLUMNS

    @abstractmethod
    def block(self, rows: Indices, columns: Indices) -> Array:
        """``K[rows, columns]``."""

    @abstractmethod
    def against(self, queries: Matrix) -> Callable[[Indices], Array]:
        """The function ``rows ↦ k(points[rows], queries)``."""

    def matrix(self, rows: Indices, columns: Indices) -> Array:
        """``K[rows, columns]`` of any size."""
        if 0 < len(rows) <= self.block_rows and 0 < len(columns) <= self.block_columns:
            return self.block(rows, columns)
        out = self.backend.xp.empty((len(rows), len(columns)), dtype=self.dtype)
        for down in pieces(len(rows), self.block_rows):
            for across in pieces(len(columns), self.block_columns):
                out[down, across] = self.block(rows[down], columns[across])
        return out

    def lengths(self) -> Floats | None:
        """``√|k(x, x)|`` on the host, or None if all are 1."""
        parts = (np.arange(part.start, part.stop) for part in pieces(self.n_points, min(self.block_rows, 64)))
        diagonal: Floats = np.concatenate([self.block(part, part).diagonal() for part in parts])
        return np.sqrt(np.abs(diagonal))

    def exact(self) -> "Values":
        """The same in float64."""
        return self


class FunctionValues(Values):
    """From a function of two blocks of points. A `Kernel` is one."""

    def __init__(self, X: Any, function: Callable[[Any, Any], Any]) -> None:
        self.n_points, self._X, self._function = count(X), X, function
        # However few the points, a user's function is never asked for the whole matrix.
        self.block_rows = int(np.clip(self.n_points // 2, 1, BLOCK_ROWS))

    def block(self, rows: Indices, columns: Indices) -> Floats:
        return self._call(take(self._X, rows), take(self._X, columns))

    def against(self, queries: Matrix) -> Callable[[Indices], Floats]:
        return lambda rows: self._call(queries, take(self._X, rows)).T

    def _call(self, U: Any, V: Any) -> Floats:
        # Float32 points would give values too coarse for the solver to trust.
        U, V = (W.astype(np.float64) if getattr(W, "dtype", None) == np.float32 else W for W in (U, V))
        block = self._function(U, V)
        block = np.asarray(block.toarray() if sparse.issparse(block) else block, dtype=np.float64)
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
