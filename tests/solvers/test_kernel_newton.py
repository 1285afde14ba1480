"""Newton's method on kernel values reaches the optimum by each of its preconditioners."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.metrics.pairwise import laplacian_kernel

from widemargin.fitting.smooth import SmoothFitter
from widemargin.kernels import Laplacian, Polynomial
from widemargin.problems.budget import Budget, Outcome
from widemargin.problems.problem import Problem
from widemargin.solvers.primal import kernel_preconditioner
from widemargin.solvers.primal.kernel_preconditioner import KernelPreconditioner

ROWS, GAMMA = 1300, 0.3
# Minus the derivative of each loss at C = 1, from the signs and the scores.
PULLS = {
    "least_squares": lambda y, f: 2 * (y - f),
    "squared_hinge": lambda y, f: 2 * y * np.maximum(1 - y * f, 0),
    "logistic": lambda y, f: y * expit(-y * f),
}
RNG = np.random.default_rng(0)
X = RNG.normal(size=(ROWS, 4))
LABELS = (X[:, 0] * X[:, 1] + 0.2 * RNG.normal(size=ROWS) > 0).astype(int)
WEIGHTS = RNG.uniform(0.5, 2, ROWS)
K = laplacian_kernel(X, gamma=GAMMA)


@pytest.fixture
def ranks(monkeypatch):
    """Those that a fit uses, in order. Cholesky's factor has an infinite one."""
    used, use = [], KernelPreconditioner._use
    monkeypatch.setattr(KernelPreconditioner, "_use", lambda self, rank: used.append(rank) or use(self, rank))
    return used


def solve(loss, C, constant=None, n_jobs=None, points=X, kernel=None):
    problem = Problem(loss, LABELS, WEIGHTS, C, constant=constant, classes=np.arange(2))
    return SmoothFitter(points, kernel or Laplacian(GAMMA), 200, n_jobs).solve(problem, Budget(1e-7, 200))


def assert_optimal(solution, loss, C, constant=None):
    beta = solution.weights[0]
    pulls = C * WEIGHTS * PULLS[loss](2 * LABELS - 1, K @ beta + solution.intercepts[0])
    assert np.linalg.norm(pulls - beta) <= 1.1e-7 * np.linalg.norm(beta)
    assert_allclose(beta.sum() if constant is None else solution.intercepts[0], 0, atol=1e-7)
    assert solution.outcome[0] == Outcome.CONVERGED


@pytest.mark.parametrize("constant", [None, 0.0])
@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("loss", PULLS)
def test_each_preconditioner_reaches_the_optimum(monkeypatch, ranks, loss, exact, constant):
    monkeypatch.setattr(KernelPreconditioner, "_choices", lambda self: [math.inf if exact else 200])
    assert_optimal(solve(loss, 10, constant), loss, 10, constant)
    assert ranks == [math.inf if exact else 200]


@pytest.mark.parametrize("may_factorise", [False, True])
def test_a_slow_fit_moves_to_a_better_preconditioner(monkeypatch, ranks, may_factorise):
    monkeypatch.setattr(kernel_preconditioner, "_MOST_GUESSED_PRODUCTS", 0)
    if not may_factorise:
        monkeypatch.setattr(kernel_preconditioner, "_MOST_CHOLESKY_ERROR", 0)
    assert_optimal(solve("least_squares", 300), "least_squares", 300)
    assert ranks[-1] > ranks[0]
    assert math.isinf(ranks[-1]) == may_factorise


@pytest.mark.parametrize("C", [0.1, 1000])
def test_the_threads_do_not_change_the_model(ranks, C):
    assert_array_equal(*(solve("least_squares", C, n_jobs=n_jobs).weights for n_jobs in (1, 2)))
    assert math.isinf(ranks[-1]) == (C > 1)


def test_a_kernel_of_low_rank_is_not_factorised_whole(ranks):
    solution = solve("least_squares", 1000, kernel=Polynomial(2, 1.0, 1.0))
    assert solution.outcome[0] == Outcome.CONVERGED
    assert ranks == [150]


def test_least_squares_on_a_given_matrix_takes_one_step():
    solution = solve("least_squares", 0.1, points=np.asfortranarray(K), kernel="precomputed")
    assert_optimal(solution, "least_squares", 0.1)
    assert solution.steps[0] == 1


def test_a_given_matrix_that_is_not_positive_is_solved_without_cholesky(ranks):
    rows = np.arange(100)
    indefinite = np.eye(100) + 3 * np.eye(100)[::-1]
    problem = Problem("least_squares", LABELS[rows], np.ones(100), constant=0.0, classes=np.arange(2))
    solution = SmoothFitter(indefinite, "precomputed", 200, None).solve(problem, Budget(1e-9, 200))
    assert ranks == [math.inf, 100]
    assert_allclose(solution.weights[0], np.linalg.solve(indefinite + np.eye(100) / 2, 2 * LABELS[rows] - 1))
