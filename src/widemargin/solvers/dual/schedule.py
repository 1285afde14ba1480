"""What each round of the kernel solver works on: which QPs, how many of their variables, and how exactly."""

import time
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from widemargin._arrays import Flags, Floats, Indices
from widemargin.engines.base import DualState, Method, Selection, WorkingSets
from widemargin.engines.qps import offsets_of
from widemargin.engines.strategy import (
    BLOCK_VIOLATORS_PER_FREE_VARIABLE,
    CRAWLING_STEPS_PER_VARIABLE,
    FEWEST_FREE_FOR_BLOCKS,
    FEWEST_FREE_FOR_ONLY_SWEEPS,
    FEWEST_VARIABLES_FOR_BLOCKS,
    LEAST_SWEEP_SHARE_OF_GOAL,
    LIKELY_SWEEP_GAIN_RATIO,
    MOST_SWEEP_FRACTION,
    MOST_VALUES_PER_WAVE,
    MOST_WHOLE_SIZE_BEFORE_BLOCKS,
    SLOW_SWEEP_GAIN_RATIO,
    SWEEP_FRACTION_PER_GAIN_RATIO,
    factor_pays,
)
from widemargin.problems.budget import GAP_FACTOR
from widemargin.solvers.dual.problem import DualProblem
from widemargin.solvers.dual.scout import Scout
from widemargin.solvers.dual.shrinking import Shrinking
from widemargin.solvers.dual.status import Status
from widemargin.solvers.dual.stopping import StoppingRule
from widemargin.solvers.dual.tiny import is_tiny, polished


@dataclass(frozen=True, eq=False)
class Methods:
    """The inner solver of each working set."""

    chosen: Indices  # a `Method`, but never the factor
    #: The tolerance to which a factor is tried first, or NaN where that would not pay.
    by_factor: Floats

    @property
    def blocks(self) -> Flags:
        return np.asarray(self.chosen != Method.GRAM.value)

    def solve(
        self, state: DualState, sets: WorkingSets, tolerance: Floats, steps: Indices, seconds: float
    ) -> tuple[Floats, Indices]:
        """As `DualState.solve`."""
        if not self.chosen.any():
            return state.solve(sets, tolerance, steps, seconds)
        beta, taken = np.empty(len(sets.variables)), np.zeros_like(steps)
        deadline = time.perf_counter() + seconds
        for method in Method.FACTOR, *map(Method, sorted(set(self.chosen.tolist()), reverse=True)):
            factor = method == Method.FACTOR
            chosen = ~np.isnan(self.by_factor) if factor else (self.chosen == method.value) & (taken == 0)
            if not chosen.any():
                continue
            solve = state.solve if method == Method.GRAM else partial(state.solve_by_blocks, method=method)
            wanted, seconds = self.by_factor if factor else tolerance, deadline - time.perf_counter()
            beta[chosen.repeat(sets.sizes)], taken[chosen] = solve(
                sets.of(chosen), wanted[chosen], steps[chosen], seconds
            )
        return beta, taken


