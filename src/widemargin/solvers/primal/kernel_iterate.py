"""Newton's method for a smooth loss with a kernel: minimise ``½ βᵀKβ + loss(Kβ + b)``.

At the optimum ``β = −∇loss(Kβ + b)``, and ``β`` sums to zero if ``b`` is free. With the residual
``r = −∇loss − β``, and ``H`` the loss's curvature, a step solves

    Δ + H (KΔ + δb) = r,    ΣΔ = 0

by conjugate residuals, which only multiply by ``K``. They are preconditioned by the exact solution for a
``K`` of low rank. Several problems take their steps as one, so that they share each pass over the kernel.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from widemargin._arrays import Floats, dot
from widemargin.engines.design import Design
from widemargin.engines.kernel_matrix import KernelMatrix
from widemargin.problems.budget import Budget
from widemargin.problems.curvature import Curvature
from widemargin.problems.labelled_losses import losses_of
from widemargin.problems.losses import Loss
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Solution
from widemargin.solvers.bounds import Bounds, solution_from
from widemargin.solvers.primal.line_search import Line
from widemargin.solvers.primal.newton import Errors, Iterate, Newton, Tuning
from widemargin.solvers.primal.newton_system import Operator, hessian_root, inverse_of
from widemargin.solvers.threads import serial_blas

# The preconditioner's rank is chosen so that its factors cost about as much as this many products with K.
_PRODUCTS_PER_FACTOR = 4.0
# A lower rank preconditions too little, and a higher one saves too few products to pay for itself.
_LEAST_RANK, _MOST_RANK = 300, 1200
# The shares of the memory for the preconditioner's features, its factors, and the directions of one step.
_FEATURE_SHARE, _FACTOR_SHARE, _DIRECTION_SHARE = 0.4, 0.1, 0.2
# A step needs a few directions to make progress. Beyond the most, orthogonalising them costs too much.
_FEWEST_DIRECTIONS, _MOST_DIRECTIONS = 8, 100
# Where C times the trace of K exceeds this, rounding can keep a step's equations from being solved.
_GREATEST_CONDITION = 1e13
# A run with such a C ends after this many unsolved steps, since each takes the most directions.
_MOST_FAILURES = 8
# Directions come from float32 products while rounding can spoil at most this share of a step. Each round
# ends with an exact product, so the next one corrects what is spoilt: that is iterative refinement.
_MOST_ROUGH_ERROR = 0.25


def solve_with_kernel(K: KernelMatrix, problem: Problem, budget: Budget) -> Solution:
    """``K`` is of the rows that take part, and only the classes that take part get functions."""
    with np.errstate(all="ignore"), serial_blas():
        iterate = KernelIterate(K, list(losses_of(problem.reduced())), problem.intercept, budget)
        Newton(iterate, budget.steps).run()
        if not iterate.problems:
            iterate.measure(solved=False)
    weights = np.vstack([each.weights for each in iterate.problems])
    norm = _dots(iterate.beta, iterate.product)
    return solution_from(iterate.problems, weights, 1.0, budget, iterate.converged, norm)


class _NystromPreconditioner:
    """Solves a step's equations for ``K = LLᵀ`` and the diagonal of ``H``, one score at a time."""

    def __init__(self, K: KernelMatrix, outputs: int, intercept: bool) -> None:
        rank = min(max(math.sqrt(_PRODUCTS_PER_FACTOR * K.count * K.cost / outputs), _LEAST_RANK), _MOST_RANK)
        room = min(
            _FEATURE_SHARE * K.memory / (8 * K.count), math.sqrt(_FACTOR_SHARE * K.memory / (8 * outputs))
        )
        self.design = Design(K.features(max(int(min(rank, room)), 1)), float(intercept), K.engine.threads)
        self.intercept = intercept
        self._weights: Floats = np.zeros(0)
        self._inverses: list[Operator] = []

    def inverse(self, curvature: Curvature) -> Operator:
        """From a residual to ``Δ``, with ``δb`` as one more row."""
        weights = np.zeros((self.design.count, *curvature.weights.shape[1:]))
        weights[curvature.rows] = curvature.diagonal
        # Least squares has the same factor for every class and step.
        if not np.array_equal(weights, self._weights):
            self._weights, self._inverses = weights, []
            for column in weights.reshape(len(weights), -1).T:
                rows = np.flatnonzero(column > 0)
                ridge = np.ones(self.design.width)
                if self.intercept and len(rows):
                    ridge[-1] = 1e-30 * column.sum()
                root = hessian_root(
                    self.design, Curvature(rows, column[rows], 1.0), ridge, self.design.X.dtype
                )
                self._inverses.append(inverse_of(root))
        return partial(self._solve, self._weights, self._inverses)

    def _solve(self, weights: Floats, inverses: list[Operator], residual: Floats) -> Floats:
        products = self.design.combine(residual)
        parts = zip(inverses, np.atleast_2d(products), strict=True)
        low = np.array([inverse(product) for inverse, product in parts]).reshape(products.shape)
        step = residual - weights * self.design.scores(low)
        if step.ndim == 2:  # a point's coefficients sum to zero over the classes
            step -= step.mean(axis=1, keepdims=True)
        if self.intercept:
            step -= step.mean(axis=0)
        shift = low[..., -1] * self.design.constant
        return np.concatenate([step, [shift - shift.mean() if step.ndim == 2 else shift]])


