"""Block coordinate descent and sweeps, which noisy data gets where kernel values are cheap."""

import numpy as np
import pytest
from audit import assert_certified, violation
from sklearn import svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from widemargin import SVC, SVR, NuSVC, NuSVR
from widemargin.engines import make_engine
from widemargin.engines.base import Method, WorkingSets
from widemargin.engines.cpu.engine import NativeState
from widemargin.engines.qps import Blocks, QPBatch, Segments
from widemargin.engines.strategy import FEWEST_FREE_FOR_ONLY_SWEEPS
from widemargin.fitting.dual import DualFitter
from widemargin.kernels import Gaussian, Laplacian
from widemargin.problems.budget import Budget, Outcome
from widemargin.problems.problem import Problem
from widemargin.solvers.dual import schedule
from widemargin.solvers.dual.shrinking import Shrinking


def table(n, numbers=5):
    """Numbers and one category, with a target that is mostly noise."""
    rng = np.random.default_rng(n)
    X = np.c_[rng.standard_normal((n, numbers)), np.eye(6)[rng.integers(6, size=n)]].astype(np.float32)
    return X, np.sin(2 * X[:, 0]) + X[:, -1] + rng.standard_normal(n)


@pytest.fixture
def calls(monkeypatch):
    """The method of each call of the solvers."""
    seen, solve = [], NativeState.solve_by_blocks
    monkeypatch.setattr(
        NativeState, "solve_by_blocks", lambda *args, method: seen.append(method) or solve(*args, method)
    )
    return seen


@pytest.mark.parametrize("method", [Method.BLOCKS, Method.SWEEP])
@pytest.mark.parametrize("sums", [0, 1, 2])
def test_a_solve_keeps_the_constraints_and_the_true_gradient(level, sums, method):
    rng, (X, _), kernel = np.random.default_rng(sums), table(1500), Gaussian(0.4)
    # Two variables on each point, as in regression, and some that cannot move.
    segments = Segments.of(Blocks.single(np.arange(1500)), np.zeros((1, 2), dtype=np.int64))
    lower, upper = -rng.choice([0, 1.0], 3000), rng.choice([0, 2.0], 3000)
    group = rng.integers(sums or 1, size=3000, dtype=np.int8)
    signs, diagonal = rng.choice(np.int8([-1, 1]), 3000), rng.choice([0, 0.5], 3000)
    qps = QPBatch(segments, rng.normal(size=3000), lower, upper, sums, diagonal, group, signs)
    state = make_engine(X, kernel, tol=1e-3).open(qps, np.zeros(3000), -qps.linear)
    movable = np.flatnonzero(lower < upper)
    sets = WorkingSets(np.array([0]), np.array([0, len(movable)]), movable)
    for _ in range(2):
        beta, _ = state.solve_by_blocks(sets, np.array([1e-3]), np.array([10**7]), 1e6, method)
        assert state.move(sets, beta)[0] <= 0
    beta = state.beta
    assert ((lower <= beta) & (beta <= upper)).all()
    np.testing.assert_allclose(np.bincount(group, signs * beta)[:sums], 0, atol=1e-9)
    gradient = kernel(X[segments.points]) @ beta + diagonal * beta - qps.linear
    np.testing.assert_allclose(state.gradient(), gradient, atol=1e-4)
    selection = state.select(sets.which, np.array([1]), np.array([1]))
    assert (selection.highest - selection.lowest).max() <= (2.0 if method == Method.SWEEP else 1e-3)


@pytest.mark.parametrize(
    "model",
    [SVC(C=5), SVC(C=5, fit_intercept=False), SVC(loss="squared_hinge"), NuSVC(nu=0.6), SVR(C=3), NuSVR(C=3)],
    ids=str,
)
@pytest.mark.slow
def test_noisy_fits_are_swept_and_certified(calls, model):
    X, t = table(7000)
    y = t if isinstance(model, SVR | NuSVR) else t > 0
    assert_certified(clone(model).set_params(gamma=0.4).fit(X, y), X, y)
    assert Method.BLOCKS in calls
    assert Method.SWEEP in calls or isinstance(model, NuSVC | NuSVR)


@pytest.mark.slow
@pytest.mark.parametrize(("kernel", "numbers"), [("laplacian", 16), ("chi2", 1)])
def test_the_other_exponential_kernels_are_swept_and_certified(calls, kernel, numbers):
    X, t = table(6000, numbers)
    X = np.exp(X / 2)
    assert_certified(SVC(kernel=kernel).fit(X, t > 0), X, t > 0)
    assert Method.SWEEP in calls