class Schedule:
    def __init__(self, problem: DualProblem, status: Status, state: DualState, rule: StoppingRule) -> None:
        self._problem, self._status, self._state, self._rule = problem, status, state, rule
        self._strategy, self._most = problem.engine.strategy, problem.engine.most_variables
        budget = self._budget = problem.budget
        segments = problem.qps.segments
        self._sizes, self._sides = segments.sizes, 2 * max(problem.qps.sums, 1)
        twins = (segments.members[:, 1:] == segments.members[:, :1]).any()
        largest = MOST_WHOLE_SIZE_BEFORE_BLOCKS if state.has_blocks and not twins else self._strategy.whole
        self._small = self._sizes <= min(max(largest, state.most_whole(budget.again)), self._most)
        #: Whether each QP is one working set.
        self.whole = self._small.copy()
        self._all_whole = bool(self.whole.all())
        if budget.certify:
            state.aim_at_gap(GAP_FACTOR * budget.tol)
        # The free variables in each QP's last working set, and how many each side could have had.
        self._free, self._quota = np.zeros((2, len(segments)), dtype=np.int64)
        self._admitted = self._sizes.copy()  # about how many variables that set could have had in all
        self._crawling = np.zeros(len(segments), dtype=bool)
        # For `_only_sweeps`: each QP's last gain, and a running mean of a sweep's gain over the one before.
        self._gain = np.full(len(segments), np.inf)
        self._gain_ratio = np.full(len(segments), LIKELY_SWEEP_GAIN_RATIO)
        # For QPs whose free variables overfill a working set: the last selection.
        self._last: dict[int, Indices] = {}
        # A round should read no more kernel values than `_room`. QPs can take turns with a smaller share of
        # the cache, unless later QPs will need the same rows.
        self._reused = budget.again or (len(segments.blocks.offsets) == 2 and len(segments) > 1)
        self._room = min(0.8 * state.room(), np.inf if self._reused else MOST_VALUES_PER_WAVE)

    @cached_property
    def _scout(self) -> Scout:
        return Scout(self._sizes)

    @cached_property
    def shrinking(self) -> Shrinking:
        levels = min(self._state.levels, self._strategy.levels) if self._budget.shrinking else 0
        return Shrinking(self._state, self._strategy, levels, self._sizes, self._sides, self._room)

    def complete(self, which: Indices) -> Flags | bool:
        """Whether the last selection's violation is that of all of each QP's variables."""
        return self._all_whole or self.shrinking.complete(which)

    def select(self, running: Indices) -> Selection:
        """Working sets for the next round. A QP that is at its goal, or halted, has been unshrunk."""
        if self._all_whole:
            return self._state.select(running, self._sizes[running], self._sizes[running])
        while True:
            which, violators, free = self._admit(self._scout.ready(self.shrinking.ready(running)))
            selection = self._state.select(which, violators, free)
            violation, self._free[which] = self._problem.violation(selection), selection.free
            goal, halted = self._rule.goal(which), self._rule.halted(which)
            if not self.shrinking.review(which, violation, goal, halted):
                break
        going = ~self.whole[which] & (violation > goal) & ~halted
        only_sweeps = self._only_sweeps(which)
        counts = self._status.support[which], selection.free, violators, only_sweeps
        shrunk = self.shrinking.shrink(which, going, violation, *counts)
        if (sweeping := self.shrinking.sweeping[which] | (going & only_sweeps)).any():
            violators[sweeping] = free[sweeping] = self._sizes[which[sweeping]]
        elif not shrunk:
            return selection
        return self._state.select(which, violators, free)

    def methods(self, sets: WorkingSets, goal: Floats) -> Methods:
        """The inner solver for each of the sets that were last selected, whose QPs must reach ``goal``."""
        which, status = sets.which, self._status
        if self._all_whole or not self._state.has_blocks:
            return Methods(np.zeros_like(which), goal)
        sweep = self.shrinking.sweeping[which] | self._only_sweeps(which)
        many_free = self._free[which] >= FEWEST_FREE_FOR_BLOCKS
        # Near an optimum at w = 0 the steps are rationed (stopping.py), and plain SMO's each gain more.
        many_free &= status.most_steps[which] == self._budget.steps
        large = ((sets.sizes >= FEWEST_VARIABLES_FOR_BLOCKS) & many_free) | (sets.sizes > self._most)
        blocks = large & ~self._small[which] & ~sweep
        chosen = sweep * Method.SWEEP.value + blocks * Method.BLOCKS.value
        if not blocks.any():
            return Methods(chosen, np.full(len(which), np.nan))
        # Each digit that is still to go will take at least as many steps as the last round did.
        goal = np.maximum(goal, self.shrinking.aim(which))
        to_go = np.log10(status.violation[which] / goal) * status.last_steps[which]
        factor = blocks & factor_pays(self._free[which], to_go)
        return Methods(chosen, np.where(factor, goal / 2, np.nan))

    def _only_sweeps(self, which: Indices) -> Flags:
        """Whether each QP has a squared loss, and so many free variables that sweeps beat blocks."""
        if not self._state.has_blocks or self._problem.qps.diagonal is None:
            return np.zeros(len(which), dtype=bool)
        quick = self._gain_ratio[which] <= SLOW_SWEEP_GAIN_RATIO
        return np.asarray((self._free[which] >= FEWEST_FREE_FOR_ONLY_SWEEPS) & quick)

    def overlapped(self, sets: WorkingSets) -> WorkingSets:
        """Where a set cannot hold all free variables, add the last set's, or each round would undo one."""
        if self._all_whole or self._problem.overlaps_sets or self._state.has_blocks:
            return sets
        full = (self._free[sets.which] >= 2 * self._quota[sets.which]) & ~self.whole[sets.which]
        if not full.any() and not self._last:
            return sets
        parts, qps = np.split(sets.variables, sets.offsets[1:-1]), self._problem.qps
        for k, qp in enumerate(sets.which.tolist()):
            last = self._last.pop(qp, parts[k][:0])
            if full[k]:
                self._last[qp] = parts[k]
            beta = self._state.beta[last]
            free = last[(qps.lower[last] < beta) & (beta < qps.upper[last])]
            kept = np.setdiff1d(free, parts[k], assume_unique=True)
            if count := min(len(kept), max(self._most - len(parts[k]), 0)):
                parts[k] = np.sort(np.r_[parts[k], kept[np.arange(count) * len(kept) // count]])
        return WorkingSets(sets.which, offsets_of([len(part) for part in parts]), np.concatenate(parts))

    def inner_tolerance(self, which: Indices, goal: Floats, whole_goal: Floats) -> Floats:
        """The violation to which each working set is solved: ``whole_goal`` if it is the whole of its QP."""
        status, violation, tolerance = self._status, self._status.violation[which], whole_goal
        if not (whole := self.whole[which]).all():
            fraction = self._strategy.inner_fraction(status.steps[which], status.support[which])
            least = goal * self._budget.inner_share
            if self._problem.qps.diagonal is not None:
                swept = self._only_sweeps(which) | self.shrinking.sweeping[which]
                fraction[swept] = SWEEP_FRACTION_PER_GAIN_RATIO * self._gain_ratio[which[swept]]
                fraction[swept] = np.minimum(fraction[swept], MOST_SWEEP_FRACTION)
                least[swept] = np.maximum(least, LEAST_SWEEP_SHARE_OF_GOAL * goal)[swept]
            tolerance = np.where(whole, whole_goal, np.maximum(violation * fraction, least))
        return polished(tolerance, violation) if is_tiny(self._problem.qps, self._budget) else tolerance

    def record(self, sets: WorkingSets, before: Floats, after: Floats, gain: Floats) -> None:
        """Note the variables that a round moved, and how far each objective fell."""
        arrivals = sets.total((after != 0).view(np.int8) - (before != 0).view(np.int8))
        self._status.support[sets.which] += arrivals.astype(np.int64)
        if not self._all_whole:
            sizes = self._sizes[sets.which]
            self.shrinking.moved(sets.which, self._crossings(sets, before, after))
            if (swept := self._only_sweeps(sets.which)).any():
                which = sets.which[swept]
                ratio = np.fmin(np.abs(gain[swept] / self._gain[which]), 1)
                self._gain_ratio[which] = (self._gain_ratio[which] + ratio) / 2
            # A round of a few variables says nothing of how fast sweeps converge.
            self._gain[sets.which] = np.where(swept | self.shrinking.sweeping[sets.which], gain, np.inf)
            # A crawling QP is badly conditioned, so what is solved in parts would be solved many times.
            crawling = sets.which[self._status.steps[sets.which] > CRAWLING_STEPS_PER_VARIABLE * sizes]
            if len(crawling):
                self._crawling[crawling] = True
                self.whole[crawling] |= self._sizes[crawling] <= self._most
            # Rows that serve other QPs too are worth their cost.
            if self._strategy.whole_if_noisy and not self._reused:
                noisy = self._strategy.becomes_whole(sizes, arrivals / self._admitted[sets.which])
                self.whole |= self._scout.whole(
                    sets.which, noisy & (sizes <= self._most), self._status.support
                )

    def _crossings(self, sets: WorkingSets, before: Floats, after: Floats) -> Floats | float:
        """How many variables of each set reached or left a bound. Only the choice of sweeps needs that."""
        if not self._state.has_blocks:
            return 0.0
        lower, upper = self._problem.qps.lower[sets.variables], self._problem.qps.upper[sets.variables]
        return sets.total((np.minimum(before, after) == lower) | (np.maximum(before, after) == upper))

    def _admit(self, running: Indices) -> tuple[Indices, Indices, Indices]:
        """The QPs whose rows fit the cache together, and their quotas of bound and free variables."""
        sizes, support, whole = self._sizes[running], self._status.support[running], self.whole[running]
        wanted = self._strategy.violators(sizes, support, self._crawling[running], self._most)
        if self._state.has_blocks:
            wanted = np.maximum(wanted, self._free[running] * BLOCK_VIOLATORS_PER_FREE_VARIABLE)
        violators = np.maximum(wanted * 2 // self._sides, 1).astype(np.int64)
        free = sizes - 1 if self._state.has_blocks else self._most // self._sides - violators
        if self._last:
            free[np.isin(running, list(self._last))] //= 2
        self._quota[running] = free
        violators[whole] = free[whole] = sizes[whole]
        self._admitted[running], count = self._free[running] + self._sides * violators, len(running)
        if self._strategy.caches and self._budget.seconds_left() > 0:
            # The kernel values that each QP's round reads, and that its next round will want again.
            needs = self._admitted[running] * 1.0 * self.shrinking.live(running)
            count = max(1, int(np.searchsorted(np.cumsum(needs), self._room)))
        return running[:count], violators[:count], free[:count]
