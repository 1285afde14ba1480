"""The linear support vector classifier."""

import math
import warnings
from itertools import cycle
from numbers import Real
from time import perf_counter
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.metaestimators import available_if

from widemargin._arrays import Floats, Matrix, pieces
from widemargin._parameters import check_parameters, interval, one_of
from widemargin.estimators.classifier import Classifier, Labels
from widemargin.estimators.fitted_arrays import checked_coef
from widemargin.estimators.inputs import checked_points, keeps_model_on_failure
from widemargin.estimators.linear.coefficients import SparseCoefficients, linear_scores, row_lengths
from widemargin.estimators.linear.learner import SOLVER_CONSTRAINTS, LinearLearner, svm_settings
from widemargin.estimators.linear.multilabel import checked_indicators, indicator_labels, is_multilabel
from widemargin.estimators.linear.report import seed_of, set_certificate
from widemargin.fitting.linear import LinearFit, LinearSettings, fit_linear
from widemargin.fitting.linear_sigmoids import class_sigmoids, held_out_scores, label_sigmoids
from widemargin.models.pairs import class_pairs
from widemargin.models.probabilities import couple
from widemargin.problems.certificate import NotSeparableError
from widemargin.solvers.primal.linear_run import InseparableError
from widemargin.solvers.primal.solver import LinearSolution

# Probabilities are coupled for about this many pairs of classes and rows at a time.
_COUPLED = 1 << 20


def _has_probabilities(estimator: Any) -> bool:
    if not estimator.probability:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


def _for_each_class(labels: Labels, solutions: list[LinearSolution]) -> list[LinearSolution]:
    """A class without weight has a problem that ``w = 0`` solves. Two that remain share their one."""
    if len(labels.present) == len(labels.classes):
        return solutions
    found = dict(zip(labels.present.tolist(), cycle(solutions)))
    trivial = LinearSolution(np.empty(0), np.empty(0), 0.0, 0.0, True, 0)
    return [found.get(position, trivial) for position in range(len(labels.classes))]


