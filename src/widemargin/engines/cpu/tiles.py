"""What the native core computes kernel values from: a kernel's table, tiles, and packed support vectors."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from widemargin import native
from widemargin._arrays import Floats, Indices, Matrix, sparse
from widemargin.engines.base import RoughExpansion, RoughSums
from widemargin.engines.cpu.layouts import Layout, native_points
from widemargin.kernels import Kernel, Polynomial
from widemargin.native.resources import thread_count

# So few queries cannot fill the processor's vector lanes, so the support vectors go in the lanes instead.
FEW_ROWS = 8
# One thread does this many multiplications in the time that it takes to wake a second.
_MOST_WORK_FOR_ONE_THREAD = 1 << 19

#: The offsets, columns and values of a CSR matrix.
Weights = tuple[Indices, Indices, Floats]


def kernel_table(kernel: Kernel) -> Floats:
    """A row for each node, in postfix order: its kind, gamma, offset, exponent, and row of scales or −1."""
    places: dict[Any, int] = {dot: place for place, dot in enumerate(kernel._scaled_dots)}
    rows = [
        (node._native_kind, *node._numbers(), places.get(node._additive, -1)) for node in kernel._postfix()
    ]
    return np.array(rows, dtype=np.float64)


def csr_parts(coefficients: Matrix) -> Weights:
    if sparse.issparse(coefficients):
        matrix = coefficients.tocsr()
        return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data.astype(np.float64)
    matrix = np.asarray(coefficients, dtype=np.float64)
    rows, columns = np.divmod(np.flatnonzero(matrix != 0), matrix.shape[1] or 1)
    return np.searchsorted(rows, np.arange(len(matrix) + 1)), columns, matrix[rows, columns]


@dataclass(frozen=True, eq=False)
class Tiles:
    """The core's tiles, with the classes that match their precision."""

    handle: Any
    layout: Layout
    float32: bool

    def sibling(self, name: str) -> Any:
        return getattr(native.core(), name + ("32" if self.float32 else "64"))

    def expansion(self, points: Indices, weights: Weights, threads: int, *, keep: bool) -> Any:
        """With ``keep``, the points stay packed for later calls, outside the memory."""
        return self.sibling("PackedExpansion")(self.handle, points, *weights, keep, threads)


class PackedModel:
    """The function ``X ↦ weights @ k(points, X)``. It packs the points in each form that queries need.

    ``real_tiles`` makes floating-point tiles, for queries that integer ``tiles`` cannot hold exactly.
    """

    def __init__(
        self,
        kernel: Kernel,
        tiles: Tiles,
        real_tiles: Callable[[], Tiles],
        weights: Weights,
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


def rough_expansion(
    tiles: Tiles, coefficients: Matrix, sizes: Matrix, bits: int, n_jobs: int | None
) -> RoughExpansion:
    """As `Engine.rough_expansion`. No data can depend on the rounding, since its seed is new each time."""
    # The squares are summed in float32, so they are taken relative to the largest.
    unit, functions = abs(sizes).max(), coefficients.shape[0]
    weights, seed = sparse.vstack([coefficients, (sizes / unit).power(2)]), secrets.randbits(64)
    packed = native.core().RoughExpansion(
        tiles.handle, bits, seed, *csr_parts(weights), functions, thread_count(n_jobs)
    )
    own_steps, own_norms = np.empty((2, coefficients.shape[1]))
    packed.describe(own_steps, own_norms)

    def sums(X: Matrix) -> RoughSums:
        out, (steps, norms) = np.zeros((weights.shape[0], X.shape[0])), np.empty((2, X.shape[0]))
        packed.add_to(out, steps, norms, native_points(X), thread_count(n_jobs))
        return RoughSums(out[:functions], out[functions:] * (unit * own_steps.max()) ** 2, steps, norms)

    return RoughExpansion(sums, own_steps, own_norms)


def monomial_expansion(
    kernel: Polynomial, points: Matrix, coefficients: Matrix, n_jobs: int | None
) -> Callable[[Matrix], Floats]:
    """The function ``X ↦ coefficients @ k(points, X)``, multiplied out into monomials of the features."""
    numbers = int(kernel.degree), float(kernel.gamma), float(kernel.coef0)
    polynomials = native.core().Monomials(
        native_points(points), *numbers, *csr_parts(coefficients), thread_count(n_jobs)
    )

    def expansion(X: Matrix) -> Floats:
        out = np.zeros((coefficients.shape[0], X.shape[0]))
        polynomials.add_to(out, native_points(X), 1 if X.shape[0] <= FEW_ROWS else thread_count(n_jobs))
        return out

    return expansion
