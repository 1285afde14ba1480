"""Newton's method for a smooth loss with a kernel: minimise ``½ βᵀKβ + loss(Kβ + b)``.

At the optimum ``β = −∇loss(Kβ + b)``, and ``β`` sums to zero if ``b`` is free. With the residual
``r = −∇loss − β``, and ``H`` the loss's curvature, a step solves

    Δ + H (KΔ + δb) = r,    ΣΔ = 0

by conjugate residuals, which only multiply by ``K``. They are preconditioned by the exact solution for a
``K`` of low rank. A run is a generator that yields what it needs multiplied, so that several share each pass
over the kernel.
"""

import math
from collections.abc import Generator, Sequence
from typing import TypeAlias, TypeVar

import numpy as np

from widemargin._arrays import Floats, dot
from widemargin.engines.design import Design
from widemargin.engines.kernel_matrix import KernelMatrix
from widemargin.problems.budget import Budget
from widemargin.problems.curvature import Curvature
from widemargin.problems.losses import Loss
from widemargin.solvers.primal.line_search import line_minimum
from widemargin.solvers.primal.newton_system import Operator, hessian_root, inverse_of
from widemargin.solvers.primal.objective import LEAST_TOL
from widemargin.solvers.primal.solver import LinearSolution
from widemargin.solvers.threads import serial_blas

_Result = TypeVar("_Result")
# Yields coefficients, and is sent K times them.
_Run: TypeAlias = Generator[Floats, Floats, _Result]

# The approximation's rank makes its factors cost about this many products with K, within these limits.
_FACTOR_PRODUCTS, _LEAST_RANK, _MOST_RANK = 4.0, 300, 1200
# The shares of the budget for its features, for its factors, and for the directions of one step.
_FEATURE_SHARE, _FACTOR_SHARE, _DIRECTION_SHARE = 0.4, 0.1, 0.2
_FEWEST_DIRECTIONS, _MOST_DIRECTIONS = 8, 100
# A run ends after this many steps that improved neither the objective nor the residual by these shares.
_IDLE_STEPS, _OBJECTIVE_GAIN, _RESIDUAL_GAIN = 4, 1e-6, 0.05
# Or after this many unsolved systems, if C times the trace of K is so large that rounding is the cause.
_GREATEST_CONDITION, _FAILURES = 1e13, 8


def solve_with_kernel(
    K: KernelMatrix, losses: Sequence[Loss], intercept: bool, budget: Budget
) -> list[LinearSolution]:
    """One solution a loss. Its weights are ``β`` and then ``b``, with one row a score."""
    with np.errstate(all="ignore"), serial_blas():
        preconditioner = _NystromPreconditioner(K, math.prod(losses[0].shape[1:]), intercept)
        scores = sum(math.prod(loss.shape) for loss in losses)
        room = _DIRECTION_SHARE * K.budget / (24 * scores)
        directions = int(np.clip(room, _FEWEST_DIRECTIONS, _MOST_DIRECTIONS))
        runs = [_KernelNewton(K, preconditioner, loss, budget, directions).run() for loss in losses]
        wanted = {index: next(run) for index, run in enumerate(runs)}
        solutions: dict[int, LinearSolution] = {}
        while wanted:
            stacked = K.times(np.column_stack(list(wanted.values())).T)
            for index, rows in zip(list(wanted), np.split(stacked, len(wanted)), strict=True):
                product = np.ascontiguousarray(rows.T).reshape(losses[index].shape)
                try:
                    wanted[index] = runs[index].send(product)
                except StopIteration as stop:
                    solutions[index] = stop.value
                    del wanted[index]
    return [solutions[index] for index in range(len(losses))]


