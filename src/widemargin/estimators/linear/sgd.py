"""The support vector classifier fitted by subgradient descent."""

from dataclasses import field
from typing import Annotated, Any, Self

import numpy as np

from widemargin._arrays import Matrix
from widemargin._parameters import COUNT, NotNegative, Positive
from widemargin.estimators.inputs import keeps_model_on_failure
from widemargin.estimators.linear.online import OnlineClassifier, TrainingSet
from widemargin.estimators.notices import Notice
from widemargin.estimators.reports import linear_notice
from widemargin.problems.budget import Budget
from widemargin.problems.solution import Solution
from widemargin.solvers.online.subgradient import SubgradientState, solve_subgradient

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

    Notes
    -----
    The model is an average of the iterates. On unscaled features the fit warns that it has not converged.

    ``partial_fit`` takes data that does not fit in memory, a chunk at a time. If the chunks' sizes are
    multiples of ``batch_size``, they give the model of ``fit`` with ``max_iter=1, shuffle=False``. With a
    kernel, ``partial_fit`` keeps every point that it has stepped on, and cannot use ``"precomputed"``. The
    same is true of `Perceptron`.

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

    def _weight_layout(self) -> tuple[float, int]:
        return 0.0, 2

    def _fit(self, X: Matrix, y: Any, sample_weight: Any, budget: Budget, folds: Any = None) -> Notice | None:
        """Starts afresh, and makes passes until the gap is narrow."""
        training = self._training_set(X, y, sample_weight, budget)
        solution = self._learn(training, budget, self.shuffle)
        solution = solution.unmeasured() if training.sampled else solution
        self.certificate_ = solution.certificate()
        return linear_notice(self, solution, training.data.design if training.data else None)

    @keeps_model_on_failure
    def partial_fit(self, X: Matrix, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Makes one pass over these new points, in order. The first call must name all the ``classes``."""
        training = self._partial_training_set(X, y, classes, sample_weight)
        self._learn(training, Budget(steps=1, certify=False), shuffle=False)
        self.__dict__.pop("certificate_", None)
        return self

    def _learn(self, training: TrainingSet, budget: Budget, shuffle: bool) -> Solution:
        """Goes on from ``state_``, and stores the model and the new state."""
        count = len(training.weights) // 2
        stored: dict[str, Any] = {
            "intercepts": np.zeros(count),
            "average_intercepts": np.zeros(count),
            "squares": np.zeros((count, 2)),
        }
        stored |= {name: self.state_[name] for name in _STORED if name in self.state_}
        state = SubgradientState(weights=training.weights[count:], average=training.weights[:count], **stored)
        solution = solve_subgradient(
            training.space, training.reduced, budget, state, self.batch_size, shuffle
        )
        if not np.isfinite(training.weights).all():
            raise ValueError(
                "The weights overflowed. Scale the features, for example with StandardScaler, or lower C."
            )
        stored = {name: getattr(state, name) for name in _STORED}
        self._store_model(training, training.weights, solution.intercepts, **stored)
        self.objective_history_ = np.append(getattr(self, "objective_history_", []), solution.objectives)
        self.n_iter_ = len(solution.objectives)
        return solution
