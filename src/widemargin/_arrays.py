"""The array types that the layers pass to one another."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
# Points, one a row: a NumPy array or a CSR matrix of float32 or float64, or their kin in CuPy or Dask.
Matrix: TypeAlias = Any


def dense(matrix: Matrix) -> Floats:
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix)
