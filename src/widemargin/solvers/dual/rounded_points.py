"""Solving on wide points that are rounded to 16 bits, whose products take as little as half the time.

The solver then sees the exact kernel of points that have moved a little. When a QP seems to be solved, some
entries of its gradient are computed from the true points. If the errors are too large for the tolerance or
for the gap, the gradient is corrected, and the QP goes on. Its later steps are short, and add little error.
Only the variables near the margin are corrected: the others are too far from violating for it to matter.
"""

import math

import numpy as np

from widemargin._arrays import Flags, Floats, Indices
from widemargin.engines.base import DualState, Measures, Selection
from widemargin.solvers.dual.precision import Float32, PrecisionLost
from widemargin.solvers.dual.problem import DualProblem
from widemargin.solvers.dual.refinement import MOST_OBJECTIVE_ERROR
from widemargin.solvers.dual.rounding import euclidean_norm, gap_error
from widemargin.solvers.dual.status import Status
from widemargin.solvers.dual.stopping import GAP_ACCURACY

# In smaller QPs, checking and correcting the gradient costs more than rounding saves.
_FEWEST_VARIABLES = 2000
# A QP that becomes one working set would compute its whole matrix again after a correction. None is likely
# if float32's error would be under this share of the tolerance, even with every variable at its bound.
_MOST_FLOAT32_ERROR_IF_WHOLE = 1 / 64
# The errors' root mean square is measured on this many evenly spaced variables.
_PROBED_VARIABLES = 40
# The largest coefficients are probed too, since nearly equal points have large ones, and large errors.
_PROBED_LARGEST = 8
# A violation is the difference of two entries, each of which may be off by four times the root mean square.
_VIOLATION_ERROR_IN_RMS = 8.0
# These shares of the tolerance are left for those errors, before a correction and after one.
_ERROR_SHARE, _ERROR_SHARE_ONCE_CORRECTED = 0.5, 0.2
# Scores are about 1 at the margin. If errors may be larger than this, most variables would need correcting.
_MOST_REACH = 0.5
# The reach is some hundred times the typical error, so beyond this many times the tolerance, that is likely
# to be too large.
_LIKELY_CORRECTION_REACH = 8.0
# A QP that needs more corrections is too badly conditioned for them to converge quickly.
_MOST_CORRECTIONS = 4


def suits_rounded_points(problem: DualProblem) -> bool:
    """Not if later QPs share the values, which then cost little, or if there may be no time to check."""
    qps, engine, budget = problem.qps, problem.engine, problem.budget
    size = len(qps.linear) / len(qps.segments)
    plain = problem.functions == 1 and not qps.homogeneous
    if not (size >= _FEWEST_VARIABLES and plain and not budget.again and budget.seconds == math.inf):
        return False
    if size > engine.strategy.whole_if_noisy:
        return True
    largest = max(qps.upper.max(), -qps.lower.min()) * engine.diagonal().max()
    return bool(engine.rounding * largest * math.sqrt(size) <= _MOST_FLOAT32_ERROR_IF_WHOLE * budget.tol)


