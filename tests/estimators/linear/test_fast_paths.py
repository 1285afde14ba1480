"""The methods that only larger problems reach, and the limits on threads and time."""

import itertools

import numpy as np
import pytest
from clocks import fake_clock
from linear_problems import blobs, documents
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import linprog
from scipy.special import log_softmax
from sklearn import svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from widemargin import SGDSVC, LatentSVC, LinearSVC, LinearSVR, LogisticClassifier, Perceptron
from widemargin.solvers.primal import linear_run
from widemargin.solvers.primal.newton import Newton


def objectives(model, X, y, costs=1.0):
    signs = np.where(y[:, None] == model.classes_[-len(model.coef_) :], 1, -1)
    slacks = np.maximum(1 - signs * (X @ model.coef_.T + model.intercept_), 0) ** (
        1 + (model.loss != "hinge")
    )
    intercepts = getattr(model, "penalize_intercept", True) * np.square(model.intercept_)
    return ((model.coef_**2).sum(axis=1) + intercepts) / 2 + model.C * (costs * slacks).sum(axis=0)


@pytest.fixture
def native_only(monkeypatch):
    monkeypatch.setattr(Newton, "run", lambda *_: pytest.fail("The native methods did not suffice."))


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize(
    ("shape", "form"),
    [
        ((1500, 3000, 19), sparse.csr_matrix),  # two bundles
        ((1500, 70, 11), sparse.csr_matrix.toarray),
        ((1500, 3000, 2), sparse.csr_matrix),  # coordinate descent
        ((4000, 1000, 2), sparse.csr_matrix),  # conjugate gradients
        ((12_000, 50, 2), sparse.csr_matrix),  # Cholesky
    ],
)
def test_each_method_reaches_liblinears_optimum(shape, form, loss, native_only):
    X, y = documents(*shape)
    weights, arguments = 1 + np.arange(len(y)) % 3, {"loss": loss, "C": 0.5}
    model = LinearSVC(**arguments, n_jobs=1).fit(form(X), y, weights)
    peer = svm.LinearSVC(**arguments, tol=1e-6, max_iter=10**6, random_state=0).fit(X, y, weights)
    ours, theirs = (objectives(each, X, y, weights[:, None]) for each in (model, peer))
    assert_allclose(ours, theirs, rtol=1e-4)
    assert_allclose(model.certificate_.primal, ours, rtol=1e-12)
    assert (model.certificate_.dual <= theirs * (1 + 1e-12)).all()
    assert_array_equal(model.coef_, LinearSVC(**arguments, n_jobs=3).fit(form(X), y, weights).coef_)


@pytest.mark.parametrize(
    "arguments",
    [
        {"penalize_intercept": False},
        {"penalize_intercept": False, "loss": "hinge"},
        {"fit_intercept": False, "loss": "hinge"},
        {"class_weight": {3: 5.0}, "intercept_scaling": 3},
        {"tol": 1e-9},
    ],
)
def test_bundles_give_what_single_problems_do(arguments, monkeypatch):
    X, y = documents(1200, 2000, 12)
    X.data[: X.indptr[3]] = 0
    bundled = LinearSVC(**arguments).fit(X.astype(np.float32), y)
    monkeypatch.setattr(linear_run, "bundles_pay", lambda *_: False)
    single = LinearSVC(**arguments).fit(X.astype(np.float32), y)
    assert (bundled.certificate_.dual <= single.certificate_.primal * (1 + 1e-12)).all()
    assert_allclose(bundled.certificate_.primal, single.certificate_.primal, rtol=bundled.tol)
    assert_allclose(bundled.decision_function(X), single.decision_function(X), atol=0.01)


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csr_matrix.toarray])
@pytest.mark.parametrize("classes", [2, 19])
@pytest.mark.slow
def test_a_wide_logistic_fit_reaches_scikit_learns_optimum(classes, form, fit_intercept, request):
    if classes > 2 or form is sparse.csr_matrix:
        request.getfixturevalue("native_only")
    X, y = documents(1501, 203, classes)
    model = LogisticClassifier(3, fit_intercept=fit_intercept, n_jobs=1).fit(form(X), y)
    peer = LogisticRegression(C=3, fit_intercept=fit_intercept, tol=1e-8, max_iter=1000).fit(X, y)
    scores = peer.decision_function(X)
    logs = log_softmax(scores if classes > 2 else np.c_[0 * scores, scores], axis=1)
    optimum = (peer.coef_**2).sum() / 2 - 3 * logs[np.arange(len(y)), y].sum()
    assert model.certificate_.dual[0] <= optimum * (1 + 1e-12)
    assert model.certificate_.primal[0] == pytest.approx(optimum, rel=2e-5)
    assert_array_equal(model.coef_, clone(model).set_params(n_jobs=3).fit(form(X), y).coef_)


def test_a_tiny_regression_takes_one_native_call(native_only):
    X = np.random.default_rng(0).normal(size=(100, 21))
    assert LinearSVR().fit(X[:, 1:], X.sum(axis=1)).certificate_.converged.all()


LEARNERS = [
    LinearSVC(),
    LinearSVC("l1"),
    LinearSVC(loss="hinge", probability=True),
    LinearSVC(multi_class="crammer_singer"),
    LinearSVR(),
    LogisticClassifier(),
    LogisticClassifier(kernel="rbf"),
    SGDSVC(),
    Perceptron(),
    LatentSVC(),
]


@pytest.mark.parametrize("model", LEARNERS, ids=repr)
def test_no_time_gives_a_model_and_a_warning(model):
    X, y = blobs(900, 50, classes=10, spread=0.1)
    X = X[:, None] if isinstance(model, LatentSVC) else X
    with pytest.warns(ConvergenceWarning, match="max_time=0") as caught:
        fitted = clone(model).set_params(max_time=0).fit(X, y)
    assert len(caught) == 1
    assert fitted.n_iter_ <= 1
    assert len(fitted.predict(X)) == len(y)


