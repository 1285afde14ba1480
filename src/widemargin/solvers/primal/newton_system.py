"""Newton's equations for the L2 penalty: ``(P + XᵀHX) direction = −gradient``, with ``P`` diagonal.

There are three ways to solve them, each costlier and more reliable than the last: conjugate gradients with
the preconditioner at hand, the same with a factor made from a sample of the points, and an exact factor. Each
gets as long as the next would take to set up.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from widemargin._arrays import Floats, dot, sparse
from widemargin.engines.design import BLAS_COST, LARGEST_FACTOR, SMALL_FACTOR, Design, slices
from widemargin.native.deadline import check_deadline
from widemargin.problems.curvature import Curvature
from widemargin.solvers.primal.objective import Objective

Operator: TypeAlias = Callable[[Floats], Floats]
# A step, the change of the gradient over it, and the dot product of the two.
Secant: TypeAlias = tuple[Any, Any, float]

# The largest order that LAPACK factorises by QR soon enough for Ctrl-C.
_LARGEST_QR = 800
# Cholesky has lost a direction to rounding if a pivot is this small a share of its diagonal entry.
_LEAST_PIVOT = 1e-12
# A free intercept gets this share of its own curvature as a penalty. It fixes a shift common to all classes.
_INTERCEPT_RIDGE = 1e-9
# Nanoseconds of Python in one conjugate gradient step, and in one factorisation.
_STEP_OVERHEAD, _FACTOR_OVERHEAD = 4e4, 1e5
# A factor that costs less than this many conjugate gradient steps is made at once: they seldom need fewer.
_FEWEST_STEPS = 15
# After this many, rounding has spoilt their directions, and a new Newton step does better.
_MOST_STEPS = 400
# The share of the Hessian's diagonal in the first preconditioner. More spreads the eigenvalues.
_DIAGONAL_SHARE = 0.01
# A sampled Hessian has this many points for each feature, which is enough to precondition with.
_SAMPLED_POINTS_PER_FEATURE = 4
# This share is added to its diagonal, for the directions that the sample misses.
_SAMPLE_DAMPING = 1e-3


class NewtonSystem:
    """Finds the directions of one Newton run."""

    def __init__(self, objective: Objective) -> None:
        self.objective, self.design = objective, objective.design
        self._factor: Operator | None = None
        self._sampling = True

    def direction(
        self, curvature: Curvature, weights: Floats, dual_weights: Floats, accuracy: float
    ) -> Floats:
        design, rows = self.design, curvature.rows
        target = dual_weights - self.objective.penalised * weights
        ridge = self.objective.penalised.copy()
        if self.objective.free_intercept:
            own = curvature.weights.sum(axis=0)
            ridge[..., -1] = design.constant**2 * np.where(own > 0, _INTERCEPT_RIDGE * own, curvature.typical)
        if not len(rows):
            return target / ridge

        def hessian(vector: Floats) -> Floats:
            if curvature.shares is None:
                return ridge * vector + design.project(vector, curvature.weights, rows)
            return ridge * vector + design.combine(curvature.times(design.scores(vector, rows)), rows)

        step_cost = _STEP_OVERHEAD + 2 * len(rows) * curvature.outputs * design.row_cost + 10 * ridge.size

        def attempt(inverse: Operator, cost: float) -> tuple[Floats, bool]:
            steps = int(min(cost / step_cost + 1, _MOST_STEPS))
            return conjugate_gradients(hessian, _centred(inverse), target, accuracy, steps)

        primal_cost, woodbury_cost = self._factor_costs(curvature)
        exact, sampled = min(primal_cost, woodbury_cost), self._sample_cost(curvature)
        if exact >= _FEWEST_STEPS * step_cost:
            time_allowed = min(exact, sampled)
            direction, solved = attempt(
                self._factor or self._diagonal_inverse(curvature, ridge), time_allowed
            )
            if not solved and sampled < exact:
                self._factor = self._sampled_inverse(curvature, ridge)
                direction, solved = attempt(self._factor, exact)
                self._sampling = solved or math.isinf(exact)
            if solved or math.isinf(exact):
                return direction
        if primal_cost <= woodbury_cost:
            self._factor = inverse_of(hessian_root(design, curvature, ridge.ravel()))
            return _centred(self._factor)(target)
        self._factor = self._woodbury_inverse(curvature)
        inverse = _centred(self._factor)
        return conjugate_gradients(hessian, inverse, target, accuracy * accuracy, _FEWEST_STEPS)[0]

    def _sample_cost(self, curvature: Curvature) -> float:
        design = self.design
        if not (self._sampling and design.width <= LARGEST_FACTOR and len(curvature.rows) > design.width):
            return math.inf
        points = min(len(curvature.rows), _SAMPLED_POINTS_PER_FEATURE * design.width)
        each = 3 * _FACTOR_OVERHEAD + points * design.outer_cost / 2 + BLAS_COST * design.width**3 / 3
        return curvature.outputs * each

    def _sampled_inverse(self, curvature: Curvature, ridge: Floats) -> Operator:
        """One factor a class, in float32, from points picked by their share in the Hessian's trace."""
        design, rows, inverses = self.design, curvature.rows, []
        diagonals = curvature.diagonal.reshape(len(rows), -1).T
        for weights, own_ridge in zip(diagonals, np.atleast_2d(ridge), strict=True):
            sizes = weights * design.norms[rows]
            chances = np.minimum(
                sizes * (_SAMPLED_POINTS_PER_FEATURE * design.width / (sizes.sum() or 1.0)), 1
            )
            picked = np.flatnonzero(np.diff(np.floor(chances.cumsum() + 0.5), prepend=0))
            hessian = design.column_products(weights[picked] / chances[picked], rows[picked], np.float32)
            np.fill_diagonal(hessian, hessian.diagonal() * (1 + _SAMPLE_DAMPING) + own_ridge)
            inverses.append(inverse_of(damped_cholesky(hessian.astype(np.float32), design.rows.check)))

        def apply(vector: Floats) -> Floats:
            parts = zip(inverses, np.atleast_2d(vector), strict=True)
            return np.array([inverse(part) for inverse, part in parts]).reshape(vector.shape)

        return apply

    def _factor_costs(self, curvature: Curvature) -> tuple[float, float]:
        """Nanoseconds for an exact factor over the weights, and for one over the points (Woodbury's)."""
        design, points, entries = self.design, len(curvature.rows), len(curvature.entries)
        size = design.width * curvature.outputs
        primal_cost = entries * design.outer_cost + BLAS_COST * size**3 / 3
        if curvature.shares is not None:
            primal_cost += points * size * (5 + BLAS_COST * size / 2)
        pair = 5 + design.row_length / 10 if design.is_sparse else BLAS_COST * design.width / 2
        woodbury_cost = points**2 * pair + 10 * entries**2 + BLAS_COST * entries**3 / 3
        # The factor over the weights is the more accurate, so a small one is always taken.
        return (
            _FACTOR_OVERHEAD + primal_cost if size <= LARGEST_FACTOR else math.inf,
            40 * _FACTOR_OVERHEAD + woodbury_cost if entries <= min(size, LARGEST_FACTOR) else math.inf,
        )

    def _diagonal_inverse(self, curvature: Curvature, ridge: Floats) -> Operator:
        squares = self.design.combine(curvature.diagonal, curvature.rows, squared=True)
        diagonal = ridge + _DIAGONAL_SHARE * squares
        return lambda vector: vector / diagonal

    def _woodbury_inverse(self, curvature: Curvature) -> Operator:
        """``(I + JᵀJ)⁻¹ = I − Jᵀ(I + JJᵀ)⁻¹J`` for ``J = BX``. Conjugate gradients make up for ``P ≠ I``."""
        design, rows, outputs = self.design, curvature.rows, curvature.outputs
        root = curvature.root(curvature.entries)
        products = design.row_products(rows)
        inner = np.eye(root.shape[0])
        for output in range(outputs):
            design.rows.check()
            part = root[:, output::outputs]
            used = np.flatnonzero(np.diff(part.indptr))
            inner[np.ix_(used, used)] += part[used] @ (part[used] @ products).T
        inverse = inverse_of(damped_cholesky(inner, design.rows.check))

        def apply(vector: Floats) -> Floats:
            scores = design.scores(vector, rows)
            factors = root.T @ inverse(root @ scores.ravel())
            return vector - design.combine(factors.reshape(scores.shape), rows)

        return apply


