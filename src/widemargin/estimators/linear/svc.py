"""The linear support vector classifier."""

from dataclasses import field
from typing import Annotated, Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from widemargin._arrays import Floats, Matrix, dense
from widemargin._parameters import Cost, one_of
from widemargin.estimators.classifier import MarginClassifier
from widemargin.estimators.linear.machine import LinearMachine
from widemargin.estimators.multilabel import checked_indicators, is_multilabel, label_weights
from widemargin.estimators.notices import Notice
from widemargin.fitting.fitter import Fitter
from widemargin.problems.problem import Problem, Scheme
from widemargin.problems.solution import Solution


class LinearSVC(MarginClassifier, LinearMachine):
    """A linear support vector classifier: a replacement for scikit-learn's, with a certificate.

    It minimises ``½‖w‖² + C Σ loss(y (w·x + b))``, or ``‖w‖₁`` plus the same. ``y`` has a class for each row,
    or is an indicator matrix with a column for each label, and `predict` then gives one too.

    Parameters
    ----------
    penalty : {"l2", "l1"}, default="l2"
        ``"l1"`` sets weights to exactly zero. It needs the squared hinge.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
    dual : "auto" or bool, default="auto"
        Whether to begin with coordinate descent on the dual. Newton's method on the primal finishes what that
        leaves. ``"auto"`` chooses from the data's shape and the loss.
    tol : float, default=1e-4
        A problem has converged when its duality gap is at most ``tol`` times its objective.
    C : float, default=1.0
        The cost of a violation. ``math.inf`` is the hard margin.
    multi_class : {"ovr", "crammer_singer"}, default="ovr"
        One class against all the others, or one joint problem, which ignores ``penalty`` and ``loss``.
    fit_intercept : bool, default=True
    intercept_scaling : float, default=1
        A penalised intercept is the weight of a constant feature with this value.
    class_weight : dict or "balanced", default=None
        Multiplies ``C`` for each class. With more than two classes and ``"ovr"`` it applies in the class's
        own problem only, as in scikit-learn. With many labels a row it weighs each label's 0 and 1.
    verbose : int, default=0
        Print a line for each problem on standard error.
    random_state : int or RandomState, default=None
        The order of coordinate descent. None is a fixed order.
    max_iter : int, default=1000
        The most passes of coordinate descent and Newton steps, together, for each problem.
    penalize_intercept : bool, default=True
        False leaves the intercept out of the penalty, as `SVC` does.
    probability : bool, default=False
        Fit probabilities to the scores of five held-out folds, for `predict_proba`. `predict` follows them.
    n_jobs : int, optional
        Threads to fit and predict with. None and -1 are all cores. It does not change the model.
    max_time : float, optional
        Seconds after which ``fit`` keeps the best model so far, with its true gap, and warns.

    Attributes
    ----------
    coef_ : ndarray of shape (1, n_features) for two classes, else (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,), or 0.0 without an intercept
    classes_ : ndarray of shape (n_classes,)
        With many labels a row, these are the columns' numbers, and ``coef_`` has a row for each.
    multilabel_ : True
        Only after a fit to an indicator matrix.
    probA_, probB_, class_count_, temperature_, class_bias_
        With ``probability=True``, as in `SVC`. With many labels a row, each label has a sigmoid of its own.
    certificate_ : Certificate
        Bounds on the optimum of each problem.
    margin_ : ndarray
        ``1 / ‖w‖`` for each problem. It is infinite for a class without weight.
    n_iter_ : int
        The most iterations that a problem took.

    Raises
    ------
    NotSeparableError
        From ``fit``, if ``C`` is infinite and no plane separates the classes.

    Examples
    --------
    >>> import math
    >>> model = LinearSVC(C=math.inf, penalize_intercept=False).fit([[0.0], [1.0], [5.0]], ["a", "a", "b"])
    >>> model.margin_.round(3), model.predict([[2.9], [3.1]]).tolist()
    (array([2.]), ['a', 'b'])
    """

    __module__ = "widemargin"
    penalty: Annotated[str, one_of({"l1", "l2"})] = field(default="l2", kw_only=False)
    loss: Annotated[str, one_of({"hinge", "squared_hinge"})] = field(default="squared_hinge", kw_only=False)
    C: Cost = 1.0
    multi_class: Annotated[str, one_of({"ovr", "crammer_singer"})] = "ovr"

    @property
    def _scheme(self) -> Scheme:
        return "joint" if self.multi_class == "crammer_singer" else "ovr"

    @property
    def _loss(self) -> str:
        return "hinge" if self._scheme == "joint" else str(self.loss)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {
            "l1": self.penalty == "l1" and self._scheme == "ovr",
            "own_problem_only": True,
        }

    def _problem(self, y: Any, weights: Floats) -> Problem:
        if not is_multilabel(y):
            return super()._problem(y, weights)
        if self._scheme == "joint":
            raise ValueError(
                'multi_class="crammer_singer" picks one class a row, but y has many labels. Use "ovr".'
            )
        y = checked_indicators(y, len(weights))
        labels: Any = {
            "classes": np.arange(y.shape[1]),
            "class_weights": label_weights(self.class_weight, y, weights),
        }
        return Problem(self._loss, y, weights, **labels, **self._settings())

    def _keep_solution(self, fitter: Fitter, problem: Problem, solution: Solution) -> Notice | None:
        self.margin_ = solution.margins()
        return super()._keep_solution(fitter, problem, solution)

    def sparsify(self) -> Self:
        """Stores ``coef_`` as a sparse matrix, which is smaller if most of it is zero."""
        check_is_fitted(self)
        self.coef_: Matrix = sparse.csr_array(self.coef_)
        return self

    def densify(self) -> Self:
        """Stores ``coef_`` as an array."""
        check_is_fitted(self)
        self.coef_ = dense(self.coef_)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self.multi_class == "ovr"
        return tags
