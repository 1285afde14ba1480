"""The two-class problems, as quadratic programs in ``β``, where ``w = Σ β_i φ(x_i)``.

Each takes labels ``y = ±1`` and weights, one a variable. A weight of zero holds its variable at zero.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from widemargin._arrays import Flags, Floats, Indices
from widemargin.engines.qps import QPBatch, Segments
from widemargin.problems.budget import Outcome
from widemargin.problems.losses import hinge
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Entries, Solution
from widemargin.solvers.dual.status import DualPoint


def solution_of(
    segments: Segments, point: DualPoint, intercepts: Floats, scale: Floats | None = None
) -> Solution:
    """The functions of a batch, each times its ``scale``. The bounds are those of the QPs."""
    variables = (point.beta != 0).nonzero()[0]
    starts = variables.searchsorted(segments.offsets)
    functions = np.arange(len(segments)).repeat(starts[1:] - starts[:-1])
    values, norm = point.beta[variables], point.norm
    if scale is not None:
        values, intercepts, norm = values * scale[functions], intercepts * scale, norm * scale * scale
    weights, dual = Entries(functions, segments.points[variables], values), 0.0 - point.objective
    # An unmeasured QP has an infinite gap, and an objective that bounds nothing.
    bounds = point.gap + dual, np.where(point.outcome == Outcome.UNMEASURED, -np.inf, dual)
    return Solution(weights, intercepts, norm, *bounds, point.outcome, point.steps, point.history)


class Margin(ABC):
    @abstractmethod
    def qps(self, segments: Segments, y: Floats, weights: Floats) -> QPBatch: ...

    def scale_and_intercept(self, point: DualPoint) -> tuple[Floats | None, Floats]:
        """The model is ``scale × (Σ β k + intercept)``."""
        return None, point.multipliers[:, 0]

    def solution(self, qps: QPBatch, point: DualPoint) -> Solution:
        scale, intercepts = self.scale_and_intercept(point)
        return solution_of(qps.segments, point, intercepts, scale)

    def start(self, qps: QPBatch, coefficients: Floats | None) -> Floats | None:
        """A starting ``β``, from an earlier model's coefficients if there is one."""
        if coefficients is None or qps.totals is None:
            return coefficients
        mass = qps.segments.total(np.abs(coefficients))
        wanted = np.abs(qps.totals).sum(axis=1)
        return np.asarray(coefficients * qps.segments.spread(wanted / np.where(mass > 0, mass, 1.0)))


@dataclass(frozen=True)
class SoftMargin(Margin):
    """``min ½‖w‖² + Σ C_i ξ_i``, or ``Σ C_i ξ_i²``, with ``ξ_i = (1 − y_i f(x_i))₊``."""

    C: float
    squared: bool = False
    intercept: bool = True

    def qps(self, segments: Segments, y: Floats, weights: Floats) -> QPBatch:
        loss = hinge(y, self.C * weights, self.squared)
        return QPBatch(segments, y, *loss.box(), sums=int(self.intercept), diagonal=loss.diagonal)


