"""Probabilities from scores: Platt's sigmoid for each pair of classes, coupled into one distribution.

``P(first class | f) = 1 / (1 + exp(A f + B))``, as in LIBSVM.
"""

import numpy as np
from scipy.special import expit

from widemargin._arrays import Floats
from widemargin.engines.programs import Frame
from widemargin.problems.reductions import class_pairs

# LIBSVM's limit on a pair's confidence. It keeps the coupling's system regular.
_LEAST_PROBABILITY = 1e-7
_MOST_NEWTON_STEPS = 60
# Newton's method stops when it expects to gain less log-likelihood than this, for each unit of weight.
_LEAST_GAIN = 1e-9


def fit_sigmoids(frame: Frame, scores: Floats, y: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """``A`` and ``B`` for each program, by maximum likelihood with Platt's smoothed targets."""
    total, positive = frame.total(weights), frame.total(weights * (y > 0))
    negative = total - positive
    targets = np.where(y > 0, frame.spread((positive + 1) / (positive + 2)), frame.spread(1 / (negative + 2)))
    unit = np.maximum(frame.total(np.abs(scores) * weights) / total, 1e-150)
    f = scores / frame.spread(unit)
    misses = weights * (1 - targets)

    def evaluate(A: Floats, B: Floats) -> tuple[Floats, Floats]:
        z = frame.spread(A) * f + frame.spread(B)
        small = np.exp(-np.abs(z))
        loss = frame.total(weights * (np.maximum(z, 0) + np.log1p(small)) - misses * z)
        return loss, np.where(z > 0, small, 1.0) / (1 + small)

    A, B = np.zeros(len(frame)), np.log((negative + 1) / (positive + 1))
    loss, p = evaluate(A, B)
    length = np.ones(len(frame))
    for _ in range(_MOST_NEWTON_STEPS):
        residual, curvature = weights * (targets - p), weights * p * (1 - p)
        slope_a, slope_b = frame.total(residual * f), frame.total(residual)
        moment, ridge = curvature * f, 1e-10 * total
        aa, ab, bb = frame.total(moment * f) + ridge, frame.total(moment), frame.total(curvature) + ridge
        step_a, step_b = (ab * slope_b - bb * slope_a, ab * slope_a - aa * slope_b) / (aa * bb - ab * ab)
        if not (-(slope_a * step_a + slope_b * step_b) * length > _LEAST_GAIN * total).any():
            break
        new_loss, new_p = evaluate(A + length * step_a, B + length * step_b)
        better = new_loss <= loss
        A, B = A + better * length * step_a, B + better * length * step_b
        loss, p = np.where(better, new_loss, loss), np.where(frame.spread(better), new_p, p)
        length = np.where(better, 1.0, length / 4)
    return A / unit, B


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
