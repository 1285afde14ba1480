"""The search of ``liblinear-train -C``, over LIBLINEAR's values of ``C`` and of the regression's ``p``.

``C`` doubles from a value so small that every row has a loss. Each fold's fit starts from its last one.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Matrix
from widemargin.cli.libsvm.folds import splits
from widemargin.cli.libsvm.liblinear_fit import LinearTraining
from widemargin.problems.solution import Solution

# The search for C stops at the same values as LIBLINEAR's.
_LARGEST_C_OF_CLASSIFICATION = 2.0**10
_LARGEST_C_OF_REGRESSION = 2.0**20
# The values of p divide the range from zero to the largest target into this many steps.
_STEPS_OF_P = 20
# A larger C changes nothing once the weights have settled, so C stops rising after this many settled fits.
_SETTLED_FITS_TO_STOP = 5
# Weights have settled if, in every fold, they moved by less than this share of their length.
_SETTLED_WEIGHT_CHANGE = 1e-3


def search(
    settings: LinearTraining, X: Matrix, y: Floats, n_folds: int, first_C: float | None, first_p: float | None
) -> None:
    """Print each trial, and then the best, which is the first of equals."""
    print(f"Doing parameter search with {n_folds}-fold cross validation.")
    folds = [(X[kept], y[kept], X[held], y[held]) for kept, held in splits(y, n_folds, stratify=False)]
    with np.errstate(over="ignore"):
        longest = float((X * X).sum(axis=1).max() + np.square(max(settings.bias, 0.0)))
    trials: list[tuple[float, float, float]] = []
    for p in _values_of_p(y, first_p) if settings.is_regressor else [settings.epsilon]:
        settings = replace(settings, epsilon=p)
        trials += _rising(settings, first_C or _small_C(settings, y, longest), folds)
    if settings.is_regressor:
        C, p, error = min(trials, key=lambda trial: trial[2])
        print(f"Best C = {C:g} Best p = {p:g}  CV MSE = {error:g}")
    else:
        C, _, accuracy = max(trials, key=lambda trial: trial[2])
        print(f"Best C = {C:g}  CV accuracy = {100 * accuracy:g}%")


def _values_of_p(y: Floats, first_p: float | None) -> list[float]:
    largest = float(abs(y).max())
    values = [i * largest / _STEPS_OF_P for i in reversed(range(_STEPS_OF_P if largest else 1))]
    return [p for p in values if not first_p or p <= first_p]


def _small_C(settings: LinearTraining, y: Floats, longest: float) -> float:
    """The power of two at which LIBLINEAR starts. ``longest`` is the largest ``‖x‖²``."""
    if settings.is_regressor:
        shares = np.maximum(abs(y) - settings.epsilon, 0) / (abs(y).sum() or 1)
        scale = float(shares @ shares) / 800
    else:
        scale = (1 if settings.loss == "logistic" else 0.5) / len(y)
    if not (scale and longest):
        return math.inf
    return 2.0 ** math.floor(math.log2(min(max(scale / longest, 1e-300), 1e300)))


def _rising(settings: LinearTraining, C: float, folds: list[Any]) -> Iterator[tuple[float, float, float]]:
    """The trials from ``C`` upward: ``C``, ``p``, and the accuracy or mean squared error on held-out rows."""
    regression, p = settings.is_regressor, settings.epsilon
    largest = _LARGEST_C_OF_REGRESSION if regression else _LARGEST_C_OF_CLASSIFICATION
    C, settled = min(C, largest), 0
    fits: list[Solution | None] = [None] * len(folds)
    while C <= largest:
        errors, settled = [], settled + 1
        for i, (X, y, held_X, held_y) in enumerate(folds):
            model, fit = replace(settings, C=C, quiet=True).solve(X, y, fits[i])
            errors.append(model.predict(held_X) - held_y)
            settled, fits[i] = 0 if _moved(fits[i], fit) else settled, fit
        error = np.concatenate(errors)
        score = float(np.mean(error**2 if regression else error == 0))
        result = f"p={p:7.2f}\tMean squared error={score:g}" if regression else f"rate={100 * score:g}"
        settings.say(f"log2c={math.log2(C):7.2f}\t{result}")
        yield C, p, score
        if settled == _SETTLED_FITS_TO_STOP:
            return
        C *= 2
    settings.say("WARNING: maximum C reached.")


def _moved(earlier: Solution | None, later: Solution | None) -> bool:
    """A fold of one class has no fits."""
    if earlier is None or later is None:
        return later is not None
    changes = later.weights - earlier.weights, later.intercepts - earlier.intercepts
    return sum(map(_squared_norm, changes)) > _SETTLED_WEIGHT_CHANGE**2 * _squared_norm(later.weights)


def _squared_norm(values: Matrix) -> float:
    """A sparse matrix's own ``sum`` takes memory for each of its columns, which may be billions."""
    return float(np.sum(np.square(values if isinstance(values, np.ndarray) else values.data)))
