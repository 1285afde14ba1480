"""Points that are not in this process's memory, and the little that an estimator may ask of them."""

import sys
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from widemargin._arrays import Floats, Matrix, sparse
from widemargin.engines.cpu.layouts import native_points
from widemargin.native.resources import thread_count


def _is_instance(X: Any, module: str, name: str) -> bool:
    """`isinstance` that does not import the module: until it is loaded, its classes have no instances."""
    return isinstance(X, getattr(sys.modules.get(module), name, ()))


def is_dask(X: Any) -> bool:
    if type(X) is np.ndarray or "dask" not in sys.modules:
        return False
    is_frame = any(_is_instance(X, "dask.dataframe", name) for name in ("DataFrame", "Series"))
    return is_frame or _is_instance(X, "dask.array", "Array")


def is_cupy(X: Any) -> bool:
    return _is_instance(X, "cupy", "ndarray")


def on_host(X: Any) -> Any:
    """A CuPy array or sparse matrix as NumPy's or SciPy's, and anything else as it is."""
    if type(X) is np.ndarray:
        return X
    is_sparse = any(_is_instance(X, "cupyx.scipy.sparse", name) for name in ("spmatrix", "sparray"))
    return X.get() if is_sparse or is_cupy(X) else X


class Moments(NamedTuple):
    """The mean and spread of a matrix's entries, with rows counted by shares that sum to 1."""

    mean: float
    spread: float  # the variance, times the number of columns


def moments(X: Matrix, shares: Floats) -> Moments:
    if isinstance(X, RemotePoints):
        return X.moments(shares)
    d = X.shape[1]
    with np.errstate(all="ignore"):
        if sparse.issparse(X):
            stored = np.diff(X.indptr)
            values, each = X.data.astype(np.float64), shares.repeat(stored)
            mean = (each * values).sum() / d
            zeros = (shares * (d - stored)).sum()
            return Moments(mean, (each * np.square(values - mean)).sum() + zeros * mean * mean)
        points, threads = native_points(X), thread_count() if X.size > 1 << 18 else 1
        mean = (shares * points.sums(threads)).sum() / d
        squares = points.squared_norms(np.full(d, mean), threads)
        return Moments(mean, (shares * squares)[shares > 0].sum())


class RemotePoints(ABC):
    shape: tuple[int, int]

    @abstractmethod
    def __getitem__(self, rows: Any) -> Matrix:
        """Some rows. An array of indices brings them to the host."""

    @abstractmethod
    def moments(self, shares: Floats) -> Moments: ...

    @abstractmethod
    def min(self) -> float: ...

    @abstractmethod
    def max(self) -> float: ...
