"""From a user's points to the linear solvers' design matrix, and from their weights back to ``coef_``."""

import math
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from widemargin._arrays import Floats, Indices, Matrix, dense
from widemargin.engines.design import Design
from widemargin.estimators.fitted_arrays import checked_coef, checked_intercepts
from widemargin.native.resources import require_memory, thread_count

# A free intercept's constant feature, as a share of a typical point's length. It suits coordinate descent.
_FREE_CONSTANT = 0.3
# Beyond this many entries, a coef_ that is nearly all zeros stays sparse.
_LARGEST_DENSE = 1 << 26
# Squared lengths are summed over the points and multiplied by C, so they need room below float64's limit.
_LARGEST_NORM = 1e280
# A column has an offset if, in about this many rows, its median is this many times its spread, and times 1.
_OFFSET_SAMPLE, _FAR = 32, 300.0


class LinearData:
    """The design matrix of ``X``, without the empty columns of a very wide sparse one.

    ``constant`` is the value of the intercept's feature: 0 for no intercept, or None to choose one for a free
    intercept. The columns of ``earlier_coef`` are kept as well.

    A large offset leaves few digits for what tells points apart. It is removed on a copy: the points are
    centred if the intercept is free, or else, under the L2 penalty, reflected so that only one column has the
    offset. ``remove_offset=False`` forbids both.
    """

    def __init__(
        self, X: Matrix, constant: float | None, *, remove_offset: bool = True, earlier_coef: Matrix = None
    ) -> None:
        self.n_features: int = X.shape[1]
        self.columns: Indices | None = None
        if self.n_features > 4 * X.size + 4096 and not isinstance(earlier_coef, np.ndarray):
            self.columns = np.unique(
                X.indices if earlier_coef is None else np.r_[X.indices, earlier_coef.indices]
            )
            X = _on_columns(X, self.columns)
        self._centre: Floats | None = None
        self._reflector: Floats | None = None
        if remove_offset and (offset := _large_offset(X)) is not None:
            X = np.ascontiguousarray(dense(X) - offset)
            if constant is None:
                self._centre = offset
            else:
                X = self._reflected(X, offset)
        design = Design(X, 0.0, thread_count())
        if not design.norms.max() < _LARGEST_NORM:
            raise ValueError(
                f"X holds values as large as {abs(X).max():.3g}, whose squares overflow. Scale the features, "
                "for example with StandardScaler."
            )
        if constant is None:
            constant = _FREE_CONSTANT * math.sqrt(design.norms.mean())
            constant = constant if constant > 1e-100 else 1.0
        self.design = design.with_constant(constant)

    def _reflected(self, centred: Floats, offset: Floats) -> Floats:
        """Householder's reflection of ``centred + offset`` that takes the offset to an axis."""
        axis = np.abs(offset).argmax()
        length = math.copysign(np.linalg.norm(offset), offset[axis])
        normal = offset / length
        normal[axis] += 1
        self._reflector = normal / math.sqrt(normal[axis])
        centred -= np.outer(centred @ self._reflector, self._reflector)
        centred[:, axis] -= length
        return centred

    def require_room(self, outputs: int, copies: int) -> None:
        """Refuses a fit whose ``copies`` of the weights and scores for ``outputs`` classes cannot be held."""
        size = 8.0 * copies * outputs * (self.design.width + self.design.count)
        require_memory(size, f"Fitting {outputs:,} classes", "Use fewer classes, rows or features.")

    def coefficients(self, weights: Floats) -> tuple[Matrix, Floats]:
        """``coef_`` and ``intercept_``, from weights with one row a problem."""
        coef, intercept = np.ascontiguousarray(weights[:, :-1]), weights[:, -1] * self.design.constant
        if self._centre is not None:
            intercept = intercept - coef @ self._centre
        if self._reflector is not None:
            coef = coef - np.outer(coef @ self._reflector, self._reflector)
        if self.columns is None:
            return coef, intercept
        part = sparse.csr_array(coef)
        whole = sparse.csr_array(
            (part.data, self.columns[part.indices], part.indptr), shape=(len(coef), self.n_features)
        )
        return whole.toarray() if len(coef) * self.n_features <= _LARGEST_DENSE else whole, intercept

    def weights(self, coef: Matrix) -> Floats:
        """Weights from a ``coef_`` that was passed as ``earlier_coef``, with an intercept of zero."""
        if self.columns is not None:
            coef = _on_columns(coef, self.columns)
        return np.pad(dense(coef), ((0, 0), (0, 1)))


