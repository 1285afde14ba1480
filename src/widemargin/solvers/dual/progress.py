"""Tells a QP that is slow from one that has stalled, and rations the effort spent on each."""

from typing import NamedTuple

import numpy as np

from widemargin._arrays import Flags, Floats, Indices
from widemargin.engines.base import WorkingSets
from widemargin.engines.strategy import BLOCK_STEP_FACTOR
from widemargin.solvers.dual.rounding import Rounding
from widemargin.solvers.dual.status import Status

# A QP has stalled after this many rounds without progress. Well above the rounding error, a slow patch is
# likelier than a stall, so a round there counts as only a fraction of one.
_IDLE_ROUNDS_TO_STALL = 4
# The inner solver's steps are limited, so that the outer loop can notice a QP that crawls.
_FIRST_STEPS_PER_VARIABLE = 64
# The limit doubles after each round that reached it and still gained, until it is this.
_MOST_STEPS_PER_VARIABLE = 4096
# A lopsided problem keeps this limit, and a round that reaches it is no progress, however much it gains.
_LOPSIDED_STEPS_PER_VARIABLE = 32
# Where rounding puts the tolerance out of reach, a round that takes all its steps counts as progress only if
# it improves the objective by this share.
_LEAST_GAIN_WHEN_HOPELESS = 0.1
# Once the violation is under the rounding error, a gain of less than this share of the objective is noise.
_LEAST_GAIN_NEAR_ROUNDING = 1e-8
# After this many rounds in float64, the same holds for a violation that is merely near the rounding error.
_ROUNDS_BEFORE_SUSPECTING_ROUNDING = 100


class Step(NamedTuple):
    """The inner solver's answer. ``before`` and ``after`` have an entry a variable, the rest one a set."""

    sets: WorkingSets
    before: Floats
    after: Floats
    steps: Indices
    exhausted: Flags  # whether it took all the steps that `Progress.effort` allowed
    whole: Flags  # whether the set is its whole QP
    wanted: Floats  # `StoppingRule.wanted`
    goal: Floats  # `StoppingRule.goal`


class Progress:
    def __init__(self, status: Status, tol: float, lopsided: bool) -> None:
        self._status, self._tol, count = status, tol, len(status.everyone)
        self._lopsided = lopsided
        self._effort = np.full(count, _LOPSIDED_STEPS_PER_VARIABLE if lopsided else _FIRST_STEPS_PER_VARIABLE)
        self._idle, self._rounds = np.zeros((2, count))
        self._best_violation, self._best_objective = np.full((2, count), np.inf)

    def effort(self, which: Indices, sizes: Indices, by_blocks: Flags) -> Indices:
        """The most inner steps for working sets of these sizes."""
        return np.asarray(self._effort[which] * (sizes + 32) * np.where(by_blocks, BLOCK_STEP_FACTOR, 1))

    def stalled(self, which: Indices) -> Flags:
        return self._idle[which] >= _IDLE_ROUNDS_TO_STALL

    def give_up(self, which: Indices | Flags) -> None:
        self._idle[which] = _IDLE_ROUNDS_TO_STALL

    def forget(self) -> None:
        """The gradient is about to be computed afresh."""
        self._idle[:], self._best_violation[:], self._best_objective[:] = 0, np.inf, np.inf

    def judge(self, step: Step, change: Floats, noise: Floats, rounding: Rounding) -> None:
        """Weigh a round by each objective's ``change``, of which rounding could account for ``noise``."""
        which, exhausted = step.sets.which, step.exhausted
        violation, objective = self._status.violation[which], self._status.objective[which]
        best = self._best_objective[which] = np.minimum(self._best_objective[which], objective)
        gain, error = best - (objective + change), rounding.error(which)
        best_violation = self._best_violation[which]
        self._best_violation[which] = np.minimum(best_violation, violation)
        self._rounds[which] += 1
        # Most rounds gain so much that nothing more need be asked.
        plain = (gain > noise + _LEAST_GAIN_NEAR_ROUNDING * np.abs(best)) & ~exhausted & (step.steps > 0)
        if rounding.representable and plain.all():
            self._idle[which] = 0
            return
        hopeless = rounding.swamps(which, self._tol) | (self._lopsided & exhausted)
        least = np.where(exhausted, np.where(hopeless, _LEAST_GAIN_WHEN_HOPELESS, self._tol / 10), 1e-14)
        # Below the rounding error, steps can go round in a circle that seems to gain a little every time.
        near = np.where((self._rounds[which] > _ROUNDS_BEFORE_SUSPECTING_ROUNDING) & rounding.final, 1e3, 1)
        least = np.maximum(least, _LEAST_GAIN_NEAR_ROUNDING * (violation < near * error))
        violation_fell = (violation < 0.7 * best_violation) & ~(hopeless & exhausted)
        progress = (gain > noise + least * np.abs(best)) | violation_fell
        progress &= ~(self._lopsided & exhausted)
        slow = (violation > 1e3 * error) & ((gain > -noise) | ~exhausted) & ~hopeless
        weight = np.where(slow, np.where(exhausted, 1 / 2, 1 / 8), 1)
        self._idle[which] = (self._idle[which] + weight) * ~progress
        gaining = exhausted & (gain > noise) & ~hopeless
        self._effort[which[gaining & (self._effort[which] < _MOST_STEPS_PER_VARIABLE)]] *= 2
        # A stall ends float32, and a set that exhausts SMO needs Newton steps, which need float64.
        stuck = ((step.steps == 0) & (violation > step.goal)) | (exhausted & (not rounding.final))
        self.give_up(which[stuck] if rounding.representable else which)
