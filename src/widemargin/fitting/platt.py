"""Fits Platt's sigmoid ``1 / (1 + exp(A f + B))`` to the held-out scores of each pair of classes.

Holding a row out of a small class moves the boundary against that very row, so maximum likelihood can put the
threshold anywhere, and even reverse the slope. So the log odds ``a f + b`` have a normal-gamma prior, whose
mode is the SVM's own boundary. It adds the convex term

    shape × (a / USUAL_SLOPE − ln a) + precision × b² / (2a)

to the loss. Both factors fall with the cube of the class sizes, so ordinary data outweighs them.
"""

from dataclasses import replace

import numpy as np

from widemargin._arrays import Flags, Floats
from widemargin.engines.qps import Segments
from widemargin.models.probabilities import CERTAIN, SMALL_CLASS
from widemargin.problems.reductions import Batch, Reduction

_MOST_NEWTON_STEPS = 60
# Newton's method stops when it expects to gain less log-likelihood than this, for each unit of weight.
_LEAST_GAIN = 1e-9
# The prior's mode: a score of typical size means about 95%.
USUAL_SLOPE = 3.0
# With any number of rows, this much of the prior remains to keep the slope positive.
_LEAST_SHAPE = 0.7
# The prior weighs as much as one row when the smaller class has this many (offset), or the larger (slope).
# In sweeps over class sizes, smaller numbers cost accuracy and larger ones log loss.
_ROWS_FOR_OFFSET, _ROWS_FOR_SLOPE = SMALL_CLASS, 7.0


def pair_sigmoids(
    reduction: Reduction, held_out: list[tuple[Batch, Floats]], weights: Floats, class_weights: Floats | None
) -> tuple[Floats, Floats]:
    """``A`` and ``B`` for each pair of classes, with the points counted by ``weights``.

    ``class_weights`` are those that moved the boundaries but are not to count in the probabilities.
    """
    pairs, k = replace(reduction, pairwise=True), reduction.n_classes
    if not reduction.pairwise:
        complete = sum(len(batch.problems) for batch, _ in held_out) == len(reduction.present)
        held_out = _class_differences(reduction, pairs, held_out) if complete else []
    A, B = np.full(k * (k - 1) // 2, CERTAIN), np.zeros(k * (k - 1) // 2)
    A[pairs.slots] = -USUAL_SLOPE  # for the pairs whose folds max_time left no time for
    # Weights count as repeats, but weights under 1 must not let Platt's smoothing drown the data.
    weights = weights / min(1.0, weights[reduction.weights > 0].mean())
    for batch, scores in held_out:
        # A boundary that class weights have moved is not where the base rate's odds are even.
        anchored = class_weights is None or np.equal(*class_weights[pairs.sides[batch.problems].T])
        slots, segments = pairs.slots[batch.problems], batch.segments
        A[slots], B[slots] = fit_sigmoids(segments, scores, batch.y, weights[segments.points], anchored)
    return A, B


def _class_differences(
    reduction: Reduction, pairs: Reduction, held_out: list[tuple[Batch, Floats]]
) -> list[tuple[Batch, Floats]]:
    """From held-out scores for each class to ``f_i − f_j`` on the points of each pair."""
    table = np.zeros((reduction.n_classes, len(reduction.labels)))
    for batch, scores in held_out:
        table[batch.segments.spread(reduction.sides[batch.problems, 0]), batch.segments.points] = scores
    return pair_differences(pairs, table)


def pair_differences(pairs: Reduction, table: Floats) -> list[tuple[Batch, Floats]]:
    """``f_i − f_j`` on the points of each pair, from a row of scores for each class."""
    differences = []
    for batch in pairs.batches():
        first, second = (batch.segments.spread(side) for side in pairs.sides[batch.problems].T)
        points = batch.segments.points
        differences.append((batch, table[first, points] - table[second, points]))
    return differences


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