class _NystromPreconditioner:
    """Solves a step's equations for ``K = LLᵀ`` and the diagonal of ``H``, one score at a time."""

    def __init__(self, K: KernelMatrix, outputs: int, intercept: bool) -> None:
        rank = min(max(math.sqrt(_FACTOR_PRODUCTS * K.count * K.cost / outputs), _LEAST_RANK), _MOST_RANK)
        room = min(
            _FEATURE_SHARE * K.budget / (8 * K.count), math.sqrt(_FACTOR_SHARE * K.budget / (8 * outputs))
        )
        self.design = Design(K.features(max(int(min(rank, room)), 1)), float(intercept), K.engine.threads)
        self.intercept = intercept
        self._weights, self._inverses = np.zeros(0), list[Operator]()

    def prepare(self, weights: Floats) -> list[Operator]:
        """The factors for this diagonal. Least squares has the same one for every class and step."""
        if not np.array_equal(weights, self._weights):
            self._weights, self._inverses = weights, []
            for column in weights.reshape(len(weights), -1).T:
                rows = np.flatnonzero(column > 0)
                ridge = np.ones(self.design.width)
                if self.intercept and len(rows):
                    ridge[-1] = 1e-30 * column.sum()
                root = hessian_root(self.design, Curvature(rows, column[rows], 1.0), ridge)
                self._inverses.append(inverse_of(root))
        return self._inverses

    def solve(self, weights: Floats, inverses: list[Operator], residual: Floats) -> tuple[Floats, Floats]:
        """``Δ`` and ``δb``."""
        products = self.design.combine(residual)
        parts = zip(inverses, np.atleast_2d(products), strict=True)
        low = np.array([inverse(product) for inverse, product in parts]).reshape(products.shape)
        step = residual - weights * self.design.scores(low)
        if step.ndim == 2:  # a point's coefficients sum to zero over the classes
            step -= step.mean(axis=1, keepdims=True)
        if self.intercept:
            step -= step.mean(axis=0)
        shift = low[..., -1] * self.design.constant
        return step, shift - shift.mean() if step.ndim == 2 else shift


