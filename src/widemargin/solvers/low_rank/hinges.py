"""The loss ``Σ C_i (s (t − f_i))₊``: what the solver keeps for each row, and the sums that it asks for.

A classifier's row has one such hinge, with ``s = t = y``. A regression's has two, with ``s = ±1`` and
``t = y ∓ ε``. Each hinge has a dual variable ``C_i p``, with ``0 ≤ p ≤ 1``, and ``β_i = C_i Σ s p``.

The hinge is smoothed over a width ``h``: with the residual ``r = s (t − f)``, ``p = clip(p₀ + r / h, 0, 1)``.
At ``p₀ = ½`` that is Huber's smoothing, and at the last ``p`` it is a round of the augmented Lagrangian
method. Only rows with ``0 < p < 1``, the *free* ones, have curvature.

Every answer is a sum over the rows, so rows that lie on several machines need only their answers added.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices, dot
from widemargin.engines.nystrom import NystromFeatures

# A row stays active while it is within this many times its own recent change of score from a kink.
_OWN_REACH = 2.0
# Shrinking copies the active rows' data, so it must leave no more than this share of them.
_MOST_ACTIVE = 0.8
# Sampling by leverage adds this share of the mean to each row's, since the leverages are rough.
_UNIFORM_SHARE = 0.2


@dataclass(frozen=True, eq=False)
class Hinges:
    """``signs`` and ``thresholds`` have a row for each of a point's hinges, and a column for each point."""

    signs: Any
    thresholds: Any
    costs: Floats

    @staticmethod
    def margins(positive: Any, costs: Floats) -> "Hinges":
        signs = np.where(positive, np.int8(1), np.int8(-1))[None]
        return Hinges(signs, signs, costs)

    @staticmethod
    def tube(targets: Floats, epsilon: float, costs: Floats) -> "Hinges":
        signs = np.array([[1], [-1]], dtype=np.int8)
        return Hinges(signs.repeat(len(targets), axis=1), targets - epsilon * signs, costs)

    def at(self, points: Indices | slice) -> "Hinges":
        return Hinges(self.signs[:, points], self.thresholds[:, points], self.costs[points])

    def residuals(self, scores: Floats) -> Floats:
        return np.asarray(self.signs * (self.thresholds - scores))

    def coefficients(self, scores: Floats, width: float) -> Floats:
        """``β`` under Huber's smoothing."""
        p = np.clip(0.5 + self.residuals(scores) / width, 0, 1)
        return np.asarray(self.costs * (self.signs * p).sum(axis=0))


@dataclass(frozen=True, eq=False)
class Sums:
    """The first two have a row for the hinges with ``s = 1``, and one for the others."""

    dual_weights: Floats  # Σ C p s φ(x)
    dual_values: Floats  # Σ C p s t
    smoothing_gap: float  # Σ C (r₊ − p r): the part of the duality gap that is due to the smoothing
    free: int
    curvature: float  # Σ C / h over the free hinges
    active: int
    moved: float  # Σ (change of score)² over the active rows, since they were chosen

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(*(value + vars(other)[name] for name, value in vars(self).items()))


