"""From points to the linear solvers' design matrix, and from their weights back to coefficients."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices, Matrix, dense, sparse
from widemargin.engines.design import Design
from widemargin.models.linear import on_columns
from widemargin.native.resources import require_memory, thread_count
from widemargin.problems.solution import Solution

# A free intercept's constant feature, as a share of a typical point's length. It suits coordinate descent.
_FREE_CONSTANT = 0.3
# Beyond this many entries, a coef_ that is nearly all zeros stays sparse.
LARGEST_DENSE = 1 << 26
# No pass over this few values is worth a second thread, so the system is not asked how many there are.
_MOST_VALUES_ON_ONE_THREAD = 4096
# Squared lengths are summed over the points and multiplied by C, so they need room below float64's limit.
_LARGEST_NORM = 1e280
# A column's median and spread are estimated from about this many rows.
_OFFSET_SAMPLE_ROWS = 32
# A column has an offset worth a copy of the data if its median is this many times its spread, and over this.
_OFFSET_PER_SPREAD = 300.0


class LinearData:
    """The design matrix of ``X``, without the empty columns of a very wide sparse one.

    ``constant`` is the value of the intercept's feature: 0 for no intercept, or None to choose one for a free
    intercept. The columns of ``earlier_coef`` are kept as well.

    A large offset leaves few digits for what tells points apart. It is removed on a copy: the points are
    centred if the intercept is free, or else, under the L2 penalty, reflected so that only one column has the
    offset. ``remove_offset=False`` forbids both.
    """

    def __init__(
        self,
        X: Matrix,
        constant: float | None,
        *,
        remove_offset: bool = True,
        earlier_coef: Matrix = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_features: int = X.shape[1]
        self.columns: Indices | None = None
        if self.n_features > 4 * X.size + 4096 and not isinstance(earlier_coef, np.ndarray):
            self.columns = np.unique(
                X.indices if earlier_coef is None else np.r_[X.indices, earlier_coef.indices]
            )
            X = on_columns(X, self.columns)
        self._centre: Floats | None = None
        self._reflector: Floats | None = None
        tiny = n_jobs is None and math.prod(X.shape) <= _MOST_VALUES_ON_ONE_THREAD
        design = Design(X, 0.0, 1 if tiny else thread_count(n_jobs))
        longest = design.norms.max()
        if (
            remove_offset
            and longest > _OFFSET_PER_SPREAD**2
            and (offset := _large_offset(design)) is not None
        ):
            X = np.ascontiguousarray(dense(X) - offset)
            if constant is None:
                self._centre = offset
            else:
                X = self._reflected(X, offset)
            design = Design(X, 0.0, design.threads)
            longest = design.norms.max()
        if not longest < _LARGEST_NORM:
            largest = np.abs(X.data if design.is_sparse else X).max()
            raise ValueError(
                f"X holds values as large as {largest:.3g}, whose squares overflow. Scale the features, "
                "for example with StandardScaler."
            )
        if constant is None:
            constant = _FREE_CONSTANT * math.sqrt(design.mean_norm)
            constant = constant if constant > 1e-100 else 1.0
        design.set_constant(constant)
        self.design = design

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
        return self._original(weights[:, :-1], weights[:, -1] * self.design.constant)

    def restored(self, solution: Solution, resume: Any = None) -> Solution:
        """A solution on the design matrix, as one on the columns of ``X``."""
        weights, intercepts = self._original(solution.weights, solution.intercepts)
        return replace(solution, weights=weights, intercepts=intercepts, resume=resume)

    def _original(self, coef: Floats, intercept: Floats) -> tuple[Matrix, Floats]:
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
        return whole.toarray() if len(coef) * self.n_features <= LARGEST_DENSE else whole, intercept

    def guesses(self, coef: Matrix, intercepts: Floats) -> Floats:
        """The inverse of `coefficients`, for a model of other rows."""
        weights = self.weights(coef)
        if self._reflector is not None:
            weights[:, :-1] -= np.outer(weights[:, :-1] @ self._reflector, self._reflector)
        if self._centre is not None:
            intercepts = intercepts + weights[:, :-1] @ self._centre
        weights[:, -1] = intercepts / (self.design.constant or np.inf)
        return weights

    def weights(self, coef: Matrix) -> Floats:
        """The weights of the design's columns in a ``coef_``, with an intercept of zero."""
        if self.columns is not None:
            coef = (
                coef[:, self.columns]
                if isinstance(coef, np.ndarray)
                else on_columns(coef.tocsr(), self.columns)
            )
        return np.pad(dense(coef), ((0, 0), (0, 1)))


def _large_offset(design: Design) -> Floats | None:
    """The medians of the columns that lie far from zero, and zero for the others. None if no column does."""
    X = design.X
    if X.shape[0] * X.shape[1] > 4 * X.size:
        return None
    rows = np.arange(0, X.shape[0], 1 + X.shape[0] // _OFFSET_SAMPLE_ROWS)
    sample = design.block(rows)[:, :-1]
    sample.sort(axis=0)
    low, middle, high = sample[[len(sample) // 8, len(sample) // 2, -1 - len(sample) // 8]]
    size, spread = np.abs(middle), np.maximum(high / 2 - low / 2, 1.0)
    far = (size / _OFFSET_PER_SPREAD > spread) & (size < math.sqrt(_LARGEST_NORM))
    return np.where(far, middle, 0.0) if far.any() else None
