"""The kernels among which the automatic learners choose, and the gradient of a likelihood among them.

    K(u, v) = Σₜ aₜ exp(−(‖sₜ ∘ (u − v)‖² + c)^(pₜ / 2)) + ⟨l ∘ u, l ∘ v⟩,   t = 1, 2

The first term starts wide and the second narrow. The linear term, on ramps, is an additive model. Each scale
is a product of factors, and most factors are shared by many scales, so that few rows can learn them.

A small batch shows only the plainest structure, so the terms come out too simple for a fit on all the rows.
That fit gets one more term, the *reserve*: a Laplacian kernel, whose scales blend those that were learnt.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from widemargin._arrays import Flags, Floats, Indices
from widemargin.kernels import Kernel, Linear, PowerExponential, Scaled

Singles = NDArray[np.float32]

# Where the search starts: the logarithms of each term's typical distance, and of the two amplitudes.
_FIRST_LOG_DISTANCES, _FIRST_LOG_AMPLITUDES = (-0.36, 0.64, -0.86), (0.0, -2.0)
_TERMS, _EXPONENTIALS = 3, 2
# Powers stay between these. Below 1 the fits are slow, and at 2 their matrices are nearly singular.
_LEAST_POWER, _POWER_RANGE = 1.0, 0.98
# The precisions of normal priors on the factors' logarithms: one factor for all of a term's ramps, one for a
# block that all the terms share, and a term's own for each block and feature. The more a factor scales, the
# better the data can judge it, and the freer it is.
_RAMPS_PRECISION, _SHARED_PRECISION, _OWN_PRECISION = 0.3, 1.0, 3.0
# Where equal rows have equal targets, a scale would grow without end, until rounding swamped the distances.
# So a feature's scaled standard deviation stops here, far above the few units that real tables need.
_MOST_SPREAD = 100.0
# Features that together make this share of a term's squared distances are dropped from it, to save time.
_NEGLIGIBLE_SHARE = 1e-3


class GramMatrix(NamedTuple):
    """A kernel's ``values`` on a batch, with the terms that they came from."""

    values: Singles
    exponentials: list["_Exponential"]
    linear: Singles  # the scaled points


