"""A few sparse rows are scored from the weights of their own features."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from widemargin import LinearSVC


@pytest.mark.parametrize("rows", [[0], [1], [1, 0, 1, 1, 2, 1], [1, 1]])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_few_sparse_rows_copy_no_weights(rows, dtype):
    X = sparse.random_array((40, 50_000), density=1e-3, format="csr", rng=0, dtype=dtype)
    X.data[X.indptr[1] : X.indptr[2]] = 0
    X.eliminate_zeros()
    model, queries = LinearSVC().fit(X, np.arange(40) % 5), X[rows]
    tracemalloc.start()
    scores = model.decision_function(queries)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < model.coef_.nbytes / 20
    assert_allclose(scores, queries.toarray() @ model.coef_.T + model.intercept_, atol=1e-12)
