"""The kernel solver: a working-set method for a batch of quadratic QPs.

Nearly all the time goes into kernel values, so it asks for few of them, in large blocks. Each round, for many
QPs at once:

1. chooses a working set: the free variables, and the worst violators on each side;
2. minimises over that set, only until its violation is a fraction of the QP's;
3. updates the gradient with the kernel rows of the variables that moved.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from widemargin import native
from widemargin._arrays import Flags, Floats, Indices
from widemargin.engines.base import DualState, Engine, Measures, Selection, WorkingSets
from widemargin.engines.qps import QPBatch
from widemargin.native.deadline import until
from widemargin.solvers.dual.degeneracy import Degeneracy
from widemargin.solvers.dual.exact_sums import with_exact_sums
from widemargin.solvers.dual.limits import GAP_FACTOR, INTERCEPT_SHARE, Limits, Outcome
from widemargin.solvers.dual.multipliers import caps_of, measured
from widemargin.solvers.dual.progress import Progress
from widemargin.solvers.dual.rescue import rescued
from widemargin.solvers.dual.rounding import GAP_ACCURACY, Rounding, offset_error
from widemargin.solvers.dual.sampled_multipliers import estimate_multipliers
from widemargin.solvers.dual.schedule import Schedule

# A working set is solved to this fraction of its QP's violation. More is undone by the next round.
_INNER_FRACTION = 1 / 16
# Up to this many steps a support vector, and with cached values, a round costs more than going this far.
_EASY, _EASY_FRACTION = 6, 1 / 100
# A well-conditioned QP takes a few steps for each variable, not this many.
_CRAWL = 12
# Float32 serves while the largest error in the gradient is under this share of the tolerance.
_MOST_ERROR = 0.6
# With no free variable a gap does not feel rounding, until errors of this many times tol free some.
_MOST_ERROR_AT_BOUNDS = 1e3
# A few QPs with this few variables are solved far past their tolerance, which costs microseconds. Equal
# problems in different forms (dense, sparse, precomputed) then give equal models.
_TINY, _POLISH = 200, 1e-7
# Smaller QPs are sooner solved again together in float64 than measured in it one by one.
_FEWEST_TO_REMEASURE = 1000
# Where rounding puts the tolerance out of reach, a larger QP is not worth a rescue's seconds.
_MOST_TO_RESCUE_IN_VAIN = 1000
# How often a result may fail when checked against a gradient computed afresh.
_MOST_RECHECKS = 3
# A homogeneous QP has collapsed when ‖Σ β φ(x)‖ is this fraction of the longest ‖φ(x)‖.
COLLAPSE = 2e-7
# Through w, errors are smaller and it can go on until its objective is this many times its rounding error.
_LINEAR_COLLAPSE = 4.0


@dataclass(frozen=True, eq=False)
class Solution:
    """``beta`` has an entry a variable, ``history`` a row a round, and the rest an entry a QP."""

    beta: Floats
    gradient: Callable[[], Floats]
    has_gradient: Callable[[], bool]  # ask first: there may be no time to bring the gradient up to date
    multipliers: Floats  # a column for each sum
    objective: Floats
    norm: Floats  # βᵀKβ
    gap: Floats
    error: Floats  # about the largest rounding error in the gradient
    outcome: NDArray[np.int8]
    steps: Indices
    history: Floats  # seconds, the largest violation, the sum of the dual objectives


def minimise(
    qps: QPBatch,
    engine: Engine,
    limits: Limits,
    start: Floats | None = None,
    known: tuple[Floats, Floats] | None = None,
) -> Solution:
    """Solve the QPs from ``start``, which need not be feasible.

    ``known`` is any ``β`` with its gradient. The nearer it is to the start, the fewer kernel rows the start
    costs. Both arrays are taken over.
    """
    with np.errstate(all="ignore"):
        return Descent(qps, engine, limits).run(start, known)


class Descent:
    #: How many functions a QP's variables are the coefficients of.
    functions = 1

    def __init__(self, qps: QPBatch, engine: Engine, limits: Limits) -> None:
        self.qps, self.engine, self.limits = qps, engine, limits
        count = len(qps.segments)
        self.outcome = np.zeros(count, dtype=np.int8)
        self.steps = np.zeros(count, dtype=np.int64)
        self.progress = Progress(count, limits.tol)
        self.target = np.full(count, limits.tol)  # falls below tol where the gap needs it
        self.violation = np.full(count, np.inf)
        self.objective, self.norm, self.gap = np.zeros((3, count))
        self.multipliers = np.zeros((count, 2))
        self.doubtful = np.zeros(count, dtype=bool)  # rounding may have decided the outcome
        # A dual objective that passes the primal at w = 0 has followed rounding, with no bounds to stop it.
        self.ceiling = np.full(count, np.inf)
        if qps.diagonal is not None:
            self.ceiling = qps.segments.total(np.where(qps.diagonal > 0, qps.linear**2 / qps.diagonal, 0))
        self.rescuable = np.ones(count, dtype=bool)
        self.history: list[tuple[float, float, float]] = []
        self.rounding = Rounding(engine, qps)
        self.degeneracy = Degeneracy(qps, limits)
        self.cutoff, self.interrupted = limits.cutoff(), False

    def run(self, start: Floats | None, known: tuple[Floats, Floats] | None) -> Solution:
        start = self._feasible(start)
        # Always feasible, which the dual state's is not until it has reached the start.
        self.beta = np.zeros(len(self.qps.linear)) if start is None else start
        with until(self.cutoff):
            self._open(start, known)
            del start
            self._descend()
            self._recheck()
        if len(unfinished := np.flatnonzero(self.outcome == Outcome.RUNNING)):
            self._leave_unmeasured(unfinished)
        self._allow_for_rounding()
        return Solution(
            self.beta,
            self._gradient,
            self._has_gradient,
            self.multipliers,
            self.objective,
            self.norm,
            self.gap,
            self.rounding.error(np.arange(len(self.gap))) + offset_error(self.engine, self.norm),
            self.outcome,
            self.steps,
            np.array(self.history).reshape(-1, 3),
        )

    def _recheck(self) -> None:
        """Go on from a fresh gradient with the QPs whose outcome rounding may have decided."""
        for recheck in range(_MOST_RECHECKS + 1):
            if not self.doubtful.any() or self.limits.late():
                break
            hopeless = self.rounding.swamps(np.arange(len(self.gap)), self.limits.tol)
            done = (self.outcome == Outcome.STALLED) & (hopeless | (recheck > 0))
            done |= self.outcome == Outcome.NEAR_ZERO
            self.outcome[self.doubtful] = Outcome.RUNNING
            self._reopen()
            # Those with no more to gain are only measured.
            self.progress.give_up(done | (recheck == _MOST_RECHECKS))
            self._descend()

    def _leave_unmeasured(self, which: Indices) -> None:
        """The cutoff came while these QPs' gradients were half updated, so only ``beta`` is known."""
        self.interrupted = True
        self.outcome[which], self.gap[which] = Outcome.UNMEASURED, np.inf
        self.objective[which] = self.norm[which] = 0
        # Where there is no time for an estimate, the last selection's levels stand.
        self.multipliers[:] = np.nan_to_num(self.multipliers) * (np.arange(2) < self.qps.sums)
        seconds = INTERCEPT_SHARE * self.limits.overtime()
        with until(time.perf_counter() + seconds):
            estimate_multipliers(self.qps, self.engine, self.beta, which, seconds, self.multipliers)

    def _allow_for_rounding(self) -> None:
        """Rounding must not flatter the gap of a QP that stopped short."""
        stopped = (self.outcome == Outcome.STALLED) | (self.outcome == Outcome.NEAR_ZERO)
        stopped |= self.outcome == Outcome.OUT_OF_STEPS
        if stopped.any() and not self.engine.float32 and not self.qps.homogeneous and self._has_gradient():
            errors = self.rounding.most_gap_error(self.beta, self._gradient(), self.multipliers, self.norm)
            self.gap[stopped] += errors[stopped]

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

    def _feasible(self, start: Floats | None) -> Floats | None:
        qps = self.qps
        if start is None and qps.totals is None:
            return None
        beta = np.zeros(len(qps.linear)) if start is None else np.array(start)
        sums = qps.sums, qps.group, qps.signs, qps.totals
        native.core().make_feasible(
            beta, qps.segments.offsets, qps.lower, qps.upper, *sums, self.engine.threads
        )
        return beta

    def _new_state(self, beta: Floats, gradient: Floats) -> DualState:
        return self.engine.open(self.qps, beta, gradient)

    def _open(self, start: Floats | None, known: tuple[Floats, Floats] | None) -> None:
        segments, everyone = self.qps.segments, np.arange(len(self.outcome))
        if start is not None:
            self.rounding.begin(start)
        self.state = self._new_state(*(known or (np.zeros(len(self.qps.linear)), -self.qps.linear)))
        self.schedule = Schedule(self.qps, self.engine, self.limits, self.state)
        # Whether nothing has been added to the gradient since it was computed.
        self.fresh = np.full(len(everyone), known is None)
        if known is not None or start is not None:
            variables = np.flatnonzero(self.beta != self.state.beta)
            sets = WorkingSets(everyone, np.searchsorted(variables, segments.offsets), variables)
            self.state.move(sets, self.beta[variables])
            self.schedule.support[:] = segments.count(self.beta != 0)
            caps = np.zeros(len(everyone))
            self.objective[:] = self.state.measure(everyone, self.multipliers, caps).objective
        self.beta = self.state.beta

    def _reopen(self) -> None:
        """Compute the gradient afresh: in float64, unless old errors were all that was wrong."""
        leftover = self._leftover()
        del self.state, self.schedule
        if self.engine.float32 and not leftover:
            self.engine.refine()
        self.doubtful[:] = False
        self.progress.forget()
        self.rounding = Rounding(self.engine, self.qps)
        self._open(self.beta, None)

    def _leftover(self) -> bool:
        """Whether the error is mostly that of coefficients which have since shrunk, as a hard margin's do."""
        return self.qps.homogeneous and self.rounding.has_shrunk()

    def _descend(self) -> None:
        while len(running := np.flatnonzero(self.outcome == Outcome.RUNNING)):
            if not self._round(running):
                self._reopen()

    def _round(self, running: Indices) -> bool:
        """Return False if float32 is no longer enough."""
        selection = self.schedule.select(running, self._goal, self._violation, self._halted)
        sets, which = selection.sets, selection.sets.which
        violation = self.violation[which] = self._violation(selection)
        self.multipliers[which] = selection.level  # a guess, until `_conclude` measures them
        self._report()
        if self.engine.float32 and not self._within(sets, lambda: self._error_share(which) / _MOST_ERROR):
            return False
        goal = self._goal(which)
        if self.engine.float32 and self.progress.stalled(which).any():
            return False
        resting = (~(violation > goal) | self._halted(which)) & self.schedule.complete(which)
        if resting.any() and not self._conclude(selection, violation, resting):
            return False
        going = self.outcome[which] == Outcome.RUNNING
        if going.any():
            if not going.all() and not self.limits.again:
                self.state.retire(which[~going])
            sets = sets.of(going)
            self._step(self.schedule.steadied(sets) if self.functions == 1 else sets, violation[going])
        return True

    def _step(self, sets: WorkingSets, violation: Floats) -> None:
        which, goal = sets.which, self._goal(sets.which)
        tolerance = self._inner_tolerance(which, violation, goal)
        effort = self.progress.effort[which] * (sets.sizes // self.functions + 32)
        allowed = np.minimum(self.degeneracy.most_steps[which] - self.steps[which], effort)
        before = self.state.beta[sets.variables]
        after, steps = self.state.solve(sets, tolerance, allowed, min(self.limits.seconds_left(), 1e8))
        if (spent := steps >= effort).any() and self.rounding.representable:
            for k in np.flatnonzero(spent & self.schedule.whole[which] & self.rescuable[which]):
                self._rescue(sets, int(k), after)
        if self.engine.through_weights and self.qps.sums and self.functions == 1:
            self._mend_sums(sets, steps, after)
        change = self.state.move(sets, after)
        moved = np.flatnonzero(after != before)
        moves = sets.at(moved), before[moved], after[moved]
        self.schedule.record(*moves)
        fake = self.rounding.record(*moves)
        self.steps[which] += steps
        self.fresh[which] &= steps == 0

        objectives = self.objective[which], self.objective[which] + change
        self.objective[which] = objectives[1]
        self.progress.judge(which, violation, objectives, fake, spent, self.rounding)
        # Float32 gives way to float64 on a stall, and Newton steps need that.
        stuck = ((steps == 0) & (violation > goal)) | (spent & self.engine.float32)
        self.progress.give_up(which[stuck] if self.rounding.representable else which)
        if (crawling := self.steps[which] > _CRAWL * self.qps.segments.sizes[which]).any():
            self.schedule.take_whole(which[crawling])
        if (diverged := -self.objective[which] > self.ceiling[which]).any():
            undone = np.where(diverged.repeat(sets.sizes), before, after)
            self.objective[which] += self.state.move(sets, undone)
            self.progress.give_up(which[diverged])

    def _inner_tolerance(self, which: Indices, violation: Floats, goal: Floats) -> Floats:
        # In float32 the goal will fall as the error grows, and a second round would cost all the rows again.
        tolerance = np.minimum(0.9 * goal, 0.6 * self._wanted(which)) if self.engine.float32 else 0.9 * goal
        if not (whole := self.schedule.whole[which]).all():
            easy = (self.steps[which] <= _EASY * self.schedule.support[which]) & self.engine.strategy.caches
            partial = np.maximum(violation * np.where(easy, _EASY_FRACTION, _INNER_FRACTION), goal / 2)
            tolerance = np.where(whole, tolerance, partial)
        sizes = self.qps.segments.sizes
        if self.limits.certify and len(self.state.beta) <= 8 * _TINY and sizes.max() <= _TINY:
            tolerance = np.minimum(tolerance, np.maximum(tolerance * _POLISH, 1e-13 * violation))
        return np.asarray(tolerance)

    def _rescue(self, sets: WorkingSets, k: int, after: Floats) -> None:
        """Once for each QP, in float64, replace a round's answer by the interior-point method's."""
        qp, part = sets.which[k], slice(sets.offsets[k], sets.offsets[k + 1])
        span = self.qps.segments.span(qp)
        movable = np.count_nonzero(self.qps.lower[span] < self.qps.upper[span])
        if self.engine.float32 or sets.sizes[k] < movable:
            return
        self.rescuable[qp] = False
        if movable > _MOST_TO_RESCUE_IN_VAIN and self.rounding.swamps(sets.which, self.limits.tol)[k]:
            return
        values = rescued(self.qps, self.engine, self.state, self.limits, sets.variables[part], after[part])
        if values is not None:
            after[part] = values

    def _mend_sums(self, sets: WorkingSets, steps: Indices, after: Floats) -> None:
        """Only where the rounding of so many steps can add up to a share of the tolerance."""
        drift = self.rounding.error(sets.which) * np.sqrt(self.steps[sets.which] + steps)
        for k in np.flatnonzero((steps > 0) & (16 * drift > self._wanted(sets.which))):
            part = slice(sets.offsets[k], sets.offsets[k + 1])
            arguments = sets.which[k], self.beta, sets.variables[part], after[part]
            after[part] = with_exact_sums(self.qps, *arguments)

    def _wanted(self, which: Indices) -> Floats:
        return self.target[which] * self.objective[which] if self.qps.homogeneous else self.target[which]

    def _error_share(self, which: Indices) -> Floats:
        return self.rounding.error(which) / self._wanted(which)

    def _goal(self, which: Indices) -> Floats:
        """The violation to reach. In float32 it leaves room for the error."""
        if self.engine.float32:
            return np.asarray(self._wanted(which) * (1 - np.minimum(self._error_share(which), 0.5)))
        return self._wanted(which)

    def _violation(self, selection: Selection) -> Floats:
        """LIBSVM's measure. Without a sum, the multiplier is held at zero."""
        if self.qps.sums == 0:
            return np.maximum(selection.highest[:, 0], 0) - np.minimum(selection.lowest[:, 0], 0)
        return np.asarray((selection.highest - selection.lowest).max(axis=1, initial=0))

    def _collapsed(self, which: Indices) -> Flags:
        collapsed = self.objective[which] <= (COLLAPSE * self.rounding.reach) ** 2 / 2
        if self.engine.through_weights and collapsed.any():
            # Features of very different sizes can hide a smaller margin, and they make the solver crawl.
            crawled = self.steps[which] > _CRAWL * self.schedule.support[which]
            lost = self.objective[which] <= _LINEAR_COLLAPSE * self.rounding.objective_error(which)
            collapsed &= lost | ~crawled
        return collapsed

    def _halted(self, which: Indices) -> Flags:
        halted = (self.steps[which] >= self.degeneracy.most_steps[which]) | self.progress.stalled(which)
        halted |= self.objective[which] == -np.inf
        # Even a fit with no time at all takes one round, so that it has a model.
        if self.limits.late():
            halted |= self.steps[which] > 0
        return np.asarray(halted | self._collapsed(which) if self.qps.homogeneous else halted)

    def _within(self, sets: WorkingSets, excess: Callable[[], Floats]) -> bool:
        """Whether an error, given as a ratio to each set's allowance, stays under it once checked."""
        ratios = excess()
        worst = int(ratios.argmax())
        if 0 <= ratios[worst] <= 1:
            return True
        if self._leftover():
            return False
        return self.rounding.probe(self.state, sets, worst, self.functions) and bool(excess().max() <= 1)

    def _conclude(self, selection: Selection, violation: Floats, resting: Flags) -> bool:
        """Measure the gap of QPs at rest. Each ends, or goes on with a lower target."""
        which, violation = selection.sets.which[resting], violation[resting]
        satisfied = violation <= self._goal(which)
        multipliers, measures = self._measure(selection, resting, satisfied)
        primal = np.abs(measures.gap - measures.objective)
        allowed = GAP_FACTOR * self.limits.tol * primal if self.limits.certify else np.inf

        def gap_excess() -> Floats:
            ratios = np.zeros(len(resting))
            if self.limits.certify and not self.qps.homogeneous:
                accuracy = min(GAP_ACCURACY, self.limits.tol) * primal + 1e-300
                ratios[resting] = self.rounding.gap_error(which, measures, violation) / accuracy
            return ratios

        late = self.limits.late()
        if self.engine.float32 and not late and not self._within(selection.sets, gap_excess):
            # Only the certificate is too rough, and that needs few values.
            rough = np.flatnonzero(~(gap_excess()[resting] <= 1))
            if self.functions > 1 or self.qps.segments.sizes[which[rough]].mean() < _FEWEST_TO_REMEASURE:
                return False
            table, places = np.array(measures), np.flatnonzero(resting)
            caps = caps_of(self.qps, self.state.beta, which)
            for k in rough:
                arguments = selection.sets, places[k], multipliers[k], caps[k]
                table[:, k] = self.rounding.exact_measures(self.state.beta, *arguments)
            measures = Measures(*table)
        self.multipliers[which] = multipliers
        self.objective[which], self.norm[which], self.gap[which] = measures[:3]
        scale = measures.objective if self.qps.homogeneous else 1.0
        # In float64 no probe corrects the estimate of rounding. A gap that it could flatter does not count.
        probed = self.engine.float32 or self.qps.homogeneous
        doubt = 0.0 if probed else self.rounding.gap_error(which, measures, violation)
        converged = (violation <= self._excused(which, self.limits.tol * scale)) & (
            measures.gap + 2 * doubt <= allowed
        )
        if not probed:
            converged &= self._bounds_are_sure(which, allowed)
        outcome = np.full(len(which), Outcome.RUNNING, dtype=np.int8)
        if not converged.all() or self.qps.homogeneous:
            stalled = self.progress.stalled(which) | ~(violation > 0) | ~np.isfinite(measures.gap)
            outcome[stalled] = Outcome.STALLED
            outcome[self._near_zero(which, measures, violation)] = Outcome.NEAR_ZERO
            outcome[(self.steps[which] > 0) & late] = Outcome.OUT_OF_TIME
            outcome[self.steps[which] >= self.limits.steps] = Outcome.OUT_OF_STEPS
            self.target[which] = violation / scale * np.clip(0.7 * allowed / measures.gap, 1e-3, 0.5)
        outcome[converged] = Outcome.CONVERGED
        if self.qps.homogeneous:
            outcome[self._collapsed(which)] = Outcome.COLLAPSED
        self.target[which] = np.fmin(self.target[which], self.limits.tol)
        self.outcome[which] = outcome
        if not self.engine.float32:
            noisy = 16 * self.rounding.error(which) > self.limits.tol * scale
            noisy |= gap_excess()[resting] > 0.25
            self.doubtful[which] = noisy & ~self.fresh[which] & (outcome != Outcome.RUNNING)
        if self.qps.homogeneous and ((outcome == Outcome.COLLAPSED) & ~self.doubtful[which]).any():
            self.outcome[self.outcome == Outcome.RUNNING], self.doubtful[:] = Outcome.ABANDONED, False
        return True

    def _bounds_are_sure(self, which: Indices, allowed: Floats | float) -> Flags:
        """Whether rounding is too small to free variables at their bounds, or to matter if it did."""
        error = self.rounding.typical_error(which)
        if not (sure := error <= _MOST_ERROR_AT_BOUNDS * self.limits.tol).all():
            sure |= error * self.qps.segments.total(np.abs(self.beta))[which] <= allowed
        return sure

    def _excused(self, which: Indices, tol: Floats | float) -> Floats | float:
        """No step can remove the rounding of a fresh float64 gradient, so a little of it is no violation."""
        if self.engine.float32:
            return tol
        return np.asarray(tol + self.fresh[which] * np.minimum(self.rounding.error(which), 4 * tol))

    def _near_zero(self, which: Indices, measures: Measures, violation: Floats) -> Flags:
        if self.qps.homogeneous or self.functions > 1:
            return np.zeros(len(which), dtype=bool)
        error = self.rounding.typical_error(which) * (not self.engine.float32)
        return self.degeneracy.judge(which, measures, violation, self.beta, self.steps[which], error)

    def _measure(self, selection: Selection, resting: Flags, satisfied: Flags) -> tuple[Floats, Measures]:
        return measured(self.qps, self.state, selection, resting, satisfied)

    def _report(self) -> None:
        violation = self.violation / self.objective if self.qps.homogeneous else self.violation
        worst = float(violation.max(where=np.isfinite(violation), initial=0))
        self.history.append((self.limits.elapsed(), worst, -float(self.objective.sum())))
        if self.limits.report:
            # Violations fall about geometrically, from 2 or so.
            done = np.nan_to_num(np.log(2 / violation) / np.log(2 / min(self.limits.tol, 1))).clip(0, 1)
            self.limits.report(float(np.where(self.outcome == Outcome.RUNNING, done, 1).mean()), worst)
