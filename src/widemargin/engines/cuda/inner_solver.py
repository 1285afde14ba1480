"""Solves working sets on the GPU, many to a launch of ``smo.cu``, so that their Gram matrices stay there."""

import time
from collections.abc import Iterator

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.engines.base import WorkingSets
from widemargin.engines.cuda.cache import KernelCache
from widemargin.engines.cuda.device import Device, DeviceArray
from widemargin.engines.cuda.values import DeviceValues
from widemargin.engines.qps import QPBatch, runs
from widemargin.engines.strategy import MOST_WORKING_SET_SIZE

# The rows of the table of variables, in the order that block.cuh expects.
BETA, GRADIENT, LOWER, UPPER = range(4)
# The flags in a variable's code, as block.cuh reads them.
_IN_SECOND_SUM_FLAG = 4
_NEGATED_FLAG = 8
_THREADS_PER_WARP = 32
# Fewer variables for each thread make a step's arithmetic shorter, but its reductions longer.
_VARIABLES_PER_THREAD = 4
# This many threads hold the largest working set, each with as many variables as smo.cu allows.
_MOST_THREADS = 640
# A launch of this many steps takes some tens of milliseconds, so max_time and Ctrl-C are noticed soon.
_STEPS_PER_LAUNCH = 16_000
# Sets in one launch are padded to one size. A set that would grow by a larger factor waits for the next.
_MOST_PADDING_FACTOR = 4


class DeviceVariables:
    """A batch's variables as block.cuh describes them. Two more follow, which have no kernel values.

    ``padding`` cannot move, and fills a working set up to its batch's size. ``slack`` has no bounds and no
    cost, and so takes up whatever the others leave of a sum that the QP does not fix.
    """

    def __init__(self, device: Device, qps: QPBatch, beta: Floats, gradient: Floats) -> None:
        xp, count = device.xp, len(beta)
        self.padding, self.slack, self.stride = count, count + 1, count + 2
        self.table = xp.zeros((4, self.stride))
        for field, values in enumerate((beta, gradient, qps.lower, qps.upper)):
            self.table[field, :count].set(np.ascontiguousarray(values))
        self.table[LOWER:, self.slack] = device.upload([-np.inf, np.inf])
        codes = np.zeros(self.stride, dtype=np.int8)
        if qps.group is not None:
            codes[:count] |= qps.group * np.int8(_IN_SECOND_SUM_FLAG)
        if qps.signs is not None:
            codes[:count] |= (qps.signs < 0) * np.int8(_NEGATED_FLAG)
        self.codes, self.linear = device.upload(codes), device.upload(qps.linear)
        self.diagonal = None if qps.diagonal is None else device.upload(np.r_[qps.diagonal, 0, 0])
        self.signs = None if qps.signs is None else device.upload(np.r_[qps.signs, 1, 1], np.int8)


class InnerSolver:
    def __init__(
        self, values: DeviceValues, cache: KernelCache, qps: QPBatch, variables: DeviceVariables
    ) -> None:
        self._values, self._cache, self._device = values, cache, values.device
        self._qps, self._variables = qps, variables

    def __call__(
        self, sets: WorkingSets, beta: Floats, tolerance: Floats, steps: Indices, deadline: float
    ) -> Indices:
        """Improve ``beta``, which has an entry for each of the sets' variables. Return the steps taken."""
        taken = np.zeros_like(steps)
        for batch, size in self._batches(sets.sizes, steps):
            sizes = sets.sizes[batch]
            members, slots = runs(sets.offsets[batch], sizes), runs(np.arange(len(batch)) * size, sizes)
            variables = np.full((len(batch), size), self._variables.padding)
            if self._qps.sums == 0:
                variables[:, -1] = self._variables.slack
            variables.ravel()[slots] = sets.variables[members]
            solved, taken[batch] = self._solve(variables, tolerance[batch], steps[batch], deadline)
            beta[members] = solved.ravel()[slots]
            if time.perf_counter() > deadline:
                break
        return taken

    def _batches(self, sizes: Indices, steps: Indices) -> Iterator[tuple[Indices, int]]:
        """Sets of like size, as many as make one block of kernel values, and their padded size."""
        left = np.flatnonzero((steps > 0) & (sizes > 0))
        left = left[np.argsort(-sizes[left], kind="stable")]
        while len(left):
            size = -(-(int(sizes[left[0]]) + (self._qps.sums == 0)) // _THREADS_PER_WARP) * _THREADS_PER_WARP
            assert size <= MOST_WORKING_SET_SIZE
            candidates = left[: self._values.rows_at_once(size) // size]
            alike = _MOST_PADDING_FACTOR * (sizes[candidates] + _THREADS_PER_WARP) >= size
            count = max(1, int(np.count_nonzero(alike)))
            yield left[:count], size
            left = left[count:]

    def _solve(
        self, variables: Indices, tolerance: Floats, steps: Indices, deadline: float
    ) -> tuple[Floats, Indices]:
        device, (count, size) = self._device, variables.shape
        at = device.upload(variables)
        grams = self._hessians(variables, at)
        table, codes = self._variables.table.take(at, axis=1), self._variables.codes[at]
        warps = -(-size // (_VARIABLES_PER_THREAD * _THREADS_PER_WARP))
        threads = min(warps * _THREADS_PER_WARP, _MOST_THREADS)
        taken, going = np.zeros_like(steps), np.ones(count, dtype=bool)
        while going.any():
            now = device.upload(np.minimum(steps - taken, _STEPS_PER_LAUNCH) * going, np.int64)
            arguments = grams, table, at.size, codes, tolerance, now, size, max(self._qps.sums, 1)
            device.launch("smo", grams.dtype, count, threads, *arguments)
            took = device.download(now)
            taken += took
            going = (took == _STEPS_PER_LAUNCH) & (time.perf_counter() < deadline)
        return device.download(table[BETA]), taken

    def _hessians(self, variables: Indices, at: DeviceArray) -> DeviceArray:
        """``s_i s_j (K + D)_ij`` for each row of variables."""
        count, size = variables.shape
        real = np.where(variables < self._variables.padding, variables, variables[:, :1])
        points, cache = self._qps.segments.points[real], self._cache
        # Sparse products do not come in batches, so they are better made once, as rows.
        if cache.holds_all and not self._values.is_dense:
            grams = self._device.xp.empty((count, size, size), self._values.dtype)
            source = cache.rows, cache.rows.shape[1], cache.slots(points), cache.column_of[points]
            threads = min(size, 256)
            self._device.launch("gather_grams", grams.dtype, count * size, threads, *source, size, grams)
        else:
            grams = self._values.grams(points)
        if self._variables.diagonal is not None:
            diagonal = grams.reshape(count, -1)[:, :: size + 1]
            # With D below the rounding of K the sum could be indefinite, and no bounds would stop a step.
            least = 4 * float(np.finfo(grams.dtype).eps) * size**0.5 * abs(diagonal)
            diagonal += self._device.xp.maximum(self._variables.diagonal[at].astype(grams.dtype), least)
        if self._variables.signs is not None:
            signs = self._variables.signs[at]
            grams *= signs[:, :, None]
            grams *= signs[:, None, :]
        if self._qps.sums == 0:
            grams[:, -1] = grams[:, :, -1] = 0
        return grams
