"""The engine on the C++ core: any formula kernel, on dense or sparse points, which it reads in place."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widemargin import native
from widemargin._arrays import Floats, Indices, Matrix, pieces
from widemargin.engines import scales
from widemargin.engines.base import (
    DualState,
    Engine,
    Measures,
    Method,
    RoughExpansion,
    Selection,
    WorkingSets,
)
from widemargin.engines.cpu.layouts import (
    Layout,
    dense_if_tiny,
    encoding_for,
    integer_layout,
    native_points,
    real_layout,
    rounding_bits,
)
from widemargin.engines.cpu.tiles import PackedModel, Tiles, csr_parts, kernel_table, rough_expansion
from widemargin.engines.qps import Blocks, QPBatch, Segments
from widemargin.engines.strategy import (
    FEWEST_VARIABLES_TO_SWEEP,
    GRAM_MEMORY_SHARE,
    MOST_WORKING_SET_SIZE,
    Costs,
    most_variables,
)
from widemargin.kernels.additive import Additive, FeatureSum, ScaledDot
from widemargin.kernels.functions import Kernel, Linear
from widemargin.native.resources import thread_count

# The solver's own arrays count against cache_size, so that the limit holds for the whole fit.
_SOLVER_BYTES_PER_VARIABLE = 80
# This share of the memory is for the copies of points that are packed while a product is computed.
_PACKING_MEMORY_SHARE = 1 / 6
# Most of the packing memory goes to the rows, since all threads read them. Each packs its own columns.
_PACKED_ROWS_SHARE = 2 / 3
# The columns are packed again for each batch of rows, which would take most of the time with small batches.
_LEAST_PACKED_ROW_BYTES = 2 << 20
# With fewer points on both sides of a product, using their symmetry saves less than the further calls cost.
_FEWEST_POINTS_FOR_SYMMETRY = 512
# A few rows meet this many points at a time, so that the table of their values takes only 2 MB.
_MOST_POINTS_AGAINST_FEW = 4096
# Kernels of the intersection are rough, so above this C most support vectors stay free, and keep moving.
_MOST_C_FOR_FEW_MOVES = 3.0
# Their rows are then read so often that writing them hardly counts, and a fetch costs only this.
_REPEATED_FETCH_COST = 18.0


class NativeEngine(Engine):
    _cache: tuple[Blocks, Any] | None
    _positive = False  # whether the kernel is a formula that is positive semidefinite
    _of_intersection = False

    def __init__(
        self,
        X: Matrix,
        kernel: Kernel,
        memory: int,
        n_jobs: int | None,
        tol: float,
        may_shift: bool,
        keep_dots: bool,
        layouts: tuple[Layout, Layout] | None = None,
        caching: bool = True,
    ) -> None:
        """A shard of the data is given its ``layouts``: the floating-point one, and the fastest.

        Without ``caching``, no kernel row is kept, whatever it costs.
        """
        kernel._check_signs(X)
        self._positive = kernel._positive
        X = X if layouts else dense_if_tiny(X)
        self.n_points, self._n_jobs, self.threads = X.shape[0], n_jobs, thread_count(n_jobs)
        self._memory, self._tol, self._keep_dots, self._caching = memory, tol, keep_dots, caching
        self._X, self._points = X, native_points(X)
        linear = isinstance(kernel, Linear)
        self.through_weights = linear and X.shape[1] <= max(X.size, 1 << 16)
        self._real = layouts[0] if layouts else real_layout(X, kernel, may_shift)
        self.origin = self._real.centre if linear else None
        self._may_use_float32 = tol > 0 and not self.through_weights
        self._fastest = layouts[1] if layouts else self._real
        if self._may_use_float32 and kernel._of_dots and not layouts:
            self._fastest = integer_layout(X, self._points, self._real, self.threads) or self._real
        if self.origin is not None:
            self._fastest = self._real
        self._kernel, self._of_intersection = (
            kernel,
            Additive.INTERSECTION in kernel._additives and not layouts,
        )
        self._use(self._may_use_float32 and scales.suits_float32(kernel, self._norms, tol))

    @cached_property
    def _norms(self) -> scales.Norms:
        def norms(additive: FeatureSum) -> Floats:
            centre = self._fastest.centre
            if isinstance(additive, ScaledDot):
                return additive.norms(self._X, centre)
            if additive == Additive.DOT:
                return np.asarray(self._points.squared_norms(centre, self.threads))
            return native.core().absolute_sums(self._points, centre, self.threads)

        return {additive: norms(additive) for additive in self._kernel._additives}

    def _make_tiles(self, layout: Layout, float32: bool) -> Tiles:
        rates = [] if float32 or not self._kernel._of_dots else scales.gaussian_rates(self._kernel)
        safe = scales.SAFE_EXPONENT / max(rates) if rates else np.inf
        near = scales.NEGLIGIBLE_EXPONENT / min(rates) if rates else np.inf
        centre = np.empty(0) if layout.centre is None else layout.centre
        build = native.core().Tiles32 if float32 else native.core().Tiles64
        packing = self._memory * _PACKING_MEMORY_SHARE
        handle = build(
            self._points,
            layout=layout.kind,
            centre=centre,
            step=layout.step,
            encoding=encoding_for(layout, self._kernel),
            kernel=kernel_table(self._kernel),
            scales=np.ravel([dot.scales for dot in self._kernel._scaled_dots]),
            safe_norms=min(safe, 1e300) if rates else safe,
            near=near,
            cached=self._costs_of(layout).caches,
            row_room=int(max(packing * _PACKED_ROWS_SHARE, _LEAST_PACKED_ROW_BYTES)),
            column_room=int(packing * (1 - _PACKED_ROWS_SHARE) / self.threads),
        )
        return Tiles(handle, layout, float32)

    def _use(self, float32: bool) -> None:
        self.float32, self._cache = float32, None
        self._tiles = self._make_tiles(self._fastest if float32 else self._real, float32)
        costs = self._costs_of(self._tiles.layout)
        self.costs = costs if self._caching else costs._replace(fetch=np.inf)
        self.most_variables = most_variables(self._memory, 4 if float32 else 8)
        self._rescale()

    def _costs_of(self, layout: Layout, few_moves: bool = False) -> Costs:
        return (
            Costs(layout.work, _REPEATED_FETCH_COST)
            if self._of_intersection and not few_moves
            else Costs(layout.work)
        )

    def _rescale(self) -> None:
        self.rounding = scales.relative_rounding(self._kernel, self._norms, self.float32)
        self._lengths = scales.point_lengths(self._kernel, self._norms)

    def refine(self) -> None:
        self._use(False)

    def set_kernel(self, kernel: Any) -> None:
        self._kernel = kernel
        float32 = self._may_use_float32 and scales.suits_float32(kernel, self._norms, self._tol)
        # The layout for a mixture of additive kernels has the function built in.
        same_layout = float32 and self.float32 and len(self._norms) == 1
        if same_layout and (self._keep_dots or not self.strategy.caches):
            self._tiles.handle.set_kernel(kernel_table(kernel))
            if self._cache:
                self._cache[1].forget_classes()
            self._rescale()
        else:
            self._use(float32)

    def solves_pairs_whole(self, segments: Segments) -> bool:
        largest = min(self._cache[1].largest_pair(), self.most_variables) if self._cache else 0
        return bool(segments.sizes.max() <= largest)

    def forget(self) -> None:
        self._cache = None

    def duplicates(self, points: Indices, kinds: Indices, weights: Floats) -> tuple[Indices, Floats, Floats]:
        return native.core().duplicates(self._points, points, kinds, weights, self.threads)

    def gram(self, points: Indices) -> Floats:
        size, strip = len(points), native.core().STRIP
        out = np.empty((size, -(-size // strip) * strip), dtype=np.float32 if self.float32 else np.float64)
        self._tiles.handle.gram(points, out, self.threads)
        return np.asarray(out[:, :size], dtype=np.float64)

    def product(
        self, columns: Indices, coefficients: Matrix, rows: Indices | None = None, exact: bool = False
    ) -> Floats:
        out = np.zeros((coefficients.shape[0], self.n_points if rows is None else len(rows)))
        tiles = self._tiles_for(exact)
        functions = tiles.expansion(columns, csr_parts(coefficients), self.threads, keep=False)
        functions.add_to(out, self._points, rows, self.threads)
        return out

    def scores(self, support: Indices, weights: Floats, rows: Indices, exact: bool = False) -> Floats:
        if len(rows) <= native.core().STRIP:
            # So few columns would be one thread's work, so the two sides change places.
            scores, identity = np.zeros(len(rows)), np.eye(len(rows))
            for run in pieces(len(support), _MOST_POINTS_AGAINST_FEW):
                scores += np.einsum(
                    "ij,j->i", self.product(rows, identity, support[run], exact), weights[run]
                )
            return scores
        among_rows, supporting = np.isin(support, rows), np.isin(rows, support)
        if among_rows.sum() < _FEWEST_POINTS_FOR_SYMMETRY:
            return super().scores(support, weights, rows, exact)
        tiles, shared, within = self._tiles_for(exact), support[among_rows], np.zeros(among_rows.sum())
        triangle = tiles.sibling("SymmetricProduct")(tiles.handle, shared, 0, False)
        triangle.add_to(weights[among_rows], within, self.threads)
        scores = super().scores(support[~among_rows], weights[~among_rows], rows, exact)
        scores[supporting] += within
        scores[~supporting] += super().scores(shared, weights[among_rows], rows[~supporting], exact)
        return scores

    def gram_product(self, room: int = 0, coarse: bool = False) -> Callable[[Floats], Floats]:
        tiles, points = self._tiles, np.arange(self.n_points)
        triangle = tiles.sibling("SymmetricProduct")(tiles.handle, points, room, coarse)

        def product(coefficients: Floats) -> Floats:
            out = np.zeros(coefficients.shape)
            triangle.add_to(coefficients, out, self.threads)
            return out

        return product

    def _tiles_for(self, exact: bool) -> Tiles:
        return self._make_tiles(self._real, False) if exact and self.float32 else self._tiles

    def expansion(self, coefficients: Matrix) -> Callable[[Matrix], Floats]:
        real_tiles = partial(self._make_tiles, self._real, True)
        weights = csr_parts(coefficients)
        return PackedModel(self._kernel, self._tiles, real_tiles, weights, self.n_points, self._n_jobs)

    def rounding_bits(self) -> list[int]:
        return rounding_bits(self._fastest, self._kernel) if self.float32 else []

    def rough_expansion(self, coefficients: Matrix, sizes: Matrix, bits: int) -> RoughExpansion:
        return rough_expansion(self._tiles, coefficients, sizes, bits, self._n_jobs)

    def open(self, qps: QPBatch, beta: Floats, gradient: Floats) -> "NativeState":
        if self._of_intersection:
            sweeps = qps.segments.sizes.max() >= FEWEST_VARIABLES_TO_SWEEP
            few_moves = sweeps and (qps.upper - qps.lower).mean() <= _MOST_C_FOR_FEW_MOVES
            if (costs := self._costs_of(self._tiles.layout, few_moves)).caches != self.costs.caches:
                self.costs, self._cache = costs, None
        return NativeState(self, qps, beta, gradient)

    def _kernel_cache(self, blocks: Blocks, n_variables: int) -> Any:
        """The core's cache, which lasts as long as the QPs have the same blocks."""
        if self._cache is None or self._cache[0] is not blocks:
            self._cache = None  # freed before its successor is made
            caching = self.strategy.caches
            raw = caching and self._keep_dots and self.float32
            others = _SOLVER_BYTES_PER_VARIABLE * n_variables + _PACKING_MEMORY_SHARE * self._memory
            room = int(self._memory - int(self._memory * GRAM_MEMORY_SHARE) - min(others, self._memory / 3))
            arguments = blocks.points, blocks.offsets, room, caching, raw, self.threads
            self._cache = blocks, self._tiles.sibling("KernelCache")(self._tiles.handle, *arguments)
        return self._cache[1]


