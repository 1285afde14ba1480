"""The engine on a Dask cluster. It solves the same QPs as the others, so it finds the same optimum.

Each worker keeps the gradient and the cache for its own rows. In a round, the workers offer their
steepest variables, the client fetches the rows that are new to it and solves the working set, and the workers
get the changes. The client holds a few numbers for each variable, among them the coefficients: a lost
worker's state follows from those.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np
from scipy import sparse

from widemargin._arrays import Floats, Indices, Matrix, pieces
from widemargin.engines.base import DualState, Engine, Measures, Selection, WorkingSets
from widemargin.engines.cpu.layouts import integer_layout, native_points, real_layout, sample_rows
from widemargin.engines.dask.cluster import ShardedPoints
from widemargin.engines.dask.remote_rows import RemoteRows
from widemargin.engines.dask.shard import REMOTE_ROWS_MEMORY_SHARE, Arrivals, Moves, Recipe
from widemargin.engines.optimality import select_among
from widemargin.engines.qps import Blocks, QPBatch, Segments
from widemargin.engines.strategy import most_variables
from widemargin.kernels.functions import Kernel, Linear
from widemargin.native import resources
from widemargin.native.deadline import check_deadline

_T = TypeVar("_T")
# Rows travel in pieces, so that no message takes much of a worker's memory.
_ROWS_PER_MESSAGE = 16384


class ShardedEngine(Engine):
    def __init__(
        self,
        points: ShardedPoints,
        kernel: Kernel,
        cache_size: float | str,
        n_jobs: int | None,
        tol: float,
        may_shift: bool,
    ) -> None:
        self.points, self.n_points = points, points.shape[0]
        # A local cluster sets OMP_NUM_THREADS=1 in the client too, though the workers wait while it solves.
        self.threads = resources.thread_count(-1 if n_jobs is None else n_jobs)
        self._options, self.memory = (cache_size, n_jobs), resources.cache_bytes(cache_size)
        self._recipe, self._tol = self._choose_recipe(kernel, tol, may_shift), tol
        self.origin = self._recipe.layouts[0].centre if isinstance(kernel, Linear) else None
        self._keys, self._blocks = count(), (-1, Blocks.single(np.empty(0, dtype=np.int64)))
        self._states: WeakValueDictionary[int, ShardedState] = WeakValueDictionary()
        self._deal = self.starts = self._generation = 0
        try:
            self.run(lambda: None)
        except BaseException:
            self.close()
            raise

    def _choose_recipe(self, kernel: Kernel, tol: float, may_shift: bool) -> Recipe:
        sample, linear = self.points[sample_rows(self.n_points)], isinstance(kernel, Linear)
        real = real_layout(sample, kernel, may_shift)
        integers = tol > 0 and kernel._of_dots and not linear
        exact = integer_layout(sample, native_points(sample), real, 1) if integers else None
        if exact and all(self.points.surviving(lambda: self.points.ask("fits", exact))):
            return Recipe(kernel, (real, exact), tol)
        return Recipe(kernel, (real, real), tol)

    def run(self, step: Callable[[], _T]) -> _T:
        """Run a step, and again after restarting the shards if a worker is lost."""

        def attempt() -> _T:
            check_deadline()
            if self._deal != self.points.deals:
                self._start()
            return step()

        return self.points.surviving(attempt)

    def _start(self) -> None:
        traits = self.points.ask("start", self._recipe, *self._options)
        if self._recipe.tol > 0 and not all(shard.float32 for shard in traits):
            self._recipe = replace(self._recipe, tol=0.0)
            traits = self.points.ask("start", self._recipe, *self._options)
        self.float32, self.rounding = self._recipe.tol > 0, max(shard.rounding for shard in traits)
        self.costs = max(shard.costs for shard in traits)
        self.through_weights = all(shard.through_weights for shard in traits)
        lengths = [shard.lengths for shard in traits]
        self._lengths = None if lengths[0] is None else np.concatenate(lengths)
        self.most_variables = most_variables(self.memory, 4 if self.float32 else 8)
        self._remote_room = REMOTE_ROWS_MEMORY_SHARE * min(self.memory, *(shard.memory for shard in traits))
        self._forget_remote_rows()
        self._deal, self.starts = self.points.deals, self.starts + 1

    def refine(self) -> None:
        self._recipe, self._deal = replace(self._recipe, tol=0.0), 0
        self.run(lambda: None)

    def set_kernel(self, kernel: Any) -> None:
        self._recipe, self._deal = replace(self._recipe, kernel=kernel, tol=self._tol), 0
        self.run(lambda: None)

    def close(self) -> None:
        self._deal = 0
        self.points.release()

    # Rows on their way between shards

    def _forget_remote_rows(self) -> None:
        self._remote_rows, self._sent = RemoteRows(), np.zeros(0, dtype=bool)
        self._generation += 1
        self._local_engine: Engine | None = None

    def _fetched(self, points: Indices) -> Indices:
        """Where some distinct points are in the client's table of remote rows. Missing ones are fetched."""
        if len(missing := points[self._remote_rows.rows_of(points) < 0]):
            if self._remote_rows.nbytes > self._remote_room:
                self._forget_remote_rows()
                missing = points
            self._remote_rows.admit(missing, self.points.fetch(missing))
            self._sent = np.concatenate([self._sent, np.zeros(len(missing), dtype=bool)])
        return self._remote_rows.rows_of(points)

    def rows(self, points: Indices) -> Matrix:
        """Some points' rows, through the client's table."""
        self.run(lambda: self._fetched(np.unique(points)))
        return self._remote_rows.table[self._remote_rows.rows_of(points)]

    def send(self, method: str, key: int, moves: Moves) -> list[Any]:
        """Ask every shard to apply some moves, and give it the rows for them that it has not seen."""
        points = np.unique(moves.points)
        rows = self._fetched(points)
        points, rows = points[~self._sent[rows]], rows[~self._sent[rows]]

        def arguments(shard: int) -> tuple[Any, ...]:
            own = self.points.held_by(shard, points)
            table = self._remote_rows.table[np.delete(rows, own)]
            return key, moves, Arrivals(self._generation, np.delete(points, own), table)

        answers = self.points.ask_each(method, arguments)
        self._sent[rows] = True
        return answers

    def local_engine(self, points: Indices) -> tuple[Engine, Indices]:
        """The client's own engine, on its table of remote rows, and where these points are in it."""
        distinct = np.unique(points)
        self.run(lambda: self._fetched(distinct))
        if self._local_engine is None or self._local_engine.n_points != len(self._remote_rows):
            # A dual state there lasts for one solve, so cached rows would never be read.
            table = self._remote_rows.table
            self._local_engine = self._recipe.engine(table, self.threads, self.memory, caching=False)
        return self._local_engine, self._remote_rows.rows_of(points)

    # The engine's answers

    def gram(self, points: Indices) -> Floats:
        if not len(points):
            return np.empty((0, 0))
        local_engine, rows = self.local_engine(points)
        return local_engine.gram(rows)

    def product(
        self, columns: Indices, coefficients: Matrix, rows: Indices | None = None, exact: bool = False
    ) -> Floats:
        """The smaller of ``rows`` and ``columns`` is sent to the shards, unless the client has both."""
        recipe = replace(self._recipe, tol=0.0) if exact else self._recipe
        rows, weights = np.arange(self.n_points) if rows is None else rows, sparse.csc_array(coefficients)
        if len(rows) and len(columns) and self._remote_rows.has(rows) and self._remote_rows.has(columns):
            engine, at = self.local_engine(np.r_[columns, rows])
            return engine.product(at[: len(columns)], weights, at[len(columns) :], exact)
        out = np.zeros((weights.shape[0], len(rows)))
        if len(rows) < len(columns):
            for part in pieces(len(rows), _ROWS_PER_MESSAGE):
                out[:, part] = self._product_to(recipe, columns, weights, self.rows(rows[part]))
            return out
        for part in pieces(len(columns), _ROWS_PER_MESSAGE):
            out += self._product_from(recipe, self.rows(columns[part]), weights[:, part], rows)
        return out

    def _product_to(self, recipe: Recipe, columns: Indices, weights: Matrix, remote_rows: Matrix) -> Floats:
        def arguments(shard: int) -> tuple[Any, ...]:
            own = self.points.held_by(shard, columns)
            return recipe, columns[own], weights[:, own], remote_rows

        return np.asarray(sum(self.run(lambda: self.points.ask_each("product_to", arguments))))

    def _product_from(self, recipe: Recipe, remote_rows: Matrix, weights: Matrix, rows: Indices) -> Floats:
        def arguments(shard: int) -> tuple[Any, ...]:
            return recipe, remote_rows, weights, rows[self.points.held_by(shard, rows)]

        out = np.empty((weights.shape[0], len(rows)))
        for shard, part in enumerate(self.run(lambda: self.points.ask_each("product_from", arguments))):
            out[:, self.points.held_by(shard, rows)] = part
        return out

    def expansion(self, coefficients: Matrix) -> Callable[[Matrix], Floats]:
        points, weights = np.arange(self.n_points), sparse.csc_array(coefficients)
        return lambda X: self._product_to(self._recipe, points, weights, X)

    def open(self, qps: QPBatch, beta: Floats, gradient: Floats) -> DualState:
        key = next(self._keys)
        state = self._states[key] = ShardedState(self, key, qps, beta, gradient)
        return state

    def open_shards(self, key: int, qps: QPBatch, beta: Floats, gradient: Floats) -> float:
        """Give each shard its part of a dual state, and return how many kernel values they can cache."""
        segments, blocks = qps.segments, qps.segments.blocks
        if self._blocks[1] is not blocks:
            self._blocks = self._blocks[0] + 1, blocks
        arrays = qps.arrays() | {"beta": beta, "gradient": gradient}

        def arguments(shard: int) -> tuple[Any, ...]:
            own = self.points.held_by(shard, blocks.points)
            variables = self.points.held_by(shard, segments.points)
            local = self._blocks[0], Blocks(blocks.points[own], np.searchsorted(own, blocks.offsets))
            data = {name: array[variables] for name, array in arrays.items()}
            data |= {"variables": variables, "sums": qps.sums}
            return key, list(self._states), local, segments.members, data

        return float(sum(self.points.ask_each("open", arguments)))


