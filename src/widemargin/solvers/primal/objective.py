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

# A solver that runs in C++ and changes its arrays in place:
# (coefficients, weights, tolerance, most passes, seed) → (passes made, largest violation).
NativeSolver: TypeAlias = Callable[[Floats, Floats, float, float, int], tuple[float, float]]

# A smaller relative gap cannot be told from the rounding of the sums that make it.
LEAST_TOL = 1e-13
# A margin under this share of the longest point counts as none. The second applies once the solver stalls.
_LEAST_MARGIN = (1e-13, 1e-7)
# A hard margin's weights are scaled up by one of these, so that rounding leaves no margin under 1.
_SAFETY_FACTORS = (1 + 4e-15, 1 + 1e-12, 1 + 1e-9, 1 + 1e-6)
# The first and the largest sigma. Each pair (a, b) stands for the lesser of a / ‖x‖² and b C.
_FIRST_SIGMA, _LARGEST_SIGMA = (100.0, 10.0), (1e30, 1e7)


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

    @cached_property
    def sigmas(self) -> tuple[float, float]:
        """The first and the largest penalty parameter of the augmented Lagrangian method."""
        norm, cost = max(self.design.mean_norm, 1e-200), self.loss.largest_C / self.loss.unit
        if self.l1:  # the coefficients are then of the order of 1 / ‖x‖, not of 1 / ‖x‖²
            norm = math.sqrt(norm)
        first, largest = (min(a / norm, b * cost) for a, b in (_FIRST_SIGMA, _LARGEST_SIGMA))
        return first, largest

    def penalty(self, weights: Floats) -> float:
        return dot(np.abs(weights), self.penalised) if self.l1 else dot(weights * self.penalised, weights) / 2

    def residual(self, weights: Floats, dual_weights: Floats, scale: float) -> float:
        """The size of the least subgradient, without units. ``scale`` is the primal objective."""
        if self.l1:
            excess = np.abs(self.penalised * np.sign(weights) - dual_weights) - self.penalised * (
                weights == 0
            )
            return float(excess.max())
        gradient = self.penalised * weights - dual_weights
        return math.sqrt(dot(gradient, gradient) / max(scale, np.finfo(float).tiny))


class Bounds:
    """The best weights and feasible coefficients seen so far, their objectives, and the work done."""

    def __init__(self, objective: Objective, tol: float) -> None:
        self.objective, self.tol = objective, max(tol, LEAST_TOL)
        self.hard = math.isinf(objective.loss.largest_C)
        self.weights = np.zeros_like(objective.penalised)
        self.coefficients = np.zeros(objective.loss.shape)
        self.scores = np.zeros(objective.loss.shape)
        self.primal, self.dual = objective.loss.value(self.scores), 0.0
        self.margin_bound, self.iterations = math.inf, 0

    @property
    def converged(self) -> bool:
        return self.within(self.tol)

    def within(self, share: float) -> bool:
        """Whether the gap is at most this share of the objective."""
        return math.isfinite(self.primal) and self.primal - self.dual <= share * self.primal

    def inseparable(self, stalled: bool = False) -> bool:
        """Whether the coefficients prove that a hard margin is lost in rounding."""
        if math.isfinite(self.primal) or not self.hard:
            return False
        return self.margin_bound <= _LEAST_MARGIN[stalled] * math.sqrt(self.objective.design.norms.max())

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
        primal = self.objective.penalty(weights) + loss
        # Of two that tie to rounding, the later is nearer the minimiser.
        if primal <= self.primal * (1 + 1e-14):
            self.weights, self.scores, self.primal = weights.copy(), scores, primal
        return loss

    def update_dual(self, coefficients: Floats, dual_weights: Floats | None = None) -> None:
        """Keeps ``β``, made feasible, if its bound is the highest so far."""
        objective, loss = self.objective, self.objective.loss
        if objective.free_intercept:
            coefficients, dual_weights = loss.balanced(coefficients), None
        if dual_weights is None:
            dual_weights = objective.design.combine(coefficients)
        dual_weights = dual_weights * objective.penalised
        length = (
            float(np.abs(dual_weights).max()) if objective.l1 else math.sqrt(dot(dual_weights, dual_weights))
        )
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
