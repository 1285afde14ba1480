"""The engine in NumPy, in float64. It serves a function whose matrix outgrows the cache, and is the native
engine's reference.

No loop is over QPs, so a round's array operations grow with the classes, not with their pairs.
"""

from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices, Matrix, pieces, sparse
from widemargin.engines.array.values import BLOCK_VALUES, FunctionValues, count, take
from widemargin.engines.base import DualState, Engine, Measures, Selection, WorkingSets
from widemargin.engines.optimality import Candidates, measures_of, select_among
from widemargin.engines.qps import Blocks, QPBatch
from widemargin.engines.strategy import GRAM_MEMORY_SHARE, most_variables
from widemargin.engines.subproblems import HostSolver
from widemargin.native.deadline import check_deadline

# A dense product is about this many times faster for each multiplication than a sparse one.
_DENSE_SPEEDUP = 16


class RowCache:
    """Up to ``capacity`` kernel rows against one block. The least recently used are given up first."""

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


def _fastest_form(weights: Matrix) -> Matrix:
    """A sparse matrix, as it multiplies kernel values soonest: dense, or CSR."""
    full = weights.shape[0] * weights.shape[1] <= _DENSE_SPEEDUP * weights.nnz
    return weights.toarray() if full or not weights.nnz else sparse.csr_array(weights)


