"""The native solver on a matrix of kernel values, which it reads in place.

The matrix is the user's, or comes from a user's kernel function and fits the cache. It is then filled a batch
of rows at a time, as the solver comes to need them. A batch is computed only against the points that have no
row yet; its other values follow by symmetry. So no value is asked for twice.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widemargin import native
from widemargin._arrays import Floats, Indices, Matrix, pieces
from widemargin.engines import scales
from widemargin.engines.array.engine import ArrayEngine
from widemargin.engines.array.values import BLOCK_VALUES, NOT_FINITE, FunctionValues
from widemargin.engines.base import Engine, WorkingSets
from widemargin.engines.cpu.engine import NativeEngine, NativeState
from widemargin.engines.cpu.layouts import Layout, native_points
from widemargin.engines.cpu.tiles import Tiles
from widemargin.engines.design import Design
from widemargin.engines.qps import QPBatch
from widemargin.engines.strategy import Costs, Strategy, strategy_for
from widemargin.native.deadline import check_deadline
from widemargin.native.resources import thread_count

# A value is one load. A cache would only be a second copy of the matrix.
_IN_PLACE = Layout("matrix", work=1)
# This many rows are checked against the diagonal, since checking all would read the whole matrix.
_ROWS_CHECKED_FOR_FLOAT32 = 8
# A few rows are computed before the solver starts, to learn the size and the type of the values.
_FIRST_ROWS = 32
# Once the solver needs this share of the rows, it is quicker to compute all the others in large blocks.
_MOST_SHARE_IN_BATCHES = 1 / 3
# The function reads all the points for each batch. With wide points that costs more than batches save, so
# the matrix is then computed at once.
_POINTS_PER_FEATURE_FOR_BATCHES = 20
# Batches make the solver take more rounds, which costs a small problem more than its whole matrix does.
_FEWEST_POINTS_FOR_BATCHES = 2500
# Each call of the function has a fixed cost, so a small matrix is asked for whole, without using symmetry.
_MOST_POINTS_IN_ONE_CALL = 512
# A function of narrow rows is quickest on blocks whose temporary arrays stay in the CPU's cache. Wider rows
# cost more to pass to it again, so a block has this many values for each feature, down to a least size.
_BLOCK_VALUES_PER_FEATURE, _LEAST_BLOCK_VALUES = 1 << 12, 1 << 18
# With less of max_time left, only the rows that a round needs are computed, so that it ends in time.
_SECONDS_TO_COMPUTE_AHEAD = 3600


def _rounding(float32: bool) -> float:
    return float(np.finfo(np.float32 if float32 else np.float64).eps)


class MatrixEngine(NativeEngine):
    """Point ``i``'s values are ``K[slots[i]]``, and ``diagonal[i]`` is its own. By default, ``K[i]``."""

    def __init__(
        self,
        K: Matrix,
        memory: int,
        n_jobs: int | None,
        tol: float = 0.0,
        slots: Indices | None = None,
        diagonal: Floats | None = None,
    ) -> None:
        self.n_points, self.threads, self._memory = len(K), thread_count(n_jobs), memory
        self._K = np.ascontiguousarray(K)
        self._points = native_points(self._K)
        self._slots = np.arange(len(K)) if slots is None else slots
        self._diagonal = K.diagonal().astype(np.float64) if diagonal is None else diagonal
        self._real = self._fastest = _IN_PLACE
        self._keep_dots = self._caching = False
        self._use(tol > 0 and self._suits_float32(tol))

    # There are no values to save by symmetry.
    scores = Engine.scores

    def gram_product(self, room: int = 0, coarse: bool = False) -> Callable[[Floats], Floats]:
        """Values that are given need not be symmetric to the last digit, so all are read, where they lie."""
        rows = Design(self._K, 0.0, self.threads)
        return lambda coefficients: rows.combine(coefficients.T, self._slots)[:, :-1]

    def _suits_float32(self, tol: float) -> bool:
        """Estimates of rounding assume that the diagonal bounds the other values, so a few rows are tried."""
        lengths, step = np.sqrt(np.abs(self._diagonal)), self.n_points // _ROWS_CHECKED_FOR_FLOAT32 + 1
        if not scales.in_float32_range(lengths.max() ** 2) or tol < 16 * _rounding(True):
            return False
        return bool((np.abs(self._K[::step]) <= 1.01 * np.outer(lengths[::step], lengths)).all())

    def _make_tiles(self, layout: Layout, float32: bool) -> Tiles:
        build = native.core().matrix_tiles32 if float32 else native.core().matrix_tiles64
        return Tiles(build(self._points, self._slots, self._diagonal), layout, float32)

    def _rescale(self) -> None:
        self._lengths, self.rounding = np.sqrt(np.abs(self._diagonal)), _rounding(self.float32)

    @property
    def given_type(self) -> Any:
        return self._K.dtype

    def duplicates(self, points: Indices, kinds: Indices, weights: Floats) -> None:  # type: ignore[override]
        """Comparing rows would read the whole matrix."""

    def expansion(self, coefficients: Matrix) -> Callable[[Matrix], Floats]:
        """A query is its row of values against the points."""
        return lambda K: np.asarray(coefficients @ K.T, dtype=np.float64)


