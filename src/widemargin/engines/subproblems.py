"""The native inner solver on Gram matrices that Python makes, for engines without their own."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widemargin import native
from widemargin._arrays import Floats, Indices, pieces
from widemargin.engines.base import WorkingSets
from widemargin.engines.qps import QPBatch

# A smaller Gram matrix is computed afresh, since keeping it up to date costs as much.
_FEWEST_POINTS_TO_KEEP_GRAM = 128
# Variables that leave a working set often come back, so its table keeps them until it has grown by this much.
_MOST_TABLE_GROWTH = 2.5
# New rows come this many at a time, so that they are mirrored while they are in the processor's cache.
_ROWS_MIRRORED_AT_ONCE = 192

# (rows, columns) ↦ K[rows, columns], as a NumPy array.
Block = Callable[[Indices, Indices], NDArray[Any]]


class _GramTable:
    """Kernel values among the variables lately in one QP's working sets. Most of them come back."""

    def __init__(self, dtype: Any) -> None:
        self.K = np.empty((0, 0), dtype)
        self._variables = self._points = np.empty(0, dtype=np.int64)

    def slots(self, variables: Indices, points: Indices, block: Block, most: int) -> Indices:
        """Each variable's row and column, after adding those that are new. At most ``most`` are kept."""
        _, stayed, was = np.intersect1d(variables, self._variables, assume_unique=True, return_indices=True)
        new, most = np.delete(np.arange(len(variables)), stayed), max(most, len(variables))
        if len(self._variables) + len(new) > min(_MOST_TABLE_GROWTH * len(variables), most):
            self._variables, self._points = self._variables[was], self._points[was]
            self.K[: len(was), : len(was)], was = self.K[was].take(was, axis=1), np.arange(len(was))
        first, end = len(self._variables), len(self._variables) + len(new)
        if end > len(self.K):
            kept, self.K = self.K[:first, :first], np.empty((min(2 * end, most),) * 2, self.K.dtype)
            self.K[:first, :first] = kept
        self._variables = np.r_[self._variables, variables[new]]
        self._points = np.r_[self._points, points[new]]
        for part in pieces(len(new), _ROWS_MIRRORED_AT_ONCE):
            start, stop = first + part.start, first + part.stop
            self.K[start:stop, :stop] = block(self._points[start:stop], self._points[:stop])
            self.K[:start, start:stop] = self.K[start:stop, :start].T
        slots = np.empty(len(variables), dtype=np.int64)
        slots[stayed], slots[new] = was, np.arange(first, end)
        return slots


class HostSolver:
    """Solves a dual state's working sets one by one, and keeps Gram matrices in about ``memory`` bytes."""

    def __init__(self, qps: QPBatch, beta: Floats, block: Block, memory: float, float32: bool) -> None:
        self._qps, self._beta, self._block = qps, beta, block
        self._memory, self._dtype = memory, np.dtype(np.float32 if float32 else np.float64)
        self._solve = native.core().solve_given32 if float32 else native.core().solve_given64
        self._tables: dict[int, _GramTable] = {}
        self._buffer = np.empty(0, self._dtype)

    def __call__(
        self, sets: WorkingSets, gradient: Floats, tolerance: Floats, steps: Indices, seconds: float
    ) -> tuple[Floats, Indices]:
        """As `DualState.solve`, given the gradient of the sets' variables."""
        qps, deadline = self._qps, time.perf_counter() + seconds
        beta, taken = self._beta[sets.variables], np.zeros(len(sets.which), dtype=np.int64)
        self._tables = {key: self._tables[key] for key in sets.which.tolist() if key in self._tables}
        for k in np.flatnonzero((steps > 0) & (sets.sizes > 0)).tolist():
            part = sets.part(k)
            variables = sets.variables[part]
            group, signs = qps.sums_at(variables)
            taken[k] = self._solve(
                self._gram(int(sets.which[k]), variables),
                beta=beta[part],
                gradient=gradient[part],
                lower=qps.lower[variables],
                upper=qps.upper[variables],
                diagonal=qps.diagonal_at(variables),
                group=group,
                signs=signs,
                sums=qps.sums,
                tolerance=tolerance[k],
                most_steps=int(steps[k]),
                seconds=deadline - time.perf_counter(),
            )
            if time.perf_counter() > deadline:
                break
        return beta, taken

    def _gram(self, qp: int, variables: Indices) -> NDArray[Any]:
        points, block = self._qps.segments.points[variables], self._block
        table = self._tables.pop(qp, None) or _GramTable(self._dtype)
        if len(points) >= _FEWEST_POINTS_TO_KEEP_GRAM:
            room = self._memory - sum(other.K.nbytes for other in self._tables.values())
            if len(points) <= (most := math.isqrt(max(int(room), 0) // self._dtype.itemsize)):
                slots, self._tables[qp] = table.slots(variables, points, block, most), table
                return self._gather(table.K, slots)
        return np.ascontiguousarray(block(points, points), dtype=self._dtype)

    def _gather(self, K: NDArray[Any], slots: Indices) -> NDArray[Any]:
        size = len(slots)
        if len(self._buffer) < size * size:
            self._buffer = np.empty(2 * size * size, self._dtype)
        out, width = self._buffer[: size * size].reshape(size, size), slots.max() + 1
        for part in pieces(size, 32):
            K[slots[part], :width].take(slots, axis=1, out=out[part], mode="clip")
        return out
