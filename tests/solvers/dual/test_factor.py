"""Badly conditioned QPs, which one Cholesky factor finishes (native/qp/range_space.cpp)."""

import numpy as np
import pytest
from audit import assert_certified, violation
from numpy.testing import assert_allclose, assert_array_equal
from plain_smo import smo
from sklearn import svm
from sklearn.base import clone

from widemargin import SVC, SVR, NuSVC, NuSVR
from widemargin.engines import make_engine
from widemargin.engines.base import Method, WorkingSets
from widemargin.engines.cpu.engine import NativeState
from widemargin.engines.qps import Blocks, QPBatch, Segments
from widemargin.kernels import Gaussian, Polynomial


def noisy(n, d=6):
    rng = np.random.default_rng(n)
    X = rng.standard_normal((n, d)).astype(np.float32)
    return X, np.sin(2 * X[:, 0]) + rng.standard_normal(n)


def one_qp(X, y, C, kernel, sums, tol=1e-3):
    everyone, first = np.arange(len(X)), np.array([0])
    segments, group = (
        Segments.of(Blocks.single(everyone), first[None]),
        (everyone % max(sums, 1)).astype(np.int8),
    )
    qps = QPBatch(segments, y, np.minimum(C * y, 0), np.maximum(C * y, 0), sums, group=group)
    state = make_engine(X, kernel, tol=tol).open(qps, np.zeros(len(X)), -y)
    return qps, state, WorkingSets(first, np.array([0, len(X)]), everyone)


def limits(tolerance):
    return np.array([tolerance]), np.array([10**7]), 1e6


@pytest.mark.parametrize("sums", [0, 1, 2])
@pytest.mark.parametrize(("kernel", "C"), [(Gaussian(0.2), 30), (Polynomial(5, 0.1, 1), 1)], ids=str)
def test_a_few_steps_reach_the_optimum_from_near_it(level, kernel, C, sums):
    X, t = noisy(900)
    X[-20:], y = X[:20], np.sign(t)  # equal points make the matrix singular
    qps, state, sets = one_qp(X, y, C, kernel, sums)
    state.move(sets, state.solve_by_blocks(sets, *limits(0.01), Method.BLOCKS)[0])
    beta, steps = state.solve_by_blocks(sets, *limits(2e-4), Method.FACTOR)
    assert 0 < steps[0] < 10
    assert ((qps.lower <= beta) & (beta <= qps.upper)).all()
    assert_allclose(np.bincount(qps.group, beta)[:sums], 0, atol=1e-9)
    descent = y - kernel(X.astype(np.float64)) @ beta
    for group in np.unique(qps.group):
        own = qps.group == group
        rising, falling = descent[own & (beta < qps.upper)].max(), descent[own & (beta > qps.lower)].min()
        assert (rising - falling if sums else max(rising, -falling)) <= 1e-3


def test_factors_made_at_once_are_those_made_in_turn():
    X, t = noisy(900)
    segments = Segments.of(Blocks.single(np.arange(900)), np.zeros((3, 1), np.int64))
    y = np.sign(t - np.array([[0], [0.3], [-0.3]])).ravel()
    qps = QPBatch(segments, y, np.minimum(30 * y, 0), np.maximum(30 * y, 0), 1)
    state = make_engine(X, Gaussian(0.2), tol=1e-3).open(qps, np.zeros(len(y)), -y)
    sets = WorkingSets(np.arange(3), segments.offsets, np.arange(len(y)))

    def solve(sets, tolerance, method):
        each = np.ones_like(sets.which)
        return state.solve_by_blocks(sets, tolerance * each, 10**7 * each, 1e6, method)

    state.move(sets, solve(sets, 0.01, Method.BLOCKS)[0])
    beta, steps = solve(sets, 2e-4, Method.FACTOR)
    assert steps.all()
    in_turn = [solve(sets.of(sets.which == k), 2e-4, Method.FACTOR)[0] for k in range(3)]
    assert_array_equal(beta, np.concatenate(in_turn))


def test_far_from_the_optimum_it_leaves_the_coefficients_alone(level):
    X, t = noisy(900)
    _, state, sets = one_qp(X, np.sign(t), 30, Gaussian(0.2), 1)
    state.move(sets, state.solve(sets, np.array([1e-3]), np.array([200]), 1e6)[0])
    beta, steps = state.solve_by_blocks(sets, *limits(1e-3), Method.FACTOR)
    assert steps[0] == 0
    assert_array_equal(beta, state.beta)


def test_in_float64_it_finds_plain_smos_coefficients_in_a_fraction_of_the_steps(level):
    X, t = noisy(700)
    X, y, kernel = X.astype(np.float64), np.sign(t), Gaussian(0.2)
    qps, state, sets = one_qp(X, y, 30, kernel, 1, tol=0)
    beta, steps = state.solve(sets, *limits(1e-8))
    expected, plain_steps = smo(kernel(X), y, qps.lower, qps.upper, np.zeros(len(y)), 1e-8)
    assert_allclose(beta, expected, atol=1e-4)
    assert steps[0] < plain_steps / 4


@pytest.mark.parametrize(
    "model", [SVC(C=100), NuSVC(tol=1e-5), SVR(C=30), NuSVR(C=30)], ids=lambda model: type(model).__name__
)
@pytest.mark.slow
def test_small_stiff_fits_are_libsvms_in_few_steps(model):
    X, t = noisy(1000)
    y = t if isinstance(model, SVR | NuSVR) else t > 0
    settings = {name: getattr(model, name) for name in ("C", "tol") if hasattr(model, name)}
    ours, theirs = clone(model).fit(X, y), getattr(svm, type(model).__name__)(**settings).fit(X, y)
    assert_certified(ours, X, y)
    assert np.max(ours.n_iter_) < np.max(theirs.n_iter_) / 2
    exact = clone(theirs).set_params(tol=1e-6).fit(X, y)
    score = "predict" if y is t else "decision_function"
    assert_allclose(getattr(ours, score)(X), getattr(exact, score)(X), atol=1e-2)


@pytest.mark.slow
def test_a_large_stiff_fit_ends_with_a_factor_and_is_the_same_on_any_threads(monkeypatch):
    factored, solve = [], NativeState.solve_by_blocks

    def spy(*args, method):
        beta, steps = solve(*args, method)
        factored.append(method == Method.FACTOR and steps[0] > 0)
        return beta, steps

    monkeypatch.setattr(NativeState, "solve_by_blocks", spy)
    X, t = noisy(6000)
    one, three = (SVC(C=50, n_jobs=n_jobs).fit(X, t > 0) for n_jobs in (1, 3))
    assert any(factored)
    assert_array_equal(one.dual_coef_, three.dual_coef_)
    assert_certified(one, X, t > 0)
    assert violation(one, X, t > 0) <= one.tol


def test_a_matrix_of_low_rank_is_left_to_the_active_set_method_early():
    X, t = noisy(2000, d=3)
    model = SVC(C=1e4, gamma=0.01).fit(X, t > 0)
    assert_certified(model, X, t > 0)
    assert model.n_iter_[0] < 25 * len(X)  # waiting for SMO to crawl would take 33
