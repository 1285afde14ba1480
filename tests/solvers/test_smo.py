"""The plain SMO against a general solver, and the native one against the plain one."""

import numpy as np
import pytest
from engine_cases import blobs
from numpy.testing import assert_allclose
from plain_smo import smo
from scipy import optimize

from widemargin.engines import make_engine
from widemargin.engines.base import WorkingSets
from widemargin.engines.qps import Blocks, QPBatch, Segments
from widemargin.kernels import Gaussian

KERNEL = Gaussian(0.3)


def classifier(n, C):
    X, labels = blobs(n)
    y = 2.0 * labels - 1
    # Unequal margins leave no ties, which two implementations may break differently.
    return X, y * np.random.default_rng(n).uniform(0.9, 1.1, n), np.minimum(C * y, 0), np.maximum(C * y, 0)


def native_smo(engine, p, lower, upper, tol):
    everyone, first = np.arange(len(p)), np.array([0])
    qps = QPBatch(Segments.of(Blocks.single(everyone), first[None]), p, lower, upper, sums=1)
    sets = WorkingSets(first, np.array([0, len(p)]), everyone)
    state = engine.open(qps, np.zeros(len(p)), -p)
    beta, steps = state.solve(sets, np.array([tol]), np.array([10**6]), 100.0)
    return beta, steps[0]


@pytest.mark.parametrize("C", [0.1, 10])
def test_it_finds_a_general_solvers_optimum(C):
    X, p, lower, upper = classifier(30, C)
    K = KERNEL(X)
    expected = optimize.minimize(
        lambda beta: (beta @ K @ beta / 2 - p @ beta, K @ beta - p),
        np.zeros(len(p)),
        jac=True,
        method="SLSQP",
        bounds=np.c_[lower, upper],
        constraints={"type": "eq", "fun": np.sum},
        options={"ftol": 1e-14, "maxiter": 1000},
    )
    assert_allclose(smo(K, p, lower, upper, np.zeros(len(p)), 1e-9)[0], expected.x, atol=1e-5)


@pytest.mark.parametrize("C", [0.1, 10])
@pytest.mark.parametrize("n", [7, 60, 300])
@pytest.mark.parametrize("precomputed", [False, True])
def test_the_native_solver_finds_the_same_coefficients_in_about_as_many_steps(level, n, C, precomputed):
    X, p, lower, upper = classifier(n, C)
    engine = make_engine(KERNEL(X), "precomputed") if precomputed else make_engine(X, KERNEL)
    expected, plain_steps = smo(KERNEL(X), p, lower, upper, np.zeros(n), 1e-8)
    beta, steps = native_smo(engine, p, lower, upper, 1e-8)
    assert_allclose(beta, expected, atol=1e-6)
    assert steps <= 1.5 * plain_steps + 10


def test_a_thin_margin_of_low_rank_takes_far_fewer_steps_than_plain_smo(level):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(800, 20))
    y, K = np.sign(X @ rng.normal(size=20)), X @ X.T
    lower, upper = np.minimum(y, 0), np.maximum(y, 0)
    expected, plain_steps = smo(K, y, lower, upper, np.zeros(len(y)), 1e-6)
    beta, steps = native_smo(make_engine(K, "precomputed"), y, lower, upper, 1e-6)
    assert_allclose(beta @ X, expected @ X, atol=1e-4)
    assert steps < plain_steps / 2
