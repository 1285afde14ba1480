"""The training rows of a low-rank fit, in parts whose answers are added: here, or on a cluster's workers."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise
from operator import iadd
from typing import Any, TypeVar

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.engines.base import Engine
from widemargin.engines.dask.engine import ShardedEngine
from widemargin.engines.nystrom import STORED_SHARE, Basis, NystromFeatures, Store, has_costly_values
from widemargin.native.deadline import until
from widemargin.problems.budget import Budget
from widemargin.problems.losses import BoxLoss, Logistic
from widemargin.solvers.primal.low_rank.parts import LogisticPart, Part
from widemargin.solvers.threads import serial_blas

_T = TypeVar("_T")
# The rows in a part. It bounds NumPy's temporaries, and the engine's index arrays.
_PART_ROWS = 1 << 17
#: Computing a costly kernel value takes about as long as using this many kept ones.
WORK_OF_COSTLY_VALUE = 8


def _room_for_rows(engine: Engine, components: int, memory: float) -> int:
    """How many rows' kernel values or features one machine can store."""
    return int(STORED_SHARE * memory / (4 if engine.float32 else 8) / max(components, 1))


def costly_rows(engine: Engine, components: int, count: int, memory: float) -> int:
    """How many of ``count`` rows have kernel values that are costly and yet cannot be kept between passes."""
    if not has_costly_values(engine):
        return 0
    if isinstance(engine, ShardedEngine):
        memory = engine.memory * engine.points.n_shards
    return max(count - _room_for_rows(engine, components, memory), 0)


class Rows(ABC):
    """``points`` are the engine's, in ascending order. ``store`` holds for as many of them as fit."""

    def __init__(self, engine: Engine, basis: Basis, points: Indices, memory: float, store: Store) -> None:
        self.engine, self.basis, self.points, self.memory = engine, basis, points, memory
        self.store = store
        self._room = _room_for_rows(engine, len(basis), memory)
        self.costly = costly_rows(engine, len(basis), len(points), memory)
        self.has_features = store is Store.FEATURES and len(points) <= self._room

    @abstractmethod
    def load(self, loss: BoxLoss | Logistic, weights: Floats, sketch: Floats | None) -> None:
        """Begins a problem, whose ``loss`` has an entry for each of the points. See `Part` for ``sketch``."""

    @abstractmethod
    def total(self, method: Callable[..., _T], *arguments: Any) -> _T:
        """The sum over the parts of a method of `Part`."""

    @abstractmethod
    def distances(self, floor: float) -> Floats:
        """`Basis.distances` for the points."""

    def surviving(self, work: Callable[[], _T]) -> _T:
        """Runs some work that begins with `load`, again if a worker is lost."""
        return work()


class LocalRows(Rows):
    def __init__(self, engine: Engine, basis: Basis, points: Indices, memory: float, store: Store) -> None:
        super().__init__(engine, basis, points, memory, store)
        kept = 0 if store is Store.NOTHING else min(self._room, len(points))
        ends = sorted({*range(0, len(points), _PART_ROWS), kept, len(points)})
        self._cuts = [slice(*each) for each in pairwise(ends)] or [slice(0, 0)]
        self._features = [
            NystromFeatures(engine, basis, points[cut], memory, store if cut.stop <= kept else Store.NOTHING)
            for cut in self._cuts
        ]
        self._parts: list[Part] = []

    def load(self, loss: BoxLoss | Logistic, weights: Floats, sketch: Floats | None) -> None:
        self._parts.clear()
        kind = LogisticPart if isinstance(loss, Logistic) else Part
        for cut, features in zip(self._cuts, self._features, strict=True):
            self._parts.append(kind(features, loss.at(cut), weights, sketch))

    def total(self, method: Callable[..., _T], *arguments: Any) -> _T:
        return reduce(iadd, (method(part, *arguments) for part in self._parts))

    def distances(self, floor: float) -> Floats:
        return self.basis.distances(self.engine, self.points, floor, self.memory)


class ShardedRows(Rows):
    """Each worker has `LocalRows` for its own points. It gets the basis and their labels, and sends sums."""

    engine: ShardedEngine

    def __init__(
        self, engine: ShardedEngine, basis: Basis, points: Indices, store: Store, budget: Budget
    ) -> None:
        super().__init__(engine, basis, points, engine.memory, store)
        self._budget, self._start = budget, 0

    def surviving(self, work: Callable[[], _T]) -> _T:
        return self.engine.run(work)

    def _host(self) -> None:
        """Gives each worker its rows, unless it has them."""
        shards, seconds = self.engine.points, self._budget.seconds_left
        if self._start != self.engine.starts:
            vectors = shards.fetch(self.basis.points)
            make = partial(
                _on_worker,
                seconds(),
                _worker_rows,
                Basis(self.basis.points, self.basis.whitening),
                self.store,
            )
            shards.ask_each("host", lambda s: (make, vectors, self.points[shards.held_by(s, self.points)]))
            self._start = self.engine.starts

    def distances(self, floor: float) -> Floats:
        def ask() -> Floats:
            self._host()
            function = partial(_on_worker, self._budget.seconds_left(), LocalRows.distances)
            return np.concatenate(self.engine.points.ask("call", function, floor))

        return self.surviving(ask)

    def load(self, loss: BoxLoss | Logistic, weights: Floats, sketch: Floats | None) -> None:
        shards, seconds = self.engine.points, self._budget.seconds_left
        self._host()

        def arguments(shard: int) -> tuple[Any, ...]:
            own = loss.at(shards.held_by(shard, self.points))
            return partial(_on_worker, seconds(), LocalRows.load), own, weights, sketch

        shards.ask_each("call", arguments)

    def total(self, method: Callable[..., _T], *arguments: Any) -> _T:
        function = partial(_on_worker, self._budget.seconds_left(), LocalRows.total)
        answers: list[_T] = self.engine.points.ask("call", function, method, *arguments)
        return reduce(iadd, answers)


def rows_for(
    engine: Engine, basis: Basis, points: Indices, memory: float, store: Store, budget: Budget
) -> Rows:
    if isinstance(engine, ShardedEngine):
        return ShardedRows(engine, basis, points, store, budget)
    return LocalRows(engine, basis, points, memory, store)


def _worker_rows(basis: Basis, store: Store, engine: Engine, memory: float) -> LocalRows:
    """The engine's points are the basis, and then the worker's own."""
    own = np.arange(len(basis), engine.n_points)
    return LocalRows(engine, replace(basis, points=np.arange(len(basis))), own, memory, store)


def _on_worker(seconds: float, function: Callable[..., _T], *arguments: Any) -> _T:
    with until(time.perf_counter() + seconds), serial_blas():
        return function(*arguments)
    raise TimeoutError("max_time ran out")
