"""Newton's method on the weights, for any loss.

A loss with kinks is smoothed around an anchor, a guess at the dual coefficients (see `Loss.respond`). Each
round minimises the smoothed objective, moves the anchor to the coefficients found and stiffens the smoothing.
This is the augmented Lagrangian method with semismooth Newton steps: it converges at any stiffness, and
faster at a higher one. A smooth loss needs one round, at infinite stiffness.
"""

import math

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.solvers.linear.lasso_system import LassoSystem
from widemargin.solvers.linear.line_search import line_minimum
from widemargin.solvers.linear.newton_system import NewtonSystem
from widemargin.solvers.linear.objective import Bounds, dot

# Each pair (a, b) bounds a stiffness by a / ‖x‖² and by b C.
_FIRST_STIFFNESS, _LAST_STIFFNESS = (100.0, 10.0), (1e30, 1e7)
# A round ends after this many steps. A smooth loss that needs more is as good as kinked, and is treated so.
_ROUND_STEPS = 40
# An early round ends once a step gains less than this share of what moving the anchor will.
_ROUGH = 0.02
# A step that gains less than this share of the objective is near rounding, so it must halve the residual.
_FAINT = 1e-14
# The careful rounds that may fail to narrow the gap: once it is narrow enough, and before.
_IDLE_ROUNDS = (1, 5)
# Where a pass takes this many nanoseconds, a round stops scoring the points that are further from the margin
# than this many times the last step's typical change, and than this distance, until its end.
_COSTLY_PASS, _REACH, _LEAST_REACH = 2e6, 2.0, 0.2


