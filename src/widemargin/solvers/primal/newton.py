"""Newton's method on the weights, for any loss.

A loss with kinks is minimised by the augmented Lagrangian method, with semismooth Newton steps. Each round
smooths the loss around a guess at the dual coefficients, the ``multipliers`` (see `Loss.coefficients`), and
minimises the result. It then updates the multipliers and raises the penalty parameter ``sigma``. The method
converges at any ``sigma``, and faster at a higher one. A smooth loss needs one round, at infinite ``sigma``.
"""

import math

import numpy as np

from widemargin._arrays import Floats, Indices, dot
from widemargin.native.deadline import check_deadline
from widemargin.problems.losses import BoxLoss
from widemargin.solvers.primal.lasso_system import LassoSystem
from widemargin.solvers.primal.line_search import line_minimum
from widemargin.solvers.primal.newton_system import NewtonSystem
from widemargin.solvers.primal.objective import Bounds

# A round ends after this many steps. A smooth loss that needs more is then smoothed like a kinked one.
_ROUND_STEPS = 40
# An early round ends once a step gains less than this share of what updating the multipliers will.
_INEXACT_SHARE = 0.02
# A step that gains less than this share of the objective is near rounding, so it must halve the residual.
_NEGLIGIBLE_GAIN = 1e-14
# How many fully solved rounds may fail to narrow the gap: after it has met tol, and before.
_IDLE_ROUNDS = (1, 5)
# Shrinking pays where a pass takes this many nanoseconds.
_COSTLY_PASS = 2e6
# It keeps the points within this many typical changes of score from the margin, or within this distance.
_REACH, _LEAST_REACH = 2.0, 0.2


