"""The kernels for fingerprints and histograms, from their values to the estimators."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from kernel_cases import NAMED, NON_NEGATIVE, SIMILARITIES, counts, reference
from numpy.testing import assert_allclose, assert_array_equal
from samples import scores
from scipy import sparse
from sklearn import svm
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.utils import get_tags

import widemargin as wm
from widemargin.engines import make_engine
from widemargin.kernels import Chi2, Cosine, Laplacian, Tanimoto

names = pytest.mark.parametrize("name", NAMED)
similarities = pytest.mark.parametrize("name", SIMILARITIES)
# Features, their density, and the storage. Between them they reach every layout.
DATA = {
    "few features": (3, 0.7, np.asarray),
    "half zeros": (45, 0.5, np.float32),
    "dense": (45, 0.9, np.float32),
    "bytes": (70, 0.15, np.uint8),
    "sparse": (131, 0.1, sparse.csr_array),
    "scattered": (400, 0.012, sparse.csr_array),
}


def points(name, data, n, seed=0):
    d, density, form = DATA[data]
    X, rng = counts(n, d, density, seed=seed)[0], np.random.default_rng(seed)
    X[4:, 0] = 2  # a feature that nearly all share
    if form is not np.uint8:
        X *= rng.uniform(0 if name in NON_NEGATIVE else -1, 1, X.shape)
    return form(X)


@similarities
@pytest.mark.parametrize("forms", [(np.asarray, sparse.csr_array), (sparse.coo_matrix, np.asarray)])
def test_an_object_gives_the_matrix(name, forms):
    U, V = points(name, "few features", 20), points(name, "few features", 9, seed=1)
    kernel = SIMILARITIES[name][0]
    assert_allclose(kernel(forms[0](U), forms[1](V)), reference(name, U, V), atol=1e-13)
    assert_allclose(kernel(forms[0](U)), reference(name, U), atol=1e-13)


@similarities
@pytest.mark.parametrize("float32", [True, False], ids=["float32", "float64"])
@pytest.mark.parametrize("data", DATA)
def test_the_native_values_and_their_sums(level, name, data, float32):
    X, new = points(name, data, 131), points(name, data, 70, seed=1)
    engine = make_engine(X, SIMILARITIES[name][0], tol=1e-2 * float32, n_jobs=2)
    assert engine.float32 == float32
    K, weights = reference(name, X), np.random.default_rng(0).random((2, 131)) / 131
    close = {"rtol": 0, "atol": (3e-6 if float32 else 1e-13) * K.max()}
    assert_allclose(engine.gram(np.arange(131)), K, **close)
    assert_allclose(engine.diagonal(), K.diagonal(), **close)
    assert_allclose(engine.product(np.arange(131), weights, exact=True), weights @ K, rtol=1e-11, atol=1e-13)
    for queries in (new, new.toarray() if sparse.issparse(new) else sparse.csr_array(new, dtype=float)):
        assert_allclose(engine.expansion(weights)(queries), weights @ reference(name, X, new), **close)


@similarities
@pytest.mark.parametrize(("d", "form"), [(12, np.asarray), (90, np.uint8), (900, sparse.csr_array)])
def test_a_fit_is_scikit_learn_s_on_the_matrix(name, d, form):
    X, y = counts(700, d, 8 / d, classes=3)
    model = wm.SVC(kernel=SIMILARITIES[name][0], C=0.5, decision_function_shape="ovo").fit(form(X), y)
    K = SIMILARITIES[name][0](form(X))
    peer = svm.SVC(kernel="precomputed", C=0.5, tol=1e-6, decision_function_shape="ovo").fit(K, y)
    assert model.certificate_.converged.all()
    assert_allclose(model.decision_function(form(X)), peer.decision_function(K), atol=1e-2)
    for few in (slice(1), slice(2, 5)):
        assert_allclose(model.decision_function(form(X[few])), peer.decision_function(K[few]), atol=1e-2)


@names
def test_every_learner_takes_the_name(name, tmp_path):
    X, y = counts(60)
    K = reference(name, X)
    for model in (
        wm.SVC(tol=1e-8, probability=True, random_state=0),
        wm.NuSVC(tol=1e-8),
        wm.SVR(tol=1e-8),
        wm.NuSVR(tol=1e-8),
        wm.OneClassSVM(tol=1e-8),
        wm.LogisticClassifier(),
        wm.LeastSquaresClassifier(),
        wm.Perceptron(random_state=0, fit_intercept=True),
        wm.SGDSVC(tol=0.5, random_state=0),
    ):
        expected = scores(clone(model).set_params(kernel="precomputed").fit(K, y), K)
        for rows in (X.astype(np.uint8), sparse.csr_array(X)):
            model.set_params(kernel=name, gamma=0.05).fit(rows, y)
            assert model.kernel_ == NAMED[name][0]
            assert_allclose(scores(model, rows), expected, atol=1e-4)
        wm.save(model, tmp_path / "model.wm")
        for copy in (wm.load(tmp_path / "model.wm"), pickle.loads(pickle.dumps(model))):
            assert_array_equal(scores(copy, X), scores(model, X))


@similarities
@pytest.mark.filterwarnings("ignore:The best")
def test_a_search_scores_as_separate_fits_do(name):
    X, y = counts(660, 50, 0.2)
    kernel, grid = name if name in NAMED else SIMILARITIES[name][0], {"C": [0.1, 1.0]}
    search = wm.SVCCV(kernel=kernel, Cs=grid["C"], gammas=[0.01, 0.05], cv=2).fit(X, y)
    if name in ("laplacian", "chi2"):
        grid["gamma"] = [0.01, 0.05]
        middle = wm.SVCCV(kernel=name, Cs=1, gammas=1, cv=2).fit(X, y).best_params_["gamma"]
        assert middle == pytest.approx(wm.SVC(kernel=name).fit(X, y).kernel_.gamma, rel=0.01)
    expected = GridSearchCV(wm.SVC(kernel=kernel), grid, cv=2, refit=False).fit(X, y).cv_results_
    assert_allclose(search.cv_results_["mean_test_score"], expected["mean_test_score"], atol=0.01)


@similarities
@pytest.mark.parametrize("learner", [wm.SVR, wm.LogisticClassifier])
def test_the_tags_say_which_kernels_refuse_negatives(name, learner):
    for kernel in [SIMILARITIES[name][0], *[name] * (name in NAMED)]:
        assert get_tags(learner(kernel=kernel)).input_tags.positive_only == (name in NON_NEGATIVE)


def test_gamma_scale_follows_each_distance_s_units():
    X, y = counts()
    for rows in (X, X.astype(np.uint8), sparse.csr_array(X)):
        assert wm.SVC(kernel="laplacian").fit(rows, y).kernel_.gamma == pytest.approx(1 / (40 * X.std()))
        assert wm.SVC(kernel="chi2").fit(rows, y).kernel_.gamma == pytest.approx(1 / X.sum(axis=1).mean())
    assert wm.SVC(kernel="chi2").fit(0 * X, y).kernel_ == Chi2(1.0)


@pytest.mark.parametrize("name", ["tanimoto", "cosine", "minmax", "intersection"])
def test_a_row_of_zeros_scores_the_intercept(name):
    X, y = counts()
    model = wm.SVC(kernel=name).fit(X, y)
    assert model.decision_function(X[[3]]) == model.intercept_
    assert not NAMED[name][0](X[[3]], X).any()
    assert wm.SVC(kernel=name).fit(0 * X, y).certificate_.converged.all()


@pytest.mark.parametrize("name", NON_NEGATIVE)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("learner", [wm.SVC, wm.SVCCV, wm.LogisticClassifier, wm.Perceptron])
@pytest.mark.filterwarnings("ignore:The best")
def test_negative_values_are_refused(name, form, learner):
    (X, y), kernel = counts(30), SIMILARITIES[name][0]
    model, wrong = learner(kernel=kernel).fit(form(X), y), X.copy()
    wrong[7, 5] = -0.25
    with pytest.raises(ValueError, match="Negative values"):
        model.predict(form(wrong[7:8]))
    for attempt in (kernel, model.predict, lambda rows: model.fit(rows, y)):
        with pytest.raises(ValueError, match=r"Negative values .* -0\.25"):
            attempt(form(wrong))


@pytest.mark.parametrize("dtype", [bool, np.uint8])
def test_fingerprints_stay_one_byte_a_bit(dtype):
    X, y = counts(1000, 4096, 0.03)
    bits = (X > 0).astype(dtype)
    tracemalloc.start()
    model = wm.SVC(kernel="tanimoto").fit(bits, y)
    found = model.decision_function(bits)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * bits.size
    assert model.support_vectors_.dtype == np.uint8
    assert_allclose(found, clone(model).fit(1.0 * bits, y).decision_function(1.0 * bits), atol=1e-3)


def test_bits_in_any_container_give_one_model():
    X, y = counts()
    bits = X > 0
    expected = wm.SVC(kernel="minmax", tol=1e-8).fit(1.0 * bits, y).decision_function(bits)
    odd_bytes = X.astype(np.uint8).view(bool)
    for rows in (
        np.asfortranarray(bits),
        pd.DataFrame(bits),
        sparse.coo_array(bits),
        bits.tolist(),
        odd_bytes,
    ):
        assert_allclose(scores(wm.SVC(kernel="minmax", tol=1e-8).fit(rows, y), rows), expected, atol=1e-6)


def test_the_length_of_a_row_does_not_change_its_cosine():
    X, y = counts(900, 20)
    sizes = 10.0 ** np.random.default_rng(0).integers(-40, 40, (900, 1))
    model = wm.SVC(kernel=Cosine(), C=0.02).fit(X, y)
    assert len(model.support_) > 512
    assert_allclose(scores(model, X * sizes), scores(model, X), atol=1e-3)
    assert_allclose(scores(clone(model).fit(X * sizes, y), X), scores(model, X), atol=5e-3)


def test_an_offset_costs_the_laplacian_kernel_no_digits():
    X, y = counts(700, 6)
    near, far = (wm.SVC(kernel=Laplacian(0.3)).fit(X + offset, y) for offset in (0, 1e12))
    assert_allclose(scores(far, X + 1e12), scores(near, X), atol=5e-3)


@pytest.mark.parametrize("float32", [True, False], ids=["float32", "float64"])
@pytest.mark.parametrize("data", ["few features", "half zeros", "dense"])
def test_equal_rows_in_panels_are_at_a_distance_of_exactly_zero(level, data, float32):
    engine = make_engine(points("laplacian", data, 131), Laplacian(0.3), tol=0.1 * float32)
    assert_array_equal(engine.gram(np.arange(131)).diagonal(), 1)


def test_libsvm_s_format_has_no_place_for_them(tmp_path):
    with pytest.raises(ValueError, match="LIBSVM has no kernel like Tanimoto"):
        wm.io.save_libsvm(wm.SVC(kernel=Tanimoto()).fit(*counts()), tmp_path / "model")