class LinearSVC(SparseCoefficients, Classifier, LinearLearner):
    """A linear support vector classifier: a replacement for scikit-learn's, with a certificate.

    It minimises ``½‖w‖² + C Σ loss(y (w·x + b))``, or ``‖w‖₁`` plus the same.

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
        Fit Platt's sigmoids on five held-out folds, for `predict_proba`. `predict` follows them.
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
    probA_, probB_, class_count_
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
    _allowed_values: ClassVar[dict[str, Any]] = {
        **SOLVER_CONSTRAINTS,
        "penalty": [one_of({"l1", "l2"})],
        "loss": [one_of({"hinge", "squared_hinge"})],
        "C": [interval(Real, 0, math.inf, closed="right")],
        "multi_class": [one_of({"ovr", "crammer_singer"})],
        "class_weight": [None, dict, one_of({"balanced"})],
        "probability": ["boolean"],
    }
    probability = False  # for pickles that lack it

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        penalize_intercept: bool = True,
        probability: bool = False,
        n_jobs: int | None = None,
        max_time: float | None = None,
    ) -> None:
        self.penalty = penalty
        self.loss = loss
        self.dual = dual
        self.tol = tol
        self.C = C
        self.multi_class = multi_class
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter
        self.penalize_intercept = penalize_intercept
        self.probability = probability
        self.n_jobs = n_jobs
        self.max_time = max_time

    @keeps_model_on_failure
    def fit(self, X: Matrix, y: Any, sample_weight: Any = None) -> Self:
        """Fits the model. ``y`` has a class a row, or is an indicator matrix with a column a label.

        A point's ``sample_weight`` multiplies its ``C``.
        """
        check_parameters(self)
        settings = self._settings()
        X = checked_points(self, X, reset=True)
        labels = self._labels(y, X.shape[0], sample_weight)
        X = labels.points(X)
        fit = self._solve(X, labels, settings)
        self._keep_model(labels, fit)
        if self.probability:
            self._calibrate(X, labels, fit)
        return self

    def _labels(self, y: Any, n_points: int, sample_weight: Any) -> Labels:
        if not is_multilabel(y):
            return Labels.of(self, y, n_points, sample_weight, self.class_weight)
        if self.multi_class == "crammer_singer":
            raise ValueError(
                'multi_class="crammer_singer" picks one class a row, but y has many labels. Use "ovr".'
            )
        return indicator_labels(y, n_points, sample_weight, self.class_weight)

    @property
    def _multilabel(self) -> bool:
        return "multilabel_" in vars(self)

    def _settings(self) -> LinearSettings:
        if self.multi_class == "crammer_singer":
            return svm_settings(self, "crammer_singer")
        return svm_settings(self, self.loss, self.penalty)

    def _solve(self, X: Matrix, labels: Labels, settings: LinearSettings) -> LinearFit:
        try:
            return fit_linear(X, labels.codes, settings, labels.weights, labels.class_weights)
        except InseparableError as error:
            raise self._not_separable(labels, error.problem, error.solution) from None

    def _keep_model(self, labels: Labels, fit: LinearFit) -> None:
        coef, intercept, solutions = fit.coef, fit.intercept, fit.solutions
        for name in ("multilabel_", "probA_", "probB_", "class_count_"):
            self.__dict__.pop(name, None)
        if labels.codes.ndim == 2:
            self.multilabel_ = True
        joint = self.multi_class == "crammer_singer"
        joint_length = np.array([np.linalg.norm(row_lengths(coef))]) if joint else None
        if joint and len(labels.classes) == 2:
            coef, intercept = coef[[1]] - coef[[0]], np.diff(intercept)
        self.coef_, intercept = labels.per_class(coef, intercept)
        self.intercept_ = intercept if self.fit_intercept or intercept.any() else 0.0
        self.classes_ = labels.classes
        with np.errstate(divide="ignore"):
            self.margin_ = 1 / (row_lengths(self.coef_) if joint_length is None else joint_length)
        set_certificate(
            self,
            solutions if joint else _for_each_class(labels, solutions),
            fit.design,
            fit.settings.deadline,
            stacklevel=5,
        )

    def _calibrate(self, X: Matrix, labels: Labels, fit: LinearFit) -> None:
        random = np.random.RandomState(seed_of(self.random_state))
        scores = held_out_scores(fit, X, labels.codes, labels.weights, labels.class_weights, random)
        if self._multilabel:
            sigmoids = label_sigmoids(scores, labels.codes, labels.weights, labels.class_weights)
        else:
            k = len(labels.classes)
            sigmoids = class_sigmoids(scores, labels.codes, labels.present, k, labels.costs(1.0))
            self.class_count_ = np.bincount(labels.present[labels.codes], minlength=k)
        self.probA_, self.probB_ = sigmoids.copy()
        if perf_counter() > fit.settings.deadline and self.certificate_.converged.all():
            message = f"Solver terminated early (max_time={self.max_time})."
            warnings.warn(
                f"{message} The probabilities may be poorly calibrated.", ConvergenceWarning, stacklevel=4
            )

    def _not_separable(self, labels: Labels, problem: int, solution: LinearSolution) -> NotSeparableError:
        sizes = np.abs(solution.coefficients).reshape(len(labels.rows), -1).max(axis=1)
        weights = np.zeros(labels.n_points)
        weights[labels.rows] = sizes / sizes.sum() * (2 if self.fit_intercept else 1)
        classes = labels.classes[labels.present]
        colliding, what = classes, f"the classes {classes.tolist()}"
        if labels.codes.ndim == 2:
            colliding, what = classes[[problem]], f"the rows with label {problem} from the others"
        elif len(classes) > 2:
            colliding = classes[np.unique(labels.codes[sizes > 0])]
            own = f"class {classes.tolist()[problem]!r} from the others"
            what = own if self.multi_class == "ovr" else f"the classes {colliding.tolist()}"
        through = "" if self.fit_intercept else " through the origin"
        message = (
            f"C=inf asks for a hard margin, but no plane{through} separates {what}: any margin is at most "
            f"{solution.margin_bound:.2g}. Use a finite C, or SVC with a kernel."
        )
        return NotSeparableError(message, colliding, weights, solution.margin_bound)

    def _scores(self, X: Matrix) -> Floats:
        return linear_scores(self, checked_points(self, X, reset=False))

    def predict(self, X: Matrix) -> Any:
        """The best class for each row: by probability if that was fitted, or else by score.

        With many labels a row it is an indicator matrix.
        """
        if self.probability and "probA_" in vars(self):
            chances = self.predict_proba(X)
            return (
                (chances > 0.5).astype(np.int64)
                if self._multilabel
                else self.classes_[chances.argmax(axis=1)]
            )
        return (self.decision_function(X) > 0).astype(np.int64) if self._multilabel else super().predict(X)

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Matrix) -> Floats:
        """The probability of each class, in the order of ``classes_``, or of each label."""
        scores = self.decision_function(X)
        if "probA_" not in vars(self):
            raise NotFittedError("predict_proba is not available when fitted with probability=False")
        if self._multilabel:
            return np.asarray(np.exp(-np.logaddexp(0, self.probA_ * scores + self.probB_)))
        k = len(self.classes_)
        table = np.array([np.zeros_like(scores), scores]) if scores.ndim == 1 else scores.T
        first, second = class_pairs(k).T
        differences = (
            table[first, rows] - table[second, rows] for rows in pieces(len(scores), 1 + _COUPLED // k**2)
        )
        return np.vstack(
            [couple(part, self.probA_, self.probB_, k, self.class_count_) for part in differences]
        )

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Matrix) -> Floats:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.predict_proba(X)))

    def distance(self, X: Matrix) -> Floats:
        """The signed distance ``f(x) / ‖w‖`` to each boundary: one column a problem, or a vector for one.

        For the joint problem of many classes, it is the lead of the best score, over the joint ``‖w‖``.
        """
        scores, lengths = self.decision_function(X), row_lengths(checked_coef(self))
        if scores.ndim == 2 and self.multi_class == "crammer_singer":
            scores, lengths = np.diff(np.sort(scores)[:, -2:])[:, 0], 1 / self.margin_
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(np.where(scores == 0, 0.0, scores / lengths))

    def slack(self, X: Matrix, y: Any) -> Floats:
        """The hinge ``(1 − y f)₊`` of each point: one column a problem, or a vector for one."""
        scores = self.decision_function(X)
        if self._multilabel:
            return np.asarray(
                np.maximum(1 - np.where(checked_indicators(y, len(scores)), scores, -scores), 0)
            )
        codes = self._codes(y, len(scores))
        if scores.ndim == 1:
            return np.asarray(np.maximum(1 - (2 * codes - 1) * scores, 0))
        own = codes[:, None] == np.arange(scores.shape[1])
        if self.multi_class == "crammer_singer":
            return np.asarray(np.maximum(1 + np.where(own, -np.inf, scores).max(axis=1) - scores[own], 0))
        return np.asarray(np.maximum(1 - np.where(own, scores, -scores), 0))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self.multi_class == "ovr"
        return tags
