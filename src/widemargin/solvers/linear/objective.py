"""What the linear solvers minimise, ``penalty(w) + loss(Xw)``, and the bounds that they keep on its optimum.

A loss is convex, so ``loss(f) = max_β gain(β) − β·f`` over a set of feasible coefficients ``β``. Any feasible
``β`` then gives the lower bound ``gain(β) − ½‖Xᵀβ‖²`` under the L2 penalty, and ``gain(β)`` under the L1
penalty if ``‖Xᵀβ‖∞ ≤ 1``. A free intercept also needs ``Σβ = 0``.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from widemargin._arrays import Floats
from widemargin.engines.design import Design
from widemargin.solvers.linear.curvature import Curvature

# (coefficients, weights, tolerance, passes, seed) → (passes made, violation). It changes its arrays in place.
Descent: TypeAlias = Callable[[Floats, Floats, float, float, int], tuple[float, float]]

# A smaller relative gap cannot be told from the rounding of the sums that make it.
LEAST_TOL = 1e-13
# Nor a margin this small, beside the longest point, from none: the second once the solver has stalled.
_LEAST_MARGIN = (1e-13, 1e-7)
# A hard margin's weights are stretched this much beyond need, so that rounding leaves no point short.
_STRETCHES = (1 + 4e-15, 1 + 1e-12, 1 + 1e-9, 1 + 1e-6)


def dot(u: Floats, v: Floats) -> float:
    """Not BLAS's, whose rounding depends on its threads."""
    return float(np.einsum("i,i", u.ravel(), v.ravel()))


class Loss(ABC):
    """A convex function of the scores.

    Attributes
    ----------
    shape
        That of the scores.
    strength
        The largest ``C_i``. It is infinite for a hard margin.
    smooth
        Whether `respond` takes an infinite stiffness.
    kinked
        Whether `respond` takes a finite one.
    unit
        The size of a score.
    """

    shape: tuple[int, ...]
    strength: float
    smooth: bool
    kinked: bool
    unit: float = 1.0

    @abstractmethod
    def value(self, scores: Floats) -> float: ...

    @abstractmethod
    def gain(self, coefficients: Floats) -> float:
        """For feasible coefficients. A logistic loss gives NaN for others."""

    @abstractmethod
    def respond(self, scores: Floats, anchor: Floats, stiffness: float) -> Floats:
        """The feasible ``β`` that maximises ``gain(β) − β·scores − ‖β − anchor‖² / (2 stiffness)``.

        It is minus the gradient of that maximum: a smoothed loss, or at infinite stiffness the loss itself.
        """

    @abstractmethod
    def curvature(self, coefficients: Floats, stiffness: float) -> Curvature:
        """The smoothed loss's second derivative, where it responded with these coefficients."""

    def balanced(self, coefficients: Floats) -> Floats:
        """Feasible coefficients near these, with sum zero: the heavier side is shrunk."""
        above, below = np.maximum(coefficients, 0), np.minimum(coefficients, 0)
        up, down = above.sum(), -below.sum()
        if up == down:
            return coefficients
        return np.asarray(above * (down / up) + below if up > down else above + below * (up / down))

    def least_margin(self, scores: Floats) -> float:
        """The smallest margin, for a loss that is zero once every margin is 1. Otherwise NaN."""
        return math.nan

    def clearance(self, scores: Floats) -> Floats | None:
        """How far each point's score can move before it costs anything, where that is known."""
        return None

    def small_newton(self, design: Design, free_intercept: bool) -> Descent | None:
        """Newton's method in one native call, if this loss has it."""
        return None

    def descent(self, design: Design, free_intercept: bool, share: float) -> Descent | None:
        """Native coordinate descent on the dual, if this loss has it. ``share`` damps the intercept."""
        return None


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

    def penalty(self, weights: Floats) -> float:
        return dot(np.abs(weights), self.penalised) if self.l1 else dot(weights * self.penalised, weights) / 2

    def residual(self, weights: Floats, image: Floats, scale: float) -> float:
        """The size of the least subgradient, without units. ``image`` is ``Xᵀβ``; ``scale``, the primal."""
        if self.l1:
            excess = np.abs(self.penalised * np.sign(weights) - image) - self.penalised * (weights == 0)
            return float(excess.max())
        gradient = self.penalised * weights - image
        return math.sqrt(dot(gradient, gradient) / max(scale, np.finfo(float).tiny))


class Bounds:
    """The best weights and the best feasible coefficients seen so far, and their objectives."""

    def __init__(self, objective: Objective, tol: float) -> None:
        self.objective, self.tol = objective, max(tol, LEAST_TOL)
        self.hard = math.isinf(objective.loss.strength)
        self.weights = np.zeros_like(objective.penalised)
        self.coefficients = np.zeros(objective.loss.shape)
        self.scores = np.zeros(objective.loss.shape)
        self.primal, self.dual = objective.loss.value(self.scores), 0.0
        self.margin_bound = math.inf

    @property
    def converged(self) -> bool:
        return math.isfinite(self.primal) and self.primal - self.dual <= self.tol * self.primal

    def inseparable(self, stalled: bool = False) -> bool:
        """Whether the coefficients prove that a hard margin is lost in rounding."""
        if math.isfinite(self.primal) or not self.hard:
            return False
        return self.margin_bound <= _LEAST_MARGIN[stalled] * math.sqrt(self.objective.design.norms.max())

    def offer_weights(self, weights: Floats) -> Floats:
        """Keeps them if they are the best. Returns their scores."""
        design, loss = self.objective.design, self.objective.loss
        scores = design.scores(weights)
        self._keep(weights, scores)
        # Under a large C, the last trace of a violation costs more than stretching the weights to clear it.
        margin = loss.least_margin(scores)
        if 0 < margin < math.inf and self.objective.penalty(weights / margin) < self.primal:
            for stretch in _STRETCHES:
                stretched = weights * (stretch / margin)
                if self._keep(stretched, design.scores(stretched)) == 0:
                    break
        return scores

    def _keep(self, weights: Floats, scores: Floats) -> float:
        loss = self.objective.loss.value(scores)
        primal = self.objective.penalty(weights) + loss
        # Of two that tie to rounding, the later is nearer the minimiser.
        if primal <= self.primal * (1 + 1e-14):
            self.weights, self.scores, self.primal = weights.copy(), scores, primal
        return loss

    def offer_coefficients(self, coefficients: Floats, image: Floats | None = None) -> None:
        """Keeps them, made feasible, if they are the best. ``image`` is ``Xᵀβ``, if that is known."""
        objective, loss = self.objective, self.objective.loss
        if objective.free_intercept:
            coefficients, image = loss.balanced(coefficients), None
        if image is None:
            image = objective.design.combine(coefficients)
        image = image * objective.penalised
        length = float(np.abs(image).max()) if objective.l1 else math.sqrt(dot(image, image))
        if self.hard:
            # The gain is linear and the feasible set a cone, so the best multiple of β has a closed form.
            gain = loss.gain(coefficients)
            if gain > 0 and length / gain < self.margin_bound:
                self.coefficients, self.margin_bound = coefficients.copy(), length / gain
                reach = gain / length if length else math.inf
                self.dual = reach if objective.l1 else reach * reach / 2
            return
        if objective.l1:
            coefficients = coefficients / max(length, 1.0)
        dual = loss.gain(coefficients) - (0 if objective.l1 else length * length / 2)
        if dual >= self.dual:
            self.coefficients, self.dual = coefficients.copy(), dual