class KernelFamily:
    """``parameters`` has the logarithms of the factors and the amplitudes, and the logits of the powers.

    ``blocks`` numbers the features by the value that they stand for. ``size`` is the expected spread of the
    scores. ``groups`` numbers the parameters by kind and term, and ``precisions`` is their prior.
    """

    def __init__(self, variances: Floats, blocks: Indices, is_ramp: Flags, size: float) -> None:
        self._variances, term = variances, np.arange(_TERMS)[:, None]
        self._most_scales = _MOST_SPREAD / np.sqrt(np.where(variances > 0, variances, 1.0))
        precisions: list[float] = []
        sizes: list[int] = []

        def add(groups: int, size: int, precision: float = 0.0) -> Indices:
            """The positions of some more parameters, with a row for each group."""
            first = len(precisions)
            precisions.extend([precision] * (groups * size))
            sizes.extend([size] * groups)
            return np.arange(first, len(precisions)).reshape(groups, size)

        factors = [
            whole := add(_TERMS, 1),
            add(_TERMS, 2, _RAMPS_PRECISION)[term, is_ramp.astype(int)],
            add(1, blocks.max() + 1, _SHARED_PRECISION)[:, blocks],
            add(_TERMS, blocks.max() + 1, _OWN_PRECISION)[:, blocks],
            add(_TERMS, len(blocks), _OWN_PRECISION),
        ]
        self._factors = np.array(np.broadcast_arrays(*factors))
        self._amplitudes, self._powers = add(_EXPONENTIALS, 1).ravel(), add(_EXPONENTIALS, 1).ravel()
        self.groups, self.precisions = np.arange(len(sizes)).repeat(sizes), np.array(precisions)
        self.parameters = np.zeros(len(precisions))
        self.parameters[whole[:, 0]] = _FIRST_LOG_DISTANCES - 0.5 * np.log(2 * variances.sum() or 1.0)
        self.parameters[whole[-1]] += np.log(size)
        self.parameters[self._amplitudes] = _FIRST_LOG_AMPLITUDES + 2 * np.log(size)

    def scales(self) -> Floats:
        """A row for each term."""
        return np.asarray(np.minimum(np.exp(self.parameters[self._factors].sum(axis=0)), self._most_scales))

    def _shapes(self) -> list[tuple[float, float]]:
        """Each exponential's amplitude and power."""
        powers = _LEAST_POWER + _POWER_RANGE * special.expit(self.parameters[self._powers])
        return list(zip(np.exp(self.parameters[self._amplitudes]).tolist(), powers.tolist(), strict=True))

    def reserve(self) -> Kernel:
        """Its amplitude is 1. Each term has an equal share of its squared distances, whose mean is 2."""
        squares = self.scales() ** 2
        totals = squares @ self._variances if self._variances.any() else np.ones(_TERMS)
        blend = (squares / totals[:, None]).mean(axis=0)
        return Scaled(PowerExponential(power=1), self._pruned(np.sqrt(blend)))

    def amplitude(self) -> float:
        """Of the two exponentials together."""
        return float(np.exp(self.parameters[self._amplitudes]).sum())

    def kernel(self) -> Kernel:
        *scales, slopes = map(self._pruned, self.scales())
        kernel: Kernel = Scaled(Linear(), slopes)
        for own, (amplitude, power) in zip(scales, self._shapes(), strict=True):
            kernel += amplitude * Scaled(PowerExponential(power=power), own)
        return kernel

    def _pruned(self, scales: Floats) -> Any:
        shares = scales**2 * self._variances
        order = np.argsort(shares)
        scales[order[:-1][np.cumsum(shares[order[:-1]]) <= _NEGLIGIBLE_SHARE * shares.sum()]] = 0
        return scales

    def on(self, X: Singles) -> GramMatrix:
        """The rows are centred, which a free intercept makes harmless."""
        *points, linear = (X - X.mean(axis=0)) * self.scales().astype(np.float32)[:, None]
        terms = [_Exponential(Z, *shape) for Z, shape in zip(points, self._shapes(), strict=True)]
        return GramMatrix(sum((term.values for term in terms), linear @ linear.T), terms, linear)

    def gradient(self, matrix: GramMatrix, W: Singles) -> Floats:
        """Of ``⟨W, matrix.values⟩`` by the parameters, for a symmetric ``W``."""
        _, terms, linear = matrix
        by_scale, by_amplitude, by_power = zip(*(term.derivatives(W) for term in terms), strict=True)
        by_scales = np.ravel([*by_scale, 2 * np.einsum("ij,ij->j", W @ linear, linear)])
        by_scales *= (self.scales() < self._most_scales).ravel()
        total = np.bincount(self._factors.ravel(), np.tile(by_scales, len(self._factors)), len(self.groups))
        shares = special.expit(self.parameters[self._powers])
        total[self._amplitudes], total[self._powers] = (
            by_amplitude,
            _POWER_RANGE * shares * (1 - shares) * by_power,
        )
        return np.asarray(total, dtype=np.float64)


class _Exponential:
    """One term's matrix on the scaled points ``Z``, with what its derivatives share."""

    def __init__(self, Z: Singles, amplitude: float, power: float) -> None:
        norms = np.einsum("ij,ij->i", Z, Z)
        squares = Z @ (-2 * Z.T)
        squares += norms
        squares += norms[:, None] + PowerExponential.coef0
        self.Z, self.power, self.squares = Z, power, np.maximum(squares, PowerExponential.coef0, out=squares)
        self.logs = np.log(squares)
        self.exponents = np.exp(self.logs * (power / 2))
        self.values = np.exp(float(np.log(amplitude)) - self.exponents)

    def derivatives(self, W: Singles) -> tuple[Singles, float, float]:
        """Of ``⟨W, values⟩``, by the logarithms of the scales and of the amplitude, and by the power."""
        pull, Z = W * self.values, self.Z
        by_amplitude = float(pull.sum())
        pull *= self.exponents
        by_power = -0.5 * float(np.vdot(pull, self.logs))
        pull /= self.squares
        np.fill_diagonal(pull, 0)
        spreads = np.einsum("ij,ij->j", pull.sum(axis=1)[:, None] * Z - pull @ Z, Z)
        return -2 * self.power * spreads, by_amplitude, by_power
