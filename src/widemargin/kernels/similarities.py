"""Kernels for fingerprints, counts, histograms and text. All are positive semi-definite."""

from dataclasses import dataclass
from typing import Any

from widemargin.kernels.additive import Additive, Pairs
from widemargin.kernels.functions import Exponential, Kernel


def _ratio(above: Any, below: Any) -> Any:
    """Zero where both are, as with a row of zeros."""
    return above / (below + (below == 0))


def _over_union(pairs: Pairs) -> Any:
    return _ratio(pairs.products, pairs.row_norms - pairs.products + pairs.column_norms)


@dataclass(frozen=True)
class Tanimoto(Kernel):
    """``k(u, v) = u·v / (u·u + v·v − u·v)``: for bits, the Jaccard index. It is 0 with a row of zeros.

    Examples
    --------
    >>> Tanimoto()([[1, 1, 1, 0]], [[0, 1, 1, 1], [0, 0, 0, 0]])
    array([[0.5, 0. ]])
    """

    __module__ = "widemargin.kernels"
    _native_kind = 7
    _normalised = _keeps_bytes = True

    def _formula(self, pairs: Pairs, xp: Any) -> Any:
        return _over_union(pairs)


@dataclass(frozen=True)
class Cosine(Kernel):
    """``k(u, v) = u·v / (‖u‖ ‖v‖)``. It is 0 with a row of zeros.

    Examples
    --------
    >>> Cosine()([[3, 4]], [[2, 0]])
    array([[0.6]])
    """

    __module__ = "widemargin.kernels"
    _native_kind = 8
    _normalised = _keeps_bytes = True

    def _formula(self, pairs: Pairs, xp: Any) -> Any:
        return _ratio(pairs.products, pairs.row_norms**0.5 * pairs.column_norms**0.5)


@dataclass(frozen=True)
class MinMax(Kernel):
    """``k(u, v) = Σ min(u, v) / Σ max(u, v)``, for non-negative values. It is 0 with a row of zeros.

    Examples
    --------
    >>> MinMax()([[2, 0, 1]], [[1, 1, 1]])
    array([[0.5]])
    """

    __module__ = "widemargin.kernels"
    _native_kind = 9
    _additive = Additive.INTERSECTION
    _normalised = _non_negative = _keeps_bytes = True

    def _formula(self, pairs: Pairs, xp: Any) -> Any:
        return _over_union(pairs)


@dataclass(frozen=True)
class Intersection(Kernel):
    """``k(u, v) = Σ min(u, v)``, for non-negative values.

    Examples
    --------
    >>> Intersection()([[2, 0, 1]], [[1, 1, 1]])
    array([[2.]])
    """

    __module__ = "widemargin.kernels"
    _native_kind = 10
    _additive = Additive.INTERSECTION
    _non_negative = _keeps_bytes = True

    def _formula(self, pairs: Pairs, xp: Any) -> Any:
        return pairs.products


@dataclass(frozen=True)
class Laplacian(Exponential):
    """``k(u, v) = exp(−gamma ‖u − v‖₁)``.

    Examples
    --------
    >>> Laplacian(gamma=0.5)([[0, 1]], [[1, 0]]).round(3)
    array([[0.368]])
    """

    __module__ = "widemargin.kernels"
    _native_kind = 11
    _additive = Additive.INTERSECTION
    _of_differences = _keeps_bytes = True


@dataclass(frozen=True)
class Chi2(Exponential):
    """``k(u, v) = exp(−gamma Σ (u − v)² / (u + v))``, for non-negative values. A term 0 / 0 counts as 0.

    Examples
    --------
    >>> Chi2()([[3, 0]], [[1, 0]]).round(3)
    array([[0.368]])
    """

    __module__ = "widemargin.kernels"
    _native_kind = 12
    _additive = Additive.CHI2
    _non_negative = _keeps_bytes = True
