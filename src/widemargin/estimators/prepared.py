"""Keeps a model's packed support vectors between predictions, and notices when its arrays are edited.

An edit in place, such as ``model.dual_coef_ *= 2``, must count. Comparing the arrays with a copy would take
longer than a prediction of one row. So they are compared only if they could have changed: the attribute has
been read since the last prediction, or something besides the model referred to its memory then.
"""

import sys
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from widemargin.engines.array.values import count
from widemargin.estimators.fitted_arrays import checked_support
from widemargin.estimators.kernel_arguments import is_function
from widemargin.models.expansion import KernelExpansion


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


def _equal(first: Any, second: Any) -> bool:
    if not sparse.issparse(first):
        return np.array_equal(first, second)
    first, second = first.tocsr(), second.tocsr()
    names = "shape", "data", "indices", "indptr"
    return all(np.array_equal(getattr(first, name), getattr(second, name)) for name in names)


class _Watch:
    """One attribute's value. One that only the model refers to is used in place, with no ``copy``."""

    def __init__(self, estimator: Any, name: str) -> None:
        self.value, self.reads = vars(estimator)[name], 0
        # An earlier watch on the value shares it too, so a value that has been read once gets a copy.
        self.copy = deepcopy(self.value) if self._is_shared() else None
        self._checked_reads = 0 if self.copy is None else -1

    def _is_shared(self) -> bool:
        """Whether anything refers to the value besides the model and this object."""
        if not isinstance(self.value, np.ndarray) and not _is_csr(self.value):
            return True
        # Counting adds references of its own. An object with one owner shows how many.
        owner = [object()]
        alone, whole, *parts = map(sys.getrefcount, [*owner, *_parts(self.value)])
        return max([whole - 1, *parts]) > alone

    def is_unchanged(self) -> bool:
        if self.reads == self._checked_reads:
            return True
        reads, shared = self.reads, self._is_shared()
        if self.copy is None or not _equal(self.value, self.copy):
            return False
        if not shared:
            self._checked_reads = reads
        return True


@dataclass(frozen=True, eq=False)
class _Prepared:
    settings: tuple[Any, ...]
    points: Any
    watches: dict[str, _Watch]
    expansion: KernelExpansion


# Outside the estimators, which therefore pickle, copy and save as plain arrays.
_prepared: WeakKeyDictionary[Any, _Prepared] = WeakKeyDictionary()


def _note_read(estimator: Any, name: str) -> None:
    if (known := _prepared.get(estimator)) and name in known.watches:
        known.watches[name].reads += 1


class _Watched:
    """An ordinary attribute whose reads are counted."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, estimator: Any, owner: type | None = None) -> Any:
        if estimator is None:
            return self
        if self._name not in vars(estimator):
            raise AttributeError(f"{type(estimator).__name__!r} object has no attribute {self._name!r}")
        _note_read(estimator, self._name)
        return vars(estimator)[self._name]

    def __set__(self, estimator: Any, value: Any) -> None:
        vars(estimator)[self._name] = value

    def __delete__(self, estimator: Any) -> None:
        self.__get__(estimator)
        del vars(estimator)[self._name]


class PreparedMixin:
    """For the estimators that predict from support vectors."""

    dual_coef_: Any = _Watched()
    support_: Any = _Watched()
    support_vectors_: Any = _Watched()

    def __copy__(self) -> Self:
        """A shallow copy shares the arrays, so it counts as a read of each."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        for name in vars(self):
            _note_read(self, name)
        return twin

    def _prepared(
        self, settings: tuple[Any, ...], build: Callable[[Any, Any], KernelExpansion]
    ) -> KernelExpansion:
        """``build(vectors, dual_coef)``, called again only when those, ``kernel_`` or ``settings`` change.

        With a precomputed kernel, the vectors are their indices.
        """
        state, known = vars(self), _prepared.get(self)
        kernel = state["kernel_"]
        source = "support_" if isinstance(kernel, str) else "support_vectors_"
        # A function's points may be any objects. They are read in place at each prediction, unless sparse.
        in_place = is_function(kernel) and not sparse.issparse(state[source])
        points = state[source] if in_place else None
        settings += (kernel, state.get("n_features_in_"), in_place and count(points))
        if (
            known
            and known.settings == settings
            and known.points is points
            and all(
                watch.value is state[name] and watch.is_unchanged() for name, watch in known.watches.items()
            )
        ):
            return known.expansion
        watches = {name: _Watch(self, name) for name in ["dual_coef_", *[source] * (not in_place)]}
        values = state | {name: watch.copy for name, watch in watches.items() if watch.copy is not None}
        expansion = build(*checked_support(self, values[source], values["dual_coef_"]))
        _prepared[self] = _Prepared(settings, points, watches, expansion)
        return expansion
