"""The engine's contract on a GPU. The points, the kernel cache and the gradient stay on the device."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from widemargin._arrays import Floats, Indices, Matrix, pieces
from widemargin.engines.base import DualState, Engine
from widemargin.engines.cuda.cache import KernelCache, Targets, add_rows
from widemargin.engines.cuda.device import current_device, unwrapped
from widemargin.engines.cuda.state import CudaState
from widemargin.engines.cuda.values import DeviceValues, Points
from widemargin.engines.qps import Blocks, QPBatch
from widemargin.engines.strategy import GRAM_MEMORY_SHARE, Costs, most_variables
from widemargin.kernels.functions import Kernel
from widemargin.native.resources import MEGABYTE

# cache_size="auto" takes this share of the GPU's free memory, and leaves the rest to other programs.
_AUTO_MEMORY_SHARE = 0.5
# A larger cache_size is cut to this share of the free memory, since a smaller cache is only slower.
_MOST_MEMORY_SHARE = 0.8
# A temporary block of kernel values must be large enough to be worth a launch.
_LEAST_SCRATCH_BYTES = 1 << 19
# It must also be small enough for cuBLAS, whose sizes have 32 bits.
_MOST_SCRATCH_BYTES = 1 << 33


class CudaEngine(Engine):
    # Kernel values cost little beside a round's launches, so the schedule takes fewer, larger rounds.
    costs = Costs(compute=0.0)
    _cache: tuple[Blocks, KernelCache] | None

    def __init__(
        self, X: Matrix, kernel: Kernel, cache_size: float | str, tol: float, may_shift: bool
    ) -> None:
        X, self._device = unwrapped(X), current_device()
        self.n_points = X.shape[0]
        # The points as given, and centred in up to float64.
        free = max(self._device.free_bytes() - 16 * X.size, 0)
        if isinstance(cache_size, str):
            self._memory = _AUTO_MEMORY_SHARE * free
        else:
            self._memory = min(cache_size * MEGABYTE, _MOST_MEMORY_SHARE * free)
        scratch = float(np.clip(self._memory * GRAM_MEMORY_SHARE, _LEAST_SCRATCH_BYTES, _MOST_SCRATCH_BYTES))
        tol = tol if tol > 0 and self._device.multiplies_in_float32() else 0.0
        self._use(DeviceValues(X, kernel, self._device, scratch, tol, may_shift))
        self.origin = self._values.origin

    def _use(self, values: DeviceValues) -> None:
        self._values, self.float32, self.rounding = values, values.dtype == np.float32, values.rounding
        # One slot is kept for the slack of a QP without a sum.
        self.most_variables = most_variables(self._memory, values.dtype.itemsize) - 1
        self._lengths = values.lengths()
        self.forget()

    def refine(self) -> None:
        self._use(self._values.in_float64())

    def set_kernel(self, kernel: Any) -> None:
        self._use(self._values.with_kernel(kernel))

    def gram(self, points: Indices) -> Floats:
        return np.asarray(self._device.download(self._values.grams(points[None])[0]), dtype=np.float64)

    def product(
        self, columns: Indices, coefficients: Matrix, rows: Indices | None = None, exact: bool = False
    ) -> Floats:
        values = self._values.in_float64() if exact else self._values
        chosen = np.arange(self.n_points) if rows is None else rows
        weights = sparse.csr_array(coefficients, dtype=np.float64)
        return _weighted_sums(values, columns, weights, len(chosen), lambda part: values.take(chosen[part]))

    def expansion(self, coefficients: Matrix) -> Callable[[Matrix], Floats]:
        values, points = self._values, np.arange(self.n_points)
        weights = sparse.csr_array(coefficients, dtype=np.float64)
        return lambda X: _weighted_sums(
            values, points, weights, X.shape[0], lambda part: values.queries(unwrapped(X)[part])
        )

    def open(self, qps: QPBatch, beta: Floats, gradient: Floats) -> DualState:
        blocks = qps.segments.blocks
        if self._cache is None or self._cache[0] is not blocks:
            self.forget()
            memory = self._memory * (1 - GRAM_MEMORY_SHARE)
            self._cache = blocks, KernelCache(self._values, blocks.points, memory)
        return CudaState(self._values, self._cache[1], qps, beta, gradient)

    def forget(self) -> None:
        self._cache = None

    def close(self) -> None:
        self.forget()
        self._device.release()


def _weighted_sums(
    values: DeviceValues, points: Indices, weights: Matrix, count: int, queries: Callable[[slice], Points]
) -> Floats:
    """``weights @ k(points, queries)`` on the host, for ``count`` queries that come a run at a time."""
    device, n_functions = values.device, weights.shape[0]
    out = device.xp.zeros((n_functions, count))
    for across in pieces(count, values.rows_at_once(min(len(points), int(values.at_once**0.5)))):
        columns, width = queries(across), across.stop - across.start
        targets = Targets(out, np.arange(n_functions) * count + across.start, np.full(n_functions, width))
        for down in pieces(len(points), values.rows_at_once(width)):
            terms = weights if down == slice(0, len(points)) else weights[:, down]
            rows = values.matrix(points[down], columns)
            add_rows(device, rows, terms.indptr, terms.indices, terms.data, targets)
    return device.download(out)
