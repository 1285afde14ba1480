"""The grid of `SVCCV`: its default from the data's scale, and a warning when the best is on its edge."""

import warnings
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
# Powers of ten, for a kernel under which points are about a unit apart. The best C is rarely outside them.
_C_RANGE = -1.0, 4.0
# Powers of four, around the inverse of the mean squared distance. Images do best near the middle, and data
# with few features and many rows near the top.
_GAMMA_RANGE = -2.0, 2.0


def given_grid(name: str, values: Any) -> list[float]:
    """The user's values in ascending order, or none if a count was given."""
    if isinstance(values, Integral):
        return []
    grid = np.asarray(values)
    if grid.dtype.kind not in "fiu" or grid.ndim != 1 or not grid.size or not (grid > 0).all():
        raise ValueError(f"{name} must be a count, or a list of positive numbers, not {values!r}.")
    return [float(value) for value in np.unique(grid)]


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
    return [float(f"{value:.3g}") for value in middle * 4 ** _exponents(count, _GAMMA_RANGE)]


def default_Cs(count: int, X: Matrix, weights: Floats, kernel: Any) -> list[float]:
    unit = 1.0 if isinstance(kernel, Exponential) else 1 / _spread(X, weights, kernel)[0]
    return [float(f"{value:.3g}") for value in unit * 10 ** _exponents(count, _C_RANGE)]


def warn_on_edge(Cs: list[float], gammas: list[Any], means: Floats, best: int) -> None:
    """An edge that only ties with its neighbour gives no reason to look further."""
    c, g = divmod(best, len(gammas))
    for name, values, at, line in (("C", Cs, c, means[:, g]), ("gamma", gammas, g, means[c])):
        on_edge = len(values) > 1 and at in (0, len(values) - 1) and values[at] < np.inf
        if on_edge and not line[at] <= line[1 if at == 0 else -2]:
            advice = f"Try {'smaller' if at == 0 else 'larger'} values in {name}s."
            message = f"The best {name}, {values[at]:g}, is on the edge of the grid. {advice}"
            warnings.warn(message, UserWarning, stacklevel=5)