def _centred(inverse: Operator) -> Operator:
    """Adding one vector to every class's weights changes no loss, so directions keep their sum at zero."""

    def apply(vector: Floats) -> Floats:
        result = inverse(vector - vector.mean(axis=0))
        return np.asarray(result - result.mean(axis=0))

    return lambda vector: apply(vector) if vector.ndim == 2 else inverse(vector)


def conjugate_gradients(
    matrix: Operator, inverse: Operator, target: Floats, accuracy: float, steps: int
) -> tuple[Floats, bool]:
    """Solves ``matrix(x) = target``, preconditioned by ``inverse``. Also says if the residual fell enough."""
    solution, residual = np.zeros_like(target), target.copy()
    direction = inverse(residual)
    size = first = dot(residual, direction)
    for _ in range(steps):
        check_deadline()
        product = matrix(direction)
        quadratic = dot(direction, product)
        if not (quadratic > 0 and size > 0):
            break
        solution += size / quadratic * direction
        residual -= size / quadratic * product
        conditioned = inverse(residual)
        size, previous = dot(residual, conditioned), size
        if size <= accuracy * accuracy * first:
            return solution, True
        direction = conditioned + size / previous * direction
    return solution, False


def quasi_newton_product(
    pairs: Sequence[Secant], inverse: Operator, vector: Any, product: Callable[[Any, Any], float] = dot
) -> Any:
    """L-BFGS's two loops: ``inverse``, updated by what some steps have shown."""
    vector, terms = vector.copy(), []
    for step, change, bend in reversed(pairs):
        terms.append(product(step, vector) / bend)
        vector -= terms[-1] * change
    vector = inverse(vector)
    for (step, change, bend), term in zip(pairs, reversed(terms), strict=True):
        vector += (term - product(change, vector) / bend) * step
    return vector


