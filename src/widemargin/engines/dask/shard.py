"""What a Dask worker holds: a run of the rows, the CPU engine on them, and their part of each dual state."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from widemargin._arrays import Floats, Indices, Matrix
from widemargin.engines.array.values import joined
from widemargin.engines.base import Measures, WorkingSets
from widemargin.engines.cpu.engine import NativeEngine, NativeState
from widemargin.engines.cpu.layouts import Layout, native_points
from widemargin.engines.dask.remote_rows import RemoteRows
from widemargin.engines.qps import Blocks, QPBatch, Segments
from widemargin.engines.remote import Moments, moments
from widemargin.engines.strategy import Costs
from widemargin.kernels.functions import Kernel
from widemargin.native import resources

# "auto" takes this share of a worker's memory limit. Dask starts to spill at 60%, and the rows need room too.
_AUTO_MEMORY_SHARE = 0.25
# This share of a shard's memory keeps other shards' rows, so that they need not be sent again.
REMOTE_ROWS_MEMORY_SHARE = 1 / 8


@dataclass(frozen=True, eq=False)
class Recipe:
    """What all processes agree on, so that they compute the same kernel values. ``tol=0`` means float64."""

    kernel: Kernel
    layouts: tuple[Layout, Layout]
    tol: float

    def engine(self, X: Matrix, threads: int, memory: int = 0, caching: bool = True) -> NativeEngine:
        return NativeEngine(X, self.kernel, memory, threads, self.tol, False, False, self.layouts, caching)


class Traits(NamedTuple):
    """What the client needs to know of a shard's engine."""

    float32: bool
    costs: Costs
    through_weights: bool
    rounding: float
    lengths: Floats | None
    memory: int


class Arrivals(NamedTuple):
    """Rows that a shard is about to need. ``generation`` changes when the client drops the earlier ones."""

    generation: int
    points: Indices
    rows: Matrix


class Moves(NamedTuple):
    """Some variables, with each one's point, new value and change."""

    sets: WorkingSets
    points: Indices
    beta: Floats
    step: Floats