class NativeState(DualState):
    levels = 2

    def __init__(self, engine: NativeEngine, qps: QPBatch, beta: Floats, gradient: Floats) -> None:
        tiles, cache = engine._tiles, engine._kernel_cache(qps.segments.blocks, len(beta))
        self._core, self._qps, self._strategy = native.core(), qps, engine.strategy
        self.beta, self._gradient = beta, gradient
        self._matrix = np.empty(0, np.float32 if tiles.float32 else np.float64)
        self._room = float(cache.capacity() / self._matrix.itemsize)
        # Blocks are neighbourhoods in feature space, which only a positive kernel has.
        self.has_blocks = tiles.float32 and engine._positive and not engine.strategy.caches
        # The core reads the arrays in place, and writes `beta` and `gradient`.
        self._handle = tiles.sibling("DualState")(
            cache,
            members=qps.segments.members,
            points=qps.segments.points,
            lower=qps.lower,
            upper=qps.upper,
            diagonal=qps.diagonal,
            beta=beta,
            gradient=gradient,
            group=qps.group,
            signs=qps.signs,
            sums=qps.sums,
            through_weights=engine.through_weights,
            gram_budget=int(engine._memory * GRAM_MEMORY_SHARE),
            threads=engine.threads,
        )

    def _on(self, sets: WorkingSets) -> tuple[Any, Indices, Indices, Indices]:
        """The first arguments of the core's functions of working sets."""
        return self._handle, sets.which, sets.offsets, sets.variables

    def select(self, which: Indices, bound: Indices, free: Indices) -> Selection:
        sample = self._strategy.sample(bound, self._qps.segments.sizes[which])
        offsets, variables, level, extremes, n_free = self._core.select_working_sets(
            self._handle, which, bound - sample // 2, free, sample
        )
        extremes = extremes.reshape(-1, 2, 2)
        sets = WorkingSets(which, offsets, variables)
        return Selection(sets, n_free, extremes[:, :, 0], extremes[:, :, 1], level.reshape(-1, 2))

    def solve(
        self, sets: WorkingSets, tolerance: Floats, steps: Indices, seconds: float
    ) -> tuple[Floats, Indices]:
        return self._core.solve(*self._on(sets), tolerance, steps, seconds)

    def solve_by_blocks(
        self, sets: WorkingSets, tolerance: Floats, steps: Indices, seconds: float, method: Method
    ) -> tuple[Floats, Indices]:
        return self._core.solve_by_blocks(*self._on(sets), tolerance, steps, seconds, method)

    def move(self, sets: WorkingSets, beta: Floats) -> Floats:
        return np.asarray(self._core.move(*self._on(sets), beta))

    def measure(self, which: Indices, multipliers: Floats, caps: Floats) -> Measures:
        table = self._core.measure(self._handle, which, self._qps.linear, multipliers, caps)
        return Measures(*table.reshape(-1, 5).T)

    def gradient(self) -> Floats:
        return self._gradient

    def gram(self, qp: int, positions: Indices) -> NDArray[Any]:
        size, strip = len(positions), native.core().STRIP
        stride = -(-size // strip) * strip + strip // 4
        if len(self._matrix) < size * stride:
            room = min(4 * size * stride, max(size * stride, MOST_WORKING_SET_SIZE**2))
            self._matrix = np.empty(room, self._matrix.dtype)
        out = self._matrix[: size * stride].reshape(size, stride)
        self._core.gram(self._handle, qp, positions, out)
        return out

    def room(self) -> float:
        return self._room

    def most_whole(self, again: bool) -> int:
        return self._core.share_classes(self._handle, again)

    def aim_at_gap(self, share: float) -> None:
        qps = self._qps
        if qps.sums < 2 and qps.diagonal is None and qps.totals is None and not qps.unbounded:
            self._core.aim_at_gap(self._handle, qps.linear, share)

    def retire(self, which: Indices) -> None:
        self._core.retire(self._handle, which)

    def shrink(self, which: Indices, bound: Indices, sample: Indices) -> None:
        self._core.shrink(self._handle, which, bound, sample)

    def unshrink(self, which: Indices, on_shard: bool = False) -> None:
        """With ``on_shard``, the other shards' moves are left for `add_remote_rows` to apply."""
        self._core.unshrink(self._handle, which, on_shard)

    def screen(self, which: Indices, error: Floats) -> Indices:
        return np.asarray(self._core.screen(self._handle, which, error))

    def gradient_at(self, sets: WorkingSets) -> Floats:
        return np.asarray(self._core.gradient_at(*self._on(sets)))

    def add_remote_rows(
        self, rows: WorkingSets, weights: Floats, remote_rows: Matrix, first: int, keep: bool
    ) -> None:
        """Add ``weight × k(remote, ·)`` to the gradients, for sets of rows of ``remote_rows``.

        With ``keep``, row ``r`` is cached as point ``first + r``: a number never to be used for another.
        """
        self._core.add_remote_rows(*self._on(rows), weights, native_points(remote_rows), first, keep)
