"""Fits linear functions, by the primal solvers. It loads SciPy only for the problems that need it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from widemargin._arrays import Floats, Indices, Matrix, sparse
from widemargin.engines.design import Design
from widemargin.fitting.calibration import Calibrator
from widemargin.fitting.fitter import Fitter, for_every_class, model_for
from widemargin.fitting.linear_data import LinearData
from widemargin.models.linear import LinearFunctions, squared_lengths
from widemargin.models.model import Model
from widemargin.problems.budget import Budget, Outcome
from widemargin.problems.certificate import NotSeparableError
from widemargin.problems.problem import TARGET_LOSSES, Problem
from widemargin.problems.solution import Solution
from widemargin.solvers.primal.linear_problems import LinearProblems
from widemargin.solvers.primal.linear_run import InseparableError, LinearRun
from widemargin.solvers.primal.objective import Objective
from widemargin.solvers.primal.solver import LinearSolution, solve

# About how many copies of its weights and scores a fit holds, which decides whether it fits in memory.
_COPIES_OF_SEPARATE_PROBLEMS = 3
_COPIES_OF_JOINT_PROBLEM = 16


@dataclass(frozen=True, eq=False)
class _Resume:
    """The design matrix of some ``rows``, and each problem's solution in its coordinates."""

    rows: Indices
    data: LinearData
    solutions: list[LinearSolution] | None


class LinearFitter(Fitter):
    """``X`` is a C-ordered array or a canonical CSR matrix. A start counts if it is of the same rows."""

    #: That of the last fit.
    design: Design

    def __init__(self, X: Matrix, n_jobs: int | None = None) -> None:
        super().__init__(X)
        self.n_jobs = n_jobs

    def solve(
        self,
        problem: Problem,
        budget: Budget,
        start: Solution | None = None,
        calibrator: Calibrator | None = None,
    ) -> Solution:
        if problem.loss == "one_class":
            return self._solve_one_class(problem, budget)
        last = (
            start.resume
            if start and start.resume and np.array_equal(start.resume.rows, problem.rows)
            else None
        )
        data, reduced = last.data if last else self._prepared(problem), problem.reduced()
        if level := _level_of_flat_targets(reduced):
            reduced = replace(reduced, y=reduced.y - level)
        problems, self.design = linear_problems(reduced), data.design
        joint = problems.functions > problems.count
        data.require_room(
            problems.functions, _COPIES_OF_JOINT_PROBLEM if joint else _COPIES_OF_SEPARATE_PROBLEMS
        )
        run = LinearRun(data.design, problems, problem.constant is None, problem.l1, budget)
        try:
            solutions = run.solve(last and last.solutions)
        except InseparableError as error:
            raise _not_separable(problem, error.problem, error.solution) from None
        coef, intercept = data.coefficients(run.weights)
        resume = _Resume(problem.rows, data, solutions if problem.C < math.inf else None)
        return for_every_class(
            problem, replace(joined(solutions, coef, intercept + level, budget), resume=resume)
        )

    def model(self, problem: Problem, solution: Solution) -> Model:
        weights, intercepts = solution.weights, solution.intercepts
        if problem.scheme == "joint" and len(intercepts) == 2:
            weights, intercepts = weights[[1]] - weights[[0]], np.diff(intercepts)
        return model_for(problem, LinearFunctions(weights, self.n_jobs), intercepts)

    def l1_threshold(self, problem: Problem) -> float:
        """The largest ``C`` at which every penalised weight of an L1 problem is zero. It may be infinite.

        Zero is optimal while no entry of the loss's gradient there exceeds 1, and the gradient grows as
        ``C``.
        """
        design, problems = self._prepared(problem).design, linear_problems(replace(problem.reduced(), C=1.0))
        steepest = 0.0
        for loss in map(problems.loss, range(problems.count)):
            scores = np.zeros(loss.shape)
            if problem.constant is None:
                constants = Design(np.zeros((design.count, 0)), 1.0)
                scores += solve(Objective(constants, loss, True), Budget(0.0, 100, dual=False)).weights[
                    ..., 0
                ]
            gradient = design.combine(loss.coefficients(scores, scores, math.inf))
            steepest = max(steepest, np.abs(gradient[..., : -1 if problem.constant is None else None]).max())
        return 1 / float(steepest) if steepest else math.inf

    def _prepared(self, problem: Problem) -> LinearData:
        # A reflection would change the L1 penalty.
        remove_offset = problem.constant is None or not problem.l1
        return LinearData(
            self.points(problem), problem.constant, remove_offset=remove_offset, n_jobs=self.n_jobs
        )

    def _solve_one_class(self, problem: Problem, budget: Budget) -> Solution:
        """Its dual has a fixed sum, so the dual loop takes it, and keeps its gradient through ``w``."""
        from widemargin.fitting.dual import DualFitter
        from widemargin.kernels import Linear

        data = LinearData(self.X, 0.0, remove_offset=False, n_jobs=self.n_jobs)
        X = data.design.X
        if data.design.is_sparse:
            X = sparse.csr_array((X.data, X.indices, X.indptr), shape=X.shape)
        with DualFitter(X, Linear(), budget.tol, n_jobs=self.n_jobs) as fitter:
            solution = fitter.solve(problem, replace(budget, steps=Budget.steps))
        beta = np.zeros(len(problem.weights))
        beta[solution.weights.points] = solution.weights.values
        return replace(
            solution, weights=data.coefficients(data.design.combine(beta)[None])[0], coefficients=[beta]
        )


