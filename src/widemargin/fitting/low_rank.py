"""Fits classifiers and regressions whose ``w`` is confined to the span of some of the training points."""

from dataclasses import replace
from typing import Any

import numpy as np

from widemargin._arrays import Indices, Matrix
from widemargin.fitting.fitter import HELD_OUT_GAP
from widemargin.fitting.kernel import KernelFitter
from widemargin.native.deadline import until
from widemargin.native.resources import cache_bytes, require_memory
from widemargin.problems.budget import Budget
from widemargin.problems.labelled_losses import own_classes
from widemargin.problems.problem import Problem
from widemargin.problems.solution import HeldOut, Solution
from widemargin.solvers.formulations.classes import in_slots
from widemargin.solvers.primal.low_rank.stages import StagedFit, solve_low_rank

#: For each pair of basis points: the whitening in two precisions, the Hessian and its factors.
BYTES_PER_BASIS_PAIR = 48
# For each class and basis point: the gradients and scores of the sample that chooses the basis.
_BYTES_PER_COEFFICIENT = 400
# Sigmoids are fitted to a sample with about this many scores, since more would not move them.
_CALIBRATION_SCORES = 100_000
_FEWEST_CALIBRATION_ROWS_PER_CLASS = 100
# With this many rows for each basis point, training scores are as good as held-out ones, so no folds are run.
_ROWS_PER_POINT_WITHOUT_FOLDS = 50


class LowRankFitter(KernelFitter):
    """``components`` is the size of the basis. Many classes go one against the rest, on the same points."""

    def __init__(self, X: Matrix, kernel: Any, tol: float, components: int, **options: Any) -> None:
        super().__init__(X, kernel, tol, **options)
        self.components, self.cache_size = min(components, self.engine.n_points), options["cache_size"]

    def solve(self, problem: Problem, budget: Budget, start: Solution | None = None) -> Solution:
        size, functions = self.components, len(own_classes(problem))
        needed = size * (BYTES_PER_BASIS_PAIR * size + _BYTES_PER_COEFFICIENT * functions)
        require_memory(needed, f"A basis of {size:,} points", "Lower n_components.")
        memory = cache_bytes(self.cache_size, most_useful=256.0 * self.engine.n_points * size)
        solution = solve_low_rank(self.engine, problem, budget, size, memory)
        staged, solution = solution.resume, replace(solution, resume=None)
        if problem.classes is None:
            return solution
        solution = in_slots(problem.reduction, solution)
        return _with_held_out(solution, staged, problem.folds) if problem.folds is not None else solution


def _with_held_out(solution: Solution, staged: StagedFit, folds: Indices) -> Solution:
    """Of a sample of the rows."""
    problem, budget = staged.problem, staged.budget
    size = _CALIBRATION_SCORES // len(staged.classes) if not budget.late() else 0
    points = np.sort(staged.order[: max(size, _FEWEST_CALIBRATION_ROWS_PER_CLASS * len(problem.present))])
    scores = staged.basis.scores(staged.engine, staged.weights, points)
    finished = len(staged.order) >= _ROWS_PER_POINT_WITHOUT_FOLDS * len(staged.basis)
    if not finished and staged.rows is not None:
        with until(budget.deadline):
            folds = folds[points]
            for fold in range(folds.max() + 1):
                scores[:, folds == fold] = staged.held_out_scores(points[folds == fold], HELD_OUT_GAP)
            finished = True
    table = np.zeros((len(solution.intercepts), len(points)))
    table[problem.reduction.slots] = scores
    return replace(solution if finished else solution.out_of_time(), held_out=HeldOut(points, table))
