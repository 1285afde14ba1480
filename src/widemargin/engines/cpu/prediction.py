"""A model's support vectors, packed for the native core in each form that its queries have needed."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices, Matrix
from widemargin.engines.cpu.layouts import native_points
from widemargin.kernels import Kernel
from widemargin.native.resources import thread_count

# So few queries cannot fill the processor's vector lanes, so the support vectors go in the lanes instead.
FEW_ROWS = 8
# One thread does this many multiplications in the time that it takes to wake a second.
_MOST_WORK_FOR_ONE_THREAD = 1 << 19


class PackedModel:
    """The function ``X ↦ weights @ k(points, X)``. ``weights`` are the offsets, columns and values of a CSR.

    ``real_tiles`` makes floating-point tiles, for queries that integer ``tiles`` cannot hold exactly.
    """

    def __init__(
        self,
        kernel: Kernel,
        tiles: Any,
        real_tiles: Callable[[], Any],
        weights: tuple[Indices, Indices, Floats],
        n_points: int,
        n_jobs: int | None,
    ) -> None:
        self._tiles, self._real_tiles, self._weights = tiles, cache(real_tiles), weights
        self._kernel, self._n_points, self._n_jobs = kernel, n_points, n_jobs
        self._packed: dict[tuple[bool, bool], Any] = {}

    def __call__(self, X: Matrix) -> Floats:
        self._kernel._check_signs(X)
        queries, layout, few = native_points(X), self._tiles.layout, X.shape[0] <= FEW_ROWS
        # The thread count is asked anew, since limits change during a model's life.
        serial = few and self._n_points * layout.work < _MOST_WORK_FOR_ONE_THREAD
        threads = 1 if serial else thread_count(self._n_jobs)
        form = layout.fits(queries, threads), few
        if form not in self._packed:
            self._packed[form] = self._pack(*form, threads)
        out = np.zeros((len(self._weights[0]) - 1, X.shape[0]))
        if few:
            self._packed[form].add_to(out, queries, threads)
        else:
            self._packed[form].add_to(out, queries, None, threads)
        return out

    def _pack(self, fits: bool, few: bool, threads: int) -> Any:
        tiles = self._tiles if fits else self._real_tiles()
        if few:
            return tiles.sibling("FewRowExpansion")(tiles.handle, *self._weights, threads)
        return tiles.expansion(np.arange(self._n_points), self._weights, threads, keep=True)
