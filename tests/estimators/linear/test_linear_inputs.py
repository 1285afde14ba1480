"""What every linear and online learner owes to any input: scikit-learn's conventions, and no hang
or silent fault."""

import _thread
import math
import multiprocessing
import signal
import threading
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracles
import pytest
from linear_problems import blobs, hinge_objective, with_ones
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

import widemargin
from widemargin import SGDSVC, LeastSquaresClassifier, LinearSVC, LinearSVR, LogisticClassifier, Perceptron

unconverged = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
EXACT = [
    LinearSVC(tol=1e-11),
    LinearSVC(loss="hinge", penalize_intercept=False, tol=1e-11),
    LinearSVC("l1", tol=1e-11),
    LinearSVC(multi_class="crammer_singer", tol=1e-11),
    LogisticClassifier(tol=1e-11),
    LeastSquaresClassifier(tol=1e-11),
]
ONLINE = [Perceptron(max_iter=20, average=True), SGDSVC(max_iter=20)]
LINEAR = [*EXACT, *ONLINE, LinearSVR(tol=1e-11)]
KERNEL = [clone(model).set_params(kernel="rbf") for model in (*EXACT[-2:], *ONLINE)]


def each(models):
    return pytest.mark.parametrize("model", models, ids=lambda model: "".join(repr(model).split()))


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@unconverged
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@each([EXACT[0], *LINEAR[4:], KERNEL[0], KERNEL[2]])
def test_passes_scikit_learns_checks(model):
    names = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    expected = (
        dict.fromkeys(names, "steps depend on the order of the rows") if isinstance(model, SGDSVC) else None
    )
    results = check_estimator(model, expected_failed_checks=expected)
    assert {result["check_name"] for result in results if result["status"] == "xfail"} == set(expected or ())


@unconverged
@each([*LINEAR, *KERNEL])
def test_every_layout_gives_the_dense_result(model):
    X, y = blobs(60, classes=3)
    X = np.round(4 * X) * (np.abs(X) > 0.5) / 4
    expected = scores(clone(model).fit(X, y), X)
    wide, frozen = sparse.csr_array(X), sparse.csr_array(X)
    wide.indices, wide.indptr = wide.indices.astype(np.int64), wide.indptr.astype(np.int64)
    flipped = sparse.csr_array(X[:, ::-1])
    doubled = (np.repeat(flipped.data / 2, 2), np.repeat(3 - flipped.indices, 2), 2 * flipped.indptr)
    unsorted, locked = sparse.csr_array(doubled, shape=X.shape), X.copy()
    for array in (locked, frozen.data, frozen.indices, frozen.indptr, unsorted.data, unsorted.indices):
        array.flags.writeable = False
    for points in (
        wide,
        frozen,
        unsorted,
        locked,
        np.asfortranarray(X),
        X.astype(np.float32),
        X.repeat(2, 1)[:, ::2],
    ):
        assert_allclose(scores(clone(model).fit(points, y), points), expected, atol=1e-5)


@unconverged
@each(LINEAR)
def test_memory_follows_the_stored_values_not_the_width(model):
    X, y = blobs(60, classes=3)
    narrow = sparse.csr_array(X)
    wide = sparse.csr_array(
        (narrow.data, narrow.indices.astype(np.int64) << 38, narrow.indptr), (60, 1 << 40)
    )
    fitted = clone(model).fit(wide, y)
    assert sparse.issparse(fitted.coef_)
    assert_allclose(scores(fitted, wide), scores(clone(model).fit(X, y), X), atol=1e-5)
    if hasattr(model, "partial_fit"):
        expected = clone(model).fit(X, y).partial_fit(X[:9] * [1, 0, 1, 0], y[:9])
        part = wide[:9].copy()
        part.data[1::2] = 0
        part.eliminate_zeros()
        assert_allclose(scores(fitted.partial_fit(part, y[:9]), wide), scores(expected, X), atol=1e-9)


@unconverged
@each([LinearSVC(), LinearSVC(loss="hinge"), LinearSVR(), LogisticClassifier(), *ONLINE])
def test_the_data_is_not_copied(model):
    X, y = blobs(20_000, 200, spread=0.2)
    X = X.astype(np.float32)
    tracemalloc.start()
    try:
        clone(model).set_params(max_iter=2).fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.75 * X.nbytes


