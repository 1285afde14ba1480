"""The samples that come before a long fit with a time limit or a progress bar."""

import math

import numpy as np
import pytest
from clocks import fake_clock
from sklearn.exceptions import ConvergenceWarning

from widemargin import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from widemargin.estimators.progress_bar import FitProgress
from widemargin.fitting.samples import Sample
from widemargin.solvers.dual.working_set import Descent


def noisy(n, d=4):
    rng = np.random.default_rng(n)
    X = rng.standard_normal((n, d))
    return X, X[:, 0] * X[:, 1] + 0.5 * rng.standard_normal(n)


def run_out_of_time_in_the_second_round(monkeypatch, rows):
    """The clock stands still through the samples, and jumps once the whole fit has begun."""
    now, update = [0.0], Descent._update
    fake_clock(monkeypatch, lambda: now[0])

    def timed(descent, step):
        update(descent, step)
        now[0] += 60 * (len(descent.beta) >= rows)

    monkeypatch.setattr(Descent, "_update", timed)


@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (SVC(C=10), 2),
        (SVC(C=10, loss="squared_hinge"), 2),
        (SVC(C=10), 3),
        (SVC(multi_class="crammer_singer"), 3),
        (NuSVC(nu=0.6), 2),
        (SVR(C=10), 0),
        (NuSVR(C=10), 0),
    ],
)
def test_a_stopped_fit_predicts_as_well_as_a_fit_of_a_sample(monkeypatch, model, classes):
    (X, t), (X_test, t_test) = noisy(30_000), noisy(5000)
    cuts = [-0.4, 0.4] if classes == 3 else [0]
    y, y_test = (np.digitize(values, cuts) if classes else values for values in (t, t_test))
    expected = model.set_params(max_time=None).fit(X[:2000], y[:2000]).score(X_test, y_test)
    run_out_of_time_in_the_second_round(monkeypatch, len(X))
    # A squared loss's first sweep already beats the sample, so that model is kept, with its gap.
    stands_in = getattr(model, "loss", "") != "squared_hinge"
    with pytest.warns(ConvergenceWarning, match="no time to measure" if stands_in else "The duality gap is"):
        model.set_params(max_time=100).fit(X, y)
    assert model.score(X_test, y_test) > expected - 0.02
    assert np.isinf(model.certificate_.gap).any() == stands_in


def test_pairs_that_were_never_started_get_a_samples_model(monkeypatch):
    rng = np.random.default_rng(0)
    y = rng.integers(40, size=22_000)
    X = 2 * rng.standard_normal((40, 6))[y] + rng.standard_normal((len(y), 6))
    expected = SVC().fit(X[:2000], y[:2000]).score(X[20_000:], y[20_000:])
    run_out_of_time_in_the_second_round(monkeypatch, 400_000)
    with pytest.warns(ConvergenceWarning, match="no time to measure"):
        model = SVC(max_time=1).fit(X[:20_000], y[:20_000])
    assert model.score(X[20_000:], y[20_000:]) > expected - 0.02


def test_a_stopped_one_class_fit_leaves_a_share_nu_outside(monkeypatch):
    X, X_test = noisy(30_000)[0], noisy(5000)[0]
    run_out_of_time_in_the_second_round(monkeypatch, len(X))
    with pytest.warns(ConvergenceWarning, match="no time to measure"):
        outside = OneClassSVM(nu=0.3, gamma=0.05, max_time=100).fit(X).predict(X_test) < 0
    lengths = np.linalg.norm(X_test, axis=1)
    assert np.mean(outside == (lengths > np.quantile(lengths, 0.7))) > 0.97


def test_a_limit_that_is_not_reached_or_a_progress_bar_changes_no_digit(monkeypatch):
    (X, t), seen, largest = noisy(17_000), [], Sample.largest
    monkeypatch.setattr(Sample, "largest", lambda *args: seen.append(largest(*args)) or seen[-1])
    plain = SVC().fit(X, t > 0)
    assert not any(seen)
    for model in (SVC(max_time=1e5), SVC(verbose=True)):
        np.testing.assert_array_equal(model.fit(X, t > 0).dual_coef_, plain.dual_coef_)
        assert seen[-1]


@pytest.mark.parametrize("model", [SVC(multi_class="crammer_singer"), SVC(C=np.inf), NuSVC(nu=1e-4)])
def test_samples_cope_with_a_class_of_two_rows(model):
    X = noisy(17_000)[0]
    y = (X[:, 0] > 0).astype(int)
    X[:, 0] += 4 * y
    X[:2], y[:2] = X[:2] + 12, 2
    plain = model.set_params(max_time=None).fit(X, y).dual_coef_
    np.testing.assert_array_equal(model.set_params(max_time=1e5).fit(X, y).dual_coef_, plain)


def test_with_a_forecast_the_bar_moves_between_rounds_and_never_fills_early(monkeypatch):
    now = [0.0]
    fake_clock(monkeypatch, lambda: now[0])
    progress = FitProgress()
    progress.report(0.1, 2.0)
    assert (progress.done(), math.isnan(progress.seconds_left())) == (0.1, True)
    progress.forecast(100)
    now[0] = 25
    assert (progress.done(), progress.seconds_left()) == (0.25, 75)
    now[0] = 1000
    assert 0.9 < progress.done() < 1
