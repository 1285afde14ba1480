"""Novelty detection."""

from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from widemargin._parameters import Share
from widemargin.estimators.kernel.machine import KernelMachine
from widemargin.models.model import Model
from widemargin.models.rules import Rule, Sign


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

    Notes
    -----
    The fit separates the rows from the origin of feature space. It minimises
    ``½‖w‖² − νSρ + Σ s_i max(0, ρ − w·φ(x_i))`` over ``w`` and ``ρ = −b``, where ``s_i`` are the sample
    weights and ``S`` is their sum. With a linear or polynomial kernel, centred data surrounds that origin.
    The optimum is then ``w = 0``, and the fit warns.

    Examples
    --------
    >>> OneClassSVM(nu=0.3, gamma=0.1).fit([[0], [1], [2], [3]]).predict([[1.5], [9]]).tolist()
    [1, -1]
    """

    __module__ = "widemargin"
    nu: Share = 0.5
    _loss = "one_class"

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the boundary. ``y`` is ignored. A weight of 2 counts a row twice, and 0 leaves it out."""
        super().fit(X, y, sample_weight)
        return self

    def _keep_model(self, model: Model) -> None:
        super()._keep_model(model)
        self.offset_ = -model.intercepts

    def _decision(self, functions: Any) -> tuple[Rule, Any, None]:
        return Sign(zero_is_positive=False), np.array([-1, 1]), None

    def decision_function(self, X: Any) -> Any:
        """Positive inside the boundary, where `predict` gives 1, and negative outside, where it gives -1."""
        return self._answer(X, Model.decision_function)

    def score_samples(self, X: Any) -> Any:
        """``w·φ(x)``: larger for more typical points."""
        return self.decision_function(X) + self.offset_
