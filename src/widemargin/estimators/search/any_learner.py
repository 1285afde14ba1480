"""The search of a learner that has no class of its own for one."""

from typing import Any

from sklearn.base import clone

from widemargin.estimators.search.search import Search
from widemargin.estimators.search.trials import Folds, Grid, Trials


class LearnerSearch(Search):
    """Scores any of this package's learners on a ``grid``, without a final fit. The rest is as in `SVCCV`.

    Each parameter's values ascend. The adaptive search needs ``C`` as the first. A fit that raises a
    `ValueError`, as one with an infeasible ``nu`` does, scores NaN.
    """

    _failure, refit = ValueError, False
    # A grid is meant to reach bad settings. They lose, and need no warning.
    _warns_of_unfinished_fits = False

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

    def _explore(self, trials: Trials) -> list[tuple[str, int]]:
        """``epsilon`` matters least, so values besides the learner's own are tried only at the best setting.

        No edge is warned of, since the user of a command did not choose the grid.
        """
        grid, usual = trials.grid, self.learner.get_params().get("epsilon")
        folds, later = list(range(len(trials.folds.splits))), []
        if usual in grid.get("epsilon", []):
            trials.grid, later = (
                grid | {"epsilon": [usual]},
                [each for each in grid["epsilon"] if each != usual],
            )
            trials.expected = len(folds) * (len(trials.candidates()) + len(later))
        try:
            super()._explore(trials)
        finally:
            trials.grid = trials.grid | {"epsilon": grid["epsilon"]} if later else trials.grid
        if best := trials.leader():
            for epsilon in later:
                first, *others = (dict(zip(grid, best, strict=True)) | {"epsilon": epsilon}).values()
                list(trials.follow(tuple(others), [first], folds))
        return []
