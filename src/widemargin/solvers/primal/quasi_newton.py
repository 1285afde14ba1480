"""L-BFGS for the softmax loss under the L2 penalty, in float32.

With many classes a Hessian is out of reach, and a gradient is one native pass. The first guess at the
Hessian centres the features for each class, mostly on its own points, and takes their variances. Weights are
in bundles: (bundles, width, 16).
"""

import math
from collections import deque
from functools import partial
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.engines.design import BUNDLE_SIZE
from widemargin.native.deadline import check_deadline
from widemargin.solvers.primal.newton_system import Secant, quasi_newton_product
from widemargin.solvers.primal.objective import Objective

# Each remembered step holds two copies of the weights, and more than this many save few gradients.
_REMEMBERED_STEPS = 8
# This many gradients count as one iteration, so that max_iter allows about as much as with Newton's method.
_GRADIENTS_PER_ITERATION = 4
# Armijo's rule accepts a step that gains this share of what the first slope promises.
_ARMIJO_SHARE = 1e-3
# A step that is still refused after this many trials is lost in rounding.
_MOST_TRIALS = 10
# The relative rounding of the objective in float32.
_ROUNDING = 1e-6
# The first guess at a point's curvature, as a share of C: in its own class, and in all the classes together.
_OWN_CURVATURE, _SPREAD_CURVATURE = 0.375, 0.125
# Variances count this many times over, since they leave out the correlations between features.
_VARIANCE_FACTOR = 10.0
# The violation is this many times the relative gap, so that the objective ends well within tol.
_STRICTNESS = 2.0
# Float32 resolves no smaller relative gap.
_LEAST_GAP = 1e-10


def _dot(u: Any, v: Any) -> float:
    return float(np.einsum("bjc,bjc->b", u, v).sum(dtype=np.float64))


def _bundled(weights: Floats) -> Any:
    padded = np.pad(weights.astype(np.float32), ((0, -len(weights) % BUNDLE_SIZE), (0, 0)))
    return np.ascontiguousarray(padded.reshape(-1, BUNDLE_SIZE, weights.shape[1]).transpose(0, 2, 1))


class SoftmaxDescent:
    """A `NativeSolver` for the softmax loss with these ``labels`` and ``costs``."""

    def __init__(self, objective: Objective, labels: Indices, costs: Floats) -> None:
        self.objective, self.design, self.labels, self.costs = objective, objective.design, labels, costs
        self.classes, self.gradients = objective.loss.shape[1], 0
        self._means, self._inverse = map(_bundled, self._first_guess())
        self._present = _bundled(np.ones((self.classes, 1)))

    def _first_guess(self) -> tuple[Floats, Floats]:
        """Each class's centre, and the inverse of its diagonal once the intercept has been eliminated."""
        design, own = self.design, np.zeros((self.design.count, self.classes))
        own[np.arange(design.count), self.labels] = _OWN_CURVATURE * self.costs
        spread = self.costs * (_SPREAD_CURVATURE / self.classes)
        sums, squares = (
            design.combine(own, squared=power) + design.combine(spread, squared=power)
            for power in (False, True)
        )
        corner = squares[:, -1:] + (not self.objective.free_intercept)
        means = sums * (design.constant / corner)
        diagonal = 1 + _VARIANCE_FACTOR * np.abs(squares - design.constant * means * sums)
        means[:, -1], diagonal[:, -1:] = 0, corner
        return means, 1 / diagonal

    def __call__(
        self, coefficients: Floats, weights: Floats, tolerance: float, iterations: float, seed: int
    ) -> tuple[float, float]:
        self.point, self.gradients = _bundled(weights), 0
        try:
            gap = self._minimise(
                max(tolerance / _STRICTNESS, _LEAST_GAP), iterations * _GRADIENTS_PER_ITERATION
            )
        finally:
            weights[:] = self.point.transpose(0, 2, 1).reshape(-1, self.design.width)[: self.classes]
            weights -= weights.mean(axis=0)  # what all classes share is rounding, and changes no loss
        coefficients[:] = self.objective.loss.coefficients(
            self.design.scores(weights), coefficients, math.inf
        )
        return min(self.gradients / _GRADIENTS_PER_ITERATION, iterations), _STRICTNESS * gap

    def _minimise(self, goal: float, most_gradients: float) -> float:
        """Moves ``point``. Returns the relative gap, which is half the gradient's squared length."""
        history: deque[Secant] = deque(maxlen=_REMEMBERED_STEPS)
        value, gradient = self._evaluate(self.point)
        scale = 1.0
        while (
            gap := _dot(gradient, gradient) / (2 * value or 1.0)
        ) > goal and self.gradients < most_gradients:
            direction = quasi_newton_product(history, partial(self._conditioned, scale), -gradient, _dot)
            if not (found := self._search(direction, value, gradient)):
                break
            point, value, fresh = found
            step, change = point - self.point, fresh - gradient
            self.point, gradient = point, fresh
            if not (bend := _dot(step, change)) > 0:
                break
            history.append((step, change, bend))
            scale = bend / (_dot(change, self._conditioned(1.0, change)) or math.inf)
        return gap

    def _evaluate(self, point: Any) -> tuple[float, Any]:
        """The objective and its gradient."""
        check_deadline()
        design, gradient, self.gradients = self.design, np.empty_like(point), self.gradients + 1
        loss = design.core.linear_softmax_gradient(
            design.rows, self.labels, self.classes, self.costs, point, gradient, design.threads
        )
        penalised = np.s_[:, : design.width - self.objective.free_intercept]
        gradient[penalised] += point[penalised]
        return loss + _dot(point[penalised], point[penalised]) / 2, gradient

    def _conditioned(self, scale: float, vector: Any) -> Any:
        """The first guess's inverse, for a vector whose sum over the classes is zero. So is the result's."""
        result = (vector - self._means * vector[:, -1:]) * self._inverse
        result[:, -1] -= np.einsum("bjc,bjc->bc", self._means, result)
        result -= np.einsum("bjc->j", result)[:, None] / self.classes * self._present
        return np.multiply(result, scale, out=result)

    def _search(self, direction: Any, value: float, gradient: Any) -> tuple[Any, float, Any] | None:
        """Backtracks to a lower point, if there is one. Returns it, its objective and its gradient."""
        first, length = _dot(gradient, direction), 1.0
        for _ in range(_MOST_TRIALS if -math.inf < first < 0 else 0):
            point = self.point + length * direction
            reached, fresh = self._evaluate(point)
            # Where rounding hides the change in value, the slope still tells.
            level = reached <= value * (1 + _ROUNDING) and _dot(fresh, direction) < -first
            if reached < value + _ARMIJO_SHARE * length * first or level:
                return point, reached, fresh
            parabola = -first * length / (2 * (reached - value - first * length))
            length *= min(parabola, 0.5) if parabola > 0.05 else 0.05
        return None
