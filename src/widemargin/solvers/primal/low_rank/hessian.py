"""The low-rank solver's inverse Hessian: a factor from a sample of the free rows, and L-BFGS on top of it."""

from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from widemargin._arrays import Floats, dot
from widemargin.solvers.primal.low_rank.parts import Part, Sums
from widemargin.solvers.primal.low_rank.rows import Rows
from widemargin.solvers.primal.newton_system import Operator, damped_cholesky, inverse_of

# The sample has this many rows for each weight, or this share of all rows if that is more.
_ROWS_A_WEIGHT, _LEAST_SHARE = 5, 0.01
# The share added to a sampled Hessian's diagonal, for the directions that the sample misses.
_DAMPING = 1e-4
# Random directions that estimate the rows' leverages.
_SKETCH = 4
# With fewer free rows than this for each weight, it is cheaper to factorise over the rows (Woodbury).
_FEW_ROWS = 0.7
# A factor is replaced once the steps since have cost this many times as much as a new one.
_REFRESH = 2.0
# For one kernel value in a pass, BLAS does this many multiply-adds. A step's Python costs this many values.
_BLAS_SPEED, _STEP_OVERHEAD = 40, 2e5
# Above this curvature in a row, float32 loses the penalty's part of the Hessian.
_MOST_FOR_FLOAT32 = 1e6
_MOST_PAIRS = 40
# The error of the coefficients' sum, as a share of the sum of their bounds.
_ROUNDING = 1e-14


class InverseHessian:
    def __init__(self, rows: Rows, total_cost: float) -> None:
        self._rounding = _ROUNDING * total_cost
        self._rows, self._size = rows, len(rows.basis) + 1
        self._root: Any = None  # the last factor over the weights
        self.forget()

    def forget(self) -> None:
        """The objective has changed."""
        self._inverse: Operator | None = None
        self._pairs: list[tuple[Floats, Floats]] = []
        self._work = 0.0  # kernel values since the factor was made

    def learn(self, step: Floats, change: Floats, sums: Sums) -> None:
        """``change`` is that of the gradient over ``step``."""
        if dot(step, change) > 0:
            self._pairs = [*self._pairs[-_MOST_PAIRS:], (step, change)]
        self._work += (sums.active + sums.free) * self._size + _STEP_OVERHEAD

    def times(self, vector: Floats, sums: Sums) -> Floats:
        """L-BFGS's two loops."""
        inverse, factors = self._current(sums), []
        for step, change in reversed(self._pairs):
            factors.append(dot(step, vector) / dot(step, change))
            vector = vector - factors[-1] * change
        vector = inverse(vector)
        for (step, change), factor in zip(self._pairs, reversed(factors), strict=True):
            vector = vector + (factor - dot(change, vector) / dot(step, change)) * step
        return vector

    def _current(self, sums: Sums) -> Operator:
        size = self._size
        if not sums.free:
            self.forget()
            return partial(_without_curvature, self._rounding)
        sample = min(sums.free, max(_ROWS_A_WEIGHT * size, _LEAST_SHARE * len(self._rows.points)))
        order = min(sample, size)
        products = sample * size * (order + size * (not self._rows.stored)) / 2 + order**3 / 3
        if self._inverse is None or self._work >= _REFRESH * products / _BLAS_SPEED:
            if sample == sums.free:  # the new factor is exact
                self._pairs = []
            few = sums.free < _FEW_ROWS * size
            self._inverse, self._work = self._over_rows() if few else self._over_weights(sample, sums), 0.0
        return self._inverse

    def _over_weights(self, sample: float, sums: Sums) -> Operator:
        share, sketch = sample / sums.free, None
        if self._root is not None and share < 1:
            noise = np.random.default_rng(sums.free).normal(size=(self._size, _SKETCH))
            sketch = solve_triangular(self._root, noise.astype(self._root.dtype), check_finite=False)
            sketch = np.ascontiguousarray(sketch.T, dtype=np.float64)
        lengths = self._rows.engine.lengths
        curvature = (
            sums.curvature
            / sums.free
            * (1 if lengths is None else lengths[self._rows.basis.points].max(initial=1) ** 2)
        )
        rough = self._rows.engine.float32 and 1 / _MOST_FOR_FLOAT32 < curvature < _MOST_FOR_FLOAT32
        hessian = self._rows.total(Part.hessian, share, sketch, np.float32 if rough else np.float64)
        diagonal = hessian.diagonal() * (1 + _DAMPING * (share < 1))
        np.fill_diagonal(hessian, np.append(diagonal[:-1] + 1, diagonal[-1] or sums.curvature))
        self._root = damped_cholesky(hessian)
        return inverse_of(self._root)

    def _over_rows(self) -> Operator:
        """Solves ``(P + J Jᵀ) x = v`` through ``I + Fᵀ F``, where ``F`` is ``J`` less its last row."""
        root = np.hstack(self._rows.total(Part.hessian_root))
        features, constant = root[:-1], root[-1]
        inverse = inverse_of(damped_cholesky(features.T @ features + np.eye(len(constant))))
        along_constant = inverse(constant)

        def apply(vector: Floats) -> Floats:
            factors = inverse(vector[:-1] @ features)
            intercept = (vector[-1] - dot(constant, factors)) / dot(constant, along_constant)
            return np.append(vector[:-1] - features @ (factors + intercept * along_constant), intercept)

        return apply


def _without_curvature(rounding: float, vector: Floats) -> Floats:
    """With no free row the objective is linear in the intercept, which moves alone until a row is free."""
    if abs(vector[-1]) > rounding:
        return np.append(np.zeros(len(vector) - 1), np.sign(vector[-1]))
    return np.append(vector[:-1], 0.0)
