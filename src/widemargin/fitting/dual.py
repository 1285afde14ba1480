"""Fits the exact kernel SVMs, by the dual loop."""

import math
from collections.abc import Sequence
from typing import Any

from widemargin._arrays import Indices
from widemargin.fitting.fitter import FollowPath
from widemargin.fitting.kernel import KernelFitter
from widemargin.fitting.samples import Sample
from widemargin.fitting.stand_ins import best_functions, has_many_rivals, most_accurate
from widemargin.problems.budget import Budget
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Solution
from widemargin.solvers.formulations.class_means import nearest_means
from widemargin.solvers.formulations.classes import in_slots
from widemargin.solvers.formulations.crammer_singer import solve_crammer_singer
from widemargin.solvers.formulations.regression import solve_nu_regression, solve_one_class, solve_regression
from widemargin.solvers.formulations.rivals import solve_with_rivals

# For each loss: ``solve(problem, engine, budget, start) -> Solution``.
_METHODS: dict[str, Any] = {
    "hinge": solve_with_rivals,
    "squared_hinge": solve_with_rivals,
    "nu_hinge": solve_with_rivals,
    "epsilon_insensitive": solve_regression,
    "pinball": solve_regression,
    "nu_insensitive": solve_nu_regression,
    "one_class": solve_one_class,
}


class DualFitter(KernelFitter):
    def solve(self, problem: Problem, budget: Budget, start: Solution | None = None) -> Solution:
        method = solve_crammer_singer if problem.scheme == "joint" else _METHODS[problem.loss]
        engine = self.engine

        def solve(problem: Problem, budget: Budget) -> Solution:
            solution: Solution = method(problem, engine, budget, start.weights if start else None)
            return solution

        sample = None if start else Sample.largest(problem, budget, solve, engine.costs.compute)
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
