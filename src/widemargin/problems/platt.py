"""Probabilities from scores: Platt's sigmoid for each pair of classes, coupled into one distribution.

``P(first class | f) = 1 / (1 + exp(A f + B))``, as in LIBSVM.
"""

import numpy as np
from scipy.special import expit

from widemargin._arrays import Flags, Floats
from widemargin.engines.programs import Frame
from widemargin.problems.reductions import class_pairs

# LIBSVM's limit on a pair's confidence. It keeps the coupling's system regular.
_LEAST_PROBABILITY = 1e-7
_MOST_NEWTON_STEPS = 60
# Newton's method stops when it expects to gain less log-likelihood than this, for each unit of weight.
_LEAST_GAIN = 1e-9
USUAL_SLOPE, _SLOPE_ROWS = 3.0, 1.0
_TRUSTED_ROWS, _P = 30.0, 2


def fit_sigmoids(
    frame: Frame, scores: Floats, y: Floats, weights: Floats, anchored: Flags | bool = True
) -> tuple[Floats, Floats]:
    """``A < 0`` and ``B`` for each program: the most probable under the prior, with Platt's smoothed targets.

    A program that is not ``anchored`` has no prior on its offset.
    """
    total, positive = frame.total(weights), frame.total(weights * (y > 0))
    negative = total - positive
    targets = np.where(y > 0, frame.spread((positive + 1) / (positive + 2)), frame.spread(1 / (negative + 2)))
    unit = frame.total(np.abs(scores) * weights) / total
    unit = np.where(unit > 1e-150, unit, 1.0)
    f, hits = scores / frame.spread(unit), weights * targets

    # A weight is no more evidence than its row, so the prior grows with the weights.
    sides = np.array([positive, negative])
    squares = np.array([frame.total(np.square(weights) * side) for side in (y > 0, y < 0)])
    rows = np.square(sides) / squares  # Kish's effective sample size
    heavier, fewest = (sides / rows).max(axis=0), rows.min(axis=0)
    k = heavier * _SLOPE_ROWS
    precision = heavier * anchored * (_TRUSTED_ROWS / fewest) ** _P

    def evaluate(a: Floats, b: Floats) -> tuple[Floats, Floats]:
        z = frame.spread(a) * f + frame.spread(b)
        small = np.exp(-np.abs(z))
        loss = frame.total(weights * (np.maximum(z, 0) + np.log1p(small)) - hits * z)
        loss += k * (a / USUAL_SLOPE - np.log(a)) + precision * b * b / (2 * a)
        return loss, np.where(z > 0, 1.0, small) / (1 + small)

    a, b, length = np.ones(len(frame)), np.zeros(len(frame)), np.ones(len(frame))
    loss, p = evaluate(a, b)
    for _ in range(_MOST_NEWTON_STEPS):
        residual, curvature, shift = weights * p - hits, weights * p * (1 - p), b / a
        gradient_a = frame.total(residual * f) + k * (1 / USUAL_SLOPE - 1 / a) - precision * shift**2 / 2
        gradient_b = frame.total(residual) + precision * shift
        moment = curvature * f
        aa = frame.total(moment * f) + k / a**2 + precision * shift**2 / a
        ab = frame.total(moment) - precision * shift / a
        bb = frame.total(curvature) + precision / a + 1e-10 * total
        steps = ab * gradient_b - bb * gradient_a, ab * gradient_a - aa * gradient_b
        step_a, step_b = steps / (aa * bb - ab * ab)
        if not (-(gradient_a * step_a + gradient_b * step_b) * length > _LEAST_GAIN * total).any():
            break
        # No step takes away more than nine tenths of the slope.
        length /= np.maximum(-length * step_a / (0.9 * a), 1.0)
        new_loss, new_p = evaluate(a + length * step_a, b + length * step_b)
        better = new_loss <= loss
        a, b = a + better * length * step_a, b + better * length * step_b
        loss, p = np.where(better, new_loss, loss), np.where(frame.spread(better), new_p, p)
        length = np.where(better, 1.0, length / 4)
    return -a / unit, -b


def couple(scores: Floats, A: Floats, B: Floats, n_classes: int) -> Floats:
    """A row of class probabilities for each column of pairwise scores.

    With ``r_ij`` the chance of ``i`` against ``j``, it minimises ``Σ (r_ji p_i − r_ij p_j)²`` subject to
    ``Σ p = 1`` (the second method of Wu, Lin and Weng, 2004), exactly.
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
    return np.asarray(p / p.sum(axis=1, keepdims=True))
