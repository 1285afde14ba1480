"""Some of a low-rank fit's rows: what the solver keeps for each, and the sums that it asks for.

Every row's loss is smoothed over the same width, whatever its ``C``. So a row keeps its *share* ``β / C``,
which is its coefficient under a ``C`` of 1. Only rows whose share is between its bounds, the *free* ones,
have curvature. Every answer is a sum over the rows, so the answers of several machines are simply added.
"""

import math
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices, dot
from widemargin.engines.nystrom import NystromFeatures
from widemargin.problems.losses import BoxLoss, Logistic

# A row stays active while it is within this many times its own recent change of score from a kink.
_OWN_REACH = 2.0
# Sampling by leverage adds this share of the mean to each row's, since the leverages are rough.
_UNIFORM_SHARE = 0.2


def huber(loss: BoxLoss, width: float) -> tuple[BoxLoss, float]:
    """The loss and width that, smoothed around multipliers of zero, straddle each kink as Huber's does."""
    epsilon = loss.epsilon - width / 2
    if loss.one_sided or epsilon >= 0:
        return replace(loss, epsilon=epsilon), width
    return replace(loss, epsilon=0.0), width + epsilon  # the smoothings of the tube's two kinks meet


@dataclass(frozen=True, eq=False)
class Sums:
    """The first two have a row for the positive coefficients, and one for the negative."""

    dual_weights: Floats  # Σ β φ(x)
    dual_values: Floats  # D(β)
    smoothing_gap: float  # loss(f) − D(β) + β·f: the part of the duality gap that is due to the smoothing
    free: int
    curvature: float  # Σ C / width over the free rows
    active: int
    moved: float  # Σ (change of score)² over the active rows, since they were chosen

    def gradient(self, weights: Floats) -> Floats:
        """Of the smoothed objective, at the weights that gave these sums."""
        return np.asarray(np.append(weights[:-1], 0) - self.dual_weights.sum(axis=0))

    def dual(self) -> float:
        """The intercept needs ``Σβ = 0``, so the heavier side's coefficients are scaled down to that."""
        totals = np.abs(self.dual_weights[:, -1])
        shares = np.divide(totals.min(), totals, out=np.ones(2), where=totals > 0)
        weights = (shares @ self.dual_weights)[:-1]
        return dot(shares, self.dual_values) - dot(weights, weights) / 2

    def lagrangian(self, weights: Floats) -> float:
        """The objective at the weights that gave these sums, less the smoothing's gap."""
        loss = self.dual_values.sum() - dot(weights, self.dual_weights.sum(axis=0))
        return float(dot(weights[:-1], weights[:-1]) / 2 + loss)

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(*(value + vars(other)[name] for name, value in vars(self).items()))


