"""Newton's method on the weights of rows of data, for any loss and either penalty."""

import math

import numpy as np

from widemargin._arrays import Floats, Indices, dot
from widemargin.problems.losses import BoxLoss
from widemargin.solvers.primal.lasso_system import LassoSystem
from widemargin.solvers.primal.line_search import Line
from widemargin.solvers.primal.newton import Errors, Iterate, Tuning
from widemargin.solvers.primal.newton_system import NewtonSystem
from widemargin.solvers.primal.objective import LinearBounds

# Shrinking saves more than it costs once a pass over the rows takes this many nanoseconds.
_PASS_WORTH_SHRINKING = 2e6
# A point is still scored if it is within this many typical changes of score from the margin.
_REACH = 2.0
# So is one within this distance, since some points move far more than the typical one.
_LEAST_REACH = 0.2


class LinearIterate(Iterate):
    """Starts from the best weights of ``bounds``, with ``coefficients`` as the multipliers."""

    tuning = Tuning(aim=0.5, patience=5, inexactness=0.02)
    bounds: LinearBounds

    def __init__(self, bounds: LinearBounds, coefficients: Floats) -> None:
        self.bounds, self.objective = bounds, bounds.objective
        self.design, self.loss = self.objective.design, self.objective.loss
        self.system = (LassoSystem if self.objective.l1 else NewtonSystem)(self.objective)
        self.weights, self.scores = bounds.weights, bounds.scores
        self.multipliers = self.coefficients = coefficients
        if self.loss.smoothable:
            self.sigmas = self.objective.sigmas
        self.sigma = math.inf if self.loss.smooth else self.sigmas[0]
        self._active: Indices | None = None
        self._new_round = True

    def aim(self) -> Line:
        if self._new_round:
            self._respond()
        residual, tol = max(self.errors.residual, 0.0), self.bounds.tol
        # The system is solved better as the residual falls, but no better than tol needs.
        accuracy = min(0.1, max(math.sqrt(residual), tol / 8 / max(residual, tol)))
        curvature = self.loss.curvature(self.coefficients, self.sigma)
        self._direction = self.system.direction(curvature, self.weights, self._dual_weights, accuracy)
        if self._active is None:
            self._change = change = self.design.scores(self._direction)
        else:
            self._change = change = np.zeros_like(self.scores)
            change[self._active] = self.design.scores(self._direction, self._active)

        def rise(length: float) -> float:
            return dot(self.coefficients - self._coefficients(self.scores + length * change), change)

        slope, curvature_of_penalty, longest = self.objective.penalty_along(self.weights, self._direction)
        return Line(slope - dot(self.coefficients, change), curvature_of_penalty, rise, longest)

    def move(self, length: float) -> None:
        if length > 0:
            self.weights = self.weights + length * self._direction
            # Updated rather than computed afresh, the scores let a step undo the last one's rounding.
            self.scores = self.scores + length * self._change
            if length == 1 and math.isinf(self.sigma):
                self._shrink()
            self._respond()

    def measure(self, solved: bool) -> None:
        self.scores = self.bounds.update_primal(self.weights)
        if self._active is not None:
            self._active = None
            self._respond()
        self.bounds.update_dual(self.coefficients, self._dual_weights)
        self.errors, self._new_round = self._errors(), True

    def smooth(self, sigma: float, recentre: bool) -> None:
        if recentre:
            self.multipliers = self.coefficients if math.isfinite(self.sigma) else self.bounds.coefficients
        self.sigma = sigma

    def gives_up(self) -> bool:
        return self.bounds.inseparable()

    def _coefficients(self, scores: Floats) -> Floats:
        return self.loss.coefficients(scores, self.multipliers, self.sigma)

    def _respond(self) -> None:
        """Brings ``β`` and ``Xᵀβ`` up to date with the scores."""
        self.coefficients = self._coefficients(self.scores)
        self._dual_weights = self.design.combine(self.coefficients)
        self.errors, self._new_round = self._errors(), False

    def _errors(self) -> Errors:
        """The violation is the largest by a score of the conditions of optimality."""
        separated = math.isfinite(self.bounds.primal)
        objective = self.bounds.scale if separated else self.objective.penalty(self.weights)
        residual = self.objective.residual(self.weights, self._dual_weights, objective)
        if math.isinf(self.sigma):
            return Errors(residual, 0.0, 0.0, objective)
        move = self.coefficients - self.multipliers
        # A hard margin's proof that no separator exists needs accurate coefficients in every round.
        smoothing = dot(move, move / self.sigma) if separated else 0.0
        return Errors(residual, float(np.abs(move).max()) / self.sigma / self.loss.unit, smoothing, objective)

    def _shrink(self) -> None:
        """Stops scoring points far from the margin. Safe after a full step, since later ones are short."""
        costly = self.design.count * self.design.row_cost >= _PASS_WORTH_SHRINKING
        if costly and isinstance(self.loss, BoxLoss) and self.loss.one_sided:
            rows = np.arange(len(self.scores)) if self._active is None else self._active
            reach = _REACH * math.sqrt(dot(self._change, self._change) / max(len(rows), 1))
            self._active = rows[self.loss.excess(self.scores)[rows] > -max(reach, _LEAST_REACH)]
