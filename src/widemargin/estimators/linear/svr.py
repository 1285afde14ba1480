"""The linear support vector regressor."""

from typing import Annotated, Any

from scipy import sparse

from widemargin._parameters import NotNegative, Positive, one_of
from widemargin.estimators.learner import Regressor
from widemargin.estimators.linear.machine import LinearMachine, Scaling
from widemargin.models.model import Model

_LOSSES = one_of({"epsilon_insensitive", "squared_epsilon_insensitive"})


class LinearSVR(Regressor, LinearMachine):
    """A linear support vector regressor: a replacement for scikit-learn's, with a certificate.

    It minimises ``½‖w‖² + C Σ (|y − w·x − b| − epsilon)₊``, or the same with each term squared.

    Parameters
    ----------
    epsilon : float, default=0.0
        Errors up to this size cost nothing.
    loss : {"epsilon_insensitive", "squared_epsilon_insensitive"}, default="epsilon_insensitive"
    C : float, default=1.0
        The cost of an error. It must be finite.
    tol, fit_intercept, intercept_scaling, dual, verbose, random_state, max_iter, penalize_intercept
        As in `LinearSVC`.
    warm_start, n_jobs, max_time
        As in `LinearSVC`.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
    intercept_ : ndarray of shape (1,), or 0.0 without an intercept
    certificate_ : Certificate
        Bounds on the optimum.
    n_iter_ : int

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0], [4.0]], [1.0, 3.0, 50.0, 7.0, 9.0]
    >>> LinearSVR(C=100).fit(X, y).predict([[10.0]]).round(1)
    array([21.])
    """

    __module__ = "widemargin"
    intercept_scaling: Scaling = 1.0
    C: Positive = 1.0
    epsilon: NotNegative = 0.0
    loss: Annotated[str, _LOSSES] = "epsilon_insensitive"

    def _keep_model(self, model: Model) -> None:
        super()._keep_model(model)
        self.coef_: Any = self.coef_ if sparse.issparse(self.coef_) else self.coef_[0]
