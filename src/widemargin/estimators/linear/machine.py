"""What `LinearSVC` and `LinearSVR` share: LIBLINEAR's arguments."""

import sys
from numbers import Real
from typing import Annotated, Any

from widemargin._arrays import Matrix
from widemargin._parameters import BOOLEAN, WHOLE, Flag, Positive, Seed, interval, one_of
from widemargin.estimators.inputs import checked_points
from widemargin.estimators.learner import Learner, seed_of
from widemargin.estimators.notices import Notice
from widemargin.fitting.fitter import Fitter
from widemargin.native.resources import available_memory
from widemargin.problems.budget import Budget
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Solution

# On a path each fold keeps a copy of its rows. They may take this share of the free memory.
_MEMORY_SHARE_OF_FOLDS = 0.5
# A stored value and its index.
_BYTES_PER_VALUE = 12

Scaling = Annotated[float, interval(Real, 0, 1e100, closed="neither")]


class LinearMachine(Learner):
    tol: Positive = 1e-4
    dual: Annotated[bool | str, BOOLEAN, one_of({"auto"})] = "auto"
    fit_intercept: Flag = True
    intercept_scaling: Scaling = 1
    penalize_intercept: Flag = True
    verbose: Annotated[int, WHOLE, BOOLEAN] = 0
    random_state: Seed = None
    max_iter: Annotated[int, WHOLE] = 1000
    warm_start: Flag = False

    @property
    def _loss(self) -> str:
        return str(self.loss)

    def _settings(self) -> dict[str, Any]:
        penalised = self.fit_intercept and self.penalize_intercept
        return super()._settings() | ({"constant": float(self.intercept_scaling)} if penalised else {})

    def _budget(self, **method: Any) -> Budget:
        joint = getattr(self, "multi_class", "") == "crammer_singer"
        dual = None if joint else _dual_choice(getattr(self, "penalty", "l2"), self.loss, self.dual)
        return super()._budget(dual=dual, seed=seed_of(self.random_state), **method)

    def _points_of_one_fit(self, X: Any) -> Matrix:
        return checked_points(self, X, reset=True, any_order=True)

    def _query_points(self, X: Any) -> Matrix:
        return checked_points(self, X, reset=False, any_order=True)

    def _follows_paths(self, X: Matrix, n_folds: int) -> bool:
        fits = _BYTES_PER_VALUE * X.size * n_folds < _MEMORY_SHARE_OF_FOLDS * available_memory()
        return fits and not getattr(self, "probability", False)

    def _keep_solution(self, fitter: Fitter, problem: Problem, solution: Solution) -> Notice | None:
        if not self.fit_intercept and not solution.intercepts.any():
            self.intercept_: Any = 0.0  # as in scikit-learn
        if self.verbose:
            for steps, primal, dual in zip(solution.steps, solution.primal, solution.dual, strict=True):
                summary = f"{steps} iterations, objective {primal:.8g}, gap {primal - dual:.2g}"
                sys.stderr.write(f"{type(self).__name__}: {summary}\n")
        return super()._keep_solution(fitter, problem, solution)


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