class _KernelNewton:
    def __init__(
        self,
        K: KernelMatrix,
        preconditioner: _NystromPreconditioner,
        loss: Loss,
        budget: Budget,
        directions: int,
    ) -> None:
        self.K, self.preconditioner, self.loss, self.directions = K, preconditioner, loss, directions
        self.budget, self.tol = budget, max(budget.tol, LEAST_TOL)
        self.beta, self.intercept = np.zeros(loss.shape), np.zeros(loss.shape[1:])
        self.product = np.zeros(loss.shape)  # Kβ
        self.failures = 0  # steps whose equations were not solved
        self.beyond_float64 = loss.largest_C * K.diagonal.sum() > _GREATEST_CONDITION

    def run(self) -> _Run[LinearSolution]:
        steps, idle, least_primal, least_residual = 0, 0, math.inf, math.inf
        aim = self.tol
        while True:
            target = self._minus_gradient(self.product + self.intercept)
            primal, residual = self._primal(), _length(target - self.beta) / (_length(target) or 1.0)
            progress = primal < (1 - _OBJECTIVE_GAIN) * least_primal and self.K.positive
            idle = 0 if progress or residual < (1 - _RESIDUAL_GAIN) * least_residual else idle + 1
            least_primal, least_residual = min(primal, least_primal), min(residual, least_residual)
            exhausted = (
                steps >= self.budget.steps
                or self.budget.late()
                or idle >= _IDLE_STEPS
                or (self.beyond_float64 and self.failures > _FAILURES)
            )
            if residual <= aim or exhausted:
                solution = yield from self._certify(steps, residual <= self.tol)
                if solution.converged or exhausted:
                    return solution
                aim = residual / 10
                target = self._minus_gradient(self.product + self.intercept)
            accuracy = min(0.1, max(residual, aim / 2 / (residual or 1.0)))
            self._advance(target, *(yield from self._direction(target, accuracy)))
            steps += 1

    def _minus_gradient(self, scores: Floats) -> Floats:
        return self.loss.coefficients(scores, self.beta, math.inf)

    def _primal(self) -> float:
        return dot(self.beta, self.product) / 2 + self.loss.value(self.product + self.intercept)

    def _direction(self, target: Floats, accuracy: float) -> _Run[tuple[Floats, Floats, Floats]]:
        """``Δ``, ``KΔ`` and ``δb``. Each new direction's effect is made orthogonal to the earlier ones'."""
        curvature = self.loss.curvature(target, math.inf)
        weights = np.zeros(self.loss.shape)
        weights[curvature.rows] = curvature.diagonal
        inverses = self.preconditioner.prepare(weights)
        residual = (target - self.beta).ravel()
        shape, size, goal = self.loss.shape, residual.size, accuracy * _length(residual)
        # A row is a direction's effect on the equations, and then its Δ, KΔ and δb.
        earlier = np.empty((min(self.directions, size + 1), 3 * size + self.intercept.size))
        total = np.zeros(earlier.shape[1])
        for count in range(len(earlier)):
            if _length(residual) <= goal or self.budget.late():
                break
            step, shift = self.preconditioner.solve(weights, inverses, residual.reshape(shape))
            product = yield step
            effect = step.copy()
            effect[curvature.rows] += curvature.times((product + shift)[curvature.rows])
            row = np.concatenate([part.ravel() for part in (effect, step, product, shift)])
            for _ in range(2):  # twice, since once leaves rounding
                row -= (earlier[:count, :size] @ row[:size]) @ earlier[:count]
            if not 1e-10 * _length(effect) < (length := _length(row[:size])) < math.inf:
                break
            earlier[count] = row / length
            total += dot(earlier[count, :size], residual) * earlier[count]
            residual = (target - self.beta).ravel() - total[:size]
        self.failures += _length(residual) > goal
        _, step, product, shift = np.split(total, [size, 2 * size, 3 * size])
        return step.reshape(shape), product.reshape(shape), shift.reshape(shape[1:])

    def _advance(self, target: Floats, step: Floats, product: Floats, shift: Floats) -> None:
        """Goes as far as lowers the objective most or, where that is no guide, lowers the residual."""
        scores, change = self.product + self.intercept, product + shift
        first, quadratic = dot(self.beta, product) - dot(target, change), dot(step, product)

        def slope(length: float) -> float:
            return (
                first
                + length * quadratic
                - dot(self._minus_gradient(scores + length * change) - target, change)
            )

        def lowers_residual(length: float) -> bool:
            moved = self._minus_gradient(scores + length * change) - self.beta - length * step
            return _length(moved) < (1 - length / 10) * _length(target - self.beta)

        if self.K.positive and first < -1e-12 * self._primal():
            length = line_minimum(slope, first, 1.0)
        else:
            length = next(filter(lowers_residual, 0.5 ** np.arange(20)), 0.0)
        if length > 0:
            self.beta, self.product = self.beta + length * step, self.product + length * product
            self.intercept = self.intercept + length * shift

    def _certify(self, steps: int, stationary: bool) -> _Run[LinearSolution]:
        """From a fresh product, since the updates gather rounding."""
        self.product = yield self.beta
        norm, primal, dual = dot(self.beta, self.product), self._primal(), -math.inf
        if self.K.positive and norm < -1e-6 * _length(self.beta) ** 2 * self.K.diagonal.mean():
            self.K.positive = False
        if self.K.positive:
            dual = np.fmax(self.loss.dual_value(self.beta) - norm / 2, 0.0)  # NaN where β is not feasible
            if not primal - dual <= self.tol**2 * primal:
                target = self._minus_gradient(self.product + self.intercept)
                target = self.loss.balanced(target) if self.preconditioner.intercept else target
                dual = np.fmax(self.loss.dual_value(target) - dot(target, (yield target)) / 2, dual)
        # Rounding in Kβ can make the two bounds cross, and then neither is to be trusted to tol.
        converged = abs(primal - dual) <= self.tol * primal if self.K.positive else stationary
        weights = np.concatenate([self.beta, self.intercept[None]]).T
        return LinearSolution(weights, self.beta, primal, min(float(dual), primal), bool(converged), steps)


def _length(vector: Floats) -> float:
    return math.sqrt(dot(vector, vector))
