"""The linear support vector regressor."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import RegressorMixin
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from widemargin._arrays import Floats, Matrix
from widemargin._parameters import check_parameters, interval, one_of
from widemargin.estimators.inputs import (
    checked_points,
    checked_targets,
    checked_weights,
    keeps_model_on_failure,
)
from widemargin.estimators.linear.coefficients import linear_scores
from widemargin.estimators.linear.learner import SOLVER_CONSTRAINTS, LinearLearner, svm_settings
from widemargin.estimators.linear.report import set_certificate
from widemargin.fitting.linear import fit_linear


class LinearSVR(RegressorMixin, LinearLearner):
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
        **SOLVER_CONSTRAINTS,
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
        self.epsilon = epsilon
        self.tol = tol
        self.C = C
        self.loss = loss
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.dual = dual
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter
        self.penalize_intercept = penalize_intercept
        self.n_jobs = n_jobs
        self.max_time = max_time

    @keeps_model_on_failure
    def fit(self, X: Matrix, y: Any, sample_weight: Any = None) -> Self:
        """Fits the model. A point's ``sample_weight`` multiplies its ``C``."""
        check_parameters(self)
        settings = svm_settings(self, self.loss, epsilon=self.epsilon)
        X = checked_points(self, X, reset=True)
        y = checked_targets(self, y, X.shape[0])
        if y.dtype.kind not in "iuf":
            y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        weights = checked_weights(sample_weight, X.shape[0])
        if not weights.all():
            X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
        fit = fit_linear(X, y, settings, weights)
        self.coef_ = fit.coef if sparse.issparse(fit.coef) else fit.coef[0]
        self.intercept_ = fit.intercept if self.fit_intercept else 0.0
        set_certificate(self, fit.solutions, fit.design, settings.deadline)
        return self

    def predict(self, X: Matrix) -> Floats:
        """``w·x + b`` for each row."""
        check_is_fitted(self, "coef_")
        return linear_scores(self, checked_points(self, X, reset=False))[:, 0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
