"""Copies of points that live in another process, kept so that each travels once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from widemargin._arrays import Indices, Matrix


class _Growing:
    """An array to append to in constant time."""

    def __init__(self, first: NDArray[Any]) -> None:
        self._buffer = self.values = np.ascontiguousarray(first)

    def append(self, more: NDArray[Any]) -> None:
        used, size = len(self.values), len(self.values) + len(more)
        if size > len(self._buffer):
            self._buffer = np.empty((2 * size, *more.shape[1:]), self.values.dtype)
            self._buffer[:used] = self.values
        self._buffer[used:size] = more
        self.values = self._buffer[:size]


class RemoteRows:
    """A table of rows, in the order of their arrival."""

    def __init__(self) -> None:
        self.table: Matrix = None
        self._points = self._order = np.empty(0, dtype=np.int64)
        self._parts: list[_Growing] = []

    def __len__(self) -> int:
        return len(self._points)

    @property
    def nbytes(self) -> int:
        return sum(part.values.nbytes for part in self._parts)

    def rows_of(self, points: Indices) -> Indices:
        """Where each point is in the table, or −1."""
        if not len(self):
            return np.full(len(points), -1)
        rows = self._order[np.searchsorted(self._points, points, sorter=self._order).clip(max=len(self) - 1)]
        return np.where(self._points[rows] == points, rows, -1)

    def has(self, points: Indices) -> bool:
        return len(points) <= len(self) and bool((self.rows_of(points) >= 0).all())

    def admit(self, points: Indices, X: Matrix) -> None:
        """Add the rows ``X`` of points that are not here yet."""
        if not len(points):
            return
        arrays = [X]
        if sparse.issparse(X):
            stored = self.table.nnz if len(self) else 0
            starts = X.indptr[bool(len(self)) :].astype(np.int64) + stored
            arrays = [X.data, X.indices.astype(np.int64), starts]
        for part, more in zip(self._parts, arrays, strict=False):
            part.append(more)
        self._parts = self._parts or [_Growing(first) for first in arrays]
        self._points = np.concatenate([self._points, points])
        self._order = np.argsort(self._points, kind="stable")
        values = tuple(part.values for part in self._parts)
        self.table = sparse.csr_array(values, (len(self), X.shape[1])) if sparse.issparse(X) else values[0]
