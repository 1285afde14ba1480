"""The learners whose settings are chosen by cross-validation."""

from numbers import Real
from typing import Annotated, Any

from sklearn.base import BaseEstimator, clone

from widemargin.estimators.kernel.svc import SVC
from widemargin.estimators.kernel.svr import SVR
from widemargin.estimators.linear.svc import LinearSVC
from widemargin.estimators.search.grid import (
    default_epsilons,
    given_grid,
    kernel_grid,
    linear_Cs,
    target_scale,
)
from widemargin.estimators.search.search import SEARCHED, LearnerCV, Search, Values
from widemargin.estimators.search.trials import Folds, Grid, Trials

# The default C spans these powers of ten, for a kernel under which points are about a unit apart. The best C
# is rarely outside them.
_SVC_POWERS = -1.0, 4.0
# For regression they multiply the targets' standard deviation. Targets are noisy, so a larger C overfits.
_SVR_POWERS = -1.0, 2.0
# Past these, a linear model hardly changes.
_LINEAR_POWERS = -1.0, 3.0


class SVCCV(LearnerCV, SVC):
    """`SVC` with ``C`` and ``gamma`` chosen by cross-validation, and then fitted on all the data.

    The scores are those of `~sklearn.model_selection.GridSearchCV` over `SVC`. It is quicker because folds
    and values of ``C`` share kernel values, values of ``gamma`` share dot products, and each fit starts from
    the last. Crammer–Singer, a hard margin, probabilities, and scorers that are plain functions of
    ``(estimator, X, y)`` are fitted fold by fold instead. Scorers from ``make_scorer`` keep the quick way.

    It takes `SVC`'s parameters, but for ``C`` and ``gamma``, and has its attributes and methods. ``max_time``
    covers both the search, which may take three quarters of it, and the final fit. A search that is cut short
    has NaN for the scores that it did not reach, and takes the middle of the grid if it reached none.

    Parameters
    ----------
    Cs : int or sequence of float, default=6
        The values of ``C``, or how many to spread from 0.1 to 10,000. That range is for the Gaussian kernel,
        and follows the scale of any other. A list of one value fixes the parameter.
    gammas : int or sequence of float, default=5
        The same for ``gamma``, from 1/16 to 16 times ``2 / d²``, where ``d²`` is the mean squared distance
        between rows. It is ignored for a kernel that has no ``gamma`` argument.
    cv : int, splitter or iterable of (train, test), default=5
        A count is the most folds to use. There are no more than the largest class has rows, or the smallest
        for any score but accuracy, and a regression's folds hold out at least two rows each. With
        ``LeaveOneOut``, a score is that of all the rows' held-out predictions together.
    scoring : str, scorer, function, or a list or dict of them, optional
        As in scikit-learn. The default is accuracy. With metadata routing, ``cv`` and the scorers get what
        they ask for, as in ``GridSearchCV``, and a scorer that has asked for nothing gets the weights.
    refit : bool, str or function, default=True
        As in ``GridSearchCV``: whether to fit the best candidate, or the metric to choose it by if there are
        several, or a function from ``cv_results_`` to its index.
    search : {"grid", "adaptive"}, default="grid"
        ``"adaptive"`` climbs the grid from its middle on few folds, gives more folds only to the candidates
        that may be best, and adds values where the best is on an edge.

    Attributes
    ----------
    best_estimator_ : SVC
        A plain learner, which is made anew each time that you read it.
    best_params_ : dict
        Ties go to the smallest ``C``, and then to the smallest ``gamma``.
    best_score_ : float
    best_index_ : int
    n_splits_ : int
    cv_results_ : dict
        As in ``GridSearchCV``, without the times, in order of rising ``C`` and then rising ``gamma``. A
        candidate has NaN for the folds that it was not tried on, and then for its ``mean_test_score`` too.

    Notes
    -----
    **The edge of the grid.** Where the best ``C`` or ``gamma`` is on the edge of its range, and a standard
    error above the value inside, the search adds a value at the same ratio, up to three on each side. The
    grid search never adds to a list of your own, and warns when the best is on its edge. Both searches stop
    raising ``C`` once no coefficient is at its bound, since the model can no longer change.

    **The adaptive search** compares each candidate with the best so far, on the same held-out rows.

    1. It climbs from the middle of the grid. On the first fold, it tries the neighbours of the best
       candidate, and of those within one standard error of it.
    2. It gives more folds to a candidate while, at two standard errors, that may beat the best by half the
       standard error of the best's score.
    3. It widens the grid, as above.

    A first try takes as many folds as hold out 50 rows of a rare class. With fewer such rows in all, nothing
    is skipped.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> SVCCV().fit(*load_iris(return_X_y=True)).best_score_ > 0.95
    True
    """

    __module__ = "widemargin"
    _learner = SVC
    Cs: Values = 6
    gammas: Values = 5
    C = gamma = SEARCHED

    def _grid(self, folds: Folds) -> Grid:
        return kernel_grid(self, folds, _SVC_POWERS)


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
        return dict(sorted((kernel_grid(self, folds, _SVR_POWERS, scale) | {"epsilon": epsilons}).items()))


