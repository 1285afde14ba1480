"""Fits the exact kernel SVMs, by the dual loop."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from widemargin._arrays import Flags, Floats, Indices
from widemargin.engines.qps import Blocks
from widemargin.fitting.fitter import FollowPath
from widemargin.fitting.kernel import KernelFitter
from widemargin.fitting.samples import Sample
from widemargin.fitting.stand_ins import best_functions, has_many_rivals, most_accurate
from widemargin.native.resources import cache_bytes
from widemargin.problems.budget import Budget
from widemargin.problems.problem import Problem
from widemargin.problems.solution import FoldScores, Solution
from widemargin.solvers.formulations.class_means import nearest_means
from widemargin.solvers.formulations.classes import in_slots
from widemargin.solvers.formulations.crammer_singer import solve_crammer_singer
from widemargin.solvers.formulations.regression import solve_nu_regression, solve_one_class, solve_regression
from widemargin.solvers.formulations.resuming import Resumption, is_resumable
from widemargin.solvers.formulations.rivals import solve_with_rivals

# For each loss: ``solve(problem, engine, budget, start) -> Solution``.
_METHODS: dict[str, Any] = {
    "hinge": solve_with_rivals,
    "squared_hinge": solve_with_rivals,
    "nu_hinge": solve_with_rivals,
    "epsilon_insensitive": solve_regression,
    "pinball": solve_regression,
    "squared_epsilon_insensitive": solve_regression,
    "nu_insensitive": solve_nu_regression,
    "one_class": solve_one_class,
}
# The duals of these losses keep their other constraints when a row is left out.
_PIVOTED_LOSSES = ("hinge", "squared_hinge", "epsilon_insensitive", "squared_epsilon_insensitive", "pinball")
# The first fold may have to stand in for a stopped fit, so it gets a tighter tolerance than the other folds.
_VIOLATION_OF_FIRST_FOLD = 1e-2


class DualFitter(KernelFitter):
    tol_of_fold = _VIOLATION_OF_FIRST_FOLD
    _tables: Blocks | None = None

    def solve(self, problem: Problem, budget: Budget, start: Solution | None = None) -> Solution:
        method: Any = solve_crammer_singer if problem.scheme == "joint" else _METHODS[problem.loss]
        engine = self.engine

        def solve(problem: Problem, budget: Budget) -> Solution:
            solution: Solution = method(problem, engine, budget, start.weights if start else None)
            return solution

        sample = None if start else Sample.largest(problem, budget, solve, engine.costs.compute)
        if budget.resumable and is_resumable(problem, engine):
            resumption = Resumption(problem, engine, start.resume if start else None)
            solution = resumption.solve(method, budget, start.weights if start else None)
        else:
            solution = solve(problem, budget)
        if has_many_rivals(problem) and solution.stopped.any():
            means = in_slots(problem.reduction, nearest_means(problem, engine, budget))
            return most_accurate(problem, solution, means, sample, self._engine_scores)
        return best_functions(problem, solution, sample, self._engine_scores, budget) if sample else solution

    def solve_with_held_out(self, problem: Problem, budget: Budget, start: Solution | None) -> Solution:
        """The dual loop does the folds by itself. Only a fit that may be stopped needs one done first."""
        solve = self.solve if budget.seconds == math.inf else super().solve_with_held_out
        return solve(problem, budget, start)

    def paths(self, whole: Problem, folds: Sequence[Problem], tests: Sequence[Indices]) -> FollowPath:
        """All the folds are one batch, for a soft margin in pairs or against the rest, or for regression."""
        from widemargin.solvers.formulations.paths import FoldPaths

        return FoldPaths(whole, folds, tests, self.engine).follow

    def left_out(
        self,
        problem: Problem,
        budget: Budget,
        rows: Indices,
        signs_only: bool = False,
        start: Solution | None = None,
    ) -> FoldScores:
        if problem.loss not in _PIVOTED_LOSSES or problem.scheme == "joint" or problem.C == math.inf:
            return super().left_out(problem, budget, rows, start=start)
        from widemargin.solvers.formulations.left_out import left_out_scores

        # Every fold inherits the errors of this solution.
        solution = self.solve(problem, replace(budget, tol=budget.tol / 2, again=True, certify=False), start)
        memory = cache_bytes(self._cache_size, most_useful=32.0 * len(problem.rows) ** 2)
        return left_out_scores(problem, solution, rows, self.engine, budget, memory, signs_only)

    def side_by_side(
        self, folds: Sequence[Problem], tests: Sequence[Indices], tables: Indices, budget: Budget
    ) -> tuple[Floats, Flags]:
        """Solves problems that differ in their targets and weights, each on several tables of a stack.

        ``tables`` has a column for each fold. The scores have a row for each function, and for each row of
        ``tables`` the held-out rows of every fold. The flags, shaped like ``tables``, say which converged.
        """
        from widemargin.solvers.formulations.side_by_side import solve_folds

        n = len(folds[0].weights)
        # The kernel cache lasts for as long as it gets the same blocks.
        self._tables = self._tables or Blocks(
            np.arange(self.engine.n_points), np.arange(0, self.engine.n_points + 1, n)
        )
        return solve_folds(folds, tests, tables, self._tables, self.engine, budget)
