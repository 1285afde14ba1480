"""Newton's method for a smooth loss with a kernel: minimise ``½ βᵀKβ + loss(Kβ + b)``.

At the optimum ``β = −∇loss(Kβ + b)``, and ``β`` sums to zero if ``b`` is free. With the residual
``r = −∇loss − β``, and ``H`` the loss's curvature, a step solves

    Δ + H (KΔ + δb) = r,    ΣΔ = 0

by conjugate residuals, which only multiply by ``K``. They go on for as long as those equations predict the
true residual, so a quadratic loss takes one step. Several problems take their steps as one, so that they
share each pass over the kernel.

Where ``K`` is kept in 16 bits, its errors in ``Kβ`` grow with the distance that ``β`` moves. So once the
residual has fallen almost to their size, one product from recomputed values removes them, and the directions
go on. The distance that is left is far shorter, so most fits need only one such correction.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from widemargin._arrays import Floats, dot
from widemargin.engines.kernel_matrix import COARSE_ROUNDING, KernelMatrix
from widemargin.problems.budget import Budget
from widemargin.problems.curvature import Curvature
from widemargin.problems.labelled_losses import losses_of
from widemargin.problems.losses import BoxLoss, Loss
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Solution
from widemargin.solvers.bounds import Bounds, solution_from
from widemargin.solvers.primal.kernel_preconditioner import KernelPreconditioner
from widemargin.solvers.primal.line_search import Line
from widemargin.solvers.primal.newton import Errors, Iterate, Newton, Tuning
from widemargin.solvers.threads import serial_blas

# The share of the memory that the directions of one step may take.
_DIRECTION_SHARE = 0.2
# The iterate's other arrays take as much as this many more directions.
_SPARE_DIRECTIONS = 10
# A step needs a few directions to make progress. Beyond the most, orthogonalising them costs too much.
_FEWEST_DIRECTIONS, _MOST_DIRECTIONS = 8, 100
# Where C times the trace of K exceeds this, rounding can keep a step's equations from being solved.
_GREATEST_CONDITION = 1e13
# A run with such a C ends after this many unsolved steps, since each takes the most directions.
_MOST_FAILURES = 8
# Directions come from float32 products while rounding can spoil at most this share of a step. Each round
# ends with an exact product, so the next one corrects what is spoilt: that is iterative refinement.
_MOST_ROUGH_ERROR = 0.25
# The same for values in 16 bits. The larger this share is, the more often their errors must be corrected.
_MOST_COARSE_ERROR = 0.05
# Those errors are corrected once the residual is under this many times their size, unless they are under
# this share of tol.
_RESIDUAL_PER_COARSE_ERROR, _NEGLIGIBLE_COARSE_ERROR = 2.0, 0.6
# A step's equations are solved until their residual has fallen to this share, at least.
_LEAST_ACCURACY = 0.1
# More accuracy is wasted once their residual is this share of its distance from the true one.
_SHARE_OF_NONLINEARITY = 0.5
# The true residual is brought to this share of tol, which leaves room for the rounding of the products.
_RESIDUAL_AIM = 0.8
# The preconditioner is judged after each run of this many directions.
_DIRECTIONS_PER_REVIEW = 6
# Convergence often speeds up, so a forecast is at most this many times the directions taken so far.
_MOST_FORECAST_FACTOR = 12


def solve_with_kernel(K: KernelMatrix, problem: Problem, budget: Budget) -> Solution:
    """``K`` is of the rows that take part, and only the classes that take part get functions."""
    with np.errstate(all="ignore"), serial_blas():
        iterate = KernelIterate(K, list(losses_of(problem.reduced())), problem.intercept, budget)
        Newton(iterate, budget.steps).run()
        if not iterate.problems:
            iterate.measure(solved=False)
    weights = np.vstack([each.weights for each in iterate.problems])
    norm = _dots(iterate.beta, iterate.product)
    solution = solution_from(iterate.problems, weights, 1.0, budget, iterate.converged, norm)
    return replace(solution, objectives=np.array(iterate.objectives))


class KernelIterate(Iterate):
    """Its arrays have the problems on their first axis. ``bounds`` follows the widest relative gap."""

    tuning = Tuning(aim=1.0, patience=2, steps_per_round=10)

    def __init__(self, K: KernelMatrix, losses: Sequence[Loss], intercept: bool, budget: Budget) -> None:
        self.K, self.losses, self.budget, shape = K, losses, budget, (len(losses), *losses[0].shape)
        condition = losses[0].largest_C * K.diagonal.sum()
        if K.positive:
            K.allow_rough(_MOST_ROUGH_ERROR / condition)
        # For each row, about the error of a coarse value. Errors have either sign, so their squares add up.
        self._coarse_errors = COARSE_ROUNDING * np.sqrt(np.abs(K.diagonal) * K.diagonal.max())
        spoilt = 2 * losses[0].largest_C * _length(self._coarse_errors)
        K.allows_coarse = K.positive and spoilt <= _MOST_COARSE_ERROR
        loss = losses[0]
        quadratic = isinstance(loss, BoxLoss) and not loss.one_sided and not loss.epsilon
        self.beta, self.product = np.zeros(shape), np.zeros(shape)  # β and Kβ
        self._corrected = np.zeros((2, *shape))  # the last β and Kβ that had no errors of coarse values
        self.intercept = np.zeros((len(losses), 1, *shape[2:]))
        self.bounds, self.problems, self.converged = Bounds(self.beta, budget.tol), list[Bounds](), [False]
        room = _DIRECTION_SHARE * K.memory / (24 * self.beta.size)
        self._directions = int(np.clip(room, _FEWEST_DIRECTIONS, _MOST_DIRECTIONS))
        left = K.memory - min(self._directions + _SPARE_DIRECTIONS, room) * 24 * self.beta.size
        self.preconditioner = KernelPreconditioner(K, intercept, condition, quadratic, budget, left)
        self._beyond_float64 = condition > _GREATEST_CONDITION
        self._failures = self._taken = 0
        self.objectives: list[float] = []  # after each step, summed over the problems
        self._respond()

    def aim(self) -> Line:
        """Where the objective is no guide, as with an indefinite kernel, a step must lower the residual."""
        step, product, shift = self._step = self._direction()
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
        self.objectives.append(self._primals.sum())

    def measure(self, solved: bool) -> None:
        """From a fresh product, since the updates gather rounding."""
        K, bounds, stationary = self.K, self.bounds, self._residuals <= self.bounds.tol
        self.product = self._times_K(self.beta)
        self._corrected[:] = self.beta, self.product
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
                # Near the optimum the two differ so little that float32 can multiply their difference.
                if stationary.all():
                    product = self.product + self._times_K(target - self.beta, exact=False)
                else:
                    product = self._times_K(target)
                dual = np.fmax(self._duals(target, product), dual)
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

    def _times_K(self, coefficients: Floats, exact: bool = True, coarse: bool = False) -> Floats:
        return self._from_rows(self.K.times(self._as_rows(coefficients), exact=exact, coarse=coarse))

    def _as_rows(self, array: Floats) -> Floats:
        """With a row for each function, of any problem."""
        return array.swapaxes(1, -1).reshape(-1, self.K.count)

    def _from_rows(self, rows: Floats) -> Floats:
        return np.ascontiguousarray(rows.reshape(self.beta.swapaxes(1, -1).shape).swapaxes(1, -1))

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
        self._residuals = _relative_lengths(target - self.beta, target)
        self.errors = Errors(self._residuals.max(), 0.0, 0.0, np.abs(self._primals).sum())

    def _direction(self) -> tuple[Floats, Floats, Floats]:
        """``Δ``, ``KΔ`` and ``δb``. Each new direction's effect is made orthogonal to the earlier ones'."""
        curvatures = [
            loss.curvature(own, math.inf) for loss, own in zip(self.losses, self._target, strict=True)
        ]
        diagonals = np.zeros(self.beta.shape)
        for own, curvature in zip(diagonals, curvatures, strict=True):
            own[curvature.rows] = curvature.diagonal
        self.preconditioner.set_curvatures(by_function := self._as_rows(diagonals))
        # The errors that coarse values put in the residual, for each unit that β moves.
        coarse_rate = np.linalg.norm(by_function * self._coarse_errors, axis=1).max()
        residual = first = (self._target - self.beta).ravel()
        size, lengths = first.size, [_length(first)]
        # A row is a direction's effect on the equations, and then its Δ, KΔ and δb.
        earlier = np.empty((min(self._directions, size + 1), 3 * size + self.intercept.size))
        total = np.zeros(earlier.shape[1])
        parts = [
            part.reshape(len(self.beta), -1, *self.beta.shape[2:])
            for part in np.split(total, size * np.arange(1, 4))
        ]
        for count in range(len(earlier)):
            if not lengths[-1] or self.budget.late():
                break
            if count and count % _DIRECTIONS_PER_REVIEW == 0:
                self.preconditioner.improve(self._forecast(lengths))
            step, shift = self._precondition(residual)
            row = _with_effect(curvatures, step, self._times_K(step, exact=False, coarse=True), shift)
            self._taken += 1
            effect = _length(row[:size])
            for _ in range(2):  # twice, since once leaves rounding
                row -= (earlier[:count, :size] @ row[:size]) @ earlier[:count]
            if not 1e-10 * effect < (length := _length(row[:size])) < math.inf:
                break
            earlier[count] = row / length
            total += dot(earlier[count, :size], residual) * earlier[count]
            if self.K.coarse and self._needs_correction(first - total[:size], parts[1], coarse_rate):
                error = self._correct(self.beta + parts[1]) - self.product - parts[2]
                total += _with_effect(curvatures, np.zeros_like(step), error, np.zeros_like(shift))
                total += (earlier[: count + 1, :size] @ (first - total[:size])) @ earlier[: count + 1]
            residual = first - total[:size]
            lengths.append(_length(residual))
            if lengths[-1] <= _LEAST_ACCURACY * lengths[0] and self._suffices(residual, *parts[1:]):
                break
        self._failures += lengths[-1] > _LEAST_ACCURACY * lengths[0]
        return parts[1], parts[2], parts[3]

    def _needs_correction(self, residual: Floats, step: Floats, coarse_rate: float) -> bool:
        """Whether the errors of coarse values, after this step, would soon hide its ``residual``."""
        error = coarse_rate * _length((self.beta + step - self._corrected[0]).ravel())
        negligible = _NEGLIGIBLE_COARSE_ERROR * self.bounds.tol * _length((self.beta + step).ravel())
        return error > negligible and _length(residual) < _RESIDUAL_PER_COARSE_ERROR * error

    def _correct(self, beta: Floats) -> Floats:
        """``Kβ`` without coarse values. Multiplying only the change keeps an exact product's digits."""
        self._corrected[1] += self._times_K(beta - self._corrected[0], exact=False)
        self._corrected[0] = beta
        return np.asarray(self._corrected[1])

    def _precondition(self, residual: Floats) -> tuple[Floats, Floats]:
        steps, shifts = self.preconditioner(self._as_rows(residual.reshape(self.beta.shape)))
        step, shift = self._from_rows(steps), shifts.reshape(self.intercept.shape)
        if step.ndim == 3:  # a point's coefficients sum to zero over the classes
            step -= step.mean(axis=2, keepdims=True)
            shift -= shift.mean(axis=2, keepdims=True)
        if self.preconditioner.intercept:
            step -= step.mean(axis=1, keepdims=True)
        return step, shift

    def _suffices(self, residual: Floats, step: Floats, product: Floats, shift: Floats) -> bool:
        """Whether this step meets tol, or its equations' ``residual`` no longer predicts the true one."""
        target = self._minus_gradient(self.product + self.intercept + product + shift)
        true = target - self.beta - step
        if _relative_lengths(true, target).max() <= _RESIDUAL_AIM * self.bounds.tol:
            return True
        return not _length(residual) > _SHARE_OF_NONLINEARITY * _length(true.ravel() - residual)

    def _forecast(self, lengths: list[float]) -> float:
        """How many more directions the fit will take, from the latest ``lengths`` of this step's residual."""
        rate = math.log(lengths[-1 - _DIRECTIONS_PER_REVIEW] / lengths[-1]) / _DIRECTIONS_PER_REVIEW
        distance = np.log(self.errors.residual * lengths[-1] / lengths[0] / self.bounds.tol)
        return float(np.fmin(max(distance, 0) / max(rate, 1e-9), _MOST_FORECAST_FACTOR * self._taken))


def _with_effect(curvatures: list[Curvature], step: Floats, product: Floats, shift: Floats) -> Floats:
    """``Δ + H (KΔ + δb)``, and then ``Δ``, ``KΔ`` and ``δb``, end to end."""
    effect = step.copy()
    for curvature, own, change in zip(curvatures, effect, product + shift, strict=True):
        own[curvature.rows] += curvature.times(change[curvature.rows])
    return np.concatenate([part.ravel() for part in (effect, step, product, shift)])


def _relative_lengths(residual: Floats, target: Floats) -> Floats:
    """For each problem."""
    sizes = _dots(target, target)
    return np.sqrt(_dots(residual, residual) / np.where(sizes > 0, sizes, 1.0))


def _dots(first: Floats, second: Floats) -> Floats:
    """A dot product for each problem."""
    return np.asarray(np.einsum("pi,pi->p", first.reshape(len(first), -1), second.reshape(len(first), -1)))


def _length(vector: Floats) -> float:
    return math.sqrt(dot(vector, vector))
