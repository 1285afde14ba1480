"""The linear support vector regressor."""

from numbers import Real
from typing import Any, ClassVar

from scipy import sparse

from widemargin._parameters import interval, one_of
from widemargin.estimators.learner import Regressor
from widemargin.estimators.linear.machine import LinearMachine
from widemargin.models.model import Model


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
    n_jobs, max_time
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
    _allowed_values: ClassVar[dict[str, Any]] = {
        **LinearMachine._allowed_values,
        "epsilon": [interval(Real, 0, None, closed="left")],
        "C": [interval(Real, 0, None, closed="neither")],
        "loss": [one_of({"epsilon_insensitive", "squared_epsilon_insensitive"})],
    }

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        dual: bool | str = "auto",
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        penalize_intercept: bool = True,
        n_jobs: int | None = None,
        max_time: float | None = None,
    ) -> None:
        self._keep(locals())

    def _keep_model(self, model: Model) -> None:
        super()._keep_model(model)
        self.coef_: Any = self.coef_ if sparse.issparse(self.coef_) else self.coef_[0]