def _large_offset(X: Matrix) -> Floats | None:
    """The medians of the columns that lie far from zero, and zero for the others. None if no column does."""
    if X.shape[0] * X.shape[1] > 4 * X.size:
        return None
    sample = X[:: 1 + X.shape[0] // _OFFSET_SAMPLE]
    sample = np.sort(dense(sample), axis=0).astype(np.float64)
    low, middle, high = sample[[len(sample) // 8, len(sample) // 2, -1 - len(sample) // 8]]
    size, spread = np.abs(middle), np.maximum(high / 2 - low / 2, 1.0)
    far = (size / _FAR > spread) & (size < math.sqrt(_LARGEST_NORM))
    return np.where(far, middle, 0.0) if far.any() else None


def _on_columns(X: Matrix, columns: Indices) -> Matrix:
    """``X[:, columns]`` for a CSR matrix and sorted columns, with no array as long as ``X`` is wide."""
    positions = np.searchsorted(columns, X.indices)
    found = np.r_[columns, -1][positions] == X.indices
    offsets = np.r_[0, found.cumsum()][X.indptr]
    return sparse.csr_array((X.data[found], positions[found], offsets), shape=(X.shape[0], len(columns)))


def linear_scores(estimator: Any, X: Matrix) -> Floats:
    """``X @ coef_.T + intercept_`` in float64, with one column a row of ``coef_``."""
    coef = checked_coef(estimator)
    if not isinstance(coef, np.ndarray) and not isinstance(X, np.ndarray):
        coef = sparse.csr_array(coef.reshape(-1, X.shape[1]))
        columns = np.unique(coef.indices).astype(np.int64)
        X, coef = _on_columns(X, columns), _on_columns(coef, columns)
    coef = np.atleast_2d(dense(coef))
    intercept = checked_intercepts(estimator, len(coef))
    if not isinstance(X, np.ndarray) and X.nnz < X.shape[1]:
        # Only the weights of the stored values are read, since a product would first transpose them all.
        terms = coef[:, X.indices[: X.nnz]] * X.data[: X.nnz]
        scores, filled = np.zeros((X.shape[0], len(coef))), X.indptr[:-1] < X.indptr[1:]
        scores[filled] = np.add.reduceat(terms, X.indptr[:-1][filled], axis=1, dtype=np.float64).T
        return np.asarray(scores + intercept)
    if X.shape[0] <= 256:  # too few to pay for laying out the weights
        return np.asarray(X @ coef.T.astype(np.float64, copy=False) + intercept)
    weights = np.zeros((coef.shape[0], coef.shape[1] + 1))
    weights[:, :-1] = coef
    return np.asarray(Design(X, 0.0, thread_count()).scores(weights) + intercept)


def row_lengths(coef: Matrix) -> Floats:
    """``‖w‖`` for each row of ``coef_``."""
    return np.asarray(np.sqrt((coef * coef).sum(axis=1)))


class SparseCoefficients:
    """scikit-learn's switch between a dense and a sparse ``coef_``."""

    coef_: Matrix

    def sparsify(self) -> Self:
        """Stores ``coef_`` as a sparse matrix, which is smaller if most of it is zero."""
        check_is_fitted(self)
        self.coef_ = sparse.csr_array(self.coef_)
        return self

    def densify(self) -> Self:
        """Stores ``coef_`` as an array."""
        check_is_fitted(self)
        self.coef_ = dense(self.coef_)
        return self