class ArrayEngine(Engine):
    def __init__(self, values: FunctionValues, memory: int) -> None:
        self.n_points, self.values, self.memory = values.n_points, values, memory
        # The Gram matrix is copied once, for the inner solver.
        self.most_variables = most_variables(memory, 16)
        self.room = memory * (1 - GRAM_MEMORY_SHARE) / 8
        self._blocks: Blocks | None = None
        self._caches: dict[int, RowCache] = {}

    def check_function(self) -> None:
        self.values.check_function()

    @cached_property
    def lengths(self) -> Floats | None:
        return self.values.lengths()

    @property
    def given_type(self) -> Any:
        return self.values.given_type

    def gram(self, points: Indices) -> Floats:
        return self.values.matrix(points, points)

    def product(
        self, columns: Indices, coefficients: Matrix, rows: Indices | None = None, exact: bool = False
    ) -> Floats:
        chosen = np.arange(self.n_points) if rows is None else rows
        combine = self._combination(columns, coefficients, self.values.block_rows)
        return combine(len(chosen), lambda across: partial(self.values.block, columns=chosen[across]))

    def expansion(self, coefficients: Matrix) -> Callable[[Matrix], Floats]:
        values, n = self.values, self.n_points
        in_blocks_of = cache(partial(self._combination, np.arange(n), coefficients))

        def evaluate(X: Matrix) -> Floats:
            # A few queries take one call of the function, whose fixed cost may be most of the work.
            few = count(X) < n and count(X) * n <= BLOCK_VALUES
            combine = in_blocks_of(n if few else values.block_rows)
            return combine(count(X), lambda across: values.against(take(X, across)))

        return evaluate

    def _combination(self, points: Indices, coefficients: Matrix, step: int) -> Callable[..., Floats]:
        """The function that sums these points' kernel rows, given their length and each piece's source."""
        values, weights = self.values, sparse.csc_array(coefficients, dtype=np.float64)
        terms = [(points[down], _fastest_form(weights[:, down])) for down in pieces(len(points), step)]

        def combine(size: int, source: Callable[[slice], Callable[[Indices], Floats]]) -> Floats:
            out = np.zeros((weights.shape[0], size))
            for across in pieces(size, values.block_columns):
                rows_of = source(across)
                for rows, part in terms:
                    check_deadline()
                    out[:, across] += part @ rows_of(rows)
            return out

        return combine

    def open(self, qps: QPBatch, beta: Floats, gradient: Floats) -> DualState:
        return ArrayState(self, qps, beta, gradient)

    def cache(self, blocks: Blocks, block: int) -> RowCache:
        """Every block may keep the same number of rows."""
        if self._blocks is not blocks:
            self._blocks, self._caches = blocks, {}
        if block not in self._caches:
            columns = blocks.points[blocks.offsets[block] : blocks.offsets[block + 1]]
            capacity = int(min(self.room // len(blocks.points), self.n_points))
            self._caches[block] = RowCache(self.values, columns, capacity)
        return self._caches[block]


class ArrayState(DualState):
    levels = 0

    def __init__(self, engine: ArrayEngine, qps: QPBatch, beta: Floats, gradient: Floats) -> None:
        self._engine, self._qps, self.beta, self._gradient = engine, qps, beta, gradient
        memory = engine.memory * GRAM_MEMORY_SHARE / 2
        self._solve = HostSolver(qps, beta, engine.values.matrix, memory, float32=False)

    def _candidates(self, which: Indices) -> Candidates:
        sets = WorkingSets.whole(self._qps.segments, which)
        return sets.variables, self._gradient[sets.variables], np.arange(len(which)).repeat(sets.sizes)

    def select(self, which: Indices, bound: Indices, free: Indices) -> Selection:
        return select_among(self._qps, self.beta, which, self._candidates(which), bound, free)[0]

    def solve(
        self, sets: WorkingSets, tolerance: Floats, steps: Indices, seconds: float
    ) -> tuple[Floats, Indices]:
        return self._solve(sets, self._gradient[sets.variables], tolerance, steps, seconds)

    def move(self, sets: WorkingSets, beta: Floats) -> Floats:
        moved = np.flatnonzero(beta != self.beta[sets.variables])
        if not len(moved):
            return np.zeros(len(sets.which))
        variables, owner = sets.variables[moved], np.searchsorted(sets.offsets, moved, side="right") - 1
        step, before = beta[moved] - self.beta[variables], self._gradient[variables]
        self.beta[variables] = beta[moved]
        if self._qps.diagonal is not None:
            self._gradient[variables] += self._qps.diagonal[variables] * step
        points, columns = np.unique(self._qps.segments.points[variables], return_inverse=True)
        steps = sparse.csr_array((step, (owner, columns)), (len(sets.which), len(points)))
        self._add_rows(sets.which, points, steps)
        # A quadratic changes by the step times the mean of the gradients at its ends.
        return sets.at(moved).total(step * (before + self._gradient[variables]) / 2)

    def _add_rows(self, which: Indices, points: Indices, steps: Matrix) -> None:
        """QP ``which[k]`` gets ``steps[k] @ K[points, ·]``. A block's rows serve all its QPs."""
        segments = self._qps.segments
        members = segments.members[which]
        widths = np.diff(segments.blocks.offsets)[members]
        starts = segments.offsets[which, None] + widths.cumsum(axis=1) - widths
        uses = np.flatnonzero((widths > 0) & (np.diff(steps.indptr) > 0)[:, None])
        uses = uses[np.argsort(members.flat[uses], kind="stable")]
        blocks, firsts = np.unique(members.flat[uses], return_index=True)
        for block, use in zip(blocks.tolist(), np.split(uses, firsts[1:]), strict=True):
            weights, width = steps[use // members.shape[1]].tocsc(), int(widths.flat[use[0]])
            needed, total = np.flatnonzero(np.diff(weights.indptr)), np.zeros((len(use), width))
            for positions, rows in self._engine.cache(segments.blocks, block).rows(points[needed]):
                check_deadline()
                total += _fastest_form(weights[:, needed[positions]]) @ rows
            self._gradient[starts.flat[use][:, None] + np.arange(width)] += total

    def measure(self, which: Indices, multipliers: Floats, caps: Floats) -> Measures:
        return Measures(*measures_of(self._qps, self.beta, self._candidates(which), multipliers, caps))

    def gradient(self) -> Floats:
        return self._gradient

    def room(self) -> float:
        return float(self._engine.room)
