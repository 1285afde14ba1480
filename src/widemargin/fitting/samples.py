"""Fits of growing random samples, which come first where a long fit has a time limit or a progress bar.

Their times foretell the whole fit's. The last one's model stands in for a stopped fit's if it predicts
better: midway, the coefficients can be far from any good model, though the dual objective only rises.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from widemargin._arrays import Flags, Floats, Indices, sparse
from widemargin.engines.base import Engine
from widemargin.fitting.training import Training
from widemargin.problems.budget import Outcome
from widemargin.solvers.formulations.machines import Machines

_FIRST_ROWS = 500
# A fit of fewer rows ends soon enough by itself. That is the most while a kernel value takes up to 100
# multiplications, and then it falls.
_FEWEST_ROWS, _CHEAP_VALUE = (4000, 16_000), 100
# The last sample should take this share of the time limit, and all of them at most the second.
_TIME_SHARE, _MOST_TIME_SHARE = 1 / 5, 1 / 2
# Without a limit, a sample that takes this many seconds foretells enough.
_ENOUGH_SECONDS = 0.5
# The largest sample, where the whole fit looks like ending in time, and where it does not.
_MOST_SHARE, _MOST_SHARE_IF_LATE = 1 / 8, 1 / 2
_LEAST_GROWTH, _MOST_GROWTH = 1.25, 3.0
# Two models are compared on so many rows, in about so many kernel values for each second of overtime.
_TEST_ROWS, _VALUES_A_SECOND = (200, 4000), 5e7
# With more functions than this, too few of those rows would bear on each.
_MOST_COMPARED = 500

#: Each problem's loss, from some rows and each function's scores on them.
Losses = Callable[[Indices, Floats], Floats]


@dataclass(frozen=True, eq=False)
class Sample:
    """The ``machines`` of some rows. ``others`` are the rest of the rows that have weight."""

    machines: Machines
    others: Indices

    @staticmethod
    def largest(
        training: Training,
        weights: Floats,
        solve: Callable[[Training, Floats], Machines],
        labels: Indices | None = None,
    ) -> "Sample | None":
        """The last of the samples that there was time for. It tells `Budget.forecast` what they foretell.

        ``solve`` gets weights that are zero outside a sample. Each of the ``labels`` keeps its share.
        """
        budget = training.budget
        if budget.seconds == math.inf and not budget.forecast:
            return None
        fewest = _FEWEST_ROWS[1] * math.sqrt(_CHEAP_VALUE / max(training.engine.costs.compute, 1))
        if (size := np.count_nonzero(weights)) < np.clip(fewest, *_FEWEST_ROWS):
            return None
        aim = _ENOUGH_SECONDS if budget.seconds == math.inf else _TIME_SHARE * budget.seconds_left()
        seconds = budget.elapsed() + _MOST_TIME_SHARE * budget.seconds_left()
        trial = replace(budget, seconds=seconds, certify=False, report=None, forecast=None)
        places, sample, support = _random_places(weights, labels), None, 0
        share, growth = _FIRST_ROWS / size, _MOST_GROWTH
        while growth >= _LEAST_GROWTH and not trial.late():
            kept, started = places < share, time.perf_counter()
            machines = solve(replace(training, budget=trial), weights * kept)
            if (machines.outcome != Outcome.CONVERGED).any():
                break
            took = max(time.perf_counter() - started, 1e-6)
            sample = Sample(machines, np.flatnonzero(weights * ~kept))
            # The time grows as rows × support vectors.
            before, support = support, max(len(machines.points), 1)
            power = 1 + np.clip(math.log(support / before, growth), 0, 1) if before else 2
            whole = took / share**power
            if budget.forecast:
                budget.forecast(min(whole, budget.seconds_left()))
            most = _MOST_SHARE if whole < budget.seconds_left() else _MOST_SHARE_IF_LATE
            growth = min((aim / took) ** (1 / power), _MOST_GROWTH, most / share)
            share *= growth
        return sample

    def stand_in(self, stopped: Machines, training: Training, losses: Losses | None) -> Machines:
        """``stopped``, with this sample's model for each unfinished problem on which its loss is no greater.

        Without ``losses``, that is each unfinished problem.
        """
        wins = (stopped.outcome == Outcome.OUT_OF_TIME) | (stopped.outcome == Outcome.UNMEASURED)
        if wins.any() and losses and len(stopped.intercepts) <= _MOST_COMPARED:
            values = len(self.machines.points) + len(stopped.points) + 1
            count = int(np.clip(_VALUES_A_SECOND * training.budget.overtime() / values, *_TEST_ROWS))
            rows = np.sort(np.random.default_rng(1).permutation(self.others)[:count])
            own, other = (
                losses(rows, _scores(each, training.engine, rows)) for each in (self.machines, stopped)
            )
            wins &= ~(other < own)
        return _with_unmeasured(stopped, self.machines, wins) if wins.any() else stopped


def _random_places(weights: Floats, labels: Indices | None) -> Floats:
    """The share of its class that comes before each row, in a random order. A row without weight is last."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(weights))
    classes = np.zeros(len(rows), dtype=np.int64) if labels is None else labels[rows]
    order, sizes, places = classes.argsort(kind="stable"), np.bincount(classes), np.ones(len(weights))
    places[rows[order]] = (np.arange(len(rows)) - (sizes.cumsum() - sizes).repeat(sizes)) / sizes.repeat(
        sizes
    )
    return places


def _scores(machines: Machines, engine: Engine, rows: Indices) -> Floats:
    """A row for each function."""
    scores = np.tile(machines.intercepts[:, None], len(rows))
    if not len(machines.points):
        return scores
    points, columns = np.unique(machines.points, return_inverse=True)
    table = sparse.csr_array(
        (machines.coefficients, (machines.functions, columns)), (len(scores), len(points))
    )
    return scores + engine.product(points, table, rows)


def _with_unmeasured(machines: Machines, others: Machines, problems: Flags) -> Machines:
    """``machines``, with the functions of ``others`` for some problems, which then have no certificate."""
    functions = np.broadcast_to(problems, machines.intercepts.shape)
    kept, taken = ~functions[machines.functions], functions[others.functions]
    owners = np.r_[machines.functions[kept], others.functions[taken]]
    order = owners.argsort(kind="stable")
    merged = replace(
        machines,
        functions=owners[order],
        points=np.r_[machines.points[kept], others.points[taken]][order],
        coefficients=np.r_[machines.coefficients[kept], others.coefficients[taken]][order],
        intercepts=np.where(functions, others.intercepts, machines.intercepts),
        norm=np.where(problems, 0, machines.norm),
        outcome=np.where(problems, np.int8(Outcome.UNMEASURED), machines.outcome),
    )
    return merged.with_bounds(machines.primal, machines.dual)
