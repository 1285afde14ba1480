"""The search of ``train --tune``."""

import math
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import Pipeline

import widemargin
from widemargin.cli.learners import KERNEL_SETTINGS
from widemargin.cli.report import print_notes, progress
from widemargin.cli.time_limit import OutOfTime, TimeLimit
from widemargin.cli.training.folds import Folds
from widemargin.cli.training.goal import Goal
from widemargin.cli.training.grid_search import search_fit_by_fit
from widemargin.estimators.kernel_arguments import scale_gamma
from widemargin.io.dataset import Dataset

# The learners whose search shares work between its fits.
_SEARCHES = {"SVC": "SVCCV", "SVR": "SVRCV", "LinearSVC": "LinearSVCCV"}
# Under --max-time, the share of the search's time that is its own limit, which it may overrun.
_SOLVER_SHARE = 0.8
# Folds that are prepared apart each take a copy of the data.
_MOST_FOLDS_APART = 10
# Times the label's standard deviation.
_EPSILONS = np.array([0.02, 0.1, 0.5])
# The searches' advice names their arguments in Python. These put flags in their place.
_ADVICE = {
    r"Try (\w+) values in Cs": r"Try a \1 -C",
    r"Try (\w+) values in (\w+)s": r"Try a \1 --\2",
    r"Allow more time, or use fewer .*": "Raise --max-time, or use fewer --folds.",
    r"Allow more with max_iter, .*": "Try --scale, a larger --tol, or --set max_iter=N.",
}


def is_unscaled(X: Any) -> bool:
    """Whether some value is outside [-1, 1], so that a search is better off with scaled features."""
    values = X.data if sparse.issparse(X) else X
    return bool(values.dtype == object or (abs(values) > 1 + 1e-6).any())


def tune(
    model: Pipeline,
    data: Dataset,
    folds: Folds,
    fixed: Collection[str],
    goal: Goal,
    limit: TimeLimit,
    apart: bool,
) -> Any:
    """Search the settings that are not ``fixed``, give ``model`` the best, and return the fitted search.

    It returns None if there was no time to score any setting. The features are prepared once, so that the
    folds can share kernel values, unless the folds are to be kept ``apart``.
    """
    estimator, folds = model[-1], goal.usable(folds, data.y)
    X, y = clone(model[0]).fit_transform(data.X), data.y
    grid = {name: values for name, values in _grid(estimator, X, y).items() if name not in fixed}
    if not grid:
        raise ValueError("--tune has nothing to search: every setting that it would choose is given.")
    shared = type(estimator).__name__ in _SEARCHES and y.ndim == 1
    if getattr(estimator, "gamma", None) in ("scale", "auto") and "gamma" not in grid:
        gamma = 1 / X.shape[1] if estimator.gamma == "auto" else scale_gamma(X, kernel=estimator.kernel)
        estimator = clone(estimator).set_params(gamma=gamma)
    if apart and len(folds) <= _MOST_FOLDS_APART:
        X, y, folds = _prepared_apart(model[0], data, folds)
    elif apart:
        print_notes([f"With over {_MOST_FOLDS_APART} folds, the search scales the features on all the rows."])
    try:
        search = (_search_sharing_work if shared else search_fit_by_fit)(
            estimator, X, y, folds, grid, goal.scoring(), limit
        )
    except OutOfTime:
        search = None
    if search is None or math.isnan(search.best_score_):
        warnings.warn("Time ran out before any setting was scored, so the defaults are used.", stacklevel=1)
        return None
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
    settings = estimator.get_params()
    kernel = settings.get("kernel", "linear")
    grid: dict[str, list[Any]] = {}
    if "C" in settings:
        factors = 10.0 ** np.arange(-3, 3) if kernel == "linear" else 4.0 ** np.arange(-1, 5)
        grid["C"] = (settings["C"] * factors).tolist()
    elif "nu" in settings:
        grid["nu"] = [0.02, 0.05, 0.1, 0.2, 0.35, 0.5]
    elif "average" in settings:
        grid["average"] = [False, True]
    if "gamma" in KERNEL_SETTINGS[kernel]:
        grid["gamma"] = (4.0 ** np.arange(-3, 3) * scale_gamma(X, kernel=kernel)).tolist()
    if "epsilon" in settings:
        grid["epsilon"] = sorted({settings["epsilon"], *(float(f"{e:.3g}") for e in _EPSILONS * np.std(y))})
    return grid


def _search_sharing_work(
    estimator: Any, X: Any, y: Any, folds: Folds, grid: dict[str, list[Any]], scoring: Any, limit: TimeLimit
) -> Any:
    """The adaptive search. With a kernel it starts from its own grid, which suits the kernel's scale."""
    search = getattr(widemargin, _SEARCHES[type(estimator).__name__])()
    given, taken = estimator.get_params(), search.get_params()
    arguments = {
        name: given[name] for name in taken if name in given and name not in ("probability", "verbose")
    }
    arguments |= {f"{name}s": [given[name]] for name in given if f"{name}s" in taken and name not in grid}
    if "kernel" not in given:
        arguments["Cs"] = grid["C"]
    search.set_params(**arguments)
    search.set_params(cv=folds, scoring=scoring, search="adaptive", refit=False)
    with (
        _advice_as_flags(),
        progress("Searching", 1) as step,
        limit.part(_SOLVER_SHARE).as_max_time(search),
        limit.enforced(),
    ):
        # `tune` speaks of a search without a score.
        warnings.filterwarnings("ignore", "The search .* scored 0 of")
        return search.fit(X, y, progress=step)


@contextmanager
def _advice_as_flags() -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        yield
    for warning in caught:
        message = str(warning.message)
        for pattern, replacement in _ADVICE.items():
            message = re.sub(pattern, replacement, message)
        warnings.warn(message, warning.category, stacklevel=1)
