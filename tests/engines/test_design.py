import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from widemargin.engines.design import Design


def wide_indices(X):
    X = sparse.csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array, wide_indices])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("columns", "density"), [(1, 1.0), (37, 0.9), (150, 0.03)])
def test_passes_equal_numpy(level, layout, dtype, columns, density):
    random = np.random.default_rng(columns)
    X = (random.normal(size=(90, columns)) * (random.random((90, columns)) < density)).astype(dtype)
    design, whole = Design(layout(X), 2.5), np.c_[X.astype(float), np.full(90, 2.5)]
    rows = random.permutation(90)[:40]
    part, factors = whole[rows], random.random(40)
    W, B = random.normal(size=(3, columns + 1)), random.normal(size=(40, 3))
    hessian = part.T @ (factors[:, None] * part)
    for found, expected in [
        (design.norms, (whole**2).sum(axis=1)),
        (design.scores(W[0]), whole @ W[0]),
        (design.scores(W, rows), part @ W.T),
        (design.combine(B, rows), B.T @ part),
        (design.combine(factors, rows, squared=True), factors @ part**2),
        (design.block(rows, factors), factors[:, None] * part),
        (design.project(W[0], factors, rows), hessian @ W[0]),
        (design.column_products(factors, rows), hessian),
        (design.row_products(rows), part @ part.T),
    ]:
        assert_allclose(found, expected, atol=1e-11)


def test_threads_do_not_change_a_sum():
    random = np.random.default_rng(0)
    X, coefficients = random.normal(size=(30_000, 40)), random.normal(size=30_000)
    assert_array_equal(
        Design(X, 1, threads=1).combine(coefficients), Design(X, 1, threads=3).combine(coefficients)
    )


def test_a_row_out_of_range_is_refused():
    with pytest.raises(ValueError, match="out of range"):
        Design(np.ones((3, 2))).scores(np.ones(3), np.array([3]))