class KernelIterate(Iterate):
    """Its arrays have the problems on their first axis. ``bounds`` follows the widest relative gap."""

    tuning = Tuning(aim=1.0, patience=2, steps_per_round=10)

    def __init__(self, K: KernelMatrix, losses: Sequence[Loss], intercept: bool, budget: Budget) -> None:
        self.K, self.losses, self.budget, shape = K, losses, budget, (len(losses), *losses[0].shape)
        condition = losses[0].largest_C * K.diagonal.sum()
        if K.rough and not (K.positive and condition * K.rough.rounding <= _MOST_ROUGH_ERROR):
            K.rough = None
        self.preconditioner = _NystromPreconditioner(K, math.prod(shape[2:]), intercept)
        self.beta, self.product = np.zeros(shape), np.zeros(shape)  # β and Kβ
        self.intercept = np.zeros((len(losses), 1, *shape[2:]))
        self.bounds, self.problems, self.converged = Bounds(self.beta, budget.tol), list[Bounds](), [False]
        room = _DIRECTION_SHARE * K.memory / (24 * self.beta.size)
        self._directions = int(np.clip(room, _FEWEST_DIRECTIONS, _MOST_DIRECTIONS))
        self._beyond_float64 = condition > _GREATEST_CONDITION
        self._failures = 0
        self._respond()

    def aim(self) -> Line:
        """Where the objective is no guide, as with an indefinite kernel, a step must lower the residual."""
        residual, tol = self.errors.residual, self.bounds.tol
        accuracy = min(0.1, max(residual, tol / 2 / (residual or 1.0)))
        step, product, shift = self._step = self._direction(accuracy)
        scores, change = self.product + self.intercept, product + shift

        def rise(length: float) -> float:
            return dot(self._target - self._minus_gradient(scores + length * change), change)

        def lowers_residual(length: float) -> bool:
            moved = self._minus_gradient(scores + length * change) - self.beta - length * step
            return _length(moved) < (1 - length / 10) * _length(self._target - self.beta)

        slope = dot(self.beta, product) - dot(self._target, change)
        if self.K.positive and slope < -1e-12 * self.errors.objective:
            return Line(slope, dot(step, product), rise, longest=1.0)
        return Line(0.0, 0.0, rise, fallback=next(filter(lowers_residual, 0.5 ** np.arange(20)), 0.0))

    def move(self, length: float) -> None:
        if length > 0:
            for array, change in zip((self.beta, self.product, self.intercept), self._step, strict=True):
                array += length * change
            self._respond()

    def measure(self, solved: bool) -> None:
        """From a fresh product, since the updates gather rounding."""
        K, bounds, stationary = self.K, self.bounds, self._residuals <= self.bounds.tol
        self.product = self._times_K(self.beta)
        self._respond()
        if (_dots(self.beta, self.product) < -1e-6 * _dots(self.beta, self.beta) * K.diagonal.mean()).any():
            K.positive = False
        primal, dual = self._primals, np.full(len(self.losses), -math.inf)
        if K.positive:
            dual = np.fmax(self._duals(self.beta, self.product), 0.0)  # NaN where β is not feasible
            if not (primal - dual <= bounds.tol**2 * primal).all():
                target = self._target
                if self.preconditioner.intercept:
                    target = np.array(
                        [loss.balanced(own) for loss, own in zip(self.losses, target, strict=True)]
                    )
                dual = np.fmax(self._duals(target, self._times_K(target)), dual)
        # Rounding in Kβ can make the two bounds cross, and then neither is to be trusted to tol.
        gaps = np.abs(primal - dual)
        self.converged = (gaps <= bounds.tol * primal if K.positive else stationary).tolist()
        worst = (gaps / primal).argmax()
        bounds.primal, bounds.dual = primal[worst], primal[worst] - gaps[worst]
        weights = np.concatenate([self.beta, self.intercept], axis=1)
        self.problems = [
            Bounds(own.T, bounds.tol, upper, lower, bounds.steps, own[:-1])
            for own, upper, lower in zip(weights, primal, dual, strict=True)
        ]

    def interrupts(self) -> bool:
        return self.budget.late() or (self._beyond_float64 and self._failures > _MOST_FAILURES)

    def gives_up(self) -> bool:
        """An indefinite kernel has no gap to close, so a stationary point ends its run."""
        return self.interrupts() or (all(self.converged) and not self.K.positive)

    def _times_K(self, coefficients: Floats, exact: bool = True) -> Floats:
        rows = coefficients.swapaxes(1, -1)
        products = self.K.times(rows.reshape(-1, self.K.count), exact=exact).reshape(rows.shape)
        return np.ascontiguousarray(products.swapaxes(1, -1))

    def _minus_gradient(self, scores: Floats) -> Floats:
        parts = zip(self.losses, scores, strict=True)
        return np.array([loss.coefficients(own, own, math.inf) for loss, own in parts])

    def _duals(self, coefficients: Floats, products: Floats) -> Floats:
        values = [loss.dual_value(own) for loss, own in zip(self.losses, coefficients, strict=True)]
        return values - _dots(coefficients, products) / 2

    def _respond(self) -> None:
        scores = self.product + self.intercept
        self._target = target = self._minus_gradient(scores)
        values = [loss.value(own) for loss, own in zip(self.losses, scores, strict=True)]
        self._primals = values + _dots(self.beta, self.product) / 2
        sizes, residual = _dots(target, target), target - self.beta
        self._residuals = np.sqrt(_dots(residual, residual) / np.where(sizes > 0, sizes, 1.0))
        self.errors = Errors(self._residuals.max(), 0.0, 0.0, np.abs(self._primals).sum())

    def _direction(self, accuracy: float) -> tuple[Floats, Floats, Floats]:
        """``Δ``, ``KΔ`` and ``δb``. Each new direction's effect is made orthogonal to the earlier ones'."""
        curvatures = [
            loss.curvature(own, math.inf) for loss, own in zip(self.losses, self._target, strict=True)
        ]
        inverses = [self.preconditioner.inverse(curvature) for curvature in curvatures]
        residual = first = (self._target - self.beta).ravel()
        shape, size, goal = self.beta.shape, first.size, accuracy * _length(first)
        # A row is a direction's effect on the equations, and then its Δ, KΔ and δb.
        earlier = np.empty((min(self._directions, size + 1), 3 * size + self.intercept.size))
        total = np.zeros(earlier.shape[1])
        for count in range(len(earlier)):
            if _length(residual) <= goal or self.budget.late():
                break
            solved = np.array(
                [inverse(own) for inverse, own in zip(inverses, residual.reshape(shape), strict=True)]
            )
            step, shift = solved[:, :-1], solved[:, -1:]
            product, effect = self._times_K(step, exact=False), step.copy()
            for curvature, own, change in zip(curvatures, effect, product + shift, strict=True):
                own[curvature.rows] += curvature.times(change[curvature.rows])
            row = np.concatenate([part.ravel() for part in (effect, step, product, shift)])
            for _ in range(2):  # twice, since once leaves rounding
                row -= (earlier[:count, :size] @ row[:size]) @ earlier[:count]
            if not 1e-10 * _length(effect) < (length := _length(row[:size])) < math.inf:
                break
            earlier[count] = row / length
            total += dot(earlier[count, :size], residual) * earlier[count]
            residual = first - total[:size]
        self._failures += _length(residual) > goal
        _, step, product, shift = np.split(total, [size, 2 * size, 3 * size])
        return step.reshape(shape), product.reshape(shape), shift.reshape(self.intercept.shape)


def _dots(first: Floats, second: Floats) -> Floats:
    """A dot product for each problem."""
    return np.asarray(np.einsum("pi,pi->p", first.reshape(len(first), -1), second.reshape(len(first), -1)))


def _length(vector: Floats) -> float:
    return math.sqrt(dot(vector, vector))
