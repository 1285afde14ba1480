"""Support vector regression."""

import math
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin, _fit_context
from sklearn.utils._param_validation import Interval

from widemargin._arrays import Floats
from widemargin.engines.array.values import count
from widemargin.engines.qps import QPBatch
from widemargin.estimators.inputs import checked_targets, checked_weights, keeps_model_on_failure
from widemargin.estimators.kernel.machine import KernelMachine, Training
from widemargin.problems import tubes
from widemargin.problems.machines import Machines
from widemargin.solvers.dual.limits import Outcome
from widemargin.solvers.dual.working_set import Solution, minimise

# Coefficients that keep less than this share of the ν problem's mass have lost too many digits.
_CANCELLED = 1e-4


def _minimise(training: Training, qps: QPBatch, earlier: Floats | None) -> Solution:
    if earlier is None and qps.totals is not None:
        known = tubes.cancelling_start(qps)
        return minimise(qps, training.engine, training.limits, known[0], known)
    start = None if earlier is None else tubes.regression_start(qps, earlier)
    return minimise(qps, training.engine, training.limits, start)


def _least_kept(outcome: NDArray[np.int8]) -> float:
    """The share of the variables' mass that their differences must keep, for an outcome to stand."""
    return {Outcome.STALLED: 1 - 1e-6, Outcome.CONVERGED: _CANCELLED}.get(int(outcome[0]), 0.0)


def _without_cancelling(training: Training, qps: QPBatch, solution: Solution) -> Solution:
    """Without a tube, a point's two variables can grow and cancel, at the cost of the certificate's digits.

    Where that may have mattered, their difference is measured afresh.
    """
    above, below = np.split(solution.beta, 2)
    if (
        np.abs(above + below).sum() >= _least_kept(solution.outcome) * (above - below).sum()
        or training.limits.late()
    ):
        return solution
    start = np.tile(above + below, 2).clip(qps.lower, qps.upper)
    net = minimise(qps, training.engine, replace(training.limits, steps=0), start)
    outcome = np.where(net.outcome == Outcome.OUT_OF_STEPS, np.int8(Outcome.STALLED), net.outcome)
    return replace(net, outcome=outcome, steps=solution.steps, history=solution.history)


class _KernelRegressor(RegressorMixin, KernelMachine):
    def _solve(
        self, training: Training, targets: Floats, weights: Floats, earlier: Floats | None
    ) -> Machines:
        raise NotImplementedError

    @keeps_model_on_failure
    @_fit_context(prefer_skip_nested_validation=True)  # type: ignore[untyped-decorator]
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. A ``sample_weight`` of 2 counts a row twice, and 0 leaves it out."""
        limits, X = self._limits(), self._training_points(X)
        targets = checked_targets(self, y, count(X)).astype(np.float64)
        if not np.abs(targets).max() < 1e150:
            raise ValueError(
                "y has values that are missing, or too large for float64 to square. Scale the targets."
            )
        weights, earlier = checked_weights(sample_weight, len(targets)), self._earlier_coefficients(X)
        # The intercept takes the targets' offset, which would otherwise cost the gradient its digits.
        offset = np.median(targets[weights > 0])
        with self._training(X, weights, limits, balanced=True, bounded=math.inf > self.C) as training:
            machine = self._solve(training, targets - offset, weights, earlier)
            self._keep_single_model(training, replace(machine, intercepts=machine.intercepts + offset))
        return self

    def predict(self, X: Any) -> Floats:
        """``f(x)`` for each row."""
        return np.asarray(self._from_scores(X, np.ravel))


class SVR(_KernelRegressor):
    """Regression that ignores errors up to ``epsilon``: a replacement for `sklearn.svm.SVR`.

    The other parameters and the attributes are those of `SVC`.

    Parameters
    ----------
    C : float, default=1.0
        The cost of a unit of error beyond the tube.
    epsilon : float, default=0.1
        Half the width of the tube.

    Examples
    --------
    >>> SVR(kernel="linear", C=10, epsilon=0).fit([[0], [1], [2]], [1, 3, 5]).predict([[3]]).round(3).tolist()
    [7.0]
    """

    __module__ = "widemargin"
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **KernelMachine._parameter_constraints,
        "C": [Interval(Real, 0.0, None, closed="right")],
        "epsilon": [Interval(Real, 0.0, None, closed="left")],
    }

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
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

    def _solve(
        self, training: Training, targets: Floats, weights: Floats, earlier: Floats | None
    ) -> Machines:
        qps = tubes.epsilon_regression(targets, weights, self.C, self.epsilon)
        solution = _minimise(training, qps, earlier)
        return tubes.regression_machine(qps, _without_cancelling(training, qps, solution))


class NuSVR(_KernelRegressor):
    """Regression that finds its own tube: a replacement for `sklearn.svm.NuSVR`.

    The other parameters and the attributes are those of `SVC`.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the points lie outside the tube, and at least this share are support vectors.
    C : float, default=1.0

    Examples
    --------
    >>> NuSVR(kernel="linear", C=10).fit([[0], [1], [2]], [1, 3, 5]).predict([[3]]).round(2).tolist()
    [7.0]
    """

    __module__ = "widemargin"
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **KernelMachine._parameter_constraints,
        "C": [Interval(Real, 0.0, None, closed="neither")],
        "nu": [Interval(Real, 0.0, 1.0, closed="right")],
    }

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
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

    def _solve(
        self, training: Training, targets: Floats, weights: Floats, earlier: Floats | None
    ) -> Machines:
        def attempt(qps: QPBatch, start: Floats | None) -> Machines:
            solution = _minimise(training, qps, start)
            if qps.sums == 1:
                solution = _without_cancelling(training, qps, solution)
            return tubes.regression_machine(
                qps, tubes.with_best_tube(qps, solution, self.C, self.nu, weights)
            )

        def without_tube() -> Machines | None:
            """Where the tube closes, both variables of a point take up the spare mass, and their difference
            loses its digits. The problem with ε = 0 has the same optimum without that mass."""
            closed = attempt(tubes.epsilon_regression(targets, weights, self.C, 0.0), None)
            return closed if np.abs(closed.coefficients).sum() <= mass else None

        mass = self.C * self.nu * weights.sum()
        constant = np.ptp(targets[weights > 0]) <= self.tol * min(1, self.C * self.nu)
        if constant and (closed := without_tube()):
            return closed
        machine = attempt(tubes.nu_regression(targets, weights, self.C, self.nu), earlier)
        kept = np.abs(machine.coefficients).sum() / mass
        if (
            kept >= _least_kept(machine.outcome)
            or constant
            or training.limits.late()
            or not (closed := without_tube())
        ):
            return machine
        better = closed.outcome[0] == Outcome.CONVERGED or closed.primal[0] <= machine.primal[0]
        # A certificate that rests on lost digits is not to be trusted, however good it looks.
        trusted = kept >= _CANCELLED or training.limits.late()
        return replace(closed, steps=closed.steps + machine.steps) if better or not trusted else machine
