"""Ridge regression, with and without a kernel."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge

from widemargin import LeastSquaresRegressor
from widemargin.kernels import Gaussian


def draw(n):
    rng = np.random.default_rng(n)
    X = rng.normal(size=(n, 4))
    return X, np.sin(X[:, 0]) + X[:, 1] + 0.2 * rng.normal(size=n), rng.integers(0, 3, n)


def test_the_linear_model_is_scikit_learn_s_ridge():
    X, y, weights = draw(200)
    model, peer = LeastSquaresRegressor(C=0.1).fit(X, y, weights), Ridge(alpha=5).fit(X, y, weights)
    assert_allclose(model.predict(X), peer.predict(X), atol=1e-3)


@pytest.mark.parametrize("n", [60, 1500])
@pytest.mark.slow
def test_without_an_intercept_it_is_kernel_ridge(n):
    X, y, weights = draw(n)
    model = LeastSquaresRegressor(C=5, kernel="rbf", gamma=0.3, fit_intercept=False).fit(X, y, weights)
    peer = KernelRidge(alpha=0.1, kernel="rbf", gamma=0.3).fit(X, y, weights)
    assert model.certificate_.converged.all()
    assert_allclose(model.predict(X), peer.predict(X), atol=1e-3)


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e7, 1), (3e-9, 1e-9), (5, 0)])
def test_the_free_intercept_solves_the_bordered_system_at_any_offset(offset, unit):
    X, y, _ = draw(300)
    K, ones = Gaussian(0.3)(X), np.ones((300, 1))
    *beta, b = np.linalg.solve(np.block([[K + 0.1 * np.eye(300), ones], [ones.T, 0]]), np.r_[y, 0])
    model = LeastSquaresRegressor(C=5, kernel="rbf", gamma=0.3).fit(X, offset + unit * y)
    assert_allclose(model.predict(X) - offset, unit * (K @ beta + b), atol=1e-3 * unit + 1e-14)
