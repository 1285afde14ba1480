"""The search of ``train --tune``."""

import math
import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from widemargin.auto.folds import Folds
from widemargin.auto.goal import Goal
from widemargin.auto.learners import kernel_of
from widemargin.auto.observer import Observer
from widemargin.auto.plan import Plan
from widemargin.auto.time_limit import TimeLimit
from widemargin.estimators.kernel_arguments import scale_gamma
from widemargin.estimators.search.any_learner import LearnerSearch
from widemargin.io.dataset import Dataset
from widemargin.kernels.registry import settings_of
from widemargin.native.deadline import until
from widemargin.registry import ESTIMATORS

# A search may overrun its own max_time, so that is only this share of the time that it has.
_OWN_LIMIT_SHARE = 0.8
# Each fold that is prepared apart takes a copy of the data, so more folds would take too much memory.
_MAX_FOLDS_APART = 10
# The values of epsilon to try, in standard deviations of the label, so that its unit does not matter.
_RELATIVE_EPSILONS = np.array([0.02, 0.1, 0.5])


def tune(
    model: Pipeline, data: Dataset, folds: Folds, plan: Plan, goal: Goal, limit: TimeLimit, observer: Observer
) -> Any:
    """Search the settings that the plan leaves open, give ``model`` the best, and return the fitted search.

    It returns None if there was no time to score any setting. The features are prepared once, so that the
    folds can share kernel values, unless a column chooses the folds.
    """
    estimator, folds = model[-1], goal.usable(folds, data.y, observer)
    X, y = clone(model[0]).fit_transform(data.X), data.y
    grid = {name: values for name, values in _grid(estimator, X, y).items() if name not in plan.settings}
    if not grid:
        raise ValueError("--tune has nothing to search: every setting that it would choose is given.")
    if estimator.get_params().get("gamma") in ("scale", "auto") and "gamma" not in grid:
        gamma = 1 / X.shape[1] if estimator.gamma == "auto" else scale_gamma(X, kernel=estimator.kernel)
        estimator = clone(estimator).set_params(gamma=gamma)
    if plan.fold_columns and len(folds) <= _MAX_FOLDS_APART:
        X, y, folds = _prepared_apart(model[0], data, folds)
    elif plan.fold_columns:
        observer.note(f"With over {_MAX_FOLDS_APART} folds, the search scales the features on all the rows.")
    search = _search_of(estimator, grid, y).set_params(cv=folds, scoring=goal.scoring())
    best = math.nan
    with (
        warnings.catch_warnings(record=True) as caught,
        observer.stage("Searching") as advance,
        limit.part(_OWN_LIMIT_SHARE).as_max_time(search),
        until(limit.end),
    ):
        best = search.fit(X, y, progress=advance).best_score_
    if math.isnan(best):
        warnings.warn("Time ran out before any setting was scored, so the defaults are used.", stacklevel=1)
        return None
    for warning in caught:
        warnings.warn(warning.message, stacklevel=1)
    model[-1].set_params(**{name: np.asarray(search.best_params_[name]).item() for name in grid})
    metric = goal.scorer.metric
    search.scoring = "negative " * (metric.sign < 0) + metric.title  # for the title of its picture
    return search


def _prepared_apart(step: Any, data: Dataset, folds: Folds) -> tuple[Any, Any, Folds]:
    """Points, labels and folds, where each fold has a copy of its rows, prepared by its training rows.

    No fold meets another's rows, so their features need not correspond, and zeros even out their widths.
    """
    rows = [np.concatenate(fold) for fold in folds]
    parts = [
        clone(step).fit(data.X[train]).transform(data.X[own])
        for (train, _), own in zip(folds, rows, strict=True)
    ]
    width, starts = max(part.shape[1] for part in parts), np.cumsum([0, *map(len, rows)])
    if sparse.issparse(parts[0]):
        for part in parts:
            part.resize((part.shape[0], width))
        X: Any = sparse.vstack(parts, format="csr")
    else:
        X = np.vstack([np.pad(part, ((0, 0), (0, width - part.shape[1]))) for part in parts])
    places = [
        (start + np.arange(len(train)), start + len(train) + np.arange(len(held_out)))
        for start, (train, held_out) in zip(starts, folds, strict=False)
    ]
    return X, data.y[np.concatenate(rows)], places


def _grid(estimator: Any, X: Any, y: Any) -> dict[str, list[Any]]:
    """Values around the estimator's own ``C``, and around the ``gamma`` that the data's spread suggests."""
    settings, kernel = estimator.get_params(), kernel_of(estimator)
    grid: dict[str, list[Any]] = {}
    if "C" in settings:
        factors = 10.0 ** np.arange(-3, 3) if kernel == "linear" else 4.0 ** np.arange(-1, 5)
        grid["C"] = (settings["C"] * factors).tolist()
    elif "nu" in settings:
        grid["nu"] = [0.02, 0.05, 0.1, 0.2, 0.35, 0.5]
    elif "average" in settings:
        grid["average"] = [False, True]
    if "gamma" in settings_of(kernel):
        grid["gamma"] = (4.0 ** np.arange(-3, 3) * scale_gamma(X, kernel=kernel)).tolist()
    if "epsilon" in settings:
        rounded = (float(f"{epsilon:.3g}") for epsilon in _RELATIVE_EPSILONS * np.std(y))
        grid["epsilon"] = sorted({settings["epsilon"], *rounded})
    return grid


def _search_of(estimator: Any, grid: dict[str, list[Any]], y: Any) -> Any:
    """The learner's own search if it has one. With a kernel, that starts from a grid to suit its scale."""
    given = estimator.get_params()
    own = [entry for entry in ESTIMATORS if entry.searches == type(estimator).__name__]
    if not own or y.ndim > 1:
        # Calibrating would take several more fits for each setting.
        plain = {"probability": False} if given.get("probability") else {}
        return LearnerSearch(clone(estimator).set_params(**plain), grid)
    search = own[0].load()()
    taken = search.get_params()
    arguments = {name: given[name] for name in given.keys() & taken.keys() - {"probability", "verbose"}}
    arguments |= {f"{name}s": [given[name]] for name in given if f"{name}s" in taken and name not in grid}
    if "kernel" not in given:
        arguments["Cs"] = grid["C"]
    return search.set_params(**arguments, search="adaptive", refit=False)
