"""Smooth losses on many narrow tables. Each fit is a bare native call of Newton's method."""

from collections.abc import Sequence

import numpy as np

from widemargin._arrays import Flags, Floats, Indices, Matrix
from widemargin.engines.design import Design
from widemargin.problems.budget import Budget
from widemargin.problems.labelled_losses import losses_of
from widemargin.problems.problem import Problem
from widemargin.solvers.primal.coordinate_descent import VIOLATION_SHARE, native_newton_for
from widemargin.solvers.primal.objective import Objective

# With more columns, Newton's steps cost more than the dual loop's, or than the Python of a plain fit.
_MOST_COLUMNS = 64
# A fit that needs more steps has met rounding, and is left for the whole solver.
_MOST_STEPS = 50


def suits_newton(X: Matrix, problem: Problem) -> bool:
    return problem.is_quadratic and isinstance(X, np.ndarray) and X.shape[1] <= _MOST_COLUMNS


def solve_on_tables(
    tables: Floats, folds: Sequence[Problem], tests: Sequence[Indices], budget: Budget
) -> tuple[Floats, Flags]:
    """As `LinearFitter.side_by_side`. ``tables`` is of shape (tables, rows, columns)."""
    free, tolerance = folds[0].constant is None, VIOLATION_SHARE * budget.tol
    constant, losses = 1.0 if free else folds[0].constant or 0.0, [list(losses_of(fold)) for fold in folds]
    tables = tables - tables[:, :1].astype(np.float64) * free  # An offset would only cost digits.
    weights = np.zeros((len(folds), len(tables), len(losses[0]), tables.shape[2] + 1))
    converged, coefficients = np.ones((len(tables), len(folds)), dtype=bool), np.zeros(tables.shape[1])
    for table, rows in enumerate(tables):
        design = Design(rows, constant)
        for fold, own in enumerate(losses):
            weights[fold, table] = weights[fold - 1, table]  # Each fold starts from the last.
            for loss, w in zip(own, weights[fold, table], strict=True):
                newton = native_newton_for(Objective(design, loss, free))
                assert newton
                converged[table, fold] &= newton(coefficients, w, tolerance, _MOST_STEPS, 0)[1] <= tolerance
    scores = [
        np.einsum("tfc,trc->ftr", w[..., :-1], tables[:, test]) + constant * w[..., -1].T[..., None]
        for w, test in zip(weights, tests, strict=True)
    ]
    return np.concatenate(scores, axis=2).reshape(len(losses[0]), -1), converged
