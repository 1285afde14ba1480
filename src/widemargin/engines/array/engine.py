"""The engine in NumPy or CuPy. It serves kernels without a formula, and is the native engine's reference.

Points, kernel rows and the gradient belong to the backend. Indices, coefficients and working sets are on the
host. No loop is over QPs, so a round's array operations grow with the classes, not with their pairs.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from widemargin._arrays import Floats, Indices, Matrix
from widemargin.engines.array.cache import RowCache
from widemargin.engines.array.values import Values, count, take
from widemargin.engines.backend import Array, pieces
from widemargin.engines.base import (
    GRAM_SHARE,
    DualState,
    Engine,
    Measures,
    Selection,
    WorkingSets,
    most_variables,
)
from widemargin.engines.measures import measures_of
from widemargin.engines.qps import Blocks, QPBatch, offsets_of
from widemargin.engines.selection import selection_of, steepest
from widemargin.engines.subproblems import HostSolver, Subproblems
from widemargin.native.deadline import check_deadline

Solver = Callable[[Subproblems, float], tuple[Floats, Indices]]


class ArrayEngine(Engine):
    def __init__(self, values: Values, budget: int) -> None:
        self.n_points, self.backend, self._budget = values.n_points, values.backend, budget
        # The Gram matrix is copied once, for the inner solver.
        self.most_variables = most_variables(budget, 16)
        self._use(values)

    def _use(self, values: Values) -> None:
        self._values, self.float32 = values, values.dtype == np.float32
        self.room = self._budget * (1 - GRAM_SHARE) / np.dtype(values.dtype).itemsize
        self._blocks: Blocks | None = None
        self._caches: dict[int, RowCache] = {}
        self.__dict__.pop("lengths", None)

    @cached_property
    def lengths(self) -> Floats | None:
        return self._values.lengths()

    def block(self, rows: Indices, columns: Indices) -> Any:
        """``K[rows, columns]`` on the host, in the precision in use."""
        return self.backend.to_host(self._values.matrix(rows, columns))

    def gram(self, points: Indices) -> Floats:
        return np.asarray(self.block(points, points), dtype=np.float64)

    def product(
        self, columns: Indices, coefficients: Matrix, rows: Indices | None = None, exact: bool = False
    ) -> Floats:
        values = self._values.exact() if exact else self._values
        chosen = np.arange(self.n_points) if rows is None else rows
        combine = self._combination(columns, coefficients)
        return combine(len(chosen), lambda across: partial(values.block, columns=chosen[across]))

    def expansion(self, coefficients: Matrix) -> Callable[[Matrix], Floats]:
        values, combine = self._values, self._combination(np.arange(self.n_points), coefficients)
        return lambda X: combine(count(X), lambda across: values.against(take(X, across)))

    def _combination(self, points: Indices, coefficients: Matrix) -> Callable[..., Floats]:
        """The function that sums these points' kernel rows, given their length and each piece's source."""
        backend, values, weights = (
            self.backend,
            self._values,
            sparse.csc_array(coefficients, dtype=np.float64),
        )
        terms = [
            (points[down], backend.weights(weights[:, down]))
            for down in pieces(len(points), values.block_rows)
        ]

        def combine(size: int, source: Callable[[slice], Callable[[Indices], Array]]) -> Floats:
            out = backend.xp.zeros((weights.shape[0], size))
            for across in pieces(size, values.block_columns):
                rows_of = source(across)
                for rows, part in terms:
                    check_deadline()
                    out[:, across] += part @ rows_of(rows).astype(np.float64, copy=False)
            return backend.to_host(out)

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
            self._caches[block] = RowCache(self._values, columns, capacity)
        return self._caches[block]

    def solver(self) -> Solver:
        """The inner solver for a new dual state."""
        solve = HostSolver(self._budget * GRAM_SHARE / 2, self.float32)
        return lambda problems, seconds: solve(problems, self.block, seconds)


class ArrayState(DualState):
    levels = 0

    def __init__(self, engine: ArrayEngine, qps: QPBatch, beta: Floats, gradient: Floats) -> None:
        self._engine, self._qps, self.beta, self._solve = engine, qps, beta, engine.solver()
        xp = self._xp = engine.backend.xp
        self._to_host = engine.backend.to_host
        self._beta, self._gradient = xp.asarray(beta), xp.asarray(gradient)
        # The QPs again, with the backend's arrays.
        self._data = replace(qps, **{name: xp.asarray(a) for name, a in qps.arrays().items()})

    def _variables(self, which: Indices) -> tuple[Array, Array]:
        """Every variable of these QPs, and its QP's position among them."""
        xp, segments = self._xp, self._qps.segments
        offsets = offsets_of(segments.sizes[which])
        places = xp.arange(int(offsets[-1]))
        owner = xp.searchsorted(xp.asarray(offsets[1:]), places, side="right")
        return places + xp.asarray(segments.offsets[which] - offsets[:-1])[owner], owner

    def select(self, which: Indices, bound: Indices, free: Indices) -> Selection:
        variables, owner = self._variables(which)
        candidates = variables, self._gradient[variables], owner
        chosen = steepest(self._data, self._beta, candidates, bound, free, self._xp)
        variables, gradient, owner = (self._to_host(part[chosen]) for part in candidates)
        sets = WorkingSets(which, np.searchsorted(owner, np.arange(len(which) + 1)), variables)
        return selection_of(self._qps, self.beta, sets, gradient)

    def solve(
        self, sets: WorkingSets, tolerance: Floats, steps: Indices, seconds: float
    ) -> tuple[Floats, Indices]:
        gradient = self._to_host(self._gradient[self._xp.asarray(sets.variables)])
        return self._solve(Subproblems.of(self._qps, self.beta, sets, gradient, tolerance, steps), seconds)

    def move(self, sets: WorkingSets, beta: Floats) -> Floats:
        xp, moved = self._xp, np.flatnonzero(beta != self.beta[sets.variables])
        if not len(moved):
            return np.zeros(len(sets.which))
        variables, owner = sets.variables[moved], np.searchsorted(sets.offsets, moved, side="right") - 1
        step, at = beta[moved] - self.beta[variables], xp.asarray(variables)
        before = self._gradient[at]
        self.beta[variables], self._beta[at] = beta[moved], xp.asarray(beta[moved])
        if self._data.diagonal is not None:
            self._gradient[at] += self._data.diagonal[at] * xp.asarray(step)
        points, columns = np.unique(self._qps.segments.points[variables], return_inverse=True)
        self._add_rows(
            sets.which, points, sparse.csr_array((step, (owner, columns)), (len(sets.which), len(points)))
        )
        # A quadratic changes by the step times the mean of the gradients at its ends.
        return sets.at(moved).total(step * self._to_host(before + self._gradient[at]) / 2)

    def _add_rows(self, which: Indices, points: Indices, steps: Matrix) -> None:
        """QP ``which[k]`` gets ``steps[k] @ K[points, ·]``. A block's rows serve all its QPs."""
        xp, segments = self._xp, self._qps.segments
        members = segments.members[which]
        widths = np.diff(segments.blocks.offsets)[members]
        starts = segments.offsets[which, None] + widths.cumsum(axis=1) - widths
        uses = np.flatnonzero((widths > 0) & (np.diff(steps.indptr) > 0)[:, None])
        uses = uses[np.argsort(members.flat[uses], kind="stable")]
        blocks, firsts = np.unique(members.flat[uses], return_index=True)
        for block, use in zip(blocks.tolist(), np.split(uses, firsts[1:]), strict=True):
            weights, width = steps[use // members.shape[1]].tocsc(), int(widths.flat[use[0]])
            needed, total = np.flatnonzero(np.diff(weights.indptr)), xp.zeros((len(use), width))
            for positions, rows in self._engine.cache(segments.blocks, block).rows(points[needed]):
                check_deadline()
                part = self._engine.backend.weights(weights[:, needed[positions]])
                total += part @ rows.astype(np.float64, copy=False)
            self._gradient[xp.asarray(starts.flat[use])[:, None] + xp.arange(width)] += total

    def measure(self, which: Indices, multipliers: Floats, caps: Floats) -> Measures:
        variables, owner = self._variables(which)
        chosen = variables, self._gradient[variables], owner
        return Measures(
            *self._to_host(measures_of(self._data, self._beta, chosen, multipliers, caps, self._xp))
        )

    def gradient(self) -> Floats:
        return self._to_host(self._gradient)

    def room(self) -> float:
        return float(self._engine.room)
