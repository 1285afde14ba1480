"""Whole numbers are multiplied exactly, in the narrowest form that holds them, on every instruction set."""

import numpy as np
import pytest
from audit import assert_certified
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from widemargin import SVC, native
from widemargin.engines import make_engine
from widemargin.kernels import Polynomial

DOT = Polynomial(1, 1.0, 0.0)


@pytest.fixture
def with_bytes(level, monkeypatch):
    """Choose 8-bit products on any CPU. Without dot-product instructions they take their portable form."""
    monkeypatch.setattr(native.core(), "HAS_DOT_PRODUCTS", True)


def whole_numbers(n, d, density, greatest, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.integers(1, greatest + 1, (n, d)) * (rng.random((n, d)) < density)).astype(np.float32)


def layout_and_products(X, queries):
    engine = make_engine(X, DOT, tol=1e-2, n_jobs=2)
    layout = engine._tiles.layout
    return (layout.kind, layout.encoding), engine.expansion(np.eye(X.shape[0]))(queries), engine


@pytest.mark.parametrize("form", [np.asarray, np.float64, sparse.csr_array])
@pytest.mark.parametrize(("d", "density"), [(70, 0.1), (1100, 0.015), (700, 0.6)])
def test_bits_count_common_features_exactly(level, d, density, form):
    X = whole_numbers(600, d, density, 1)
    X[1], X[2] = 0, 1  # an empty row, and one whose list is too long to keep
    layout, products, engine = layout_and_products(form(X), form(X[:300]))
    assert layout == ("bits", "real")
    assert_array_equal(products, X @ X[:300].T)
    # Packs of each width, from less than one vector of bits to more than a whole pack.
    for size in (1, 65, 130, 200, 270, 330, 400, 512, 600):
        assert_array_equal(engine.gram(np.arange(size)), X[:size] @ X[:size].T)


def test_bits_may_stand_for_any_one_value(level):
    X = whole_numbers(200, 90, 0.2, 1) * np.float32(0.3)
    layout, products, _ = layout_and_products(X, X)
    assert layout == ("bits", "real")
    assert_allclose(products, X @ X.T, rtol=1e-6)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("density", "kind"), [(0.05, "sparse"), (0.9, "dense")])
@pytest.mark.parametrize("d", [201, 202, 203, 204])
def test_bytes_multiply_exactly(with_bytes, d, density, kind, form):
    X = whole_numbers(203, d, density, 255)
    X[1], X[2] = 0, 255
    layout, products, _ = layout_and_products(form(X), form(X))
    assert layout == (kind, "uint8")
    assert_array_equal(products, X @ X.T)


@pytest.mark.parametrize(
    ("greatest", "stray"), [(1, 2), (1, -1), (1, 0.5), (255, 256), (255, -1), (255, 0.5)]
)
def test_one_value_that_does_not_fit_is_not_cut_short(with_bytes, greatest, stray):
    X = whole_numbers(300, 100, 0.2, greatest)
    other = X.copy()
    other[1, 99] = stray  # in a row that the choice of a layout does not sample
    for points, queries in (X, other), (other, X):
        assert_allclose(layout_and_products(points, queries)[1], points @ queries.T, rtol=1e-6)


@pytest.mark.parametrize(("greatest", "density"), [(1, 0.03), (255, 0.1)], ids=["bits", "bytes"])
def test_a_fit_is_certified_and_the_same_on_any_threads(with_bytes, greatest, density):
    X = whole_numbers(2700, 520, density, greatest)
    score = X @ np.sin(np.arange(520))
    y = score > np.median(score)
    one, three = (SVC(n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    assert_certified(one, X, y)
    assert_array_equal(one.dual_coef_, three.dual_coef_)
