"""``max_time`` in every phase of a fit. The clock is faked: it advances only when the solver works."""

import math
import time
import warnings

import numpy as np
import pytest
from audit import audit
from clocks import fake_clock
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, clusters, sample_for, scores
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from widemargin import SVC, SVCCV, SVR, NuSVC, NuSVR, OneClassSVM
from widemargin.engines import make_engine
from widemargin.engines.cpu.engine import NativeState
from widemargin.kernels import Gaussian
from widemargin.native.deadline import check_deadline, until


class Clock:
    """Each update of a gradient takes ``step`` seconds, and is then cut short if it passed the deadline."""

    def __init__(self, monkeypatch):
        self.now, self.step, self.updates = 0.0, 0.0, 0
        fake_clock(monkeypatch, lambda: self.now)
        for name in ("move", "unshrink", "screen"):
            monkeypatch.setattr(NativeState, name, self._timed(getattr(NativeState, name)))

    def _timed(self, update):
        def timed(*arguments):
            result = update(*arguments)
            self.now, self.updates = self.now + self.step, self.updates + 1
            check_deadline()
            return result

        return timed

    def fit(self, model, X, y, step):
        """The fit's warnings, joined."""
        self.now, self.step, self.updates = 0.0, step, 0
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model.fit(X, y)
        return " ".join(str(w.message) for w in caught if w.category is ConvergenceWarning)


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


def test_the_core_abandons_a_long_product_at_the_deadline():
    X = np.random.default_rng(0).standard_normal((300_000, 20))
    engine, finished = make_engine(X, Gaussian(0.1)), False
    with until(time.perf_counter()):
        engine.product(np.arange(len(X)), np.ones((1, len(X))))
        finished = True
    assert not finished
    assert engine.product(np.arange(1), np.ones((1, 1)))[0, 0] == pytest.approx(1)


def test_a_kernel_functions_own_timeout_is_not_taken_for_the_deadline():
    with pytest.raises(TimeoutError, match="server"), until(time.perf_counter() + 1e6):
        raise TimeoutError("the server")


@pytest.mark.parametrize("model", [SVC(), SVC(multi_class="crammer_singer"), SVR()], ids=str)
def test_a_fit_with_no_time_takes_a_round_and_gives_its_true_gap(model, clock):
    X, y = sample_for(model, 12_000)
    model = clone(model).set_params(max_time=0)
    assert "max_time=0" in clock.fit(model, X, y, 0.01)
    found = audit(model, X, y)
    assert len(model.support_) > 0
    assert_allclose(model.certificate_.gap, found.gap, atol=1e-4 * found.primal.max())


@pytest.mark.parametrize(
    ("model", "n"),
    [
        (SVC(), 6000),
        (SVC(C=1e4, gamma=0.01), 700),  # leaves float32 midway
        (SVC(C=math.inf, gamma=2), 700),
        (SVC(probability=True, multi_class="ovr"), 700),
        (SVC(probability=True, multi_class="crammer_singer"), 300),
        (SVC(C=math.inf, gamma=2, multi_class="crammer_singer"), 90),
        (NuSVC(probability=True), 700),
        (SVR(epsilon=0.7), 3000),
        (NuSVR(), 1500),
        (OneClassSVM(nu=0.03), 6000),
    ],
    ids=str,
)
def test_wherever_time_runs_out_the_model_is_usable_and_its_certificate_true(model, n, clock):
    X, y = sample_for(model, n)
    best = clone(model)
    assert not clock.fit(best, X, y, 0)
    best, size, unmeasured = best.certificate_, np.abs(best.certificate_.primal).max(), 0
    for updates in np.unique(np.geomspace(1, clock.updates, 5).round()):
        for step in (0.1, 10):  # with and without time for the certificate
            model = clone(model).set_params(max_time=min(step * (updates - 0.5), 1e9))
            message, told = clock.fit(model, X, y, step), model.certificate_
            assert clock.now <= model.max_time + max(model.max_time / 2, 0.5) + step
            assert ("max_time" in message) != told.converged.all()
            assert ("no time to measure" in message) == np.isneginf(told.dual).any()
            assert (told.dual <= best.primal + 1e-4 * size).all()
            assert (told.primal >= best.dual - 1e-4 * size).all()
            assert np.isfinite(scores(model, X[:50])).all()
            if getattr(model, "probability", False):
                assert_allclose(model.predict_proba(X[:50]).sum(axis=1), 1)
            unmeasured += np.isneginf(told.dual).any()
    assert unmeasured