def linear_problems(problem: Problem) -> LinearProblems:
    """Of a problem in which every row and class has weight."""
    name = problem.loss
    if problem.scheme == "joint":
        name = "softmax" if name == "logistic" else "crammer_singer"
    if problem.own_problem_only or problem.multilabel:
        return LinearProblems.of(name, problem.y, problem.C * problem.weights, problem.class_weights)
    return LinearProblems.of(name, problem.y, problem.C * problem.row_weights, None, problem.epsilon)


def joined(
    solutions: Sequence[LinearSolution], weights: Matrix, intercepts: Floats, budget: Budget
) -> Solution:
    """Of the problems of one fit, whose functions are given."""
    primal, dual, converged, steps = (
        np.array([getattr(each, name) for each in solutions])
        for name in ("primal", "dual", "converged", "iterations")
    )
    short = np.where(
        steps >= budget.steps, Outcome.OUT_OF_STEPS, Outcome.OUT_OF_TIME if budget.late() else Outcome.STALLED
    )
    outcome, norm = np.where(converged, Outcome.CONVERGED, short).astype(np.int8), squared_lengths(weights)
    norm = norm if len(norm) == len(solutions) else norm.sum(keepdims=True)
    coefficients = [each.coefficients for each in solutions]
    return Solution(weights, intercepts, norm, primal, dual, outcome, steps, coefficients=coefficients)


def _level_of_flat_targets(problem: Problem) -> float:
    """The free intercept that fits a regression by itself, or else zero.

    The optimum is then zero, which no share of the objective can prove unless a fit starts exactly there.
    """
    if problem.constant is not None or problem.loss not in TARGET_LOSSES:
        return 0.0
    low, high = float(np.min(problem.y)), float(np.max(problem.y))
    return low + (high - low) / 2 if high - low <= 2 * problem.epsilon else 0.0


def _not_separable(problem: Problem, failed: int, solution: LinearSolution) -> NotSeparableError:
    sizes = np.abs(solution.coefficients).reshape(len(problem.rows), -1).max(axis=1)
    weights = np.zeros(len(problem.weights))
    weights[problem.rows] = sizes / sizes.sum() * (2 if problem.intercept else 1)
    classes = problem.classes[problem.present]
    colliding, what = classes, f"the classes {classes.tolist()}"
    if problem.multilabel:
        colliding, what = classes[[failed]], f"the rows with label {failed} from the others"
    elif len(classes) > 2:
        colliding = problem.classes[np.unique(problem.y[weights > 0])]
        own = f"class {classes.tolist()[failed]!r} from the others"
        what = own if problem.scheme == "ovr" else f"the classes {colliding.tolist()}"
    through = "" if problem.intercept else " through the origin"
    message = (
        f"C=inf asks for a hard margin, but no plane{through} separates {what}: any margin is at most "
        f"{solution.margin_bound:.2g}. Use a finite C, or SVC with a kernel."
    )
    return NotSeparableError(message, colliding, weights, solution.margin_bound)
