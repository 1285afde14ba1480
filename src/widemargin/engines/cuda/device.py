"""CuPy's current GPU: finding it, its memory, points that are on it already, and launching device code."""

from functools import cache
from importlib.resources import files
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from widemargin._arrays import Floats, Matrix, pieces
from widemargin.engines.remote import Moments, RemotePoints

DeviceArray: TypeAlias = Any

_SOURCES = "block.cuh", "rows.cu", "additive.cu", "selection.cu", "measures.cu", "smo.cu"
# These must equal the macros of the same names in rows.cu and additive.cu, since they size the launches.
TILE = 1024
POINTS_A_BLOCK = 8
SQUARE = 32
# CuPy uploads through page-locked memory, which it then keeps. Larger arrays are copied directly.
_MOST_STAGED_BYTES = 1 << 20
_INSTALL = 'Install the extra "cuda12" or "cuda13", whichever the driver supports, or use device="cpu".'
# Points are converted to float64 in pieces, so that no copy of the whole matrix is needed.
_VALUES_CONVERTED_AT_ONCE = 1 << 24


class NoDeviceError(RuntimeError):
    """CuPy or a GPU is missing, or does not work."""


def device_source() -> str:
    return "\n".join(files(__package__).joinpath(name).read_text(encoding="utf-8") for name in _SOURCES)


def current_device() -> "Device":
    try:
        import cupy
    except ImportError as error:
        raise NoDeviceError(
            f'device="cuda" needs an NVIDIA GPU and CuPy, which cannot be imported ({error}). {_INSTALL}'
        ) from error
    try:
        found, cause = cupy.cuda.runtime.getDeviceCount(), "no device is visible"
    except RuntimeError as error:
        found, cause = 0, str(error)
    if not found:
        raise NoDeviceError(
            f'device="cuda" needs an NVIDIA GPU, and CUDA finds none ({cause}). Use device="cpu".'
        )
    return _opened(cupy, cupy.cuda.runtime.getDevice())


@cache
def _opened(cupy: Any, number: int) -> "Device":
    device = Device(cupy)
    try:
        # CuPy loads cuBLAS and the compiler when they are first used, which would be midway through a fit.
        device.multiplies_in_float32()
    except Exception as error:
        raise NoDeviceError(f"GPU {number} cannot multiply two matrices ({error}). {_INSTALL}") from error
    return device


class Device:
    def __init__(self, cupy: Any) -> None:
        self.xp = cupy
        self._modules: dict[str, Any] = {}
        self._functions: dict[tuple[str, str], Any] = {}

    def multiplies_in_float32(self) -> bool:
        """CuPy can be told to round factors to TF32's 11 bits, which no error estimate here allows for."""
        fine = self.xp.full((256, 256), 1 + 2**-20, dtype=np.float32)
        return bool((fine @ self.xp.eye(256, dtype=np.float32) == fine).all())

    def free_bytes(self) -> int:
        """What can still be allocated, on the device and under the limit of CuPy's pool."""
        pool = self.xp.get_default_memory_pool()
        free = self.xp.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        return int(min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free)

    def release(self) -> None:
        """Give the pool's unused memory back to the device."""
        self.xp.get_default_memory_pool().free_all_blocks()

    def upload(self, array: Any, dtype: Any = None) -> DeviceArray:
        """A C-ordered array on the device, from one that is there or on the host."""
        if isinstance(array, self.xp.ndarray):
            return self.xp.ascontiguousarray(array, dtype)
        array = np.ascontiguousarray(array, dtype)
        if array.nbytes <= _MOST_STAGED_BYTES:
            return self.xp.asarray(array)
        copy = self.xp.empty(array.shape, array.dtype)
        copy.set(array)
        return copy

    def upload_sparse(self, matrix: Matrix) -> DeviceArray:
        from cupyx.scipy import sparse

        # Made again from its parts, which narrows the indices to 32 bits where they fit.
        matrix = csr_matrix((matrix.data, matrix.indices, matrix.indptr), matrix.shape)
        parts = tuple(self.upload(part) for part in (matrix.data, matrix.indices, matrix.indptr))
        return sparse.csr_matrix(parts, shape=matrix.shape)

    def download(self, array: DeviceArray) -> NDArray[Any]:
        return np.asarray(self.xp.asnumpy(array))

    def launch(self, name: str, dtype: Any, blocks: int, threads: int, *arguments: Any) -> None:
        """Run a function of the device code, compiled for ``dtype``. Arrays of the host are uploaded."""
        real = "float" if dtype == np.float32 else "double"
        if real not in self._modules:
            options = "--std=c++17", f"-DREAL={real}"
            self._modules[real] = self.xp.RawModule(code=device_source(), options=options)
        if (real, name) not in self._functions:
            self._functions[real, name] = self._modules[real].get_function(name)
        if blocks:
            function = self._functions[real, name]
            function((int(blocks),), (int(threads),), tuple(map(self._argument, arguments)))

    def _argument(self, value: Any) -> Any:
        if value is None:
            return np.int64(0)
        if isinstance(value, int | np.integer):
            return np.int64(value)
        return self.upload(value) if isinstance(value, np.ndarray) else value


class DevicePoints(RemotePoints):
    """A dense CuPy array of finite float32 or float64 values. A slice of it stays on the device."""

    def __init__(self, array: DeviceArray) -> None:
        self.array, self.shape, self._device = array, array.shape, current_device()

    def __getitem__(self, rows: Any) -> Matrix:
        if isinstance(rows, slice):
            return DevicePoints(self.array[rows])
        return self._device.download(self.array[self._device.upload(rows)])

    def moments(self, shares: Floats) -> Moments:
        (n, d), download = self.shape, self._device.download
        mean = shares @ download(self.array.sum(axis=1, dtype=np.float64)) / d
        parts = pieces(n, _VALUES_CONVERTED_AT_ONCE // d + 1)
        deviations = (self.array[part].astype(np.float64) - mean for part in parts)
        squares = np.concatenate([download((part * part).sum(axis=1)) for part in deviations])
        return Moments(mean, shares[shares > 0] @ squares[shares > 0])

    def min(self) -> float:
        return float(self.array.min())

    def max(self) -> float:
        return float(self.array.max())


def unwrapped(X: Matrix) -> Matrix:
    return X.array if isinstance(X, DevicePoints) else X
