"""Probabilities from scores: Platt's sigmoid for each pair of classes, coupled into one distribution.

``P(first class | f) = 1 / (1 + exp(A f + B))``, as in LIBSVM.

Holding a row out of a small class moves the boundary against that very row, so maximum likelihood can put the
threshold anywhere, and even reverse the slope. So the log odds ``a f + b`` have a normal-gamma prior, whose
mode is the SVM's own boundary. It adds the convex term

    shape × (a / USUAL_SLOPE − ln a) + precision × b² / (2a)

to the loss. Both factors fall with the cube of the class sizes, so ordinary data outweighs them.
"""

import numpy as np
from scipy.special import expit

from widemargin._arrays import Flags, Floats, Indices
from widemargin.engines.qps import Segments
from widemargin.problems.reductions import class_pairs

# LIBSVM's limit on a pair's confidence. It keeps the coupling's system regular.
_LEAST_PROBABILITY = 1e-7
# The least ratio of a small, unbeaten class's probability to the next: a lead that survives printing.
_LEAD = 1.01
_MOST_NEWTON_STEPS = 60
# Newton's method stops when it expects to gain less log-likelihood than this, for each unit of weight.
_LEAST_GAIN = 1e-9
# The prior's mode: a score of typical size means about 95%.
USUAL_SLOPE = 3.0
# With any number of rows, this much of the prior remains to keep the slope positive.
_LEAST_SHAPE = 0.7
# The prior weighs as much as one row when the smaller class has this many (offset), or the larger (slope).
# In sweeps over class sizes, smaller numbers cost accuracy and larger ones log loss.
_ROWS_FOR_OFFSET, _ROWS_FOR_SLOPE = 30.0, 7.0


def fit_sigmoids(
    segments: Segments, scores: Floats, y: Floats, weights: Floats, anchored: Flags | bool = True
) -> tuple[Floats, Floats]:
    """``A < 0`` and ``B`` for each QP: the most probable under the prior, with Platt's smoothed targets.

    A QP that is not ``anchored`` has no prior on its offset.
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


def couple(scores: Floats, A: Floats, B: Floats, n_classes: int, sizes: Indices | None = None) -> Floats:
    """A row of class probabilities for each column of pairwise scores.

    With ``r_ij`` the chance of ``i`` against ``j``, it minimises ``Σ (r_ji p_i − r_ij p_j)²`` subject to
    ``Σ p = 1`` (the second method of Wu, Lin and Weng, 2004), exactly.

    A small class wins its pairs only narrowly, and would be overtaken by a rival that it beat but that beats
    the rest by more. Given the classes' ``sizes``, a small one that wins all its pairs is raised to the top.
    """
    wins = expit(-(A[:, None] * scores + B[:, None])).clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY).T
    if n_classes == 2:
        return np.hstack([wins, 1 - wins])
    first, second = class_pairs(n_classes).T
    r = np.zeros((len(wins), n_classes, n_classes))
    r[:, first, second], r[:, second, first] = wins, 1 - wins
    # Adding (Σ p)² changes nothing under the constraint, and makes the matrix positive definite.
    Q = 1 - r * r.transpose(0, 2, 1)
    Q[:, np.arange(n_classes), np.arange(n_classes)] += np.square(r).sum(axis=1)
    p = np.maximum(np.linalg.solve(Q, np.ones((len(wins), n_classes, 1)))[:, :, 0], 1e-300)
    if sizes is not None and (small := sizes < _ROWS_FOR_OFFSET).any():
        unbeaten = small & ((r > 0.5).sum(axis=2) == n_classes - 1)
        rival = np.where(unbeaten, 0.0, p).max(axis=1, keepdims=True)
        p = np.where(unbeaten, np.maximum(p, _LEAD * rival), p)
    return np.asarray(p / p.sum(axis=1, keepdims=True))
