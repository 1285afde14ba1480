"""The kernel solver: a working-set method for a batch of quadratic programs (QPs).

Nearly all the time goes into kernel values, so it asks for few of them, in large blocks. `Descent._descend`
is the method. Each round, for many QPs at once, it

1. selects a working set: the free variables, and the worst violators on each side;
2. stops the QPs that have converged, or can go no further;
3. solves each set, by SMO (native/qp/smo.cpp), only until its violation is a fraction of its QP's;
4. updates the gradient with the kernel rows of the variables that moved.

A QP has stalled when several rounds gain no more than rounding could explain.

Where SMO crawls, one Cholesky factor finishes the set, or if its rank is low, an active-set method takes
turns with SMO. A small QP that defeats those gets a new start from an interior-point method.

On noisy data and in regression, most support vectors end at their bound and thousands stay free, so a working
set's Gram matrix would be huge. Where values are cheap, sweeps (native/dual/sweep.cpp) and block coordinate
descent (native/dual/blocks.cpp) do without it, for any positive kernel. The range-space method
(native/qp/range_space.cpp) starts when few bounds still change, if it costs less than the steps that are
predicted.
"""

import time
from contextlib import suppress
from dataclasses import replace

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.engines.base import Engine, Selection, WorkingSets
from widemargin.engines.qps import QPBatch
from widemargin.native.deadline import until
from widemargin.problems.budget import INTERCEPT_SHARE, Budget, Outcome
from widemargin.solvers.dual.multipliers import estimate_multipliers
from widemargin.solvers.dual.precision import Float32, Float64, PrecisionLost
from widemargin.solvers.dual.problem import DualProblem
from widemargin.solvers.dual.progress import Progress, Step
from widemargin.solvers.dual.refinement import Refinement
from widemargin.solvers.dual.rounding import offset_error
from widemargin.solvers.dual.schedule import Schedule
from widemargin.solvers.dual.status import DualPoint, Status
from widemargin.solvers.dual.stopping import HardMarginRule, StoppingRule
from widemargin.solvers.dual.tiny import one_round

# A doubtful result is checked against a fresh gradient. Failing this often shows that rounding is the cause.
_MOST_RECHECKS = 3


def minimise(
    qps: QPBatch,
    engine: Engine,
    budget: Budget,
    start: Floats | None = None,
    known: tuple[Floats, Floats] | None = None,
) -> DualPoint:
    """Solve the QPs from ``start``, which need not be feasible.

    ``known`` is any ``β`` with its gradient. The nearer it is to the start, the fewer kernel rows the start
    costs. Both arrays are taken over.
    """
    with np.errstate(all="ignore"):
        problem = DualProblem(qps, engine, budget)
        if not (first := one_round(problem, start)):
            return Descent(problem).run(start, known)
        if first.outcome.min() == Outcome.CONVERGED:
            return first
        rest = Descent(problem).run(first.beta, (first.beta.copy(), first.gradient()))
        history = np.vstack([first.history[:1], rest.history])
        return replace(rest, steps=first.steps + rest.steps, history=history)


