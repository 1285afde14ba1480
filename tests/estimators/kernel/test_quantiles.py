"""`QuantileSVR`, against a QP solver and against the meaning of a quantile."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import features, minimise
from scipy import sparse, stats
from sklearn.metrics import d2_pinball_score
from sklearn.utils.estimator_checks import check_estimator

from widemargin import SVR, QuantileSVR


def noisy(n_rows, width=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 2, (n_rows, width))
    return X, np.sin(3 * X[:, 0]) + (0.1 + X[:, 1] / 2) * rng.normal(size=n_rows)


def objectives(model, X, y, costs):
    """The primal and the dual, from the public attributes."""
    beta, scores, q = model.dual_coef_[0], model.predict(X), model.quantile
    half_norm = beta @ (scores[model.support_] - model.intercept_) / 2
    loss = np.maximum(q * (y - scores), (q - 1) * (y - scores))
    return half_norm + (costs * loss).sum(), beta @ y[model.support_] - half_norm


@pytest.mark.parametrize("quantile", [0.02, 0.5, 0.8])
@pytest.mark.parametrize("kernel", ["linear", "rbf", "laplacian", "poly"])
def test_the_fit_is_the_optimum_of_a_qp_solver(kernel, quantile):
    (X, y), weights = noisy(60), np.arange(60) % 4 / 2
    model = QuantileSVR(kernel=kernel, gamma=0.7, quantile=quantile, C=5, tol=1e-7).fit(X, y, weights)
    design, slack = np.c_[features(model.kernel_(X)), np.ones(60)], -np.eye(60)
    curvature = np.r_[np.ones(design.shape[1] - 1), np.zeros(61)]
    A = np.block([[-quantile * design, slack], [(1 - quantile) * design, slack]])
    costs = np.r_[np.zeros(design.shape[1]), 5 * weights]
    optimum, _ = minimise(sparse.diags(curvature), costs, A, np.r_[-quantile * y, (1 - quantile) * y])
    assert_allclose(objectives(model, X, y, 5 * weights), optimum, rtol=1e-5)
    assert_allclose([*model.certificate_.primal, *model.certificate_.dual], optimum, rtol=1e-5)


@pytest.mark.parametrize(("quantile", "width"), [(0.1, 2), (0.9, 30)])
def test_a_large_fit_has_the_certificate_that_it_claims(quantile, width):
    X, y = noisy(4000, width)
    model = QuantileSVR(quantile=quantile, C=3).fit(X, y)
    primal, dual = objectives(model, X, y, 3)
    assert_allclose([primal, dual], [*model.certificate_.primal, *model.certificate_.dual], rtol=1e-4)
    assert primal - dual < 5e-3 * primal
    assert 3 * (quantile - 1) - 1e-9 <= model.dual_coef_.min() < model.dual_coef_.max() <= 3 * quantile + 1e-9
    below = y - model.predict(X)
    assert np.mean(below < -2e-3) <= quantile <= np.mean(below < 2e-3)


def test_it_follows_the_true_quantile_where_the_noise_grows():
    (X, y), (new, answers) = noisy(3000), noisy(2000, seed=1)
    model = QuantileSVR(quantile=0.9, C=10).fit(X, y)
    truth = np.sin(3 * new[:, 0]) + (0.1 + new[:, 1] / 2) * stats.norm.ppf(0.9)
    assert np.abs(model.predict(new) - truth).mean() < 0.1
    assert model.score(new, answers) == d2_pinball_score(answers, model.predict(new), alpha=0.9)


def test_the_median_is_a_tube_of_no_width():
    X, y = noisy(100)
    median, tube = QuantileSVR(C=2, tol=1e-8).fit(X, y), SVR(epsilon=0, tol=1e-8).fit(X, y)
    assert_allclose(median.predict(X), tube.predict(X), atol=1e-6)


def test_wild_targets_change_only_the_objective():
    X, y = noisy(200)
    far, wild = (np.r_[size, -size / 3, y[2:]] for size in (15, 1e12))
    tame, model = (QuantileSVR(quantile=0.8, tol=1e-6).fit(X, targets) for targets in (far, wild))
    assert_allclose(model.predict(X), tame.predict(X), atol=1e-4)
    assert_allclose(model.certificate_.primal, objectives(model, X, wild, 1)[0], rtol=1e-12)


@pytest.mark.parametrize("quantile", [0, 1, 90, "median"])
def test_a_quantile_lies_between_zero_and_one(quantile):
    with pytest.raises(ValueError, match=r"'quantile' parameter .* range \(0.0, 1.0\)"):
        QuantileSVR(quantile=quantile).fit(*noisy(10))


@pytest.mark.slow
def test_it_passes_the_checks_of_scikit_learn():
    check_estimator(QuantileSVR(C=10, tol=1e-10), on_skip=None)
