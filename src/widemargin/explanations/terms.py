"""A kernel as a sum of terms whose Shapley values need no sampling: linear ones, and sums of exponentials."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import nnls

from widemargin._arrays import Floats
from widemargin.kernels import (
    Chi2,
    Constant,
    Gaussian,
    Kernel,
    Laplacian,
    Linear,
    PowerExponential,
    Scaled,
    Sum,
)
from widemargin.kernels.additive import Additive

# A `PowerExponential` is replaced by as few Gaussians as match its values this closely: usually 8 to 16.
_MIXTURE_ERROR = 1e-6
# Below this power the kernel decays over so many decades that sampling is quicker.
_LEAST_POWER = 0.5
# The kernel is matched until its exponent reaches this, where its value is far below that error.
_LAST_EXPONENT = 20.0
# In each decade, the fit has this many squared distances, and this many rates to choose from.
_DISTANCES_PER_DECADE, _RATES_PER_DECADE = 24, 8


class Term(NamedTuple):
    """``Σ_m weights[m] exp(−rates[m] × distance)``, or without rates ``weights[0] u·v``.

    The points are first multiplied by ``scales``. ``error`` is how far it may be from the kernel's own term.
    """

    weights: Floats
    rates: Floats | None = None
    additive: Additive = Additive.DOT
    scales: Any = 1.0
    error: float = 0.0


def terms_of(kernel: Any) -> list[Term] | None:
    """None if the kernel has any other term. Constants are left out, since no column moves them."""
    if not (isinstance(kernel, Kernel) and kernel._has_formula):
        return None
    summands = kernel._fold(
        lambda part: [(part.value, None) if isinstance(part, Constant) else (1.0, part)], _expanded
    )
    terms = [_term(weight, part) for weight, part in summands if part is not None]
    return [term for term in terms if term] if all(terms) else None


def _expanded(node: Kernel, left: list[Any], right: list[Any]) -> list[Any]:
    """Pairs of a weight and a kernel, or None for 1. A product of two kernels stays whole."""
    if isinstance(node, Sum):
        return left + right
    for constants, others in (left, right), (right, left):
        if all(part is None for _, part in constants):
            factor = sum(weight for weight, _ in constants)
            return [(factor * weight, part) for weight, part in others]
    return [(1.0, node)]


def _term(weight: float, kernel: Any) -> Term | None:
    kernel, scales = (kernel.kernel, np.array(kernel.scales)) if type(kernel) is Scaled else (kernel, 1.0)
    if type(kernel) is Linear:
        return Term(np.array([weight]), scales=scales)
    if type(kernel) in (Gaussian, Laplacian, Chi2):
        return Term(np.array([weight]), np.array([float(kernel.gamma)]), kernel._additive, scales)
    if type(kernel) is PowerExponential and kernel.power >= _LEAST_POWER:
        weights, rates, error = gaussian_mixture(float(kernel.power), float(kernel.coef0))
        return Term(weight * weights, kernel.gamma * rates, Additive.DOT, scales, weight * error)
    return None


@lru_cache(maxsize=16)
def gaussian_mixture(power: float, offset: float) -> tuple[Floats, Floats, float]:
    """Weights and rates for which ``Σ w exp(−rate × s) ≈ exp(−(s + offset)^(power / 2))``, and the error.

    By Bernstein's theorem the function is such a sum, with infinitely many positive weights. Non-negative
    least squares finds a long one. That is a linear system's response, so projecting the system on its
    leading singular vectors shortens the sum, and keeps its weights and rates positive.
    """
    last = _LAST_EXPONENT ** (2 / power)
    first = min(offset, 1.0) / 10
    squares = np.r_[0.0, _grid(first, last, _DISTANCES_PER_DECADE)]
    wanted = np.exp(-((squares + offset) ** (power / 2)))
    # As the power nears 2, the weights gather round a rate of 1.
    rates = np.union1d(_grid(1 / last, 2 / first, _RATES_PER_DECADE), np.geomspace(0.5, 2, 21))
    basis = np.exp(-np.outer(squares, rates))
    roots = np.sqrt(nnls(basis, wanted, maxiter=1000 * len(rates))[0])
    directions = np.linalg.svd(basis * roots, full_matrices=False)[2]
    for count in range(1, np.count_nonzero(roots) + 1):
        few_rates, rotation = np.linalg.eigh(directions[:count] * rates @ directions[:count].T)
        weights = np.square(rotation.T @ directions[:count] @ roots)
        error = np.abs(np.exp(-np.outer(squares, few_rates.clip(0))) @ weights - wanted).max()
        if error <= _MIXTURE_ERROR:
            return weights, few_rates.clip(0), float(error)
    return roots[roots > 0] ** 2, rates[roots > 0], float(np.abs(basis @ roots**2 - wanted).max())


def _grid(first: float, last: float, per_decade: int) -> Floats:
    return np.geomspace(first, last, int(per_decade * np.log10(last / first)))
