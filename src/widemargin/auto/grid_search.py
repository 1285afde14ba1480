"""The search of a learner that has none of its own: a fit for each setting and fold."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.model_selection import GridSearchCV, ParameterGrid

from widemargin.estimators.notices import Notice
from widemargin.native.deadline import check_deadline, until


class _StagedSearch(GridSearchCV):
    """Scores the grid, and then the other values of ``epsilon`` at its best setting, since they matter least.

    Under a time limit it scores one setting after another, from the middle of the grid outwards.
    """

    seconds: float | None
    advance: Callable[[float], object]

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
            yield from settings if self.seconds is None else sorted(settings, key=self._off_centre)
            if results:
                best = results["params"][results["rank_test_score"].argmin()]
                yield from (best | {"epsilon": value} for value in epsilons)

        count, finished = len(settings) + len(epsilons), False
        with until(math.inf if self.seconds is None else time.perf_counter() + self.seconds):
            for place, setting in enumerate(in_turn()):
                check_deadline()
                try:
                    found = evaluate_candidates([setting])
                    check_deadline()
                    results = found
                except ValueError as error:  # no fold could be fitted
                    failure = error
                self.advance((place + 1) / count)
            finished = True
        if not finished:
            if not results:
                raise ValueError("There was no time to score any setting.")
            detail = f"It scored {len(results['rank_test_score'])} of {count} settings."
            Notice("The search terminated early", "max_time", self.seconds, detail, of_search=True).warn()
        if failure and not results:
            # The message holds the traceback of every failed fit, and ends with the last one's cause.
            cause = str(failure).strip().splitlines()[-1].partition(": ")[2]
            raise ValueError(f"No setting could be fitted. {cause}")


class LearnerSearch(BaseEstimator):
    def __init__(
        self, learner: Any, grid: Any, cv: Any = None, scoring: Any = None, max_time: float | None = None
    ) -> None:
        self.learner, self.grid, self.cv, self.scoring, self.max_time = learner, grid, cv, scoring, max_time

    def fit(self, X: Any, y: Any, progress: Callable[[float], object]) -> "LearnerSearch":
        estimator = clone(self.learner)
        if estimator.get_params().get("probability"):
            estimator.set_params(probability=False)
        search = _StagedSearch(estimator, self.grid, scoring=self.scoring, cv=self.cv, refit=False)
        search.seconds, search.advance = self.max_time, progress
        with warnings.catch_warnings():
            # A grid is meant to reach settings that are bad, or infeasible. They lose, and need no warning.
            warnings.filterwarnings("ignore", "(?!The search)", ConvergenceWarning)
            warnings.simplefilter("ignore", FitFailedWarning)
            warnings.filterwarnings("ignore", "One or more of the test scores are non-finite")
            search.fit(X, y)
        if math.isnan(search.best_score_):
            raise ValueError("No setting could be scored on every fold. There may be too few rows.")
        self.best_params_, self.best_score_ = search.best_params_, search.best_score_
        self.cv_results_ = search.cv_results_
        return self