class Newton:
    """One run, which improves ``bounds``."""

    def __init__(self, bounds: Bounds, coefficients: Floats) -> None:
        self.bounds, self.objective = bounds, bounds.objective
        self.design, self.loss = self.objective.design, self.objective.loss
        self.system = (LassoSystem if self.objective.l1 else NewtonSystem)(self.objective)
        self.weights, self.anchor = bounds.weights, coefficients
        self.steps = 0
        self._watched: Indices | None = None

    def run(self, max_steps: int) -> int:
        """Returns the number of steps that it took."""
        bounds, loss = self.bounds, self.loss
        stiffness = math.inf if loss.smooth else self._stiffness(_FIRST_STIFFNESS)
        ceiling = self._stiffness(_LAST_STIFFNESS)
        scores, violation, idle = bounds.scores, math.inf, 0
        while self.steps < max_steps:
            began, width = self.steps, self._width()
            last_step = min(began + _ROUND_STEPS, max_steps)
            coefficients, image, settled = self._round(scores, stiffness, last_step)
            scores = bounds.offer_weights(self.weights)
            if self._watched is not None:
                self._watched, coefficients = None, loss.respond(scores, self.anchor, stiffness)
                image = self.design.combine(coefficients)
            bounds.offer_coefficients(coefficients, image)
            steps, previous = self.steps - began, violation
            violation = self._violation(coefficients, stiffness)
            accurate = settled and violation <= bounds.tol and self._residual(image) <= bounds.tol
            if bounds.inseparable() or (bounds.converged and accurate):
                break
            if self._width() < 0.9 * width:
                idle = 0
            elif settled or stiffness >= ceiling:
                idle += stiffness >= ceiling or bounds.converged
                if idle > _IDLE_ROUNDS[not bounds.converged]:
                    break
            if math.isfinite(stiffness):
                self.anchor = coefficients
                if violation > 0.1 * previous or idle:
                    stiffness = min(stiffness * (100 if steps <= 1 else 10 if steps <= 4 else 3), ceiling)
            elif loss.kinked and not settled and not bounds.converged:
                stiffness, self.anchor = self._stiffness(_FIRST_STIFFNESS), bounds.coefficients
        return self.steps

    def _round(self, scores: Floats, stiffness: float, last_step: int) -> tuple[Floats, Floats, bool]:
        """Minimises one smoothed objective. Returns ``β``, ``Xᵀβ``, and whether no more was to be had."""
        loss, tol = self.loss, self.bounds.tol
        began, gained, length, residual = self.steps, math.inf, 0.0, math.inf
        while True:
            coefficients = loss.respond(scores, self.anchor, stiffness)
            image = self.design.combine(coefficients)
            residual, previous = self._residual(image), residual
            if self.steps > began:
                faint = gained <= _FAINT * self._scale() and residual > previous / 2
                if residual <= tol / 2 or length == 0 or faint:
                    return coefficients, image, True
                if self.steps >= last_step or self._roughly_done(coefficients, stiffness, gained):
                    return coefficients, image, False
            accuracy = min(0.1, max(math.sqrt(max(residual, 0.0)), tol / 8 / max(residual, tol)))
            curvature = loss.curvature(coefficients, stiffness)
            direction = self.system.direction(curvature, self.weights, image, accuracy)
            if self._watched is None:
                change = self.design.scores(direction)
            else:
                change = np.zeros_like(scores)
                change[self._watched] = self.design.scores(direction, self._watched)
            gained, length = self._search(scores, coefficients, stiffness, direction, change)
            self.steps += 1
            if length > 0:
                # Updated rather than computed afresh, the scores let a step undo the last one's rounding.
                self.weights, scores = self.weights + length * direction, scores + length * change
                if length == 1 and math.isinf(stiffness):
                    self._watch(scores, change)

    def _watch(self, scores: Floats, change: Floats) -> None:
        """Once whole steps are taken they shrink fast, so points far from the margin need no more scores."""
        if self.design.count * self.design.row_cost < _COSTLY_PASS:
            return
        if (clearance := self.loss.clearance(scores)) is not None:
            rows = np.arange(len(scores)) if self._watched is None else self._watched
            reach = _REACH * math.sqrt(dot(change, change) / max(len(rows), 1))
            self._watched = rows[clearance[rows] < max(reach, _LEAST_REACH)]

    def _search(
        self, scores: Floats, coefficients: Floats, stiffness: float, direction: Floats, change: Floats
    ) -> tuple[float, float]:
        """The rate at which the objective falls along a direction, and how far to go."""
        penalised, weights = self.objective.penalised, self.weights
        if self.objective.l1:  # the chord of the penalty, which lies above it
            moved = weights + direction
            same_side = np.sign(moved) == np.sign(weights)
            rises = np.where(same_side, np.sign(weights) * direction, np.abs(moved) - np.abs(weights))
            rise, bend, longest = dot(penalised, rises), 0.0, 1.0
        else:
            rise, bend = dot(penalised * weights, direction), dot(penalised * direction, direction)
            longest = math.inf
        first = rise - dot(coefficients, change)
        if not -math.inf < first < 0:
            return 0.0, 0.0

        def slope(length: float) -> float:
            response = self.loss.respond(scores + length * change, self.anchor, stiffness)
            return first + length * bend - dot(response - coefficients, change)

        return -first, line_minimum(slope, first, longest)

    def _roughly_done(self, coefficients: Floats, stiffness: float, gained: float) -> bool:
        # A hard margin's proof that no separator exists needs accurate coefficients throughout.
        if math.isinf(self.bounds.primal) or self._violation(coefficients, stiffness) <= self.bounds.tol:
            return False
        move = coefficients - self.anchor
        return gained <= _ROUGH * dot(move, move / stiffness)

    def _violation(self, coefficients: Floats, stiffness: float) -> float:
        """How far a score is from what its coefficient asks of it, at most."""
        if math.isinf(stiffness):
            return 0.0
        return float(np.abs(coefficients - self.anchor).max()) / stiffness / self.loss.unit

    def _residual(self, image: Floats) -> float:
        return self.objective.residual(self.weights, image, self._scale())

    def _scale(self) -> float:
        primal = self.bounds.primal
        return primal if math.isfinite(primal) else self.objective.penalty(self.weights)

    def _width(self) -> float:
        """What progress narrows: the gap, or the bound on a hard margin that has no separator yet."""
        bounds = self.bounds
        return max(bounds.primal - bounds.dual, 0.0) if math.isfinite(bounds.primal) else bounds.margin_bound

    def _stiffness(self, limits: tuple[float, float]) -> float:
        norm = max(float(self.design.norms.mean()), 1e-200)
        if self.objective.l1:  # the coefficients are then of the order of 1 / ‖x‖, not of 1 / ‖x‖²
            norm = math.sqrt(norm)
        return min(limits[0] / norm, limits[1] * self.loss.strength / self.loss.unit)
