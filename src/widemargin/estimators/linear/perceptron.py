"""The perceptron, and the bound on its mistakes."""

import math
from typing import Any, Self

import numpy as np

from widemargin._arrays import Indices, Matrix, dense
from widemargin._parameters import Flag, check_parameters
from widemargin.estimators.inputs import keeps_model_on_failure
from widemargin.estimators.kernel.svc import SVC
from widemargin.estimators.linear.online import OnlineClassifier, TrainingSet
from widemargin.estimators.linear.svc import LinearSVC
from widemargin.estimators.notices import Notice
from widemargin.kernels import Kernel, Linear
from widemargin.problems.budget import Budget
from widemargin.problems.labelled_losses import own_classes
from widemargin.solvers.online.perceptron import PerceptronState, solve_perceptron

# Any separator gives a true bound. This puts it within a few parts in a million of the least.
_BOUND_TOL = 1e-6


class Perceptron(OnlineClassifier):
    """The textbook's perceptron: where ``y f(x) ≤ 0``, add ``y φ(x)`` to the weights.

    ``fit`` stops after a pass without mistakes. Many classes go one against all.

    Parameters
    ----------
    kernel : str, Kernel or callable, default="linear"
    degree, gamma, coef0, cache_size
        As in `SVC`. ``partial_fit`` takes ``gamma="scale"`` from its first points.
    fit_intercept : bool, default=True
        The intercept is the weight of a constant feature of 1.
    average : bool, default=False
        Predict with the mean of the weights after each visit, which is steadier where the classes overlap.
    record_updates : bool, default=False
        Keep the history of the mistakes in ``updates_``, which takes 24 bytes for each.
    max_iter : int, default=1000
        The most passes. ``fit`` warns if the last still had mistakes.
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
    n_mistakes_ : int
        The mistakes so far, summed over the problems.
    updates_ : ndarray of shape (n_mistakes_, 3)
        With ``record_updates=True``, the mistakes in order. The columns are the number of visits to points
        that came before the mistake, the row that was wrong, and the problem that erred, which with many
        classes is the class's position. Each ``partial_fit`` counts its visits and rows on from the last.
    n_iter_ : int
        The passes of the last call.
    state_ : dict
        What ``partial_fit`` goes on from. Its contents are private.

    Examples
    --------
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> model = Perceptron(kernel="poly", degree=2, gamma=1, coef0=1).fit(X, y)
    >>> model.predict(X)
    array([0, 1, 1, 0])
    >>> model.n_mistakes_ <= mistake_bound(X, y, kernel="poly", degree=2, gamma=1, coef0=1)
    True
    >>> Perceptron(shuffle=False, record_updates=True).fit([[2], [3], [0]], [1, 1, 0]).updates_
    array([[0, 0, 0],
           [2, 2, 0],
           [5, 2, 0]])
    """

    __module__ = "widemargin"
    average: Flag = False
    record_updates: Flag = False
    _loss = "perceptron"

    def fit(self, X: Matrix, y: Any) -> Self:  # type: ignore[override]
        """Starts afresh, and makes passes until one has no mistake."""
        super().fit(X, y)
        return self

    def _weight_layout(self) -> tuple[float, int]:
        return float(self.fit_intercept), 1 + self.average

    def _fit(self, X: Matrix, y: Any, sample_weight: Any, budget: Budget, folds: Any = None) -> Notice | None:
        training = self._training_set(X, y, None, budget)
        mistakes = self._learn(training, budget, self.shuffle)
        if training.sampled:
            event = (
                f"Perceptron failed to converge: it had time for only {training.space.count:,} of the rows"
            )
            return Notice(event, "max_time", self.max_time, advice="Allow more time.")
        if not mistakes:
            return None
        event = f"Perceptron failed to converge: it still made {mistakes:,} mistakes in pass {self.n_iter_:,}"
        limit = "max_iter" if self.n_iter_ == self.max_iter else "max_time"
        detail = "The classes may overlap, or be separable only by a thin margin."
        advice = f"Scale the features, raise {limit}, or use average=True or an SVM."
        return Notice(event, limit, getattr(self, limit), detail, advice)

    @keeps_model_on_failure
    def partial_fit(self, X: Matrix, y: Any, classes: Any = None) -> Self:
        """Makes one pass over these points, in order. The first call must name all the ``classes``."""
        self._learn(self._partial_training_set(X, y, classes), Budget(steps=1), shuffle=False)
        return self

    def _learn(self, training: TrainingSet, budget: Budget, shuffle: bool) -> int:
        """Returns the mistakes of the last pass."""
        weights, count = training.weights, len(own_classes(training.reduced))
        if len(weights) != count * (1 + self.average):
            raise ValueError("average cannot change between calls to partial_fit. Call fit to start afresh.")
        weights[:, -1] = self.state_.get("intercepts", 0.0)
        visits = self.state_.get("visits", np.zeros(count, dtype=np.int64)).copy()
        average = weights[:count] if self.average else None
        state = PerceptronState(weights[-count:], average, visits, [] if self.record_updates else None)
        solution = solve_perceptron(training.space, training.reduced, budget, state, shuffle)
        mistakes = solution.history[:, 1]
        self.n_mistakes_, self.n_iter_ = getattr(self, "n_mistakes_", 0) + int(mistakes.sum()), len(mistakes)
        if state.updates is not None:
            updates = np.concatenate(state.updates)
            # With a kernel, the support vectors of earlier calls come before this call's points.
            updates[:, 1] = training.positions[-training.space.count :][updates[:, 1]]
            self.updates_: Indices = np.concatenate([getattr(self, "updates_", updates[:0]), updates])
        self._store_model(
            training, weights, solution.intercepts, intercepts=weights[:, -1].copy(), visits=visits
        )
        return int(mistakes[-1])


