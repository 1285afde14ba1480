"""A linear problem as that of a kernel machine, whose fits can share a Gram matrix.

A penalised intercept is the weight of a constant feature. So it is no intercept at all, under a kernel that
has the square of that constant added.
"""

from dataclasses import replace

import numpy as np

from widemargin.kernels import Kernel, Linear, Polynomial
from widemargin.problems.budget import Budget
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Entries, Solution


def has_dual(problem: Problem) -> bool:
    """Whether the dual loop suits the problem. That loop weighs a row alike in all of its functions."""
    uneven = problem.own_problem_only and problem.class_weights is not None and len(problem.classes) > 2
    other = problem.loss in ("logistic", "least_squares", "perceptron") or problem.is_least_squares
    return not (uneven or other or problem.l1 or problem.multilabel or problem.scheme == "joint")


def dual_problem(problem: Problem) -> Problem:
    return replace(problem, constant=0.0) if problem.constant else problem


def dual_kernel(problem: Problem, shape: tuple[int, int]) -> Kernel:
    """For rows of this shape. The values of `Linear` are never cached, which only suits few columns."""
    narrow = not problem.constant and shape[1] <= shape[0]
    return Linear() if narrow else Polynomial(1, 1.0, (problem.constant or 0.0) ** 2)


def dual_budget(budget: Budget, n_rows: int) -> Budget:
    """A linear solver counts passes over the rows, and the dual loop counts steps."""
    return replace(budget, steps=min(budget.steps * n_rows, Budget.steps))


def dual_start(problem: Problem, solution: Solution) -> Solution:
    """From a linear solver's solution."""
    beta = np.array(solution.coefficients, dtype=np.float64).reshape(-1, len(problem.rows))
    functions, places = beta.nonzero()
    return replace(solution, weights=Entries(functions, problem.rows[places], beta[functions, places]))