def hessian_root(design: Design, curvature: Curvature, ridge: Floats, dtype: Any = np.float64) -> Floats:
    """An upper triangular ``R`` with ``RᵀR = diag(ridge) + XᵀHX``.

    Forming the product squares the condition number. Where that loses a direction, as a large offset or a
    very large ``C`` does, ``R`` comes from the QR factorisation of ``[√ridge; BX]`` instead.
    """
    width, size = design.width, len(ridge)
    hessian = np.diag(ridge)
    for output, weights in enumerate(curvature.weights.reshape(-1, curvature.outputs).T):
        span, used = slice(output * width, (output + 1) * width), weights > 0
        hessian[span, span] += design.column_products(weights[used], curvature.rows[used], dtype)
    diagonal = hessian.diagonal().copy()
    if curvature.shares is not None and curvature.outputs > 1:  # each point is one group
        roots = np.sqrt(curvature.weights * curvature.shares)
        for part in slices(len(roots), size):
            block = (roots[part, :, None] * design.block(curvature.rows[part])[:, None]).reshape(-1, size)
            hessian -= block.T @ block
    elif (coupling := curvature.coupling()) is not None:
        for part in slices(coupling.shape[0], size):
            block = _times_design(design, curvature, coupling[part])
            hessian -= block.T @ block
    if size > _LARGEST_QR:
        return damped_cholesky(hessian, design.rows.check)
    root = _cholesky(hessian)
    if root is not None and (root.diagonal() ** 2 > _LEAST_PIVOT * diagonal).all():
        return root
    root = np.diag(np.sqrt(ridge))
    for part in slices(len(curvature.entries), size):
        if curvature.shares is None:
            entries = curvature.entries[part]
            block = design.block(curvature.rows[entries], np.sqrt(curvature.weights[entries]))
        else:
            block = _times_design(design, curvature, curvature.root(curvature.entries[part]))
        root = np.asarray(np.linalg.qr(np.vstack([block, root]), mode="r"))
    return root


def _times_design(design: Design, curvature: Curvature, over_scores: Any) -> Floats:
    """From a sparse matrix that acts on the scores to the dense one that acts on the weights."""
    entries, outputs = over_scores.tocoo(), curvature.outputs
    points, classes = np.divmod(entries.col, outputs)
    points, positions = np.unique(points, return_inverse=True)
    shape = (entries.shape[0] * outputs, len(points))
    spread = sparse.csr_array((entries.data, (entries.row * outputs + classes, positions)), shape)
    return np.asarray(spread @ design.block(curvature.rows[points])).reshape(entries.shape[0], -1)


def _cholesky(matrix: Floats) -> Floats | None:
    if len(matrix) <= SMALL_FACTOR:
        try:
            return np.asarray(np.linalg.cholesky(matrix).T)
        except np.linalg.LinAlgError:
            return None
    from scipy.linalg import lapack

    root, failure = (lapack.spotrf if matrix.dtype == np.float32 else lapack.dpotrf)(matrix.T)
    return None if failure else np.asarray(root)


def damped_cholesky(matrix: Floats, check: Callable[[], None] = lambda: None) -> Floats:
    """The factor of ``matrix``, whose diagonal is raised in place as far as rounding makes necessary.

    Only its lower triangle is read. ``check`` is called before each attempt, and may raise to cancel.
    """
    diagonal = np.abs(matrix.diagonal())
    for damping in (1e-14, 1e-11, 1e-7) if matrix.dtype == np.float64 else (1e-7, 1e-5, 1e-3):
        check()
        np.fill_diagonal(matrix, diagonal * (1 + damping))
        if (root := _cholesky(matrix)) is not None:
            return root
    return np.diag(np.sqrt(diagonal))


def inverse_of(root: Floats) -> Operator:
    from scipy.linalg import blas

    root = np.asfortranarray(root)
    solve = blas.strsv if root.dtype == np.float32 else blas.dtrsv
    return lambda vector: (
        solve(root, solve(root, vector.ravel(), trans=1)).astype(float).reshape(vector.shape)
    )
