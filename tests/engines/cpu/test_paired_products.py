"""Winograd's pairs give the Gaussian kernel's values as well as plain products, on every instruction set."""

import numpy as np
import pytest
from audit import assert_certified, violation
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

from widemargin import SVC, SVR, native
from widemargin.engines import make_engine
from widemargin.engines.cpu.layouts import Layout, encoding_for
from widemargin.kernels import Cosine, Gaussian, Polynomial


@pytest.fixture(autouse=True)
def paired(level, monkeypatch):
    """Choose pairs on any CPU."""
    monkeypatch.setattr(native.core(), "HAS_SPARE_ADDERS", True)


def points(kind, n, d):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d))
    if kind == "smooth":
        X = X.cumsum(axis=1)
    elif kind == "alternating":  # the worst case: a pair's product is as large as it can be
        X = X.cumsum(axis=1) * (-1) ** np.arange(d)
    elif kind == "uneven":
        X *= 10 ** rng.uniform(-4, 2, d)
    elif kind == "far":
        X += 1000
    X[1] = X[0]
    return X.astype(np.float32)


def test_only_the_gaussian_kernel_of_dense_real_rows_is_paired():
    dense = Layout("dense", 100)
    assert encoding_for(dense, Gaussian()) == "paired"
    for kernel in Polynomial(), Cosine(), Gaussian() + Polynomial():
        assert encoding_for(dense, kernel) == "real"
    assert encoding_for(Layout("sparse", 100), Gaussian()) == "real"
    assert encoding_for(Layout("dense", 100, step=1, encoding="int16"), Gaussian()) == "int16"


@pytest.mark.parametrize("kind", ["plain", "smooth", "alternating", "uneven", "far"])
@pytest.mark.parametrize("d", [48, 49, 50, 385])
def test_values_are_symmetric_and_as_accurate_as_plain_ones(monkeypatch, kind, d):
    X = points(kind, 107, d)
    distances = cdist(X, X, "sqeuclidean")
    kernel = Gaussian(2 / distances.mean())

    def values():
        engine = make_engine(X, kernel, tol=1e-3)
        assert engine.float32
        return engine.gram(np.arange(len(X)))

    found = values()
    monkeypatch.setattr(native.core(), "HAS_SPARE_ADDERS", False)
    plain, true = values(), np.exp(-kernel.gamma * distances)
    assert (found != plain).any()
    assert_array_equal(found, found.T)
    assert np.linalg.norm(found - true) < 2.5 * np.linalg.norm(plain - true)


@pytest.mark.parametrize("form", [np.asarray, np.float64, sparse.csr_array])
def test_queries_of_any_form_and_size_are_scored(form):
    X, gamma = points("plain", 90, 61), 0.01
    queries = X[:40] + np.float32(0.1)
    queries[0], queries[1, ::2], queries[2] = 1e30, -1e19, 0
    expansion = make_engine(X, Gaussian(gamma), tol=1e-3).expansion(np.eye(len(X)))
    true = np.exp(-gamma * cdist(X, queries, "sqeuclidean"))
    for count in 1, 5, 40:
        assert_allclose(expansion(form(queries[:count])), true[:, :count], atol=2e-6)


@pytest.mark.parametrize("learner", [SVC, SVR])
def test_a_fit_is_certified_and_the_same_on_any_threads(learner):
    X = points("smooth", 1500, 100)
    y = np.sign(X[:, 10] * X[:, 60])
    one, three = (learner(n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    assert_certified(one, X, y)
    assert violation(one, X, y) <= one.tol
    assert_array_equal(one.dual_coef_, three.dual_coef_)
