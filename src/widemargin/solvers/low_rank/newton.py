"""Minimises ``½‖w‖² + Σ C_i hinge(w·φ(x_i) + b)`` over Nyström features, by a quasi-Newton method.

A round minimises the objective with its hinges smoothed (see `hinges`), and the next smooths them less. Once
few rows are free, rounds are those of the augmented Lagrangian method, and steps are Newton's.

The smoothed loss's coefficients ``β`` are feasible for the dual, so each round ends with a duality gap. It is
about ``½‖gradient‖²``, which more steps reduce, plus a part that only less smoothing does.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from widemargin._arrays import Floats, dot
from widemargin.problems.budget import Outcome
from widemargin.solvers.low_rank.hessian import InverseHessian
from widemargin.solvers.low_rank.hinges import HingeRows, Hinges, Sums
from widemargin.solvers.low_rank.rows import Rows
from widemargin.solvers.primal.line_search import line_minimum
from widemargin.solvers.primal.objective import LEAST_TOL

# The most steps in a round, and the rounds without progress before a problem has stalled.
_ROUND_STEPS, _IDLE_ROUNDS = 40, 10
# The smoothing is reduced if it makes more than the first share of the gap allowed, aiming at the second.
_MOST_SMOOTHING, _AIM = 0.8, 0.6
# A round that will be followed by less smoothing ends once a step gains this share of the smoothing's gap.
_INEXACT_SHARE = 0.3
# A careful round goes on until the whole gap is at most this many times the smoothing's.
_CAREFUL_RATIO = 5.0
# A step that gains this share of the gap allowed is lost in rounding.
_NEGLIGIBLE_GAIN = 1e-16
# A round divides the width by up to this.
_HUBER_FALL = 4.0
# In the augmented Lagrangian method it does so by the first, or after a round without progress the second.
_LAGRANGIAN_FALLS = (2.0, 16.0)
# That method takes over when there are fewer free rows than this for each weight.
_FEW_FREE = 2.0
# Shrinking pays if a pass has this many kernel values. It allows for this many times the last round's moves.
_LEAST_TO_SHRINK, _REACH = 1e6, 2.0


@dataclass(frozen=True, eq=False)
class LowRankSolution:
    """The best weights found, with the intercept last, and the width of the smoothing that they came from."""

    weights: Floats
    width: float
    primal: float = math.inf
    dual: float = -math.inf
    steps: int = 0
    outcome: int = Outcome.UNMEASURED


class Newton:
    """One problem. ``best`` is sound at all times, so a deadline may end `run` anywhere."""

    sums: Sums

    def __init__(
        self, rows: Rows, hinges: Hinges, start: LowRankSolution, tol: float, max_steps: int
    ) -> None:
        self.rows, self.hinges, self.tol, self.max_steps = rows, hinges, max(tol, LEAST_TOL), max_steps
        self.best, self.steps = start, start.steps

    def run(self, report: Callable[[LowRankSolution], None]) -> None:
        self._begin()
        idle, least_smoothing, lagrangian = 0.0, math.inf, False
        while not self._converged() and self.steps < self.max_steps and idle < _IDLE_ROUNDS:
            gap = self.best.primal - self.best.dual
            solved, gain = self._round(careful=lagrangian or idle >= 1)
            self._measure()
            report(self.best)
            allowed, smoothing = self.tol * self.best.primal, self.sums.smoothing_gap
            narrower = self.best.primal - self.best.dual < 0.95 * gap
            if narrower or (solved and 0 < smoothing < 0.8 * least_smoothing):
                idle = 0.0
            else:  # a round that was cut short while it gained may only be slow
                idle += 0.2 if not solved and gain > 1e-3 * allowed else 1
            if solved:
                least_smoothing = min(least_smoothing, smoothing)
            if solved and smoothing > _MOST_SMOOTHING * allowed > 0 and not self._converged():
                lagrangian |= self.sums.free < _FEW_FREE * len(self.weights)
                # The gap of Huber's smoothing goes with the square of its width.
                fall = min(math.sqrt(smoothing / (_AIM * allowed)), _HUBER_FALL)
                self.width /= _LAGRANGIAN_FALLS[idle >= 1] if lagrangian else fall
                self.sums = self.rows.total(HingeRows.smooth, self.width, lagrangian)
                self.inverse.forget()
        unfinished = Outcome.OUT_OF_STEPS if self.steps >= self.max_steps else Outcome.STALLED
        if (rounding := self._rounding()) > self.tol * self.best.primal:
            self.best = replace(self.best, primal=self.best.primal + rounding)
        self.best = replace(self.best, outcome=Outcome.CONVERGED if self._converged() else unfinished)

    def _begin(self) -> None:
        self.weights, self.width = self.best.weights, self.best.width
        self.reach, self.inverse = self.width, InverseHessian(self.rows, self.hinges.costs.sum())
        self.rows.load(self.hinges, self.weights)
        primal = self._penalty() + self.rows.total(HingeRows.loss)
        self.best = replace(self.best, primal=primal, dual=0.0, outcome=Outcome.OUT_OF_TIME)
        self.sums = self.rows.total(HingeRows.smooth, self.width, False)

    def _round(self, careful: bool) -> tuple[bool, float]:
        """Returns whether the smoothed objective is as low as it need be, and about how much it fell."""
        first, first_gradient, gained = self.weights, self._gradient(), 0.0
        costly = len(self.rows.points) * len(first) > _LEAST_TO_SHRINK
        shrunk = costly and self.rows.total(HingeRows.shrink, self.reach) > 0
        for _ in range(min(_ROUND_STEPS, self.max_steps - self.steps)):
            gain = self._step()
            gained += gain
            solved, moved = self._solved(gain, careful), math.sqrt(self.sums.moved / max(self.sums.active, 1))
            if solved or (shrunk and moved > self.reach / _REACH):
                break
        self.reach = max(_REACH * moved, self.reach / 4) if solved else 2 * _REACH * moved
        if shrunk:
            # Rows that were set aside may have crossed a kink, so the whole move is searched again on all.
            slope = self.rows.total(HingeRows.unshrink, self.weights)
            direction, self.weights = self.weights - first, first
            self._move(first_gradient, direction, slope, longest=1.0)
        return solved, gained

    def _step(self) -> float:
        """Returns about how much the smoothed objective fell."""
        gradient = self._gradient()
        direction = self.inverse.times(-gradient, self.sums)
        if not np.isfinite(direction).all():
            direction = np.zeros_like(direction)
        step = self._move(gradient, direction, self.rows.total(HingeRows.aim, direction))
        self.inverse.learn(step, self._gradient() - gradient, self.sums)
        self.steps += 1
        return -dot(gradient, step) / 2

    def _move(
        self, gradient: Floats, direction: Floats, slope_at_1: float, longest: float = math.inf
    ) -> Floats:
        """Goes to the minimum along a direction that the rows are aimed at. Returns the step."""
        first, quadratic = dot(gradient, direction), dot(direction[:-1], direction[:-1])

        def slope(length: float) -> float:
            rise = slope_at_1 if length == 1 else self.rows.total(HingeRows.slope, length)
            return first + length * quadratic + rise

        length = line_minimum(slope, first, longest) if -math.inf < first < 0 else 0.0
        self.weights, self.sums = self.weights + length * direction, self.rows.total(HingeRows.step, length)
        return length * direction

    def _solved(self, gain: float, careful: bool) -> bool:
        """A short step may only have met a kink, so a ``careful`` round also asks for a small gradient."""
        sums = self.sums
        # The objective, if no row that was set aside has crossed a kink.
        loss = sums.dual_values.sum() - dot(self.weights, sums.dual_weights.sum(axis=0)) + sums.smoothing_gap
        primal = self._penalty() + loss
        gap, allowed = primal - self._dual(), self.tol * min(primal, self.best.primal)
        if gain <= _NEGLIGIBLE_GAIN * allowed or gap <= 0.95 * allowed:
            return True
        if careful and gap > _CAREFUL_RATIO * sums.smoothing_gap:
            return False
        return bool(sums.smoothing_gap > max(_MOST_SMOOTHING * allowed, gain / _INEXACT_SHARE))

    def _measure(self) -> None:
        primal = self._penalty() + self.rows.total(HingeRows.loss)
        if primal <= self.best.primal:
            self.best = replace(self.best, weights=self.weights, primal=primal)
        dual = max(self.best.dual, self._dual())
        self.best = replace(self.best, dual=dual, steps=self.steps, width=self.width)

    def _rounding(self) -> float:
        """What float64 may add to the objective once the model is a sum of kernel values, which cancel."""
        basis, lengths = self.rows.basis, self.rows.engine.lengths
        lengths = np.ones(len(basis)) if lengths is None else lengths[basis.points]
        size = float(np.linalg.norm(basis.coefficients(self.best.weights) * lengths))
        # Errors add up only over the rows at a kink, of which there are about as many as basis points.
        return float(np.finfo(float).eps * size * (size + self.hinges.costs.max() * lengths.sum()))

    def _converged(self) -> bool:
        return (
            math.isfinite(self.best.primal)
            and self.best.primal - self.best.dual <= self.tol * self.best.primal
        )

    def _penalty(self) -> float:
        return dot(self.weights[:-1], self.weights[:-1]) / 2

    def _gradient(self) -> Floats:
        return np.asarray(np.append(self.weights[:-1], 0) - self.sums.dual_weights.sum(axis=0))

    def _dual(self) -> float:
        """The intercept needs ``Σβ = 0``, so the heavier side's coefficients are scaled down to that."""
        totals = np.abs(self.sums.dual_weights[:, -1])
        shares = np.divide(totals.min(), totals, out=np.ones(2), where=totals > 0)
        weights = (shares @ self.sums.dual_weights)[:-1]
        return dot(shares, self.sums.dual_values) - dot(weights, weights) / 2
