import numpy as np
import oracles
import pytest
from linear_problems import with_ones
from numpy.testing import assert_allclose
from sklearn import svm

from widemargin import LinearSVR

SQUARED = "squared_epsilon_insensitive"


def line(n=80, d=5):
    random = np.random.default_rng(0)
    X = random.normal(size=(n, d))
    return X, X @ random.normal(size=d) + 3 + random.standard_t(3, n)


@pytest.mark.parametrize(("loss", "dual"), [("epsilon_insensitive", True), (SQUARED, True), (SQUARED, False)])
@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize(("epsilon", "C"), [(0.0, 1.0), (0.5, 200.0)])
def test_reaches_the_optimum(loss, dual, free, epsilon, C):
    X, y = line()
    model = LinearSVR(epsilon=epsilon, C=C, loss=loss, dual=dual, tol=1e-8, penalize_intercept=not free).fit(
        X, y
    )
    optimum = oracles.regression_optimum(X if free else with_ones(X), y, C, epsilon, loss == SQUARED, free)
    slacks = np.maximum(np.abs(y - model.predict(X)) - epsilon, 0) ** (1 + (loss == SQUARED))
    objective = (model.coef_ @ model.coef_ + (not free) * model.intercept_[0] ** 2) / 2 + C * slacks.sum()
    assert objective == pytest.approx(optimum, rel=1e-6)
    assert model.certificate_.primal[0] == pytest.approx(objective)
    assert model.certificate_.dual[0] <= optimum * (1 + 1e-8)


@pytest.mark.parametrize("options", [{"epsilon": 0.2}, {"loss": SQUARED}, {"fit_intercept": False}])
def test_the_same_arguments_give_scikit_learns_model(options):
    X, y = line()
    weights = 1.0 + (X[:, 0] > 0)
    ours = LinearSVR(tol=1e-9, **options).fit(X, y, weights)
    theirs = svm.LinearSVR(tol=1e-9, max_iter=1_000_000, random_state=0, **options).fit(X, y, weights)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-5, strict=True)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-5, strict=True)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_the_targets_units_do_not_matter(scale):
    X, y = line()
    expected = LinearSVR().fit(X, y).coef_
    assert_allclose(LinearSVR(C=scale).fit(X, scale * y).coef_ / scale, expected, atol=1e-3)


def test_targets_inside_the_tube_need_no_weights():
    X, y = line()
    model = LinearSVR(epsilon=100).fit(X, y)
    assert not model.coef_.any()
    assert model.certificate_.converged.all()


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("value", [0.0, 5.0])
def test_a_constant_target_converges(free, value):
    X, _ = line()
    model = LinearSVR(penalize_intercept=not free).fit(X, np.full(len(X), value))
    assert_allclose(model.predict(X), value, atol=1e-3)


@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared_epsilon_insensitive"])
@pytest.mark.parametrize(("level", "epsilon"), [(5.0, 0.0), (-1e6 / 3, 0.0), (0.7, 0.1)])
def test_targets_that_a_free_intercept_fits_alone_give_weights_of_zero(level, epsilon, loss):
    X, _ = line()
    y = level + epsilon * np.linspace(-0.9, 0.9, len(X))
    model = LinearSVR(penalize_intercept=False, epsilon=epsilon, loss=loss).fit(X, y)
    assert not model.coef_.any()
    assert model.intercept_[0] == pytest.approx(level, rel=1e-14)
    assert model.certificate_.primal[0] == 0