class LinearSVCCV(LearnerCV, LinearSVC):
    """`LinearSVC` with ``C`` chosen by cross-validation, and then fitted on all the data.

    The scores are those of `~sklearn.model_selection.GridSearchCV` over `LinearSVC`. It is quicker because
    the folds share their work and the cores. With many features, one pass over the rows serves up to 16
    folds and values of ``C``. With few, each fold follows a path of rising ``C``. It takes `LinearSVC`'s
    other parameters, and has its attributes and methods. ``cv``, ``scoring``, ``refit``, ``search``,
    ``max_time`` and the results are as in `SVCCV`.

    With ``probability=True`` or an infinite ``C``, each fit is made on its own, as in ``GridSearchCV``.

    Parameters
    ----------
    Cs : int or sequence of float, default=7
        The values of ``C``, or how many to spread from 0.1 to 1,000 over the mean squared distance between
        points. If a few directions of the data dwarf the rest, as timestamps do, the range goes on as far as
        ``C=1``. It is also widened as in `SVCCV`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> LinearSVCCV().fit(*load_iris(return_X_y=True)).best_score_ > 0.95
    True
    """

    __module__ = "widemargin"
    _learner = LinearSVC
    Cs: Values = 7
    C = SEARCHED

    def _grid(self, folds: Folds) -> Grid:
        given = given_grid("Cs", self.Cs, infinity=True)
        return {"C": given or linear_Cs(self.Cs, folds.X, folds.problem.weights, _LINEAR_POWERS)}


class LearnerSearch(Search):
    """Scores any of this package's learners on a ``grid``, without a final fit. The rest is as in `SVCCV`.

    Each parameter's values ascend. The adaptive search needs ``C`` as the first. A fit that raises a
    `ValueError`, as one with an infeasible ``nu`` does, scores NaN.
    """

    _failure, refit = ValueError, False
    # A grid is meant to reach bad settings. They lose, and need no warning.
    _warns_of_unfinished_fits = False

    learner: Annotated[Any, BaseEstimator] = None
    grid: Annotated[Any, dict] = None
    max_time: Annotated[float | None, Real, None] = None

    def _plain(self, **parameters: Any) -> Any:
        return clone(self.learner).set_params(max_time=self.max_time, **parameters)

    def _grid(self, folds: Folds) -> Grid:
        return {name: list(values) for name, values in self.grid.items()}

    def _explore(self, trials: Trials) -> list[tuple[str, int]]:
        """``epsilon`` matters least, so values besides the learner's own are tried only at the best setting.

        No edge is warned of, since the user of a command did not choose the grid.
        """
        grid, usual = trials.grid, self.learner.get_params().get("epsilon")
        if usual not in grid.get("epsilon", []):
            super()._explore(trials)
            return []
        folds, later = (
            list(range(len(trials.folds.splits))),
            [each for each in grid["epsilon"] if each != usual],
        )
        trials.grid = grid | {"epsilon": [usual]}
        trials.expected = len(folds) * (len(trials.candidates()) + len(later))
        try:
            super()._explore(trials)
        finally:
            trials.grid["epsilon"] = grid["epsilon"]
        if best := trials.leader():
            for epsilon in later:
                first, *others = (dict(zip(grid, best, strict=True)) | {"epsilon": epsilon}).values()
                list(trials.follow(tuple(others), [first], folds))
        return []
