"""Novelty detection."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import OutlierMixin

from widemargin._parameters import check_parameters, interval
from widemargin.engines.array.values import count
from widemargin.estimators.inputs import checked_weights, keeps_model_on_failure
from widemargin.estimators.kernel.machine import KernelMachine, only_score
from widemargin.fitting.single import fit_one_class


class OneClassSVM(OutlierMixin, KernelMachine):
    """A boundary around the training data: a replacement for `sklearn.svm.OneClassSVM`.

    The other parameters and the attributes are those of `SVC`.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the points lie outside, and at least this share are support vectors.

    Attributes
    ----------
    offset_ : ndarray of shape (1,)
        `decision_function` is `score_samples` less this.

    Examples
    --------
    >>> OneClassSVM(nu=0.3, gamma=0.1).fit([[0], [1], [2], [3]]).predict([[1.5], [9]]).tolist()
    [1, -1]
    """

    __module__ = "widemargin"
    _allowed_values: ClassVar[dict[str, Any]] = {
        **KernelMachine._allowed_values,
        "nu": [interval(Real, 0.0, 1.0, closed="right")],
    }

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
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

    @keeps_model_on_failure
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the boundary. ``y`` is ignored. A weight of 2 counts a row twice, and 0 leaves it out."""
        check_parameters(self)
        budget, X = self._budget(), self._training_points(X)
        weights, earlier = checked_weights(sample_weight, count(X)), self._earlier_coefficients(X)
        with self._training(X, weights, budget, balanced=False) as training:
            self._keep_model(training, fit_one_class(training, weights, self.nu, earlier))
        self.offset_ = -self.intercept_
        return self

    def decision_function(self, X: Any) -> Any:
        """Positive inside the boundary, negative outside."""
        return self._from_scores(X, only_score)

    def score_samples(self, X: Any) -> Any:
        """``w·φ(x)``: larger for more typical points."""
        return self.decision_function(X) + self.offset_

    def predict(self, X: Any) -> Any:
        """1 inside the boundary, and -1 outside."""
        return self._from_scores(X, lambda _, scores: np.where(scores[0] > 0, 1, -1))
