"""Solves working sets on the GPU, many to a launch of ``smo.cu``, so that their Gram matrices stay there."""

import time
from collections.abc import Iterator
from dataclasses import replace
from importlib.resources import files

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.engines.formula import FormulaValues
from widemargin.engines.programs import runs
from widemargin.engines.subproblems import HostSolver, Subproblems

# As in smo.cu.
_ALPHA, _LOWER, _UPPER, _FIELDS = 0, 2, 3, 7
_MOST_THREADS, _WARP = 512, 32
# A set that takes more steps than this a variable is ill-conditioned. The host has Newton's method for it.
_PATIENCE = 32


class DeviceSolver:
    def __init__(self, values: FormulaValues) -> None:
        self._values, self._backend = values, values.backend
        source = files("widemargin.engines").joinpath("smo.cu").read_text(encoding="utf-8")
        self._smo = values.backend.xp.RawKernel(source, f"smo_{np.dtype(values.dtype).name}")
        self._host = HostSolver(0, values.dtype == np.float32)

    def __call__(self, problems: Subproblems, seconds: float) -> tuple[Floats, Indices]:
        deadline, sizes = time.perf_counter() + seconds, problems.sets.sizes
        beta, taken = problems.variables.beta.copy(), np.zeros(len(sizes), dtype=np.int64)
        allowed = np.minimum(problems.steps, _PATIENCE * sizes + 1000)
        for batch in self._batches(problems):
            at = runs(problems.sets.offsets[batch], sizes[batch])
            beta[at], taken[batch] = self._launch(problems, batch, at, allowed[batch])
            if time.perf_counter() > deadline:
                return beta, taken
        if (crawling := (taken == allowed) & (allowed < problems.steps)).any():
            again = replace(problems, steps=problems.steps * crawling)
            solved, steps = self._host(again, self._block, deadline - time.perf_counter())
            if time.perf_counter() < deadline:
                beta, taken = np.where(crawling.repeat(sizes), solved, beta), np.where(crawling, steps, taken)
        return beta, taken

    def _block(self, rows: Indices, columns: Indices) -> Floats:
        return self._backend.to_host(self._values.matrix(rows, columns))

    def _batches(self, problems: Subproblems) -> Iterator[Indices]:
        """Sets of like size, as many as make one block of kernel values."""
        sizes, left = problems.sets.sizes, problems.wanted
        left = left[np.argsort(-sizes[left], kind="stable")]
        while len(left):
            seats = int(sizes[left[0]]) + 1
            fit = self._values.at_once // (seats * max(seats, self._values.width * self._values.is_dense))
            count = max(1, int(np.count_nonzero(4 * (sizes[left[:fit]] + _WARP) >= seats)))
            yield left[:count]
            left = left[count:]

    def _launch(
        self, problems: Subproblems, batch: Indices, at: Indices, allowed: Indices
    ) -> tuple[Floats, Indices]:
        xp, sizes = self._backend.xp, problems.sets.sizes[batch]
        beta, gradient, lower, upper, diagonal, group, signs = (values[at] for values in problems.variables)
        seats = int(sizes.max()) + 1
        owner, seat = np.arange(len(batch)).repeat(sizes), runs(np.zeros_like(sizes), sizes)
        points = problems.points[problems.sets.offsets[batch], None].repeat(seats, axis=1)
        points[owner, seat] = problems.points[at]
        tables = np.zeros((len(batch), _FIELDS, seats))
        low, high = np.where(signs > 0, lower, -upper), np.where(signs > 0, upper, -lower)
        tables[owner, :, seat] = np.c_[signs * beta, -signs * gradient, low, high, diagonal, group, signs]
        if problems.sums == 0:
            # A variable without bounds or cost takes up whatever the others leave of a sum.
            tables[:, _LOWER, -1], tables[:, _UPPER, -1] = -np.inf, np.inf

        grams = xp.ascontiguousarray(self._values.grams(points), dtype=self._values.dtype)
        state, tolerance, steps = (xp.asarray(part) for part in (tables, problems.tolerance[batch], allowed))
        threads = int(np.clip(1 << (seats // 2).bit_length(), _WARP, _MOST_THREADS))
        arguments = grams, state, tolerance, steps, np.int32(seats), np.int32(max(problems.sums, 1))
        self._smo((len(batch),), (threads,), arguments)
        return signs * self._backend.to_host(state[:, _ALPHA])[owner, seat], self._backend.to_host(steps)
