"""A few rows are scored with the roles of queries and support vectors swapped, and get the same scores."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from widemargin.engines import make_engine
from widemargin.engines.cpu.tiles import FEW_ROWS
from widemargin.kernels import Gaussian, Laplacian, Linear, Polynomial

N = 1100  # more than two packs of columns, and not a whole number of tiles
DATA = {
    "few features": lambda rng: rng.standard_normal((N, 5)),
    "dense": lambda rng: rng.standard_normal((N, 70)).astype(np.float32),
    "pixels": lambda rng: rng.integers(256, size=(N, 70)) / 255,
    "sparse reals": lambda rng: rng.standard_normal((N, 200)) * (rng.random((N, 200)) < 0.1),
    "bits": lambda rng: 1.0 * (rng.random((N, 200)) < 0.1),
    "text": lambda rng: sparse.random_array((N, 9000), density=0.003, format="csr", rng=rng),
}
KERNELS = [Gaussian(0.05), Laplacian(0.02), Polynomial(2, 0.01, 1.0) + 0.01 * Linear()]


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("kernel", KERNELS, ids=str)
@pytest.mark.parametrize(("tol", "error"), [(0.0, 1e-11), (1e-3, 1e-4)])
@pytest.mark.parametrize("n_functions", [1, 7])
def test_a_few_rows_get_the_scores_of_the_definition(level, data, kernel, tol, error, n_functions):
    rng = np.random.default_rng(0)
    X = DATA[data](rng)
    weights = rng.standard_normal((n_functions, N)) * (rng.random((n_functions, N)) < 0.6)
    alone, together = (make_engine(X, kernel, tol=tol, n_jobs=n).expansion(weights) for n in (1, 3))
    for queries in X[-1:], X[:FEW_ROWS], X[5:8] * 1.2345, X[:1] * 0, sparse.csr_array(X[:2]):
        assert_allclose(alone(queries), weights @ kernel(X, queries), atol=error)
        assert_array_equal(alone(queries), together(queries))
    assert_allclose(alone(X[:1]), alone(X[:50])[:, :1], atol=error / 10)
