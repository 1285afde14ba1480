"""The values that a search tries: the user's, or defaults from the data's scale."""

from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from widemargin._arrays import Floats, Matrix
from widemargin.engines import make_engine
from widemargin.engines.array.values import take
from widemargin.estimators.kernel_arguments import scale_gamma
from widemargin.kernels.functions import Exponential, Linear

_SAMPLE = 256
# Powers of four, around the inverse of the mean squared distance. Images do best near the middle, and data
# with few features and many rows near the top.
_GAMMA_RANGE = -2.0, 2.0
# Powers of five, around a tenth of the targets' standard deviation.
_EPSILON_RANGE = -1.0, 1.0


def given_grid(name: str, values: Any, *, zero: bool = False, infinity: bool = False) -> list[float]:
    """The user's values in ascending order, or none if a count was given. The flags allow those values."""
    if isinstance(values, Integral):
        return []
    grid = np.asarray(values)
    numbers = grid.dtype.kind in "fiu" and grid.ndim == 1 and grid.size
    if not numbers or not (((grid > 0) & (infinity | (grid < np.inf))) | (zero & (grid == 0))).all():
        kind = "numbers from zero up" if zero else "positive numbers"
        raise ValueError(f"{name} must be a count, or a list of {kind}, not {values!r}.")
    return [float(value) for value in np.unique(grid)]


def rounded(values: Any) -> list[float]:
    """To three digits, which are easy to read and to type again."""
    return sorted({float(f"{value:.3g}") for value in values})


def _exponents(count: int, ends: tuple[float, float]) -> Floats:
    return np.linspace(*ends, count) if count > 1 else np.array([sum(ends) / 2])


def _spread(X: Matrix, weights: Floats, kernel: Any) -> tuple[float, float]:
    """The mean squared distance between two points in feature space, and a point's mean squared length."""
    rows = np.flatnonzero(weights)
    rows = np.ascontiguousarray(rows[:: len(rows) // _SAMPLE + 1])
    sample = X[np.ix_(rows, rows)] if isinstance(kernel, str) else take(X, rows)
    shifted = isinstance(kernel, Linear) and not sparse.issparse(X)
    K = make_engine(sample, kernel, may_shift=shifted).gram(np.arange(len(rows)))
    shares = weights[rows] / weights[rows].sum()
    length = float(shares @ K.diagonal())
    distance = 2 * (length - float(shares @ K @ shares))
    return distance if distance > 1e-13 * abs(length) else 1.0, length or 1.0


def default_gammas(count: int, X: Matrix, weights: Floats, kernel: str) -> list[float]:
    distance, _ = _spread(X, weights, Linear())
    middle = 2 / distance
    if kernel in ("laplacian", "chi2"):
        middle = scale_gamma(X, weights, kernel)
    elif kernel != "rbf":
        # These see dot products, not distances, so an offset counts.
        middle = 1 / _spread(X, weights, 1 * Linear())[1] / (4 if kernel == "sigmoid" else 1)
    return rounded(middle * 4 ** _exponents(count, _GAMMA_RANGE))


def default_Cs(
    count: int, X: Matrix, weights: Floats, kernel: Any, powers: tuple[float, float], scale: float = 1.0
) -> list[float]:
    """``scale`` times a range of ``powers`` of ten, where the kernel puts points about a unit apart."""
    unit = scale if isinstance(kernel, Exponential) else scale / _spread(X, weights, kernel)[0]
    return rounded(unit * 10 ** _exponents(count, powers))


def default_epsilons(count: int, scale: float) -> list[float]:
    return rounded(scale / 10 * 5 ** _exponents(count, _EPSILON_RANGE))


def target_scale(targets: Floats, weights: Floats) -> float:
    """The standard deviation, or the root of the mean variance of several columns. It is 1 for constants."""
    centred = targets - np.average(targets, axis=0, weights=weights)
    varies = np.ptp(targets[weights > 0], axis=0).any()
    return float(np.sqrt(np.average(centred**2, axis=0, weights=weights).mean())) if varies else 1.0
