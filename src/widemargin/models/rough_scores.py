"""Quick scores with a bound on their error. A label needs no more, unless its point is near a boundary.

Wide points are rounded to 8 bits, at random (native/tiles/rounded_encodings.hpp). The roundings of all the
features are then independent and have mean zero, whatever the data. To first order, a score's error is a sum
of them, so by Hoeffding's inequality it exceeds ``t σ`` with a chance under ``2 exp(−t² / 2)``, where

    σ² = ‖x‖² Σ_i (β_i k′(x, v_i) step(v_i))² / 4  +  ‖Σ_i β_i k′(x, v_i) v_i‖² step(x)² / 12

and ``k′`` is the derivative by the dot product. The native core adds up the first term with the scores. The
second is bounded through ``‖w‖``, since no score changes faster than ``‖w‖`` times the point's image does.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Matrix, sparse
from widemargin.engines.base import Engine
from widemargin.kernels import Cosine, Gaussian, Polynomial

# The bound is this many times σ. The chance that a score is further off is then under 4 in 10⁸.
_STANDARD_DEVIATIONS = 6.0
# This many support vectors are scored, to bound ‖w‖ and to see how large scores and their errors are.
_PROBED_VECTORS = 32
# With errors above this share of those vectors' scores, too many points would need exact scores as well.
_MOST_ERROR_SHARE = 0.8

#: From points to a row of scores for each function, and for each point a bound on their errors.
RoughScores = Callable[[Matrix], tuple[Floats, Floats]]


def in_eight_bits(engine: Engine, functions: Any, intercepts: Floats) -> RoughScores | None:
    """For `KernelFunctions` and their engine. None if 8 bits are no quicker, or would decide too little."""
    kernel, coefficients = functions.kernel, sparse.csr_array(functions.coefficients)
    if not (isinstance(kernel, Gaussian | Polynomial | Cosine) and kernel._positive):
        return None
    sizes, terms = _term_sizes(coefficients, functions.counts if functions.in_pairs else None)
    if not (expansion := engine.rough_expansion(coefficients, sizes, _STANDARD_DEVIATIONS / 2)):
        return None

    # ‖w‖² = Σ β_i f(v_i). At an SVM's optimum no support vector lies beyond the margin, so a few show the
    # largest of those scores.
    weights = np.cumsum(abs(coefficients).sum(axis=0))
    probed = np.searchsorted(weights, (np.arange(_PROBED_VECTORS) + 0.5) / _PROBED_VECTORS * weights[-1])
    vectors, signs = functions.vectors[probed], np.sign(coefficients[:, probed].toarray())
    margins = (signs * (functions(vectors) + intercepts[:, None]))[signs != 0]
    typical = np.median(np.abs(margins))
    squared = max(margins.max(), typical) * abs(coefficients).sum(axis=1) + np.abs(
        intercepts * coefficients.sum(axis=1)
    )
    length = float(np.sqrt(squared.max()))

    def rough(X: Matrix) -> tuple[Floats, Floats]:
        scores, spreads, steps, norms = expansion(X)
        with np.errstate(all="ignore"):
            slopes = _most_slope(kernel, length, norms, scores)
            of_points = np.square(_STANDARD_DEVIATIONS * steps * slopes) / 12
            return scores, np.sqrt(terms * spreads.max(axis=0) + of_points)

    return rough if np.median(rough(vectors)[1]) < _MOST_ERROR_SHARE * typical else None


def _term_sizes(coefficients: Matrix, counts: Any) -> tuple[Matrix, int]:
    """Rows of sizes, and how many of those rows it takes to cover any function's coefficients.

    Pairs of classes are many, so each class has one row instead, of its vectors' largest coefficients.
    """
    if counts is None:
        return coefficients, 1
    largest = abs(coefficients).max(axis=0).toarray().ravel()
    return sparse.csr_array((largest, np.arange(len(largest)), np.r_[0, np.cumsum(counts)])), 2


def _most_slope(kernel: Any, length: float, norms: Floats, scores: Floats) -> Floats:
    """A bound on ``‖Σ_i β_i k′(x, v_i) v_i‖`` at points with these ``‖x‖²``, given ``‖w‖ ≤ length``."""
    if isinstance(kernel, Cosine):
        return np.asarray(length / np.sqrt(norms))
    gamma = float(kernel.gamma)
    if isinstance(kernel, Gaussian):
        # The sum is the score's gradient, less the part that comes through ‖x‖², which is not rounded.
        largest = np.maximum(scores.max(axis=0), -scores.min(axis=0))
        return np.asarray(np.sqrt(2 * gamma) * length + 2 * gamma * np.sqrt(norms) * largest)
    degree, base = int(kernel.degree), gamma * norms + float(kernel.coef0)
    return np.asarray(
        length * np.sqrt(degree * gamma * base ** (degree - 2) * (base + (degree - 1) * gamma * norms))
    )
