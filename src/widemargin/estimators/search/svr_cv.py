"""`SVR` with ``C``, ``gamma`` and ``epsilon`` chosen by cross-validation."""

from widemargin.estimators.kernel.svr import SVR
from widemargin.estimators.search.grid import default_epsilons, given_grid, kernel_grid, target_scale
from widemargin.estimators.search.search import SEARCHED, LearnerCV, Values
from widemargin.estimators.search.trials import Folds, Grid

# The default C spans these powers of ten, times the targets' standard deviation. Targets are noisy, so a
# larger C is slow and overfits.
_C_POWERS = -1.0, 2.0


class SVRCV(LearnerCV, SVR):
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
    >>> import numpy as np
    >>> X = np.linspace(0, 6, 60)[:, None]
    >>> from sklearn.model_selection import KFold
    >>> model = SVRCV(cv=KFold(3, shuffle=True, random_state=0), search="adaptive").fit(X, np.sin(X[:, 0]))
    >>> model.best_score_ > 0.99
    True
    """

    __module__ = "widemargin"
    _learner = SVR
    Cs: Values = 5
    gammas: Values = 5
    epsilons: Values = 3
    C = gamma = epsilon = SEARCHED

    def _grid(self, folds: Folds) -> Grid:
        scale = target_scale(folds.y, folds.problem.weights)
        epsilons = given_grid("epsilons", self.epsilons, zero=True) or default_epsilons(self.epsilons, scale)
        return dict(sorted((kernel_grid(self, folds, _C_POWERS, scale) | {"epsilon": epsilons}).items()))
