"""Novelty detection."""

from numbers import Real
from typing import Annotated, Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from widemargin._arrays import Matrix
from widemargin._parameters import Share, interval
from widemargin.estimators.kernel.machine import KernelMachine
from widemargin.estimators.notices import Notice
from widemargin.fitting.contamination import ContaminationFitter
from widemargin.fitting.fitter import Fitter
from widemargin.fitting.kernel import KernelFitter
from widemargin.models.model import Model
from widemargin.models.rules import Rule, Sign
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Solution


class OneClassSVM(OutlierMixin, KernelMachine):
    """A boundary around the training data: a replacement for `sklearn.svm.OneClassSVM`.

    The other parameters and the attributes are those of `SVC`.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the points lie outside, and at least this share are support vectors.
    contamination : float, optional
        The share of new rows to flag, if they are like the training rows: at most 0.5. The threshold is then
        set on held-out scores, which takes ten more fits, and ``nu`` only shapes the boundary.

    Attributes
    ----------
    offset_ : ndarray of shape (1,)
        `decision_function` is `score_samples` less this.
    held_out_scores_ : ndarray of shape (n_samples,)
        With ``contamination``: each training row's `decision_function`, from a fit without that row. The
        lowest are the training data's own outliers.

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
    contamination: Annotated[float | None, interval(Real, 0, 0.5, closed="right"), None] = None
    _loss = "one_class"

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the boundary. ``y`` is ignored. A weight of 2 counts a row twice, and 0 leaves it out."""
        super().fit(X, y, sample_weight)
        return self

    def _kernel_fitter(self, X: Matrix, problem: Problem, options: dict[str, Any]) -> KernelFitter:
        if self.contamination is None:
            return super()._kernel_fitter(X, problem, options)
        return ContaminationFitter(float(self.contamination), X, self.kernel_, self.tol, **options)

    def _keep_solution(self, fitter: Fitter, problem: Problem, solution: Solution) -> Notice | None:
        if solution.held_out:
            self.held_out_scores_ = solution.held_out.scores[0]
        return super()._keep_solution(fitter, problem, solution)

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
