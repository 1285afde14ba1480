"""How large kernel values can be, and how far rounding can move them, from the norms of the points."""

from typing import TypeAlias

import numpy as np

from widemargin._arrays import Floats
from widemargin.kernels.additive import FeatureSum, Pairs
from widemargin.kernels.functions import Exponential, Gaussian, Kernel

# Each point's ⟨x, x⟩, under each additive kernel that a kernel uses.
Norms: TypeAlias = dict[FeatureSum, Floats]

# ‖u‖² + ‖v‖² − 2u·v loses digits to cancellation. Where gamma (‖u‖² + ‖v‖²) is above this, it would lose
# three, so float64 distances are computed from differences instead.
SAFE_EXPONENT = 1000.0
# With a larger exponent, a Gaussian value is too small to change any score, even under the largest C.
NEGLIGIBLE_EXPONENT = 80.0
# Float32 must hold the product and the quotient of two values, so each stays within this factor of 1.
_FLOAT32_RANGE = 1e12


def gaussian_rates(kernel: Kernel) -> list[float]:
    return [float(node.gamma) for node in kernel._postfix() if isinstance(node, Gaussian) and node.gamma > 0]


def _diagonal(kernel: Kernel, norms: Norms) -> Floats:
    """A bound on ``|k(x, x)|`` whose roots bound the other values too, also if the kernel is not positive."""
    pairs = {additive: Pairs.with_itself(values) for additive, values in norms.items()}
    with np.errstate(over="ignore", invalid="ignore"):
        diagonal: Floats = np.abs(kernel._evaluate(pairs, np))
        if not kernel._positive:
            signed = (term._additive for term in kernel._terms if not term._positive)
            opposite = {each: pairs[each]._replace(products=-norms[each]) for each in signed}
            diagonal = np.maximum(diagonal, np.abs(kernel._evaluate(pairs | opposite, np)))
    return diagonal


def point_lengths(kernel: Kernel, norms: Norms) -> Floats | None:
    """``√|k(x, x)|``, or None for an exponential kernel, where all are 1."""
    if isinstance(kernel, Exponential):
        return None
    lengths: Floats = np.sqrt(_diagonal(kernel, norms))
    if not lengths.max() < 1e150:
        raise ValueError(
            f"Kernel values overflow float64: row {np.argmax(~(lengths < 1e150))} of X is too large for "
            f"{kernel}. Scale the features, or lower gamma or degree."
        )
    return np.maximum(lengths, max(node._least_length for node in kernel._postfix()))


def relative_rounding(kernel: Kernel, norms: Norms, float32: bool) -> float:
    """About the largest error of ``k(u, v)``, relative to the lengths of ``u`` and ``v``."""
    growth, largest = 1.0, {additive: float(values.max()) for additive, values in norms.items()}
    # In float64, a kernel of dot products alone takes near pairs' distances from their differences.
    most = SAFE_EXPONENT if not float32 and kernel._of_dots else np.inf
    for term in kernel._terms:
        growth += term._rounding_growth(largest[term._additive], most)
    return growth * float(np.finfo(np.float32 if float32 else np.float64).eps) / 2


def suits_float32(kernel: Kernel, norms: Norms, tol: float) -> bool:
    """Whether float32 is worth starting with. The solver still watches the error as the coefficients grow."""
    largest = {additive: values.max(keepdims=True) for additive, values in norms.items()}
    sizes = [float(values[0]) for values in largest.values()]
    # Dividing by the norms makes the shortest rows count as much as the longest.
    divisors = {term._additive for term in kernel._terms if term._normalised}
    sizes += [norms[additive].min(where=norms[additive] > 0, initial=1.0) for additive in divisors]
    if not all(map(in_float32_range, sizes)) or relative_rounding(kernel, largest, True) > tol / 16:
        return False
    lengths = point_lengths(kernel, largest)
    return lengths is None or in_float32_range(lengths[0] ** 2)


def in_float32_range(size: float) -> bool:
    return bool(1 / _FLOAT32_RANGE < size < _FLOAT32_RANGE)
