"""The array engine's cache. As in the native one, a row is a point's kernel values against one block."""

from collections.abc import Iterator

import numpy as np

from widemargin._arrays import Floats, Indices, pieces
from widemargin.engines.array.values import FunctionValues


class RowCache:
    """Up to ``capacity`` rows against ``columns``. The least recently used are given up first."""

    def __init__(self, values: FunctionValues, columns: Indices, capacity: int) -> None:
        self._values, self._columns = values, columns
        self._rows = np.empty((capacity, len(columns)))
        self._points, self._used = np.empty((2, capacity), dtype=np.int64)
        self._filled = self._clock = 0

    def rows(self, points: Indices) -> Iterator[tuple[Indices, Floats]]:
        """For distinct points, piece by piece: some positions among them, and those points' rows."""
        self._clock += 1
        _, found, slots = np.intersect1d(
            points, self._points[: self._filled], assume_unique=True, return_indices=True
        )
        self._used[slots] = self._clock
        step = max(1, self._values.block_rows * self._values.block_columns // len(self._columns))
        for piece in pieces(len(found), step):
            yield found[piece], self._rows[slots[piece]]
        missing = np.delete(np.arange(len(points)), found)
        vacant = self._vacant(len(missing))
        for piece in pieces(len(missing), step):
            new, slots = points[missing[piece]], vacant[piece]
            rows = self._values.matrix(new, self._columns)
            if len(slots):
                self._rows[slots] = rows[: len(slots)]
                self._points[slots], self._used[slots] = new[: len(slots)], self._clock
                self._filled = max(self._filled, int(slots.max()) + 1)
            yield missing[piece], rows

    def _vacant(self, wanted: int) -> Indices:
        """Unused slots, then those least recently used. A row that this call has read is never given up."""
        unused = np.arange(self._filled, min(self._filled + wanted, len(self._points)))
        if len(unused) == wanted:
            return unused
        old = np.flatnonzero(self._used[: self._filled] < self._clock)
        return np.concatenate([unused, old[np.argsort(self._used[old], kind="stable")]])[:wanted]
