"""Which variables of a long QP the kernel solver leaves aside, and when it looks at them again.

A kernel row costs as much as there are variables to update, and a support vector moves many times before it
settles. So only a few variables' gradients are kept up to date while it moves, and the others get the net
change later. A QP goes through these phases:

1. a random *sample*, solved roughly. Its model ranks all the variables without bias;
2. a *reserve* of the steepest under that model, which is likely to hold nearly every support vector;
3. within the reserve, one *active set* after another;
4. a check of all the variables, and for what that finds, active sets again.

On noisy data the violators are too many for active sets. Where the engine can, *sweeps* take their place
until few are left.

With an exponential kernel, no score changes by more than ``‖Δw‖``. After the last small corrections, that
bound proves most variables optimal without any kernel value.
"""

import numpy as np
from numpy.typing import ArrayLike

from widemargin._arrays import Flags, Floats, Indices
from widemargin.engines.base import DualState
from widemargin.engines.strategy import (
    FEWEST_COMING_SUPPORT_TO_SWEEP,
    FEWEST_CROSSINGS_TO_SWEEP,
    FEWEST_VARIABLES_TO_SWEEP,
    Strategy,
)

# Before its first round, a QP is assumed to end with this share of its variables as support vectors. If their
# rows would not fit a round's memory, it shrinks from the start.
_LIKELY_SUPPORT_SHARE = 1 / 40
# The sample is this share of a QP, so that solving it costs little beside the whole.
_SAMPLE_SHARE = 1 / 12
# A smaller sample's model would rank the other variables badly.
_LEAST_SAMPLE_SIZE = 2000
# A reserve has at least this share of the QP, in case the sample predicted too few support vectors.
_LEAST_RESERVE_SHARE = 1 / 32
# An active set holds enough violators for this many rounds, since choosing another updates the whole reserve.
_ROUNDS_PER_ACTIVE_SET = 4
# It also has room for this share of the support vectors that the sample says are yet to come.
_ACTIVE_SHARE_OF_COMING_SUPPORT = 0.7
# Shrinking that keeps more than this share of the variables saves too little to pay for unshrinking.
_MOST_SHARE_KEPT = 0.5
# Sweeps under a squared loss move each variable so often that keeping even this share pays.
_MOST_SHARE_KEPT_FOR_SWEEPS = 0.92
# They keep this share of the variables at a bound, once a sweep has changed the state of a third as many.
_SWEPT_SHARE_OF_BOUND = 0.38
# A sample or an active set is solved until its violation has fallen to this fraction. The variables outside
# it would undo any more.
_ACTIVE_VIOLATION_FRACTION = 1 / 4
# A reserve is solved to the end, unless it is likely to miss support vectors, which would undo the last
# digits. It then stops at this fraction of its violation.
_RESERVE_VIOLATION_FRACTION = 1 / 30


class Phase:
    """Which of a QP's variables are being updated. Plain integers, as in `Outcome`."""

    ALL = 0
    SAMPLE = 1
    RESERVE = 2
    ACTIVE = 3


