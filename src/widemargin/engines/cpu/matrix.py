"""The native solver on a matrix of kernel values, which it reads in place."""

from collections.abc import Callable
from typing import Any

import numpy as np

from widemargin import native
from widemargin._arrays import Floats, Indices, Matrix
from widemargin.engines import scales
from widemargin.engines.cpu.engine import NativeEngine, _Tiles
from widemargin.engines.cpu.layouts import Layout, native_points
from widemargin.native.resources import thread_count

# A value is one load. A cache would only be a second copy of the matrix.
_IN_PLACE = Layout("matrix", work=1)
# This many rows are checked against the diagonal, since checking all would read the whole matrix.
_ROWS_CHECKED_FOR_FLOAT32 = 8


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
        self._K, self._points = K, native_points(K)
        self._slots = np.arange(len(K)) if slots is None else slots
        self._diagonal = K.diagonal().astype(np.float64) if diagonal is None else diagonal
        self._real = self._fastest = _IN_PLACE
        self._keep_dots = self._caching = False
        self._use(tol > 0 and self._suits_float32(tol))

    def _suits_float32(self, tol: float) -> bool:
        """Estimates of rounding assume that the diagonal bounds the other values, so a few rows are tried."""
        lengths, step = np.sqrt(np.abs(self._diagonal)), self.n_points // _ROWS_CHECKED_FOR_FLOAT32 + 1
        if not scales.in_float32_range(lengths.max() ** 2) or tol < 16 * _rounding(True):
            return False
        return bool((np.abs(self._K[::step]) <= 1.01 * np.outer(lengths[::step], lengths)).all())

    def _make_tiles(self, layout: Layout, float32: bool) -> _Tiles:
        build = native.core().matrix_tiles32 if float32 else native.core().matrix_tiles64
        return _Tiles(build(self._points, self._slots, self._diagonal), layout, float32)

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