class Newton:
    """One run, which improves ``bounds``."""

    def __init__(self, bounds: Bounds, coefficients: Floats) -> None:
        self.bounds, self.objective = bounds, bounds.objective
        self.design, self.loss = self.objective.design, self.objective.loss
        self.system = (LassoSystem if self.objective.l1 else NewtonSystem)(self.objective)
        self.weights, self.multipliers = bounds.weights, coefficients
        self.coefficients = coefficients  # the latest, for a run that is cut short
        self._active: Indices | None = None

    def run(self, max_iter: int) -> None:
        bounds, loss = self.bounds, self.loss
        first_sigma, ceiling = self.objective.sigmas
        sigma = math.inf if loss.smooth else first_sigma
        scores, violation, idle = bounds.scores, math.inf, 0
        while bounds.iterations < max_iter:
            began, gap = bounds.iterations, self._gap()
            last_step = min(began + _ROUND_STEPS, max_iter)
            coefficients, dual_weights, settled = self._round(scores, sigma, last_step)
            scores = bounds.update_primal(self.weights)
            if self._active is not None:
                self._active, coefficients = None, loss.coefficients(scores, self.multipliers, sigma)
                dual_weights = self.design.combine(coefficients)
            bounds.update_dual(coefficients, dual_weights)
            steps, previous = bounds.iterations - began, violation
            violation = self._violation(coefficients, sigma)
            accurate = settled and violation <= bounds.tol and self._residual(dual_weights) <= bounds.tol
            if bounds.inseparable() or (bounds.converged and accurate):
                break
            if self._gap() < 0.9 * gap:
                idle = 0
            elif settled or sigma >= ceiling:
                idle += sigma >= ceiling or bounds.converged
                if idle > _IDLE_ROUNDS[not bounds.converged]:
                    break
            if math.isfinite(sigma):
                self.multipliers = coefficients
                if violation > 0.1 * previous or idle:
                    sigma = min(sigma * (100 if steps <= 1 else 10 if steps <= 4 else 3), ceiling)
            elif loss.smoothable and not settled and not bounds.converged:
                sigma, self.multipliers = first_sigma, bounds.coefficients

    def _round(self, scores: Floats, sigma: float, last_step: int) -> tuple[Floats, Floats, bool]:
        """Minimises one smoothed objective. Returns ``β``, ``Xᵀβ``, and whether it reached the minimum."""
        loss, tol = self.loss, self.bounds.tol
        began, gained, length, residual = self.bounds.iterations, math.inf, 0.0, math.inf
        while True:
            self.coefficients = coefficients = loss.coefficients(scores, self.multipliers, sigma)
            dual_weights = self.design.combine(coefficients)
            residual, previous = self._residual(dual_weights), residual
            if self.bounds.iterations > began:
                at_rounding = gained <= _NEGLIGIBLE_GAIN * self._scale() and residual > previous / 2
                if residual <= tol / 2 or length == 0 or at_rounding:
                    return coefficients, dual_weights, True
                if self.bounds.iterations >= last_step or self._roughly_done(coefficients, sigma, gained):
                    return coefficients, dual_weights, False
            check_deadline()
            accuracy = min(0.1, max(math.sqrt(max(residual, 0.0)), tol / 8 / max(residual, tol)))
            curvature = loss.curvature(coefficients, sigma)
            direction = self.system.direction(curvature, self.weights, dual_weights, accuracy)
            if self._active is None:
                change = self.design.scores(direction)
            else:
                change = np.zeros_like(scores)
                change[self._active] = self.design.scores(direction, self._active)
            gained, length = self._search(scores, coefficients, sigma, direction, change)
            self.bounds.iterations += 1
            if length > 0:
                # Updated rather than computed afresh, the scores let a step undo the last one's rounding.
                self.weights, scores = self.weights + length * direction, scores + length * change
                if length == 1 and math.isinf(sigma):
                    self._shrink(scores, change)

    def _shrink(self, scores: Floats, change: Floats) -> None:
        """Stops scoring points far from the margin. Safe after a full step, since later ones are short."""
        if self.design.count * self.design.row_cost < _COSTLY_PASS:
            return
        if isinstance(self.loss, BoxLoss) and self.loss.one_sided:
            rows = np.arange(len(scores)) if self._active is None else self._active
            reach = _REACH * math.sqrt(dot(change, change) / max(len(rows), 1))
            self._active = rows[-self.loss.excess(scores)[rows] < max(reach, _LEAST_REACH)]

    def _search(
        self, scores: Floats, coefficients: Floats, sigma: float, direction: Floats, change: Floats
    ) -> tuple[float, float]:
        """The rate at which the objective falls along a direction, and how far to go."""
        penalised, weights = self.objective.penalised, self.weights
        if self.objective.l1:  # the chord of the penalty, which lies above it
            moved = weights + direction
            same_side = np.sign(moved) == np.sign(weights)
            rises = np.where(same_side, np.sign(weights) * direction, np.abs(moved) - np.abs(weights))
            rise, quadratic, longest = dot(penalised, rises), 0.0, 1.0
        else:
            rise, quadratic = dot(penalised * weights, direction), dot(penalised * direction, direction)
            longest = math.inf
        first = rise - dot(coefficients, change)
        if not -math.inf < first < 0:
            return 0.0, 0.0

        def slope(length: float) -> float:
            response = self.loss.coefficients(scores + length * change, self.multipliers, sigma)
            return first + length * quadratic - dot(response - coefficients, change)

        return -first, line_minimum(slope, first, longest)

    def _roughly_done(self, coefficients: Floats, sigma: float, gained: float) -> bool:
        # A hard margin's proof that no separator exists needs accurate coefficients throughout.
        if math.isinf(self.bounds.primal) or self._violation(coefficients, sigma) <= self.bounds.tol:
            return False
        move = coefficients - self.multipliers
        return gained <= _INEXACT_SHARE * dot(move, move / sigma)

    def _violation(self, coefficients: Floats, sigma: float) -> float:
        """The largest violation of the optimality conditions by a score."""
        if math.isinf(sigma):
            return 0.0
        return float(np.abs(coefficients - self.multipliers).max()) / sigma / self.loss.unit

    def _residual(self, dual_weights: Floats) -> float:
        return self.objective.residual(self.weights, dual_weights, self._scale())

    def _scale(self) -> float:
        primal = self.bounds.primal
        return primal if math.isfinite(primal) else self.objective.penalty(self.weights)

    def _gap(self) -> float:
        """What progress narrows: the gap, or the bound on a hard margin that has no separator yet."""
        bounds = self.bounds
        return max(bounds.primal - bounds.dual, 0.0) if math.isfinite(bounds.primal) else bounds.margin_bound
