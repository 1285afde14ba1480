"""`SVR` with ``C``, ``gamma`` and ``epsilon`` chosen by cross-validation."""

from functools import partial
from typing import Any, ClassVar

import numpy as np

from widemargin._arrays import Floats, Matrix
from widemargin.engines.array.values import count
from widemargin.engines.base import Engine
from widemargin.engines.qps import Blocks
from widemargin.estimators.inputs import checked_weights
from widemargin.estimators.kernel.svr import SVR
from widemargin.estimators.search.base import search_constraints
from widemargin.estimators.search.grid import default_epsilons, given_grid, target_scale
from widemargin.estimators.search.held_out import HeldOutRegressor
from widemargin.estimators.search.kernel_search import KernelSearch, Respond, require_room
from widemargin.estimators.search.scoring import Responses
from widemargin.estimators.search.trials import Folds, Grid
from widemargin.fitting.search import FoldModel, Search
from widemargin.fitting.single import target_offsets
from widemargin.solvers.formulations.tubes import Tube, target_batches

# Powers of ten, times the targets' standard deviation. Targets are noisy, so a larger C is slow and overfits.
_C_RANGE = -1.0, 2.0


class SVRCV(KernelSearch, SVR):
    """`SVR` with ``C``, ``gamma`` and ``epsilon`` chosen by cross-validation, then fitted on all the data.

    The scores are those of `~sklearn.model_selection.GridSearchCV` over `SVR`, by default R². It takes
    `SVR`'s other parameters, and has its attributes and methods. ``cv``, ``scoring``, ``refit``, ``search``,
    ``max_time`` and the results are as in `SVCCV`. Several targets get the same parameters.

    Parameters
    ----------
    Cs : int or sequence of float, default=5
        The values of ``C``, or how many to spread from 0.1 to 100 times the targets' standard deviation.
    gammas : int or sequence of float, default=5
        As in `SVCCV`.
    epsilons : int or sequence of float, default=3
        The values of ``epsilon``, or how many to spread from 0.02 to 0.5 times that deviation.

    Examples
    --------
    >>> X = np.linspace(0, 6, 60)[:, None]
    >>> from sklearn.model_selection import KFold
    >>> model = SVRCV(cv=KFold(3, shuffle=True, random_state=0), search="adaptive").fit(X, np.sin(X[:, 0]))
    >>> model.best_score_ > 0.99
    True
    """

    __module__ = "widemargin"
    _learner = SVR
    _allowed_values: ClassVar[dict[str, Any]] = search_constraints(SVR, "C", "gamma", "epsilon")

    def __init__(
        self,
        *,
        Cs: Any = 5,
        gammas: Any = 5,
        epsilons: Any = 3,
        cv: Any = 5,
        scoring: Any = None,
        refit: Any = True,
        search: str = "grid",
        kernel: Any = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: str | float = "auto",
        verbose: bool = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        device: str = "cpu",
        distributed: bool = False,
    ) -> None:
        self._keep(locals())

    def _training_data(self, X: Any, y: Any, sample_weight: Any) -> tuple[Matrix, Floats, None]:
        X = self._training_points(X)
        return X, self._targets(y, count(X)), None

    def _grid(self, folds: Folds, weights: Floats) -> Grid:
        scale = target_scale(folds.y, weights)
        epsilons = given_grid("epsilons", self.epsilons, zero=True) or default_epsilons(self.epsilons, scale)
        grid = self._kernel_grid(folds.X, weights, _C_RANGE, scale) | {"epsilon": epsilons}
        return dict(sorted(grid.items()))

    def _margin(self, C: float, others: dict[str, float]) -> Tube:
        return Tube(C, others["epsilon"])

    def _problems(self, folds: Folds, engine: Engine) -> tuple[Search, Respond]:
        targets, tests = np.atleast_2d(folds.y.T), [test for _, test in folds.splits]
        require_room(folds, 2 * len(targets))
        offsets = target_offsets(targets, checked_weights(folds.weights, len(folds.y)))
        batches = partial(target_batches, targets - offsets[:, None], Blocks.single(np.arange(len(folds.y))))

        def respond(fold: int, model: FoldModel) -> Responses:
            return Responses(HeldOutRegressor(model, offsets), tests[fold])

        return Search(batches, folds.training_weights(), tests), respond
