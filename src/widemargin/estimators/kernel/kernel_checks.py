"""Whether a kernel's values can be trusted: Mercer's condition, and the precision that they came in."""

import math
from typing import Any

import numpy as np

from widemargin import native
from widemargin._arrays import Indices
from widemargin.engines.base import Engine
from widemargin.estimators.notices import Notice
from widemargin.kernels import Kernel
from widemargin.problems.solution import Entries

DIVERGENCE = (
    "This kernel is not positive semi-definite, so coefficients without bounds can diverge. "
    'Use a finite C with loss="hinge", or another kernel.'
)
# A kernel without a formula is tested for Mercer's condition on 2 n^⅔ support vectors and as many other rows,
# within this range. The test's time then grows as the fit's does, with n².
_FEWEST_TESTED, _MOST_TESTED = 128, 400
# Its values may have been rounded to float32.
_GIVEN_ROUNDING = 1e-6
# The estimate of rounding is pessimistic. Under a tenth of the margin, objectives were right to about 1e-3.
_HARMLESS_SCORE_ERROR = 0.1


def seems_positive(kernel: Any, engine: Engine, support: Indices) -> bool:
    """Known for a formula. Otherwise, whether a sample, of support vectors first, fails to refute it."""
    if isinstance(kernel, Kernel):
        return kernel._positive
    n = engine.n_points
    size, sampled = min(max(round(2 * n ** (2 / 3)), _FEWEST_TESTED), _MOST_TESTED), np.zeros(n, dtype=bool)
    sampled[:: n // size + 1] = sampled[support[:: len(support) // size + 1]] = True
    K = engine.gram(sampled.nonzero()[0])
    symmetric, positive = native.core().test_mercer(np.ascontiguousarray(K), _GIVEN_ROUNDING)
    if not symmetric:
        raise ValueError("The kernel is not symmetric: k(u, v) differs from k(v, u) on the training data.")
    return positive


def rounding_notice(engine: Engine, weights: Entries, tol: float) -> Notice | None:
    """The solver takes a user's float32 values as exact, and with a large C fits their rounding."""
    kind, lengths = engine.given_type, engine.lengths
    if kind not in (np.float16, np.float32) or lengths is None:
        return None
    squares = np.bincount(weights.functions, np.square(weights.values * lengths[weights.points]))
    error = float(np.finfo(kind).eps) / 2 * lengths.max() * math.sqrt(squares.max(initial=0))
    if error <= max(_HARMLESS_SCORE_ERROR, tol):
        return None
    event = f"The kernel's values are {kind}, whose rounding may move a score by {error:.2g}"
    advice = "Compute them in float64, scale the features, or lower C."
    return Notice(f"{event} at these coefficients", advice=advice)