class ShardedState(DualState):
    def __init__(self, engine: ShardedEngine, key: int, qps: QPBatch, beta: Floats, gradient: Floats) -> None:
        self._engine, self._points, self._key, self._qps = engine, engine.points, key, qps
        self.beta, self._opening = beta, (beta.copy(), gradient)
        self._selected: tuple[WorkingSets, Floats] | None = None
        self._start = 0
        self._run(lambda: None)

    def _run(self, step: Callable[[], _T]) -> _T:
        def attempt() -> _T:
            if self._start != self._engine.starts:
                self._restore()
            return step()

        return self._engine.run(attempt)

    def _restore(self) -> None:
        """Open the shards as at first, and move them to the present coefficients."""
        everyone = np.arange(len(self._qps.segments))
        self._room = self._engine.open_shards(self._key, self._qps, *self._opening)
        # The coefficients that the gradients of all variables reflect. They lag in a shrunk QP.
        self._settled, self._shrunk = self._opening[0].copy(), np.zeros(len(everyone), dtype=bool)
        self._settle("move", everyone)
        self._start = self._engine.starts

    def _settle(self, method: str, which: Indices) -> None:
        sets = WorkingSets.whole(self._qps.segments, which)
        variables = sets.variables
        for moves in self._moves(sets, self._settled[variables], self.beta[variables]):
            self._engine.send(method, self._key, moves)
        self._settled[variables] = self.beta[variables]

    def _moves(self, sets: WorkingSets, before: Floats, after: Floats) -> list[Moves]:
        """The variables that change, in parts that each fit a message."""
        moved = np.flatnonzero(before != after)
        points = self._qps.segments.points[sets.variables[moved]]
        distinct, numbers = np.unique(points, return_inverse=True)
        moves = []
        for part in pieces(len(distinct), _ROWS_PER_MESSAGE):
            inside = (part.start <= numbers) & (numbers < part.stop)
            at = moved[inside]
            moves.append(Moves(sets.at(at), points[inside], after[at], after[at] - before[at]))
        return moves

    def _ask(self, method: str, *arguments: Any) -> list[Any]:
        return self._run(lambda: self._points.ask(method, self._key, *arguments))

    def select(self, which: Indices, bound: Indices, free: Indices) -> Selection:
        offers = self._ask("select", which, bound, free)
        sizes, variables, gradient = map(np.concatenate, zip(*offers, strict=True))
        candidates = variables, gradient, (np.arange(len(sizes)) % len(which)).repeat(sizes)
        selection, gradient = select_among(self._qps, self.beta, which, candidates, bound, free)
        self._selected = selection.sets, gradient
        return selection

    def _gradient_at(self, sets: WorkingSets) -> Floats:
        if self._selected:
            known, gradient = self._selected[0].variables, self._selected[1]
            _, _, at = np.intersect1d(sets.variables, known, assume_unique=True, return_indices=True)
            if np.array_equal(known[at], sets.variables):
                return gradient[at]
        gradient = np.empty(len(sets.variables))
        for own, values in self._ask("gradient_at", sets, self._qps.segments.points[sets.variables]):
            gradient[own] = values
        return gradient

    def solve(
        self, sets: WorkingSets, tolerance: Floats, steps: Indices, seconds: float
    ) -> tuple[Floats, Indices]:
        """The client solves the working sets, as QPs of their own."""
        ids, gradient, everyone = sets.variables, self._gradient_at(sets), np.arange(len(sets.which))
        if not len(ids):
            return np.empty(0), np.zeros_like(everyone)
        local_engine, rows = self._engine.local_engine(self._qps.segments.points[ids])
        qps = self._qps.at(Segments.of(Blocks(rows, sets.offsets), everyone[:, None]), ids)
        state = local_engine.open(qps, self.beta[ids], gradient)
        return state.solve(WorkingSets.whole(qps.segments, everyone), tolerance, steps, seconds)

    def move(self, sets: WorkingSets, beta: Floats) -> Floats:
        self._selected, change = None, np.zeros(len(sets.which))
        for moves in self._moves(sets, self.beta[sets.variables], beta):
            change += sum(self._run(lambda: self._engine.send("move", self._key, moves)))  # noqa: B023
            self.beta[moves.sets.variables] = moves.beta
            whole = ~self._shrunk[sets.which].repeat(moves.sets.sizes)
            self._settled[moves.sets.variables[whole]] = moves.beta[whole]
        return change

    def measure(self, which: Indices, multipliers: Floats, caps: Floats) -> Measures:
        return Measures(*np.sum(self._ask("measure", which, multipliers, caps), axis=0))

    def gradient(self) -> Floats:
        gradient = np.empty(len(self.beta))
        for shard, part in enumerate(self._ask("gradient")):
            gradient[self._points.held_by(shard, self._qps.segments.points)] = part
        return gradient

    def room(self) -> float:
        return self._room

    def shrink(self, which: Indices, bound: Indices, sample: Indices) -> None:
        quotas = [-(-quota // self._points.n_shards) for quota in (bound, sample)]
        self._ask("shrink", which, *quotas)
        self._shrunk[which] = True

    def unshrink(self, which: Indices) -> None:
        def step() -> None:
            self._points.ask("unshrink", self._key, which)
            self._settle("add_remote_rows", which)
            self._shrunk[which] = False

        self._run(step)
