"""What scikit-learn's estimators keep besides their arguments and fitted attributes, across its versions.

Many predict from private attributes, and some from objects of private classes, here called parts. The
attributes are copied whatever their names. A part's class is taken from a tiny model that is fitted through
the public interface, so a file does not depend on what scikit-learn calls that class or where it keeps it.
"""

import copy
import inspect
import re
import warnings
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from widemargin.io.model_file.versions import VersionError

# These attributes are not saved, since they are caches or matter only during a fit.
_NOT_KEPT = ("memory", "_metadata_request", "_stop_words_id", "_checked_cv_orig")
# scikit-learn calls the method that such a member names, so a file may name only these.
_NAMES_A_METHOD = re.compile(r"_?(response|stack|chain)_method_?")
_METHODS = (None, "auto", "drop", "predict", "predict_proba", "predict_log_proba", "decision_function")


def _fitted(path: str, y: Any = (0, 1) * 5, **arguments: Any) -> Any:
    """One of scikit-learn's wrappers, around a trivial classifier."""
    module, _, name = path.rpartition(".")
    wrapper = getattr(import_module(f"sklearn.{module}"), name)
    inner = import_module("sklearn.naive_bayes").GaussianNB()
    with warnings.catch_warnings(action="ignore"):
        return wrapper(inner, **arguments).fit(np.arange(10.0)[:, None], np.array(y))


def _fold(method: str) -> Any:
    return _fitted("calibration.CalibratedClassifierCV", method=method, cv=2).calibrated_classifiers_[0]


def _scorer(scoring: str | None) -> Any:
    return _fitted("model_selection.GridSearchCV", param_grid={}, scoring=scoring, cv=2).scorer_


def _threshold_scorer() -> Any:
    return next(filter(callable, vars(_fitted("model_selection.TunedThresholdClassifierCV", cv=2)).values()))


PARTS: dict[str, Callable[[], Any]] = {
    "sklearn.calibration.fold": lambda: _fold("sigmoid"),
    "sklearn.calibration.sigmoid": lambda: _fold("sigmoid").calibrators[0],
    "sklearn.calibration.temperature": lambda: _fold("temperature").calibrators[0],
    "sklearn.multiclass.constant": lambda: _fitted("multiclass.OneVsRestClassifier", [1] * 10).estimators_[0],
    "sklearn.metrics.scorer": lambda: _scorer("accuracy"),
    "sklearn.metrics.default_scorer": lambda: _scorer(None),
    "sklearn.metrics.threshold_scorer": _threshold_scorer,
}


@cache
def _example(name: str) -> Any:
    """A part of this name, or None if the installed version has no such thing."""
    try:
        return PARTS[name]()
    except ValueError:
        return None


def part_name(value: Any) -> str | None:
    kind = type(value)
    if not kind.__name__.startswith("_"):
        return None
    near = (name for name in PARTS if kind.__module__.startswith(name.rpartition(".")[0]))
    return next((name for name in near if type(_example(name)) is kind), None)


def new_part(name: str) -> Any:
    """A copy of the example, so that it has any attribute that only the installed version needs."""
    if _example(name) is None:
        raise VersionError(f"has no {name.removeprefix('sklearn.').replace('.', ' by ')}")
    return copy.copy(_example(name))


def is_its_estimator(kind: type) -> bool:
    return issubclass(kind, BaseEstimator) and kind.__module__.startswith("sklearn.")


def state_of(value: Any) -> dict[str, Any]:
    """The attributes that a pickle would hold."""
    kept = value.__getstate__().keys() - _NOT_KEPT
    state = {name: item for name, item in vars(value).items() if name in kept}
    if "vocabulary_" in state:
        # As NumPy's integers, each position would be written as an array.
        state["vocabulary_"] = {word: int(position) for word, position in state["vocabulary_"].items()}
    return state


def unsafe_member(state: dict[str, Any]) -> str | None:
    """Why a prediction with these members could do more than compute, if it could."""
    if state.get("input") == "filename":
        return "with input='filename' a prediction opens files. Read them first, and pass their text."
    for name in filter(_NAMES_A_METHOD.fullmatch, state):
        methods = state[name] if isinstance(state[name], list | tuple) else [state[name]]
        if not all(isinstance(method, str | None) and method in _METHODS for method in methods):
            return f"its {name} is not a method of prediction."
    return None


def restored(value: Any, state: dict[str, Any]) -> Any:
    """``value``, which is newly made, with these attributes."""
    kind = type(value)
    if any(name in _NOT_KEPT or name.startswith("__") or callable(getattr(kind, name, 0)) for name in state):
        raise ValueError(f"its {kind.__name__} has a member that no model file may set.")
    vars(value).update(state)
    if reason := unsafe_member(vars(value)):
        raise ValueError(reason)
    if isinstance(value, BaseEstimator):
        value.__setstate__(value.__getstate__())  # rebuilds what is derived, such as an interpolation
    return value


def changed(value: Any, arguments: dict[str, Any]) -> list[str]:
    """The arguments that are not at their defaults."""
    defaults = {name: each.default for name, each in inspect.signature(type(value)).parameters.items()}
    return [
        name
        for name, item in arguments.items()
        if item is not defaults[name] and not (isinstance(item, str | int | float) and item == defaults[name])
    ]
