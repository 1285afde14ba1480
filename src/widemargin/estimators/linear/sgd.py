"""The support vector classifier fitted by subgradient descent."""

import math
from dataclasses import field
from typing import Annotated, Any, Self

import numpy as np

from widemargin._arrays import Flags, Floats, Indices, Matrix
from widemargin._parameters import (
    COUNT,
    NotNegative,
    Positive,
    check_parameters,
)
from widemargin.estimators.inputs import keeps_model_on_failure
from widemargin.estimators.learner import seed_of
from widemargin.estimators.linear.online import OnlineClassifier, TrainingSet
from widemargin.estimators.notices import Notice
from widemargin.estimators.reports import linear_notice
from widemargin.fitting.linear import joined
from widemargin.problems.budget import Budget
from widemargin.problems.losses import hinge
from widemargin.solvers.online.subgradient import SubgradientState
from widemargin.solvers.primal.solver import LinearSolution

# The dual costs a pass of its own, so it is taken only as the passes grow by this share.
_DUAL_SPACING = 0.1
# The fields of `SubgradientState` that are stored as they are.
_STORED = ("intercepts", "average_intercepts", "squares", "visits", "seen", "penalty", "norm_sum")


class SGDSVC(OnlineClassifier):
    """Minimises ``½‖w‖² + C Σ (1 − y f(x))₊`` by subgradient descent. It chooses its own steps.

    Many classes go one against all. Like any gradient method, it needs features of like scale.

    Parameters
    ----------
    C : float, default=1.0
        The cost of a violation. For ``partial_fit``, the sum is over all the points so far.
    kernel : str, Kernel or callable, default="linear"
    degree, gamma, coef0, cache_size
        As in `SVC`. ``partial_fit`` takes ``gamma="scale"`` from its first points.
    fit_intercept : bool, default=True
        The intercept has no penalty.
    batch_size : int or None, default=1
        The points in a step. None is all of them: the full gradient.
    max_iter : int, default=1000
        The most passes.
    tol : float, default=1e-2
        ``fit`` stops when the duality gap is at most ``tol`` times the objective.
    shuffle : bool, default=True
        Whether each pass of ``fit`` takes a new order. ``partial_fit`` keeps the order given.
    random_state : int or RandomState, default=None
        None is a fixed sequence of orders.
    n_jobs, max_time
        As in `LinearSVC`.

    Attributes
    ----------
    coef_, dual_coef_, support_, support_vectors_, intercept_, classes_, kernel_
        As in `LogisticClassifier`.
    objective_history_ : ndarray
        The objective after each pass, summed over the problems. ``partial_fit`` adds an estimate.
    certificate_ : Certificate
        After ``fit`` only.
    n_iter_ : int
        The passes of the last call.
    state_ : dict
        What ``partial_fit`` goes on from. Its contents are private.

    Examples
    --------
    >>> model = SGDSVC()
    >>> for X, y in [([[-2.0], [1.5]], ["a", "b"]), ([[2.5], [-1.0]], ["b", "a"])]:
    ...     model = model.partial_fit(X, y, classes=["a", "b"])
    >>> model.predict([[-3.0], [3.0]]).tolist()
    ['a', 'b']
    """

    __module__ = "widemargin"
    C: Positive = field(default=1.0, kw_only=False)
    batch_size: Annotated[int | None, COUNT, None] = 1
    tol: NotNegative = 1e-2
    _loss = "hinge"
    _intercept_keys = ("average_intercepts", "intercepts")

    def _fit(self, X: Matrix, y: Any, sample_weight: Any, budget: Budget) -> Notice | None:
        """Starts afresh, and makes passes until the gap is narrow."""
        training = self._training_set(X, y, sample_weight, 0.0, 2)
        space, solver = training.space, self._solver_state(training)
        random = np.random.default_rng(seed_of(self.random_state))
        # How often each point has violated its margin, averaged like the weights. It tends to β / (C_i y_i).
        frequencies, dual = np.zeros(training.signs.shape), np.full(len(training.signs), -math.inf)
        history: list[float] = []
        converged, next_dual, late = np.zeros(len(dual), dtype=bool), 1.0, False
        while len(history) < self.max_iter and not converged.all() and not late:
            order = random.permutation(space.count) if self.shuffle else np.arange(space.count)
            violated, share = self._take_pass(training, solver, order, unseen=not history)
            frequencies *= 1 - share
            frequencies[:, order] += share * violated
            primal = self._objectives(training, solver, 1.0)
            history.append(primal.sum())
            late = budget.late()
            if len(history) >= min(next_dual, self.max_iter) or late:
                next_dual = len(history) * (1 + _DUAL_SPACING)
                if space.positive:
                    dual = np.maximum(dual, self._duals(training, frequencies))
            converged = primal - dual <= self.tol * primal
        self._store(training, solver, np.array(history))
        dual = np.minimum(dual, primal)
        problems = zip(solver.average, frequencies, primal, dual, converged, strict=True)
        solutions = [LinearSolution(*problem, len(history)) for problem in problems]
        solution = joined(solutions, solver.average, solver.average_intercepts, budget)
        self.certificate_, self.n_iter_ = solution.certificate(), len(history)
        return linear_notice(self, solution, training.data.design if training.data else None)

    @keeps_model_on_failure
    def partial_fit(self, X: Matrix, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Makes one pass over these new points, in order. The first call must name all the ``classes``."""
        check_parameters(self)
        training = self._partial_training_set(X, y, classes, sample_weight, 0.0, 2)
        space, solver = training.space, self._solver_state(training)
        self._take_pass(training, solver, np.arange(space.count), unseen=True)
        estimate = self._objectives(training, solver, solver.seen / space.count).sum()
        self._store(training, solver, np.append(getattr(self, "objective_history_", []), estimate))
        self.n_iter_ = 1
        self.__dict__.pop("certificate_", None)
        return self

    def _take_pass(
        self, training: TrainingSet, solver: SubgradientState, order: Indices, unseen: bool
    ) -> tuple[Flags, float]:
        signed_weights, batch = (
            training.signs * training.row_weights,
            min(self.batch_size or len(order), len(order)),
        )
        return solver.take_pass(
            training.space, signed_weights, order, batch, self.C, self.fit_intercept, unseen
        )

    def _solver_state(self, training: TrainingSet) -> SubgradientState:
        count = len(training.signs)
        state: dict[str, Any] = {
            "intercepts": np.zeros(count),
            "average_intercepts": np.zeros(count),
            "squares": np.zeros((count, 2)),
        }
        state |= {name: self.state_[name] for name in _STORED if name in self.state_}
        return SubgradientState(weights=training.weights[count:], average=training.weights[:count], **state)

    def _store(self, training: TrainingSet, solver: SubgradientState, history: Floats) -> None:
        weights = np.vstack([solver.average, solver.weights])
        if not np.isfinite(weights).all():
            raise ValueError(
                "The weights overflowed. Scale the features, for example with StandardScaler, or lower C."
            )
        state = {name: getattr(solver, name) for name in _STORED}
        self._store_model(training, weights, solver.average_intercepts, **state)
        self.objective_history_ = history

    def _objectives(self, training: TrainingSet, solver: SubgradientState, repeats: float) -> Floats:
        """Of the averaged model, if each of the points stood for ``repeats``."""
        scores = training.space.scores(solver.average)
        slacks = np.maximum(1 - training.signs * (scores + solver.average_intercepts[:, None]), 0)
        losses = (slacks * training.row_weights).sum(axis=1)
        lengths = training.space.squared_lengths(solver.average, scores)
        return np.asarray(lengths / 2 + self.C * repeats * losses)

    def _duals(self, training: TrainingSet, frequencies: Floats) -> Floats:
        coefficients = self.C * (training.signs * training.row_weights) * frequencies
        if self.fit_intercept:
            costs = self.C * training.row_weights
            pairs = zip(training.signs, coefficients, strict=True)
            coefficients = np.array([hinge(signs, costs).balanced(row) for signs, row in pairs])
        lengths = training.space.squared_lengths(
            training.space.combine(coefficients, np.arange(training.space.count))
        )
        return np.asarray(np.maximum(np.abs(coefficients).sum(axis=1) - lengths / 2, 0))
