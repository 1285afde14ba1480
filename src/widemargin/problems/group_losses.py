"""Losses that tie several scores together: one point's for every class, or those of a bag's candidates."""

import math
from itertools import pairwise

import numpy as np

from widemargin import native
from widemargin._arrays import Floats, Indices, dot
from widemargin.problems.curvature import Curvature
from widemargin.problems.losses import Loss, entropy, entropy_of_rest, margin_hinge


class _AcrossClasses(Loss):
    """A row of coefficients sums to zero, and only the entry of its own class is positive."""

    def __init__(self, labels: Indices, classes: int, C: Floats) -> None:
        self.labels, self.C, self.shape = labels, C, (len(labels), classes)
        self.own = (np.arange(len(labels)), labels)

    def _advantages(self, scores: Floats) -> Floats:
        """Each rival's score less the own class's, whose entry is minus infinity."""
        advantages = scores - scores[self.own][:, None]
        advantages[self.own] = -math.inf
        return np.asarray(advantages)

    def _completed(self, rivals: Floats) -> Floats:
        """Fills in the own class's entry, in place."""
        rivals[self.own] = 0
        rivals[self.own] = -rivals.sum(axis=1)
        return rivals

    def balanced(self, coefficients: Floats) -> Floats:
        """``−β_ic`` is a flow from class ``y_i`` to class ``c``. Flows are cut until each class's balance."""
        classes = self.shape[1]
        flows = np.zeros((classes, classes))
        np.subtract.at(flows, self.labels, coefficients)
        np.fill_diagonal(flows, 0)
        kept = np.divide(_circulation(flows), flows, out=np.zeros_like(flows), where=flows > 0)
        return self._completed(coefficients * kept[self.labels])


def _circulation(flows: Floats) -> Floats:
    """``flows``, less paths from the classes that send too much to those that get too much."""
    from scipy import sparse
    from scipy.sparse.csgraph import breadth_first_order

    flows = flows.copy()
    excess = flows.sum(axis=1) - flows.sum(axis=0)
    rounding = 1e-15 * flows.sum(axis=1).max()
    while excess[source := excess.argmax()] > rounding:
        # Direct flows first, all at once: with many classes they are nearly all that is needed.
        room = np.minimum(flows[source], np.maximum(-excess, 0))
        cuts = np.clip(excess[source] - (room.cumsum() - room), 0, room)
        if cuts.any():
            flows[source] -= cuts
            excess += cuts
            excess[source] -= cuts.sum()
            continue
        reached, parents = breadth_first_order(sparse.csr_array(flows), int(source))
        path = [reached[excess[reached].argmin()]]
        if excess[path[0]] >= 0:  # only rounding leaves an excess with nowhere to go
            excess[source] = 0
            continue
        while path[-1] != source:
            path.append(parents[path[-1]])
        edges = tuple(np.transpose(list(pairwise(reversed(path)))))
        cut = min(excess[source], -excess[path[0]], flows[edges].min())
        flows[edges] -= cut
        excess[source] -= cut
        excess[path[0]] += cut
    return flows


class CrammerSingerHinge(_AcrossClasses):
    """Crammer and Singer's ``Σ C_i (1 + max_{c ≠ y_i} f_ic − f_{i,y_i})₊``, with ``D = Σ β_{i,y_i}``."""

    smooth, smoothable = False, True

    def value(self, scores: Floats) -> float:
        return margin_hinge(self.C).value(-self._advantages(scores).max(axis=1))

    def dual_value(self, coefficients: Floats) -> float:
        return float(coefficients[self.own].sum())

    def coefficients(self, scores: Floats, multipliers: Floats, sigma: float) -> Floats:
        # A shift of a whole row changes nothing. This one keeps the entries that matter small.
        values = multipliers - sigma * (scores - scores[self.own][:, None] + 1)
        values[self.own] = multipliers[self.own]
        native.core().linear_project_crammer_singer(self.labels, self.C, values)
        return np.asarray(values)

    def curvature(self, coefficients: Floats, sigma: float) -> Curvature:
        free = coefficients < 0
        free[self.own] = coefficients[self.own] < self.C
        rows = np.flatnonzero(free.sum(axis=1) > 1)
        return Curvature.across_classes(rows, np.where(free[rows], sigma, 0.0), sigma)

    def least_margin(self, scores: Floats) -> float:
        return -float(self._advantages(scores).max())


