"""The kernel solver's stopping rule.

A QP has converged when its violation is at most ``tol`` and ``gap ≤ GAP_FACTOR × tol × |primal|``. The gap
is measured once the violation is small enough. If the gap is still too large, the QP gets a lower target.

A ν problem without a margin has its optimum at ``w = 0``, as has a regression on targets that hardly vary.
The objective is then about zero, so no gap is small beside it, and a lower violation only chases rounding.
Features or targets in small units look the same at first, but they have an ordinary optimum. So a QP
whose objective is negligible still gets a bounded number of steps in which to show that it is not zero.
"""

import numpy as np
from numpy.typing import NDArray

from widemargin._arrays import Flags, Floats, Indices
from widemargin.engines.base import DualState, Measures, Selection
from widemargin.engines.strategy import CRAWLING_STEPS_PER_VARIABLE
from widemargin.problems.budget import GAP_FACTOR, Outcome
from widemargin.solvers.dual.precision import Precision
from widemargin.solvers.dual.problem import DualProblem
from widemargin.solvers.dual.progress import Progress
from widemargin.solvers.dual.status import Status

# The certificate's gap must be right to this share of the primal, or else it is measured again in float64.
GAP_ACCURACY = 7e-5
# The classes count as inseparable once the distance between their hulls is this fraction of the longest
# point's length, since rounding in kernel values would hide a smaller one.
_COLLAPSED_DISTANCE_FRACTION = 2e-7
# A gradient computed through w has smaller errors, so a linear fit may go on until its objective is only
# this many times its rounding error.
_COLLAPSED_OBJECTIVE_IN_ERRORS = 4.0
# A suspect QP gets the largest of three allowances of steps. One is what a well-conditioned QP would need.
# The second is this multiple of the steps that it took to meet LIBSVM's rule.
_SUSPECT_STEP_FACTOR = 3
# The third is this many updates of a variable's gradient, which take only a fraction of a second.
_SUSPECT_GRADIENT_UPDATES = 1.5e8


class StoppingRule:
    def __init__(
        self, problem: DualProblem, status: Status, progress: Progress, precision: Precision
    ) -> None:
        self._problem, self._budget, self._status = problem, problem.budget, status
        self._progress, self._precision, self._rounding = progress, precision, precision.rounding

    def unit(self, which: Indices) -> Floats | float:
        """What tolerances are relative to."""
        return 1.0

    def wanted(self, which: Indices) -> Floats:
        """The violation that the true gradient must reach."""
        return np.asarray(self._status.target[which] * self.unit(which))

    def goal(self, which: Indices) -> Floats:
        """The violation that the computed gradient must reach."""
        return self._precision.goal(which, self.wanted(which))

    def halted(self, which: Indices) -> Flags:
        """Whether each QP must stop whatever its violation."""
        steps = self._status.steps[which]
        halted = (steps >= self._status.most_steps[which]) | self._progress.stalled(which)
        # Even a fit with no time at all takes one round, so that it has a model.
        return np.asarray(halted | (steps > 0) if self._budget.late() else halted)

    def conclude(self, state: DualState, selection: Selection, stopped: Flags) -> None:
        """Measure the gap of a selection's ``stopped`` QPs. Each ends, or goes on with a lower target."""
        status, budget, sets = self._status, self._budget, selection.sets.of(stopped)
        which, violation = sets.which, status.violation[sets.which]
        satisfied = violation <= self.goal(which)
        multipliers, measures = self._problem.measure(state, selection, stopped, satisfied)
        primal, late = np.abs(measures.gap - measures.objective), budget.late()
        allowed = GAP_FACTOR * budget.tol * primal if budget.certify else np.full(len(which), np.inf)

        def excess(measures: Measures) -> Floats:
            return self._gap_excess(which, measures, primal) if budget.certify else np.zeros(len(which))

        if not late:
            measures = self._precision.accurate(state.beta, sets, multipliers, measures, excess)
        status.multipliers[which] = multipliers
        status.objective[which], status.norm[which], status.gap[which] = measures[:3]
        tolerance = np.full(len(which), budget.tol) * self.unit(which)
        converged = violation <= tolerance + np.minimum(self._precision.excused(which), 4 * tolerance)
        converged &= self._certified(which, state.beta, measures, allowed)
        outcome = status.outcome[which] = self._outcomes(which, converged, state.beta, allowed, late)
        doubtful = self._precision.doubts(which, tolerance, measures, excess)
        status.doubtful[which] = doubtful & (outcome != Outcome.RUNNING)

    def allow_for_rounding(self, short: Flags, beta: Floats, gradient: Floats) -> None:
        """Widen the bounds of the QPs that stopped ``short`` in float64, as rounding may hide some gap."""
        status, rounding = self._status, self._rounding
        errors = rounding.score_errors(beta, status.norm)
        of_dual = rounding.most_objective_error()
        of_primal = self._problem.most_loss_error(beta, gradient, status.multipliers, errors)
        status.objective += np.where(short, of_dual, 0)
        status.gap += np.where(short, of_primal + of_dual, 0)

    def _gap_excess(self, which: Indices, measures: Measures, primal: Floats) -> Floats:
        accuracy = min(GAP_ACCURACY, self._budget.tol) * primal + 1e-300
        return np.asarray(self._rounding.gap_error(which, measures, self._status.violation[which]) / accuracy)

    def _certified(self, which: Indices, beta: Floats, measures: Measures, allowed: Floats) -> Flags:
        return self._precision.certifies(which, beta, measures, allowed)

    def _outcomes(
        self, which: Indices, converged: Flags, beta: Floats, allowed: Floats, late: bool
    ) -> NDArray[np.int8]:
        if converged.all():
            return np.full(len(which), Outcome.CONVERGED, dtype=np.int8)
        vanished = self._near_zero(which, beta) if self._problem.may_vanish else np.zeros(len(which), bool)
        outcome = self._unconverged(which, vanished, allowed, late)
        return np.where(converged, np.int8(Outcome.CONVERGED), outcome)

    def _near_zero(self, which: Indices, beta: Floats) -> Flags:
        """Which of these QPs end at ``w = 0``. Those that are only suspect get a limit of steps."""
        qps, budget, status, rounding = self._problem.qps, self._budget, self._status, self._rounding
        segments, size, steps = qps.segments, np.abs(status.objective[which]), status.steps[which]
        capped = status.most_steps[which] < budget.steps
        # With a smaller gap, the bounds have one sign and prove that the optimum is not zero.
        ended = suspect = (status.gap[which] > size) & ((status.violation[which] <= budget.tol) | capped)
        if suspect.any():
            steepest = segments.total(np.abs(qps.linear), np.maximum)[which]  # of the gradient at w = 0
            mass = segments.total(np.abs(beta))[which]
            suspect = suspect & (steepest <= budget.tol) & (size <= budget.tol * mass)
            usual = CRAWLING_STEPS_PER_VARIABLE * segments.sizes[which]
            allowed = np.maximum(usual, _SUSPECT_STEP_FACTOR * steps)
            allowed = allowed.clip(min=int(_SUSPECT_GRADIENT_UPDATES / len(beta))).clip(max=budget.steps)
            status.most_steps[which[suspect & ~capped]] = allowed[suspect & ~capped]
            # Without a linear term the objective is ½‖w‖², so one lost in float64's rounding is the least.
            zero = (steepest == 0) & (size < rounding.typical_error(which) * mass) & rounding.final
            ended = suspect & (zero | (capped & (steps >= status.most_steps[which])))
        status.most_steps[which[~suspect]] = budget.steps
        return np.asarray(ended)

    def _unconverged(self, which: Indices, vanished: Flags, allowed: Floats, late: bool) -> NDArray[np.int8]:
        """The outcomes of QPs that have not converged. Those that go on get a target to suit their gap."""
        status = self._status
        violation, gap, steps = status.violation[which], status.gap[which], status.steps[which]
        outcome = np.full(len(which), Outcome.RUNNING, dtype=np.int8)
        outcome[self._progress.stalled(which) | ~(violation > 0) | ~np.isfinite(gap)] = Outcome.STALLED
        outcome[vanished] = Outcome.NEAR_ZERO
        outcome[(steps > 0) & late] = Outcome.OUT_OF_TIME
        outcome[steps >= self._budget.steps] = Outcome.OUT_OF_STEPS
        # The gap falls about in proportion to the violation.
        target = violation / self.unit(which) * np.clip(0.7 * allowed / gap, 1e-3, 0.5)
        status.target[which] = np.fmin(target, self._budget.tol)
        return outcome