@dataclass(frozen=True)
class HardMargin(Margin):
    """``min ½‖w‖²`` subject to ``y_i f(x_i) ≥ 1``, by way of the nearest points of the classes' convex hulls.

    The usual dual is unbounded when the classes overlap, so a solver cannot tell slow from impossible.
    Nearest points always exist: their difference ``u = Σ β_i φ(x_i)`` is the direction of ``w``, and
    ``‖u‖ / 2`` bounds every margin. Without an intercept, ``u`` is the point of the hull of ``y_i φ(x_i)``
    nearest the origin.
    """

    intercept: bool = True

    def qps(self, segments: Segments, y: Floats, weights: Floats) -> QPBatch:
        box = hinge(y, np.where(weights > 0, np.inf, 0.0)).box()
        qps = QPBatch(segments, np.zeros_like(y), *box, sums=1, homogeneous=True)
        if not self.intercept:
            return replace(qps, signs=y.astype(np.int8), totals=np.tile([1.0, 0.0], (len(segments), 1)))
        # The signs make each sum positive, so that its highest descent belongs to its worst point.
        group, totals = (y < 0).astype(np.int8), np.ones((len(segments), 2))
        return replace(qps, sums=2, group=group, signs=y.astype(np.int8), totals=totals)

    def _least_score(self, point: DualPoint) -> Floats:
        """The smallest ``y (u·φ(x) + b)``, less what rounding might have added, here or in a prediction."""
        least = -point.multipliers.sum(axis=1) / (2 if self.intercept else 1)
        # The error is only an estimate, so more is allowed for it where that costs next to nothing.
        allowance = np.clip(1e-5 * least, 4 * point.error, 16 * point.error)
        return np.asarray(least - np.minimum(allowance, np.abs(least) / 2))

    def scale_and_intercept(self, point: DualPoint) -> tuple[Floats, Floats]:
        least = self._least_score(point)
        # A fit stopped before it separates the classes keeps the scale that its nearest points suggest.
        fallback = np.maximum(point.norm, 1e-300) / (2 if self.intercept else 1)
        fallback[point.outcome == Outcome.UNMEASURED] = 1
        intercepts = (point.multipliers[:, 0] - point.multipliers[:, 1]) / 2 * self.intercept
        return 1 / np.where(least > 0, least, fallback), intercepts

    def solution(self, qps: QPBatch, point: DualPoint) -> Solution:
        with np.errstate(all="ignore"):
            solution = super().solution(qps, point)
            primal = np.where(self._least_score(point) > 0, solution.norm / 2, np.inf)
            return solution.with_bounds(primal, 0.5 / self.margin_bound(point) ** 2)

    def margin_bound(self, point: DualPoint) -> Floats:
        return np.asarray(np.sqrt(np.maximum(point.norm, 0)) / (2 if self.intercept else 1))

    def failures(self, point: DualPoint) -> Indices:
        """The QPs with no margin above rounding."""
        stuck = (point.outcome == Outcome.STALLED) & ~(self._least_score(point) > 0)
        return np.flatnonzero(stuck | (point.outcome == Outcome.COLLAPSED))


@dataclass(frozen=True)
class NuMargin(Margin):
    """``min ½‖w‖² − νSρ + Σ s_i (ρ − y_i f(x_i))₊``, with ``S = Σ s_i``. The model is divided by ``ρ``."""

    nu: float

    def qps(self, segments: Segments, y: Floats, weights: Floats) -> QPBatch:
        total, positive = segments.total(weights), segments.total(weights * (y > 0))
        # The caller has checked ν on all the data. A fold may allow a little less.
        half = np.minimum(self.nu * total / 2, np.minimum(positive, total - positive))
        group = (y < 0).astype(np.int8)
        return QPBatch(
            segments,
            np.zeros_like(y),
            *hinge(y, weights).box(),
            sums=2,
            group=group,
            totals=half[:, None] * [1, -1],
        )

    def scale_and_intercept(self, point: DualPoint) -> tuple[Floats, Floats]:
        positive, negative = point.multipliers.T
        rho = np.where(self._has_margin(point), (negative - positive) / 2, 1.0)
        return 1 / rho, (positive + negative) / 2

    def _has_margin(self, point: DualPoint) -> Flags:
        """Whether ``ρ`` is more than rounding. If not, dividing by it would only magnify noise."""
        positive, negative = point.multipliers.T
        return np.asarray((negative - positive) / 2 > np.maximum(point.error, 1e-150))

    def solution(self, qps: QPBatch, point: DualPoint) -> Solution:
        empty = (point.outcome == Outcome.CONVERGED) & ~self._has_margin(point)
        outcome = np.where(empty, np.int8(Outcome.NEAR_ZERO), point.outcome)
        return super().solution(qps, replace(point, outcome=outcome))


def margin_of(problem: Problem) -> Margin:
    if problem.loss == "nu_hinge":
        return NuMargin(problem.nu)
    if problem.C == np.inf:
        return HardMargin(problem.intercept)
    return SoftMargin(problem.C, problem.squared, problem.intercept)
