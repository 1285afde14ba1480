"""The values that a search tries: the user's, or defaults from the data's scale."""

from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from widemargin._arrays import Floats, Matrix
from widemargin.engines import make_engine
from widemargin.engines.array.values import take
from widemargin.estimators.kernel_arguments import resolve_kernel, scale_gamma, takes_gamma
from widemargin.estimators.search.trials import Folds, Grid
from widemargin.kernels.functions import Exponential, Linear

# The scale of the data is measured on this many rows, whose matrix takes under a millisecond.
_ROWS_SAMPLED = 256
# The default gammas span these powers of four, around the inverse of the mean squared distance. Images do
# best near the middle, and data with few features and many rows near the top.
_GAMMA_POWERS = -2.0, 2.0
# The default epsilons span these powers of five, around a tenth of the targets' standard deviation.
_EPSILON_POWERS = -1.0, 1.0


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
    rows = np.ascontiguousarray(rows[:: len(rows) // _ROWS_SAMPLED + 1])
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
    return rounded(middle * 4 ** _exponents(count, _GAMMA_POWERS))


def default_Cs(
    count: int, X: Matrix, weights: Floats, kernel: Any, powers: tuple[float, float], scale: float = 1.0
) -> list[float]:
    """``scale`` times a range of ``powers`` of ten, where the kernel puts points about a unit apart."""
    unit = scale if isinstance(kernel, Exponential) else scale / _spread(X, weights, kernel)[0]
    return rounded(unit * 10 ** _exponents(count, powers))


def kernel_grid(search: Any, folds: Folds, powers: tuple[float, float], scale: float = 1.0) -> Grid:
    """From a search's ``Cs``, by default as in `default_Cs`, and its ``gammas`` if the kernel has one."""
    X, weights, gammas = folds.X, folds.problem.weights, []
    if takes_gamma(search.kernel):
        gammas = given_grid("gammas", search.gammas) or default_gammas(
            search.gammas, X, weights, search.kernel
        )
    kernel = resolve_kernel(search._plain(**({"gamma": gammas[len(gammas) // 2]} if gammas else {})), X)
    Cs = given_grid("Cs", search.Cs, infinity=True) or default_Cs(
        search.Cs, X, weights, kernel, powers, scale
    )
    return {"C": Cs, "gamma": gammas} if gammas else {"C": Cs}


def default_epsilons(count: int, scale: float) -> list[float]:
    return rounded(scale / 10 * 5 ** _exponents(count, _EPSILON_POWERS))


def target_scale(targets: Floats, weights: Floats) -> float:
    """The standard deviation, or the root of the mean variance of several columns. It is 1 for constants."""
    centred = targets - np.average(targets, axis=0, weights=weights)
    varies = np.ptp(targets[weights > 0], axis=0).any()
    return float(np.sqrt(np.average(centred**2, axis=0, weights=weights).mean())) if varies else 1.0
