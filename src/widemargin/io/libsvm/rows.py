"""Sparse rows without SciPy, which takes longer to import than LIBSVM's programs take on a small file."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widemargin._arrays import Floats, Indices, Matrix, sparse

# A matrix of up to this many cells is made dense, since importing SciPy would cost more than sparsity saves.
_MOST_CELLS_TO_DENSIFY = 1 << 20
# So few rows are done on one thread sooner than joblib, which counts the usable cores, is imported.
_MOST_ROWS_FOR_ONE_THREAD = 2000


@dataclass(frozen=True)
class CompressedRows:
    """The arrays of a CSR matrix, under SciPy's names. Most linear fits need no more."""

    data: Floats
    indices: NDArray[Any]
    indptr: NDArray[Any]
    shape: tuple[int, int]

    @staticmethod
    def of(X: Matrix) -> "CompressedRows":
        """From an array, or from anything else that has these attributes."""
        if not isinstance(X, np.ndarray):
            return CompressedRows(X.data, X.indices, X.indptr, X.shape)
        rows, columns = X.nonzero()
        return CompressedRows(X[rows, columns], columns, rows.searchsorted(np.arange(len(X) + 1)), X.shape)

    @property
    def size(self) -> int:
        return len(self.data)

    def __getitem__(self, rows: Any) -> Matrix:
        return self.tocsr()[rows]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        X = np.zeros(self.shape, dtype)
        X[self.entry_rows(), self.indices] = self.data
        return X

    def entry_rows(self) -> Indices:
        """The row of each stored value."""
        return np.arange(self.shape[0]).repeat(np.diff(self.indptr))

    def part(self, start: int, stop: int) -> "CompressedRows":
        offsets = self.indptr[start : stop + 1]
        own = slice(offsets[0], offsets[-1])
        shape = len(offsets) - 1, self.shape[1]
        return CompressedRows(self.data[own], self.indices[own], offsets - offsets[0], shape)

    def tocsr(self) -> Matrix:
        return sparse.csr_array((self.data, self.indices, self.indptr), shape=self.shape)

    def dense_if_small(self, with_scipy: bool = True) -> Matrix:
        """An array, or else SciPy's matrix, or these rows themselves."""
        if self.shape[0] * self.shape[1] <= _MOST_CELLS_TO_DENSIFY:
            return np.asarray(self)
        return self.tocsr() if with_scipy else self


def on_used_columns(*matrices: Matrix) -> list[Matrix]:
    """The matrices at one width, which is no more than the number of their entries."""
    parts = [CompressedRows.of(X) for X in matrices]
    width = max(X.shape[1] for X in parts)
    indices = [X.indices for X in parts]
    if width > sum(map(len, indices)):
        used = np.unique(np.concatenate(indices))
        width, indices = len(used), [np.searchsorted(used, columns) for columns in indices]
    return [
        CompressedRows(X.data, columns, X.indptr, (X.shape[0], max(width, 1))).dense_if_small()
        for X, columns in zip(parts, indices, strict=True)
    ]


def n_jobs_for(*matrices: Matrix) -> int | None:
    """One thread for small work, since counting the usable cores imports joblib."""
    small = all(isinstance(X, np.ndarray) and len(X) <= _MOST_ROWS_FOR_ONE_THREAD for X in matrices)
    return 1 if small else None
