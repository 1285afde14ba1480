"""Losses: convex functions of the scores ``f``, each with its dual.

A convex loss is ``max_β D(β) − β·f`` over a set of feasible coefficients ``β``, and ``D`` is its *dual
value*. This module has the losses on one score a point. ``C`` has an entry for each point, and signs are ±1.
"""

import math
from abc import ABC, abstractmethod
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices, dot
from widemargin.problems.curvature import Curvature

# A point is heavy if its rows have, in all, this many times the C of the median point.
_HEAVY_FACTOR = 10.0
# Copies matter only where they are most of the rows, which a sample of about this many shows.
_SAMPLE_ROWS = 256


class Loss(ABC):
    """A convex function of the scores.

    Attributes
    ----------
    shape
        That of the scores.
    smooth
        Whether it is differentiable, so that `coefficients` takes an infinite ``sigma``.
    smoothable
        Whether `coefficients` takes a finite ``sigma``, as the augmented Lagrangian method needs.
    unit
        The typical size of a score, which makes tolerances free of units.
    """

    C: Floats
    shape: tuple[int, ...]
    smooth: bool
    smoothable: bool
    unit: float = 1.0

    @cached_property
    def largest_C(self) -> float:
        """It is infinite for a hard margin."""
        return float(np.maximum.reduce(self.C, initial=0.0))

    @cached_property
    def least_C(self) -> float:
        return float(np.minimum.reduce(self.C, initial=math.inf))

    @abstractmethod
    def value(self, scores: Floats) -> float: ...

    @abstractmethod
    def dual_value(self, coefficients: Floats) -> float:
        """``D(β)``. A logistic loss gives NaN for infeasible ``β``."""

    @abstractmethod
    def coefficients(self, scores: Floats, multipliers: Floats, sigma: float) -> Floats:
        """The feasible ``β`` that maximises ``D(β) − β·scores − ‖β − multipliers‖² / (2 sigma)``.

        It is minus the gradient of that maximum: a smoothed loss, or at infinite sigma the loss itself.
        """

    @abstractmethod
    def curvature(self, coefficients: Floats, sigma: float) -> Curvature:
        """The smoothed loss's second derivative, at the scores that gave these coefficients."""

    def surplus(self, scores: Floats) -> float:
        """The part of `value` that is due to heavy points' excess weight.

        Rows with equal scores count as one point, so many copies of a row are as heavy as a large weight.
        Where heavy points contradict one another, no model can remove their loss.
        """
        if len(scores) != len(self.C) or math.isinf(self.largest_C):
            return 0.0
        keys, heavy = scores if scores.ndim == 1 else scores[:, 0], self._of_heavy_rows
        if len(keys) > _SAMPLE_ROWS:
            sample = np.sort(keys[:: len(keys) // _SAMPLE_ROWS])
            if 2 * np.count_nonzero(sample[1:] == sample[:-1]) > len(sample):
                points = np.unique(keys, return_inverse=True)[1]
                heavy = self._of_excess(np.asarray(np.bincount(points, self.C), float), points)
        return heavy.value(scores) if heavy else 0.0

    @cached_property
    def _of_heavy_rows(self) -> "Loss | None":
        """`_of_excess`, where each row is a point."""
        even = self.largest_C <= _HEAVY_FACTOR * self.least_C
        return None if even else self._of_excess(self.C, slice(None))

    def _of_excess(self, totals: Floats, points: Indices | slice) -> "Loss":
        """The same loss with only the excess weights. ``totals`` has the ``C`` of the rows' ``points``."""
        most = _HEAVY_FACTOR * np.median(totals[totals > 0]) if totals.any() else math.inf
        heavy = copy(self)
        heavy.C = (
            self.C * (1 - np.divide(most, totals, out=np.ones(len(totals)), where=totals > most))[points]
        )
        return heavy

    def feasible(self, coefficients: Floats) -> Floats:
        """The nearest feasible coefficients, for a start from those of another ``C``."""
        if not self.smoothable:  # its solver starts from the weights alone
            return np.zeros(self.shape)
        return self.coefficients(np.zeros(self.shape), coefficients.astype(np.float64), 1e-100)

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


@dataclass(eq=False)
class BoxLoss(Loss):
    """The hinge, the tube and least squares: ``Σ C_i ξ_i`` or ``Σ C_i ξ_i²``, with ``ξ = (|t − f| − ε)₊``.

    If ``one_sided``, the targets are signs and a score beyond its target costs nothing. The dual value is
    ``Σ t_i β_i − ε|β_i| − ½ d_i β_i²``, where ``β`` lies in the `box` and ``d`` is the `diagonal`.

    Making one copies nothing, and signs may be small integers.
    """

    targets: Any
    C: Floats
    squared: bool = False
    one_sided: bool = False
    epsilon: float = 0.0

    smoothable = True

    def __post_init__(self) -> None:
        self.shape, self.smooth = self.targets.shape, self.squared and math.isfinite(self.largest_C)

    @cached_property
    def unit(self) -> float:  # type: ignore[override]
        if self.one_sided:
            return 1.0
        t = self.targets
        return float(np.abs(t - t.sum() / t.size).sum() / t.size or np.abs(t).max() or 1.0)

    @cached_property
    def diagonal(self) -> Floats | None:
        """``d_i = 1 / (2 C_i)`` for a squared loss. The other has no such term."""
        if not self.squared:
            return None
        return np.divide(0.5, self.C, out=np.zeros(self.shape), where=self.least_C > 0 or self.C > 0)

    def box(self) -> tuple[Floats, Floats]:
        """The lower and upper bounds of ``β``. A point whose ``C`` is zero is held at zero."""
        limits = np.where(self.C > 0, np.inf, 0.0) if self.squared else self.C
        if not self.one_sided:
            return -limits, limits
        signed = self.targets * limits
        return np.minimum(signed, 0.0), np.maximum(signed, 0.0, out=signed)

    def at(self, points: Indices | slice) -> "BoxLoss":
        """The loss of some of the points."""
        return BoxLoss(self.targets[points], self.C[points], self.squared, self.one_sided, self.epsilon)

    def excess(self, scores: Floats) -> Floats:
        """The slack ``ξ`` where that is positive, and elsewhere minus the distance to where it would be."""
        excess = 1.0 - self.targets * scores if self.one_sided else np.abs(self.targets - scores)
        return np.asarray(excess - self.epsilon if self.epsilon else excess)

    def slacks(self, scores: Floats) -> Floats:
        return np.maximum(self.excess(scores), 0.0)

    def value(self, scores: Floats) -> float:
        slacks = self.slacks(scores)
        if math.isinf(self.largest_C):
            return math.inf if slacks.any() else 0.0
        return dot(self.C * slacks if self.squared else self.C, slacks)

    def dual_value(self, coefficients: Floats) -> float:
        targets = self.targets if self.diagonal is None else self.targets - self.diagonal * coefficients / 2
        gain = dot(targets, coefficients)
        return gain - self.epsilon * float(np.abs(coefficients).sum()) if self.epsilon else gain

    def coefficients(self, scores: Floats, multipliers: Floats, sigma: float) -> Floats:
        values = self.targets - scores
        if math.isfinite(sigma):
            values += multipliers / sigma
        sides = self.targets if self.one_sided else np.sign(values)
        values *= sides
        if self.epsilon:
            values -= self.epsilon
        if self.diagonal is None:
            values /= 1 / sigma
        else:
            values /= (self.diagonal if self.least_C else np.where(self.C, self.diagonal, np.inf)) + 1 / sigma
        np.maximum(values, 0.0, out=values)
        if not self.squared:
            np.minimum(values, self.C, out=values)
        return np.asarray(np.multiply(values, sides, out=values))

    def curvature(self, coefficients: Floats, sigma: float) -> Curvature:
        inside = np.abs(coefficients) < (math.inf if self.squared else self.C)
        if not self.least_C:
            inside &= self.C > 0
        rows = (inside & (coefficients != 0) if self.one_sided or self.epsilon else inside).nonzero()[0]
        weights = 1 / ((np.zeros(len(rows)) if self.diagonal is None else self.diagonal[rows]) + 1 / sigma)
        return Curvature(rows, weights, min(sigma, 2 * self.largest_C) if self.smooth else sigma)

    def least_margin(self, scores: Floats) -> float:
        return float((self.targets * scores).min()) if self.one_sided else math.nan


def hinge(signs: Any, C: Floats, squared: bool = False) -> BoxLoss:
    """``Σ C_i (1 − y_i f_i)₊``, or of its squares. An infinite ``C`` is the hard margin."""
    return BoxLoss(signs, C, squared, one_sided=True)


def margin_hinge(C: Any = 1.0) -> BoxLoss:
    """The `hinge` as a function of the margins ``y f``."""
    return hinge(np.float64(1), C)


def insensitive(targets: Floats, C: Floats, epsilon: float, squared: bool = False) -> BoxLoss:
    """``Σ C_i (|t_i − f_i| − ε)₊``, or of its squares."""
    return BoxLoss(targets, C, squared, epsilon=float(epsilon))


def least_squares(targets: Floats, C: Floats) -> BoxLoss:
    """``Σ C_i (t_i − f_i)²``."""
    return BoxLoss(targets, C, squared=True)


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
        self.signs, self.C, self.shape = signs, C, signs.shape

    def at(self, points: Indices | slice) -> "Logistic":
        """The loss of some of the points."""
        return Logistic(self.signs[points], self.C[points])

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
