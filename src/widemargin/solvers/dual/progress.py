"""Tells a QP that is slow from one that has stalled, and rations the effort spent on each."""

from typing import NamedTuple

import numpy as np

from widemargin._arrays import Flags, Floats, Indices
from widemargin.engines.base import WorkingSets
from widemargin.engines.strategy import BLOCK_STEPS
from widemargin.solvers.dual.rounding import Rounding
from widemargin.solvers.dual.status import Status

# Rounds without progress before a QP counts as stalled. Well above the rounding error, a slow patch is
# likelier than a stall, and a round counts as a fraction.
_PATIENCE = 4
# Inner steps allowed for each variable. They double after a round that used them all and gained.
_FIRST_EFFORT, _MOST_EFFORT = 64, 4096
# Where the tolerance cannot be reached, a round that uses them up must improve the objective by this share.
_WORTHWHILE = 0.1
# The same for any round whose violation is under the rounding error, or near float64's after so many rounds.
_LEAST_GAIN, _MANY_ROUNDS = 1e-8, 100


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
    def __init__(self, status: Status, tol: float) -> None:
        self._status, self._tol, count = status, tol, len(status.everyone)
        self._effort = np.full(count, _FIRST_EFFORT)
        self._idle, self._rounds = np.zeros((2, count))
        self._best_violation, self._best_objective = np.full((2, count), np.inf)

    def effort(self, which: Indices, sizes: Indices, by_blocks: Flags) -> Indices:
        """The most inner steps for working sets of these sizes."""
        return np.asarray(self._effort[which] * (sizes + 32) * np.where(by_blocks, BLOCK_STEPS, 1))

    def stalled(self, which: Indices) -> Flags:
        return self._idle[which] >= _PATIENCE

    def give_up(self, which: Indices | Flags) -> None:
        self._idle[which] = _PATIENCE

    def forget(self) -> None:
        """The gradient is about to be computed afresh."""
        self._idle[:], self._best_violation[:], self._best_objective[:] = 0, np.inf, np.inf

    def judge(self, step: Step, change: Floats, noise: Floats, rounding: Rounding) -> None:
        """Weigh a round by each objective's ``change``, of which rounding could account for ``noise``."""
        which, exhausted = step.sets.which, step.exhausted
        violation, objective = self._status.violation[which], self._status.objective[which]
        best = self._best_objective[which] = np.minimum(self._best_objective[which], objective)
        gain, error = best - (objective + change), rounding.error(which)
        hopeless = rounding.swamps(which, self._tol)
        least = np.where(exhausted, np.where(hopeless, _WORTHWHILE, self._tol / 10), 1e-14)
        # Below the rounding error, steps can go round in a circle that seems to gain a little every time.
        self._rounds[which] += 1
        near = np.where((self._rounds[which] > _MANY_ROUNDS) & rounding.final, 1e3, 1)
        least = np.maximum(least, _LEAST_GAIN * (violation < near * error))
        violation_fell = (violation < 0.7 * self._best_violation[which]) & ~(hopeless & exhausted)
        progress = (gain > noise + least * np.abs(best)) | violation_fell
        self._best_violation[which] = np.minimum(self._best_violation[which], violation)
        slow = (violation > 1e3 * error) & ((gain > -noise) | ~exhausted) & ~hopeless
        weight = np.where(slow, np.where(exhausted, 1 / 2, 1 / 8), 1)
        self._idle[which] = (self._idle[which] + weight) * ~progress
        self._effort[
            which[exhausted & (gain > noise) & ~hopeless & (self._effort[which] < _MOST_EFFORT)]
        ] *= 2
        # A stall ends float32, and a set that exhausts SMO needs Newton steps, which need float64.
        stuck = ((step.steps == 0) & (violation > step.goal)) | (exhausted & (not rounding.final))
        self.give_up(which[stuck] if rounding.representable else which)
