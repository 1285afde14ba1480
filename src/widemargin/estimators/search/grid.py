"""The values that a search tries: the user's, or defaults from the data's scale."""

from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from widemargin._arrays import Floats, Indices, Matrix, dense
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
#: A default grid of few values has huge steps. Added values take smaller ones, since a huge C is slow.
LARGEST_ADDED_RATIO = 10.0
# Directions that dwarf the others are sought among this many of the widest columns.
_WIDEST_COLUMNS = 64
# A direction this much shorter than the largest value is rounding.
_LEAST_DIRECTION = 1e-14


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


def _sampled_rows(weights: Floats) -> Indices:
    rows = np.flatnonzero(weights)
    return np.ascontiguousarray(rows[:: len(rows) // _ROWS_SAMPLED + 1])


def _spread(X: Matrix, weights: Floats, kernel: Any) -> tuple[float, float]:
    """The mean squared distance between two points in feature space, and a point's mean squared length."""
    rows = _sampled_rows(weights)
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


def linear_Cs(count: int, X: Matrix, weights: Floats, powers: tuple[float, float]) -> list[float]:
    """`default_Cs` for a linear model, and larger ones if some directions dwarf the rest.

    A timestamp does that. The other directions then count for nothing over the whole range, so no rising
    score would lead a search to them. The values go on to the end of their own range, or to the plain
    learner's ``C`` of 1, since directions that need more may be no more than the errors of rounded data.
    """
    Cs = default_Cs(count, X, weights, Linear(), powers)
    if count == 1 or Cs[-1] >= 1:
        return Cs
    variances, reach = _principal_variances(take(X, _sampled_rows(weights))), 10 ** powers[1]
    # A direction is dwarfed if the one before it is far longer. So is the median one, if the first is.
    longer, middle = np.r_[variances[:1], variances[:-1]], len(variances) // 2
    longer[middle : middle + 1] = variances[:1]
    if not len(dwarfed := np.flatnonzero(longer > reach * variances)):
        return Cs
    last = min(reach / (2 * variances[dwarfed[-1] :].sum()), 1)
    step = min(np.ptp(powers) / (count - 1), np.log10(LARGEST_ADDED_RATIO))
    return Cs + rounded(Cs[-1] * 10 ** np.arange(step, np.log10(last / Cs[-1]) + step, step))


def _principal_variances(sample: Matrix) -> Floats:
    """Of the widest columns, in descending order, without those that are rounding."""
    if sparse.issparse(sample):
        used, columns = np.unique(sample.indices, return_inverse=True)
        sample = sparse.csr_array((sample.data, columns, sample.indptr), (sample.shape[0], len(used)))
    ranges = dense(sample.max(axis=0) - sample.min(axis=0)).ravel()
    widest = dense(sample[:, np.argsort(-ranges)[:_WIDEST_COLUMNS]]).astype(np.float64)
    deviations = np.linalg.svd(widest - widest.mean(axis=0), compute_uv=False) / np.sqrt(len(widest))
    return np.asarray(deviations[deviations > _LEAST_DIRECTION * np.abs(widest).max(initial=0)] ** 2)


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
