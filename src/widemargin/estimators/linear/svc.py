"""The linear support vector classifier."""

import math
from itertools import cycle
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np

from widemargin._arrays import Floats, Matrix
from widemargin._parameters import check_parameters, interval, one_of
from widemargin.estimators.classifier import Classifier, Labels
from widemargin.estimators.fitted_arrays import checked_coef
from widemargin.estimators.inputs import checked_points, keeps_model_on_failure
from widemargin.estimators.linear.data import LinearData, SparseCoefficients, linear_scores, row_lengths
from widemargin.estimators.linear.report import print_summary, seed_of, set_certificate
from widemargin.problems.certificate import NotSeparableError
from widemargin.problems.group_losses import CrammerSingerHinge
from widemargin.problems.losses import hinge
from widemargin.solvers.linear.objective import Loss, Objective
from widemargin.solvers.linear.solver import LinearSolution, solve
from widemargin.solvers.threads import parallel_map

# What LinearSVC and LinearSVR both take.
SOLVER_CONSTRAINTS: dict[str, Any] = {
    "dual": ["boolean", one_of({"auto"})],
    "tol": [interval(Real, 0, None, closed="neither")],
    "fit_intercept": ["boolean"],
    "intercept_scaling": [interval(Real, 0, 1e100, closed="neither")],
    "penalize_intercept": ["boolean"],
    "verbose": ["verbose"],
    "random_state": ["random_state"],
    "max_iter": [interval(Integral, 0, None, closed="left")],
}


def intercept_constant(estimator: Any) -> float | None:
    """The ``constant`` of `LinearData`."""
    if not estimator.fit_intercept:
        return 0.0
    return float(estimator.intercept_scaling) if estimator.penalize_intercept else None


def dual_choice(penalty: str, loss: str, dual: Any) -> bool | None:
    """``dual`` as the solver takes it. Refuses the combinations that scikit-learn does."""
    choice = None if isinstance(dual, str) else bool(dual)
    squared = loss.startswith("squared")
    if penalty == "l1" and not squared:
        reason = f"The combination of penalty='l1' and loss={loss!r} is not supported"
    elif choice is (penalty == "l1") and (penalty == "l1" or not squared):
        reason = (
            f"The combination of penalty={penalty!r} and loss={loss!r} are not supported when dual={dual}"
        )
    else:
        return choice
    raise ValueError(
        f"Unsupported set of arguments: {reason}, "
        f"Parameters: penalty={penalty!r}, loss={loss!r}, dual={dual!r}"
    )


def _for_each_class(labels: Labels, solutions: list[LinearSolution]) -> list[LinearSolution]:
    """A class without weight has a problem that ``w = 0`` solves. Two that remain share their one."""
    if len(labels.present) == len(labels.classes):
        return solutions
    found = dict(zip(labels.present.tolist(), cycle(solutions)))
    trivial = LinearSolution(np.empty(0), np.empty(0), 0.0, 0.0, True, 0)
    return [found.get(position, trivial) for position in range(len(labels.classes))]


class LinearSVC(SparseCoefficients, Classifier):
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
        own problem only, as in scikit-learn.
    verbose : int, default=0
        Print a line for each problem on standard error.
    random_state : int or RandomState, default=None
        The order of coordinate descent. None is a fixed order.
    max_iter : int, default=1000
        The most passes of coordinate descent and Newton steps, together, for each problem.
    penalize_intercept : bool, default=True
        False leaves the intercept out of the penalty, as `SVC` does.

    Attributes
    ----------
    coef_ : ndarray of shape (1, n_features) for two classes, else (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,), or 0.0 without an intercept
    classes_ : ndarray of shape (n_classes,)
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
    }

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

    @keeps_model_on_failure
    def fit(self, X: Matrix, y: Any, sample_weight: Any = None) -> Self:
        """Fits the model. A point's ``sample_weight`` multiplies its ``C``."""
        check_parameters(self)
        joint = self.multi_class == "crammer_singer"
        dual = None if joint else dual_choice(self.penalty, self.loss, self.dual)
        X = checked_points(self, X, reset=True)
        labels = Labels.of(self, y, X.shape[0], sample_weight, self.class_weight)
        constant = intercept_constant(self)
        l1 = self.penalty == "l1" and not joint
        data = LinearData(labels.points(X), constant, remove_offset=constant is None or not l1)
        data.require_room(len(labels.present), copies=16 if joint else 2)
        seed = seed_of(self.random_state)

        def solve_problem(problem: int) -> LinearSolution:
            objective = Objective(data.design, self._loss(labels, problem), constant is None, l1)
            solution = solve(objective, self.tol, self.max_iter, dual, seed)
            if solution.inseparable:
                raise self._not_separable(labels, problem, solution)
            print_summary(self, solution)
            return solution

        solutions = parallel_map(data.design, solve_problem, 1 if joint else labels.n_problems)
        weights = np.vstack([solution.weights for solution in solutions])
        coef, intercept = data.coefficients(weights)
        joint_length = np.array([np.linalg.norm(row_lengths(coef))])
        if joint and len(labels.classes) == 2:
            coef, intercept = coef[[1]] - coef[[0]], np.diff(intercept)
        self.coef_, intercept = labels.per_class(coef, intercept)
        self.intercept_ = intercept if self.fit_intercept or intercept.any() else 0.0
        self.classes_ = labels.classes
        with np.errstate(divide="ignore"):
            self.margin_ = 1 / (joint_length if joint else row_lengths(self.coef_))
        set_certificate(self, solutions if joint else _for_each_class(labels, solutions), data.design)
        return self

    def _loss(self, labels: Labels, problem: int) -> Loss:
        costs = labels.costs(self.C)
        if self.multi_class == "crammer_singer":
            return CrammerSingerHinge(labels.codes, len(labels.present), costs)
        signs = labels.signs(problem)
        if labels.n_problems > 1:
            costs = np.where(signs > 0, costs, self.C * labels.weights)
        return hinge(signs, costs, squared=self.loss == "squared_hinge")

    def _not_separable(self, labels: Labels, problem: int, solution: LinearSolution) -> NotSeparableError:
        sizes = np.abs(solution.coefficients).reshape(len(labels.rows), -1).max(axis=1)
        weights = np.zeros(labels.n_points)
        weights[labels.rows] = sizes / sizes.sum() * (2 if self.fit_intercept else 1)
        classes = labels.classes[labels.present]
        colliding = classes[np.unique(labels.codes[sizes > 0])] if len(classes) > 2 else classes
        what = f"the classes {colliding.tolist()}"
        if len(classes) > 2 and self.multi_class == "ovr":
            what = f"class {classes.tolist()[problem]!r} from the others"
        through = "" if self.fit_intercept else " through the origin"
        message = (
            f"C=inf asks for a hard margin, but no plane{through} separates {what}: any margin is at most "
            f"{solution.margin_bound:.2g}. Use a finite C, or SVC with a kernel."
        )
        return NotSeparableError(message, colliding, weights, solution.margin_bound)

    def _scores(self, X: Matrix) -> Floats:
        return linear_scores(self, checked_points(self, X, reset=False))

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
        codes = self._codes(y, len(scores))
        if scores.ndim == 1:
            return np.asarray(np.maximum(1 - (2 * codes - 1) * scores, 0))
        own = codes[:, None] == np.arange(scores.shape[1])
        if self.multi_class == "crammer_singer":
            return np.asarray(np.maximum(1 + np.where(own, -np.inf, scores).max(axis=1) - scores[own], 0))
        return np.asarray(np.maximum(1 - np.where(own, scores, -scores), 0))