class Shard:
    """A Dask actor. Points and variables go by their numbers in the whole problem, in both directions."""

    def __init__(self, first: int, cuts: list[tuple[int, int]], *blocks: Matrix) -> None:
        """The rows from ``first`` on: a cut of each of the blocks."""
        from distributed import get_worker

        worker = get_worker()
        self._cores, self._memory_limit = worker.state.nthreads, worker.memory_manager.memory_limit
        self._first, self._threads = first, self._cores
        X = joined(*[block[start:stop] for block, (start, stop) in zip(blocks, cuts, strict=True)])
        self._X = X if sparse.issparse(X) else np.require(X, requirements=["C", "A"])
        self.stop()

    def answer(self, request: bytes) -> bytes:
        """Run a method below. Its error is returned, so that only a lost connection raises one."""
        method, arguments = pickle.loads(request)
        try:
            with np.errstate(all="ignore"):
                return pickle.dumps((getattr(self, method)(*arguments), None), pickle.HIGHEST_PROTOCOL)
        except Exception as error:
            return pickle.dumps((None, error))

    # The rows

    def rows(self, points: Indices) -> Matrix:
        return self._X[points - self._first]

    def moments(self, shares: Floats) -> Moments:
        return moments(self._X, shares / shares.sum()) if shares.any() else Moments(0.0, 0.0)

    def extremes(self) -> tuple[float, float]:
        return float(self._X.min()), float(self._X.max())

    def fits(self, layout: Layout) -> bool:
        return layout.fits(native_points(self._X), self._threads)

    # The engine

    def start(self, recipe: Recipe, cache_size: float | str, n_jobs: int | None) -> Traits:
        self.stop()
        self._threads = self._cores if n_jobs is None else resources.thread_count(n_jobs)
        memory = resources.cache_bytes(cache_size)
        if isinstance(cache_size, str) and self._memory_limit:
            memory = int(_AUTO_MEMORY_SHARE * min(self._memory_limit, resources.available_memory()))
        self._recipe, self._memory = recipe, memory
        own_memory = int(memory * (1 - REMOTE_ROWS_MEMORY_SHARE))
        engine = self._engine = recipe.engine(self._X, self._threads, own_memory)
        speed = engine.float32, engine.costs, engine.through_weights
        return Traits(*speed, engine.rounding, engine.lengths, memory)

    def stop(self) -> None:
        self.__dict__.pop("_engine", None)
        self._hosted: Any = None
        self._states: dict[int, tuple[NativeState, Indices]] = {}
        self._blocks: tuple[int, Blocks] | None = None
        self._remote_rows, self._generation, self._departed = RemoteRows(), 0, 0

    def product_from(
        self, recipe: Recipe, remote_rows: Matrix, coefficients: Matrix, rows: Indices
    ) -> Floats:
        """``coefficients @ k(remote_rows, rows)``."""
        if not len(rows):
            return np.zeros((coefficients.shape[0], 0))
        evaluate = recipe.engine(remote_rows, self._threads).expansion(coefficients)
        return np.hstack([evaluate(self.rows(part)) for part in np.array_split(rows, len(rows) // 65536 + 1)])

    def product_to(
        self, recipe: Recipe, columns: Indices, coefficients: Matrix, remote_rows: Matrix
    ) -> Floats | float:
        """``coefficients @ k(columns, remote_rows)``."""
        if not len(columns):
            return 0.0
        return recipe.engine(self.rows(columns), self._threads).expansion(coefficients)(remote_rows)

    # A solver's own state

    def host(self, make: Callable[[NativeEngine, int], Any], remote_rows: Matrix, points: Indices) -> None:
        """Keep ``make(engine, memory)``, where the engine is on ``remote_rows`` and then ``points``."""
        self._hosted = None  # freed before its successor is made
        X = joined(remote_rows, self.rows(points))
        self._hosted = make(self._recipe.engine(X, self._threads, self._memory), self._memory)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Apply a function to what `host` keeps."""
        return function(self._hosted, *arguments)

    # The dual states

    def open(
        self, key: int, alive: list[int], blocks: tuple[int, Blocks], members: Indices, arrays: dict[str, Any]
    ) -> float:
        """``blocks`` have a number that changes when they do. ``arrays`` are the QPs' data on this shard."""
        self._states = {key: state for key, state in self._states.items() if key in alive}
        if self._blocks is None or self._blocks[0] != blocks[0]:
            self._blocks = blocks[0], replace(blocks[1], points=blocks[1].points - self._first)
        variables, beta, gradient = (arrays.pop(name) for name in ("variables", "beta", "gradient"))
        state = self._engine.open(QPBatch(Segments.of(self._blocks[1], members), **arrays), beta, gradient)
        self._states[key] = state, variables
        return state.room()

    def select(
        self, key: int, which: Indices, bound: Indices, free: Indices
    ) -> tuple[Indices, Indices, Floats]:
        """The size of each set, their variables, and those variables' gradient."""
        state, variables = self._states[key]
        sets = state.select(which, bound, free).sets
        return sets.sizes, variables[sets.variables], state.gradient_at(sets)

    def gradient_at(self, key: int, sets: WorkingSets, points: Indices) -> tuple[Indices, Floats]:
        own, local = self._own(key, sets, points)
        return own, self._states[key][0].gradient_at(local)

    def move(self, key: int, moves: Moves, arrivals: Arrivals) -> Floats:
        """This shard's part of the change of each objective."""
        state, (own, local) = self._states[key][0], self._own(key, moves.sets, moves.points)
        before = state.gradient_at(local)
        state.move(local, moves.beta[own])
        self.add_remote_rows(key, moves, arrivals, keep=True)
        return local.total(moves.step[own] * (before + state.gradient_at(local)) / 2)

    def add_remote_rows(self, key: int, moves: Moves, arrivals: Arrivals, keep: bool = False) -> None:
        """Update the gradient for the moves on other shards. With ``keep``, their rows are cached."""
        if arrivals.generation != self._generation:
            self._departed += len(self._remote_rows)
            self._remote_rows, self._generation = RemoteRows(), arrivals.generation
        self._remote_rows.admit(arrivals.points, arrivals.rows)
        if len(others := np.flatnonzero(~self._holds(moves.points))):
            rows = replace(moves.sets.at(others), variables=self._remote_rows.rows_of(moves.points[others]))
            first = self._X.shape[0] + self._departed
            self._states[key][0].add_remote_rows(
                rows, moves.step[others], self._remote_rows.table, first, keep
            )

    def measure(self, key: int, which: Indices, multipliers: Floats, caps: Floats) -> Measures:
        return self._states[key][0].measure(which, multipliers, caps)

    def gradient(self, key: int) -> Floats:
        return self._states[key][0].gradient()

    def shrink(self, key: int, which: Indices, bound: Indices, sample: Indices) -> None:
        self._states[key][0].shrink(which, bound, sample)

    def unshrink(self, key: int, which: Indices) -> None:
        """Catch up with this shard's own moves. `add_remote_rows` applies those of the others."""
        self._states[key][0].unshrink(which, on_shard=True)

    def _holds(self, points: Indices) -> Any:
        return (self._first <= points) & (points < self._first + self._X.shape[0])

    def _own(self, key: int, sets: WorkingSets, points: Indices) -> tuple[Indices, WorkingSets]:
        """The positions in the sets of this shard's variables, and those alone under its own numbers."""
        own = np.flatnonzero(self._holds(points))
        variables = np.searchsorted(self._states[key][1], sets.variables[own])
        return own, replace(sets.at(own), variables=variables)
