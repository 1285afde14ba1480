import tracemalloc

import numpy as np
import oracles
import pytest
from linear_problems import blobs
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris, load_wine
from sklearn.linear_model import LogisticRegression, RidgeClassifier

from widemargin import SGDSVC, LeastSquaresClassifier, LeastSquaresRegressor, LogisticClassifier, Perceptron
from widemargin.engines.cpu.engine import NativeEngine
from widemargin.engines.kernel_matrix import KernelMatrix
from widemargin.kernels import Gaussian, Linear, Polynomial, Sigmoid

each_learner = pytest.mark.parametrize("learner", [LogisticClassifier, LeastSquaresClassifier])


def cases(test):
    for name, values in [("classes", [2, 4]), ("intercept", [True, False]), ("C", [0.1, 100.0])]:
        test = pytest.mark.parametrize(name, values)(test)
    return test


@cases
def test_logistic_equals_scikit_learns(classes, intercept, C):
    X, y = blobs(classes=classes)
    weights = 1.0 + (X[:, 0] > 0)
    ours = LogisticClassifier(C, fit_intercept=intercept, tol=1e-9).fit(X, y, weights)
    theirs = LogisticRegression(C=C, fit_intercept=intercept, solver="newton-cholesky", tol=1e-12).fit(
        X, y, weights
    )
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-6, strict=True)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-7)
    chances = theirs.predict_proba(X)[y[:, None] == theirs.classes_]
    optimum = np.sum(theirs.coef_**2) / 2 - C * weights @ np.log(chances)
    assert_allclose([ours.certificate_.dual[0], ours.certificate_.primal[0]], optimum, rtol=1e-8)


@cases
def test_least_squares_equals_ridge_regression(classes, intercept, C):
    X, y = blobs(classes=classes)
    weights = 1.0 + (X[:, 0] > 0)
    ours = LeastSquaresClassifier(C, fit_intercept=intercept, tol=1e-9).fit(X, y, weights)
    theirs = RidgeClassifier(alpha=1 / (2 * C), fit_intercept=intercept).fit(X, y, weights)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-8)


@cases
@each_learner
@pytest.mark.parametrize("cache_size", ["auto", 0.1])
def test_a_kernel_equals_its_features(learner, classes, intercept, C, cache_size):
    X, y = blobs(90, classes=classes)
    kernel, options = Gaussian(0.1), {"C": C, "fit_intercept": intercept, "tol": 1e-8}
    features = oracles.features(kernel(X))
    expected = learner(**options).fit(features, y)
    model = learner(kernel=kernel, cache_size=cache_size, **options).fit(X, y)
    assert_allclose(model.certificate_.primal, expected.certificate_.primal, rtol=1e-7)
    assert_allclose(model.decision_function(X), expected.decision_function(features), atol=1e-4)


@pytest.mark.parametrize("kernel", [Polynomial(2, 0.5, 1), Gaussian(0.5) + Linear(), Sigmoid(0.1, -0.3)])
def test_kernel_least_squares_solves_its_linear_system(kernel):
    X, y = blobs()
    model = LeastSquaresClassifier(2.0, kernel=kernel, tol=1e-9).fit(X, y)
    ones = np.ones((len(y), 1))
    system = np.block([[kernel(X) + np.eye(len(y)) / 4, ones], [ones.T, 0]])
    assert_allclose(
        np.r_[model.dual_coef_[0], model.intercept_], np.linalg.solve(system, np.r_[y, 0]), atol=1e-6
    )
    assert np.isfinite(model.certificate_.dual[0]) == (not isinstance(kernel, Sigmoid))


@each_learner
def test_names_objects_functions_and_matrices_give_one_model(learner):
    X, y = blobs(classes=3)
    kernel, weights = Gaussian(0.3), np.arange(len(y)) % 4
    expected = learner(kernel="rbf", gamma=0.3, tol=1e-8).fit(X, y, weights)
    assert_array_equal(X[expected.support_], expected.support_vectors_)
    for given, points in [(kernel, X), (lambda U, V: kernel(U, V), X), ("precomputed", kernel(X))]:
        model = learner(kernel=given, tol=1e-8).fit(points, y, weights)
        assert_allclose(model.decision_function(points[:9]), expected.decision_function(X[:9]), atol=1e-6)


@each_learner
def test_a_kernel_fit_stays_inside_cache_size(learner):
    X, y = blobs(2000)
    model = learner(kernel="rbf", cache_size=4)
    model.fit(X[:50], y[:50])  # so that imports are not counted
    tracemalloc.start()
    try:
        model.fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * 2**20  # the whole matrix is 32 MB


@each_learner
def test_a_refit_with_another_kernel_leaves_nothing_stale(learner):
    model = learner().fit(*blobs())
    assert not hasattr(model.set_params(kernel="rbf").fit(*blobs()), "coef_")
    assert not hasattr(model.set_params(kernel="linear").fit(*blobs()), "dual_coef_")


def test_far_points_have_finite_log_probabilities():
    X, y = blobs(classes=3)
    model = LogisticClassifier().fit(X, y)
    assert np.isfinite(model.predict_log_proba(1e6 * X)).all()
    assert_allclose(model.predict_proba(1e6 * X).sum(axis=1), 1)


