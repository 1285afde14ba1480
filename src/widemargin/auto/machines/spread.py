"""How large a regression's errors are likely to be at each point.

The logarithm of the mean error is a linear function of ramps in the prediction, and of bumps around some
landmarks, by the model's own kernel. It is a gamma regression with a ridge. With the logarithm as its link,
every step of Fisher's scoring is least squares on the same matrix, so one eigendecomposition serves all the
steps, all the ridges, and leave-one-out.
"""

from typing import Any

import numpy as np

from widemargin._arrays import Floats, Matrix, pieces, sparse
from widemargin.engines import make_engine
from widemargin.kernels import Kernel

_LANDMARKS = 256
# The ramps lie between these quantiles of the predictions. The noise often changes most in the tails.
_KNOTS = (0, 0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97, 1)
# Holding a row out shifts its prediction away from its target. Where predictions otherwise agree, a ramp
# could read the error from that, which it cannot do for a new row. Noise of this many mean shifts hides it.
_BLUR_PER_SHIFT = 3.0
# More noise than this share of the mean error would hide how the spread does follow the prediction.
_MOST_BLUR_PER_ERROR = 0.5
# Those means are over this many rows.
_ROWS_PER_BLUR = 500
# Ramps or bumps that vary less than this hardly tell the rows apart, and are not magnified.
_LEAST_DEVIATION = 0.5
# A bump's squared width is this many times the usual squared distance to the second nearest landmark.
_BUMP_WIDTH = 3.0
# The ridges that are tried, each from the last one's fit. The ramps have a total variance of 1, as do
# the bumps.
_RIDGES = 10 ** np.arange(3, -1.1, -0.5)
_STEPS_PER_RIDGE = 3
# An error of more than this many spreads counts as no more, so that a wild target widens no interval.
_MOST_RATIO = 4.0
# Distances are measured for this many rows at a time, to bound the memory.
_ROWS_AT_ONCE = 8192


def fit_spread(
    kernel: Kernel, points: Matrix, predictions: Floats, shifts: Floats, errors: Floats, weights: Floats
) -> tuple[dict[str, Any], Floats]:
    """What `spread_at` needs, and each row's spread by the fit without that row.

    The ``predictions`` and ``errors`` are held out, and ``shifts`` are how far that moved the predictions.
    """
    landmarks = points[:: -(-len(errors) // _LANDMARKS)].copy()
    squares = _squared_distances(kernel, points, landmarks)
    nearest = np.sort(squares, axis=1)[:, min(2, squares.shape[1] - 1)]
    width = _BUMP_WIDTH * float(np.median(nearest) or squares.mean() or 1.0)
    predictions = _blurred(predictions, shifts, errors)
    knots, weights = np.unique(np.quantile(predictions, _KNOTS)), weights / weights.mean()
    parts = _features(predictions, squares, knots, width)
    deviations = [max(part.var(axis=0).sum() ** 0.5, _LEAST_DEVIATION) for part in parts]
    sizes = np.repeat(deviations, [part.shape[1] for part in parts])
    means = weights @ (features := np.hstack(parts)) / len(weights)
    slopes, offset, held_out = _gamma_regression((features - means) / sizes, errors, weights)
    fitted = {"landmarks": landmarks, "knots": knots, "width": width, "slopes": slopes / sizes}
    return fitted | {"offset": float(offset - means @ (slopes / sizes))}, np.exp(held_out)


def spread_at(fitted: dict[str, Any], kernel: Kernel, points: Matrix, predictions: Floats) -> Floats:
    logs = np.empty(len(predictions))
    for run in pieces(len(logs), _ROWS_AT_ONCE):
        squares = _squared_distances(kernel, points[run], fitted["landmarks"])
        features = _features(predictions[run], squares, fitted["knots"], fitted["width"])
        logs[run] = np.hstack(features) @ fitted["slopes"]
    return np.asarray(np.exp(logs + fitted["offset"]))


def _squared_distances(kernel: Kernel, points: Matrix, landmarks: Matrix) -> Floats:
    """In the kernel's feature space."""
    own, theirs = (make_engine(each, kernel, cache_size=1, n_jobs=1) for each in (points, landmarks))
    values = theirs.expansion(sparse.eye_array(theirs.n_points, format="csr"))(points).T
    return np.asarray(np.maximum(own.diagonal()[:, None] + theirs.diagonal() - 2 * values, 0))


def _blurred(predictions: Floats, shifts: Floats, errors: Floats) -> Floats:
    """With noise in proportion to the shifts of the rows that have similar predictions."""
    noise = np.random.default_rng(0).standard_normal(len(shifts))
    for rows in np.array_split(np.argsort(predictions, kind="stable"), -(-len(shifts) // _ROWS_PER_BLUR)):
        noise[rows] *= min(_BLUR_PER_SHIFT * shifts[rows].mean(), _MOST_BLUR_PER_ERROR * errors[rows].mean())
    return predictions + noise


def _features(predictions: Floats, squares: Floats, knots: Floats, width: float) -> list[Floats]:
    """All lie between 0 and 1, so the spread stays bounded however far away a row is."""
    return [((predictions[:, None] - knots[:-1]) / np.diff(knots)).clip(0, 1), np.exp(-squares / width)]


def _gamma_regression(Z: Floats, errors: Floats, weights: Floats) -> tuple[Floats, float, Floats]:
    """The slopes, the offset and the held-out logarithms, for the best ridge. ``Z`` is centred."""
    variances, axes = np.linalg.eigh(Z.T * weights @ Z)
    Z, n = Z @ axes, len(errors)
    typical = np.median(errors[errors > 0]) if errors.any() else 1.0
    logs, fits = np.full(n, np.log(typical)), []
    for ridge in _RIDGES:
        for _ in range(_STEPS_PER_RIDGE):
            targets = logs + np.minimum(errors * np.exp(-logs), _MOST_RATIO) - 1
            slopes, offset = weights * targets @ Z / (variances + ridge), weights @ targets / n
            logs = offset + Z @ slopes
        leverages = weights * (np.square(Z) @ (1 / (variances + ridge)) + 1 / n)
        held_out = logs - (targets - logs) * leverages / np.maximum(1 - leverages, 1 / _MOST_RATIO)
        ratios = errors * np.exp(-held_out)
        losses = held_out + np.minimum(ratios, _MOST_RATIO)
        losses += _MOST_RATIO * np.log(np.maximum(ratios / _MOST_RATIO, 1))
        fits.append((weights @ losses, axes @ slopes, offset, held_out))
    return min(fits, key=lambda fit: fit[0])[1:]
