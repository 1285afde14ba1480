"""Fits linear functions, by the primal solvers. It loads SciPy only for the problems that need it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from widemargin._arrays import Flags, Floats, Indices, Matrix, dense, pieces, sparse
from widemargin.engines.design import Design
from widemargin.fitting.fitter import Fitter, FollowPath, for_every_class, model_for
from widemargin.fitting.linear_data import LinearData
from widemargin.fitting.linear_dual import dual_budget, dual_kernel, dual_problem, dual_start, has_dual
from widemargin.fitting.samples import Sample
from widemargin.fitting.stand_ins import has_many_rivals, linear_means, most_accurate
from widemargin.models.linear import LinearFunctions
from widemargin.models.model import Model
from widemargin.native.resources import cache_bytes
from widemargin.problems.budget import SCORE_ERROR_PER_GAP, Budget
from widemargin.problems.labelled_losses import losses_of, own_classes
from widemargin.problems.problem import Problem
from widemargin.problems.solution import FoldScores, Solution
from widemargin.solvers.primal.folds import can_share_design, solve_folds
from widemargin.solvers.primal.linear_run import solve_linear
from widemargin.solvers.primal.objective import Objective
from widemargin.solvers.primal.small_tables import solve_on_tables
from widemargin.solvers.primal.solver import minimise

# About how many copies of its weights and scores a fit holds, which decides whether it fits in memory.
_COPIES_OF_SEPARATE_PROBLEMS = 3
_COPIES_OF_JOINT_PROBLEM = 16
# The closed form of leave-one-out holds about this many copies of the rows, or of their Gram matrix.
_COPIES_TO_LEAVE_OUT = 4
# Under a squared loss, Newton's method takes about this many steps.
_STEPS_OF_A_FIT = 5
# With fewer stored values, trying the weights of an earlier fit takes as long as the steps that they save.
_LEAST_VALUES_FOR_GUESS = 50_000
# A search solves as many values of C at once as have about this many held-out scores.
_SCORES_AT_ONCE = 1 << 24


class _Resume(NamedTuple):
    """The design matrix of some ``rows``, and the solution in its coordinates."""

    rows: Indices
    data: LinearData
    solution: Solution


class LinearFitter(Fitter):
    """``X`` is a C-ordered array or a CSR matrix. Of a start on other rows, only the weights count.

    A sparse row has no column twice. Only `left_out` and the one-class loss need its columns in order.
    """

    #: That of the last fit.
    design: Design

    def __init__(self, X: Matrix, n_jobs: int | None = None) -> None:
        super().__init__(X)
        self.n_jobs = n_jobs

    def solve(self, problem: Problem, budget: Budget, start: Solution | None = None) -> Solution:
        if problem.loss == "one_class":
            return self._solve_one_class(problem, budget)
        if budget.seconds == math.inf or not has_many_rivals(problem):
            return self._solve(problem, budget, start)
        sample = None if start else Sample.largest(problem, budget, self._solve)
        solution = self._solve(problem, budget, start)
        if not solution.stopped.any():
            return solution
        means = linear_means(self.X, problem, budget)
        return most_accurate(
            problem, solution, means, sample, lambda each, rows: self._scores(problem, each, rows).T
        )

    def _solve(self, problem: Problem, budget: Budget, start: Solution | None = None) -> Solution:
        last = start and start.resume
        last = last if last and np.array_equal(last.rows, problem.rows) else None
        data = last.data if last else self._prepared(problem)
        copies = _COPIES_OF_JOINT_PROBLEM if problem.scheme == "joint" else _COPIES_OF_SEPARATE_PROBLEMS
        data.require_room(len(own_classes(problem)), copies)
        self.design = data.design
        guesses = None
        if start and not last and self._can_guess(problem, start):
            guesses = data.guesses(start.weights, start.intercepts)
        found = solve_linear(data.design, problem, budget, last and last.solution, guesses)
        return for_every_class(problem, data.restored(found, _Resume(problem.rows, data, found)))

    def _can_guess(self, problem: Problem, start: Solution) -> bool:
        """Whether a model of other rows has this problem's functions, and would save more than it costs."""
        if self.X.size < _LEAST_VALUES_FOR_GUESS:
            return False
        whole = problem.classes is None or len(problem.present) == len(problem.classes)
        return whole and start.weights.shape == (len(own_classes(problem)), self.X.shape[1])

    def model(self, problem: Problem, solution: Solution) -> Model:
        weights, intercepts = solution.weights, solution.intercepts
        if problem.scheme == "joint" and len(intercepts) == 2:
            weights, intercepts = weights[[1]] - weights[[0]], np.diff(intercepts)
        return model_for(problem, LinearFunctions(weights, self.n_jobs), intercepts)

    def paths(self, whole: Problem, folds: Sequence[Problem], tests: Sequence[Indices]) -> FollowPath:
        """Where the folds can share a design, a path is solved ahead on all of them.

        One that may be cut short goes step by step: under a time limit, or where a search probes a few folds.
        """
        step_by_step = super().paths(whole, folds, tests)
        if len(whole.rows) < len(whole.weights) or not can_share_design(folds):
            return step_by_step
        data, functions = self._prepared(whole), len(own_classes(whole))
        data.require_room(functions, _COPIES_OF_SEPARATE_PROBLEMS)

        def follow(
            changes: list[dict[str, Any]], chosen: list[int], budget: Budget
        ) -> Iterator[list[FoldScores] | None]:
            if (
                len(chosen) < len(folds)
                or budget.seconds < math.inf
                or any(change.keys() - {"C"} for change in changes)
            ):
                yield from step_by_step(changes, chosen, budget)
                return
            Cs = np.array([change.get("C", whole.C) for change in changes], np.float64)
            problems, rows = [folds[fold] for fold in chosen], [tests[fold] for fold in chosen]
            for part in pieces(len(Cs), 1 + _SCORES_AT_ONCE // (1 + functions * sum(map(len, rows)))):
                scores, converged = solve_folds(data.design, problems, rows, Cs[part], budget)
                for step, flags in enumerate(converged.T.tolist()):
                    yield [FoldScores.of(own[step], flag) for own, flag in zip(scores, flags, strict=True)]

        return follow

    def l1_threshold(self, problem: Problem) -> float:
        """The largest ``C`` at which every penalised weight of an L1 problem is zero. It may be infinite.

        Zero is optimal while no entry of the loss's gradient there exceeds 1, and the gradient grows as
        ``C``.
        """
        design, reduced, steepest = self._prepared(problem).design, replace(problem.reduced(), C=1.0), 0.0
        for loss in losses_of(reduced):
            scores = np.zeros(loss.shape)
            if problem.constant is None:
                constants = Objective(Design(np.zeros((design.count, 0)), 1.0), loss, free_intercept=True)
                scores += minimise(constants, Budget(0.0, 100, dual=False)).weights[..., 0]
            gradient = design.combine(loss.coefficients(scores, scores, math.inf))
            steepest = max(steepest, np.abs(gradient[..., : -1 if problem.constant is None else None]).max())
        return 1 / float(steepest) if steepest else math.inf

    def side_by_side(
        self, folds: Sequence[Problem], tests: Sequence[Indices], tables: Indices, budget: Budget
    ) -> tuple[Floats, Flags]:
        """As `DualFitter.side_by_side`, where `suits_newton`. Every fold is solved on every table."""
        return solve_on_tables(self.X.reshape(len(tables), -1, self.X.shape[1]), folds, tests, budget)

    def _left_out_at_once(self, problem: Problem, solution: Solution, budget: Budget) -> Floats | None:
        from widemargin.solvers.squared_losses import left_out_by_features, left_out_by_kernel, losses_of_rows

        n, d = (X := self.points(problem)).shape
        size = 8.0 * _COPIES_TO_LEAVE_OUT * n * min(n, d)
        absent = problem.classes is not None and len(problem.present) < len(problem.classes)
        if not problem.is_quadratic or absent or size > cache_bytes("auto", size):
            return None
        X, tol = X.astype(np.float64), SCORE_ERROR_PER_GAP * budget.tol
        if d >= n:
            return left_out_by_kernel(dense(X @ X.T), problem) if problem.is_least_squares else None
        functions = zip(losses_of_rows(problem), self._scores(problem, solution, problem.rows).T, strict=True)
        return np.array([left_out_by_features(dense(X), problem.constant, *each, tol) for each in functions])

    def _refitted(
        self, problem: Problem, budget: Budget, rows: Indices, signs_only: bool, whole: Solution
    ) -> FoldScores:
        from widemargin.fitting.dual import DualFitter

        # Under a squared loss most rows are free, so pivoting takes about n³, and a fit about n d² a step.
        n, d = self.X.shape
        few = problem.is_quadratic and _STEPS_OF_A_FIT * len(rows) * d * d < n * n
        if few or not has_dual(problem) or problem.C == math.inf:
            return super()._refitted(problem, budget, rows, signs_only, whole)
        options: Any = {"may_shift": problem.balanced, "n_jobs": self.n_jobs}
        with DualFitter(self.X, dual_kernel(problem, (n, d)), budget.tol, **options) as fitter:
            start = dual_start(problem, whole)
            return fitter.left_out(dual_problem(problem), dual_budget(budget, n), rows, signs_only, start)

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
