import numpy as np
import oracles
import pytest
from linear_problems import blobs, hinge_objective
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_svmlight_file
from sklearn.exceptions import ConvergenceWarning

from widemargin import SGDSVC, LinearSVC
from widemargin.kernels import Gaussian, Polynomial

early = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("kernel", ["linear", Gaussian(0.3)])
@pytest.mark.parametrize("batch_size", [1, 16, None])
@pytest.mark.parametrize(("intercept", "C"), [(True, 1.0), (False, 1.0), (True, 0.001)])
def test_comes_within_a_hundredth_of_the_optimum(kernel, batch_size, intercept, C):
    X, y = blobs(spread=0.5)
    weights = 1.0 + (y > 0)
    model = SGDSVC(C, kernel=kernel, batch_size=batch_size, fit_intercept=intercept).fit(X, y, weights)
    features = X if kernel == "linear" else oracles.features(kernel(X))
    optimum = oracles.binary_optimum(features, y, C * weights, intercept=intercept)
    objective = hinge_objective(model, X, y, C * weights)
    assert model.certificate_.dual[0] <= optimum * (1 + 1e-8)
    assert objective <= 1.01 * optimum
    assert model.objective_history_[-1] == pytest.approx(objective)
    assert len(model.objective_history_) == model.n_iter_


@pytest.mark.parametrize("name", ["heart_scale", "a9a.bz2"])
def test_the_defaults_come_within_a_hundredth_on_public_data(public_data, name):
    X, y = load_svmlight_file(public_data / "libsvm" / name)
    least = LinearSVC(loss="hinge", penalize_intercept=False).fit(X, y).certificate_.dual[0]
    assert hinge_objective(SGDSVC().fit(X, y), X, y, 1.0) <= 1.01 * least


@early
@pytest.mark.parametrize("kernel", ["linear", Gaussian(0.3)])
@pytest.mark.parametrize("batch_size", [1, 5])
@pytest.mark.parametrize("classes", [2, 3])
def test_chunks_equal_one_unshuffled_pass(level, kernel, batch_size, classes):
    X, y = blobs(classes=classes)
    whole = SGDSVC(kernel=kernel, batch_size=batch_size, max_iter=1, shuffle=False).fit(X, y)
    model = SGDSVC(kernel=kernel, batch_size=batch_size)
    for rows in np.split(np.arange(len(y)), [5, 15, 70]):
        model.partial_fit(X[rows], y[rows], classes=np.unique(y))
    assert_allclose(model.decision_function(X), whole.decision_function(X), atol=1e-10)
    assert len(model.objective_history_) == 4


@early
@pytest.mark.parametrize("batch_size", [1, 7, 50, None])
def test_steps_over_beta_equal_steps_over_w(batch_size):
    """So small a cache makes the kernel's blocks 16 points long, and larger batches take the other path."""
    X, y = blobs(classes=3)
    options = {"batch_size": batch_size, "max_iter": 4}
    over_w = SGDSVC(**options).fit(sparse.csr_array(X), y)
    over_beta = SGDSVC(kernel=Polynomial(1), cache_size=0.01, **options).fit(X, y)
    assert_allclose(over_beta.decision_function(X), over_w.decision_function(X), atol=1e-9)
    assert_allclose(over_beta.objective_history_, over_w.objective_history_)
    assert_allclose(over_beta.certificate_.dual, over_w.certificate_.dual, atol=1e-9)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("classes", "intercept"), [(2, True), (2, False), (7, True)])
def test_many_passes_in_a_call_give_what_single_ones_do(level, layout, classes, intercept):
    """Under a time limit each call makes one pass, which NumPy measures."""
    X, y = blobs(classes=classes)
    weights = 1.0 + np.arange(len(y)) % 3
    together, singly = (
        SGDSVC(0.1, fit_intercept=intercept, tol=0.01, max_time=limit).fit(layout(X), y, weights)
        for limit in (None, 1e6)
    )
    assert 4 < together.n_iter_ == singly.n_iter_
    np.testing.assert_array_equal(together.coef_, singly.coef_)
    assert_allclose(together.objective_history_, singly.objective_history_)
    assert_allclose(together.certificate_.dual, singly.certificate_.dual)


def test_a_stream_comes_near_the_optimum_of_all_its_points():
    X, y = blobs(40_000, 10, spread=0.3)
    model = SGDSVC()
    for rows in np.split(np.arange(len(y)), 40):
        model.partial_fit(X[rows], y[rows], classes=[-1, 1])
    least = LinearSVC(loss="hinge", penalize_intercept=False).fit(X, y).certificate_.dual[0]
    assert hinge_objective(model, X, y, 1.0) <= 1.01 * least


def test_unscaled_features_are_named_as_the_cause():
    with pytest.warns(ConvergenceWarning, match="scale the features"):
        SGDSVC(max_iter=50).fit(*load_breast_cancer(return_X_y=True))