@pytest.mark.parametrize("degree", [2, 5])
@pytest.mark.slow
def test_a_polynomial_is_swept_and_certified(calls, degree):
    X, t = table(7000)
    model = SVC(kernel="poly", degree=degree, gamma=0.1, coef0=1).fit(X, t > 0)
    assert_certified(model, X, t > 0)
    assert violation(model, X, t > 0) <= model.tol
    assert Method.SWEEP in calls


@pytest.mark.slow
@pytest.mark.parametrize("intercept", [True, False])
def test_a_squared_hinge_with_many_free_variables_needs_few_kernel_rows(calls, intercept, monkeypatch):
    rows, move = [], NativeState.move

    def counted(state, sets, beta):
        rows.append(np.count_nonzero(beta != state.beta[sets.variables]))
        return move(state, sets, beta)

    monkeypatch.setattr(NativeState, "move", counted)
    X, t = table(10_000)
    model = SVC(loss="squared_hinge", fit_intercept=intercept).fit(X, t > 0)
    assert_certified(model, X, t > 0)
    assert calls[-1] == Method.SWEEP
    assert sum(rows) <= 7.5 * len(X)


def test_a_squared_hinge_sets_clear_points_aside_and_ignores_the_threads(monkeypatch):
    shrunk, shrink = [], Shrinking._shrink_for_sweeps
    monkeypatch.setattr(Shrinking, "_shrink_for_sweeps", lambda *a: shrunk.append(shrink(*a)) or shrunk[-1])
    monkeypatch.setattr(schedule, "FEWEST_FREE_FOR_ONLY_SWEEPS", 3000)
    X, t = table(6000)
    y = t + 2 * X[:, 1] > 0
    one, three = (SVC(loss="squared_hinge", C=0.3, n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    assert any(shrunk)
    np.testing.assert_array_equal(one.dual_coef_, three.dual_coef_)
    assert_certified(one, X, y)


@pytest.mark.slow
def test_a_narrow_kernel_leaves_a_squared_hinge_to_blocks(calls):
    X, t = table(11_000)
    model = SVC(loss="squared_hinge", C=10, gamma=2).fit(X, t > 0)
    assert_certified(model, X, t > 0)
    assert np.count_nonzero(model.dual_coef_) > FEWEST_FREE_FOR_ONLY_SWEEPS
    assert calls[-1] == Method.BLOCKS


def test_a_rough_kernel_caches_its_rows_while_c_is_large(calls):
    X, t = table(5200, 16)
    with DualFitter(X, Laplacian(0.05), 1e-3) as fitter:
        for C in (1, 10, 1):
            calls.clear()
            problem = Problem("hinge", (t > 0).astype(int), np.ones(len(t)), C, classes=np.arange(2))
            assert fitter.solve(problem, Budget()).outcome[0] == Outcome.CONVERGED
            assert fitter.engine.strategy.caches == (C > 1) == (not calls)


@pytest.mark.slow
def test_the_model_is_scikit_learns_on_any_number_of_threads(calls):
    X, t = table(6000, numbers=20)
    one, three = (SVC(C=3, n_jobs=n_jobs).fit(X, t > 0) for n_jobs in (1, 3))
    assert calls
    np.testing.assert_array_equal(one.dual_coef_, three.dual_coef_)
    expected = svm.SVC(C=3).fit(X, t > 0).decision_function(X[:500])
    np.testing.assert_allclose(one.decision_function(X[:500]), expected, atol=5e-3)


@pytest.mark.slow
def test_points_without_near_neighbours_take_few_steps(calls):
    X, t = table(8000)
    model = SVC(C=2, gamma=8).fit(X, t > 0)
    assert_certified(model, X, t > 0)
    assert calls
    assert model.n_iter_[0] < 10 * len(X)


def test_a_sweep_stops_at_max_iter_with_its_true_gap(calls):
    X, t = table(12_000)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = SVC(C=5, gamma=0.4, max_iter=15_000).fit(X, t > 0)
    assert calls[-1] == Method.SWEEP
    assert model.n_iter_.tolist() == [15_000]
    norm = 1 / model.margin_[0] ** 2
    assert model.certificate_.primal[0] == pytest.approx(norm / 2 + 5 * model.slack(X, t > 0).sum(), rel=1e-4)
