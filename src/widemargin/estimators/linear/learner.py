"""The arguments that the linear learners share, and the settings of a fit that they make."""

import math
import time
from numbers import Integral, Real
from typing import Any

from sklearn.base import BaseEstimator

from widemargin._parameters import interval, one_of
from widemargin.estimators.linear.report import seed_of
from widemargin.fitting.linear import LinearSettings
from widemargin.problems.certificate import Certificate

# What every linear learner takes.
LIMIT_CONSTRAINTS: dict[str, Any] = {
    "n_jobs": [Integral, None],
    "max_time": [interval(Real, 0.0, None, closed="both"), None],
}
# What LinearSVC and LinearSVR both take.
SOLVER_CONSTRAINTS: dict[str, Any] = {
    **LIMIT_CONSTRAINTS,
    "dual": ["boolean", one_of({"auto"})],
    "tol": [interval(Real, 0, None, closed="neither")],
    "fit_intercept": ["boolean"],
    "intercept_scaling": [interval(Real, 0, 1e100, closed="neither")],
    "penalize_intercept": ["boolean"],
    "verbose": ["verbose"],
    "random_state": ["random_state"],
    "max_iter": [interval(Integral, 0, None, closed="left")],
}


class LinearLearner(BaseEstimator):
    """Has ``n_jobs`` and ``max_time`` among its arguments."""

    certificate_: Certificate
    # For pickles that lack them.
    n_jobs: int | None = None
    max_time: float | None = None

    def _deadline(self) -> float:
        """When a fit that starts now must end."""
        return math.inf if self.max_time is None else time.perf_counter() + float(self.max_time)


def svm_settings(estimator: Any, loss: str, penalty: str = "l2", epsilon: float = 0.0) -> LinearSettings:
    """From the arguments of `LinearSVC` or `LinearSVR`."""
    constant = float(estimator.intercept_scaling) if estimator.penalize_intercept else None
    return LinearSettings(
        loss,
        estimator.C,
        l1=penalty == "l1",
        epsilon=epsilon,
        constant=constant if estimator.fit_intercept else 0.0,
        tol=estimator.tol,
        max_iter=estimator.max_iter,
        dual=None if loss == "crammer_singer" else _dual_choice(penalty, loss, estimator.dual),
        seed=seed_of(estimator.random_state),
        n_jobs=estimator.n_jobs,
        deadline=estimator._deadline(),
    )


def _dual_choice(penalty: str, loss: str, dual: Any) -> bool | None:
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
