"""The likelihoods and their gradients, beside closed forms and differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from widemargin.auto.machines.kernel_family import KernelFamily
from widemargin.auto.machines.likelihoods import Normal, Probit

ROWS = np.arange(40)


@pytest.fixture
def drawn():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(len(ROWS), 6))
    X -= X.mean(axis=0)
    family = KernelFamily(
        X.var(axis=0), np.array([0, 0, 0, 1, 1, 2]), np.array([0, 1, 1, 0, 1, 0], bool), 1.0
    )
    family.parameters += 0.2 * rng.normal(size=len(family.parameters))
    return family, X, np.sin(X[:, 0]) + X[:, 3] + 0.3 * rng.normal(size=len(X))


def differences(function, values, step=1e-5):
    def moved(k, change):
        values[k] += change
        found = function()
        values[k] -= change
        return found

    return np.array([(moved(k, step) - moved(k, -step)) / (2 * step) for k in range(len(values))])


def test_a_batch_s_matrix_is_that_of_the_kernel_that_is_handed_on(drawn):
    family, X, _ = drawn
    assert_allclose(family.on(X.astype(np.float32)).values, family.kernel()(X), atol=1e-4)


def test_the_gradient_is_that_of_the_normal_density(drawn):
    family, X, y = drawn
    likelihood, matrix = Normal(y), family.on(X.astype(np.float32))
    by_matrix, by_noise, _ = likelihood.derivatives(ROWS, matrix.values)

    def loss(noise=likelihood.noise):
        covariance = family.kernel()(X) + 1 + noise * np.eye(len(X))
        return -stats.multivariate_normal(cov=covariance).logpdf(stats.zscore(y))

    assert_allclose(family.gradient(matrix, by_matrix), differences(loss, family.parameters), atol=2e-3)
    change = 1e-5 * np.exp(likelihood.log_noise)
    assert by_noise == pytest.approx((loss(likelihood.noise + change) - loss()) / 1e-5, rel=1e-3)


def test_expectation_propagation_nears_the_exact_probability_of_the_labels():
    """Three labels' probability is that of an orthant, which has a closed form."""
    labels, rows = np.array([1, 0, 1]), np.arange(3)
    K, signs = np.array([[2, 0.5, 1.2], [0.5, 3, -0.4], [1.2, -0.4, 1]]), 2 * labels - 1
    upper = np.triu_indices(3, 1)

    def loss():
        covariance = np.outer(signs, signs) * ((K + K.T) / 2 + 4) + np.eye(3)
        correlations = covariance / np.sqrt(np.outer(*[covariance.diagonal()] * 2))
        return -np.log(1 / 8 + np.arcsin(correlations[upper]).sum() / (4 * np.pi))

    likelihood = Probit(labels)
    for _ in range(10):
        by_matrix, _, state = likelihood.derivatives(rows, K.astype(np.float32))
        likelihood.remember(rows, state)
    assert_allclose(by_matrix.ravel(), differences(loss, K.reshape(-1)), atol=7e-3)


def test_the_reserve_is_a_laplacian_whose_width_suits_the_rows(drawn):
    family, X, _ = drawn
    assert np.mean(np.log(family.reserve()(X)) ** 2) == pytest.approx(2, rel=0.01)