class HardMarginRule(StoppingRule):
    """For homogeneous QPs. The objective is half the squared distance between the classes' hulls.

    Tolerances are relative to it. If it falls to the rounding error, the classes are not separable.
    """

    def unit(self, which: Indices) -> Floats:
        return np.asarray(self._status.objective[which])

    def halted(self, which: Indices) -> Flags:
        return np.asarray(super().halted(which) | self._collapsed(which))

    def conclude(self, state: DualState, selection: Selection, stopped: Flags) -> None:
        super().conclude(state, selection, stopped)
        status, which = self._status, selection.sets.which[stopped]
        if ((status.outcome[which] == Outcome.COLLAPSED) & ~status.doubtful[which]).any():
            # The fit will be refused, so the other QPs need not be solved.
            status.outcome[status.running()], status.doubtful[:] = Outcome.ABANDONED, False

    # The gap is relative, like the violation, so the check of the gradient's error covers it too.

    def allow_for_rounding(self, short: Flags, beta: Floats, gradient: Floats) -> None:
        pass

    def _gap_excess(self, which: Indices, measures: Measures, primal: Floats) -> Floats:
        return np.zeros(len(which))

    def _certified(self, which: Indices, beta: Floats, measures: Measures, allowed: Floats) -> Flags:
        return measures.gap <= allowed

    def _outcomes(
        self, which: Indices, converged: Flags, beta: Floats, allowed: Floats, late: bool
    ) -> NDArray[np.int8]:
        outcome = self._unconverged(which, np.zeros(len(which), dtype=bool), allowed, late)
        outcome[converged] = Outcome.CONVERGED
        outcome[self._collapsed(which)] = Outcome.COLLAPSED
        return outcome

    def _collapsed(self, which: Indices) -> Flags:
        status, rounding = self._status, self._rounding
        collapsed = status.objective[which] <= (_COLLAPSED_DISTANCE_FRACTION * rounding.reach) ** 2 / 2
        if self._problem.engine.through_weights and collapsed.any():
            # Features of very different sizes can hide a smaller margin, and they make the solver crawl.
            crawled = status.steps[which] > CRAWLING_STEPS_PER_VARIABLE * status.support[which]
            lost = status.objective[which] <= _COLLAPSED_OBJECTIVE_IN_ERRORS * rounding.objective_error(which)
            collapsed &= lost | ~crawled
        return collapsed
