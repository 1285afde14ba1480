"""Finds the rows that lie far from the span of a basis, among all the rows of a fit.

A row at a squared distance ``r`` from the span could move its own score by ``C r``, if it were in the basis.
That, in units of a typical score, is its *importance*.
"""

from dataclasses import dataclass

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.engines.base import Engine
from widemargin.engines.nystrom import Basis, Store
from widemargin.problems.budget import Budget
from widemargin.problems.labelled_losses import row_costs
from widemargin.problems.problem import Problem
from widemargin.solvers.primal.low_rank.basis import LEAST_PIVOT, extend_basis
from widemargin.solvers.primal.low_rank.rows import rows_for

# A row is outlying if it is this many times as important as the median row. A sample speaks for the others.
_OUTLYING_RATIO = 10.0
# A less important row is not worth a place that the sample wants.
_LEAST_OUTLYING = 0.01
# All the rows are screened against a third of the basis, which costs a ninth, or at least this many points.
_SCREENING_DIVISOR, _FEWEST_SCREENING_POINTS = 3, 100
# Screening is rough, so it passes this many rows for each that is wanted.
_SCREENED_PER_DRAWN = 4
# The median is estimated from this many rows.
_PROBED_ROWS = 64
# At this importance a row counts as spanned: even a hundred like it would move a score by only 0.01.
_NEGLIGIBLE = 1e-4
# If rounding may hide a row of this importance, a basis that has stopped short proves nothing.
_MOST_HIDDEN = 1e-2
# A draw that leaves this share of the importance has met rounding, or a kernel that is not positive.
_STAGNANT_SHARE = 0.9


@dataclass(frozen=True, eq=False)
class OutlyingRows:
    """``unit`` is the typical size of a score."""

    engine: Engine
    problem: Problem
    unit: float
    memory: float
    budget: Budget
    rng: np.random.Generator

    def draw(self, basis: Basis, sample: Indices, count: int) -> Indices:
        """Up to ``count`` rows that are far more important than most of the ``sample``."""
        # A distance costs the square of the basis, so all the rows meet only its first points.
        rough = basis.first(max(len(basis) // _SCREENING_DIVISOR, _FEWEST_SCREENING_POINTS))
        probed = np.setdiff1d(sample[:: len(sample) // _PROBED_ROWS + 1], basis.points)
        points = self.problem.rows
        for each, most in (rough, _SCREENED_PER_DRAWN * count), (basis, count):
            typical = np.median(self._importance(each, probed, 0.0)) if len(probed) else 0.0
            floor = max(_OUTLYING_RATIO * float(typical), _LEAST_OUTLYING)
            points = self._drawn(*self._beyond(each, points, floor), most)
        return points

    def completed(self, basis: Basis, size: int) -> Basis:
        """``basis``, followed by rows until it has ``size`` points or spans them all."""
        points, total = self.problem.rows, np.inf
        while len(basis) < size:
            points, importance = self._beyond(basis, points, _NEGLIGIBLE)  # a row that is spanned stays so
            if not 0 < importance.sum() < _STAGNANT_SHARE * total:
                break
            candidates, total = self._drawn(points, importance, size), importance.sum()
            largest = (self._costs(candidates) * self.engine.diagonal()[candidates]).max()
            # Their sum is best spanned by points of the largest groups of like rows.
            functions, least = (
                (candidates, np.ones((1, len(candidates)))),
                max(_NEGLIGIBLE / largest, LEAST_PIVOT),
            )
            basis = extend_basis(self.engine, basis, size, candidates, functions, self.memory, least)
        return basis

    def hidden_by_rounding(self, basis: Basis) -> bool:
        """Whether important rows may lie outside the span, though float64 cannot add them to the basis."""
        points, squares = self.problem.rows, self.engine.diagonal()[self.problem.rows]
        sizes = self._costs(points) * squares
        if sizes.max() * np.finfo(float).eps > _MOST_HIDDEN:
            return True
        doubtful = points[sizes * LEAST_PIVOT > _MOST_HIDDEN]
        return bool((self._importance(basis, doubtful, _MOST_HIDDEN) > _MOST_HIDDEN).any())

    def _beyond(self, basis: Basis, points: Indices, floor: float) -> tuple[Indices, Floats]:
        """The points whose importance is over ``floor``, and that importance."""
        importance = self._importance(basis, points, floor)
        return points[importance > floor], importance[importance > floor]

    def _drawn(self, points: Indices, importance: Floats, count: int) -> Indices:
        return np.sort(points[np.argsort(self.rng.exponential(size=len(points)) / importance)[:count]])

    def _costs(self, points: Indices) -> Floats:
        return row_costs(self.problem, points) / self.unit

    def _importance(self, basis: Basis, points: Indices, floor: float) -> Floats:
        """Where it is no more than ``floor``, it may be overstated up to that."""
        costs, lengths = self._costs(points), self.engine.lengths
        if costs.max(initial=0) * (1 if lengths is None else lengths.max() ** 2) <= floor:
            return np.zeros(len(points))
        rows = rows_for(self.engine, basis, points, self.memory, Store.NOTHING, self.budget)
        return np.asarray(costs * rows.distances(floor / costs.max()))
