"""Coefficients too large for float32's gradient, which is then corrected near the margin."""

import numpy as np
import pytest
from audit import assert_certified, violation
from sklearn.base import clone

from widemargin import SVC, SVR
from widemargin.engines.cpu.engine import NativeEngine
from widemargin.solvers.dual import refinement


def noisy(model, n=3000):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, 5)).astype(np.float32)
    t = np.sin(2 * X[:, 0]) + rng.standard_normal(n)
    return X, t if isinstance(model, SVR) else t > 0


@pytest.fixture
def events(monkeypatch):
    """The corrections and the changes to float64, in order."""
    seen, correct, refine = [], refinement.Refinement.correct, NativeEngine.refine
    monkeypatch.setattr(
        refinement.Refinement, "correct", lambda *args: seen.append("correct") or correct(*args)
    )
    monkeypatch.setattr(NativeEngine, "refine", lambda self: seen.append("float64") or refine(self))
    return seen


@pytest.mark.parametrize(
    "model", [SVC(C=400, gamma=0.3), SVR(C=300, gamma=0.3), SVC(C=10, kernel="poly", coef0=1)], ids=str
)
@pytest.mark.slow
def test_a_corrected_fit_stays_in_float32_and_meets_tol_exactly(events, model):
    X, y = noisy(model)
    model = clone(model).fit(X, y)
    assert set(events) == {"correct"}
    assert_certified(model, X, y)
    assert violation(model, X, y) <= model.tol


def test_a_variable_that_both_corrections_missed_is_checked_in_float64(events, monkeypatch):
    monkeypatch.setattr(refinement, "VIOLATION_IN_ERRORS", 0)
    model = SVC(C=400, gamma=0.3)
    X, y = noisy(model)
    model.fit(X, y)
    assert events == ["correct", "correct", "float64"]
    assert violation(model, X, y) <= model.tol


def test_a_variable_that_one_correction_missed_gets_another(events, monkeypatch):
    correct, reach = refinement.Refinement.correct, refinement.VIOLATION_IN_ERRORS

    def miss_at_first(*args):
        monkeypatch.setattr(refinement, "VIOLATION_IN_ERRORS", reach if events else 0)
        correct(*args)

    monkeypatch.setattr(refinement.Refinement, "correct", miss_at_first)
    model = SVC(C=400, gamma=0.3)
    X, y = noisy(model)
    model.fit(X, y)
    assert events == ["correct", "correct"]
    assert_certified(model, X, y)
    assert violation(model, X, y) <= model.tol
