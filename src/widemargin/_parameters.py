"""The values that each parameter of an estimator may take, and their check at the start of a fit.

A class lists them in ``_allowed_values``: for each parameter, alternatives of which one must hold. Each is a
`Rule`, a type, ``None``, ``callable`` or a key of `_NAMED`. Errors are worded like scikit-learn's, whose own
checks are private.
"""

import math
from collections.abc import Callable, Collection, Iterable, Sized
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal

import numpy as np


class InvalidParameterError(ValueError, TypeError):
    """A parameter has the wrong type or value."""


@dataclass(frozen=True)
class Rule:
    """``description`` completes "It must be ...". A rule without one goes unmentioned in errors."""

    description: str
    holds: Callable[[Any], bool]


def interval(
    kind: type, low: float | None, high: float | None, *, closed: Literal["left", "right", "both", "neither"]
) -> Rule:
    """Numbers of a kind, ``Real`` or ``Integral``, between two ends. ``None`` is an infinite end."""
    least, most = -math.inf if low is None else low, math.inf if high is None else high
    has_least, has_most = closed in ("left", "both"), closed in ("right", "both")

    def holds(value: Any) -> bool:
        if not isinstance(value, kind):
            return False
        number: Any = value
        return bool(least < number < most or (has_least and number == least) or (has_most and number == most))

    noun, ends = ("an int", (least, most)) if kind is Integral else ("a float", (float(least), float(most)))
    return Rule(f"{noun} in the range {'(['[has_least]}{ends[0]}, {ends[1]}{')]'[has_most]}", holds)


def one_of(words: Collection[str]) -> Rule:
    listed = ", ".join(map(repr, sorted(words)))
    return Rule(f"a str among {{{listed}}}", lambda value: isinstance(value, str) and value in words)


def has_methods(*names: str) -> Rule:
    return Rule(
        f"an object implementing {' and '.join(map(repr, names))}",
        lambda value: all(callable(getattr(value, name, None)) for name in names),
    )


def _is_array_like(value: Any) -> bool:
    return (isinstance(value, Sized) or hasattr(value, "__array__")) and not np.isscalar(value)


_BOOLEAN = Rule("a bool", lambda value: isinstance(value, bool | np.bool_))
_NAMED: dict[str, list[Any]] = {
    "array-like": [Rule("an array-like", _is_array_like)],
    "boolean": [_BOOLEAN],
    "verbose": [interval(Integral, 0, None, closed="left"), _BOOLEAN],
    "random_state": [interval(Integral, 0, 2**32 - 1, closed="both"), np.random.RandomState, None],
    "cv_object": [
        interval(Integral, 2, None, closed="left"),
        has_methods("split", "get_n_splits"),
        Rule("an iterable", lambda value: isinstance(value, Iterable) and not isinstance(value, str)),
        None,
    ],
}


def _rules(allowed: Any) -> list[Rule]:
    if isinstance(allowed, Rule):
        return [allowed]
    if isinstance(allowed, str):
        return [rule for part in _NAMED[allowed] for rule in _rules(part)]
    if allowed is None:
        return [Rule("None", lambda value: value is None)]
    if allowed is callable:
        return [Rule("a callable", callable)]
    description = "an int" if allowed is Integral else f"an instance of {allowed.__name__!r}"
    return [Rule(description, lambda value: isinstance(value, allowed))]


def check_parameters(estimator: Any) -> None:
    """Raise `InvalidParameterError` for the first parameter whose value is not allowed."""
    # Skipping those left at their defaults saves a tenth of a small fit.
    defaults = type(estimator).__init__.__kwdefaults__ or {}
    for name, value in sorted(vars(estimator).items()):
        if name not in estimator._allowed_values or value is defaults.get(name, estimator):
            continue
        rules = [rule for allowed in estimator._allowed_values[name] for rule in _rules(allowed)]
        if not any(rule.holds(value) for rule in rules):
            *others, last = (rule.description for rule in rules if rule.description)
            expected = f"{', '.join(others)} or {last}" if others else last
            subject = f"The {name!r} parameter of {type(estimator).__name__}"
            raise InvalidParameterError(f"{subject} must be {expected}. Got {value!r} instead.")
