"""The values that estimators take as arguments or learn as categories, each as a type's name and a list.

A function is only a name here, from a fixed list of NumPy's and scikit-learn's that compute and do no more.
"""

import datetime
import re
from collections.abc import Callable
from decimal import Decimal
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from widemargin.kernels.functions import Kernel, Product, Sum, from_postfix, to_postfix

_FUNCTIONS = {
    "builtins": "bool int float str object",
    "numpy": "asarray ravel squeeze clip nan_to_num round",
    "scipy.special": "expit logit",
    "sklearn.feature_selection": (
        "chi2 f_classif f_regression r_regression mutual_info_classif mutual_info_regression"
    ),
}
_METRIC = re.compile(r"[a-z]\w*_(score|error|loss|deviance|corrcoef)")
_DISTRIBUTIONS = ("uniform", "loguniform", "reciprocal", "randint", "expon", "norm", "lognorm", "gamma")
_DTYPE = re.compile(r"[<|][biufUS]\d+|\|O|<[Mm]8(\[\w+\])?")
# A kernel with more parts than this is written as a flat list, so that it counts as one level.
_MOST_NESTED_PARTS = 31
_OPERATORS = {"+": Sum, "*": Product}


@cache
def _functions() -> dict[str, Any]:
    """Those listed, NumPy's element-wise functions and scalar types, and scikit-learn's metrics."""
    names = {module: listed.split() for module, listed in _FUNCTIONS.items()}
    names["numpy"] += [
        name
        for name, value in vars(np).items()
        if isinstance(value, np.ufunc) or (isinstance(value, type) and issubclass(value, np.generic))
        if name == value.__name__
    ]
    names["sklearn.metrics"] = list(filter(_METRIC.fullmatch, import_module("sklearn.metrics").__all__))
    return {
        f"{module}.{name}": getattr(import_module(module), name) for module in names for name in names[module]
    }


def _function(name: str) -> Any:
    if name not in _functions():
        raise ValueError(f"it holds the function {name!r}, which this version does not know.")
    return _functions()[name]


def _dtype(code: str) -> np.dtype[Any]:
    if not _DTYPE.fullmatch(code):
        raise ValueError(f"it holds the array type {code!r:.40}.")
    return np.dtype(code)


def _distribution(name: str, arguments: Any, keywords: Any) -> Any:
    if name not in _DISTRIBUTIONS:
        raise ValueError(f"it holds the distribution {name!r}, which this version does not know.")
    return getattr(import_module("scipy.stats"), name)(*arguments[:4], **keywords)


BUILDERS: dict[str, Callable[..., Any]] = {
    "tuple": lambda *items: items,
    "range": range,
    "kernel": lambda *parts: from_postfix(_OPERATORS.get(part, part) for part in parts),
    "set": lambda *items: set(items),
    "frozenset": lambda *items: frozenset(items),
    "slice": slice,
    "dtype": _dtype,
    "function": _function,
    "distribution": _distribution,
    "Decimal": Decimal,
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "Timestamp": lambda text: import_module("pandas").Timestamp(text),
    "Interval": lambda *ends: import_module("pandas").Interval(*ends),
    "NAType": lambda: import_module("pandas").NA,
    "NaTType": lambda: import_module("pandas").NaT,
}


def take_apart(value: Any) -> tuple[str, list[Any]] | None:
    """The name in `BUILDERS` and the arguments that make the value again, if it is one of these."""
    kind = type(value)
    name, package = kind.__name__, kind.__module__.partition(".")[0]
    if kind is tuple:
        return name, list(value)
    if kind in (set, frozenset):
        return name, sorted(value, key=repr)
    if kind in (slice, range):
        return name, [value.start, value.stop, value.step]
    if kind is Decimal:
        return name, [str(value)]
    if kind in (datetime.date, datetime.datetime) or (package, name) == ("pandas", "Timestamp"):
        return name, [value.isoformat()]
    if (package, name) == ("pandas", "Interval"):
        return name, [value.left, value.right, value.closed]
    if package == "pandas" and name in ("NAType", "NaTType"):
        return name, []
    if isinstance(value, np.dtype) and _DTYPE.fullmatch(value.str):
        return "dtype", [value.str]
    if (
        package == "scipy"
        and name in ("rv_continuous_frozen", "rv_discrete_frozen")
        and value.dist.name in _DISTRIBUTIONS
    ):
        return "distribution", [value.dist.name, value.args, value.kwds]
    if isinstance(value, Kernel):
        signs: dict[Any, str] = {operator: sign for sign, operator in _OPERATORS.items()}
        flat = value._n_parts > _MOST_NESTED_PARTS
        return ("kernel", [signs.get(part, part) for part in to_postfix(value)]) if flat else None
    if callable(value):
        return next((("function", [key]) for key, known in _functions().items() if known is value), None)
    return None
