"""Fits Platt's sigmoid ``1 / (1 + exp(A f + B))`` to the held-out scores of each pair of classes.

Holding a row out of a small class moves the boundary against that very row, so maximum likelihood can put the
threshold anywhere, and even reverse the slope. So the log odds ``a f + b`` have a normal-gamma prior, whose
mode is the SVM's own boundary. It adds the convex term

    shape × (a / USUAL_SLOPE − ln a) + precision × b² / (2a)

to the loss. Both factors fall with the cube of the class sizes, so ordinary data outweighs them.

Each pair has a slope of its own. With one for all, the log loss on 77 classes is 0.315 in place of 0.280.
"""

from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from widemargin._arrays import Flags, Floats, Indices, pieces
from widemargin.engines.qps import Blocks, Segments
from widemargin.models.calibration import CERTAIN, SMALL_CLASS, Calibration, Coupling, Sigmoids
from widemargin.native.deadline import overdue
from widemargin.problems.problem import Problem
from widemargin.problems.reductions import BATCH_VARIABLES
from widemargin.problems.solution import HeldOut
from widemargin.problems.some_pairs import only_pairs

N_FOLDS = 5
# More of a user's folds than this are joined into `N_FOLDS`, since each costs a fit.
_MOST_GIVEN_FOLDS = 10
_MOST_NEWTON_STEPS = 60
# Newton's method stops when it expects to gain less log-likelihood than this, for each unit of weight.
_LEAST_GAIN = 1e-9
# The prior's mode: a score of typical size means about 95%.
USUAL_SLOPE = 3.0
# With any number of rows, this much of the prior remains to keep the slope positive.
_LEAST_SHAPE = 0.7
# In sweeps over class sizes, weaker priors than the next two cost accuracy, and stronger ones log loss.
# The prior on the offset weighs as much as one row when the smaller class has this many rows.
_ROWS_FOR_OFFSET = SMALL_CLASS
# The prior on the slope weighs as much as one row when the larger class has this many rows.
_ROWS_FOR_SLOPE = 7.0