class RoundedPoints(Float32):
    def __init__(self, problem: DualProblem, status: Status) -> None:
        super().__init__(problem, status)
        self._corrections, self._errors = np.zeros((2, len(status.everyone)))
        self._checked = np.zeros(len(status.everyone), dtype=bool)
        self._corrected = np.zeros(len(problem.qps.linear), dtype=bool)

    def goal(self, which: Indices, wanted: Floats) -> Floats:
        share = np.where(self._corrections[which], _ERROR_SHARE_ONCE_CORRECTED, _ERROR_SHARE)
        return np.asarray(super().goal(which, wanted) * (1 - share))

    def inner_goal(self, which: Indices, wanted: Floats) -> Floats:
        return self.goal(which, wanted) / 2

    def error(self, which: Indices) -> Floats:
        return np.asarray(super().error(which) + self._errors[which])

    def corrects(self, state: DualState, selection: Selection, complete: Flags, stopped: Flags) -> Flags:
        which = selection.sets.which
        if not ((reach := state.rounding_reach(which)) <= _MOST_REACH).all():
            raise PrecisionLost
        # Where a correction is likely, an early one spares the QP from finding its last digits twice.
        likely = reach > _LIKELY_CORRECTION_REACH * self._status.target[which]
        early = likely & complete & (self._status.violation[which] < reach) & ~self._checked[which]
        if (due := stopped | early).any():
            self._checked[which[due]] = True
            multipliers, measures = self._problem.measure(state, selection, due, due[due])
            each = zip(which[due, None], multipliers, np.transpose(measures), strict=True)
            due[due.copy()] = [self._corrects(state, one, b, Measures(*row)) for one, b, row in each]
        return np.asarray(due)

    def refine(self) -> None:
        self._problem.engine.round_points(False)

    def _corrects(self, state: DualState, one: Indices, multipliers: Floats, measures: Measures) -> bool:
        """For the one QP in ``one``."""
        problem, qp, size = self._problem, int(one[0]), self._problem.qps.segments.sizes[one]
        live = state.select(one, size, size).sets
        variables, gradient, reach = live.variables, state.gradient_at(live), state.rounding_reach(one)
        beta, first = state.beta[variables], self._corrections[qp] == 0
        near = problem.near_margin(variables, beta, gradient, multipliers, reach)
        # A correction takes in more than it must, since the steps that follow it move the scores.
        chosen = problem.near_margin(variables, beta, gradient, multipliers, 1.5 * reach)
        if first or self._corrected[variables[near]].all():
            probed = near | (first & (beta != 0))
            typical, self._errors[qp] = self._probe(state.beta, qp, variables[probed], gradient[probed])
            if first and typical * euclidean_norm(beta) > MOST_OBJECTIVE_ERROR * abs(measures.objective):
                chosen |= beta != 0
            elif self._allows(one, typical, measures):
                return False
        if self._corrections[qp] == _MOST_CORRECTIONS:
            raise PrecisionLost
        changes = problem.fresh_gradient(state.beta, qp, variables[chosen]) - gradient[chosen]
        state.shift_gradient(live.at(np.flatnonzero(chosen)), changes)
        self._corrected[variables[chosen]] = True
        self._corrections[qp] += 1
        return True

    def _probe(self, beta: Floats, qp: int, variables: Indices, gradient: Floats) -> tuple[float, float]:
        """The typical error of these entries of the gradient, and about the largest of a violation."""
        if not len(variables):
            return 0.0, 0.0
        lengths, points = self._problem.engine.lengths, self._problem.qps.segments.points[variables]
        sizes = np.abs(beta[variables]) * (1 if lengths is None else lengths[points])
        even = np.arange(_PROBED_VARIABLES) * len(variables) // _PROBED_VARIABLES
        probed = np.r_[even, np.argsort(sizes, kind="stable")[-_PROBED_LARGEST:]]
        errors = self._problem.fresh_gradient(beta, qp, variables[probed]) - gradient[probed]
        typical = float(np.sqrt(np.mean(errors[:_PROBED_VARIABLES] ** 2)))
        return typical, max(_VIOLATION_ERROR_IN_RMS * typical, 2 * float(np.abs(errors).max()))

    def _allows(self, one: Indices, typical: float, measures: Measures) -> bool:
        """Whether the true violation is small enough, and the gap accurate enough."""
        target, violation = self._status.target[one], self._status.violation[one]
        # A QP that goes on is likely to end at half its goal, where its working sets do.
        goal = self.goal(one, target)
        spare = super().goal(one, target) - np.where(violation > goal, goal / 2, violation)
        accuracy = min(GAP_ACCURACY, self._problem.budget.tol) * abs(measures.gap - measures.objective)
        return bool(self._errors[one] <= spare and gap_error(typical, measures, violation) <= accuracy)
