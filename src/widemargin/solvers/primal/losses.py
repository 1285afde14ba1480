"""Losses on one score a point. ``C`` has one positive entry a point, and ``signs`` are ±1."""

import math
from functools import partial
from typing import Any

import numpy as np

from widemargin._arrays import Floats
from widemargin.engines.design import Design
from widemargin.solvers.primal.curvature import Curvature
from widemargin.solvers.primal.objective import Loss, NativeSolver, Objective, dot


class InsensitiveLoss(Loss):
    """``Σ C_i ξ_i`` or ``Σ C_i ξ_i²``, where ``ξ_i = (|t_i − f_i| − ε)₊``.

    If ``one_sided``, the targets are signs and a score beyond its target costs nothing. The dual value is
    ``Σ t_i β_i − ε|β_i| − ½ d_i β_i²``, with ``|β_i| ≤ C_i`` and ``d = 0``. For the squared loss, ``β`` has
    no such bound and ``d_i = 1 / (2 C_i)``.
    """

    smoothable = True

    def __init__(self, targets: Floats, C: Floats, *, squared: bool, one_sided: bool, epsilon: float = 0.0):
        self.targets, self.C, self.epsilon, self.one_sided = targets, C, float(epsilon), one_sided
        self.shape, self.largest_C = targets.shape, float(C.max())
        self.smooth = squared and math.isfinite(self.largest_C)
        self.diagonal = 0.5 / C if self.smooth else np.zeros(len(C))
        bound = np.full(len(C), math.inf) if squared else C
        self.lower, self.upper = -bound, bound
        if one_sided:
            self.lower, self.upper = np.where(targets > 0, 0.0, -bound), np.where(targets > 0, bound, 0.0)
        else:
            self.unit = float(np.abs(targets - targets.mean()).mean() or np.abs(targets).max() or 1.0)

    def value(self, scores: Floats) -> float:
        slacks = 1 - self.targets * scores if self.one_sided else np.abs(self.targets - scores) - self.epsilon
        slacks = np.maximum(slacks, 0)
        if math.isinf(self.largest_C):
            return math.inf if slacks.any() else 0.0
        return dot(self.C * slacks, slacks) if self.smooth else dot(self.C, slacks)

    def dual_value(self, coefficients: Floats) -> float:
        gain = dot(self.targets - self.diagonal * coefficients / 2, coefficients)
        return gain - self.epsilon * float(np.abs(coefficients).sum()) if self.epsilon else gain

    def coefficients(self, scores: Floats, multipliers: Floats, sigma: float) -> Floats:
        residuals = self.targets - scores
        if math.isfinite(sigma):
            residuals += multipliers / sigma
        if self.epsilon:
            residuals -= np.clip(residuals, -self.epsilon, self.epsilon)
        residuals /= self.diagonal + 1 / sigma
        return np.minimum(np.maximum(residuals, self.lower, out=residuals), self.upper, out=residuals)

    def curvature(self, coefficients: Floats, sigma: float) -> Curvature:
        inside = (self.lower < coefficients) & (coefficients < self.upper)
        rows = np.flatnonzero(inside & (coefficients != 0) if self.epsilon else inside)
        weights = 1 / (self.diagonal[rows] + 1 / sigma)
        return Curvature(rows, weights, min(sigma, 2 * self.largest_C) if self.smooth else sigma)

    def least_margin(self, scores: Floats) -> float:
        return float((self.targets * scores).min()) if self.one_sided else math.nan

    def margin_distances(self, scores: Floats) -> Floats | None:
        return self.targets * scores - 1 if self.one_sided else None

    def newton(self, objective: Objective) -> NativeSolver | None:
        if math.isinf(self.largest_C):
            return None
        design, sigmas = objective.design, (math.inf, math.inf) if self.smooth else objective.sigmas
        terms = self.targets, self.lower, self.upper, self.diagonal, self.epsilon, self.unit
        arguments: tuple[Any, ...] = *terms, *sigmas, objective.free_intercept, objective.l1, design.threads
        return partial(design.core.linear_newton_box, design.rows, *arguments)

    def descent(self, design: Design, free_intercept: bool, share: float) -> NativeSolver:
        terms = np.empty((design.count, 5))
        for column, values in enumerate((self.targets, self.lower, self.upper, self.diagonal, design.norms)):
            terms[:, column] = values
        return partial(
            design.core.linear_descend_box, design.rows, terms, self.epsilon, free_intercept, share
        )


def hinge(signs: Floats, C: Floats, squared: bool = False) -> Loss:
    """``Σ C_i (1 − y_i f_i)₊``, or of its squares. An infinite ``C`` is the hard margin."""
    return InsensitiveLoss(signs, C, squared=squared, one_sided=True)


def insensitive(targets: Floats, C: Floats, epsilon: float, squared: bool = False) -> Loss:
    """``Σ C_i (|t_i − f_i| − ε)₊``, or of its squares."""
    return InsensitiveLoss(targets, C, squared=squared, one_sided=False, epsilon=epsilon)


def least_squares(targets: Floats, C: Floats) -> Loss:
    """``Σ C_i (t_i − f_i)²``."""
    return InsensitiveLoss(targets, C, squared=True, one_sided=False)


def entropy(p: Floats) -> Floats:
    """``−p ln p``, which is zero at zero and NaN below."""
    with np.errstate(invalid="ignore"):
        return np.asarray(-p * np.log(p + (p == 0)))


def entropy_of_rest(p: Floats) -> Floats:
    """``entropy(1 − p)``, with all its digits where ``p`` is small."""
    with np.errstate(invalid="ignore"):
        return np.asarray((p - 1) * np.log1p((p == 1) - p))


class Logistic(Loss):
    """``Σ C_i ln(1 + exp(−y_i f_i))``. The dual value is the entropy of ``y_i β_i / C_i``."""

    smooth, smoothable = True, False

    def __init__(self, signs: Floats, C: Floats) -> None:
        self.signs, self.C = signs, C
        self.shape, self.largest_C = signs.shape, float(C.max())

    def value(self, scores: Floats) -> float:
        return dot(self.C, np.asarray(np.logaddexp(0, -self.signs * scores)))

    def dual_value(self, coefficients: Floats) -> float:
        wrong = self.signs * coefficients / self.C
        return dot(self.C, entropy(wrong) + entropy_of_rest(wrong))

    def coefficients(self, scores: Floats, multipliers: Floats, sigma: float) -> Floats:
        with np.errstate(over="ignore"):
            return np.asarray(self.signs * self.C / (1 + np.exp(self.signs * scores)))

    def curvature(self, coefficients: Floats, sigma: float) -> Curvature:
        sizes = np.abs(coefficients)
        weights = sizes * (1 - sizes / self.C)
        rows = np.flatnonzero(weights > 0)
        return Curvature(rows, weights[rows], self.largest_C / 4)

    def newton(self, objective: Objective) -> NativeSolver:
        design = objective.design
        options = objective.free_intercept, objective.l1, design.threads
        return partial(design.core.linear_newton_logistic, design.rows, self.signs * self.C, *options)
