"""A few sparse rows are scored from the weights of their own features."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from widemargin import LinearSVC
from widemargin.estimators.inputs import checked_points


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


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_rows_in_no_order_are_sorted_and_summed_on_a_copy(level, dtype, index):
    random, lengths = np.random.default_rng(0), [*range(40), 1024, 1025]
    rows = [random.permutation(2000)[:length] for length in lengths] + [[7, 3, 7, 1], [0, 0]]
    columns, offsets = np.concatenate(rows).astype(index), np.cumsum([0, *map(len, rows)], dtype=index)
    X = sparse.csr_array((random.normal(size=len(columns)).astype(dtype), columns.copy(), offsets))
    checked = checked_points(LinearSVC(), X, reset=True)
    assert all((np.diff(row) > 0).all() for row in np.split(checked.indices, checked.indptr[1:-1]))
    np.testing.assert_array_equal(X.indices, columns)
    np.testing.assert_array_equal(checked.toarray(), X.toarray())
