"""What each round of the kernel solver works on: which programs, and how many of their variables."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from widemargin._arrays import Flags, Floats, Indices
from widemargin.engines.base import Engine, Ledger, Survey, WorkingSets
from widemargin.engines.programs import Programs, offsets_of
from widemargin.solvers.limits import Limits
from widemargin.solvers.shrinking import Shrinking

# A program this small is one working set.
WHOLE = 400
# Where kernel values are cheap, the inner solver computes just the rows that it uses, and can take more.
_WHOLE_CHEAP = 2500
# Programs go on together while their rows take no more values than this. Later ones then reuse the memory.
_WAVE = 40e6
# New variables for each side of a working set: at least these, and then a share of the support vectors. Where
# kernel values are dear, a small first intake wastes few rows on points that do not stay.
_LEAST_INTAKE = 64
_LEAST_CHEAP_INTAKE = 256
_INTAKE_SHARE = 1 / 2
_MOST_INTAKE = 1024
# Where values are dear, a new program shrinks if rows for this share of its variables would not fit a round.
_LIKELY_SUPPORT = 1 / 40


class Schedule:
    def __init__(self, programs: Programs, engine: Engine, limits: Limits, ledger: Ledger) -> None:
        self._programs, self._engine, self._limits, self._ledger = programs, engine, limits, ledger
        self._sizes, self._sides = programs.frame.sizes, 2 * max(programs.sums, 1)
        on_demand = engine.cheap and not engine.through_weights
        self.whole = self._sizes <= min(_WHOLE_CHEAP if on_demand else WHOLE, engine.most_variables)
        self.support, self._free, self._quota = np.zeros((3, len(self._sizes)), dtype=np.int64)
        # Whether several programs all want the same rows.
        self._shared = len(programs.frame.blocks.offsets) == 2 and len(self._sizes) > 1
        self._crawling, self._sampled = np.zeros((2, len(self._sizes)), dtype=bool)
        # For programs whose free variables overfill a working set: the steepest of the last.
        self._newest: dict[int, Indices] = {}
        self._all_whole = bool(self.whole.all())

    @cached_property
    def shrinking(self) -> Shrinking:
        return Shrinking(self._ledger, self._sizes, self._sides, self._engine.cheap)

    def complete(self, which: Indices) -> Flags | bool:
        """Whether the last survey speaks for all of each program's variables."""
        return self._all_whole or self.shrinking.complete(which)

    def record(self, sets: WorkingSets, before: Floats, after: Floats) -> None:
        arrivals = sets.total((after != 0).view(np.int8) - (before != 0).view(np.int8))
        self.support[sets.which] += arrivals.astype(np.int64)
        if not self._all_whole:
            self.shrinking.moved(sets.which)

    def take_whole(self, which: Indices) -> None:
        """These programs are badly conditioned, so what is solved in parts would be solved many times."""
        self.whole[which] |= self._sizes[which] <= self._engine.most_variables
        self._crawling[which] = True

    def survey(
        self,
        running: Indices,
        goal: Callable[[Indices], Floats],
        violation_of: Callable[[Survey], Floats],
        halted: Callable[[Indices], Flags],
    ) -> Survey:
        """Working sets for the next round. A program that is at its goal, or halted, has been widened."""
        if self._all_whole:
            return self._ledger.survey(running, self._sizes[running], self._sizes[running])
        while True:
            which, intake, free = self._admit(self.shrinking.ready(running))
            survey = self._ledger.survey(which, intake, free)
            violation, self._free[which] = violation_of(survey), survey.free
            if not self.shrinking.review(which, violation, goal(which), halted(which)):
                break
        if self._limits.shrinking and self._ledger.levels and not self._engine.through_weights:
            sizes = self._sizes[which]
            # Without a sample there is no reserve, and each active set would compute its rows again.
            self._sampled[which] |= (self.support[which] == 0) & (_LIKELY_SUPPORT * sizes**2 > self._room())
            cramped = (survey.free + self._sides * intake) * sizes > self._ledger.room()
            costly = self._engine.cheap | self._sampled[which] | cramped
            at = np.flatnonzero(costly & ~self.whole[which] & (violation > goal(which)) & ~halted(which))
            state = which[at], violation[at], self.support[which[at]], survey.free[at], intake[at]
            narrowed = False
            while len(at) and self.shrinking.narrow(*state):
                narrowed = True
            if narrowed:
                survey = self._ledger.survey(which, intake, free)
        return survey

    def steadied(self, sets: WorkingSets) -> WorkingSets:
        """With part of the free variables left out, a round would undo the last. Keeping half prevents it."""
        if self._all_whole:
            return sets
        quotas = self._engine.most_variables - sets.sizes
        full = (self._free[sets.which] >= 2 * self._quota[sets.which]) & ~self.whole[sets.which]
        if not full.any() and not self._newest:
            return sets
        parts, programs = np.split(sets.variables, sets.offsets[1:-1]), self._programs
        for k, program in enumerate(sets.which.tolist()):
            last = self._newest.pop(program, parts[k][:0])
            if full[k]:
                self._newest[program] = parts[k]
            beta = self._ledger.beta[last]
            free = last[(programs.lower[last] < beta) & (beta < programs.upper[last])]
            kept = np.setdiff1d(free, parts[k], assume_unique=True)
            if count := min(len(kept), max(quotas[k], 0)):
                parts[k] = np.sort(np.r_[parts[k], kept[np.arange(count) * len(kept) // count]])
        return WorkingSets(sets.which, offsets_of([len(part) for part in parts]), np.concatenate(parts))

    def _room(self) -> float:
        """The kernel values that a round should keep within."""
        return min(0.8 * self._ledger.room(), np.inf if self._limits.again or self._shared else _WAVE)

    def _need(self, which: Indices, intake: Indices) -> Floats:
        """The kernel values that a round reads, and that the next will want again."""
        return np.asarray((self._free[which] + self._sides * intake) * 1.0 * self.shrinking.live(which))

    def _admit(self, running: Indices) -> tuple[Indices, Indices, Indices]:
        """The programs whose rows fit the cache together, and their quotas of bound and free variables."""
        sizes, most = self._sizes[running], self._engine.most_variables
        least = np.clip(sizes // 16 * self._engine.cheap, _LEAST_INTAKE, _LEAST_CHEAP_INTAKE)
        least[self._crawling[running]] = _MOST_INTAKE
        wanted = np.maximum(self.support[running] * _INTAKE_SHARE, least)
        wanted = np.minimum(wanted, min(_MOST_INTAKE, most // 5))
        intake = np.maximum(wanted * 2 // self._sides, 1).astype(np.int64)
        free = np.full(len(running), most // self._sides) - intake
        if self._newest:
            free[np.isin(running, list(self._newest))] //= 2
        self._quota[running], whole = free, self.whole[running]
        intake[whole] = free[whole] = sizes[whole]
        count = len(running)
        if not self._engine.cheap and self._limits.seconds_left() > 0:
            count = max(1, int(np.searchsorted(np.cumsum(self._need(running, intake)), self._room())))
        return running[:count], intake[:count], free[:count]
