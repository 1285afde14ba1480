"""`SVC` with ``C`` and ``gamma`` chosen by cross-validation."""

from widemargin.estimators.kernel.svc import SVC
from widemargin.estimators.search.grid import kernel_grid
from widemargin.estimators.search.search import SEARCHED, LearnerCV, Values
from widemargin.estimators.search.trials import Folds, Grid

# The default C spans these powers of ten, for a kernel under which points are about a unit apart. The best C
# is rarely outside them.
_C_POWERS = -1.0, 4.0


class SVCCV(LearnerCV, SVC):
    """`SVC` with ``C`` and ``gamma`` chosen by cross-validation, and then fitted on all the data.

    The scores are those of `~sklearn.model_selection.GridSearchCV` over `SVC`. It is quicker because folds
    and values of ``C`` share kernel values, values of ``gamma`` share dot products, and each fit starts from
    the last. Crammer–Singer, a hard margin, probabilities, and scorers that are plain functions are
    fitted fold by fold instead.

    It takes `SVC`'s parameters, but for ``C`` and ``gamma``, and has its attributes and methods. ``max_time``
    covers both the search, which may take three quarters of it, and the final fit. A search that is cut short
    has NaN for the scores that it did not reach, and takes the middle of the grid if it reached none.

    Parameters
    ----------
    Cs : int or sequence of float, default=6
        The values of ``C``, or how many to spread over a range that suits the kernel's scale.
    gammas : int or sequence of float, default=5
        The same for ``gamma``, around the inverse of the mean squared distance between points. It is ignored
        for a kernel that has no ``gamma`` argument.
    cv : int, splitter or iterable of (train, test), default=5
    scoring : str, scorer, or a list or dict of them, optional
        As in scikit-learn. The default is accuracy.
    refit : bool, str or function, default=True
        As in ``GridSearchCV``: whether to fit the best candidate, or the metric to choose it by if there are
        several, or a function from ``cv_results_`` to its index.
    search : {"grid", "adaptive"}, default="grid"
        ``"adaptive"`` climbs the grid from its middle on few folds, gives more folds only to the candidates
        that may be best, and adds values where the best is on an edge.

    Attributes
    ----------
    best_estimator_ : SVC
    best_params_ : dict
        Ties go to the smallest ``C``, and then to the smallest ``gamma``.
    best_score_ : float
    best_index_ : int
    n_splits_ : int
    cv_results_ : dict
        As in ``GridSearchCV``, without the times, in order of rising ``C`` and then rising ``gamma``. A
        candidate has NaN for the folds that it was not tried on, and then for its mean too.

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
        return kernel_grid(self, folds, _C_POWERS)
