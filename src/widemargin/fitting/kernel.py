"""What the fitters of kernel SVMs share: an engine with its cache, and the layout of a model."""

import time
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices, Matrix, sparse
from widemargin.engines import FEWEST_FOR_FLOAT32, make_engine
from widemargin.engines.array.values import count, take
from widemargin.fitting.fitter import Fitter, model_for
from widemargin.models.expansion import KernelFunctions, linear_weights
from widemargin.models.model import Model
from widemargin.models.pairs import class_pairs, pair_index, table_rows
from widemargin.problems.budget import Budget
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Solution

# A table of coefficients with more entries than this is kept sparse, if over half of them are zero.
_LARGEST_ALWAYS_DENSE = 1 << 15
# The held-out rows of this many classes say enough about the pairs of any others.
_MOST_CLASSES_SCORED = 100


class KernelFitter(Fitter):
    """``tol`` is the accuracy wanted of scores, and ``options`` are `make_engine`'s."""

    def __init__(self, X: Matrix, kernel: Any, tol: float, **options: Any) -> None:
        super().__init__(X)
        self.kernel, self._cache_size = kernel, options.get("cache_size", "auto")
        self.engine = make_engine(X, kernel, tol=tol * (count(X) >= FEWEST_FOR_FLOAT32), **options)
        self.engine.check_function()

    def set_kernel(self, kernel: Any) -> None:
        """The same formula with another gamma."""
        if kernel != self.kernel:
            self.kernel = kernel
            self.engine.set_kernel(kernel)

    def model(self, problem: Problem, solution: Solution) -> Model:
        """In LIBSVM's layout: the support vectors are grouped by class."""
        (functions, points, values), intercepts = solution.weights, solution.intercepts
        used, places = np.zeros(self.engine.n_points, bool), np.empty(self.engine.n_points, np.int64)
        used[points] = True
        support = used.nonzero()[0]
        counts, rows, height = np.array([len(support)]), functions, len(intercepts)
        if problem.classes is not None:
            support = support[problem.y[support].argsort(kind="stable")]
            counts = np.bincount(problem.y[support], minlength=len(problem.classes))
        if in_pairs := len(counts) > 2 and problem.scheme == "ovo":
            rows = table_rows(problem.y[points], *class_pairs(len(counts))[functions].T)
            height = len(counts) - 1
        places[support] = np.arange(len(support))
        columns = places[points]
        vectors = np.empty((0, 0)) if isinstance(self.kernel, str) else take(self.X, support)
        if self.engine.origin is not None and is_finite(solution):
            # The solver saw points relative to that origin, and the intercepts must be for the data's own.
            beta = _table(values, functions, columns, (len(intercepts), len(support)))
            intercepts = intercepts - linear_weights(beta, vectors) @ self.engine.origin
        table = _table(values, rows, columns, (height, len(support)))
        return model_for(
            problem, KernelFunctions(self.kernel, vectors, support, table, counts, in_pairs), intercepts + 0.0
        )

    def score_table(self, problem: Problem, solution: Solution, rows: Indices, budget: Budget) -> Floats:
        """A pair scores only its own classes' rows, as far as the time allows."""
        if problem.scheme != "ovo" or (k := len(problem.classes)) == 2:
            return self._engine_scores(solution, rows, exact=True)
        points, coefficients = solution.weights.matrix(len(solution.intercepts))
        table, cutoff = np.full((k - 1, len(rows)), np.nan), budget.cutoff()
        # A stopped fit has solved the first classes' pairs, so those are not typical.
        for own in np.random.default_rng(0).permutation(np.unique(problem.y[rows]))[:_MOST_CLASSES_SCORED]:
            places, pairs = problem.y[rows] == own, pair_index(own, np.delete(np.arange(k), own), k)
            table[:, places] = solution.intercepts[pairs, None]
            if len(used := np.unique((part := coefficients[pairs]).indices)):
                table[:, places] += self.engine.product(points[used], part[:, used], rows[places])
            if time.perf_counter() > cutoff:
                break
        return table

    def _engine_scores(self, solution: Solution, rows: Indices, exact: bool = False) -> Floats:
        """A row for each function. No model is laid out. ``exact`` asks for float64 kernel values."""
        scores = np.tile(solution.intercepts[:, None], len(rows))
        if len(solution.weights.points) and len(rows):
            points, table = solution.weights.matrix(len(scores))
            scores += self.engine.product(points, table, rows, exact)
        return scores

    def _forget(self) -> None:
        self.engine.forget()

    def __exit__(self, *error: object) -> None:
        self.engine.close()


def is_finite(solution: Solution) -> bool:
    values = np.concatenate([solution.weights.values, solution.intercepts, solution.norm])
    return bool(np.isfinite(values).all())


def _table(values: Floats, rows: Indices, columns: Indices, shape: tuple[int, int]) -> Matrix:
    if shape[0] * shape[1] > max(_LARGEST_ALWAYS_DENSE, 2 * len(values)):
        index = np.int32 if len(values) < 2**31 else np.int64
        return sparse.csr_array((values, (rows.astype(index), columns.astype(index))), shape=shape)
    table = np.zeros(shape)
    table[rows, columns] = values
    return table
