"""A fitted matrix that users may edit, and that a model may keep in less memory than they see.

An edit in place, such as ``model.dual_coef_[0] *= 2``, must count, but comparing the support vectors with a
copy takes longer than a prediction of one row. So the model has a value of its own, and lends users a copy.
The two are compared only while someone holds that copy.
"""

import weakref
from copy import deepcopy
from typing import Any

import numpy as np
from scipy import sparse

from widemargin._arrays import Matrix

_CSR_PARTS = ("data", "indices", "indptr")


def _is_csr(value: Any) -> bool:
    return bool(sparse.issparse(value) and value.format == "csr")


def equal(first: Any, second: Any) -> bool:
    if not sparse.issparse(first):
        return np.array_equal(first, second.toarray() if sparse.issparse(second) else second)
    first, second = first.tocsr(), second.tocsr()
    return all(np.array_equal(getattr(first, name), getattr(second, name)) for name in ("shape", *_CSR_PARTS))


class Stored:
    """``value`` is never written to. If ``compact``, it is narrower than float64, or lacks its zeros."""

    def __init__(self, value: Any, compact: bool = False, lent: Any = None) -> None:
        if compact and (
            not (isinstance(value, np.ndarray) or _is_csr(value)) or value.dtype.kind not in "biuf"
        ):
            raise ValueError("A compact attribute must be a matrix of numbers.")
        self.value, self.compact, self._lent = value, compact, lent
        #: Whatever the model has made of the value, and keeps for as long.
        self.derived: Any = None
        #: What a fit knows of the value, which no copy, pickle or file keeps.
        self.fitted: Any = None
        #: Likewise, what a fit with ``warm_start`` leaves for the next.
        self.memory: Any = None

    @staticmethod
    def assigned(value: Any) -> "Stored":
        """For a value that a user gave, and may still hold."""
        return Stored(deepcopy(value), lent=value)

    def lend(self) -> Matrix:
        if (lent := self._lent) is None:
            lent = self._lent = self._copy()
        return lent

    def _copy(self) -> Matrix:
        value = self.value
        if not self.compact:
            return deepcopy(value)
        if not _is_csr(value):
            return np.array(value, dtype=np.float64)
        return value.toarray() if value.dtype == np.float64 else deepcopy(value.astype(np.float64))

    def current(self) -> Any:
        """The value, with any edits of the copy."""
        if (lent := self._lent) is not None:
            if not equal(lent, self.value):
                self.value, self.compact = deepcopy(lent), False
            del lent
            self._take_back()
        return self.value

    def _take_back(self) -> None:
        """Lets go of the copy. If it lives on, or an array of a sparse one does, someone else holds it."""
        lent = self._lent
        arrays = [getattr(lent, name) for name in _CSR_PARTS] if _is_csr(lent) else [lent]
        if not all(isinstance(array, np.ndarray) and array.base is None for array in arrays):
            return  # a view can be edited through its base, and a list cannot be watched
        whole, parts = weakref.ref(lent), [weakref.ref(array) for array in arrays]
        lent = self._lent = None
        arrays.clear()
        if (lent := whole()) is not None:
            self._lent = lent
        elif held := {
            name: array
            for name, part in zip(_CSR_PARTS, parts, strict=False)
            if (array := part()) is not None
        }:
            self.lend().__dict__.update(held)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """For programs that take a model's attributes from its ``__dict__``."""
        return np.array(self.lend(), dtype=dtype, copy=copy)
