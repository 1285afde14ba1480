"""The search of ``train --tune``."""

import math
import sys
import warnings
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.model_selection import GridSearchCV, ParameterGrid
from sklearn.pipeline import Pipeline

import widemargin
from widemargin.cli.fitting import Folds
from widemargin.cli.learners import KERNEL_SETTINGS
from widemargin.cli.report import progress
from widemargin.cli.time_limit import OutOfTime, TimeLimit
from widemargin.estimators.kernel_arguments import scale_gamma
from widemargin.io.dataset import Dataset

# Under --max-time, the share of the search's time that is `SVCCV`'s own limit, which it may overrun.
_SOLVER_SHARE = 0.8


def is_unscaled(X: Any) -> bool:
    """Whether some value is outside [-1, 1], so that a search is better off with scaled features."""
    values = X.data if sparse.issparse(X) else X
    return bool(values.dtype == object or (abs(values) > 1 + 1e-6).any())


def tune(model: Pipeline, data: Dataset, folds: Folds, fixed: Collection[str], limit: TimeLimit) -> Any:
    """Search the settings that are not ``fixed``, give ``model`` the best, and return the fitted search.

    It returns None if there was no time to score any setting.
    """
    estimator = model[-1]
    X = clone(model[0]).fit_transform(data.X)
    grid = {name: values for name, values in _grid(estimator, X).items() if name not in fixed}
    if not grid:
        raise ValueError("--tune has nothing to search: every setting that it would choose is given.")
    try:
        if type(estimator).__name__ == "SVC":
            search = _search_sharing_kernels(estimator, X, data.y, folds, grid.keys(), limit)
        else:
            search = _search_fit_by_fit(estimator, X, data.y, folds, grid, limit)
    except OutOfTime:
        search = None
    if search is None or math.isnan(search.best_score_):
        warnings.warn("Time ran out before any setting was scored, so the defaults are used.", stacklevel=1)
        return None
    estimator.set_params(**{name: np.asarray(search.best_params_[name]).item() for name in grid})
    return search


def _grid(estimator: Any, X: Any) -> dict[str, list[Any]]:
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
    return grid


def _search_sharing_kernels(
    estimator: Any, X: Any, y: Any, folds: Folds, searched: Collection[str], limit: TimeLimit
) -> Any:
    """The search by `SVCCV`, whose folds and settings share kernel values. It uses its own default grid."""
    search = widemargin.SVCCV(cv=folds)
    shared = search.get_params().keys() & estimator.get_params().keys() - {"probability"}
    search.set_params(**{name: getattr(estimator, name) for name in shared})
    if "C" not in searched:
        search.set_params(Cs=[estimator.C])
    if "gamma" not in searched and "gamma" in KERNEL_SETTINGS[estimator.kernel]:
        named = {"scale": scale_gamma(X, kernel=estimator.kernel), "auto": 1 / X.shape[1]}
        search.set_params(gammas=[named.get(str(estimator.gamma), estimator.gamma)])
    with limit.part(_SOLVER_SHARE).as_max_time(search), limit.enforced(), warnings.catch_warnings():
        # The search's last fit is not kept, and `tune` speaks of a search without a score.
        warnings.filterwarnings("ignore", "Solver terminated early|The search .* scored 0 of")
        search.set_params(verbose=sys.stderr.isatty()).fit(X, y)
    return search


class _TimedSearch(GridSearchCV):
    """Scores one setting after another, from the middle of the grid outwards, while there is time."""

    limit: TimeLimit

    def _run_search(self, evaluate_candidates: Callable[..., Any]) -> None:
        def off_centre(setting: dict[str, Any]) -> float:
            axes = self.param_grid.items()
            return float(
                sum(abs(values.index(setting[name]) - len(values) / 2 + 0.5) for name, values in axes)
            )

        settings, scored, failure = sorted(ParameterGrid(self.param_grid), key=off_centre), 0, None
        try:
            with self.limit.enforced():
                for setting in settings:
                    try:
                        evaluate_candidates([setting])
                        scored += 1
                    except ValueError as error:  # no fold could be fitted
                        failure = error
        except OutOfTime:
            if not scored:
                raise
            warnings.warn(
                f"{self.limit} ended the search at {scored} of {len(settings)} settings.", stacklevel=1
            )
        if failure and not scored:
            raise failure


def _search_fit_by_fit(
    estimator: Any, X: Any, y: Any, folds: Folds, grid: dict[str, list[Any]], limit: TimeLimit
) -> Any:
    estimator = clone(estimator)
    if getattr(estimator, "probability", False):
        estimator.set_params(probability=False)
    with progress("Searching", len(ParameterGrid(grid)) * len(folds)) as step, warnings.catch_warnings():
        # A grid is meant to reach settings that are bad, or even infeasible. They lose, and need no warning.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("ignore", FitFailedWarning)
        warnings.filterwarnings("ignore", "One or more of the test scores are non-finite")

        def scorer(fitted: Any, X: Any, y: Any) -> float:
            step()
            return float(fitted.score(X, y))

        kind = GridSearchCV if limit.seconds is None else _TimedSearch
        search = kind(estimator, grid, scoring=scorer, cv=folds, refit=False)
        search.limit = limit
        try:
            search.fit(X, y)
        except ValueError as error:
            # The message holds the traceback of every failed fit, and ends with the last one's cause.
            cause = str(error).strip().splitlines()[-1].partition(": ")[2]
            raise ValueError(f"No setting could be fitted. {cause}") from None
    if math.isnan(search.best_score_):
        raise ValueError("No setting could be scored on every fold. There may be too few rows.")
    # The scorer wrapped the estimator's own score only to advance the progress bar.
    return search.set_params(scoring=None)
