"""Products of points that are rounded to 16 or 8 bits, against float64, on every instruction set."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from widemargin import native
from widemargin.engines import make_engine
from widemargin.engines.cpu.layouts import rounded_layout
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


def rounded_products(X, bits, queries, threads=2):
    engine = make_engine(X, DOT, tol=1e-2, n_jobs=threads)
    tiles = engine._make_tiles(rounded_layout(engine._fastest, DOT, bits), True)
    engine._tiles = tiles
    return engine.expansion(np.eye(len(X)))(queries)


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("d", WIDTHS)
def test_sixteen_bits_stay_within_the_rounding_of_the_two_points(rounding, data, d):
    X, lengths = points(data, 110, d)
    errors = rounded_products(X, 16, X) - X.astype(np.float64) @ X.T
    # No step is over 1/32766 of its point's length, and each feature moves by at most half a step.
    assert (np.abs(errors) <= 1.01 * np.sqrt(d) / 32766 * np.outer(lengths, lengths)).all()
    relative = errors / np.maximum(np.outer(lengths, lengths), 1e-300)
    assert np.sqrt(np.mean(relative**2)) < 0.41 / 32766
    assert np.abs(relative.diagonal()).max() < 1e-6


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("d", WIDTHS)
def test_eight_bits_have_the_errors_of_independent_roundings(rounding, data, d):
    X, lengths = points(data, 110, d)
    identity = sparse.eye_array(len(X), format="csr")
    sums = make_engine(X, DOT, tol=1e-2).rough_expansion(identity, identity, 0.5)(X)
    assert_allclose(sums.norms, lengths**2, rtol=1e-5)
    assert (sums.steps <= lengths / 88 + 1e-17).all()
    # For the dot product, a spread is the square of half the row's step times the query's length.
    variances = sums.spreads + np.outer(lengths, sums.steps) ** 2 / 12
    ratios = (sums.scores - X.astype(np.float64) @ X.T) / np.sqrt(variances + 1e-300)
    assert np.abs(ratios).max() < 5
    # Queries share their dither, so along a single direction they all have about the same error.
    assert np.sqrt(np.mean(ratios**2)) < 1.1 or data in ("constant", "one long run", "one huge feature")


@pytest.mark.parametrize("bits", [16, 8])
def test_a_rounded_product_depends_on_no_other_query_nor_on_the_threads(rounding, bits):
    X, _ = points("normal", 300, 150)
    whole = rounded_products(X, bits, X)
    assert_array_equal(rounded_products(X, bits, X[::-3], threads=1), whole[:, ::-3])
    assert_array_equal(rounded_products(X, bits, sparse.csr_array(X)), whole)


def test_points_are_rounded_only_where_that_pays(monkeypatch):
    X, _ = points("normal", 700, 300)
    monkeypatch.setattr(native.core(), "rounding_pays", lambda bits: True)
    for rows, tol, rounds in (
        (X, 1e-3, True),
        (X[:, :100], 1e-3, False),
        (X.round(), 1e-3, False),
        (X, 0, False),
    ):
        engine = make_engine(rows, Gaussian(0.003), tol=tol)
        identity = sparse.eye_array(len(X), format="csr")
        assert (engine.rough_expansion(identity, identity, 0.5) is not None) == rounds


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
