"""Fitted arrays that users see as float64, but that a model keeps in less memory."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from widemargin._arrays import Matrix


def _is_csr(value: Any) -> bool:
    return bool(sparse.issparse(value) and value.format == "csr")


def _parts(value: Any) -> Iterator[Any]:
    """The value, and the arrays through which its memory can be written. A view refers to its base."""
    yield value
    if _is_csr(value):
        for array in (value.data, value.indices, value.indptr):
            yield from _parts(array)
    elif isinstance(value.base, np.ndarray):
        yield from _parts(value.base)


def is_shared(holder: Any, name: str, owners: int) -> bool:
    """Whether anything can write to the array ``holder.name``, besides so many ``owners`` of it."""
    # Counting adds references of its own. An object with one owner, held in the same way, shows how many.
    owner = [object()]
    value, probe = getattr(holder, name), owner[0]
    if not isinstance(value, np.ndarray) and not _is_csr(value):
        return True
    alone, whole, *parts = map(sys.getrefcount, [probe, *_parts(value)])
    return whole - owners >= alone or max(parts, default=0) >= alone


def equal(first: Any, second: Any) -> bool:
    if not sparse.issparse(first):
        return np.array_equal(first, second.toarray() if sparse.issparse(second) else second)
    first, second = first.tocsr(), second.tocsr()
    names = "shape", "data", "indices", "indptr"
    return all(np.array_equal(getattr(first, name), getattr(second, name)) for name in names)


class Compact:
    """``stored`` is a matrix of a narrower type, or the sparse form of a dense float64 one. It never changes.

    The float64 form is made when the attribute is read, and lasts while the reader holds it or has edited it.
    """

    def __init__(self, stored: Matrix) -> None:
        if not (isinstance(stored, np.ndarray) or _is_csr(stored)) or stored.dtype.kind not in "biuf":
            raise ValueError("A compact attribute must be a matrix of numbers.")
        self.stored, self.shape = stored, stored.shape
        self.expanded: Matrix = None

    def read(self) -> Matrix:
        if (expanded := self.expanded) is None:
            stored = self.stored
            if not _is_csr(stored):
                expanded = np.array(stored, dtype=np.float64)
            else:
                expanded = stored.toarray() if stored.dtype == np.float64 else stored.astype(np.float64)
            self.expanded = expanded
        return expanded

    def is_edited(self) -> bool:
        """If not, and nothing could edit it later, the float64 form is freed."""
        if (expanded := self.expanded) is None:
            return False
        if not equal(expanded, self.stored):
            return True
        del expanded
        if not is_shared(self, "expanded", owners=1):
            self.expanded = None
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """For programs that take a model's attributes from its ``__dict__``."""
        return np.array(self.read(), dtype=dtype, copy=copy)
