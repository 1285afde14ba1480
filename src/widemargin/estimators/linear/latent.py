"""The latent SVM, for examples that are sets of candidates."""

import time
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from widemargin._arrays import Floats, Indices, Matrix
from widemargin._parameters import check_parameters, interval
from widemargin.engines.design import Design
from widemargin.engines.qps import offsets_of, runs
from widemargin.estimators.classifier import Classifier, Labels
from widemargin.estimators.inputs import checked_points, keeps_model_on_failure
from widemargin.estimators.linear.coefficients import linear_scores
from widemargin.estimators.linear.learner import LIMIT_CONSTRAINTS, LinearLearner
from widemargin.estimators.linear.report import set_certificate
from widemargin.fitting.linear_data import LinearData
from widemargin.problems.budget import Budget
from widemargin.problems.group_losses import BagHinge
from widemargin.problems.losses import hinge
from widemargin.solvers.primal.latent import Bags, alternate, best_rows
from widemargin.solvers.primal.objective import Objective
from widemargin.solvers.primal.solver import LinearSolution, solve
from widemargin.solvers.threads import parallel_map

# The first weights only choose the first candidates, so a rough solution will do.
_FIRST_TOL, _FIRST_ITERATIONS = 1e-2, 200


class LatentSVC(Classifier, LinearLearner):
    """A linear SVM for examples that are bags of candidates, such as the places where an object may be.

    A bag's score is that of its best candidate. ``fit`` alternates between fixing each positive bag's best
    candidate and solving the convex problem that remains, and so reaches a local optimum of
    ``½‖w‖² + C Σ (1 − y max (w·x + b))₊``. Many classes go one against all.

    Parameters
    ----------
    C : float, default=1.0
        The cost of a violation.
    tol : float, default=1e-3
        The fit stops when an alternation's gain, and the gap of its convex problem, are both at most ``tol``
        times the objective.
    max_iter : int, default=100
        The most alternations for each problem.
    n_jobs, max_time
        As in `LinearSVC`.

    Attributes
    ----------
    coef_ : ndarray of shape (1, n_features) for two classes, else (n_classes, n_features)
        With two classes, the second is the one whose bags hold the object.
    intercept_ : ndarray of shape (1,) or (n_classes,)
    classes_ : ndarray of shape (n_classes,)
    objective_history_ : ndarray of shape (n_iter_,)
        The objective after each alternation, summed over the problems. It never rises.
    certificate_ : Certificate
        Its ``dual`` bounds the last convex problem: the best model for the candidates last chosen.
    n_iter_ : int

    Examples
    --------
    >>> bags = [[[0.0], [1.0]], [[1.0]], [[0.0], [5.0]], [[6.0], [1.0], [0.0]]]
    >>> model = LatentSVC().fit(bags, [0, 0, 1, 1])
    >>> model.predict(bags), model.locate(bags[2:])
    (array([0, 0, 1, 1]), array([1, 0]))
    """

    __module__ = "widemargin"
    _allowed_values: ClassVar[dict[str, Any]] = {
        **LIMIT_CONSTRAINTS,
        "C": [interval(Real, 0, None, closed="neither")],
        "tol": [interval(Real, 0, None, closed="neither")],
        "max_iter": [interval(Integral, 1, None, closed="left")],
    }

    def __init__(
        self,
        C: float = 1.0,
        *,
        tol: float = 1e-3,
        max_iter: int = 100,
        n_jobs: int | None = None,
        max_time: float | None = None,
    ) -> None:
        self.C = C
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.max_time = max_time

    @keeps_model_on_failure
    def fit(self, bags: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fits the model. ``bags`` has an array of shape (n_candidates, n_features) for each example."""
        check_parameters(self)
        budget = Budget(self.tol, self.max_iter, self._deadline() - time.perf_counter())
        X, offsets = self._stacked(bags, reset=True)
        labels = Labels.of(self, y, len(offsets) - 1, sample_weight)
        if len(labels.rows) < labels.n_points:
            sizes = np.diff(offsets)[labels.rows]
            X, offsets = X[runs(offsets[labels.rows], sizes)], offsets_of(sizes)
        data, costs = LinearData(X, None, n_jobs=self.n_jobs), labels.costs(self.C)
        data.require_room(labels.n_problems, copies=2)
        means = _bag_means(data.design, offsets)

        def solve_problem(problem: int) -> tuple[LinearSolution, list[float]]:
            signs = labels.signs(problem)
            first = solve(
                Objective(means, hinge(signs, costs), True),
                replace(budget, tol=_FIRST_TOL, steps=_FIRST_ITERATIONS),
            )
            task = Bags(data.design, offsets, signs > 0, lambda starts: BagHinge(starts, signs, costs))
            return alternate(task, first.weights, budget)

        solutions, histories = zip(*parallel_map(data.design, solve_problem, labels.n_problems), strict=True)
        weights = np.vstack([solution.weights for solution in solutions])
        self.coef_, self.intercept_ = labels.per_class(*data.coefficients(weights))
        self.classes_ = labels.classes
        longest = max(map(len, histories))
        self.objective_history_ = sum(np.pad(each, (0, longest - len(each)), "edge") for each in histories)
        set_certificate(self, solutions, data.design, budget.deadline)
        return self

    def decision_function(self, bags: Any) -> Floats:
        """The score of each bag's best candidate: a vector for two classes, else one column a class."""
        scores, offsets = self._candidate_scores(bags)
        highest = np.maximum.reduceat(scores, offsets[:-1])
        return highest[:, 0] if highest.shape[1] == 1 else highest

    def locate(self, bags: Any) -> Indices:
        """The position in each bag of its best candidate. With many classes, that for the predicted class."""
        scores, offsets = self._candidate_scores(bags)
        return best_rows(scores.max(axis=1), offsets) - offsets[:-1]

    def _candidate_scores(self, bags: Any) -> tuple[Floats, Indices]:
        check_is_fitted(self, "coef_")
        X, offsets = self._stacked(bags, reset=False)
        return linear_scores(self, X), offsets

    def _stacked(self, bags: Any, *, reset: bool) -> tuple[Matrix, Indices]:
        """All the candidates, and where each bag begins among them."""
        if isinstance(bags, np.ndarray) and bags.ndim == 3 and bags.size:
            X = checked_points(self, bags.reshape(-1, bags.shape[2]), reset=reset)
            return X, np.arange(len(bags) + 1) * bags.shape[1]
        expected = "Give one array of shape (n_candidates, n_features) for each example."
        if sparse.issparse(bags) or not np.iterable(bags):
            raise ValueError(f"bags is not a sequence of arrays. {expected}")
        parts: list[Matrix] = [bag if sparse.issparse(bag) else np.asarray(bag) for bag in bags]
        if not parts:
            raise ValueError(f"bags is empty. {expected}")
        for index, part in enumerate(parts):
            if part.ndim != 2 or not part.shape[0]:
                raise ValueError(f"Bag {index} has shape {part.shape}. {expected} It needs a candidate.")
            if part.shape[1] != parts[0].shape[1]:
                raise ValueError(
                    f"Bag {index} has {part.shape[1]} features, but bag 0 has {parts[0].shape[1]}."
                )
        if any(map(sparse.issparse, parts)):
            X = sparse.vstack([sparse.csr_array(part) for part in parts], format="csr")
        else:
            X = np.concatenate(parts)
        return checked_points(self, X, reset=reset), offsets_of([part.shape[0] for part in parts])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags


def _bag_means(design: Design, offsets: Indices) -> Design:
    sizes = np.diff(offsets)
    shares = (1 / sizes).astype(design.X.dtype).repeat(sizes)
    means: Matrix = sparse.csr_array((shares, np.arange(design.count), offsets)) @ design.X
    if design.is_sparse:
        means.sum_duplicates()
    return design.derive(means, design.constant)