class Softmax(_AcrossClasses):
    """``Σ C_i ln Σ_c exp(f_ic − f_{i,y_i})``. The dual value is the entropy of ``β``'s probabilities."""

    smooth, smoothable = True, False

    def _odds(self, scores: Floats) -> tuple[Floats, Floats]:
        """``exp(advantage − shift)`` for each rival, and the shift that keeps it from overflowing."""
        advantages = self._advantages(scores)
        shift = np.maximum(advantages.max(axis=1), 0)
        return np.exp(advantages - shift[:, None]), shift

    def value(self, scores: Floats) -> float:
        odds, shift = self._odds(scores)
        return dot(self.C, shift + np.log1p(odds.sum(axis=1) + np.expm1(-shift)))

    def dual_value(self, coefficients: Floats) -> float:
        rivals = -coefficients / self.C[:, None]
        if (-rivals[self.own]).max() > 1 + 1e-12:
            return math.nan
        wrong = np.minimum(-rivals[self.own], 1)
        rivals[self.own] = 0
        return dot(self.C, entropy(rivals).sum(axis=1) + entropy_of_rest(wrong))

    def coefficients(self, scores: Floats, multipliers: Floats, sigma: float) -> Floats:
        odds, shift = self._odds(scores)
        return self._completed(odds * (-self.C / (odds.sum(axis=1) + np.exp(-shift)))[:, None])

    def curvature(self, coefficients: Floats, sigma: float) -> Curvature:
        weights = -coefficients
        weights[self.own] = np.maximum(weights[self.own] + self.C, 0)
        rows = np.flatnonzero(coefficients[self.own] > 0)
        return Curvature.across_classes(rows, weights[rows], self.largest_C / 4)


class BagHinge(Loss):
    """``Σ_b C_b (1 − min_{i ∈ b} y_b f_i)₊``: the rows of a bag share one slack.

    Bag ``b`` has the rows from ``offsets[b]`` to ``offsets[b + 1]``. Its ``α_i = y_b β_i`` are at least zero
    and sum to at most ``C_b``, and the dual value is ``Σ α_i``.
    """

    smooth, smoothable = False, True

    def __init__(self, offsets: Indices, bag_signs: Floats, C: Floats) -> None:
        self.offsets, self.sizes, self.C = offsets, np.diff(offsets), C
        self.signs = bag_signs.repeat(self.sizes)
        self.shape = self.signs.shape

    def _sums(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.offsets[:-1])

    def value(self, scores: Floats) -> float:
        return margin_hinge(self.C).value(np.minimum.reduceat(self.signs * scores, self.offsets[:-1]))

    def dual_value(self, coefficients: Floats) -> float:
        return dot(self.signs, coefficients)

    def coefficients(self, scores: Floats, multipliers: Floats, sigma: float) -> Floats:
        wanted = self.signs * (multipliers - sigma * scores) + sigma
        # Each bag's values are lowered by one amount until the positive ones fit. Michelot's method finds it.
        kept = wanted > 0
        while True:
            excess = np.maximum(self._sums(wanted * kept) - self.C, 0)
            cuts = excess / np.maximum(self._sums(kept.astype(float)), 1)
            sizes = (wanted - cuts.repeat(self.sizes)) * kept
            if not (sizes < 0).any():
                break
            kept = sizes > 0
        totals = self._sums(sizes)
        exact = np.divide(self.C, totals, out=np.ones_like(totals), where=(cuts > 0) & (totals > 0))
        return np.asarray(self.signs * sizes * exact.repeat(self.sizes))

    def curvature(self, coefficients: Floats, sigma: float) -> Curvature:
        full = self._sums(np.abs(coefficients)) >= self.C * (1 - 1e-13)
        counts = self._sums((coefficients != 0).astype(float))
        curved = counts > full
        rows = np.flatnonzero((coefficients != 0) & curved.repeat(self.sizes))
        sizes = counts[curved].astype(np.int64)
        shares = (full[curved] / sizes).repeat(sizes)
        return Curvature(rows, np.full(len(rows), sigma), sigma, np.r_[0, sizes.cumsum()], shares)

    def least_margin(self, scores: Floats) -> float:
        return float((self.signs * scores).min())