@pytest.mark.parametrize("share", [0.2, 0.35, 0.5, 0.65])
def test_a_fit_that_runs_out_of_time_has_a_true_certificate(share, monkeypatch):
    """Each reading of the clock takes 1,000 s. How many a whole fit needs depends on the CPU's rounding."""
    X, y = blobs(400, 10, classes=3, spread=0.2)
    optimum = LinearSVC("l1", tol=1e-9).fit(X, y).certificate_.primal
    clock = itertools.count()
    fake_clock(monkeypatch, lambda: 1000.0 * next(clock))
    LinearSVC("l1", tol=1e-9, max_time=1e9).fit(X, y)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = LinearSVC("l1", tol=1e-9, max_time=1000 * share * next(clock)).fit(X, y)
    slacks = model.slack(X, y)
    primal = np.abs(model.coef_).sum(axis=1) + np.abs(model.intercept_) + (slacks**2).sum(axis=0)
    assert_allclose(model.certificate_.primal, primal)
    assert (model.certificate_.dual <= optimum * (1 + 1e-12)).all()


def test_enough_time_does_not_change_the_model():
    X, y = blobs(classes=3)
    assert_array_equal(LinearSVC(max_time=1e6).fit(X, y).coef_, LinearSVC().fit(X, y).coef_)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_classes_of_long_dense_rows_are_solved_one_by_one(form, monkeypatch):
    """As on MNIST, where a bundle takes three times as long."""
    monkeypatch.setattr(linear_run, "solve_bundle", lambda *_: pytest.fail("A bundle was used."))
    X, y = blobs(600, 200, classes=12)
    assert LinearSVC().fit(form(normalize(X)), y).certificate_.converged.all()


@pytest.mark.parametrize("penalize_intercept", [False, True])
def test_newtons_method_recovers_from_too_little_smoothing(penalize_intercept):
    """Two easy rounds raise sigma so far here that the next cannot be solved."""
    random = np.random.default_rng(0)
    X = random.normal(size=(2000, 100)) * random.uniform(0.1, 3, 100)
    y = (X @ random.normal(size=(100, 2)) / 10 + 0.3 * random.normal(size=(2000, 2))).argmax(axis=1)
    model = LinearSVC(loss="hinge", C=100, penalize_intercept=penalize_intercept, random_state=0).fit(X, y)
    assert model.n_iter_ < 300
    # The linear program without the penalty bounds the optimum from below, and its weights from above.
    rows = (2 * y - 1)[:, None] * np.c_[X, np.ones(len(y))]
    costs, limits = np.r_[np.zeros(101), np.full(len(y), 100)], [(None, None)] * 101 + [(0, None)] * len(y)
    peer = linprog(costs, -sparse.hstack([rows, sparse.eye(len(y))]), -np.ones(len(y)), bounds=limits)
    assert peer.fun <= objectives(model, X, y)[0] <= (peer.fun + peer.x[:101] @ peer.x[:101] / 2) * (1 + 1e-4)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("last", [1.0, 2.0], ids=["ones", "all but the last"])
@pytest.mark.parametrize("shape", [(1500, 3000), (9000, 300)], ids=["sweeps", "an earlier factor"])
def test_binary_features_reach_liblinears_optimum(shape, last, loss, native_only):
    X, y = documents(*shape, 2, length=9)
    X.data[:-1], X.data[-1] = 1, last
    y[::7] = 1 - y[::7]
    model = LinearSVC(C=0.1, loss=loss, tol=1e-6).fit(X, y)
    peer = svm.LinearSVC(C=0.1, loss=loss, tol=1e-7, dual=True, max_iter=10**6).fit(X, y)
    assert_allclose(objectives(model, X, y), objectives(peer, X, y), rtol=1e-6)
    assert_allclose(model.certificate_.primal, objectives(model, X, y), rtol=1e-12)


@pytest.mark.parametrize("penalize_intercept", [False, True])
@pytest.mark.parametrize("classes", [2, 4, 12], ids=["one problem", "a narrow bundle", "a wide one"])
def test_momentum_settles_equal_rows_with_other_labels(level, classes, penalize_intercept, native_only):
    """Each sweep takes such a pair 1 / (C‖x‖²) of its way, so without momentum these need over 150 passes."""
    X, y = documents(1000, 3000, classes)
    X, y = sparse.vstack([X, X[:500]], format="csr"), np.r_[y, y[1:501]]
    model = LinearSVC(C=5.9, tol=1e-6, penalize_intercept=penalize_intercept).fit(X, y)
    peer = clone(model).set_params(dual=False, tol=1e-9, max_iter=10_000).fit(X, y)
    assert model.n_iter_ < 90
    assert_allclose(objectives(model, X, y), objectives(peer, X, y), rtol=1e-6)
    assert (model.certificate_.dual <= peer.certificate_.primal * (1 + 1e-12)).all()


@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared_epsilon_insensitive"])
def test_momentum_stops_at_the_kinks_of_a_tube(loss):
    X, y = documents(600, 1000, 5)
    X, y = sparse.vstack([X, X[:300]], format="csr"), np.r_[y, y[1:301]] / 4
    arguments = {"C": 5, "epsilon": 0.1, "loss": loss, "dual": True}
    model = LinearSVR(**arguments, tol=1e-7).fit(X, y)
    peer = svm.LinearSVR(**arguments, tol=1e-7, max_iter=10**6, random_state=0).fit(X, y)
    assert_allclose(model.predict(X), peer.predict(X), atol=1e-4)