class Descent:
    def __init__(self, problem: DualProblem) -> None:
        self.problem, self.qps, self.engine = problem, problem.qps, problem.engine
        self.budget, self.status = problem.budget, Status(self.qps, problem.budget)
        self.progress, self.repairs = (
            Progress(self.status, self.budget.tol, problem.lopsided),
            problem.repairs(self.status),
        )
        self.cutoff, self.interrupted, self.rechecks = self.budget.cutoff(), False, 0

    def run(self, start: Floats | None, known: tuple[Floats, Floats] | None) -> DualPoint:
        start = self.problem.feasible(start, self.engine.threads)
        with until(self.cutoff):
            self._open(start, known)
            del start  # the dual state has its own copy
            while True:
                with suppress(PrecisionLost):
                    self._descend()
                if self._corrects():
                    continue
                if not self._restarts():
                    break
                del self.state, self.schedule  # their memory is freed before the next ones are made
                self.precision.refine()
                self._open(self.beta, None)
        return self._solution()

    def _descend(self) -> None:
        while len(running := self.status.running()):
            selection = self._select(running)
            sets = self._stop(selection)
            if len(sets.which):
                self._update(self._solve(sets))

    def _select(self, running: Indices) -> Selection:
        """Working sets for as many of the QPs as can go on together."""
        status, selection = self.status, self.schedule.select(running)
        which = selection.sets.which
        status.violation[which] = self.problem.violation(selection)
        status.multipliers[which] = selection.level  # an estimate, until the stopping rule measures them
        status.record(status.violation / self.rule.unit(status.everyone))
        self._check_precision(selection.sets)
        return selection

    def _check_precision(self, sets: WorkingSets) -> None:
        self.precision.check(self.beta, sets, self.rule.wanted(sets.which), self.progress.stalled(sets.which))

    def _stop(self, selection: Selection) -> WorkingSets:
        """Conclude the QPs that are at their goal or halted, and return the sets of those that go on."""
        which = selection.sets.which
        stopped = ~(self.status.violation[which] > self.rule.goal(which)) | self.rule.halted(which)
        stopped &= self.schedule.complete(which)
        if not stopped.any():
            return selection.sets
        self.rule.conclude(self.state, selection, stopped)
        going = self.status.outcome[which] == Outcome.RUNNING
        if (stopped & going).any():  # they have a lower target now
            self._check_precision(selection.sets.of(stopped & going))
        if going.any() and not going.all() and not self.budget.again:
            self.state.retire(which[~going])
        return selection.sets.of(going)

    def _solve(self, sets: WorkingSets) -> Step:
        """Minimise over each working set, with the other variables fixed."""
        status, which, sets = self.status, sets.which, self.schedule.overlapped(sets)
        wanted = self.rule.wanted(which)
        goal = self.precision.goal(which, wanted)
        tolerance = self.schedule.inner_tolerance(which, goal, self.precision.inner_goal(which, wanted))
        methods = self.schedule.methods(sets, goal)
        effort = self.progress.effort(which, sets.sizes // self.problem.functions, methods.blocks)
        allowed = np.minimum(status.most_steps[which] - status.steps[which], effort)
        before = self.beta[sets.variables]
        seconds = min(self.budget.seconds_left(), 1e8)
        after, steps = methods.solve(self.state, sets, tolerance, allowed, seconds)
        step = Step(sets, before, after, steps, steps >= effort, self.schedule.whole[which], wanted, goal)
        for repair in self.repairs:
            repair(step, self.state, self.rounding)
        return step

    def _update(self, step: Step) -> None:
        """Move the variables and the gradient, and note what the round gained."""
        status, sets, which = self.status, step.sets, step.sets.which
        change = self.state.move(sets, step.after)
        moved = (step.after != step.before).nonzero()[0]
        moves = sets.at(moved), step.before[moved], step.after[moved]
        self.progress.judge(step, change, self.rounding.record(*moves), self.rounding)
        status.objective[which] += change
        status.steps[which] += step.steps
        status.last_steps[which] = step.steps
        status.fresh[which] &= step.steps == 0
        self.schedule.record(*moves, -change)
        if (diverged := -status.objective[which] > self.problem.ceiling[which]).any():
            undone = np.where(diverged.repeat(sets.sizes), step.before, step.after)
            status.objective[which] += self.state.move(sets, undone)
            self.progress.give_up(which[diverged])

    # Before and after the loop

    def _open(self, start: Floats | None, known: tuple[Floats, Floats] | None) -> None:
        """Make a dual state at ``start``, which is feasible or None for zero, in the engine's precision."""
        problem, status, qps = self.problem, self.status, self.qps
        # If time runs out while the dual state moves to the start, this is still a feasible answer.
        self.beta = np.zeros(len(qps.linear)) if start is None else start
        self.precision = (Float32 if self.engine.float32 else Float64)(problem, status)
        self.rounding = self.precision.rounding
        self.refinement = Refinement(problem, status, self.rounding)
        rule = HardMarginRule if qps.homogeneous else StoppingRule
        self.rule = rule(problem, status, self.progress, self.precision)
        if start is not None:
            self.rounding.begin(start)
        self.state = problem.open(*(known or (np.zeros(len(qps.linear)), -qps.linear)))
        self.schedule = Schedule(problem, status, self.state, self.rule)
        status.fresh[:] = known is None
        if known is not None or start is not None:
            variables = np.flatnonzero(self.beta != self.state.beta)
            sets = WorkingSets(status.everyone, np.searchsorted(variables, qps.segments.offsets), variables)
            self.state.move(sets, self.beta[variables])
            status.support[:] = qps.segments.count(self.beta != 0)
            caps = np.zeros(len(status.everyone))
            status.objective[:] = self.state.measure(status.everyone, status.multipliers, caps).objective
        self.beta = self.state.beta

    def _corrects(self) -> bool:
        """Whether to go on in float32, with the gradient corrected near the margin.

        That is tried after `PrecisionLost`, and at the end if the last correction missed some variables.
        """
        status, refinement = self.status, self.refinement
        if finished := not len(status.running()):
            partial = refinement.is_partial and self._has_gradient()
            if not (partial and refinement.missed_some(self.beta, self._gradient())):
                return False
        ended = finished and (status.outcome[0] != Outcome.CONVERGED or self.budget.late())
        if ended or not refinement.is_possible(self.beta) or self.progress.stalled(status.everyone).any():
            status.doubtful |= finished
            return False
        status.outcome[:] = Outcome.RUNNING
        gradient = self._gradient()
        refinement.correct(self.beta, gradient)
        del self.state, self.schedule
        self.state = self.problem.open(self.beta, gradient)
        self.beta, self.schedule = self.state.beta, Schedule(self.problem, status, self.state, self.rule)
        self.progress.forget()
        return True

    def _restarts(self) -> bool:
        """Whether to go on from a fresh gradient: after `PrecisionLost`, or to recheck doubtful outcomes."""
        status, outcome = self.status, self.status.outcome
        if len(status.running()):
            self.progress.forget()
            return True
        if not status.doubtful.any() or self.rechecks > _MOST_RECHECKS or self.budget.late():
            return False
        hopeless = self.rounding.swamps(status.everyone, self.budget.tol) | (self.rechecks > 0)
        finished = ((outcome == Outcome.STALLED) & hopeless) | (outcome == Outcome.NEAR_ZERO)
        outcome[status.doubtful], status.doubtful[:] = Outcome.RUNNING, False
        self.progress.forget()
        # More steps cannot help these, so their gap is recomputed but they take none.
        self.progress.give_up(finished | (self.rechecks == _MOST_RECHECKS))
        self.rechecks += 1
        return True

    def _solution(self) -> DualPoint:
        status = self.status
        if len(unfinished := status.running()):
            self._leave_unmeasured(unfinished)
        short = (status.outcome == Outcome.STALLED) | (status.outcome == Outcome.NEAR_ZERO)
        short |= status.outcome == Outcome.OUT_OF_STEPS
        if short.any() and self.rounding.final and self._has_gradient():
            self.rule.allow_for_rounding(short, self.beta, self._gradient())
        error = self.rounding.error(status.everyone) + offset_error(self.engine, status.norm)
        measures = status.multipliers, status.objective, status.norm, status.gap, error
        ending = status.outcome, status.steps, np.array(status.history).reshape(-1, 3)
        return DualPoint(self.beta, self._gradient, self._has_gradient, *measures, *ending)

    def _leave_unmeasured(self, which: Indices) -> None:
        """The cutoff came while these QPs' gradients were half updated, so only ``beta`` is known."""
        status, self.interrupted = self.status, True
        status.outcome[which], status.gap[which] = Outcome.UNMEASURED, np.inf
        status.objective[which] = status.norm[which] = 0
        # Where there is no time for an estimate, the last selection's multipliers stand.
        status.multipliers[:] = np.nan_to_num(status.multipliers) * (np.arange(2) < self.qps.sums)
        seconds = INTERCEPT_SHARE * self.budget.overtime()
        with until(time.perf_counter() + seconds):
            estimate_multipliers(self.qps, self.engine, self.beta, which, seconds, status.multipliers)

    def _has_gradient(self) -> bool:
        if not self.interrupted:
            with until(self.cutoff):
                self.schedule.shrinking.unshrink_all()
                return True
        self.interrupted = True
        return False

    def _gradient(self) -> Floats:
        self.schedule.shrinking.unshrink_all()
        return self.state.gradient()