class Part:
    """The scores and shares of some rows, under a loss with kinks.

    Steps update only the *active* ones (see `shrink`). Where kernel values are costly, the first pass also
    finds the rows' leverages under ``sketch``, and those serve every `hessian`.
    """

    _scores: Floats  # of the active rows

    def __init__(self, features: NystromFeatures, loss: Any, weights: Floats, sketch: Floats | None) -> None:
        self.features, self._whole, count = features, loss, len(loss.C)
        self._all_scores = np.zeros(count)
        self._all_shares, self._all_multipliers = np.zeros(count), np.broadcast_to(0.0, count)
        self._dual_weights, self._dual_values = np.zeros((2, features.width)), np.zeros(2)
        self._recent_moves = np.zeros(count, np.float32)
        self._activate(None)
        sketch = sketch if features.is_costly else None
        scores = self._changes_along(weights[None] if sketch is None else np.vstack([weights, sketch]))
        self._leverages = None if sketch is None else np.square(scores[1:]).sum(axis=0)
        self._scores += scores[0]
        self._first_scores = self._scores

    def loss(self) -> float:
        """Without smoothing. All rows must be active."""
        return float(self._whole.value(self._all_scores))

    def surplus(self) -> float:
        """`Loss.surplus`. All rows must be active."""
        return float(self._whole.surplus(self._all_scores))

    def smooth(self, width: float, recentre: bool) -> Sums:
        """Around the present shares, or else by Huber's smoothing. All rows must be active."""
        if recentre:
            self._all_multipliers = self._all_shares.copy()
        self._set_width(width, recentre)
        self._activate(None)
        return self._update()

    def shrink(self, reach: float, most_active: float) -> int:
        """Sets aside the rows whose share holds while their score moves by ``reach``. Returns how many.

        Rows in sparse regions move much more than others, so each one's own recent moves add to its reach.
        None is set aside if over the share ``most_active`` would be left.
        """
        self._recent_moves[:] = np.maximum(np.abs(self._scores - self._first_scores), self._recent_moves / 2)
        # A row is free while this is between zero and the width.
        excess = self._smoothed.excess(self._scores - self._width * self._multipliers)
        distances = np.abs(excess - self._width / 2) - self._width / 2
        active = np.flatnonzero(distances < reach + _OWN_REACH * self._recent_moves)
        self._activate(active if len(active) < most_active * len(distances) else None)
        self._first_scores = self._scores
        return len(distances) - len(self._scores)

    def unshrink(self, weights: Floats) -> float:
        """Takes all rows back to where `shrink` found them, and aims at ``weights``. Returns as `aim`."""
        self._all_shares[self._active] = self._shares
        self._all_scores[self._active] = self._first_scores
        self._activate(None)
        self._first_scores = self._scores
        self._change = self.features.scores(weights[None], self._active)[0] - self._scores
        return self.rise(1.0)

    def aim(self, direction: Floats) -> float:
        """Finds how the active scores change along a direction of the weights. Returns `rise` at 1."""
        self._change = self._changes_along(direction[None])[0]
        return self.rise(1.0)

    def rise(self, length: float) -> float:
        """How much the smoothed loss's slope along the direction has risen at this length."""
        fall = self._shares_at(self._scores) - self._shares_at(self._scores + length * self._change)
        return dot(fall * self._change, self._loss.C)

    def step(self, length: float) -> Sums:
        self._scores = self._scores + length * self._change
        del self._change
        if self._shrunk is None:
            self._all_scores = self._scores
        return self._update()

    def trial(self, move: Floats) -> Sums:
        """The sums if the weights moved so far, but costly rows kept their shares. Nothing changes here."""
        twin = copy(self)
        for name in "_shares", "_dual_weights", "_dual_values":
            setattr(twin, name, getattr(self, name).copy())
        if not self.features.is_costly:
            twin._scores = self._scores + self._changes_along(move[None])[0]
        return twin._update()

    def hessian(self, share: float, sketch: Floats | None, dtype: Any) -> Any:
        """The lower triangle of the smoothed loss's Hessian, estimated from a ``share`` of the free rows.

        They are drawn by their leverage, which the squares of their scores under ``sketch`` estimate.
        """
        at, curvatures = self._free()
        if share < 1 and len(at):
            chances = curvatures
            if (leverages := self._leverages_of(at, sketch)) is not None:
                chances = chances * leverages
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
        self._loss, self._scores = self._whole.at(rows), self._all_scores[rows]
        self._shares, self._multipliers = self._all_shares[rows], self._all_multipliers[rows]

    def _changes_along(self, directions: Floats) -> Floats:
        """A row for each direction. The first is that of the next step."""
        return self.features.scores(directions, self._active)

    def _leverages_of(self, at: Indices, sketch: Floats | None) -> Any:
        if self.features.is_costly:
            return None if self._leverages is None else self._leverages[at]
        return None if sketch is None else np.square(self.features.scores(sketch, at)).sum(axis=0)

    def _set_width(self, width: float, recentre: bool) -> None:
        smoothed, self._width = (self._whole, width) if recentre else huber(self._whole, width)
        self._epsilon = smoothed.epsilon

    @property
    def _smoothed(self) -> BoxLoss:
        return BoxLoss(
            self._loss.targets, np.ones(1), self._loss.squared, self._loss.one_sided, self._epsilon
        )

    def _shares_at(self, scores: Floats) -> Floats:
        return self._smoothed.coefficients(scores, self._multipliers, 1 / self._width)

    def _free(self) -> tuple[Indices, Floats]:
        """The free rows, and their curvatures."""
        free = self._smoothed.curvature(self._shares, 1 / self._width).rows
        if not self._whole.least_C:
            free = free[self._loss.C[free] > 0]
        return self._active[free], self._loss.C[free] / self._width

    def _update(self) -> Sums:
        """Brings the shares up to date with the scores. Only rows whose share changes cost kernel values."""
        loss, scores, fresh = self._loss, self._scores, self._shares_at(self._scores)
        changed = (fresh != self._shares).nonzero()[0]
        part, active = loss.at(changed), self._active
        after, before = part.C * fresh[changed], part.C * self._shares[changed]
        for side, clip in enumerate((np.maximum, np.minimum)):
            new, old = clip(after, 0.0), clip(before, 0.0)
            rows = (new != old).nonzero()[0]
            self._dual_weights[side] += self.features.combine((new - old)[rows], active[changed[rows]])
            self._dual_values[side] += part.dual_value(new) - part.dual_value(old)
        self._shares[:], beta = fresh, loss.C * fresh
        gap = loss.value(scores) - loss.dual_value(beta) + dot(beta, scores)
        curvatures, moves = self._free()[1], scores - self._first_scores
        counts = len(curvatures), float(curvatures.sum()), len(active), dot(moves, moves)
        return Sums(self._dual_weights.copy(), self._dual_values.copy(), gap, *counts)


class LogisticPart(Part):
    """The logistic loss needs no smoothing. Every row is free, so none is ever set aside."""

    def _changes_along(self, directions: Floats) -> Floats:
        """Where kernel values are costly, the same pass brings the shares to where a whole step would end.

        Such a step then changes no share, and costs no values. A step of another length costs what it would.
        """
        if not self.features.is_costly:
            return super()._changes_along(directions)

        def sides(rows: slice, change: Floats) -> Floats:
            self._shares[rows] = self._shares_at(self._scores[rows] + change, rows)
            beta = self._loss.C[rows] * self._shares[rows]
            return np.column_stack([beta.clip(min=0), beta.clip(max=0)])

        changes, self._dual_weights = self.features.scores_and_sums(directions, sides)
        beta = self._loss.C * self._shares
        self._dual_values[:] = [self._loss.dual_value(side) for side in (beta.clip(min=0), beta.clip(max=0))]
        return changes

    def _set_width(self, width: float, recentre: bool) -> None:
        pass

    def _shares_at(self, scores: Floats, rows: slice = slice(None)) -> Floats:
        return Logistic(self._loss.signs[rows], np.ones(1)).coefficients(scores, scores, math.inf)

    def _free(self) -> tuple[Indices, Floats]:
        curvature = self._loss.curvature(self._loss.C * self._shares, math.inf)
        return curvature.rows, curvature.weights