@dataclass(frozen=True, eq=False)
class Calibrator:
    """Fits probabilities to the held-out scores of any solver. ``rng`` draws the folds.

    With ``base_rate``, class weights move the boundaries but not the probabilities, which then do not decide.
    ``given`` are the user's folds, if there are any.
    """

    rng: "np.random.RandomState"
    base_rate: bool = False
    given: Indices | None = None

    def folds(self, problem: Problem) -> Indices:
        """A fold for each row. A class that would lie in just one fold gets −1: no fold can do without it."""
        labels = problem.strata
        groups = np.arange(len(labels)) if self.given is None else self.given
        folds, rows = np.full(len(labels), -1), problem.rows
        held = rows[groups[rows] >= 0]
        _, first, group_of = np.unique(groups[held], return_index=True, return_inverse=True)
        # Groups are dealt to the folds class by class, so that every fold has its share of each.
        order = self.rng.permutation(len(first))
        order = order[np.argsort(labels[held[first[order]]], kind="stable")]
        as_given = self.given is not None and len(first) <= _MOST_GIVEN_FOLDS
        folds[held] = group_of if as_given else np.argsort(order)[group_of] % N_FOLDS
        occupied = np.zeros((labels.max() + 1, _MOST_GIVEN_FOLDS + 1), bool)
        occupied[labels[rows], folds[rows]] = True
        folds[occupied.sum(axis=1)[labels] < 2] = -1
        return folds

    def fit(self, problem: Problem, held_out: HeldOut) -> Calibration:
        """Platt's sigmoids, coupled as in LIBSVM."""
        sample, weights = self._counted(problem.on(held_out.rows))
        if problem.multilabel:
            return _of_labels(sample.reduced(), held_out.scores[:, sample.rows], weights[sample.rows])
        sigmoids = self._of_pairs(sample, held_out.scores, weights)
        return Coupling(*sigmoids, len(problem.classes), not self.base_rate, problem.reduction.counts)

    def _counted(self, sample: Problem) -> tuple[Problem, Floats]:
        """The rows that count, and their weights. Those of no fold count only if a class has no others."""
        held = np.asarray(sample.folds) >= 0
        labels = sample.strata
        sample = replace(sample, weights=sample.weights * (held | (np.bincount(labels, held)[labels] == 0)))
        weights = sample.weights if self.base_rate else sample.row_weights
        # Weights count as repeats, but weights under 1 must not let Platt's smoothing drown the data.
        return sample, weights / min(1.0, weights[sample.rows].mean())

    def _of_pairs(self, problem: Problem, table: Floats, weights: Floats) -> tuple[Floats, Floats]:
        pairs, k = replace(problem.reduction, pairwise=True), len(problem.classes)
        A, B = np.full(k * (k - 1) // 2, CERTAIN), np.zeros(k * (k - 1) // 2)
        A[pairs.slots] = np.nan
        if len(table) < k:
            # A pair scores all its rows or none, so one row of its first class tells which.
            first, second = pairs.sides.T
            probes = pairs.blocks.points[pairs.blocks.offsets[first]]
            pairs = only_pairs(pairs, np.flatnonzero(~np.isnan(table[second - 1, probes])))
        for batch in takewhile(lambda _: not overdue(), pairs.batches()):
            points, owners = batch.segments.points, batch.segments.spread(batch.problems)
            if len(table) < k:
                scores = table[pairs.table_rows(owners, points), points] * (-1 if k == 2 else 1)
            else:
                scores = np.subtract(*table[pairs.sides[owners].T, points])
            if not (known := ~batch.segments.total(np.isnan(scores), np.logical_or)).all():
                batch, scores = batch.only(known), scores[batch.segments.spread(known)]
            if known.any():
                # A boundary that class weights have moved is not where the base rate's odds are even.
                factors = problem.class_weights if self.base_rate else None
                anchored = factors is None or np.equal(*factors[pairs.sides[batch.problems].T])
                slots, segments = pairs.slots[batch.problems], batch.segments
                A[slots], B[slots] = fit_sigmoids(
                    segments, scores, batch.y, weights[segments.points], anchored
                )
        # A pair has no held-out scores if its classes are not rivals, or if max_time left no time for them.
        fitted = A[pairs.slots][~np.isnan(A[pairs.slots])]
        return np.nan_to_num(A, nan=np.median(fitted) if len(fitted) else -USUAL_SLOPE), B


def _of_labels(problem: Problem, scores: Floats, weights: Floats) -> Sigmoids:
    """A label that every row has, or none, gets a constant probability."""
    (n, k), positives = problem.y.shape, problem.y.sum(axis=0)
    sides = np.ones((k, 2)) if problem.class_weights is None else problem.class_weights
    A, B = np.zeros(k), np.log((n - positives + 1) / (positives + 1))
    mixed = np.flatnonzero((positives > 0) & (positives < n))
    for labels in (mixed[span] for span in pieces(len(mixed), 1 + BATCH_VARIABLES // n)):
        segments = Segments.of(Blocks.single(np.arange(n)), np.zeros((len(labels), 1), np.int64))
        positive = problem.y.T[labels]
        factors = np.where(positive, sides[labels, 1:], sides[labels, :1])
        signs = positive.ravel() * 2.0 - 1
        A[labels], B[labels] = fit_sigmoids(
            segments, scores[labels].ravel(), signs, (factors * weights).ravel()
        )
    return Sigmoids(A, B)


def fit_sigmoids(
    segments: Segments, scores: Floats, y: Floats, weights: Floats, anchored: Flags | bool = True
) -> tuple[Floats, Floats]:
    """``A < 0`` and ``B`` for each problem: the most probable under the prior, with Platt's smoothed targets.

    A problem that is not ``anchored`` has no prior on its offset.
    """
    total, positive = segments.total(weights), segments.total(weights * (y > 0))
    negative = total - positive
    targets = np.where(
        y > 0, segments.spread((positive + 1) / (positive + 2)), segments.spread(1 / (negative + 2))
    )
    hits = weights * targets

    sides = np.array([positive, negative])
    shares = weights / np.where(y > 0, segments.spread(positive), segments.spread(negative))
    # Kish's effective number of rows in each class.
    rows = 1 / np.array([segments.total(np.square(shares) * side) for side in (y > 0, y < 0)])
    # A heavy row is no more evidence than a light one, so the prior grows with the weights.
    row_weight = (sides / rows).max(axis=0)
    precision = row_weight * anchored * (_ROWS_FOR_OFFSET / rows.min(axis=0)) ** 3
    distrust = row_weight * (_ROWS_FOR_SLOPE / rows.max(axis=0)) ** 3
    shape = row_weight * _LEAST_SHAPE + distrust
    # The unit is the mean size of a score. For tiny classes it tends to the margin, which is 1.
    unit = (segments.total(np.abs(scores) * weights) + distrust) / (total + distrust)
    f = scores / segments.spread(unit)

    def evaluate(a: Floats, b: Floats) -> tuple[Floats, Floats]:
        z = segments.spread(a) * f + segments.spread(b)
        small = np.exp(-np.abs(z))
        loss = segments.total(weights * (np.maximum(z, 0) + np.log1p(small)) - hits * z)
        loss += shape * (a / USUAL_SLOPE - np.log(a)) + precision * b * b / (2 * a)
        return loss, np.where(z > 0, 1.0, small) / (1 + small)

    a, b, length = np.ones(len(segments)), np.zeros(len(segments)), np.ones(len(segments))
    loss, p = evaluate(a, b)
    for _ in range(_MOST_NEWTON_STEPS):
        residual, curvature, shift = weights * p - hits, weights * p * (1 - p), b / a
        gradient_a = (
            segments.total(residual * f) + shape * (1 / USUAL_SLOPE - 1 / a) - precision * shift**2 / 2
        )
        gradient_b = segments.total(residual) + precision * shift
        moment = curvature * f
        aa = segments.total(moment * f) + shape / a**2 + precision * shift**2 / a
        ab = segments.total(moment) - precision * shift / a
        bb = segments.total(curvature) + precision / a + 1e-10 * total
        steps = ab * gradient_b - bb * gradient_a, ab * gradient_a - aa * gradient_b
        step_a, step_b = steps / (aa * bb - ab * ab)
        if not (-(gradient_a * step_a + gradient_b * step_b) * length > _LEAST_GAIN * total).any():
            break
        # No step takes away more than nine tenths of the slope.
        length /= np.maximum(-length * step_a / (0.9 * a), 1.0)
        new_loss, new_p = evaluate(a + length * step_a, b + length * step_b)
        better = new_loss <= loss
        a, b = a + better * length * step_a, b + better * length * step_b
        loss, p = np.where(better, new_loss, loss), np.where(segments.spread(better), new_p, p)
        length = np.where(better, 1.0, length / 4)
    return -a / unit, -b
