"""Solves all the problems of a linear fit: in bundles where that pays, and what is left one by one."""

from dataclasses import replace

import numpy as np

from widemargin._arrays import pieces
from widemargin.engines.design import BUNDLE_SIZE, Design
from widemargin.problems.budget import Budget
from widemargin.solvers.primal.bundles import bundles_pay, solve_bundle
from widemargin.solvers.primal.linear_problems import LinearProblems
from widemargin.solvers.primal.objective import Objective
from widemargin.solvers.primal.solver import LinearSolution, solve
from widemargin.solvers.threads import parallel_map

# Under a deadline every problem first gets this many iterations, so that no class is left without a model.
_ROUGH_ITERATIONS = 4
# About how many passes over the rows a bundle takes.
_BUNDLE_PASSES = 20


class InseparableError(ValueError):
    """``C`` is infinite, and the solution of one of the problems proves that it has no hard margin."""

    def __init__(self, problem: int, solution: LinearSolution) -> None:
        super().__init__("No plane separates the classes, so C must be finite.")
        self.problem, self.solution = problem, solution


class LinearRun:
    """``weights`` gets a row for each function. The solutions' weights are views of it."""

    def __init__(
        self, design: Design, problems: LinearProblems, free_intercept: bool, l1: bool, budget: Budget
    ) -> None:
        self.design, self.problems, self.budget = design, problems, budget
        self.free_intercept, self.l1 = free_intercept, l1
        self.weights = np.empty((problems.functions, design.width))
        self._best: dict[int, LinearSolution] = {}

    def solve(self, starts: list[LinearSolution] | None) -> list[LinearSolution]:
        """``starts`` are solutions at another ``C``."""
        problems, budget, left = self.problems, self.budget, list(range(self.problems.count))
        squared = problems.name == "squared_hinge"
        hinges = (squared or problems.name == "hinge") and not self.l1 and budget.dual is not False
        if hinges and bundles_pay(self.design, problems.costs, problems.sides, squared):
            left = self._solve_bundles(starts)
            starts = self._solutions()
            if left and not budget.late():
                spent = max(starts[problem].iterations for problem in left)
                rest = replace(budget, steps=budget.steps - spent, dual=False if squared else None)
                self._solve_each(left, rest, starts, spent)
            return self._solutions()
        if len(left) > 1 and budget.deadline < np.inf:
            self._solve_each(left, replace(budget, steps=min(_ROUGH_ITERATIONS, budget.steps)), starts)
        self._solve_each(left, budget, starts)
        return self._solutions()

    def _solutions(self) -> list[LinearSolution]:
        return [self._best[problem] for problem in range(self.problems.count)]

    def _solve_bundles(self, starts: list[LinearSolution] | None) -> list[int]:
        """Returns the problems that are not finished."""
        spans = list(pieces(self.problems.count, BUNDLE_SIZE))

        def solve_span(index: int) -> list[int]:
            span, bundle = spans[index], self.problems.bundle(spans[index])
            solutions, accurate = solve_bundle(
                self.design,
                bundle,
                self.free_intercept,
                self.budget,
                self.weights[span],
                starts and starts[span],
            )
            found = dict(enumerate(solutions, span.start))
            self._best.update(found)
            return [problem for problem, solution in found.items() if not (accurate and solution.converged)]

        return [
            problem
            for left in parallel_map(self.design, solve_span, len(spans), _BUNDLE_PASSES)
            for problem in left
        ]

    def _solve_each(
        self, problems: list[int], budget: Budget, starts: list[LinearSolution] | None, spent: int = 0
    ) -> None:
        """Keeps each solution, unless the deadline has left it worse than an earlier one."""

        def solve_problem(index: int) -> None:
            problem, start = problems[index], None
            if (earlier := self._best.get(problem)) and budget.late():
                return
            loss = self.problems.loss(problem)
            if starts and np.isfinite(starts[problem].primal):
                start = starts[problem].weights, loss.feasible(starts[problem].coefficients)
            solution = solve(Objective(self.design, loss, self.free_intercept, self.l1), budget, start)
            if solution.inseparable:
                raise InseparableError(problem, solution)
            if not (earlier and budget.late() and earlier.primal < solution.primal):
                place = self.weights[problem] if solution.weights.ndim == 1 else self.weights
                place[:] = solution.weights
                self._best[problem] = replace(solution, weights=place, iterations=spent + solution.iterations)

        parallel_map(self.design, solve_problem, len(problems))
