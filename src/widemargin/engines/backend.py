"""Where the array engine's arrays live: in NumPy on the host, or in CuPy on a device."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from widemargin._arrays import Matrix

# An array of a backend's own library.
Array: TypeAlias = Any
# A dense product does this many multiplications in the time that a sparse one does one.
_DENSE_ADVANTAGE = 16


def pieces(size: int, most: int) -> Iterator[slice]:
    return (slice(first, min(first + most, size)) for first in range(0, size, most))


@dataclass(frozen=True)
class Backend:
    xp: Any
    csr: Callable[[Matrix], Array]  # from one of SciPy's
    to_host: Callable[[Array], NDArray[Any]]

    def weights(self, matrix: Matrix) -> Array:
        """A sparse matrix of the host, in the form that multiplies kernel values fastest."""
        if matrix.shape[0] * matrix.shape[1] <= _DENSE_ADVANTAGE * matrix.nnz or not matrix.nnz:
            return self.xp.asarray(matrix.toarray())
        return self.csr(matrix.tocsr())


HOST = Backend(np, sparse.csr_array, np.asarray)
