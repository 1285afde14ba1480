"""Fits on points that are rounded to 16 bits meet the tolerance on the true points, in float64."""

import numpy as np
import pytest
from audit import assert_certified, violation
from numpy.testing import assert_array_equal
from sklearn.base import clone

from widemargin import SVC, SVR, NuSVC, OneClassSVM
from widemargin.engines.cpu.engine import NativeEngine, NativeState
from widemargin.solvers.dual import rounded_points, shrinking

MOST_ERROR_IF_WHOLE = rounded_points._MOST_FLOAT32_ERROR_IF_WHOLE


def embeddings(model, n=1000, d=130, classes=2):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(n, 10))
    X = (factors @ rng.normal(size=(10, d)) + 1.5 * rng.normal(size=(n, d))).astype(np.float32)
    noisy = factors[:, :classes] + 0.4 * rng.normal(size=(n, classes))
    return X, noisy[:, 0] if isinstance(model, SVR) else noisy.argmax(axis=1)


@pytest.fixture
def events(rounding, monkeypatch):
    """Each dual state's kind of points, and each correction, in order."""
    seen, opening, shift = [], NativeEngine.open, NativeState.shift_gradient

    def opened(engine, *arguments):
        seen.append("rounded" if engine.rounds_points else "true")
        return opening(engine, *arguments)

    monkeypatch.setattr(rounded_points, "_FEWEST_VARIABLES", 600)
    monkeypatch.setattr(rounded_points, "_MOST_FLOAT32_ERROR_IF_WHOLE", np.inf)
    monkeypatch.setattr(NativeEngine, "open", opened)
    monkeypatch.setattr(NativeState, "shift_gradient", lambda *args: seen.append("correct") or shift(*args))
    return seen


def assert_solved(model, X, y):
    assert_certified(model, X, y)
    if type(model) in (SVC, SVR) and len(model.intercept_) == 1 and "squared" not in str(model):
        assert violation(model, X, y) <= model.tol


@pytest.mark.parametrize(
    "model",
    [SVC(), SVC(kernel="poly", coef0=1, C=0.1), SVC(kernel="cosine"), SVR(), NuSVC(), OneClassSVM()],
    ids=str,
)
def test_each_formulation_is_solved_on_rounded_points(events, model):
    X, y = embeddings(model)
    assert_solved(clone(model).fit(X, y), X, y)
    assert set(events) - {"correct"} == {"rounded"}


@pytest.mark.parametrize(("C", "points"), [(1, "rounded"), (100, "true")])
def test_a_qp_that_may_become_whole_is_rounded_only_if_it_will_need_no_correction(
    events, monkeypatch, C, points
):
    monkeypatch.setattr(rounded_points, "_MOST_FLOAT32_ERROR_IF_WHOLE", MOST_ERROR_IF_WHOLE)
    SVC(C=C).fit(*embeddings(SVC()))
    assert events == [points]


def test_small_errors_need_no_correction(events):
    SVC(C=0.3).fit(*embeddings(SVC()))
    assert events == ["rounded"]


@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (SVC(C=100), 2),
        (SVC(tol=3e-5), 2),
        (SVC(C=100), 3),
        (SVR(C=30), 2),
        (SVC(loss="squared_hinge", C=100), 2),
    ],
    ids=str,
)
def test_large_errors_are_corrected(events, model, classes):
    X, y = embeddings(model, classes=classes)
    assert_solved(clone(model).fit(X, y), X, y)
    assert set(events) == {"rounded", "correct"}


def test_without_the_correction_the_tolerance_would_be_missed(events, monkeypatch):
    monkeypatch.setattr(rounded_points.RoundedPoints, "_corrects", lambda *args: False)
    model = SVC(C=100, tol=2e-4)
    X, y = embeddings(model)
    assert violation(model.fit(X, y), X, y) > model.tol


def test_a_correction_lasts_while_the_qp_is_shrunk(events, monkeypatch):
    monkeypatch.setattr(shrinking, "_LEAST_SAMPLE_SIZE", 300)
    shrink, shrunk = NativeState.shrink, []
    monkeypatch.setattr(NativeState, "shrink", lambda *args: shrunk.append(1) or shrink(*args))
    model = SVC(C=100, cache_size=2)
    X, _ = embeddings(model, n=3000)
    y = X[:, :20].sum(axis=1) > 0
    assert_solved(model.fit(X, y), X, y)
    assert shrunk
    assert set(events) == {"rounded", "correct"}


@pytest.mark.parametrize("change", ["one huge feature", "heavy tails", "two values", "near copies"])
def test_data_that_rounds_badly_is_still_solved(events, change):
    model, rng = SVC(C=30), np.random.default_rng(1)
    X, y = embeddings(model)
    if change == "one huge feature":
        X[:, 5] *= 300
    elif change == "heavy tails":
        X *= np.abs(rng.standard_t(2, X.shape[1])).astype(np.float32)
    elif change == "two values":
        X = np.where(X > 0, np.pi, -np.e).astype(np.float32) + np.float32(1e-6) * X
    else:
        X[:200], y[:200] = X[200:400] * np.float32(1.0001), 1 - y[200:400]
    assert_solved(model.fit(X, y), X, y)
    assert events[0] == "rounded"


@pytest.mark.parametrize("limit", ["_MOST_REACH", "_MOST_CORRECTIONS"])
def test_a_fit_that_corrections_cannot_save_goes_on_with_the_true_points(events, monkeypatch, limit):
    monkeypatch.setattr(rounded_points, limit, 0)
    X, y = embeddings(model := SVC(C=100))
    assert_solved(model.fit(X, y), X, y)
    assert events == ["rounded", "true"]


def test_the_threads_change_no_digit(events):
    X, y = embeddings(SVC(), n=1500)
    one, three = (SVC(C=100, n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    assert_array_equal(one.dual_coef_, three.dual_coef_)