@each([*EXACT, LinearSVR(tol=1e-11), *KERNEL[:2]])
def test_weights_are_counts(model):
    X, y = blobs(60, classes=3)
    counts = np.arange(60) % 4
    X[0] = 1e200  # a row without weight has no say at all
    expected = clone(model).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(scores(clone(model).fit(X, y, counts), X[1:]), scores(expected, X[1:]), atol=1e-5)


@unconverged
@each([*EXACT, SGDSVC(), KERNEL[0], LinearSVC(fit_intercept=False)])
@pytest.mark.parametrize("classes", [3, 4])
def test_a_class_without_weight_is_never_predicted(model, classes):
    X, y = blobs(60, classes=classes)
    fitted = clone(model).fit(X, y, y != 1)
    assert fitted.decision_function(X).shape == (60, classes)
    assert_array_equal(fitted.predict(X), clone(model).fit(X[y != 1], y[y != 1]).predict(X))


@each([*EXACT, *ONLINE])
def test_one_class_is_refused_and_one_row_a_class_is_not(model):
    with pytest.raises(ValueError, match="only one class: 'a'"):
        clone(model).fit(np.eye(3), ["a"] * 3)
    with warnings.catch_warnings(action="ignore"):
        assert clone(model).fit(3 * np.eye(3), ["a", "b", "c"]).score(3 * np.eye(3), ["a", "b", "c"]) == 1


@unconverged
@each([*LINEAR, *KERNEL])
@pytest.mark.parametrize("scale", [0.0, 1e-310, 1e-150])
def test_vanishing_features_give_a_finite_model(model, scale):
    X, y = blobs(40)
    model = clone(model).set_params(gamma=1.0) if hasattr(model, "gamma") else clone(model)
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        assert np.isfinite(scores(model.fit(scale * X, y), X)).all()


@each(LINEAR)
def test_huge_features_give_a_good_model_or_name_the_cause(model):
    X, y = blobs()
    with warnings.catch_warnings(record=True, action="always") as caught:
        fitted = clone(model).fit(1e100 * X, y)
    assert all("cale the features" in str(warning.message) for warning in caught)
    assert caught or np.mean(np.sign(scores(fitted, 1e100 * X)) == y) > 0.85
    with pytest.raises(ValueError, match="overflow"):
        clone(model).fit(1e200 * X, y)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("C", [1.0, 100.0])
def test_unscaled_features_are_solved(loss, C):
    X, y = load_breast_cancer(return_X_y=True)
    y, squared = 2.0 * y - 1, loss != "hinge"
    model = LinearSVC(loss=loss, C=C).fit(X, y)
    optimum = oracles.binary_optimum(with_ones(X), y, C, squared, intercept=False)
    assert hinge_objective(model, X, y, C, squared, penalised=True) == pytest.approx(optimum, rel=1e-4)


def test_the_l1_penalty_converges_along_the_valley_that_an_offset_makes():
    X, y = blobs(100, 2, spread=3)
    assert LinearSVC("l1", C=3000).fit(X + 80, y).certificate_.converged.all()


def test_a_thin_hard_margin_in_unscaled_features_is_found():
    X, y = load_breast_cancer(return_X_y=True)
    assert LinearSVC(C=math.inf, penalize_intercept=False).fit(X, y).slack(X, y).max() < 1e-8


@each([LinearSVC(loss="hinge", penalize_intercept=False), LogisticClassifier(), LeastSquaresClassifier()])
def test_a_free_intercept_absorbs_a_large_offset(model):
    X, y = blobs()
    assert_allclose(
        scores(clone(model).fit(X + 1.7e9, y), X + 1.7e9), scores(clone(model).fit(X, y), X), atol=1e-3
    )


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_a_large_offset_is_itself_a_free_intercept(loss):
    """What is left to the penalised weights is the part of the points across the offset."""
    X, y = blobs()
    X *= [1, -1, 1, 0]
    optimum = oracles.binary_optimum(X - X.mean(axis=1, keepdims=True), y, 1.0, loss != "hinge")
    model = LinearSVC(loss=loss).fit(X + 1.7e9, y)
    assert hinge_objective(model, X + 1.7e9, y, 1.0, loss != "hinge", True) == pytest.approx(
        optimum, rel=1e-4
    )


