"""The GPU's kernel cache, and sums of its rows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from widemargin._arrays import Flags, Floats, Indices, pieces
from widemargin.engines.cuda.device import Device, DeviceArray
from widemargin.engines.cuda.values import DeviceValues

_THREADS_PER_BLOCK = 128


class Targets(NamedTuple):
    """Where sums of kernel rows go: function ``f`` has ``sizes[f]`` entries of ``out`` from ``starts[f]``."""

    out: DeviceArray
    starts: Indices
    sizes: Indices
    columns: DeviceArray = None  # each entry's column in a row, if that is not its place in its function


def add_rows(
    device: Device, rows: DeviceArray, offsets: Indices, slots: Indices, weights: Floats, to: Targets
) -> None:
    """Function ``f`` gets ``Σ weights[m] × rows[slots[m]]`` over its terms ``m``, from ``offsets[f]``."""
    terms = [np.asarray(part, np.int64) for part in (offsets, slots)]
    tiles = -(-int(to.sizes.max()) // _THREADS_PER_BLOCK)
    source, target = (rows, rows.shape[1], *terms, weights), (to.starts, to.sizes, to.columns)
    arguments = *source, *target, _THREADS_PER_BLOCK, tiles, to.out
    device.launch("add_rows", rows.dtype, len(to.sizes) * tiles, _THREADS_PER_BLOCK, *arguments)


class KernelCache:
    """Points' kernel rows against ``columns``, in about ``memory`` bytes.

    The rows form a ring, in which the newest replace the oldest. New rows are then side by side, and a matrix
    product writes them in place.
    """

    def __init__(self, values: DeviceValues, columns: Indices, memory: float) -> None:
        self._values, self._columns = values, values.take(columns)
        capacity = int(np.clip(memory // (len(columns) * values.dtype.itemsize), 1, len(columns)))
        self.rows = values.device.xp.empty((capacity, len(columns)), values.dtype)
        self.holds_all = capacity == len(columns)
        self.column_of = np.zeros(values.n_points, dtype=np.int32)
        self.column_of[columns] = np.arange(len(columns))
        # The last entry takes the writes for slots that hold no point yet.
        self._slot_of, self._point_in = np.full(values.n_points + 1, -1), np.full(capacity, -1)
        self._next = 0

    def fetch(self, points: Indices) -> Iterator[tuple[Flags, Indices]]:
        """In turns: which of the points have rows now, and their slots. Each turn may evict the last's."""
        slots = self._slot_of[points]
        waiting = slots < 0
        if not waiting.all():
            yield ~waiting, slots[~waiting]
        missing = self._distinct(points[waiting])
        for part in pieces(len(missing), len(self.rows)):
            self._compute(missing[part])
            slots = self._slot_of[points]
            ready = waiting & (slots >= 0)
            waiting &= ~ready
            yield ready, slots[ready]

    def slots(self, points: Indices) -> Indices:
        """Each point's slot, in a cache that holds all."""
        self._compute(self._distinct(points[self._slot_of[points] < 0]))
        return np.asarray(self._slot_of[points])

    def _distinct(self, points: Indices) -> Indices:
        return np.flatnonzero(np.bincount(points))

    def _compute(self, points: Indices) -> None:
        while len(points):
            slots = slice(self._next, min(self._next + len(points), len(self.rows)))
            new, points = np.split(points, [slots.stop - slots.start])
            self._values.fill(new, self._columns, self.rows[slots])
            self._slot_of[self._point_in[slots]] = -1
            self._slot_of[new], self._point_in[slots] = np.arange(slots.start, slots.stop), new
            self._next = slots.stop % len(self.rows)
