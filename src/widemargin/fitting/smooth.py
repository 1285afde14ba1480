"""Fits a smooth loss with a kernel, by Newton's method."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Matrix
from widemargin.engines import FEWEST_FOR_FLOAT32, make_engine
from widemargin.engines.array.values import count, take
from widemargin.engines.kernel_matrix import KernelMatrix
from widemargin.fitting.fitter import Fitter, for_every_class, model_for
from widemargin.kernels import Kernel
from widemargin.models.expansion import KernelFunctions
from widemargin.models.model import Model
from widemargin.native.resources import MEGABYTE, cache_bytes, require_memory
from widemargin.problems.budget import Budget
from widemargin.problems.labelled_losses import own_classes
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Solution
from widemargin.solvers.primal.kernel_iterate import solve_with_kernel
from widemargin.solvers.squared_losses import left_out_by_kernel

# The share of cache_size that an engine gets, which is where a kernel function's matrix is kept.
_ENGINE_SHARE = 0.25
# A formula's engines only pack points in theirs, which takes this share. The solver has the rest.
_PACKING_SHARE = 0.1
# A kernel's function of the dot product costs about this many multiply-adds.
_FUNCTION_COST = 30
# Beyond this, sums of products of kernel values overflow.
_LARGEST_KERNEL_VALUE = 1e140
# The accuracy asked of the products that only find a direction.
_ROUGH_TOL = 1e-3
# About how many copies of its coefficients Newton's method holds, most of them as directions.
_COPIES_OF_COEFFICIENTS = 40


class SmoothFitter(Fitter):
    """A solution's weights have a column for each row that takes part."""

    def __init__(self, X: Matrix, kernel: Any, cache_size: float | str, n_jobs: int | None) -> None:
        super().__init__(X)
        self.kernel, self.cache_size, self.n_jobs = kernel, cache_size, n_jobs

    def solve(self, problem: Problem, budget: Budget, start: Solution | None = None) -> Solution:
        K = self.matrix(self.points(problem), len(own_classes(problem)), _COPIES_OF_COEFFICIENTS, _ROUGH_TOL)
        if problem.classes is not None or not problem.intercept:
            return for_every_class(problem, solve_with_kernel(K, problem, budget))
        # A free intercept takes up any offset of the targets, which would otherwise cost digits.
        offset = np.median(problem.y[problem.rows])
        solution = solve_with_kernel(K, replace(problem, y=problem.y - offset), budget)
        return replace(solution, intercepts=solution.intercepts + offset)

    def model(self, problem: Problem, solution: Solution) -> Model:
        kept = np.flatnonzero(solution.weights.any(axis=0))
        support = problem.rows[kept]
        vectors = np.empty((0, 0)) if isinstance(self.kernel, str) else take(self.X, support)
        functions = KernelFunctions(self.kernel, vectors, support, solution.weights[:, kept])
        return model_for(problem, functions, solution.intercepts)

    def _left_out_at_once(self, problem: Problem, solution: Solution, budget: Budget) -> Floats | None:
        n, memory = len(problem.rows), cache_bytes(self.cache_size, 16.0 * len(problem.rows) ** 2)
        # The matrix is copied once, from the engine's rows to LAPACK's.
        if not problem.is_least_squares or 16.0 * n * n > memory:
            return None
        options: Any = {"cache_size": _PACKING_SHARE * memory / MEGABYTE, "n_jobs": self.n_jobs}
        K = make_engine(self.points(problem), self.kernel, **options).gram(np.arange(n))
        return left_out_by_kernel(K, problem)

    def points(self, problem: Problem) -> Matrix:
        X = super().points(problem)
        return X[:, problem.rows] if isinstance(self.kernel, str) and X is not self.X else X

    def matrix(self, X: Matrix, outputs: int, copies: int, rough_tol: float = 0.0) -> KernelMatrix:
        """Refuses a fit whose ``copies`` of the coefficients for ``outputs`` classes cannot be held."""
        size = 8.0 * copies * outputs * count(X)
        require_memory(
            size, f"Fitting {outputs:,} classes on {count(X):,} rows", "Use fewer classes or rows."
        )
        memory = cache_bytes(self.cache_size, most_useful=64.0 * count(X) ** 2)
        make = partial(
            make_engine, X, self.kernel, cache_size=_ENGINE_SHARE * memory / MEGABYTE, n_jobs=self.n_jobs
        )
        engine, formula = make(), isinstance(self.kernel, Kernel)
        engine.check_function()
        has_rough = formula and rough_tol and count(X) >= FEWEST_FOR_FLOAT32
        make_rough = partial(make, tol=rough_tol) if has_rough else None
        positive = not formula or self.kernel._positive
        cost = _FUNCTION_COST + (X.size / X.shape[0] if formula else 0)
        left = (1 - (_PACKING_SHARE if formula else _ENGINE_SHARE)) * memory
        K = KernelMatrix(engine, left, positive, cost, make_rough)
        if not K.diagonal.max() < _LARGEST_KERNEL_VALUE:
            raise ValueError(
                f"The kernel's values reach {K.diagonal.max():.3g}, which overflows in training. Scale "
                "the features, for example with StandardScaler, or lower gamma or the degree."
            )
        return K
