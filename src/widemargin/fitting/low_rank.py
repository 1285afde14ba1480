"""Fits classifiers and regressions whose ``w`` is confined to the span of some of the training points."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from widemargin._arrays import Matrix, sparse
from widemargin.engines.nystrom import Basis
from widemargin.fitting.kernel import KernelFitter
from widemargin.fitting.linear_span import solve_in_span
from widemargin.fitting.stand_ins import (
    MOST_CORRELATED_FEATURES,
    discriminant,
    has_many_rivals,
    most_accurate,
)
from widemargin.kernels.functions import Kernel, Linear
from widemargin.native.deadline import until
from widemargin.native.resources import cache_bytes, require_memory
from widemargin.problems.budget import Budget, Outcome
from widemargin.problems.labelled_losses import own_classes
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Solution
from widemargin.solvers.formulations.classes import in_slots
from widemargin.solvers.primal.low_rank.basis import extend_basis
from widemargin.solvers.primal.low_rank.plan import shuffled
from widemargin.solvers.primal.low_rank.stages import entries_of, solve_low_rank
from widemargin.solvers.threads import serial_blas

#: For each pair of basis points: the whitening in two precisions, the Hessian and its factors.
BYTES_PER_BASIS_PAIR = 48
# For each class and basis point: the gradients and scores of the sample that chooses the basis.
_BYTES_PER_COEFFICIENT = 400
# A stage solves the classes one by one. With fewer, the first stage is as quick as a stand-in and as good.
_FEWEST_CLASSES_FOR_STAND_IN = 10
# No time limit stops the making of a stand-in, so it has at most this many rows beyond one for each class.
_ROWS_OF_STAND_IN = 6000
# The engine judges float32 by its worst case. The solver measures the true error, so its tol is widened.
_FLOAT32_LEEWAY = 128.0
# An SVM's margin of one stands for about these log odds.
_LOG_ODDS_PER_MARGIN = 3.0


class LowRankFitter(KernelFitter):
    """``components`` is the size of the basis. Many classes go one against the rest, on the same points.

    Each fold of a calibration chooses a basis of its own, since labels guide that choice.
    """

    def __init__(self, X: Matrix, kernel: Any, tol: float, components: int, **options: Any) -> None:
        super().__init__(X, kernel, _FLOAT32_LEEWAY * tol, **options)
        self.components, self.cache_size = min(components, self.engine.n_points), options["cache_size"]

    def solve(self, problem: Problem, budget: Budget, start: Solution | None = None) -> Solution:
        size, functions = self.components, len(own_classes(problem))
        if spanning := isinstance(self.kernel, Linear) and self.X.shape[1] < size:
            size = self.X.shape[1]  # the kernel's rank is no higher
        needed = size * (BYTES_PER_BASIS_PAIR * size + _BYTES_PER_COEFFICIENT * functions)
        require_memory(needed, f"A basis of {size:,} points", "Lower n_components.")
        memory = cache_bytes(self.cache_size, most_useful=256.0 * self.engine.n_points * size)
        means = None
        if budget.seconds < math.inf and has_many_rivals(problem, _FEWEST_CLASSES_FOR_STAND_IN):
            solution = means = self._nystrom_means(problem, budget, size, memory)
        # Without a stand-in, the first stage must begin however late it is.
        with until(budget.deadline if means else math.inf):
            solution = solve_low_rank(self.engine, problem, budget, size, memory)
        if spanning and Outcome.STALLED in solution.outcome:
            solution = self._solve_on_columns(problem, budget)
        elif isinstance(self.kernel, Kernel) and _is_lost(solution, min(size, self.X.shape[1])):
            raise ValueError(
                f"Kernel values reach {self.engine.diagonal().max():.1e}, which leaves float64 too few "
                "digits to tell the rows apart. Scale the features, for example with StandardScaler."
            )
        if problem.classes is not None:
            solution = in_slots(problem.reduction, solution)
        if means and solution.stopped.any():
            means = in_slots(problem.reduction, means)
            solution = most_accurate(problem, solution, means, None, self._engine_scores)
        return replace(solution, resume=None)

    def _nystrom_means(self, problem: Problem, budget: Budget, size: int, memory: float) -> Solution:
        """The `discriminant` of a sample's Nyström features, on a basis of up to ``size`` points."""
        order = shuffled(problem, problem.rows, np.random.default_rng(budget.seed))
        rows = np.sort(order[: len(problem.present) + _ROWS_OF_STAND_IN])
        candidates = np.sort(order[: min(size, MOST_CORRELATED_FEATURES)])
        with serial_blas():
            functions = candidates, np.ones((1, len(candidates)))
            basis = extend_basis(self.engine, Basis(), len(candidates), candidates, functions, memory)
            features = basis.features(self.engine, rows)[:-1].T
            weights = np.column_stack(discriminant(features, problem.on(rows).reduced()))
            weights /= _LOG_ODDS_PER_MARGIN
            return Solution.unsolved(weights[:, -1], entries_of(basis, weights))

    def _solve_on_columns(self, problem: Problem, budget: Budget) -> Solution:
        if not sparse.issparse(self.X):
            task = "Kernel values have too few digits for these features, and a fit on a copy of the rows"
            cure = "Scale the features, for example with StandardScaler."
            require_memory(16.0 * len(problem.rows) * self.X.shape[1], task, cure)
        solution = solve_in_span(self.X[problem.rows], problem.reduced(), budget, self.engine.threads)
        weights = solution.weights._replace(points=problem.rows[solution.weights.points])
        return replace(solution, weights=weights)


def _is_lost(solution: Solution, fewest_points: int) -> bool:
    """Whether rounding ended the basis before it had even a point for each column."""
    proved = (solution.outcome != Outcome.STALLED) | (solution.dual > 0)
    return not proved.any() and len(solution.weights.points) < fewest_points * len(solution.intercepts)
