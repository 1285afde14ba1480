"""Fits of growing random samples, which come first where a long fit has a time limit or a progress bar.

Their times foretell the whole fit's. The last one's model stands in for a stopped fit's if it predicts
better: midway, the coefficients can be far from any good model, though the dual objective only rises.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from widemargin._arrays import Floats, Indices, sparse
from widemargin.engines.base import Engine
from widemargin.engines.qps import Blocks, QPBatch, Segments, offsets_of
from widemargin.solvers.dual.status import Solution
from widemargin.solvers.limits import Limits, Outcome

# The first sample's variables in each QP. QPs of under eight times as many end soon enough by themselves.
_FIRST, _FEWEST = 2000, 16_000
# The last sample should take this share of the time limit, and all of them at most the second.
_TIME_SHARE, _MOST_TIME_SHARE = 1 / 5, 1 / 2
# Without a limit, a sample that takes this many seconds foretells enough.
_ENOUGH_SECONDS = 0.5
# The largest sample, where the whole fit looks like ending in time, and where it does not.
_MOST_SHARE, _MOST_SHARE_IF_LATE = 1 / 8, 1 / 2
_LEAST_GROWTH, _MOST_GROWTH = 1.25, 3.0
# Two models are compared on so many points, in about so many kernel values for each second of overtime.
_JUDGES, _VALUES_A_SECOND = (200, 4000), 5e7


@dataclass(frozen=True, eq=False)
class Sample:
    """A solution of the QPs on some of their ``variables``."""

    variables: Indices
    solution: Solution

    @staticmethod
    def largest(
        qps: QPBatch, limits: Limits, solve: Callable[[QPBatch, Limits], Solution]
    ) -> "Sample | None":
        """The last of the samples that there was time for. It tells `Limits.forecast` what they foretell."""
        size = qps.segments.sizes.mean()
        # With a fixed total, a sample's coefficients would not be feasible for the whole.
        if size < _FEWEST or qps.totals is not None or (limits.seconds == math.inf and not limits.forecast):
            return None
        aim = _ENOUGH_SECONDS if limits.seconds == math.inf else _TIME_SHARE * limits.seconds_left()
        seconds = limits.elapsed() + _MOST_TIME_SHARE * limits.seconds_left()
        trial = replace(limits, seconds=seconds, certify=False, report=None, forecast=None)
        sample, share, support = None, _FIRST / size, 0
        growth = _MOST_GROWTH
        while growth >= _LEAST_GROWTH and not trial.late():
            (part, variables), started = _part_of(qps, share), time.perf_counter()
            solution = solve(part, trial)
            if (solution.outcome != Outcome.CONVERGED).any():
                break
            sample, took = Sample(variables, solution), max(time.perf_counter() - started, 1e-6)
            # The time grows as rows × support vectors.
            before, support = support, max(int(np.count_nonzero(solution.beta)), 1)
            power = 1 + np.clip(math.log(support / before, growth), 0, 1) if before else 2
            whole = took / share**power
            if limits.forecast:
                limits.forecast(min(whole, limits.seconds_left()))
            most = _MOST_SHARE if whole < limits.seconds_left() else _MOST_SHARE_IF_LATE
            growth = min((aim / took) ** (1 / power), _MOST_GROWTH, most / share)
            share *= growth
        return sample

    def better_than(self, stopped: Solution, qps: QPBatch, engine: Engine, limits: Limits) -> Solution:
        """``stopped``, with this sample's model for each unfinished QP on which that has the smaller loss."""
        late = (stopped.outcome == Outcome.OUT_OF_TIME) | (stopped.outcome == Outcome.UNMEASURED)
        if not late.any():
            return stopped
        own, beta = self.solution, np.zeros_like(stopped.beta)
        beta[self.variables] = own.beta
        support = np.count_nonzero(beta) + np.count_nonzero(stopped.beta) + 1
        count = int(np.clip(_VALUES_A_SECOND * limits.overtime() / support, *_JUDGES))
        # Points of the sample would flatter its model.
        others = np.setdiff1d(qps.segments.blocks.points, qps.segments.points[self.variables])
        judges = np.sort(np.random.default_rng(1).choice(others, min(count, len(others)), replace=False))
        losses = [
            _loss(qps, engine, *model, judges)
            for model in ((beta, own.multipliers), (stopped.beta, stopped.multipliers))
        ]
        wins = late & ~(losses[1] <= losses[0])
        if not wins.any():
            return stopped
        return replace(
            stopped,
            beta=np.where(qps.segments.spread(wins), beta, stopped.beta),
            has_gradient=lambda: False,
            multipliers=np.where(wins[:, None], own.multipliers, stopped.multipliers),
            objective=np.where(wins, 0, stopped.objective),
            norm=np.where(wins, 0, stopped.norm),
            gap=np.where(wins, np.inf, stopped.gap),
            outcome=np.where(wins, np.int8(Outcome.UNMEASURED), stopped.outcome),
        )


def _part_of(qps: QPBatch, share: float) -> tuple[QPBatch, Indices]:
    """The QPs on a random share of each block's points, and which variables those have."""
    blocks, rng = qps.segments.blocks, np.random.default_rng(0)
    kept = np.zeros(blocks.points.max() + 1, dtype=bool)
    counts = np.ceil(share * np.diff(blocks.offsets)).astype(np.int64)
    for points, count in zip(np.split(blocks.points, blocks.offsets[1:-1]), counts, strict=True):
        kept[rng.choice(points, count, replace=False)] = True
    segments = Segments.of(
        Blocks(blocks.points[kept[blocks.points]], offsets_of(counts)), qps.segments.members
    )
    variables = np.flatnonzero(kept[qps.segments.points])
    return qps.at(segments, variables), variables


def _loss(qps: QPBatch, engine: Engine, beta: Floats, multipliers: Floats, judges: Indices) -> Floats:
    """Each QP's primal loss over the variables on the sorted points ``judges``."""
    segments, support = qps.segments, np.flatnonzero(beta)
    points, columns = np.unique(segments.points[support], return_inverse=True)
    scores = np.zeros((len(segments), len(judges)))
    if len(support):
        starts = support.searchsorted(segments.offsets)
        weights = sparse.csr_array((beta[support], columns, starts), (len(segments), len(points)))
        scores = engine.product(points, weights, judges)
    at = np.flatnonzero(np.isin(segments.points, judges))
    owner = segments.offsets.searchsorted(at, side="right") - 1
    residual = (
        qps.linear[at] - scores[owner, judges.searchsorted(segments.points[at])] - multipliers[owner, 0]
    )
    # The loss is the most that a coefficient within its bounds can gain from its residual.
    diagonal = np.zeros(len(at)) if qps.diagonal is None else qps.diagonal[at]
    best = np.nan_to_num(np.clip(residual / diagonal, qps.lower[at], qps.upper[at]), posinf=1, neginf=-1)
    return np.asarray(np.bincount(owner, best * (residual - diagonal * best / 2), len(segments)), np.float64)