@pytest.mark.parametrize("seed", range(40))
def test_any_scale_and_C_meets_the_stopping_rule_or_warns(seed):
    random = np.random.default_rng(seed)
    X, y = blobs(int(random.choice([6, 40, 150])), int(random.choice([1, 5, 30])), seed=seed)
    X = X / random.normal(size=(len(y), 1)) ** (seed % 3) * 10 ** random.uniform(-6, 6)
    X[-2:] = X[1::-1]  # duplicates with opposite labels
    C, squared, free = 10 ** random.uniform(-6, 8), seed % 2, seed % 4 < 2
    weights = random.integers(1, 4, len(y))
    model = LinearSVC(loss="squared_hinge" if squared else "hinge", C=C, penalize_intercept=not free)
    with warnings.catch_warnings(record=True, action="always", category=ConvergenceWarning) as caught:
        model.fit(X, y, weights)
    primal = hinge_objective(model, X, y, C * weights, squared, not free)
    assert primal == pytest.approx(model.certificate_.primal[0], rel=1e-6)
    assert bool(caught) == (primal - model.certificate_.dual[0] > model.tol * primal)


@unconverged
@each(
    [
        LinearSVC(),
        LinearSVC(loss="hinge", max_iter=30),
        LogisticClassifier(),
        Perceptron(max_iter=2),
        SGDSVC(max_iter=2),
    ]
)
def test_the_thread_count_does_not_change_the_model(model, monkeypatch):
    X, y = blobs(12_000, 60, classes=3, spread=0.1)
    fits = []
    for threads in (1, 4):
        monkeypatch.setattr("widemargin.fitting.linear_data.thread_count", lambda _, threads=threads: threads)
        fits.append(clone(model).fit(X, y))
    assert_array_equal(fits[0].coef_, fits[1].coef_)


def fitted_weights(C):
    return LinearSVC(C=C).fit(*blobs(12_000, 60, classes=3, spread=0.1)).coef_


@pytest.mark.filterwarnings("ignore:This process:DeprecationWarning")
def test_threads_and_forks_give_the_serial_result():
    expected = [fitted_weights(C) for C in (0.1, 1.0)]
    with ThreadPoolExecutor(2) as pool:
        assert_array_equal(list(pool.map(fitted_weights, (0.1, 1.0))), expected)
    if "fork" in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert_array_equal(pool.map_async(fitted_weights, (0.1, 1.0)).get(60), expected)


@unconverged
@each(
    [
        LinearSVC(loss="hinge", C=100),
        LinearSVC("l1", tol=1e-12),
        Perceptron(max_iter=10**6),
        SGDSVC(C=100),
        LogisticClassifier(kernel="rbf"),
    ]
)
def test_ctrl_c_leaves_the_earlier_model_and_no_thread(model, request):
    # A process that a shell starts in the background ignores the signal.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    small, labels = blobs(30)
    model = clone(model).set_params(max_iter=3).fit(small, labels).set_params(max_iter=model.max_iter)
    before, threads = model.decision_function(small), set(threading.enumerate())
    X, y = blobs(30_000, 100, classes=10, spread=0.0)
    timer = threading.Timer(0.15, _thread.interrupt_main)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    timer.join()
    assert_array_equal(model.decision_function(small), before)
    # The pool does not wait for a thread that Ctrl-C caught starting. Its task is cancelled all the same.
    for thread in set(threading.enumerate()) - threads:
        thread.join(30)
        assert not thread.is_alive()


@unconverged
@each([*LINEAR, *KERNEL])
def test_a_saved_model_predicts_and_goes_on_the_same(model, tmp_path):
    X, y = blobs(60, classes=3)
    fitted = clone(model).fit(X, y)
    widemargin.save(fitted, tmp_path / "model")
    loaded = widemargin.load(tmp_path / "model")
    if hasattr(model, "partial_fit"):
        fitted.partial_fit(X + 1, y)
        loaded.partial_fit(X + 1, y)
    assert_array_equal(scores(loaded, X), scores(fitted, X))
