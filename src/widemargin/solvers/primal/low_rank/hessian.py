"""The low-rank solver's inverse Hessian: a factor from a sample of the free rows, and L-BFGS on top of it."""

from functools import partial

import numpy as np
from scipy.linalg import solve_triangular

from widemargin._arrays import Floats, dot
from widemargin.solvers.primal.low_rank.parts import Part, Sums
from widemargin.solvers.primal.low_rank.rows import WORK_OF_COSTLY_VALUE, Rows
from widemargin.solvers.primal.newton_system import (
    Operator,
    Secant,
    damped_cholesky,
    inverse_of,
    quasi_newton_product,
)

# The sample has this many rows for each weight, which is enough for L-BFGS to make up the rest.
_SAMPLED_ROWS_PER_WEIGHT = 5
# It has at least this share of all rows, since a better factor then costs little beside a pass.
_LEAST_SAMPLED_SHARE = 0.01
# It also has this share of the rows whose values are computed in every pass. That saves a step or more, and
# costs less than one. A share three times as large saved no more.
_SHARE_OF_COSTLY_ROWS = 0.05
# The share added to a sampled Hessian's diagonal, for the directions that the sample misses.
_DAMPING = 1e-4
# This many random directions estimate the rows' leverages well enough to sample by.
_SKETCH_DIRECTIONS = 4
# With fewer free rows than this for each weight, it is cheaper to factorise over the rows (Woodbury).
_WOODBURY_ROWS_PER_WEIGHT = 0.7
# A factor is replaced once the steps since have cost this many times as much as a new one.
_WORK_PER_FACTOR = 2.0
# Work is counted in kernel values. BLAS does this many multiply-adds in the time of one.
_MULTIPLY_ADDS_PER_VALUE = 40
# A step's Python takes as long as this many kernel values.
_STEP_OVERHEAD = 2e5
# Above this curvature in a row, float32 loses the penalty's part of the Hessian.
_MOST_FOR_FLOAT32 = 1e6
# L-BFGS remembers a whole round's steps, which cost nothing beside a pass.
_REMEMBERED_STEPS = 40
# The rounding error of the coefficients' sum, as a share of the sum of their bounds.
_ROUNDING = 1e-14


class InverseHessian:
    """The squares of a row's scores under ``sketch`` estimate its leverage. Each factor gives a new sketch.

    A basis point is often alone in its direction, or has only its near copies. A uniform sample misses those
    rows, so its steps overshoot there.
    """

    def __init__(self, rows: Rows, total_cost: float, sketch: Floats | None) -> None:
        self._rounding = _ROUNDING * total_cost
        self._rows, self._size = rows, len(rows.basis) + 1
        self.sketch = sketch
        self.forget()

    def forget(self) -> None:
        """The objective has changed."""
        #: The inverse of the last Hessian, without what the steps since have shown.
        self.factor: Operator | None = None
        self._pairs: list[Secant] = []
        self._work = 0.0  # kernel values since the factor was made

    def learn(self, step: Floats, change: Floats, sums: Sums) -> None:
        """``change`` is that of the gradient over ``step``."""
        if (bend := dot(step, change)) > 0:
            self._pairs = [*self._pairs[-_REMEMBERED_STEPS:], (step, change, bend)]
        costly = sums.active * self._rows.costly / len(self._rows.points)
        self._work += (sums.active + sums.free + WORK_OF_COSTLY_VALUE * costly) * self._size + _STEP_OVERHEAD

    def times(self, vector: Floats, sums: Sums) -> Floats:
        inverse = self._current(sums)  # which may forget the pairs
        return np.asarray(quasi_newton_product(self._pairs, inverse, vector))

    def _current(self, sums: Sums) -> Operator:
        size = self._size
        if not sums.free:
            self.forget()
            return partial(_without_curvature, self._rounding)
        wanted = max(_SAMPLED_ROWS_PER_WEIGHT * size, _LEAST_SAMPLED_SHARE * len(self._rows.points))
        sample = min(sums.free, wanted + _SHARE_OF_COSTLY_ROWS * self._rows.costly)
        order = min(sample, size)
        products = sample * size * (order + size * (not self._rows.has_features)) / 2 + order**3 / 3
        if self.factor is None or self._work >= _WORK_PER_FACTOR * products / _MULTIPLY_ADDS_PER_VALUE:
            if sample == sums.free:  # the new factor is exact
                self._pairs = []
            few = sums.free < _WOODBURY_ROWS_PER_WEIGHT * size
            self.factor, self._work = self._over_rows() if few else self._over_weights(sample, sums), 0.0
        return self.factor

    def _over_weights(self, sample: float, sums: Sums) -> Operator:
        share = sample / sums.free
        lengths = self._rows.engine.lengths
        largest = 1 if lengths is None else lengths[self._rows.basis.points].max(initial=1)
        curvature = sums.curvature / sums.free * largest**2
        rough = self._rows.engine.float32 and 1 / _MOST_FOR_FLOAT32 < curvature < _MOST_FOR_FLOAT32
        hessian = self._rows.total(Part.hessian, share, self.sketch, np.float32 if rough else np.float64)
        diagonal = hessian.diagonal() * (1 + _DAMPING * (share < 1))
        np.fill_diagonal(hessian, np.append(diagonal[:-1] + 1, diagonal[-1] or sums.curvature))
        root = damped_cholesky(hessian)
        noise = np.random.default_rng(sums.free).normal(size=(self._size, _SKETCH_DIRECTIONS))
        sketch = solve_triangular(root, noise.astype(root.dtype), check_finite=False)
        self.sketch = np.ascontiguousarray(sketch.T, dtype=np.float64)
        return inverse_of(root)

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
