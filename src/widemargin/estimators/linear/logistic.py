"""Logistic regression, linear or with a kernel."""

from typing import Any, ClassVar

import numpy as np
from scipy.special import log_softmax

from widemargin._arrays import Floats, Matrix
from widemargin._parameters import one_of
from widemargin.estimators.linear.smooth_classifier import SmoothClassifier


class LogisticClassifier(SmoothClassifier):
    """Minimises ``½‖w‖² + C Σ ln(1 + exp(−y f(x)))``, or the softmax loss for more than two classes.

    Parameters
    ----------
    C : float, default=1.0
        The weight of the loss.
    penalty : {"l2", "l1"}, default="l2"
        ``"l1"`` takes ``‖w‖₁`` for the first term, and sets weights to zero. It needs the linear kernel.
    kernel : str, Kernel or callable, default="linear"
    degree, gamma, coef0
        As in `SVC`.
    fit_intercept : bool, default=True
        The intercept has no penalty.
    tol : float, default=1e-4
        A problem has converged when its duality gap is at most ``tol`` times its objective.
    max_iter : int, default=200
        The most Newton steps.
    cache_size : float or "auto", default="auto"
        Megabytes for kernel values. More of them make for fewer passes over the kernel.
    class_weight : dict or "balanced", default=None
        Multiplies ``C`` for each class.
    n_jobs, max_time
        As in `LinearSVC`.

    Attributes
    ----------
    coef_ : ndarray of shape (1, n_features) for two classes, else (n_classes, n_features)
        With the linear kernel.
    dual_coef_, support_, support_vectors_
        With any other: the coefficients, with rows like ``coef_``'s, and their points' indices and values.
    intercept_ : ndarray of shape (1,) or (n_classes,)
    classes_ : ndarray of shape (n_classes,)
    kernel_ : Kernel, callable or "precomputed"
    certificate_ : Certificate
    n_iter_ : int

    Examples
    --------
    >>> model = LogisticClassifier().fit([[-1.0], [1.0]], ["no", "yes"])
    >>> model.predict_proba([[0.0], [2.0]]).round(2)
    array([[0.5 , 0.5 ],
           [0.21, 0.79]])
    """

    __module__ = "widemargin"
    _allowed_values: ClassVar[dict[str, Any]] = {
        **SmoothClassifier._allowed_values,
        "penalty": [one_of({"l1", "l2"})],
    }
    _pair_share = 0.5

    def __init__(
        self,
        C: float = 1.0,
        *,
        penalty: str = "l2",
        kernel: Any = "linear",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        fit_intercept: bool = True,
        tol: float = 1e-4,
        max_iter: int = 200,
        cache_size: float | str = "auto",
        class_weight: Any = None,
        n_jobs: int | None = None,
        max_time: float | None = None,
    ) -> None:
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    def _loss(self, n_classes: int) -> str:
        return "logistic" if n_classes == 2 else "softmax"

    def predict_log_proba(self, X: Matrix) -> Floats:
        """The logarithm of each class's probability, of shape (n_samples, n_classes)."""
        scores = self.decision_function(X)
        if scores.ndim == 1:
            scores = np.column_stack([np.zeros_like(scores), scores])
        return np.asarray(log_softmax(scores, axis=1))

    def predict_proba(self, X: Matrix) -> Floats:
        """Each class's probability, of shape (n_samples, n_classes)."""
        return np.exp(self.predict_log_proba(X))
