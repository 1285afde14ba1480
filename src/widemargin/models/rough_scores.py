"""Quick scores with a bound on their error. A label needs no more, unless its point is near a boundary.

Wide points are rounded at random (native/tiles/rounded_encodings.hpp), with a new seed each time that a model
is packed. So the roundings are independent whatever the data, and the chance below is over them alone.

The point ``x`` moves to ``x̃``, by a uniform amount within half its step ``s`` in each feature. Its score is a
function of those amounts with a gradient of at most ``‖w‖ ‖∂φ‖``. The logarithmic Sobolev inequality of the
cube then says that the score's tails are no heavier than a normal's with ``σ₁ = ‖w‖ ‖∂φ‖ s / π``.

Each feature of a support vector ``v_i`` moves within an interval of its step ``s_i``. Given ``x̃``,
McDiarmid's inequality says the same of that error, with ``σ₂² = ‖x̃‖² Σ_i (β_i k′_i s_i)² / 4``. Here ``k′_i``
bounds the derivative by the dot product, as far as rounding can have moved the product.

Together the errors exceed their mean by ``t √(σ₁² + σ₂²)`` with a chance under ``2 exp(−t² / 2)``. The mean
is of second order in the steps, and Taylor's theorem bounds it.

``predict`` on many rows rounds to 8 bits and then to 16, or uses float32 where exact scores need float64, and
scores exactly only the rows whose answer the bound leaves open. The bound on the random rounding fails with a
chance under 10⁻¹². It needs ``‖w‖``, which the fit gives, and which a loaded or edited model measures.
``decision_function`` is never rough.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from widemargin._arrays import Floats, Matrix, sparse
from widemargin.engines.base import RoughExpansion, RoughSums
from widemargin.kernels import Cosine, Gaussian, Polynomial

# The chance that a score is further off than its bound. Half of it is allowed for the sum of the errors, and
# half for some single product being further off than the derivatives allow for.
_FAILURE_CHANCE = 1e-12

#: From points to a row of scores for each function, and for each point a bound on their errors.
RoughScores = Callable[[Matrix], tuple[Floats, Floats]]


class _Derivatives(NamedTuple):
    """Bounds at each point. The first two have a row for each row of sizes."""

    first: Floats  # on the Euclidean norm of the terms β_i k′_i s_i
    second: Floats  # on the same with k″
    slope: Floats | float  # on the norm of the score's gradient
    laplacian: Floats | float  # on the sum of its second derivatives' magnitudes along the features


def has_bound(kernel: Any) -> bool:
    return isinstance(kernel, Gaussian | Polynomial | Cosine) and kernel._positive


class RoundedScores:
    """`RoughScores` for `KernelFunctions` of which none has a ``‖w‖`` above ``length``."""

    def __init__(
        self, functions: Any, length: float, expand: Callable[[Matrix, Matrix], RoughExpansion]
    ) -> None:
        coefficients = sparse.csr_array(functions.coefficients)
        sizes, self._terms = _term_sizes(coefficients, functions.counts if functions.in_pairs else None)
        self._sums, steps, norms = expand(coefficients, sizes)
        self._kernel, self._length, self._width = functions.kernel, length, functions.vectors.shape[1]
        self._largest_step, self._longest = steps.max(), math.sqrt(norms.max())
        self._support, self._mass = np.diff(coefficients.indptr).max(), abs(coefficients).sum(axis=1).max()
        if isinstance(self._kernel, Cosine):
            steps = np.divide(steps, np.sqrt(norms), out=np.zeros(len(steps)), where=norms > 0)
        self._weights = np.sqrt(sizes.power(2) @ np.square(steps))[:, None]

    def __call__(self, X: Matrix) -> tuple[Floats, Floats]:
        sums = self._sums(X)
        with np.errstate(all="ignore"):
            # Any two roundings of a point, and the point itself, lie within this distance of each other.
            diameter = sums.steps * math.sqrt(self._width)
            radius = np.sqrt(sums.norms) + diameter
            of_product = self._largest_step * radius / 2  # σ of the support vector's part in one product
            of_distance = sums.steps * (radius + self._longest) / 2  # and of the point's
            shift = _deviations(2 * self._support) * (of_product + of_distance)
            first, second, slope, laplacian = self._derivatives(sums, radius, diameter, shift)
            scale = math.sqrt(self._terms) * radius / 2
            sigma = np.hypot(slope * sums.steps / math.pi, scale * first.max(axis=0))
            mean = scale * second.max(axis=0) * math.sqrt(self._support) * of_product / 2
            mean += laplacian * np.square(sums.steps) / 24
            return sums.scores, _deviations(1) * sigma + mean

    def _derivatives(self, sums: RoughSums, radius: Floats, diameter: Floats, shift: Floats) -> _Derivatives:
        """Within ``diameter`` of the rounded point, and within ``shift`` of each true product."""
        kernel, length, width = self._kernel, self._length, self._width
        if isinstance(kernel, Cosine):
            least = np.maximum(radius - 2 * diameter, 0)
            laplacian = 2 / math.sqrt(3) * width * length / np.square(least)
            return _Derivatives(self._weights / radius, np.zeros((1, 1)), length / least, laplacian)
        gamma = float(kernel.gamma)
        if isinstance(kernel, Gaussian):
            first = 2 * gamma * np.sqrt(sums.spreads) * np.exp(gamma * (4 * shift + np.square(diameter) / 4))
            laplacian = 2 * math.sqrt(3) * gamma * width * length
            return _Derivatives(first, 2 * gamma * first, math.sqrt(2 * gamma) * length, laplacian)

        def derivative(order: int, base: Floats) -> Floats:
            return np.asarray(math.perm(degree, order) * gamma**order * base ** (degree - order))

        # By Hölder's inequality, no lower power mean of the bases exceeds the one that the spreads give.
        degree, coef0 = int(kernel.degree), float(kernel.coef0)
        squares = sums.spreads / np.maximum(np.square(self._weights), 1e-300)
        bases, own = squares ** (0.5 / max(degree, 1)) + 2 * gamma * shift, gamma * radius**2 + coef0
        slope = length * np.sqrt(derivative(1, own) + derivative(2, own) * radius**2)
        laplacian = self._mass * self._longest**2 * derivative(2, gamma * radius * self._longest + coef0)
        first, second = (self._weights * derivative(order, bases) for order in (1, 2))
        return _Derivatives(first, second, slope, laplacian)


def _deviations(count: int) -> float:
    """How many times its σ any of so many errors exceeds with half of `_FAILURE_CHANCE`."""
    return math.sqrt(2 * math.log(4 * count / _FAILURE_CHANCE))


def _term_sizes(coefficients: Matrix, counts: Any) -> tuple[Matrix, int]:
    """Rows of sizes, and how many of those rows it takes to cover any function's coefficients.

    Pairs of classes are many, so each class has one row instead, of its vectors' largest coefficients.
    """
    if counts is None:
        return coefficients, 1
    largest = abs(coefficients).max(axis=0).toarray().ravel()
    return sparse.csr_array((largest, np.arange(len(largest)), np.r_[0, np.cumsum(counts)])), 2