@pytest.mark.parametrize("warm_start", [False, True])
def test_a_start_that_is_cut_short_gets_its_intercept_from_a_sample(warm_start, clock):
    X, y = blobs(3000)
    novelty, classifier = OneClassSVM(nu=0.2, warm_start=warm_start), NuSVC(warm_start=warm_start)
    for model in (novelty, classifier):
        clock.fit(model, X + 5, y, 0)
        assert "no time to measure" in clock.fit(model.set_params(max_time=1), X + 5, y, 10)
        assert clock.updates == 1
    assert np.mean(novelty.predict(X + 5) == -1) == pytest.approx(0.2, abs=0.05)
    assert classifier.score(X + 5, y) > 0.88  # the best possible is 0.92


@pytest.mark.parametrize("probability", [False, True])
def test_pairs_that_there_is_no_time_for_are_not_started(probability, clock):
    X, y = clusters(600, 20, k=200, apart=5)
    model = SVC(C=10, max_time=0.1, probability=probability)
    assert "of the 19,900 problems" in clock.fit(model, X, y, 0.1)
    solved = np.isfinite(model.certificate_.gap)
    # With probabilities, the model is that of the first fold, whose bounds are for other rows.
    assert not solved.any() if probability else 0 < solved.sum() < 1000
    assert not model.certificate_.converged[~solved].any()
    # The first class's pairs come first.
    assert_array_equal(model.predict(X[y == 0]), 0)


@pytest.mark.parametrize("options", [{}, {"probability": True}, {"multi_class": "ovr"}], ids=str)
@pytest.mark.parametrize("share", [0.0, 0.5])
def test_a_search_stops_and_warns_and_its_final_fit_counts(options, share, clock):
    X, y = clusters(150)
    model = SVCCV(Cs=[0.1, 1, 10], gammas=[0.01, 0.1, 1], cv=3, random_state=0, **options)
    assert not clock.fit(model, X, y, 0.05)
    whole, limit = model.cv_results_["mean_test_score"], share * clock.now
    assert "The search terminated early" in clock.fit(model.set_params(max_time=limit), X, y, 0.05)
    assert clock.now <= limit + 0.5
    means = model.cv_results_["mean_test_score"]
    reached = ~np.isnan(means)
    assert reached.any() == (share > 0)
    assert not reached.all()
    assert_array_equal(means[reached], whole[reached])
    assert model.best_index_ == (np.nanargmax(means) if share else 4)
    assert model.score(X, y) > 0.7


@pytest.mark.filterwarnings("ignore:The best")
@pytest.mark.parametrize("model", [SVC(probability=True, random_state=0), NuSVR(), SVCCV(cv=2)], ids=str)
def test_a_limit_that_is_not_reached_changes_nothing(model):
    X, y = sample_for(model, 700)
    free, limited = (clone(model).set_params(max_time=limit).fit(X, y) for limit in (None, 1e6))
    assert_array_equal(free.dual_coef_, limited.dual_coef_)


@pytest.mark.parametrize("k", [2, 12, 70])
@pytest.mark.parametrize("max_time", [0, 0.3, 1])
def test_a_stopped_fit_is_as_sure_as_it_is_right(k, max_time, clock):
    random, y = np.random.default_rng(k), np.arange(5200) % k
    X = random.normal(size=(k, 30))[y] * (0.2 + 0.1 * np.log(k)) + random.normal(size=(5200, 30))
    model = SVC(C=10, probability=True, max_time=max_time, random_state=0)
    clock.fit(model, X[:4200], y[:4200], 0.05)
    chances = model.predict_proba(X[4200:])
    assert chances.max(axis=1).mean() == pytest.approx(np.mean(chances.argmax(axis=1) == y[4200:]), abs=0.07)