def mistake_bound(
    X: Matrix,
    y: Any,
    *,
    kernel: Any = "linear",
    degree: int = 3,
    gamma: float | str = "scale",
    coef0: float = 0.0,
    fit_intercept: bool = True,
    cache_size: float | str = "auto",
) -> float:
    """The most mistakes that `Perceptron` can make on these points, in any order and any number of passes.

    It is Block and Novikoff's ``R²‖w‖²``, where ``R`` is the longest ``φ(x)`` and ``w`` the hard margin's
    weights. With an intercept, both are taken under the kernel ``k + 1``. For many classes it is the sum over
    their problems, like ``n_mistakes_``. The arguments are `Perceptron`'s.

    Raises
    ------
    NotSeparableError
        If no boundary separates the classes, so that the mistakes never end.

    Examples
    --------
    >>> round(mistake_bound([[3.0], [-1.0]], [1, 0], fit_intercept=False), 3)
    9.0
    """
    learner = Perceptron(
        kernel=kernel,
        degree=degree,
        gamma=gamma,
        coef0=coef0,
        fit_intercept=fit_intercept,
        cache_size=cache_size,
    )
    check_parameters(learner)
    training = learner._training_set(X, y, None, Budget())
    X, resolved, constant = training.points, learner.kernel_, float(fit_intercept)
    if isinstance(resolved, Linear):
        widest = LinearSVC(C=math.inf, fit_intercept=fit_intercept, tol=_BOUND_TOL)
    else:
        if isinstance(resolved, Kernel):
            shifted: Any = resolved + constant if fit_intercept else resolved
        elif callable(resolved):
            shifted = lambda U, V: dense(resolved(U, V)) + constant  # noqa: E731
        else:
            shifted, X = resolved, X.astype(np.float64) + constant
        widest = SVC(
            C=math.inf,
            kernel=shifted,
            fit_intercept=False,
            multi_class="ovr",
            tol=_BOUND_TOL,
            cache_size=cache_size,
        )
    return float(2 * training.space.norms.max() * widest.fit(X, y).certificate_.primal.sum())
