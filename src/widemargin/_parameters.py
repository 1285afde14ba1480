"""An estimator's parameters, each declared once with its type, its allowed values and its default.

    C: Annotated[float, interval(Real, 0, None, closed="right")] = 1.0

After the type come alternatives of which one must hold. Each is a `Rule`, a type, ``None`` or ``callable``.
Errors are worded like scikit-learn's, whose own checks are private.
"""

import inspect
import math
from collections.abc import Callable, Collection, Iterable, Sized
from dataclasses import Field, dataclass, field, make_dataclass
from numbers import Integral, Real
from typing import Annotated, Any, ClassVar, Literal, dataclass_transform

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


ARRAY_LIKE = Rule("an array-like", _is_array_like)
BOOLEAN = Rule("a bool", lambda value: isinstance(value, bool | np.bool_))
POSITIVE = interval(Real, 0, None, closed="neither")
NOT_NEGATIVE = interval(Real, 0, None, closed="left")
COUNT = interval(Integral, 1, None, closed="left")
WHOLE = interval(Integral, 0, None, closed="left")
ITERABLE = Rule("an iterable", lambda value: isinstance(value, Iterable) and not isinstance(value, str))

Flag = Annotated[bool, BOOLEAN]
Positive = Annotated[float, POSITIVE]
NotNegative = Annotated[float, NOT_NEGATIVE]
Count = Annotated[int, COUNT]
#: A cost that may be infinite, for a hard margin.
Cost = Annotated[float, interval(Real, 0, None, closed="right")]
Share = Annotated[float, interval(Real, 0, 1, closed="right")]
Seed = Annotated[Any, interval(Integral, 0, 2**32 - 1, closed="both"), np.random.RandomState, None]
ClassWeight = Annotated[Any, one_of({"balanced"}), dict, None]


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
class Parameters:
    """Gives each subclass the constructor of its own and its bases' declarations, unless it has written one.

    Parameters are keywords, unless declared by ``field(default=..., kw_only=False)``. A subclass drops one by
    giving it a plain value. The default stays as a class attribute, and so serves pickles that lack it.

    The class does not become a dataclass, since libraries copy and compare those by their fields alone, which
    would lose a fitted model.
    """

    _keywords_only: ClassVar[bool] = False
    _declared: ClassVar[dict[str, tuple[Any, Any, bool]]]
    _allowed_values: ClassVar[dict[str, tuple[Any, ...]]]

    def __init_subclass__(cls, **options: Any) -> None:
        cls._declared = {}
        for name, kind in inspect.get_annotations(cls).items():
            if hasattr(kind, "__metadata__"):
                if positional := isinstance(given := vars(cls)[name], Field):
                    setattr(cls, name, given.default)
                cls._declared[name] = kind, vars(cls)[name], positional
        fields, cls._allowed_values = [], {}
        for base in cls.__mro__:
            for name, (kind, default, positional) in vars(base).get("_declared", {}).items():
                if next(each for each in cls.__mro__ if name in vars(each)) is base:
                    kw_only = cls._keywords_only or not positional
                    fields.append((name, kind.__origin__, field(default=default, kw_only=kw_only)))
                    cls._allowed_values[name] = kind.__metadata__
        if cls.__init__ is object.__init__ or getattr(cls.__init__, "declared", False):
            constructor = make_dataclass(cls.__name__, fields, eq=False, repr=False).__init__  # type: ignore[misc]
            constructor.declared = True
            cls.__init__ = constructor  # type: ignore[method-assign]
        super().__init_subclass__(**options)


def _rule(allowed: Any) -> Rule:
    if isinstance(allowed, Rule):
        return allowed
    if allowed is None:
        return Rule("None", lambda value: value is None)
    if allowed is callable:
        return Rule("a callable", callable)
    description = "an int" if allowed is Integral else f"an instance of {allowed.__name__!r}"
    return Rule(description, lambda value: isinstance(value, allowed))


def check_parameters(estimator: Any) -> None:
    """Raise `InvalidParameterError` for the first parameter whose value is not allowed."""
    # Skipping those left at their defaults saves a tenth of a small fit.
    kind, allowed_values = type(estimator), estimator._allowed_values
    for name, value in vars(estimator).items():
        if name not in allowed_values or value is getattr(kind, name, estimator):
            continue
        rules = [_rule(allowed) for allowed in allowed_values[name]]
        if not any(rule.holds(value) for rule in rules):
            *others, last = (rule.description for rule in rules if rule.description)
            expected = f"{', '.join(others)} or {last}" if others else last
            subject = f"The {name!r} parameter of {type(estimator).__name__}"
            raise InvalidParameterError(f"{subject} must be {expected}. Got {value!r} instead.")
