"""Iterative refinement, which keeps a long QP in float32 when its coefficients are too large for that.

The gradient's error grows with how far the coefficients have moved since it was exact. So near the optimum
it is computed again in float64, and the short way that is left adds little error. Only the variables near
the margin need that: the others are at a bound, and too far from violating for their error to matter.
"""

import numpy as np

from widemargin._arrays import Flags, Floats
from widemargin.solvers.dual.problem import FEWEST_VARIABLES_TO_REMEASURE, DualProblem
from widemargin.solvers.dual.rounding import Rounding, euclidean_norm
from widemargin.solvers.dual.status import Status

# A QP is near its optimum, and its gradient is corrected, once its violation is this many times the error.
VIOLATION_IN_ERRORS = 300
# With an error of more than this many times the tolerance, the way that is left would still be too long.
_MOST_ERROR_IN_TOLS = 10
# If this many corrections were not enough, float64 is the quicker way.
_MOST_CORRECTIONS = 2
# The errors of support vectors that are not corrected may change the objective by this share.
_MOST_OBJECTIVE_ERROR = 1e-5


class Refinement:
    def __init__(self, problem: DualProblem, status: Status, rounding: Rounding) -> None:
        self._problem, self._status, self._rounding = problem, status, rounding
        # In a batch, each QP's correction would interrupt all the others.
        single = len(problem.qps.segments) == 1 and problem.functions == 1
        long = len(problem.qps.linear) >= FEWEST_VARIABLES_TO_REMEASURE
        self._applies = single and long and not (rounding.final or problem.qps.homogeneous)
        self._corrections = 0
        # About the largest error of each variable that the last correction left out, and else zero.
        self._errors: Floats | None = None

    def is_possible(self, beta: Floats) -> bool:
        if not self._applies or self._corrections == _MOST_CORRECTIONS:
            return False
        error, target = self._rounding.error(self._status.everyone)[0], self._status.target[0]
        # Only float64 can tell whether an objective that is lost in rounding is zero.
        resolved = error * euclidean_norm(beta) <= target * abs(self._status.objective[0])
        return bool(resolved and error <= _MOST_ERROR_IN_TOLS * target)

    def correct(self, beta: Floats, gradient: Floats) -> None:
        """Make the ``gradient`` exact near the margin, in place."""
        status, rounding = self._status, self._rounding
        errors = rounding.score_errors(beta, status.norm) + (0 if self._errors is None else self._errors)
        near = self._within(beta, gradient, VIOLATION_IN_ERRORS * errors)
        if euclidean_norm(beta * errors) / 4 > _MOST_OBJECTIVE_ERROR * abs(status.objective[0]):
            near |= beta != 0
        gradient[near] = self._problem.fresh_gradient(beta, 0, np.flatnonzero(near))
        self._errors, self._corrections = np.where(near, 0, errors), self._corrections + 1
        rounding.count_from(beta)

    @property
    def is_partial(self) -> bool:
        """Whether some variables' errors are larger than `Rounding` says."""
        return self._errors is not None

    def missed_some(self, beta: Floats, gradient: Floats) -> bool:
        """Whether a variable that was not corrected has since come so near the margin that it may violate."""
        assert self._errors is not None
        reach = self._errors + self._status.violation[0]
        return bool((self._within(beta, gradient, reach) & (self._errors > 0)).any())

    def _within(self, beta: Floats, gradient: Floats, reach: Floats) -> Flags:
        """The variables that can move, and are not held at a bound by more than ``reach``."""
        qps = self._problem.qps
        group, signs = qps.sums_at(np.arange(len(beta)))
        pulls = -gradient - (self._status.multipliers[0, group] * signs if qps.sums else 0)
        return np.asarray(((beta < qps.upper) & ~(pulls < -reach)) | ((beta > qps.lower) & ~(pulls > reach)))
