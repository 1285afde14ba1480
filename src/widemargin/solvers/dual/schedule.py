"""What each round of the kernel solver works on: which QPs, and how many of their variables."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from widemargin._arrays import Flags, Floats, Indices
from widemargin.engines.base import DualState, Engine, Selection, WorkingSets
from widemargin.engines.qps import QPBatch, offsets_of
from widemargin.solvers.dual.limits import Limits
from widemargin.solvers.dual.shrinking import Shrinking

# A QP this small is one working set.
WHOLE = 400
# Where kernel values are cheap, the inner solver computes just the rows that it uses, and can take more.
_WHOLE_RECOMPUTES = 2500
# QPs go on together while their rows take no more values than this. Later ones then reuse the memory.
_WAVE = 40e6
# New variables for each side of a working set: at least these, and then a share of the support vectors. Where
# kernel values are cached, a small first intake wastes few rows on points that do not stay.
_LEAST_VIOLATORS = 64
_LEAST_RECOMPUTES_VIOLATORS = 256
_VIOLATORS_SHARE = 1 / 2
_MOST_VIOLATORS = 1024
# Where values are cached, a new QP shrinks if rows for this share of its variables would not fit a round.
_LIKELY_SUPPORT = 1 / 40


class Schedule:
    def __init__(self, qps: QPBatch, engine: Engine, limits: Limits, state: DualState) -> None:
        self._qps, self._engine, self._limits, self._state = qps, engine, limits, state
        self._sizes, self._sides = qps.segments.sizes, 2 * max(qps.sums, 1)
        on_demand = not engine.strategy.caches and not engine.through_weights
        self.whole = self._sizes <= min(_WHOLE_RECOMPUTES if on_demand else WHOLE, engine.most_variables)
        self.support, self._free, self._quota = np.zeros((3, len(self._sizes)), dtype=np.int64)
        # Whether several QPs all want the same rows.
        self._shared = len(qps.segments.blocks.offsets) == 2 and len(self._sizes) > 1
        self._crawling, self._sampled = np.zeros((2, len(self._sizes)), dtype=bool)
        # For QPs whose free variables overfill a working set: the steepest of the last.
        self._newest: dict[int, Indices] = {}
        self._all_whole = bool(self.whole.all())

    @cached_property
    def shrinking(self) -> Shrinking:
        return Shrinking(self._state, self._sizes, self._sides, (not self._engine.strategy.caches))

    def complete(self, which: Indices) -> Flags | bool:
        """Whether the last selection speaks for all of each QP's variables."""
        return self._all_whole or self.shrinking.complete(which)

    def record(self, sets: WorkingSets, before: Floats, after: Floats) -> None:
        arrivals = sets.total((after != 0).view(np.int8) - (before != 0).view(np.int8))
        self.support[sets.which] += arrivals.astype(np.int64)
        if not self._all_whole:
            self.shrinking.moved(sets.which)

    def take_whole(self, which: Indices) -> None:
        """These QPs are badly conditioned, so what is solved in parts would be solved many times."""
        self.whole[which] |= self._sizes[which] <= self._engine.most_variables
        self._crawling[which] = True

    def select(
        self,
        running: Indices,
        goal: Callable[[Indices], Floats],
        violation_of: Callable[[Selection], Floats],
        halted: Callable[[Indices], Flags],
    ) -> Selection:
        """Working sets for the next round. A QP that is at its goal, or halted, has been unshrunk."""
        if self._all_whole:
            return self._state.select(running, self._sizes[running], self._sizes[running])
        while True:
            which, violators, free = self._admit(self.shrinking.ready(running))
            selection = self._state.select(which, violators, free)
            violation, self._free[which] = violation_of(selection), selection.free
            if not self.shrinking.review(which, violation, goal(which), halted(which)):
                break
        if self._limits.shrinking and self._state.levels and not self._engine.through_weights:
            sizes = self._sizes[which]
            # Without a sample there is no reserve, and each active set would compute its rows again.
            self._sampled[which] |= (self.support[which] == 0) & (_LIKELY_SUPPORT * sizes**2 > self._room())
            cramped = (selection.free + self._sides * violators) * sizes > self._state.room()
            costly = (not self._engine.strategy.caches) | self._sampled[which] | cramped
            at = np.flatnonzero(costly & ~self.whole[which] & (violation > goal(which)) & ~halted(which))
            standing = which[at], violation[at], self.support[which[at]], selection.free[at], violators[at]
            shrunk = False
            while len(at) and self.shrinking.shrink(*standing):
                shrunk = True
            if shrunk:
                selection = self._state.select(which, violators, free)
        return selection

    def steadied(self, sets: WorkingSets) -> WorkingSets:
        """With part of the free variables left out, a round would undo the last. Keeping half prevents it."""
        if self._all_whole:
            return sets
        quotas = self._engine.most_variables - sets.sizes
        full = (self._free[sets.which] >= 2 * self._quota[sets.which]) & ~self.whole[sets.which]
        if not full.any() and not self._newest:
            return sets
        parts, qps = np.split(sets.variables, sets.offsets[1:-1]), self._qps
        for k, qp in enumerate(sets.which.tolist()):
            last = self._newest.pop(qp, parts[k][:0])
            if full[k]:
                self._newest[qp] = parts[k]
            beta = self._state.beta[last]
            free = last[(qps.lower[last] < beta) & (beta < qps.upper[last])]
            kept = np.setdiff1d(free, parts[k], assume_unique=True)
            if count := min(len(kept), max(quotas[k], 0)):
                parts[k] = np.sort(np.r_[parts[k], kept[np.arange(count) * len(kept) // count]])
        return WorkingSets(sets.which, offsets_of([len(part) for part in parts]), np.concatenate(parts))

    def _room(self) -> float:
        """The kernel values that a round should keep within."""
        return min(0.8 * self._state.room(), np.inf if self._limits.again or self._shared else _WAVE)

    def _need(self, which: Indices, violators: Indices) -> Floats:
        """The kernel values that a round reads, and that the next will want again."""
        return np.asarray((self._free[which] + self._sides * violators) * 1.0 * self.shrinking.live(which))

    def _admit(self, running: Indices) -> tuple[Indices, Indices, Indices]:
        """The QPs whose rows fit the cache together, and their quotas of bound and free variables."""
        sizes, most = self._sizes[running], self._engine.most_variables
        least = np.clip(
            sizes // 16 * (not self._engine.strategy.caches), _LEAST_VIOLATORS, _LEAST_RECOMPUTES_VIOLATORS
        )
        least[self._crawling[running]] = _MOST_VIOLATORS
        wanted = np.maximum(self.support[running] * _VIOLATORS_SHARE, least)
        wanted = np.minimum(wanted, min(_MOST_VIOLATORS, most // 5))
        violators = np.maximum(wanted * 2 // self._sides, 1).astype(np.int64)
        free = np.full(len(running), most // self._sides) - violators
        if self._newest:
            free[np.isin(running, list(self._newest))] //= 2
        self._quota[running], whole = free, self.whole[running]
        violators[whole] = free[whole] = sizes[whole]
        count = len(running)
        if self._engine.strategy.caches and self._limits.seconds_left() > 0:
            count = max(1, int(np.searchsorted(np.cumsum(self._need(running, violators)), self._room())))
        return running[:count], violators[:count], free[:count]