class Shrinking:
    """A QP may be shrunk ``levels`` times over. A round should keep within ``room`` kernel values."""

    def __init__(
        self, state: DualState, strategy: Strategy, levels: int, sizes: Indices, sides: int, room: float
    ) -> None:
        self._state, self._strategy, self._levels, self._sides = state, strategy, levels, sides
        self._room, count = room, len(sizes)
        self._depth = np.zeros(count, dtype=np.int64)  # how many times over each QP is shrunk
        # By depth: the phase, about how many variables there are, the violation at which to unshrink, and
        # the violation at which it was last shrunk further.
        self._phase = np.full((levels + 1, count), Phase.ALL)
        self._sizes = np.tile(sizes, (levels + 1, 1))
        self._until, self._found = np.zeros((2, levels + 1, count))
        self._sample_share = np.zeros(count)  # until the sample's support vectors have been counted
        self._expected = np.zeros(count)  # support vectors: the sample's, scaled up
        self._long = np.zeros(count, dtype=bool)  # so long that it shrinks from its start, even if cached
        self._waiting = np.zeros(count, dtype=bool)  # for other QPs, to unshrink together with them
        self._screened = np.zeros(count, dtype=bool)  # what is set aside is screened optimal, until a move
        # Variables that have reached or left a bound since the last choice between a sweep and an active set.
        self._crossings = np.zeros(count)
        #: Whether each QP's next round is a sweep.
        self.sweeping = np.zeros(count, dtype=bool)

    def live(self, which: Indices) -> Indices:
        """About how many of each QP's variables are being updated."""
        return np.asarray(self._sizes[self._depth[which], which])

    def complete(self, which: Indices) -> Flags:
        """Whether a selection now finds the violation of all of each QP's variables."""
        return np.asarray((self._depth[which] == 0) | self._screened[which])

    def aim(self, which: Indices) -> Floats:
        """The violation at which each QP will be unshrunk, or zero if not before its goal."""
        return np.asarray(self._until[self._depth[which], which])

    def moved(self, which: Indices, crossings: Floats | float) -> None:
        self._screened[which] = False
        self._crossings[which] += crossings

    def ready(self, running: Indices) -> Indices:
        """The QPs that are not waiting. When all are, they unshrink together, and so share kernel rows."""
        if self._waiting[running].all():
            self._unshrink(running)
        return running[~self._waiting[running]]

    def review(self, which: Indices, violation: Floats, goal: Floats, halted: Flags) -> bool:
        """Screen or unshrink the QPs that have finished their phase, and say whether any had."""
        depth = self._depth[which]
        if not depth.any():
            return False
        at_goal = ~(violation > goal)
        due = ~self._screened[which] & (at_goal | (violation <= self._until[depth, which]))
        done = (depth > 0) & (halted | due)
        if not done.any():
            return False
        last = done & at_goal & ~halted & (depth == 1) & (self._phase[depth, which] != Phase.SAMPLE)
        if last.any():
            sizes = self._state.screen(which[last], goal[last])
            screened = which[last][sizes > 0]
            self._screened[screened], self._sizes[1, screened] = True, sizes[sizes > 0]
        leaving = done & (halted | ~self._screened[which])
        waits = leaving & ~halted & self._strategy.caches
        self._waiting[which[waits]] = True
        self._unshrink(which[leaving & ~waits])
        return True

    def shrink(
        self,
        which: Indices,
        going: Flags,
        violation: Floats,
        support: Indices,
        free: Indices,
        violators: Indices,
        only_sweeps: Flags,
    ) -> bool:
        """Shrink those of the ``going`` QPs for which it pays, and say whether there were any."""
        self.sweeping[:] = False
        if not self._levels:
            self._choose_sweeps(which[going], free[going])
            return False
        if self._strategy.caches:
            sizes = self._sizes[0, which]
            # This is decided at the start: without a sample, each active set would compute its rows again.
            self._long[which] |= (support == 0) & (_LIKELY_SUPPORT_SHARE * sizes**2 > self._room)
            outgrows_cache = (free + self._sides * violators) * sizes > self._state.room()
            going = going & (self._long[which] | outgrows_cache)
        if not going.any():
            return False
        shrunk = bool(only_sweeps.any()) and self._shrink_for_sweeps(which, going & only_sweeps, free)
        chosen = which[going], violation[going], support[going], free[going], violators[going]
        while self._shrink_once(*chosen):
            shrunk = True
        # Every variable of a sample starts as a violator, so one sweep does the work of several rounds.
        samples = which[going & (self._phase[self._depth[which], which] == Phase.SAMPLE)]
        self.sweeping[samples] = self._state.has_blocks
        return shrunk

    def _choose_sweeps(self, which: Indices, free: Indices) -> None:
        if self._state.has_blocks:
            noisy = self._crossings[which] > np.maximum(FEWEST_CROSSINGS_TO_SWEEP, free / 2)
            self.sweeping[which] |= noisy & (self.live(which) > FEWEST_VARIABLES_TO_SWEEP)
            self._crossings[which] = 0

    def _shrink_for_sweeps(self, which: Indices, going: Flags, free: Indices) -> bool:
        """Where every round is a sweep that moves most variables, it pays to set even a few aside."""
        live = self._sizes[0, which]
        steepest = _SWEPT_SHARE_OF_BOUND * (live - free)
        settled = (self._depth[which] == 0) & (3 * self._crossings[which] < steepest)
        if (chosen := going & settled & (steepest + free < _MOST_SHARE_KEPT_FOR_SWEEPS * live)).any():
            self._enter(which[chosen], Phase.ACTIVE, steepest[chosen], 0.0 * free[chosen], free[chosen], 0.0)
        return bool(chosen.any())

    def _shrink_once(
        self, which: Indices, violation: Floats, support: Indices, free: Indices, violators: Indices
    ) -> bool:
        strategy, depth, live = self._strategy, self._depth[which], self.live(which)
        may = (depth == 0) | ((self._phase[depth, which] == Phase.RESERVE) & (depth < self._levels))
        if not may.any():
            return False
        first, ranked = (depth == 0) & (support == 0), (depth == 0) & (self._sample_share[which] > 0)
        self._expected[which[ranked]] = support[ranked] / self._sample_share[which[ranked]]
        self._sample_share[which[ranked]] = 0
        # No round has run on these variables yet, so the sample's prediction decides whether to sweep.
        coming = (self._expected[which] - support)[ranked]
        self._crossings[which[ranked]] = np.where(coming > FEWEST_COMING_SUPPORT_TO_SWEEP, coming, 0)

        expected = self._expected[which]
        active = np.maximum(
            _ROUNDS_PER_ACTIVE_SET * self._sides * violators,
            _ACTIVE_SHARE_OF_COMING_SUPPORT * (expected - support),
        )
        # A QP that did not start from zero has had no sample, and so gets no reserve.
        active = np.maximum(active, (expected == 0) * _LEAST_RESERVE_SHARE * live)
        least, most = strategy.least_reserve_factor * expected, strategy.most_reserve_factor * expected
        reserve = np.maximum(np.minimum(np.maximum(live / 3, least), most), _LEAST_RESERVE_SHARE * live)
        # A reserve pays if its rows are cached, or if it holds active sets that are much smaller still.
        nests = (active + free < _MOST_SHARE_KEPT * reserve) & (self._levels > 1)
        reserves = ranked & (reserve + free < _MOST_SHARE_KEPT * live) & (nests | strategy.caches)
        phase = np.where(first, Phase.SAMPLE, np.where(reserves, Phase.RESERVE, Phase.ACTIVE))
        steepest = np.where(first, self._sides * violators, np.where(reserves, reserve, active))
        sample = first * np.maximum(_SAMPLE_SHARE * live, _LEAST_SAMPLE_SIZE)
        sizes = steepest + sample + free
        self._choose_sweeps(*(values[may & (phase == Phase.ACTIVE)] for values in (which, free)))
        chosen = may & (sizes < _MOST_SHARE_KEPT * live) & ~self.sweeping[which]
        if not chosen.any():
            return False

        # If unshrinking found a much smaller violation than it did last time, the next time is likely to
        # find none. The active set is then solved to the end.
        nearly = violation < self._found[depth, which] / 2
        until = np.maximum(~nearly * _ACTIVE_VIOLATION_FRACTION * violation, self._until[depth, which])
        misses = (free > strategy.few_free) | (reserve < most)
        if self._state.has_blocks:
            # A sweep fits all of a sample, which is done once its violation is back to where it began.
            until = np.where(first, violation, until)
        until = np.where(reserves, misses * _RESERVE_VIOLATION_FRACTION * violation, until)
        which, depth = which[chosen], depth[chosen]
        self._found[depth, which] = np.maximum(self._found[depth, which] * nearly[chosen], violation[chosen])
        self._sample_share[which] += (sample / live)[chosen]
        self._enter(which, phase[chosen], steepest[chosen], sample[chosen], free[chosen], until[chosen])
        return True

    def _enter(
        self,
        which: Indices,
        phase: ArrayLike,
        steepest: Floats,
        sample: Floats,
        free: Indices,
        until: ArrayLike,
    ) -> None:
        """Keep the free variables, so many of the steepest others, and a random sample."""
        self._state.shrink(which, (steepest // self._sides).astype(np.int64), sample.astype(np.int64))
        self._depth[which] += 1
        level = self._depth[which], which
        self._phase[level], self._sizes[level], self._until[level] = phase, steepest + sample + free, until
        self._screened[which] = False

    def unshrink_all(self) -> None:
        while self._depth.any():
            self._unshrink(np.flatnonzero(self._depth))

    def _unshrink(self, which: Indices) -> None:
        if len(which):
            self._state.unshrink(which)
            self._depth[which] -= 1
            self._waiting[which] = False
