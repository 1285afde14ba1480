"""The kernels for tables, whose columns matter unequally and whose targets have steps and corners."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from widemargin.kernels.additive import Additive, Pairs, ScaledDot
from widemargin.kernels.functions import Constant, Kernel, require


@dataclass(frozen=True)
class PowerExponential(Kernel):
    """``k(u, v) = exp(−(gamma ‖u − v‖² + coef0) ** (power / 2))``, for ``0 < power ≤ 2``.

    At ``power=2`` it is the Gaussian, and lower powers give rougher functions, which suit targets with
    steps and corners. ``coef0`` must be positive. It rounds off the peak at ``u = v``, whose infinite slope
    would magnify rounding errors without bound.

    Examples
    --------
    >>> PowerExponential(power=1)([[0.0, 0.0]], [[0.6, 0.8]]).round(2)
    array([[0.37]])
    """

    __module__ = "widemargin.kernels"
    _native_kind = 13
    _of_differences = _of_distances = True
    gamma: float = 1.0
    power: float = 1.0
    coef0: float = 1e-3

    def __post_init__(self) -> None:
        require("gamma", self.gamma, 0)
        require("coef0", self.coef0, 1e-30)
        if not (isinstance(self.power, Real) and 0 < self.power <= 2):
            raise ValueError(f"power must be above 0 and at most 2, not {self.power!r}.")

    def _formula(self, pairs: Pairs, xp: Any) -> Any:
        squares = float(self.gamma) * pairs.distances + float(self.coef0)
        return xp.exp(-1.0 * squares ** (float(self.power) / 2))

    def _numbers(self) -> tuple[float, float, float]:
        return self.gamma, self.coef0, self.power

    def _rounding_growth(self, norm: float, most_exponent: float) -> float:
        half = self.power / 2
        steepest = half * float(self.coef0 ** (half - 1))
        return steepest * 2 * float(self.gamma) * norm + 2


@dataclass(frozen=True)
class Scaled(Kernel):
    """``k(u, v) = kernel(scales × u, scales × v)``: a kernel with a scale for each feature.

    Each term of a sum can have its own scales, which one scaling of the data could not give. A feature whose
    scale is zero costs no time.

    Parameters
    ----------
    kernel : Kernel
        One kernel of dot products or Euclidean distances, such as `Linear`, `Gaussian` or `PowerExponential`.
    scales : sequence of float

    Examples
    --------
    >>> from widemargin.kernels import Linear
    >>> Scaled(Linear(), [2, 0])([[1.0, 5.0]], [[3.0, 7.0]])
    array([[12.]])

    This kernel is linear in the first feature, and rough in the other two:

    >>> kernel = Scaled(Linear(), [1, 0, 0]) + Scaled(PowerExponential(power=1.2), [0, 3, 0.5])
    """

    __module__ = "widemargin.kernels"
    _native_kind = -1  # its kernel's kind is used
    kernel: Kernel
    scales: tuple[float, ...]

    def __post_init__(self) -> None:
        kernel = self.kernel
        is_term = isinstance(kernel, Kernel) and kernel._has_formula and kernel._n_parts == 1
        if not is_term or isinstance(kernel, Constant) or kernel._additive is not Additive.DOT:
            raise ValueError(
                f"Scaled takes one kernel of dot products or Euclidean distances, not {kernel!r}. "
                "Scale each term of a sum or product by itself."
            )
        scales = np.asarray(self.scales, dtype=np.float64)
        if scales.ndim != 1 or not np.isfinite(scales).all() or not scales.any():
            raise ValueError("scales must be a finite number for each feature, and not all zero.")
        object.__setattr__(self, "scales", tuple(scales.tolist()))
        for trait in ("_native_kind", "_of_differences", "_of_distances", "_normalised", "_least_length"):
            object.__setattr__(self, trait, getattr(kernel, trait))

    @cached_property
    def _additive(self) -> ScaledDot:  # type: ignore[override]
        return ScaledDot(self.scales)

    def _formula(self, pairs: Pairs, xp: Any) -> Any:
        return self.kernel._formula(pairs, xp)

    def _numbers(self) -> tuple[float, float, float]:
        return self.kernel._numbers()

    def _rounding_growth(self, norm: float, most_exponent: float) -> float:
        return self.kernel._rounding_growth(norm, most_exponent)

    @property
    def _positive(self) -> bool:
        return self.kernel._positive

    def __reduce__(self) -> tuple[Any, ...]:
        return Scaled, (self.kernel, self.scales)

    def __repr__(self) -> str:
        return f"Scaled({self.kernel!r}, {np.array2string(np.array(self.scales), precision=3, threshold=8)})"
