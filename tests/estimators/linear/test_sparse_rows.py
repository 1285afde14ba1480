"""A few sparse rows are scored from the weights of their own features."""

import tracemalloc

import numpy as np
import pytest
from linear_problems import documents
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone

from widemargin import LinearSVC, LinearSVR
from widemargin.engines.design import Design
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


def backwards(X):
    """The same matrix, with each row's columns in descending order. It cannot be written to."""
    rows = np.arange(X.shape[0]).repeat(np.diff(X.indptr))
    order = np.lexsort((-X.indices, rows))
    X = sparse.csr_matrix((X.data[order], X.indices[order], X.indptr), X.shape)
    X.data.flags.writeable = X.indices.flags.writeable = False
    return X


@pytest.mark.parametrize(
    "model",
    [
        LinearSVC(),
        LinearSVC(dual=False),
        LinearSVC("l1"),
        LinearSVC(loss="hinge", probability=True),
        LinearSVC(multi_class="crammer_singer"),
        LinearSVC(C=np.inf),
        LinearSVR(),
    ],
    ids=repr,
)
def test_wide_rows_in_no_order_are_read_in_place(model):
    X, y = documents(300, 2500, 3)
    unsorted, model = backwards(X), clone(model).set_params(tol=1e-8)
    assert checked_points(model, unsorted, reset=True, any_order=True) is unsorted
    expected = clone(model).fit(X, y)
    assert_allclose(model.fit(unsorted, y).coef_, expected.coef_, atol=1e-4)
    assert_allclose(model.predict(unsorted), model.predict(X), atol=1e-12)


def test_a_hessian_is_summed_from_rows_in_no_order(level):
    X, factors = documents(300, 200, 3, length=6)[0], np.arange(300.0)
    rows = np.c_[X.toarray(), np.full(300, 2.0)]
    products = Design(backwards(X), 2.0).column_products(factors, np.arange(300))
    assert_allclose(products, rows.T * factors @ rows, atol=1e-10)


def test_wide_rows_with_a_column_twice_are_summed():
    X, y = documents(300, 2500, 2)
    X = backwards(X).copy()
    X.indices[-3] = X.indices[-1]
    expected = LinearSVC(tol=1e-8).fit(X.toarray(), y)
    assert_allclose(LinearSVC(tol=1e-8).fit(X, y).coef_, expected.coef_, atol=1e-6)


@pytest.mark.parametrize(("part", "value", "message"), [("data", np.nan, "NaN"), ("indices", 2500, "< 2500")])
def test_wide_rows_in_no_order_are_still_checked(part, value, message):
    X, y = documents(300, 2500, 2)
    X = backwards(X).copy()
    getattr(X, part)[-5] = value
    with pytest.raises(ValueError, match=message):
        LinearSVC().fit(X, y)
