"""`LinearSVC` with ``C`` chosen by cross-validation."""

from widemargin.estimators.linear.svc import LinearSVC
from widemargin.estimators.search.grid import default_Cs, given_grid
from widemargin.estimators.search.search import SEARCHED, LearnerCV, Values
from widemargin.estimators.search.trials import Folds, Grid
from widemargin.kernels.functions import Linear

# The default C spans these powers of ten, for points that are about a unit apart. Past them, a linear model
# hardly changes.
_C_POWERS = -1.0, 3.0


class LinearSVCCV(LearnerCV, LinearSVC):
    """`LinearSVC` with ``C`` chosen by cross-validation, and then fitted on all the data.

    The scores are those of `~sklearn.model_selection.GridSearchCV` over `LinearSVC`. It is quicker because
    each fold follows a path of rising ``C``, on which each fit starts from the last. It takes `LinearSVC`'s
    other parameters, and has its attributes and methods. ``cv``, ``scoring``, ``refit``, ``search``,
    ``max_time`` and the results are as in `SVCCV`.

    Parameters
    ----------
    Cs : int or sequence of float, default=7
        The values of ``C``, or how many to spread from 0.1 to 1,000 over the mean squared distance between
        points.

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
        return {"C": given or default_Cs(self.Cs, folds.X, folds.problem.weights, Linear(), _C_POWERS)}
