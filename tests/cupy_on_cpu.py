"""A stand-in for CuPy, so that the CUDA engine's tests run without a GPU.

It computes with NumPy, and is at least as strict as CuPy: its arrays do not mix with NumPy's or turn into
them unasked, and it has only the functions listed here. `RawModule` builds the real device code for the CPU.
`meter` counts operations, transfers and memory. It shows that the logic is right, and says nothing of speed.
"""

import ctypes
import operator
import os
import re
import shlex
import subprocess
import tempfile
import weakref
from functools import cache
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
from scipy import sparse

FUNCTIONS = """arange ascontiguousarray dot empty exp eye full full_like isfinite maximum nonzero tanh
zeros""".split()  # noqa: SIM905
METHODS = ("all", "astype", "max", "min", "reshape", "sum", "take", "transpose")
OPERATORS = """abs add and eq ge getitem gt iadd imul invert le lt matmul mod mul neg or pow sub truediv
floordiv""".split()  # noqa: SIM905
FREE_MEMORY = 1 << 29
COMPILER = shlex.split(os.environ.get("CXX") or "c++")

meter = SimpleNamespace(operations=0, downloaded=0, uploaded=0, held=0, peak=0, limit=0)


def _release(size):
    meter.held -= size


def _wrap(result, operands=()):
    if isinstance(result, tuple):
        return tuple(_wrap(part) for part in result)
    result = np.asarray(result)
    if not any(
        np.may_share_memory(result, operand) for operand in operands if isinstance(operand, np.ndarray)
    ):
        meter.held += result.nbytes
        meter.peak = max(meter.peak, meter.held)
        weakref.finalize(result if result.base is None else result.base, _release, result.nbytes)
    return ndarray(result)


def _unwrap(value):
    if isinstance(value, np.ndarray) or sparse.issparse(value):
        raise TypeError(
            f"Unsupported type {type(value)}: an array of the host, in an operation on the device"
        )
    if isinstance(value, list | tuple):
        return type(value)(_unwrap(part) for part in value)
    return value._values if isinstance(value, ndarray) else value


def _on_device(function):
    def call(*arguments, **options):
        meter.operations += 1
        arguments, options = _unwrap(arguments), {name: _unwrap(value) for name, value in options.items()}
        with np.errstate(all="ignore"):
            return _wrap(function(*arguments, **options), (*arguments, *options.values()))

    return call


class ndarray:
    __array_ufunc__ = None

    def __init__(self, values):
        self._values = values
        self.shape, self.ndim, self.size, self.dtype = values.shape, values.ndim, values.size, values.dtype

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __len__(self):
        return len(self._values)

    def __bool__(self):
        return bool(self._values)

    def __float__(self):
        return float(self._values)

    def __setitem__(self, key, value):
        meter.operations += 1
        self._values[_unwrap(key)] = _unwrap(value)

    def get(self):
        meter.downloaded += self._values.nbytes
        return self._values.copy()

    def set(self, values):
        assert self._values.flags.c_contiguous
        assert (values.shape, values.dtype) == (self.shape, self.dtype)
        meter.uploaded += values.nbytes
        self._values[...] = values

    T = property(lambda self: ndarray(self._values.T))


for _name in METHODS:
    setattr(ndarray, _name, _on_device(getattr(np.ndarray, _name)))
for _name in OPERATORS:
    _operation = getattr(operator, f"__{_name}__")
    setattr(ndarray, f"__{_name}__", _on_device(_operation))
    setattr(ndarray, f"__r{_name}__", _on_device(lambda a, b, operation=_operation: operation(b, a)))


class spmatrix:
    def __init__(self, matrix, shape=None):
        matrix = matrix if shape is None else sparse.csr_array(_unwrap(matrix), shape)
        if not sparse.issparse(matrix) or matrix.dtype.kind != "f":
            raise TypeError("The stand-in is made from a SciPy matrix of floats.")
        self._matrix, self.shape = sparse.csr_array(matrix, copy=True), matrix.shape

    data = property(lambda self: ndarray(self._matrix.data))
    indices = property(lambda self: ndarray(self._matrix.indices))
    indptr = property(lambda self: ndarray(self._matrix.indptr))

    def __getitem__(self, rows):
        return spmatrix(self._matrix[_unwrap(rows)])

    def __matmul__(self, other):
        return _wrap(self._matrix @ _unwrap(other))

    def astype(self, dtype):
        return spmatrix(self._matrix.astype(dtype))

    def toarray(self):
        return _wrap(self._matrix.toarray())

    def get(self):
        return sparse.csr_matrix(self._matrix)


def asarray(values, dtype=None):
    if isinstance(values, ndarray):
        return values if dtype is None else values.astype(dtype, copy=False)
    values = np.array(values, dtype)
    meter.uploaded += values.nbytes
    return _wrap(values)


def asnumpy(values):
    return values.get() if isinstance(values, ndarray) else np.asarray(values)


@cache
def _built(source, options):
    source += "".join(
        f"\nLAUNCHER({name})"
        for name in re.findall(r"__global__ void\s+(?:__launch_bounds__\S+\s+)?(\w+)\(", source)
    )
    with tempfile.TemporaryDirectory() as folder:
        shim, library = Path(__file__).with_name("cuda_on_cpu.hpp"), Path(folder) / "kernel.so"
        command = [*COMPILER, "-O1", "-shared", "-fPIC", *options]
        command += ["-include", shim, "-x", "c++", "-", "-o", library]
        subprocess.run(command, input=source, text=True, check=True)
        return ctypes.CDLL(str(library))


def _encoded(argument):
    if isinstance(argument, ndarray):
        assert argument._values.flags.c_contiguous
        return "p", np.int64(argument._values.ctypes.data).tobytes()
    if isinstance(argument, float):
        return "f", np.float64(argument).tobytes()
    assert type(argument) is np.int64
    return "i" if argument else "0", argument.tobytes()


class RawModule:
    def __init__(self, *, code, options):
        self._library = _built(code, options)

    def get_function(self, name):
        def launch(grid, block, arguments):
            assert block[0] in range(32, 1025, 32)
            meter.operations += 1
            kinds, values = zip(*map(_encoded, arguments), strict=True)
            status = getattr(self._library, f"launch_{name}")(
                grid[0], "".join(kinds).encode(), b"".join(values)
            )
            assert status != 1, "threads missed a barrier"
            assert status != 2, "the arguments are not of the function's types"

        return launch


def modules():
    """What to put in ``sys.modules``."""
    names = "cupy", "cupyx", "cupyx.scipy", "cupyx.scipy.sparse"
    cupy, cupyx, scipy, matrices = made = [ModuleType(name) for name in names]
    runtime = SimpleNamespace(
        getDeviceCount=lambda: 1, getDevice=lambda: 0, memGetInfo=lambda: (FREE_MEMORY, FREE_MEMORY)
    )
    pool = SimpleNamespace(
        free_bytes=lambda: 0,
        free_all_blocks=lambda: None,
        used_bytes=lambda: meter.held,
        get_limit=lambda: meter.limit,
    )
    vars(cupy).update({name: _on_device(getattr(np, name)) for name in FUNCTIONS})
    vars(cupy).update(ndarray=ndarray, asarray=asarray, asnumpy=asnumpy, RawModule=RawModule)
    vars(cupy).update(cuda=SimpleNamespace(runtime=runtime), get_default_memory_pool=lambda: pool)
    vars(matrices).update(spmatrix=spmatrix, csr_matrix=spmatrix)
    cupyx.scipy, scipy.sparse = scipy, matrices
    return dict(zip(names, made, strict=True))
