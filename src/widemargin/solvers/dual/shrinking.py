"""Which variables of a long QP the kernel solver leaves aside, and when it looks at them again.

A kernel row costs as much as there are variables to update, and a support vector moves many times before it
settles. So it does its moving among few variables, and the rest learn the net change. A QP goes through:

1. a random *sample*, solved roughly. Its model ranks all the variables without bias;
2. a *reserve* of the steepest under that model, which is likely to hold nearly every support vector;
3. within the reserve, one *active set* after another;
4. a check of all the variables, and for what that finds, active sets again.
"""

import numpy as np

from widemargin._arrays import Flags, Floats, Indices
from widemargin.engines.base import DualState

# The sample is this share of a QP, but no smaller than this.
_SAMPLE_SHARE, _LEAST_SAMPLE = 1 / 12, 2000
# Its support vectors, scaled up, estimate how many variables violate. The reserve has this many times that,
# but at least this share of the QP.
_RESERVE, _LEAST_RESERVE = 3.0, 1 / 32
# Where its rows are cached it has fewer, and fewer still to stay within a third of the QP.
_CACHED_RESERVE = 1.3, 2.2
# An active set keeps this many intakes on each side, or this share of the support vectors yet to come.
_ACTIVE_VIOLATORS, _ACTIVE_SHARE = 4, 0.7
# A shrinking must keep less than this share of the variables.
_MOST_KEPT = 0.5
# A sample or an active set is solved until its violation has fallen to this fraction.
_FRACTION = 1 / 4
# A reserve is solved to the end, unless it is likely to miss support vectors, which would undo the last
# digits: with more free variables than this, or if cached, once cut. It then stops at this fraction.
_FEW_FREE, _RESERVE_FRACTION = 200, 1 / 30


class Shrinking:
    def __init__(self, state: DualState, sizes: Indices, sides: int, recomputes: bool) -> None:
        self._state, self._sides, self._recomputes, count = state, sides, recomputes, len(sizes)
        self._levels = min(state.levels, 1 + recomputes)
        self._depth = np.zeros(count, dtype=np.int64)  # how many times over each QP is shrunk
        # By depth: about how many variables there are, the violation at which to widen, and the one from
        # which it was last shrunk.
        self._sizes = np.tile(sizes, (state.levels + 1, 1))
        self._until, self._found = np.zeros((2, state.levels + 1, count))
        self._sampled = np.zeros(count)  # the sample's share, until its support vectors have been counted
        self._expected = np.zeros(count)  # support vectors
        self._reserved, self._waiting = np.zeros((2, count), dtype=bool)
        self._proved = np.zeros(count, dtype=bool)  # that what is set aside rests, until the next move

    def live(self, which: Indices) -> Indices:
        return np.asarray(self._sizes[self._depth[which], which])

    def complete(self, which: Indices) -> Flags:
        """Whether a selection now speaks for all of each QP's variables."""
        return np.asarray((self._depth[which] == 0) | self._proved[which])

    def moved(self, which: Indices) -> None:
        self._proved[which] = False

    def ready(self, running: Indices) -> Indices:
        """The QPs that are not waiting. When all are, they widen together, and so share kernel rows."""
        if self._waiting[running].all():
            self._unshrink(running)
        return running[~self._waiting[running]]

    def review(self, which: Indices, violation: Floats, goal: Floats, halted: Flags) -> bool:
        """Look beyond the QPs that are done at their depth, and say whether any was."""
        depth = self._depth[which]
        if not depth.any():
            return False
        at_goal = ~(violation > goal)
        due = ~self._proved[which] & (at_goal | (violation <= self._until[depth, which]))
        done = (depth > 0) & (halted | due)
        last = done & at_goal & ~halted & (depth == 1) & (self._sampled[which] == 0)
        if last.any():
            sizes = self._state.screen(which[last], goal[last])
            proved = which[last][sizes > 0]
            self._proved[proved], self._sizes[1, proved] = True, sizes[sizes > 0]
        wide = done & (halted | ~self._proved[which])
        waits = wide & ~halted & (not self._recomputes)
        self._waiting[which[waits]] = True
        self._unshrink(which[wide & ~waits])
        return bool(done.any())

    def shrink(
        self, which: Indices, violation: Floats, support: Indices, free: Indices, violators: Indices
    ) -> bool:
        """Narrow those of the QPs for which it pays, and say whether there were any."""
        depth, live = self._depth[which], self.live(which)
        may = (depth == 0) | (self._reserved[which] & (depth < self._levels))
        if not may.any():
            return False
        first, ranked = (depth == 0) & (support == 0), (depth == 0) & (self._sampled[which] > 0)
        self._expected[which[ranked]] = support[ranked] / self._sampled[which[ranked]]
        self._sampled[which[ranked]] = 0

        expected = self._expected[which]
        active = np.maximum(_ACTIVE_VIOLATORS * self._sides * violators, _ACTIVE_SHARE * (expected - support))
        # A QP that did not start from zero has had no sample, and so gets no reserve.
        active = np.maximum(active, (expected == 0) * _LEAST_RESERVE * live)
        reserve = (
            _RESERVE * expected
            if self._recomputes
            else np.clip(live / 3, *np.outer(_CACHED_RESERVE, expected))
        )
        reserve = np.maximum(reserve, _LEAST_RESERVE * live)
        nests = (active + free < _MOST_KEPT * reserve) & (self._levels > 1)
        reserves = ranked & (reserve + free < _MOST_KEPT * live) & (nests | (not self._recomputes))
        steepest = np.where(first, self._sides * violators, np.where(reserves, reserve, active))
        sample = first * np.maximum(_SAMPLE_SHARE * live, _LEAST_SAMPLE)
        sizes = steepest + sample + free
        chosen = may & (sizes < _MOST_KEPT * live)
        if not chosen.any():
            return False

        # Once a unshrinking finds much less than the last, the next is likely to find nothing.
        nearly = violation < self._found[depth, which] / 2
        until = np.maximum(~nearly * _FRACTION * violation, self._until[depth, which])
        misses = free > _FEW_FREE if self._recomputes else reserve < _CACHED_RESERVE[1] * expected
        until = np.where(reserves, misses * _RESERVE_FRACTION * violation, until)
        which, depth = which[chosen], depth[chosen]
        quotas = (steepest[chosen] // self._sides).astype(np.int64), sample[chosen].astype(np.int64)
        self._state.shrink(which, *quotas)
        self._found[depth, which] = np.maximum(self._found[depth, which] * nearly[chosen], violation[chosen])
        self._sizes[depth + 1, which], self._until[depth + 1, which] = sizes[chosen], until[chosen]
        self._sampled[which] += (sample / live)[chosen]
        self._reserved[which] = reserves[chosen] | (depth > 0)
        self._depth[which] += 1
        self._proved[which] = False
        return True

    def unshrink_all(self) -> None:
        while self._depth.any():
            self._unshrink(np.flatnonzero(self._depth))

    def _unshrink(self, which: Indices) -> None:
        if len(which):
            self._state.unshrink(which)
            self._depth[which] -= 1
            self._waiting[which] = False
