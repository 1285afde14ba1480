"""Support vector regression."""

from typing import Any

from widemargin._arrays import Matrix
from widemargin._parameters import Cost, NotNegative, Positive, Share
from widemargin.estimators.kernel.machine import KernelMachine
from widemargin.estimators.learner import Regressor
from widemargin.models.model import Model


class SVR(Regressor, KernelMachine):
    """Regression that ignores errors up to ``epsilon``: a replacement for `sklearn.svm.SVR`.

    The other parameters and the attributes are those of `SVC`.

    ``y`` may have a column for each of several targets. Each gets the model that it would get alone, and they
    share kernel values, in the fit and in predictions. ``dual_coef_`` then has a row for each, ``n_outputs_``
    counts them, and ``support_`` lists the rows that support any.

    Parameters
    ----------
    C : float, default=1.0
        The cost of a unit of error beyond the tube.
    epsilon : float, default=0.1
        Half the width of the tube.

    Notes
    -----
    The fit minimises ``½‖w‖² + Σ C_i max(0, |y_i − f(x_i)| − epsilon)``, where ``C_i`` is ``C`` times the
    row's sample weight.

    Examples
    --------
    >>> SVR(kernel="linear", C=10, epsilon=0).fit([[0], [1], [2]], [1, 3, 5]).predict([[3]]).round(3).tolist()
    [7.0]
    """

    __module__ = "widemargin"
    C: Cost = 1.0
    epsilon: NotNegative = 0.1
    _loss = "epsilon_insensitive"

    def _follows_paths(self, X: Matrix, n_folds: int) -> bool:
        return True

    def _keep_model(self, model: Model) -> None:
        super()._keep_model(model)
        if len(model.intercepts) > 1:
            self.n_outputs_ = len(model.intercepts)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class NuSVR(Regressor, KernelMachine):
    """Regression that finds its own tube: a replacement for `sklearn.svm.NuSVR`.

    The other parameters and the attributes are those of `SVC`.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the points lie outside the tube, and at least this share are support vectors.
    C : float, default=1.0

    Notes
    -----
    The fit minimises the objective of `SVR` plus ``CνSε``, over the model and the tube's half-width ``ε``.
    ``S`` is the sum of the sample weights.

    Examples
    --------
    >>> NuSVR(kernel="linear", C=10).fit([[0], [1], [2]], [1, 3, 5]).predict([[3]]).round(2).tolist()
    [7.0]
    """

    __module__ = "widemargin"
    nu: Share = 0.5
    C: Positive = 1.0
    _loss = "nu_insensitive"
