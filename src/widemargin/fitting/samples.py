"""Fits of growing random samples, which come first where a long fit has a time limit or a progress bar.

Their times foretell the whole fit's. The last one's model may stand in for a stopped fit's (`stand_ins`).
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.problems.budget import CERTIFICATE_SHARE, Budget
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Entries, Solution

# A smaller first sample says little of the time, or predicts worse than the classes' means do.
_ROWS_OF_FIRST_SAMPLE, _ROWS_PER_CLASS = 500, 5
# A fit of fewer rows than this ends soon enough by itself, if a kernel value takes up to 100 multiplications.
_FEWEST_ROWS_IF_CHEAP, _CHEAP_VALUE_COST = 16_000, 100
# Dearer values lower that number of rows, but not below this.
_FEWEST_ROWS_IF_DEAR = 4000
# The last sample should take this share of the time limit, which leaves most of it for the whole fit.
_TIME_SHARE_OF_LAST = 1 / 5
_MOST_TIME_SHARE_OF_ALL = 1 / 2
# Without a limit, a sample that takes this many seconds foretells enough.
_SECONDS_TO_FORETELL = 0.5
# A sample has at most this share of the rows if the whole fit looks like ending in time, as it is then
# wasted.
_MOST_ROW_SHARE, _MOST_ROW_SHARE_IF_LATE = 1 / 8, 1 / 2
# Each sample is larger than the last by a factor in this range. Less would teach nothing, and more is risky.
_LEAST_GROWTH, _MOST_GROWTH = 1.25, 3.0


@dataclass(frozen=True, eq=False)
class Sample:
    """The solution on some rows. ``others`` are the rest of the rows that have weight."""

    solution: Solution
    others: Indices

    @staticmethod
    def largest(
        problem: Problem, budget: Budget, solve: Callable[[Problem, Budget], Solution], value_cost: float = 1
    ) -> "Sample | None":
        """The last of the samples that there was time for. It tells `Budget.forecast` what they foretell.

        ``value_cost`` is the multiplications in a kernel value.
        """
        limited = budget.seconds < math.inf
        # A fit with folds needs no sample to stand in for it, since its first fold does that.
        if not (problem.folds is None if limited else budget.forecast):
            return None
        fewest = _FEWEST_ROWS_IF_CHEAP * math.sqrt(_CHEAP_VALUE_COST / max(value_cost, 1))
        if (size := len(problem.rows)) < np.clip(fewest, _FEWEST_ROWS_IF_DEAR, _FEWEST_ROWS_IF_CHEAP):
            return None
        aim = _TIME_SHARE_OF_LAST * budget.seconds_left() if limited else _SECONDS_TO_FORETELL
        seconds = budget.elapsed() + _MOST_TIME_SHARE_OF_ALL * budget.seconds_left()
        trial = replace(budget, seconds=seconds, certify=False, report=None, forecast=None)
        places, sample, support = random_places(problem), None, 0
        classes = len(problem.present) if problem.single_label else 1
        share = max(_ROWS_OF_FIRST_SAMPLE, _ROWS_PER_CLASS * classes) / size
        growth = _MOST_GROWTH * (share <= _MOST_ROW_SHARE_IF_LATE)
        while growth >= _LEAST_GROWTH and not trial.late():
            kept, started = places < share, time.perf_counter()
            solution = solve(replace(problem, weights=problem.weights * kept, folds=None), trial)
            if not solution.converged.all():
                break
            took = max(time.perf_counter() - started, 1e-6)
            sample = Sample(solution, np.flatnonzero(problem.row_weights * ~kept))
            power = 1.0
            if isinstance(solution.weights, Entries):  # with a kernel, time grows as rows × support vectors
                before, support = support, max(len(solution.weights.points), 1)
                power += np.clip(math.log(support / before, growth), 0, 1) if before else 1
            whole = took / share**power
            if budget.forecast:
                budget.forecast(min(whole, budget.seconds_left()))
            most = _MOST_ROW_SHARE if whole < budget.seconds_left() else _MOST_ROW_SHARE_IF_LATE
            growth = min((aim / took) ** (1 / power), _MOST_GROWTH, most / share)
            share *= growth
        return sample


def affordable(problem: Problem, budget: Budget, seconds_per_row: float) -> Problem:
    """The problem on as many rows as there is time for, for work that cannot be stopped midway."""
    seconds = max(budget.seconds_left(), 0) + CERTIFICATE_SHARE * budget.overtime()
    share = seconds / (seconds_per_row * len(problem.rows))
    return (
        problem
        if share >= 1
        else replace(problem, weights=problem.weights * (random_places(problem) < share))
    )


def random_places(problem: Problem) -> Floats:
    """The share of its class that comes before each row, in a random order. A row without weight is last."""
    rows = np.random.default_rng(0).permutation(problem.rows)
    classes = problem.strata[rows]
    order, sizes, places = classes.argsort(kind="stable"), np.bincount(classes), np.ones(len(problem.weights))
    ranks = np.arange(len(rows)) - (sizes.cumsum() - sizes).repeat(sizes)
    places[rows[order]] = ranks / sizes.repeat(sizes)
    return places