@pytest.mark.filterwarnings("ignore:The number of unique classes")
@pytest.mark.parametrize("learner", [LogisticClassifier, LeastSquaresClassifier, Perceptron, SGDSVC])
def test_classes_that_cannot_fit_in_memory_are_refused_with_a_kernel(learner, monkeypatch):
    monkeypatch.setattr("widemargin.native.resources.available_memory", lambda: 100 << 20)
    with pytest.raises(MemoryError, match="1,000 classes on 3,000 rows"):
        learner(kernel="rbf").fit(np.arange(3000.0)[:, None], np.arange(3000) % 1000)


@pytest.mark.parametrize(("load", "C"), [(load_wine, 1), (load_wine, 1000), (load_iris, 30)])
@pytest.mark.parametrize("intercept", [True, False])
def test_the_l1_softmax_meets_its_conditions_of_optimality_on_unscaled_data(load, C, intercept):
    X, y = load(return_X_y=True)
    model = LogisticClassifier(penalty="l1", C=C, fit_intercept=intercept).fit(X, y)
    pulls, used = C * (np.eye(3)[y] - model.predict_proba(X)).T @ X, model.coef_ != 0
    assert np.abs(pulls).max() < 1.001
    assert np.abs(pulls - np.sign(model.coef_))[used].max() < 0.001
    assert model.n_iter_ < 50


def checked_least_squares(C, tol):
    """A fit of noisy labels whose scores are those of a direct solve, and that solve's objective."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 8))
    y = np.sign(X[:, 0] * X[:, 1] + rng.normal(size=900))
    model = LeastSquaresClassifier(C=C, kernel="rbf", tol=tol).fit(X, y)
    K, ones = model.kernel_(X), np.ones((900, 1))
    solution = np.linalg.solve(np.block([[K + np.eye(900) / (2 * C), ones], [ones.T, 0]]), np.r_[y, 0])
    scores = K @ solution[:-1] + solution[-1]
    assert_allclose(model.decision_function(X), scores, atol=max(10 * tol, 1e-5))
    return model, solution[:-1] @ K @ solution[:-1] / 2 + C * ((y - scores) ** 2).sum()


@pytest.mark.parametrize(("C", "tol", "is_rough"), [(1, 1e-4, True), (30, 1e-9, True), (1e4, 1e-6, False)])
def test_directions_in_float32_still_reach_the_solution_of_the_linear_system(monkeypatch, C, tol, is_rough):
    monkeypatch.setattr("widemargin.solvers.primal.kernel_preconditioner._MOST_CHOLESKY_ERROR", 0)
    precisions, product = set(), NativeEngine.gram_product
    monkeypatch.setattr(
        NativeEngine, "gram_product", lambda self, *rest: precisions.add(self.float32) or product(self, *rest)
    )
    model, _ = checked_least_squares(C, tol)
    assert model.certificate_.converged.all()
    assert (True in precisions) == is_rough


@pytest.fixture
def coarse(monkeypatch):
    """Lets a small fit keep its kernel values in 16 bits, and lists whether each product was of those."""
    monkeypatch.setattr("widemargin.solvers.primal.kernel_preconditioner._MOST_CHOLESKY_ERROR", 0)
    monkeypatch.setattr("widemargin.engines.kernel_matrix._FEWEST_BYTES_FOR_COARSE", 0)
    used, times = [], KernelMatrix.times

    def listed(K, *arguments, coarse=False, **options):
        used.append(coarse and K.coarse)
        return times(K, *arguments, coarse=coarse, **options)

    monkeypatch.setattr(KernelMatrix, "times", listed)
    return used


@pytest.mark.parametrize("float32", [True, False])
@pytest.mark.parametrize(("C", "tol", "is_coarse"), [(3, 1e-4, True), (30, 1e-9, True), (1e3, 1e-6, False)])
def test_coarse_values_still_reach_the_solution_of_the_linear_system(
    monkeypatch, coarse, C, tol, is_coarse, float32
):
    if not float32:
        monkeypatch.setattr("widemargin.solvers.primal.kernel_iterate._MOST_ROUGH_ERROR", 0)
    model, optimum = checked_least_squares(C, tol)
    assert model.certificate_.dual[0] * (1 - 1e-10) <= optimum <= model.certificate_.primal[0] * (1 + 1e-10)
    assert model.certificate_.converged.all()
    assert any(coarse) == is_coarse
    # Without its corrections, the one step of a quadratic loss would fall short.
    assert model.n_iter_ == 1 or tol < 1e-4


@pytest.mark.parametrize("unit", [1e-50, 1e35, 1e50])
def test_targets_beyond_float32_are_fitted_as_any_others(coarse, unit):
    X = np.random.default_rng(0).normal(size=(900, 8))
    y = X[:, 0] * X[:, 1]
    plain, scaled = (LeastSquaresRegressor(kernel="rbf").fit(X, targets) for targets in (y, unit * y))
    assert_allclose(scaled.predict(X) / unit, plain.predict(X), atol=1e-3)
    assert scaled.certificate_.converged.all()
    assert any(coarse)


@pytest.mark.parametrize("classes", [2, 3])
def test_coarse_values_leave_a_logistic_fit_stationary(coarse, classes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 4))
    y = np.digitize(X[:, 0] * X[:, 1] + rng.normal(size=900), [-0.3, 0.5][: classes - 1])
    model = LogisticClassifier(C=10, kernel="rbf", tol=1e-6, cache_size=8).fit(X, y)
    pulls = 10 * (np.eye(classes)[y] - model.predict_proba(X)).T
    assert_allclose(model.dual_coef_, pulls[-len(model.dual_coef_) :, model.support_], atol=1e-4)
    assert any(coarse)
