"""A linear fit with ``warm_start`` ends where a cold one does, whatever became of the rows."""

import numpy as np
import pytest
from linear_problems import blobs, documents
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from widemargin import LinearSVC, LinearSVCCV, LinearSVR, LogisticClassifier

SMOOTH = [
    LinearSVC(),
    LinearSVC("l1"),
    LinearSVC(penalize_intercept=False),
    LinearSVC(fit_intercept=False),
    LinearSVR(epsilon=0.5, loss="squared_epsilon_insensitive"),
    LogisticClassifier(),
]
CHANGES = {
    "added": lambda X, y: (np.r_[X, X[:30] + 0.1], np.r_[y, y[:30]]),
    "removed": lambda X, y: (X[:29:-1], y[:29:-1]),
    "relabelled": lambda X, y: (X, np.r_[y[1:11], y[10:]]),
}


def assert_as_cold(model, X, y, weights=None):
    """Fits the model again, and returns the cold one."""
    cold = clone(model).fit(X, y, weights)
    ours, theirs = model.fit(X, y, weights).certificate_, cold.certificate_
    assert ours.converged.all()
    assert_allclose(ours.primal, theirs.primal, rtol=model.tol)
    assert (ours.dual <= theirs.primal * (1 + 1e-12)).all()
    return cold


def warm(model):
    return clone(model).set_params(warm_start=True)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("classes", [2, 11])
@pytest.mark.parametrize("model", SMOOTH, ids=repr)
def test_an_update_reaches_the_cold_optimum_in_fewer_steps(model, classes, change):
    X, y = blobs(3000, 20, classes, spread=0.3)
    model = warm(model).fit(X, y)
    X, y = CHANGES[change](X, y)
    cold = assert_as_cold(model, X, y)
    assert model.n_iter_ <= cold.n_iter_
    assert_allclose(model.coef_, cold.coef_, atol=1e-3)


@pytest.mark.parametrize("offset", [0.0, 1e5])
@pytest.mark.parametrize("model", [SMOOTH[0], SMOOTH[2], SMOOTH[5]], ids=repr)
def test_the_same_rows_need_at_most_one_step(model, offset):
    """An offset is removed by a reflection or by centring, which the start must follow."""
    X, y = blobs(3000, 20, spread=0.3)
    X[:, :2] += offset
    model = warm(model).fit(X, y)
    assert model.n_iter_ > 2
    assert model.fit(X, y).n_iter_ <= 1


@pytest.mark.parametrize("width", [400, 1_000_000])
@pytest.mark.parametrize("model", [SMOOTH[0], SMOOTH[1], SMOOTH[5]], ids=repr)
def test_the_words_of_a_removed_row_leave_no_trace(model, width):
    X, y = documents(4500, 300, 2)
    own = sparse.csr_matrix(([5.0], ([0], [7])), (len(y), width - 300))
    X, y[0] = sparse.hstack([X, own], format="csr"), 1 - y[0]
    model = warm(model).fit(X, y)
    assert model.coef_[0, 307] != 0
    assert assert_as_cold(model, X[1:], y[1:]).n_iter_ > model.n_iter_
    assert not model.coef_[0, 300:].any()


@pytest.mark.parametrize(
    "model", [LinearSVC(loss="hinge"), LinearSVR(), LogisticClassifier(kernel="poly", degree=1)], ids=repr
)
def test_other_problems_start_afresh(model):
    X, y = blobs(500, 100, spread=0.1)
    assert_array_equal(warm(model).fit(X[1:], y[1:]).fit(X, y).intercept_, clone(model).fit(X, y).intercept_)


@pytest.mark.parametrize("model", [SMOOTH[0], SMOOTH[5]], ids=repr)
def test_any_earlier_model_gives_the_cold_optimum(model):
    X, y = blobs(3000, 21, 3, spread=0.3)
    model = warm(model).fit(X, y)
    assert_as_cold(model, X, (y + 1) % 3)
    assert_as_cold(model, X[:, 1:], y)
    assert_as_cold(model, X[:, 1:], y % 2)
    assert_as_cold(model, X[:, 1:], y, 1.0 * (y > 0))
    assert_as_cold(model, X[:, 1:], y)
    model.coef_ *= 1e200
    assert_as_cold(model, X[:, 1:], y)


def test_a_search_takes_a_warm_start():
    X, y = blobs(3000, 20, spread=0.3)
    search = LinearSVCCV(Cs=[1.0], warm_start=True).fit(X, y)
    assert search.fit(X, y).n_iter_ <= 1
