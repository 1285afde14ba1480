"""The power exponential, and kernels with a scale for each feature."""

import pickle

import numpy as np
import pytest
from kernel_cases import counts, scaled_terms
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.gaussian_process.kernels import RBF, Matern

import widemargin as wm
from widemargin.engines import make_engine
from widemargin.kernels import Constant, Gaussian, Laplacian, Linear, PowerExponential, Scaled, Sigmoid


def test_the_ends_of_the_family_are_the_gaussian_and_the_exponential():
    X, widths = np.random.default_rng(0).normal(size=(30, 3)), np.array([0.5, 1.0, 4.0])
    assert_allclose(Scaled(PowerExponential(0.5, 2, 1e-30), 1 / widths)(X), RBF(widths)(X), atol=1e-14)
    assert_allclose(
        Scaled(PowerExponential(1, 1, 1e-30), 1 / widths)(X), Matern(widths, nu=0.5)(X), atol=1e-14
    )


@pytest.mark.parametrize("float32", [True, False], ids=["float32", "float64"])
@pytest.mark.parametrize(
    ("d", "density", "form"), [(3, 0.7, np.asarray), (45, 0.8, np.float32), (400, 0.012, sparse.csr_array)]
)
def test_the_native_values_and_their_sums(level, d, density, form, float32):
    X, new = (form(counts(n, d, density, seed=n)[0] / 3) for n in (131, 70))
    kernel, matrix = scaled_terms(d)
    assert_allclose(kernel(X, new), matrix(X, new), atol=1e-12)
    for other, offset in (0, 0), (Laplacian(0.1), 1):
        whole = kernel + other
        engine, K = make_engine(X, whole, tol=1e-2 * float32, n_jobs=2), whole(X)
        assert engine.float32 == float32
        close = {"rtol": 0, "atol": (1e-5 if float32 else 1e-13) * (K.max() + offset)}
        assert_allclose(engine.gram(np.arange(131)), K, **close)
        assert_allclose(engine.lengths**2, K.diagonal(), **close)
        weights = np.random.default_rng(0).random((2, 131)) / 131
        for queries in new, new[:1]:
            assert_allclose(engine.expansion(weights)(queries), weights @ whole(X, queries), **close)


@pytest.mark.parametrize("power", [0.3, 1.0, 1.5, 2.0])
@pytest.mark.parametrize(("tol", "error"), [(0, 1e-14), (0.5, 2e-6)], ids=["float64", "float32"])
def test_the_native_power_holds_from_tiny_distances_to_huge_ones(level, power, tol, error):
    X, kernel = np.zeros((1, 1)), PowerExponential(1.0, power, 1e-20)
    distances = np.r_[0, np.geomspace(1e-9, 1e9, 999), 1e30][:, None]
    found = make_engine(X + 1e-5, kernel, tol=tol).expansion(np.ones((1, 1)))(distances + 1e-5)[0]
    assert_allclose(found, kernel(X + 1e-5, distances + 1e-5)[0], rtol=0, atol=error)


@pytest.mark.parametrize("inner", [Gaussian(0.3), Linear(), Sigmoid(0.01), PowerExponential()], ids=repr)
def test_one_scaled_term_fits_as_its_kernel_does_on_scaled_data(inner):
    (X, y), scales = counts(700, 12, 0.6), np.linspace(0, 1, 12)
    scaled, plain = wm.SVC(kernel=Scaled(inner, scales)).fit(X, y), wm.SVC(kernel=inner).fit(X * scales, y)
    assert_allclose(scaled.decision_function(X), plain.decision_function(X * scales), atol=2e-2)


def test_a_fit_is_scikit_learn_s_on_the_matrix_and_survives_files(tmp_path):
    (X, y), (kernel, matrix) = counts(700, 12, 0.6, classes=3), scaled_terms(12)
    model = wm.SVC(kernel=kernel, decision_function_shape="ovo").fit(X, y)
    peer = svm.SVC(kernel="precomputed", tol=1e-6, decision_function_shape="ovo").fit(matrix(X, X), y)
    assert model.certificate_.converged.all()
    assert_allclose(model.decision_function(X), peer.decision_function(matrix(X, X)), atol=1e-2)
    wm.save(model, tmp_path / "model.wm")
    for twin in wm.load(tmp_path / "model.wm"), pickle.loads(pickle.dumps(model)):
        assert twin.kernel_ == kernel
        assert_array_equal(twin.decision_function(X), model.decision_function(X))
    session = pytest.importorskip("onnxruntime").InferenceSession
    graph = wm.io.to_onnx(model, dtype=np.float64).SerializeToString()
    assert_allclose(session(graph).run(None, {"X": X})[1], model.decision_function(X), atol=1e-3)


def test_a_row_that_is_far_only_after_scaling_is_scored_exactly():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 2)) * [1e6, 1]
    kernel = Scaled(Linear(), [1e-6, 1]) + Scaled(Gaussian(), [1e-6, 1])
    model, far = wm.SVR(kernel=kernel).fit(X, rng.normal(size=3000)), np.tile([0, 1e6], (20, 1))
    exact = kernel(far, model.support_vectors_) @ model.dual_coef_[0] + model.intercept_
    assert_allclose(model.predict(far), exact, atol=1e-3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: PowerExponential(power=2.5), "at most 2"),
        (lambda: PowerExponential(coef0=0), "coef0"),
        (lambda: Scaled(Laplacian(), [1]), "one kernel of dot products"),
        (lambda: Scaled(Constant(), [1]), "one kernel of dot products"),
        (lambda: Scaled(Linear() + Gaussian(), [1]), "each term"),
        (lambda: Scaled(Linear(), [0, 0]), "not all zero"),
        (lambda: Scaled(Linear(), [np.nan]), "finite"),
        (lambda: wm.SVC(kernel=Scaled(Gaussian(), [1, 2])).fit([[0], [1]], [0, 1]), "2 scales"),
    ],
)
def test_what_makes_no_kernel_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
