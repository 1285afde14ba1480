"""Tells a QP that is slow from one that has stalled, and rations the effort spent on each."""

import numpy as np

from widemargin._arrays import Flags, Floats, Indices
from widemargin.solvers.dual.rounding import Rounding

# Rounds without progress before a QP counts as stalled. Well above the rounding error, a slow patch is
# likelier than a stall, and a round counts as a fraction.
_PATIENCE = 4
# Inner steps that a round may take for each variable. They double while they are used up to some gain.
_FIRST_EFFORT, _MOST_EFFORT = 64, 4096
# Where the tolerance cannot be reached, a round that uses them up must improve the objective by this share.
_WORTHWHILE = 0.1
# The same for any round whose violation is under the rounding error, or near float64's after so many rounds.
_LEAST_GAIN, _MANY_ROUNDS = 1e-8, 100


class Progress:
    def __init__(self, count: int, tol: float) -> None:
        self._tol = tol
        self.effort = np.full(count, _FIRST_EFFORT)
        self._idle, self._rounds = np.zeros((2, count))
        self._best_violation, self._best_objective = np.full((2, count), np.inf)

    def stalled(self, which: Indices) -> Flags:
        return self._idle[which] >= _PATIENCE

    def give_up(self, which: Indices | Flags) -> None:
        self._idle[which] = _PATIENCE

    def forget(self) -> None:
        """The gradient is about to be computed afresh."""
        self._idle[:], self._best_violation[:], self._best_objective[:] = 0, np.inf, np.inf

    def judge(
        self,
        which: Indices,
        violation: Floats,
        objectives: tuple[Floats, Floats],
        fake: Floats,
        spent: Flags,
        rounding: Rounding,
    ) -> None:
        """Weigh a round by the objectives before and after it, less the gain that rounding could ``fake``."""
        best = self._best_objective[which] = np.minimum(self._best_objective[which], objectives[0])
        gain, hopeless = best - objectives[1], rounding.swamps(which, self._tol)
        error = rounding.error(which)
        least = np.where(spent, np.where(hopeless, _WORTHWHILE, self._tol / 10), 1e-14)
        # Below the rounding error, steps can go round in a circle that seems to gain a little every time.
        self._rounds[which] += 1
        near = np.where((self._rounds[which] > _MANY_ROUNDS) & rounding.final, 1e3, 1)
        least = np.maximum(least, _LEAST_GAIN * (violation < near * error))
        calmer = (violation < 0.7 * self._best_violation[which]) & ~(hopeless & spent)
        progress = (gain > fake + least * np.abs(best)) | calmer
        self._best_violation[which] = np.minimum(self._best_violation[which], violation)
        slow = (violation > 1e3 * error) & ((gain > -fake) | ~spent) & ~hopeless
        self._idle[which] = (self._idle[which] + np.where(slow, np.where(spent, 1 / 2, 1 / 8), 1)) * ~progress
        self.effort[which[spent & (gain > fake) & ~hopeless & (self.effort[which] < _MOST_EFFORT)]] *= 2
