"""The search of a learner that has no class of its own for one."""

from typing import Any

from sklearn.base import clone

from widemargin.estimators.search.search import Search
from widemargin.estimators.search.trials import Folds, Grid


class LearnerSearch(Search):
    """Scores any of this package's learners on a ``grid``, without a final fit. The rest is as in `SVCCV`.

    Each parameter's values ascend. The adaptive search needs ``C`` as the first. A fit that raises a
    `ValueError`, as one with an infeasible ``nu`` does, scores NaN.
    """

    _failure, refit = ValueError, False

    def __init__(
        self,
        learner: Any,
        grid: Grid,
        *,
        cv: Any = 5,
        scoring: Any = None,
        search: str = "grid",
        max_time: float | None = None,
    ) -> None:
        self.learner, self.grid, self.cv = learner, grid, cv
        self.scoring, self.search, self.max_time = scoring, search, max_time

    def _plain(self, **parameters: Any) -> Any:
        return clone(self.learner).set_params(max_time=self.max_time, **parameters)

    def _grid(self, folds: Folds) -> Grid:
        return {name: list(values) for name, values in self.grid.items()}
