"""Working sets as small QPs of their own, and the native inner solver for engines that have none."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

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


class Variables(NamedTuple):
    """Named as the core's ``solve_given`` names its arguments."""

    beta: Floats
    gradient: Floats
    lower: Floats
    upper: Floats
    diagonal: Floats
    group: NDArray[np.int8]
    signs: NDArray[np.int8]


@dataclass(frozen=True, eq=False)
class Subproblems:
    """The arguments of `DualState.solve`, with all that it needs to know of each variable."""

    sets: WorkingSets
    points: Indices
    variables: Variables
    sums: int
    tolerance: Floats
    steps: Indices

    @staticmethod
    def of(
        qps: QPBatch,
        beta: Floats,
        sets: WorkingSets,
        gradient: Floats,
        tolerance: Floats,
        steps: Indices,
    ) -> "Subproblems":
        ids = sets.variables
        variables = Variables(
            beta[ids],
            gradient,
            qps.lower[ids],
            qps.upper[ids],
            np.zeros(len(ids)) if qps.diagonal is None else qps.diagonal[ids],
            np.zeros(len(ids), np.int8) if qps.group is None else qps.group[ids],
            np.ones(len(ids), np.int8) if qps.signs is None else qps.signs[ids],
        )
        return Subproblems(sets, qps.segments.points[ids], variables, qps.sums, tolerance, steps)

    @property
    def wanted(self) -> Indices:
        """The sets that have something to do."""
        return np.flatnonzero((self.steps > 0) & (self.sets.sizes > 0))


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
        self._variables, self._points = (
            np.r_[self._variables, variables[new]],
            np.r_[self._points, points[new]],
        )
        for part in pieces(len(new), _ROWS_MIRRORED_AT_ONCE):
            start, stop = first + part.start, first + part.stop
            self.K[start:stop, :stop] = block(self._points[start:stop], self._points[:stop])
            self.K[:start, start:stop] = self.K[start:stop, :start].T
        slots = np.empty(len(variables), dtype=np.int64)
        slots[stayed], slots[new] = was, np.arange(first, end)
        return slots


class HostSolver:
    """Solves a dual state's working sets one by one, and keeps Gram matrices in about ``memory`` bytes."""

    def __init__(self, memory: float, float32: bool) -> None:
        self._memory, self._dtype = memory, np.dtype(np.float32 if float32 else np.float64)
        self._solve = native.core().solve_given32 if float32 else native.core().solve_given64
        self._tables: dict[int, _GramTable] = {}
        self._buffer = np.empty(0, self._dtype)

    def __call__(self, problems: Subproblems, block: Block, seconds: float) -> tuple[Floats, Indices]:
        sets, deadline = problems.sets, time.perf_counter() + seconds
        beta, taken = problems.variables.beta.copy(), np.zeros(len(sets.which), dtype=np.int64)
        self._tables = {key: self._tables[key] for key in sets.which.tolist() if key in self._tables}
        for k in problems.wanted:
            part = sets.part(k)
            K = self._gram(int(sets.which[k]), sets.variables[part], problems.points[part], block)
            arrays = {
                name: values[part]
                for name, values in problems.variables._replace(beta=beta)._asdict().items()
            }
            taken[k] = self._solve(
                K,
                **arrays,
                sums=problems.sums,
                tolerance=problems.tolerance[k],
                most_steps=int(problems.steps[k]),
                seconds=deadline - time.perf_counter(),
            )
            if time.perf_counter() > deadline:
                break
        return beta, taken

    def _gram(self, qp: int, variables: Indices, points: Indices, block: Block) -> NDArray[Any]:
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
