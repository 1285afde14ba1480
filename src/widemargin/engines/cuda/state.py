"""The dual state on the GPU. A round sends only its working sets to and from the host."""

import time

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.engines.base import DualState, Measures, Selection, WorkingSets
from widemargin.engines.cuda.cache import KernelCache, Targets, add_rows
from widemargin.engines.cuda.inner_solver import BETA, GRADIENT, DeviceVariables, InnerSolver
from widemargin.engines.cuda.values import DeviceValues
from widemargin.engines.qps import QPBatch
from widemargin.engines.strategy import FEWEST_VARIABLES_TO_SAMPLE
from widemargin.engines.subproblems import HostSolver

# A variable at a bound is unlikely to move if it is optimal by more than this share of the QP's violation,
# so it stays out of the working set.
_NEAR_VIOLATION_SHARE = 0.05
# A set that needs more steps is ill-conditioned, so it goes to the host, which has Newton's method.
_DEVICE_STEPS_PER_VARIABLE = 32
# Every set gets this many steps besides, so that a small one is not sent to the host too soon.
_EXTRA_DEVICE_STEPS = 1000
# In float32 a larger set stays on the device, where more steps still cost less than the host's Newton method.
_MOST_VARIABLES_FOR_HOST = 1000
# Only this share of the new variables are the worst violators. The others are drawn at random, which stops
# the model from swinging between rounds.
_STEEPEST_SHARE = 1 / 8


class CudaState(DualState):
    # Updating every variable's gradient costs less than a round's launches, so nothing is set aside.
    levels = 0

    def __init__(
        self, values: DeviceValues, cache: KernelCache, qps: QPBatch, beta: Floats, gradient: Floats
    ) -> None:
        self._values, self._cache, self._qps, self.beta = values, cache, qps, beta
        self._device = values.device
        self._variables = DeviceVariables(self._device, qps, beta, gradient)
        self._beta, self._gradient = self._variables.table[BETA], self._variables.table[GRADIENT]
        self._columns = self._device.upload(cache.column_of[qps.segments.points])
        self._inner_solver = InnerSolver(values, cache, qps, self._variables)
        self._salt = 0

    def _launch(self, name: str, which: Indices, most_threads: int, *arguments: object) -> None:
        """A thread block for each QP, on the table of variables."""
        threads = int(np.clip(self._qps.segments.sizes[which].max() // 128 * 32, 64, most_threads))
        table = self._variables.table, self._variables.stride, self._variables.codes
        self._device.launch(name, self._values.dtype, len(which), threads, *table, *arguments)

    def select(self, which: Indices, bound: Indices, free: Indices) -> Selection:
        xp, segments = self._device.xp, self._qps.segments
        starts, sizes = segments.offsets[which], segments.sizes[which]
        samples = (bound >= FEWEST_VARIABLES_TO_SAMPLE) & (bound < sizes)
        drawn = (bound * (1 - _STEEPEST_SHARE)).astype(np.int64) * samples
        spans = np.column_stack([starts, sizes, np.maximum(bound, 1), np.maximum(free, 1), drawn])
        chosen, summary = xp.zeros(len(self.beta), dtype=bool), xp.empty((len(which), 2, 4))
        self._salt = (self._salt + 0x9E3779B1) % (1 << 32)
        arguments = spans, self._qps.sums, _NEAR_VIOLATION_SHARE, self._salt
        self._launch("select_working_sets", which, 1024, *arguments, chosen, summary)
        variables = self._device.download(xp.nonzero(chosen)[0])
        highest, lowest, free_descent, n_free = np.moveaxis(self._device.download(summary), 2, 0)
        sets = WorkingSets(which, np.r_[np.searchsorted(variables, starts), len(variables)], variables)
        level = free_descent / np.where(n_free, n_free, np.nan)
        return Selection(sets, n_free.sum(axis=1).astype(np.int64), highest, lowest, level)

    def solve(
        self, sets: WorkingSets, tolerance: Floats, steps: Indices, seconds: float
    ) -> tuple[Floats, Indices]:
        deadline, beta = time.perf_counter() + seconds, self.beta[sets.variables]
        allowed = np.minimum(steps, _DEVICE_STEPS_PER_VARIABLE * sets.sizes + _EXTRA_DEVICE_STEPS)
        if self._values.dtype == np.float32:
            allowed = np.where(sets.sizes > _MOST_VARIABLES_FOR_HOST, steps, allowed)
        taken = self._inner_solver(sets, beta, tolerance, allowed, deadline)
        crawling = (taken == allowed) & (allowed < steps)
        if crawling.any() and time.perf_counter() < deadline:
            gradient = self._device.download(self._gradient[self._device.upload(sets.variables)])
            on_host = HostSolver(self._qps, self.beta, self._block, 0, self._values.dtype == np.float32)
            seconds = deadline - time.perf_counter()
            solved, host_steps = on_host(sets, gradient, tolerance, steps * crawling, seconds)
            if time.perf_counter() < deadline:
                beta = np.where(crawling.repeat(sets.sizes), solved, beta)
                taken = np.where(crawling, host_steps, taken)
        return beta, taken

    def _block(self, rows: Indices, columns: Indices) -> Floats:
        return self._device.download(self._values.matrix(rows, self._values.take(columns)))

    def move(self, sets: WorkingSets, beta: Floats) -> Floats:
        device, segments = self._device, self._qps.segments
        changed = np.flatnonzero(beta != self.beta[sets.variables])
        if not len(changed):
            return np.zeros(len(sets.which))
        moved, beta = sets.at(changed), beta[changed]
        step, at = beta - self.beta[moved.variables], device.upload(moved.variables)
        before = self._gradient[at]
        self.beta[moved.variables], self._beta[at] = beta, device.upload(beta)
        if self._variables.diagonal is not None:
            self._gradient[at] += self._variables.diagonal[at] * device.upload(step)
        starts, sizes = segments.offsets[sets.which], segments.sizes[sets.which]
        targets = Targets(self._gradient, starts, sizes, self._columns)
        for ready, slots in self._cache.fetch(segments.points[moved.variables]):
            terms = np.flatnonzero(ready)
            add_rows(device, self._cache.rows, terms.searchsorted(moved.offsets), slots, step[terms], targets)
        # A quadratic changes by the step times the mean of the gradients at its ends.
        return moved.total(step * device.download(before + self._gradient[at]) / 2)

    def measure(self, which: Indices, multipliers: Floats, caps: Floats) -> Measures:
        segments, out = self._qps.segments, self._device.xp.empty((len(which), len(Measures._fields)))
        spans = np.column_stack([segments.offsets[which], segments.sizes[which]])
        data = self._variables.linear, self._variables.diagonal
        self._launch("measure", which, 512, *data, spans, multipliers, caps, out)
        return Measures(*self._device.download(out).T)

    def gradient(self) -> Floats:
        return self._device.download(self._gradient[: len(self.beta)])
