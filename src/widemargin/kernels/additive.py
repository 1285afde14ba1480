"""The sums over features that every kernel is a function of.

Each is an additive kernel ``⟨u, v⟩ = Σ_j a(u_j, v_j)`` with ``a(0, ·) = 0``, so it visits only the features
that two points share. It has a norm ``⟨u, u⟩`` and a distance ``⟨u, u⟩ + ⟨v, v⟩ − 2⟨u, v⟩``:

============  ===================================  ========  ========================
Additive      ``a(x, y)``                          Norm      Distance
============  ===================================  ========  ========================
dot           ``x y``                              ``‖u‖²``  ``‖u − v‖²``
intersection  ``min(|x|, |y|)`` if ``x y > 0``     ``‖u‖₁``  ``‖u − v‖₁``
chi2          ``2 x y / (x + y)``, for ``x, y≥0``  ``‖u‖₁``  ``Σ (x − y)² / (x + y)``
============  ===================================  ========  ========================

A `ScaledDot` is the dot product after each feature is multiplied by its scale.

An engine computes each sum that a kernel needs once, however many terms use it.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from widemargin._arrays import Floats, Matrix, dense, pieces, sparse

# Rows are scaled this many values at a time, which stay in the processor's cache.
_VALUES_AT_ONCE = 1 << 16


class Additive(IntEnum):
    """In the order of the native core and the device code."""

    DOT = 0
    INTERSECTION = 1
    CHI2 = 2


@dataclass(frozen=True)
class ScaledDot:
    """``⟨u, v⟩ = Σ_j s_j² u_j v_j``."""

    scales: tuple[float, ...]

    def for_width(self, width: int) -> Floats:
        if width != len(self.scales):
            raise ValueError(f"The kernel has {len(self.scales)} scales, and the points {width} features.")
        return np.array(self.scales)

    def apply(self, X: Matrix) -> Matrix:
        """The points whose plain dot products are this sum."""
        scales = self.for_width(X.shape[1])
        return X @ sparse.diags_array(scales) if sparse.issparse(X) else X * scales

    def norms(self, X: Matrix, centre: Floats | None) -> Floats:
        """``⟨x − centre, x − centre⟩`` for each row, without a copy of them all."""
        runs = (dense(X[run]) for run in pieces(X.shape[0], _VALUES_AT_ONCE // X.shape[1] + 1))
        scaled = (self.apply(run if centre is None else run - centre) for run in runs)
        return np.concatenate([np.einsum("ij,ij->i", run, run) for run in scaled] or [np.empty(0)])


FeatureSum: TypeAlias = Additive | ScaledDot


class Pairs(NamedTuple):
    """One additive kernel on pairs of points. The norms broadcast against the products."""

    products: Any
    row_norms: Any
    column_norms: Any
    distances: Any  # None if no term needs them

    @staticmethod
    def with_itself(norms: Floats) -> "Pairs":
        return Pairs(norms, norms, norms, np.zeros_like(norms))


def pairs_of(additive: FeatureSum, U: Matrix, V: Matrix, with_distances: bool) -> Pairs:
    """Every row of ``U`` with every row of ``V``, in NumPy. Both are float64 arrays or canonical CSR."""
    from scipy.spatial.distance import cdist

    if isinstance(additive, ScaledDot):
        return pairs_of(Additive.DOT, additive.apply(U), additive.apply(V), with_distances)
    dot = additive == Additive.DOT
    products = dense(U @ V.T) if dot else _products_by_row(additive, U, V)
    rows, columns = ((W * W if dot else abs(W)).sum(axis=1) for W in (U, V))
    if not with_distances:
        distances = None
    elif additive == Additive.CHI2 or sparse.issparse(U) or sparse.issparse(V):
        distances = np.maximum(rows[:, None] + columns - 2 * products, 0)
    else:
        distances = cdist(U, V, "sqeuclidean" if dot else "cityblock")
    return Pairs(products, rows[:, None], columns, distances)


def _products_by_row(additive: Additive, U: Matrix, V: Matrix) -> Floats:
    if U.shape[1] != V.shape[1]:
        raise ValueError(f"The two blocks of points have {U.shape[1]} and {V.shape[1]} features.")
    U, by_feature = sparse.csr_array(U), V.T.tocsr() if sparse.issparse(V) else V.T.copy()
    products = np.empty((U.shape[0], V.shape[0]))
    for out, start, end in zip(products, U.indptr[:-1], U.indptr[1:], strict=True):
        x, shared = U.data[start:end], by_feature[U.indices[start:end]]
        if sparse.issparse(shared):
            terms = _terms(additive, x.repeat(np.diff(shared.indptr)), shared.data)
            out[:] = np.bincount(shared.indices, terms, len(out))
        else:
            out[:] = _terms(additive, x[:, None], shared).sum(axis=0)
    return products


def _terms(additive: Additive, x: Floats, y: Floats) -> Any:
    """``a(x, y)``, where no ``x`` is zero."""
    return 2 * x * (y / (x + y)) if additive == Additive.CHI2 else np.clip(np.sign(x) * y, 0, abs(x))
