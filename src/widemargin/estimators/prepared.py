"""Keeps a model's packed support vectors between predictions, and notices when its arrays are edited.

An edit in place, such as ``model.dual_coef_ *= 2``, must count. Comparing the arrays with a copy would take
longer than a prediction of one row. So they are compared only if they could have changed: the attribute has
been read since the last prediction, or something besides the model referred to its memory then.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Self
from weakref import WeakKeyDictionary

from scipy import sparse

from widemargin.engines.array.values import count
from widemargin.estimators.compact import Compact, equal, is_shared
from widemargin.estimators.fitted_arrays import checked_support
from widemargin.estimators.kernel_arguments import is_function
from widemargin.models.expansion import KernelExpansion


class _Watch:
    """One attribute's value. One that only the model refers to is used in place, with no ``copy``."""

    def __init__(self, estimator: Any, name: str) -> None:
        self.value, self.reads = vars(estimator)[name], 0
        # An earlier watch on the value shares it too, so a value that has been read once gets a copy.
        self.copy = (
            deepcopy(self.value) if not isinstance(self.value, Compact) and self._is_shared() else None
        )
        self._checked_reads = 0 if self.copy is None else -1

    def _is_shared(self) -> bool:
        return is_shared(self, "value", owners=2)  # the model and this object

    def is_unchanged(self) -> bool:
        if self.reads == self._checked_reads or isinstance(self.value, Compact):
            return True
        reads, shared = self.reads, self._is_shared()
        if self.copy is None or not equal(self.value, self.copy):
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
        value = vars(estimator)[self._name]
        return value.read() if isinstance(value, Compact) else value

    def __set__(self, estimator: Any, value: Any) -> None:
        vars(estimator)[self._name] = value

    def __delete__(self, estimator: Any) -> None:
        if self._name not in vars(estimator):
            raise AttributeError(self._name)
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

    def _stored(self, name: str) -> Any:
        """An attribute without a float64 copy of it, for the model's own use. It is not to be written to."""
        value = vars(self)[name]
        if not isinstance(value, Compact):
            return value
        if not value.is_edited():
            return value.stored
        vars(self)[name] = value.expanded
        return value.expanded

    def __getstate__(self) -> dict[str, Any]:
        """Compact attributes are in their stored forms, and ``_compact`` lists them."""
        state = {name: self._stored(name) for name in list(vars(self))}
        names = [name for name, value in vars(self).items() if isinstance(value, Compact)]
        return state | {"_compact": names} if names else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        compact = {
            name: Compact(state[name])
            for name in ("dual_coef_", "support_vectors_")
            if name in state.get("_compact", ())
        }
        vars(self).update({name: value for name, value in state.items() if name != "_compact"} | compact)

    def _prepared(
        self, settings: tuple[Any, ...], build: Callable[[Any, Any], KernelExpansion]
    ) -> KernelExpansion:
        """``build(vectors, dual_coef)``, called again only when those, ``kernel_`` or ``settings`` change.

        With a precomputed kernel, the vectors are their indices.
        """
        state, known = vars(self), _prepared.get(self)
        kernel = state["kernel_"]
        source = "support_" if isinstance(kernel, str) else "support_vectors_"
        for name in (source, "dual_coef_"):
            self._stored(name)  # a compact one that has been edited becomes a plain array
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
        copies = {name: watch.copy for name, watch in watches.items() if watch.copy is not None}
        vectors, dual_coef = (copies.get(name, self._stored(name)) for name in (source, "dual_coef_"))
        expansion = build(*checked_support(self, vectors, dual_coef))
        _prepared[self] = _Prepared(settings, points, watches, expansion)
        return expansion
