"""The array types that the layers pass to one another, and the check of a sparse one."""

from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from scipy import sparse as sparse
else:
    _scipy_sparse = cache(lambda: import_module("scipy.sparse"))

    class _LazySparse:
        """`scipy.sparse`, imported on first use. That takes longer than LIBSVM's programs on a small file."""

        def issparse(self, matrix: Any) -> bool:
            return not isinstance(matrix, np.ndarray) and _scipy_sparse().issparse(matrix)

        def __getattr__(self, name: str) -> Any:
            return getattr(_scipy_sparse(), name)

    sparse = _LazySparse()

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
# Points, one a row: a NumPy array or a CSR matrix of float32 or float64, or their kin in CuPy or Dask.
Matrix: TypeAlias = Any
# No BLAS shares a dot product of this many values among threads.
_MOST_VALUES_FOR_BLAS = 1024


def dense(matrix: Matrix) -> Floats:
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix)


def contiguous(values: NDArray[Any]) -> NDArray[Any]:
    """The array itself if the native core can read it in place, and otherwise a copy."""
    flags = values.flags
    return values if flags.c_contiguous and flags.aligned else values.copy()


def index_arrays(matrix: Matrix) -> tuple[NDArray[Any], NDArray[Any]]:
    """A compressed matrix's ``indices`` and ``indptr``, `contiguous` and of one type."""
    indices, offsets = matrix.indices, matrix.indptr
    if indices.dtype != offsets.dtype:
        indices, offsets = indices.astype(np.int64), offsets.astype(np.int64)
    return contiguous(indices), contiguous(offsets)


def is_frame(X: Any) -> bool:
    """Whether this is a table of pandas, Polars or Arrow, none of which need be installed."""
    return hasattr(X, "columns")


def dot(u: Floats, v: Floats) -> float:
    """BLAS is quickest to call, but on long vectors its rounding depends on its number of threads."""
    if u.size <= _MOST_VALUES_FOR_BLAS:
        return float(np.vdot(u, v))
    return float(np.einsum("i,i", u.ravel(), v.ravel()))


def check_sparse_indices(matrix: Matrix) -> None:
    """Raise `ValueError` if a compressed matrix points outside itself. Native loops trust its indices."""
    # SciPy checks no index when the last pointer is 0 or less, however large the others are.
    if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
        raise ValueError("The sparse matrix is corrupt: indptr must be a non-decreasing sequence.")
    # On a new object, since SciPy's check may rebind the arrays.
    parts = matrix.data, matrix.indices, matrix.indptr
    type(matrix)(parts, shape=matrix.shape).check_format(full_check=True)


def pieces(size: int, most: int) -> Iterator[slice]:
    """``range(size)`` as consecutive slices of at most ``most``."""
    return (slice(first, min(first + most, size)) for first in range(0, size, most))
