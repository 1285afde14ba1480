"""The search of a learner that has none of its own: a fit for each setting and fold."""

import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.model_selection import GridSearchCV, ParameterGrid

from widemargin.cli.report import progress
from widemargin.cli.time_limit import OutOfTime, TimeLimit
from widemargin.cli.training.folds import Folds


class _StagedSearch(GridSearchCV):
    """Scores the grid, and then the other values of ``epsilon`` at its best setting, since they matter least.

    Under a time limit it scores one setting after another, from the middle of the grid outwards.
    """

    limit: TimeLimit
    step: Callable[[], None]

    def stages(self) -> tuple[list[dict[str, Any]], list[float]]:
        """The settings of the first stage, and the values of the second."""
        grid, usual = dict(self.param_grid), getattr(self.estimator, "epsilon", None)
        later = [value for value in grid.get("epsilon", []) if value != usual]
        return list(ParameterGrid(grid | ({"epsilon": [usual]} if later else {}))), later

    def _off_centre(self, setting: dict[str, Any]) -> float:
        axes = self.param_grid.items()
        return float(sum(abs(values.index(setting[name]) - len(values) / 2 + 0.5) for name, values in axes))

    def _run_search(self, evaluate_candidates: Callable[..., Any]) -> None:
        (settings, epsilons), results, failure = self.stages(), None, None

        def in_turn() -> Iterator[dict[str, Any]]:
            yield from settings if self.limit.seconds is None else sorted(settings, key=self._off_centre)
            if results:
                best = results["params"][results["rank_test_score"].argmin()]
                yield from (best | {"epsilon": value} for value in epsilons)

        try:
            with self.limit.enforced():
                for setting in in_turn():
                    try:
                        results = evaluate_candidates([setting])
                    except ValueError as error:  # no fold could be fitted
                        failure = error
                    self.step()
        except OutOfTime:
            if not results:
                raise
            extent = f"{len(results['params'])} of {len(settings) + len(epsilons)} settings"
            warnings.warn(f"{self.limit} ended the search at {extent}.", stacklevel=1)
        if failure and not results:
            # The message holds the traceback of every failed fit, and ends with the last one's cause.
            cause = str(failure).strip().splitlines()[-1].partition(": ")[2]
            raise ValueError(f"No setting could be fitted. {cause}")


def search_fit_by_fit(
    estimator: Any, X: Any, y: Any, folds: Folds, grid: dict[str, list[Any]], scoring: Any, limit: TimeLimit
) -> Any:
    estimator = clone(estimator)
    if getattr(estimator, "probability", False):
        estimator.set_params(probability=False)
    search = _StagedSearch(estimator, grid, scoring=scoring, cv=folds, refit=False)
    settings, epsilons = search.stages()
    with progress("Searching", len(settings) + len(epsilons)) as step, warnings.catch_warnings():
        # A grid is meant to reach settings that are bad, or even infeasible. They lose, and need no warning.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("ignore", FitFailedWarning)
        warnings.filterwarnings("ignore", "One or more of the test scores are non-finite")
        search.limit, search.step = limit, step
        search.fit(X, y)
    if math.isnan(search.best_score_):
        raise ValueError("No setting could be scored on every fold. There may be too few rows.")
    return search
