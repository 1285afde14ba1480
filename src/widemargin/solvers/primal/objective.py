"""What the linear solvers minimise, ``penalty(w) + loss(Xw)``, and the bounds that they keep on its optimum.

Any feasible ``β`` gives the lower bound ``D(β) − ½‖Xᵀβ‖²`` under the L2 penalty, and
``D(β)`` under the L1 penalty if ``‖Xᵀβ‖∞ ≤ 1``. A free intercept also needs ``Σβ = 0``. The *dual weights*
``Xᵀβ`` equal ``w`` at the optimum of the L2 problem.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from widemargin._arrays import Floats, dot
from widemargin.engines.design import Design
from widemargin.problems.losses import Loss
from widemargin.solvers.bounds import Bounds

# A solver that runs in C++ and changes its arrays in place:
# (coefficients, weights, tolerance, most passes, seed) → (passes made, largest violation).
NativeSolver: TypeAlias = Callable[[Floats, Floats, float, float, int], tuple[float, float]]

# A margin under this share of the longest point is lost in rounding, and counts as none.
_LEAST_MARGIN = 1e-13
# Once the solver has stalled, a margin under this share is beyond its reach, and counts as none too.
_LEAST_MARGIN_AFTER_STALL = 1e-7
# A hard margin's weights are scaled up by the least of these that leaves no margin rounded to under 1.
_SAFETY_FACTORS = (1 + 4e-15, 1 + 1e-12, 1 + 1e-9, 1 + 1e-6)
# The first sigma is at most this over ‖x‖², which keeps the first Newton systems well conditioned.
_FIRST_CONDITION = 100.0
# It is also at most this many times C, so that the first smoothing is wide enough to take in many points.
_FIRST_SHARPNESS = 10.0
# The same two limits on the largest sigma. Beyond them, rounding in the scores decides the coefficients.
_LARGEST_CONDITION, _LARGEST_SHARPNESS = 1e30, 1e7


@dataclass(frozen=True, eq=False)
class Objective:
    """``½‖w‖² + loss(Xw)``, or ``‖w‖₁ + loss(Xw)``. A free intercept is a last weight without penalty."""

    design: Design
    loss: Loss
    free_intercept: bool = False
    l1: bool = False

    @cached_property
    def penalised(self) -> Floats:
        """In the weights' shape: 1 where the penalty applies, and 0 where not."""
        penalised = np.ones((*self.loss.shape[1:], self.design.width))
        penalised[..., -1] = not self.free_intercept
        return penalised

    @property
    def stiffness(self) -> float:
        """``C‖x‖²``, with which the sweeps of coordinate descent grow."""
        return self.loss.largest_C * self.design.mean_norm

    @cached_property
    def sigmas(self) -> tuple[float, float]:
        """The first and the largest penalty parameter of the augmented Lagrangian method."""
        norm, cost = max(self.design.mean_norm, 1e-200), self.loss.largest_C / self.loss.unit
        if self.l1:  # the coefficients are then of the order of 1 / ‖x‖, not of 1 / ‖x‖²
            norm = math.sqrt(norm)
        first = min(_FIRST_CONDITION / norm, _FIRST_SHARPNESS * cost)
        return first, min(_LARGEST_CONDITION / norm, _LARGEST_SHARPNESS * cost)

    def penalty(self, weights: Floats) -> float:
        counted = weights[..., :-1] if self.free_intercept else weights
        return float(np.abs(counted).sum()) if self.l1 else dot(counted, counted) / 2

    def penalty_along(self, weights: Floats, direction: Floats) -> tuple[float, float, float]:
        """The penalty's slope and curvature along a direction, and the length up to which they hold."""
        if not self.l1:
            penalised = self.penalised * direction
            return dot(weights, penalised), dot(direction, penalised), math.inf
        # The chord of the L1 penalty, which lies above it.
        moved, signs = weights + direction, np.sign(weights)
        rises = np.where(np.sign(moved) == signs, signs * direction, np.abs(moved) - np.abs(weights))
        return dot(self.penalised, rises), 0.0, 1.0

    def residual(self, weights: Floats, dual_weights: Floats, scale: float) -> float:
        """The size of the least subgradient, without units. ``scale`` is the primal objective."""
        if self.l1:
            excess = np.abs(self.penalised * np.sign(weights) - dual_weights) - self.penalised * (
                weights == 0
            )
            return float(excess.max())
        gradient = self.penalised * weights - dual_weights
        return math.sqrt(dot(gradient, gradient) / max(scale, np.finfo(float).tiny))


