"""Products of points that are rounded to 16 or 8 bits, against float64, on every instruction set."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from widemargin import native
from widemargin.engines import make_engine
from widemargin.kernels import Gaussian, Polynomial

DOT = Polynomial(1, 1.0, 0.0)
WIDTHS = [128, 129, 130, 131, 200, 777]


def one_huge_feature(rng, n, d):
    return rng.normal(size=(n, d)) * np.r_[1e3, np.ones(d - 1)]


def one_long_run(rng, n, d):
    """Rows that are equal but for their signs, with all their length in one sum: the likeliest overflow."""
    X = rng.normal(size=(n, d)) / 1e3
    X[:, :64] += rng.choice([-1, 1], (n, 1)) * np.tile([1, 1, 0, 0], 16)
    return X


DATA = {
    "normal": lambda rng, n, d: rng.normal(size=(n, d)),
    "heavy tails": lambda rng, n, d: rng.standard_t(2, size=(n, d)),
    "lengths": lambda rng, n, d: rng.normal(size=(n, d)) * np.logspace(-4, 3, n)[:, None],
    "constant": lambda rng, n, d: rng.normal(size=(n, 1)) * np.ones(d),
    "one huge feature": one_huge_feature,
    "one long run": one_long_run,
}


def points(data, n, d):
    X = DATA[data](np.random.default_rng(0), n, d).astype(np.float32)
    X[1] = 0
    return X, np.linalg.norm(X.astype(np.float64), axis=1)


def rounded_products(X, bits):
    identity = sparse.eye_array(len(X), format="csr")
    return make_engine(X, DOT, tol=1e-2).rough_expansion(identity, identity, bits)


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("d", WIDTHS)
@pytest.mark.parametrize(("bits", "fewest_steps"), [(8, 88), (16, 32765)])
def test_products_have_the_errors_of_independent_roundings(rounding, data, d, bits, fewest_steps):
    X, lengths = points(data, 110, d)
    expansion = rounded_products(X, bits)
    sums = expansion.sums(X)
    assert_allclose(expansion.norms, lengths**2, rtol=1e-5)
    assert (np.abs(np.sqrt(sums.norms) - lengths) <= sums.steps * np.sqrt(d) / 2).all()
    assert (sums.steps <= lengths / fewest_steps + 1e-17).all()
    assert_allclose(sums.spreads, (sums.scores * expansion.steps[:, None]) ** 2, rtol=1e-5, atol=1e-20)
    variances = np.outer(expansion.steps**2, sums.norms) / 4 + np.outer(lengths, sums.steps) ** 2 / 12
    ratios = (sums.scores - X.astype(np.float64) @ X.T) / np.sqrt(variances + 1e-300)
    assert np.abs(ratios).max() < 5
    # Queries share their dither, so along a single direction they all have about the same error.
    assert np.sqrt(np.mean(ratios**2)) < 1.1 or data in ("constant", "one long run", "one huge feature")


@pytest.mark.parametrize("bits", [8, 16])
def test_each_packing_rounds_anew_and_the_errors_have_no_mean(rounding, bits):
    X, _ = points("normal", 20, 130)
    errors = np.array([rounded_products(X, bits).sums(X).scores for _ in range(200)])
    errors = np.delete(np.delete(errors - X.astype(np.float64) @ X.T, 1, axis=1), 1, axis=2)
    assert (np.abs(errors.mean(axis=0)) < 5 * errors.std(axis=0) / np.sqrt(len(errors))).all()


@pytest.mark.parametrize("bits", [8, 16])
def test_a_rounded_product_depends_on_no_other_query(rounding, bits):
    X, _ = points("normal", 300, 150)
    sums = rounded_products(X, bits).sums
    assert_array_equal(sums(X[::-3]).scores, sums(X).scores[:, ::-3])
    assert_array_equal(sums(sparse.csr_array(X)).scores, sums(X).scores)


def test_points_are_rounded_only_where_that_pays(monkeypatch):
    X, _ = points("normal", 700, 300)
    monkeypatch.setattr(native.core(), "rounding_pays", lambda bits: True)
    for rows, tol, bits in (
        (X, 1e-3, [8, 16]),
        (X[:, :200], 1e-3, [8]),
        (X[:, :100], 1e-3, []),
        (X.round(), 1e-3, []),
        (X, 0, []),
    ):
        assert make_engine(rows, Gaussian(0.003), tol=tol).rounding_bits() == bits


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    ("support", "rows"),
    [
        (slice(900), slice(200, 1200)),
        (slice(700), slice(700)),
        (slice(0, None, 2), slice(5, 40)),
        (slice(0), slice(5)),
    ],
)
def test_scores_that_use_symmetry_or_few_rows_are_the_plain_sums(level, support, rows, exact):
    X, _ = points("normal", 1200, 40)
    kernel, ids = Gaussian(0.02), np.arange(len(X))
    weights = np.random.default_rng(1).normal(size=len(X))[support]
    scores = make_engine(X, kernel, tol=1e-3).scores(ids[support], weights, ids[rows], exact)
    assert_allclose(scores, kernel(X[rows], X[support]) @ weights, atol=1e-11 if exact else 1e-5)
