import math

import numpy as np
import pytest
from audit import assert_certified
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV

from widemargin import SVC, SVCCV, SVR
from widemargin.engines import make_engine
from widemargin.engines.base import WorkingSets
from widemargin.engines.cpu.engine import NativeEngine
from widemargin.engines.qps import Blocks, Segments
from widemargin.kernels import Gaussian
from widemargin.problems.budget import Budget
from widemargin.solvers.dual.rounding import Rounding
from widemargin.solvers.dual.working_set import minimise
from widemargin.solvers.formulations.margins import SoftMargin


def waves(n, noise=0.02, d=3):
    rng = np.random.default_rng(3)
    X = rng.uniform(size=(n, 3))
    t = np.sin(6 * X[:, 0]) * X[:, 1] + noise * rng.standard_normal(n)
    return X @ np.linalg.qr(rng.standard_normal((d, 3)))[0].T, t


def one_qp(y, margin):
    segments = Segments.of(Blocks.single(np.arange(len(y))), np.array([[0]]))
    return margin.qps(segments, np.where(y, 1.0, -1.0), np.ones(len(y)))


@pytest.mark.parametrize(
    "options",
    [{}, {"loss": "squared_hinge"}, {"fit_intercept": False}, {"kernel": "poly", "coef0": 1, "C": 1}],
    ids=str,
)
@pytest.mark.slow
def test_long_fits_are_certified(level, options):
    X, t = waves(24_000)
    assert_certified(SVC(**{"C": 10, "gamma": 5, **options}).fit(X, t > 0.3), X, t > 0.3)


def test_a_long_hard_margin_is_certified():
    X, t = waves(20_000, noise=0)
    X, y = X[abs(t - 0.3) > 0.02], t[abs(t - 0.3) > 0.02] > 0.3
    assert_certified(SVC(C=math.inf, gamma=5).fit(X, y), X, y)


def test_a_long_regression_is_certified():
    X, t = waves(20_000, noise=0.04)
    assert_certified(SVR(gamma=5).fit(X, t), X, t)


@pytest.mark.parametrize("multi_class", ["ovo", "ovr"])
@pytest.mark.slow
def test_classes_whose_rows_outgrow_the_cache_are_certified(multi_class):
    X, t = waves(15_000, d=48)
    y = np.digitize(t, [-0.2, 0.2])
    assert_certified(SVC(C=10, gamma=5, cache_size=10, multi_class=multi_class).fit(X, y), X, y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("max_iter", [30, 1000, 2500])
def test_a_fit_that_is_stopped_while_shrunk_reports_the_objectives_of_all_rows(max_iter):
    X, t = waves(24_000)
    y = np.where(t > 0.3, 1, -1)
    model = SVC(C=10, gamma=5, max_iter=max_iter).fit(X, y)
    primal = 0.5 / model.margin_**2 + 10 * np.maximum(1 - y * model.decision_function(X), 0).sum()
    assert_allclose(model.certificate_.primal, primal, rtol=1e-4)


@pytest.mark.filterwarnings("ignore:The best")
def test_held_out_points_that_were_set_aside_get_their_scores():
    X, t = waves(18_000)
    options = {"cv": 2, "scoring": "average_precision"}
    ours = SVCCV(Cs=[3, 10], gammas=[5], **options).fit(X, t > 0.3)
    theirs = GridSearchCV(SVC(gamma=5), {"C": [3, 10]}, refit=False, **options).fit(X, t > 0.3)
    assert_allclose(*(search.cv_results_["mean_test_score"] for search in (ours, theirs)), atol=1e-5)


def test_a_long_fit_computes_few_more_values_than_its_solution_needs():
    X, t = waves(100_000)
    engine = make_engine(X, Gaussian(5), tol=1e-3)
    solution = minimise(one_qp(t > 0.3, SoftMargin(10)), engine, Budget())
    assert engine._cache[1].computed < 2 * np.count_nonzero(solution.beta) * len(X)


@pytest.mark.parametrize("squared", [False, True])
def test_nested_shrinking_leave_the_true_gradient(level, squared):
    X, t = waves(6000)
    qps, rng = one_qp(t > 0, SoftMargin(1, squared)), np.random.default_rng(0)
    state = make_engine(X, Gaussian(5)).open(qps, np.zeros(len(X)), -qps.linear)
    which, everything = np.array([0]), np.array([len(X)])

    def move(count):
        live = state.select(which, everything, everything).sets.variables
        chosen = np.sort(rng.choice(live, count, replace=False))
        state.move(WorkingSets(which, np.array([0, count]), chosen), qps.linear[chosen] * rng.random(count))

    # Few moves are added to all variables, and many to just those that were set aside.
    for count in (3, 400):
        for quota in (800, 200):
            state.shrink(which, np.array([quota]), np.array([quota]))
            move(count)
        state.unshrink(which)
        move(count)
        state.unshrink(which)
        support = np.flatnonzero(state.beta)
        expected = Gaussian(5)(X, X[support]) @ state.beta[support] - qps.linear + squared * state.beta / 2
        assert_allclose(state.gradient(), expected, atol=1e-10)


@pytest.mark.parametrize("step", [0.01, 0.1, 0.4])
def test_a_screen_takes_back_every_variable_that_has_come_to_violate(step):
    X, t = waves(8000)
    qps, engine = one_qp(t > 0.3, SoftMargin(1, intercept=False)), make_engine(X, Gaussian(5))
    solution = minimise(qps, engine, Budget())
    state, which = engine.open(qps, solution.beta, solution.gradient()), np.array([0])
    state.shrink(which, np.array([1]), np.array([0]))
    everything = np.array([len(X)])
    one = state.select(which, everything, everything).sets.variables[:1]
    state.move(WorkingSets(which, np.array([0, 1]), one), state.beta[one] + step)
    assert 0 < state.screen(which, np.array([1e-9]))[0] < len(X) / 2

    live, support = state.select(which, everything, everything).sets, np.flatnonzero(state.beta)
    gradient = Gaussian(5)(X, X[support]) @ state.beta[support] - qps.linear
    assert_allclose(state.gradient_at(live), gradient[live.variables], atol=1e-9)
    aside = np.setdiff1d(np.arange(len(X)), live.variables)
    assert not state.beta[aside].any()
    assert (gradient[aside] * qps.linear[aside] > 0).all()


def test_a_rough_certificate_is_measured_again_without_leaving_float32(monkeypatch):
    X, t = waves(6000)
    monkeypatch.setattr(Rounding, "gap_error", lambda self, which, *_: np.full(len(which), 1e9))
    monkeypatch.setattr(NativeEngine, "refine", lambda self: pytest.fail("the fit went on in float64"))
    model = SVC(C=10, gamma=5).fit(X, t > 0.3)
    assert_allclose(model.certificate_.primal, assert_certified(model, X, t > 0.3).primal, rtol=1e-10)
