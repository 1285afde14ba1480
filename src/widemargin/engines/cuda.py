"""The array engine on a GPU: CuPy in place of NumPy, and an inner solver that runs on the device."""

from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from widemargin._arrays import Floats, Matrix
from widemargin.engines.array import ArrayEngine, Solver
from widemargin.engines.backend import Array, Backend, pieces
from widemargin.engines.base import GRAM_SHARE
from widemargin.engines.device_solver import DeviceSolver
from widemargin.engines.formula import FormulaValues
from widemargin.engines.remote import Moments, RemotePoints
from widemargin.kernels.functions import Kernel
from widemargin.native import resources

# "auto" takes this share of the device's free memory, and leaves the rest for the data and for others.
_AUTO_SHARE = 0.5
# A kernel value, its temporaries, and the points that it comes from.
_BYTES_A_VALUE = 48
# A block of kernel values: enough to be worth a launch, and few enough for 32-bit indices.
_LEAST_AT_ONCE, _MOST_AT_ONCE = 1 << 14, 1 << 27


class NoDeviceError(RuntimeError):
    """CuPy or a GPU is missing."""


def device_backend() -> Backend:
    """CuPy, on its current device."""
    try:
        import cupy
        from cupyx.scipy import sparse
    except ImportError as error:
        raise NoDeviceError(
            f'device="cuda" needs an NVIDIA GPU and CuPy, which cannot be imported ({error}). '
            'Run pip install "widemargin[cuda]", or use device="cpu".'
        ) from error
    try:
        found, cause = cupy.cuda.runtime.getDeviceCount(), "no device is visible"
    except RuntimeError as error:
        found, cause = 0, str(error)
    if not found:
        raise NoDeviceError(
            f'device="cuda" needs an NVIDIA GPU, and CUDA finds none ({cause}). Use device="cpu".'
        )

    def csr(matrix: Matrix) -> Array:
        # Made again from its parts, which narrows the indices to 32 bits where they fit.
        return sparse.csr_matrix(csr_matrix((matrix.data, matrix.indices, matrix.indptr), matrix.shape))

    return Backend(cupy, csr, cupy.asnumpy)


def _multiplies_in_float32(xp: Any) -> bool:
    """CuPy can be told to round factors to TF32's 11 bits, which no error estimate here allows for."""
    fine = xp.full((256, 256), 1 + 2**-20, dtype=np.float32)
    return bool((fine @ xp.eye(256, dtype=np.float32) == fine).all())


class DevicePoints(RemotePoints):
    """A dense CuPy array of finite float32 or float64 values. A slice of it stays on the device."""

    def __init__(self, array: Array) -> None:
        self.array, self.shape, self._backend = array, array.shape, device_backend()

    def __getitem__(self, rows: Any) -> Matrix:
        if isinstance(rows, slice):
            return DevicePoints(self.array[rows])
        return self._backend.to_host(self.array[self._backend.xp.asarray(rows)])

    def moments(self, shares: Floats) -> Moments:
        (n, d), to_host = self.shape, self._backend.to_host
        mean = shares @ to_host(self.array.sum(axis=1, dtype=np.float64)) / d
        deviations = (self.array[part].astype(np.float64) - mean for part in pieces(n, (1 << 24) // d + 1))
        squares = np.concatenate([to_host((part * part).sum(axis=1)) for part in deviations])
        return Moments(mean, shares[shares > 0] @ squares[shares > 0])

    def min(self) -> float:
        return float(self.array.min())

    def max(self) -> float:
        return float(self.array.max())


def _unwrapped(X: Matrix) -> Matrix:
    return X.array if isinstance(X, DevicePoints) else X


class CudaEngine(ArrayEngine):
    # Beside the cost of a round's launches they are. The schedule then takes fewer, larger rounds.
    cheap = True
    _values: FormulaValues

    def __init__(
        self, X: Matrix, kernel: Kernel, cache_size: float | str, tol: float, may_shift: bool
    ) -> None:
        backend = device_backend()
        xp = backend.xp
        if isinstance(cache_size, str):
            free = xp.cuda.runtime.memGetInfo()[0] + xp.get_default_memory_pool().free_bytes()
            budget = int(_AUTO_SHARE * free)
        else:
            budget = resources.cache_bytes(cache_size)
        at_once = int(np.clip(budget * GRAM_SHARE / _BYTES_A_VALUE, _LEAST_AT_ONCE, _MOST_AT_ONCE))
        tol = tol if tol > 0 and _multiplies_in_float32(xp) else 0.0
        values = FormulaValues(_unwrapped(X), kernel, backend, at_once, tol, may_shift)
        super().__init__(values, budget)
        self.origin = values.origin

    def _use(self, values: Any) -> None:
        super()._use(values)
        self.rounding = values.rounding

    def refine(self) -> None:
        self._use(self._values.exact())

    def set_kernel(self, kernel: Any) -> None:
        self._use(self._values.with_kernel(kernel))

    def expansion(self, coefficients: Matrix) -> Any:
        evaluate = super().expansion(coefficients)
        return lambda X: evaluate(_unwrapped(X))

    def solver(self) -> Solver:
        return DeviceSolver(self._values)

    def close(self) -> None:
        self._caches = {}
        self.backend.xp.get_default_memory_pool().free_all_blocks()
