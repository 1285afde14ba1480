"""Models large enough for float32 still score within 1e-3 of the sums in float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.preprocessing import scale

from widemargin import SVC, SVR
from widemargin.kernels import Gaussian, Linear, Polynomial, Sigmoid
from widemargin.models import expansion

DATA = {
    "lognormal": lambda rng: scale(rng.lognormal(size=(1500, 10))),
    "normal": lambda rng: rng.normal(size=(1500, 10)),
    "pixels": lambda rng: rng.integers(256, size=(1500, 40)) / 255,
}
KERNELS = [
    Polynomial(3, 0.1, 1.0),
    Polynomial(2, 0.1),
    Sigmoid(0.1),
    Gaussian(0.1),
    Gaussian(0.1) + 0.1 * Linear(),
]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("kernel", KERNELS, ids=str)
@pytest.mark.parametrize("C", [1, 10])
def test_scores_are_accurate_for_rows_of_any_size_in_any_batch(data, kernel, C):
    rng = np.random.default_rng(0)
    X = DATA[data](rng)
    model = SVR(kernel=kernel, C=C, max_iter=50_000).fit(X, X[:, 0] + rng.normal(size=len(X)))
    assert len(model.support_) > expansion._FEWEST_VECTORS_FOR_FLOAT32
    queries = np.vstack([X, 1.37 * X[:100], 5 * X[:100], 30 * X[:100]])
    expected = kernel(queries, model.support_vectors_) @ model.dual_coef_[0] + model.intercept_
    for batch in (slice(None), slice(len(X)), slice(1), slice(-1, None)):
        for layout in (np.asarray, sparse.csr_array):
            assert_allclose(model.predict(layout(queries[batch])), expected[batch], rtol=1e-10, atol=1e-3)


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_an_ordinary_model_stays_in_float32(kernel):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 40))
    model = SVC(kernel=kernel).fit(X, rng.integers(2, size=len(X)))
    expected = model.kernel_(X, model.support_vectors_) @ model.dual_coef_[0] + model.intercept_
    assert 1e-9 < np.median(np.abs(model.decision_function(X) - expected)) < 1e-4


@pytest.mark.parametrize(("degree", "width"), [(1, 50), (2, 20), (3, 7), (4, 1), (5, 3)])
@pytest.mark.parametrize("coef0", [0.0, 2.0, -0.5])
def test_a_polynomial_of_few_features_is_multiplied_out_in_float64(level, degree, width, coef0):
    rng = np.random.default_rng(0)
    vectors, X = rng.normal(size=(2, 777, width)).astype(np.float32) * (rng.random((777, width)) < 0.8)
    kernel, table = Polynomial(degree, 0.3, coef0), rng.normal(size=(3, 777)) * (rng.random((3, 777)) < 0.7)
    table[1] = 0
    expected = table @ (0.3 * vectors.astype(np.float64) @ X.T + coef0) ** degree
    for layout in (np.asarray, sparse.csr_array):
        functions = expansion.KernelFunctions(kernel, layout(vectors), np.arange(777), table, tol=1e-3)
        assert_allclose(functions(layout(X)), expected, atol=1e-13 * np.abs(expected).max(), rtol=0)
        assert_array_equal(functions(X[5:6]), functions(X)[:, 5:6])