class FunctionEngine(MatrixEngine):
    def __init__(self, values: FunctionValues, memory: int, n_jobs: int | None) -> None:
        """The matrix takes memory only for the rows that are filled."""
        n = values.n_points
        self._values, self._filled = values, np.empty(0, dtype=np.int64)
        most_at_once = max(_POINTS_PER_FEATURE_FOR_BATCHES * values.width, _FEWEST_POINTS_FOR_BATCHES)
        at_once = values.width > 1 and n <= most_at_once
        self._most_in_batches = 0 if at_once else _MOST_SHARE_IN_BATCHES * n
        wanted = _BLOCK_VALUES_PER_FEATURE * values.width if values.width > 1 else BLOCK_VALUES
        self._block_values = int(min(max(wanted, _LEAST_BLOCK_VALUES), BLOCK_VALUES))
        bands = max(math.ceil(n / math.isqrt(self._block_values)), 1 if n <= _MOST_POINTS_IN_ONE_CALL else 2)
        self._side = math.ceil(n / bands)
        super().__init__(np.empty((n, n), np.float32), memory, n_jobs, 0.0, np.full(n, -1), np.zeros(n))

    @property
    def strategy(self) -> Strategy:
        """In batches, a round takes few new variables, since each costs a row. The matrix is the cache."""
        return replace(strategy_for(Costs()), caches=False) if self._most_in_batches else super().strategy

    @property
    def lengths(self) -> Floats:
        """For estimates of rounding. A point without a row is taken to be as long as the longest with one."""
        self._begin()
        lengths: Floats = np.sqrt(np.abs(self._diagonal))
        lengths[self._slots < 0] = lengths.max()
        return lengths

    @property
    def given_type(self) -> Any:
        return self._values.given_type

    @property
    def is_filled(self) -> bool:
        return len(self._filled) == self.n_points

    def check_function(self) -> None:
        """A matrix that comes in one call is its own sample."""
        if self._most_in_batches or self._side < self.n_points:
            self._values.check_function()
        else:
            self._fill(np.arange(self.n_points), self.n_points, tried=True)

    def diagonal(self) -> Floats:
        self.require(np.arange(self.n_points))
        return np.abs(self._diagonal)

    def gram(self, points: Indices) -> Floats:
        self.require(points, hurried=True)
        return super().gram(points)

    def product(
        self, columns: Indices, coefficients: Matrix, rows: Indices | None = None, exact: bool = False
    ) -> Floats:
        self.require(columns)
        return super().product(columns, coefficients, rows)

    def gram_product(self, room: int = 0, coarse: bool = False) -> Callable[[Floats], Floats]:
        self.require(np.arange(self.n_points))
        return super().gram_product()

    def expansion(self, coefficients: Matrix) -> Callable[[Matrix], Floats]:
        return ArrayEngine(self._values, self._memory).expansion(coefficients)

    def open(self, qps: QPBatch, beta: Floats, gradient: Floats) -> NativeState:
        self._begin()
        return _FunctionState(self, qps, beta, gradient)

    def _begin(self) -> None:
        """The first rows give the scale of the values, and the type of the matrix."""
        if not len(self._filled):
            count = min(self.n_points, _FIRST_ROWS) if self._most_in_batches else self._side
            self.require(np.arange(count), hurried=True)

    def require(self, points: Indices, hurried: bool = False) -> None:
        """Compute the missing rows of these points. Unless ``hurried``, that may bring all the others too."""
        if self.is_filled or (self._slots[points] >= 0).all():
            return
        missing, wanted = self._slots < 0, np.zeros(self.n_points, dtype=bool)
        wanted[points] = missing[points]
        if len(self._filled) + wanted.sum() > self._most_in_batches and not hurried:
            wanted = missing
        order = np.concatenate([np.flatnonzero(wanted), np.flatnonzero(missing & ~wanted)])
        self._fill(order, int(wanted.sum()))

    def _fill(self, order: Indices, count: int, tried: bool = False) -> None:
        """``order`` has every point without a row. The first ``count`` get theirs."""
        core, points = native.core(), self._values.subset(order)
        for down in pieces(count, self._side):
            first, rows = len(self._filled), points.rows(down)
            width = max(self._side, self._block_values // (down.stop - down.start) // 2)
            for across in [down, *(slice(at, at + width) for at in range(down.stop, len(order), width))]:
                check_deadline()
                # Given one object twice, NumPy computes only half of U @ V.T.
                others = rows if across is down else points.rows(across)
                block = self._values.tried_on(rows) if tried else self._values.call(rows, others)
                if not first and across is down:
                    self._K = np.empty(self._K.shape, block.dtype)
                    self._points = native_points(self._K)
                    self._use(False)
                if not core.store_block(self._K, first, order[across], native_points(block), self.threads):
                    raise ValueError(NOT_FINITE)
            filled = np.concatenate([self._filled, order[down]])
            core.mirror_rows(self._K, first, filled, self.threads)
            slots = np.arange(first, len(filled))
            self._diagonal[order[down]] = self._K[slots, order[down]]
            self._slots[order[down]], self._filled = slots, filled


class _FunctionState(NativeState):
    """Has the engine compute the rows that each native call will read."""

    def __init__(self, engine: FunctionEngine, qps: QPBatch, beta: Floats, gradient: Floats) -> None:
        super().__init__(engine, qps, beta, gradient)
        self._engine, self._segments = engine, qps.segments

    def solve(
        self, sets: WorkingSets, tolerance: Floats, steps: Indices, seconds: float
    ) -> tuple[Floats, Indices]:
        if not self._engine.is_filled:
            # The core solves over the whole of a QP when the working set is most of it.
            whole = sets.which[2 * sets.sizes >= self._segments.sizes[sets.which]]
            variables = np.r_[sets.variables, WorkingSets.whole(self._segments, whole).variables]
            self._engine.require(
                self._segments.points[variables], hurried=seconds < _SECONDS_TO_COMPUTE_AHEAD
            )
        return super().solve(sets, tolerance, steps, seconds)

    def move(self, sets: WorkingSets, beta: Floats) -> Floats:
        self._engine.require(self._segments.points[sets.variables[beta != self.beta[sets.variables]]])
        return super().move(sets, beta)

    def gram(self, qp: int, positions: Indices) -> NDArray[Any]:
        self._engine.require(self._segments.points[self._segments.offsets[qp] + positions])
        return super().gram(qp, positions)

    def room(self) -> float:
        return math.inf