class HingeRows:
    """The scores and dual variables of some rows. Steps update only the *active* ones (see `shrink`)."""

    _scores: Floats  # of the active rows

    def __init__(self, features: NystromFeatures, hinges: Hinges, weights: Floats) -> None:
        self.features, self._all = features, hinges
        count, shape = len(hinges.costs), hinges.signs.shape
        self._all_scores = features.scores(weights[None], np.arange(count))[0]
        self._all_p, self._all_centres = np.zeros(shape), np.broadcast_to(0.5, shape)
        self._dual_weights, self._dual_values = np.zeros((2, features.width)), np.zeros(2)
        self._recent_moves = np.zeros(count, np.float32)
        self._activate(None)

    def loss(self) -> float:
        """Without smoothing. All rows must be active."""
        return dot(np.maximum(self._all.residuals(self._all_scores), 0).sum(axis=0), self._all.costs)

    def smooth(self, width: float, recentre: bool) -> Sums:
        """Sets ``h``, and with ``recentre`` sets ``p₀`` to the present ``p``. All rows must be active."""
        self._width = width
        if recentre:
            self._centres = self._all_centres = self._all_p.copy()
        return self._update()

    def shrink(self, reach: float) -> int:
        """Sets aside the rows whose ``p`` holds while their score moves by ``reach``. Returns how many.

        Rows in sparse regions move much more than others, so each one's own recent moves add to its reach.
        """
        self._recent_moves[:] = np.maximum(np.abs(self._scores - self._first_scores), self._recent_moves / 2)
        distances = (np.abs(self._unclipped() - 0.5).min(axis=0) - 0.5) * self._width
        active = np.flatnonzero(distances < reach + _OWN_REACH * self._recent_moves)
        self._activate(active if len(active) < _MOST_ACTIVE * len(distances) else None)
        return len(distances) - len(self._scores)

    def unshrink(self, weights: Floats) -> float:
        """Takes all rows back to where `shrink` found them, and aims at ``weights``. Returns as `aim`."""
        self._all_p[:, self._active] = self._p
        self._all_scores[self._active] = self._first_scores
        self._activate(None)
        self._change = self.features.scores(weights[None], self._active)[0] - self._scores
        return self.slope(1.0)

    def aim(self, direction: Floats) -> float:
        """Finds how the active scores change along a direction of the weights. Returns `slope` at 1."""
        self._change = self.features.scores(direction[None], self._active)[0]
        return self.slope(1.0)

    def slope(self, length: float) -> float:
        """How much the smoothed loss's slope along the direction has risen at this length."""
        start, rates = self._unclipped(), self._hinges.signs * self._change
        fall = np.clip(start, 0, 1) - np.clip(start - length / self._width * rates, 0, 1)
        return dot((fall * rates).sum(axis=0), self._hinges.costs)

    def step(self, length: float) -> Sums:
        self._scores = self._scores + length * self._change
        del self._change
        if self._shrunk is None:
            self._all_scores = self._scores
        return self._update()

    def hessian(self, share: float, sketch: Floats | None, dtype: Any) -> Any:
        """The lower triangle of the smoothed loss's Hessian, estimated from a ``share`` of the free rows.

        They are drawn by their leverage, which the squares of their scores under ``sketch`` estimate.
        """
        at, curvatures = self._free()
        if share < 1 and len(at):
            chances = curvatures
            if sketch is not None:
                chances = chances * np.square(self.features.scores(sketch, at)).sum(axis=0)
                chances += _UNIFORM_SHARE * chances.mean()
            for _ in range(4):  # what the cap at 1 takes from some rows goes to the others
                chances = np.minimum(chances * (share / chances.mean()), 1)
            drawn = np.random.default_rng(len(at)).random(len(at)) < chances
            at, curvatures = at[drawn], curvatures[drawn] / chances[drawn]
        return self.features.outer_products(at, curvatures, dtype)

    def hessian_root(self) -> list[Floats]:
        """The columns of ``J``, where that Hessian is ``J Jᵀ``. In a list, so that adding joins them."""
        at, curvatures = self._free()
        return [self.features.block(at, np.sqrt(curvatures), np.float64)] if len(at) else []

    @property
    def _active(self) -> Indices:
        return np.arange(len(self._all_scores)) if self._shrunk is None else self._shrunk

    def _activate(self, active: Indices | None) -> None:
        """None is all rows, whose arrays are then used in place."""
        self._shrunk, rows = active, slice(None) if active is None else active
        self._hinges, self._p, self._centres = (
            self._all.at(rows),
            self._all_p[:, rows],
            self._all_centres[:, rows],
        )
        self._scores = self._first_scores = self._all_scores[rows]

    def _unclipped(self) -> Floats:
        return np.asarray(self._centres + self._hinges.residuals(self._scores) / self._width)

    def _free(self) -> tuple[Indices, Floats]:
        """The free rows, and their curvatures."""
        costs = ((self._p > 0) & (self._p < 1)).sum(axis=0) * self._hinges.costs
        free = np.flatnonzero(costs)
        return self._active[free], costs[free] / self._width

    def _update(self) -> Sums:
        """Brings ``p`` up to date with the scores. Only rows whose ``p`` changes cost kernel values."""
        hinges, residuals = self._hinges, self._hinges.residuals(self._scores)
        p, active = np.clip(self._centres + residuals / self._width, 0, 1), self._active
        for side, sign in enumerate((1, -1)):
            hinge, row = np.nonzero((p != self._p) & (hinges.signs == sign))
            change = sign * hinges.costs[row] * (p[hinge, row] - self._p[hinge, row])
            self._dual_weights[side] += self.features.combine(change, active[row])
            self._dual_values[side] += dot(change, hinges.thresholds[hinge, row])
        self._p[:] = p
        gap = dot((np.maximum(residuals, 0) - p * residuals).sum(axis=0), hinges.costs)
        curvatures, moves = self._free()[1], self._scores - self._first_scores
        counts = len(curvatures), float(curvatures.sum()), len(active), dot(moves, moves)
        return Sums(self._dual_weights.copy(), self._dual_values.copy(), gap, *counts)