class LinearBounds(Bounds):
    """Also keeps the best weights' scores and, of a hard margin, the bound that the coefficients prove."""

    def __init__(self, objective: Objective, tol: float) -> None:
        super().__init__(np.zeros((*objective.loss.shape[1:], objective.design.width)), tol)
        self.objective, self.hard = objective, math.isinf(objective.loss.largest_C)
        self.coefficients, self.scores = np.zeros(objective.loss.shape), np.zeros(objective.loss.shape)
        self.primal, self.dual, self.margin_bound = objective.loss.value(self.scores), 0.0, math.inf
        self.stalled = False

    @property
    def gap(self) -> float:
        """Until a hard margin has a separator, what progress narrows is the bound on its margin."""
        return super().gap if math.isfinite(self.primal) else self.margin_bound

    def inseparable(self) -> bool:
        """Whether the coefficients prove that a hard margin is lost in rounding."""
        if math.isfinite(self.primal) or not self.hard:
            return False
        least = _LEAST_MARGIN_AFTER_STALL if self.stalled else _LEAST_MARGIN
        return self.margin_bound <= least * math.sqrt(self.objective.design.norms.max())

    def update_primal(self, weights: Floats) -> Floats:
        """Keeps the weights if their objective is the lowest so far. Returns their scores."""
        design, loss = self.objective.design, self.objective.loss
        scores = design.scores(weights)
        self._keep(weights, scores)
        # Under a large C, the last trace of a violation costs more than scaling the weights up to clear it.
        margin = loss.least_margin(scores)
        if 0 < margin < math.inf and self.objective.penalty(weights / margin) < self.primal:
            for factor in _SAFETY_FACTORS:
                scaled = weights * (factor / margin)
                if self._keep(scaled, design.scores(scaled)) == 0:
                    break
        return scores

    def try_constant(self) -> None:
        """Tries the intercept alone, on the heavier side. It takes no pass over the data."""
        design, loss = self.objective.design, self.objective.loss
        if design.constant and not self.hard:
            pulls = loss.coefficients(
                np.zeros(loss.shape), np.zeros(loss.shape), math.inf if loss.smooth else 1.0
            )
            score, weights = (
                loss.unit * pulls.sum(axis=0) / np.abs(pulls).sum(axis=0),
                np.zeros_like(self.weights),
            )
            weights[..., -1] = score / design.constant
            self._keep(weights, np.full(loss.shape, score))

    def _keep(self, weights: Floats, scores: Floats) -> float:
        loss = self.objective.loss.value(scores)
        if self.offer(weights, self.objective.penalty(weights) + loss):
            self.scores, self.surplus = scores, self.objective.loss.surplus(scores)
        return loss

    def update_dual(self, coefficients: Floats, dual_weights: Floats | None = None) -> None:
        """Keeps ``β``, made feasible, if its bound is the highest so far."""
        objective, loss = self.objective, self.objective.loss
        if objective.free_intercept:
            coefficients = loss.balanced(coefficients)
            dual_weights = objective.design.combine(coefficients)[..., :-1]
        elif dual_weights is None:
            dual_weights = objective.design.combine(coefficients)
        if objective.l1:
            length = float(np.abs(dual_weights).max(initial=0.0))
        else:
            length = math.sqrt(dot(dual_weights, dual_weights))
        if self.hard:
            # D is linear and the feasible set a cone, so the best multiple of β has a closed form.
            value = loss.dual_value(coefficients)
            if value > 0 and length / value < self.margin_bound:
                self.coefficients, self.margin_bound = coefficients.copy(), length / value
                norm = value / length if length else math.inf
                self.dual = norm if objective.l1 else norm * norm / 2
            return
        if objective.l1:
            coefficients = coefficients / max(length, 1.0)
        dual = loss.dual_value(coefficients) - (0 if objective.l1 else length * length / 2)
        if dual >= self.dual:
            self.coefficients, self.dual = coefficients.copy(), dual
