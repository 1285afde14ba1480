"""A precomputed matrix and a kernel function, on the native solver."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, clusters, scores
from sklearn import svm
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel

from widemargin import SVC, SVR, NuSVC, OneClassSVM, Perceptron, native


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "k"), [(300, 2), (1100, 4), (3000, 2)])
def test_a_matrix_gives_scikit_learn_s_model(level, dtype, n, k):
    X, y = clusters(n, k=k)
    K, options = rbf_kernel(X).astype(dtype), {"kernel": "precomputed", "decision_function_shape": "ovo"}
    K.flags.writeable = False
    model = SVC(**options).fit(K, y)
    assert model.certificate_.converged.all()
    assert_allclose(scores(model, K), scores(svm.SVC(tol=1e-5, **options).fit(K, y), K), atol=5e-3)
    assert_array_equal(clone(model).set_params(n_jobs=1).fit(K, y).dual_coef_, model.dual_coef_)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_matrix_is_not_copied(dtype):
    X, y = blobs(3000)
    K = rbf_kernel(X).astype(dtype)
    tracemalloc.start()
    SVC(kernel="precomputed").fit(K, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < K.nbytes / 3


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_a_matrix_beyond_float32_s_range(scale):
    X, y = blobs(700)
    K = rbf_kernel(X)
    model = SVC(kernel="precomputed", C=1 / scale).fit(scale * K, y)
    assert_allclose(scores(model, scale * K), scores(SVC(kernel="precomputed").fit(K, y), K), atol=5e-3)


class Lookup:
    """A kernel function of row numbers, which counts how often it is asked for each value.

    The first small calls, which try the function out, are not counted.
    """

    def __init__(self, K):
        self.K, self.asked, self.calls = K, np.zeros(K.shape, np.uint8), 0

    def __call__(self, U, V):
        block = np.ix_(U[:, 0], V[:, 0])
        if self.calls >= 3 or self.K[block].size > len(self.K) ** 2 / 64:
            self.asked[block] += 1
        self.calls += 1
        return self.K[block]


@pytest.mark.parametrize(
    "model",
    [
        SVC(probability=True, random_state=0),
        SVC(multi_class="ovr", C=10),
        SVC(multi_class="crammer_singer"),
        NuSVC(nu=0.3),
        SVR(),
        OneClassSVM(nu=0.05),
        Perceptron(max_iter=2, random_state=0),
    ],
    ids=repr,
)
@pytest.mark.parametrize(("n", "dtype"), [(90, np.float64), (1800, np.float32)])
@pytest.mark.filterwarnings("ignore:.*(erceptron|passes|max_iter)")
def test_a_function_is_asked_for_no_value_twice(model, n, dtype):
    X, y = clusters(n, apart=2)
    K, rows = rbf_kernel(X, gamma=0.1).astype(dtype), np.arange(n)[:, None]
    function = Lookup(K)
    fitted = clone(model).set_params(kernel=function).fit(rows, y)
    assert function.asked.max() == 1
    assert function.calls <= 43
    expected = clone(model).set_params(kernel="precomputed").fit(K, y)
    assert np.mean(np.abs(scores(fitted, rows) - scores(expected, K)) > 1e-2) < 0.01  # a vote may flip


def test_few_support_vectors_need_few_rows_of_a_function():
    X, y = clusters(4000, d=2, k=2, apart=2)
    function = Lookup(rbf_kernel(X.astype(np.float32), gamma=0.1))
    SVC(kernel=function, C=10).fit(np.arange(4000)[:, None], y)
    assert function.asked.max() == 1
    assert function.asked.mean() < 0.3


def test_a_function_whose_matrix_outgrows_the_cache_gives_the_same_model():
    X, y = blobs(900)
    small, large = (SVC(kernel=rbf_kernel, cache_size=size).fit(X, y) for size in (2, 100))
    assert_allclose(scores(small, X), scores(large, X), atol=5e-3)


def test_float32_values_take_half_the_cache():
    X, y = blobs(1000)
    function = Lookup(rbf_kernel(X.astype(np.float32)))
    SVC(kernel=function, cache_size=6).fit(np.arange(1000)[:, None], y)
    assert function.asked.flat[1:].max() == 1


@pytest.mark.parametrize("n", [1, 7, 16, 101])
def test_mercer_s_condition_is_the_sign_of_the_least_eigenvalue(level, n):
    basis = np.linalg.qr(np.random.default_rng(n).standard_normal((n, n)))[0]
    for least, positive in ((1e-3, True), (0.0, True), (-1e-3, False)):
        K = basis * np.linspace(least, 1, n) @ basis.T
        assert native.core().test_mercer(K, 1e-6) == (True, positive)
    K[-1, 0] += 0.1
    assert native.core().test_mercer(K, 1e-6)[0] == (n == 1)
