"""How large kernel values can be, and how far rounding can move them, from the norms of the points."""

import numpy as np

from widemargin._arrays import Floats
from widemargin.kernels.functions import Gaussian, Kernel, Polynomial, Sigmoid

# Above this gamma (‖u‖² + ‖v‖²), float64 distances come from differences, lest they lose three digits.
SAFE_EXPONENT = 1000.0
# exp(−this) is lost beside 1 even when multiplied by the largest C.
NEGLIGIBLE_EXPONENT = 80.0
# Float32 must hold products and quotients of two such magnitudes.
_FLOAT32_RANGE = 1e12


def gaussian_rates(kernel: Kernel) -> list[float]:
    return [float(node.gamma) for node in kernel._postfix() if isinstance(node, Gaussian) and node.gamma > 0]


def point_lengths(kernel: Kernel, norms: Floats) -> Floats | None:
    """``√|k(x, x)|`` from ``‖x‖²``, or None for the Gaussian kernel, where all are 1."""
    if isinstance(kernel, Gaussian):
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        # The values at u = v and u = −v bound the others, also for a kernel that is not positive.
        own, opposite = (np.abs(kernel._evaluate(sign * norms, np.zeros_like(norms), np)) for sign in (1, -1))
        lengths: Floats = np.sqrt(np.maximum(own, opposite))
    if not lengths.max() < 1e150:
        raise ValueError(
            f"Kernel values overflow float64: row {np.argmax(~(lengths < 1e150))} of X is too large for "
            f"{kernel}. Scale the features, or lower gamma or degree."
        )
    return (
        np.maximum(lengths, 1.0) if any(isinstance(node, Sigmoid) for node in kernel._postfix()) else lengths
    )


def relative_rounding(kernel: Kernel, largest_norm: float, float32: bool) -> float:
    """About the largest error of ``k(u, v)``, relative to the lengths of ``u`` and ``v``."""
    growth = 1.0
    for node in kernel._postfix():
        if isinstance(node, Gaussian | Sigmoid) and node.gamma > 0:
            exponent = 2 * float(node.gamma) * largest_norm
            growth += exponent if float32 else min(exponent, SAFE_EXPONENT)
        elif isinstance(node, Polynomial):
            growth += node.degree
    return growth * float(np.finfo(np.float32 if float32 else np.float64).eps) / 2


def suits_float32(kernel: Kernel, norms: Floats, tol: float) -> bool:
    """Whether float32 is worth starting with. The solver still watches the error as the coefficients grow."""
    largest = float(norms.max())
    if (
        not 1 / _FLOAT32_RANGE < largest < _FLOAT32_RANGE
        or relative_rounding(kernel, largest, True) > tol / 16
    ):
        return False
    lengths = point_lengths(kernel, np.array([largest]))
    return lengths is None or bool(1 / _FLOAT32_RANGE < lengths[0] ** 2 < _FLOAT32_RANGE)
