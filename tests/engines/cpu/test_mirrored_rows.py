"""New kernel rows take from cached ones the values that symmetry gives."""

import numpy as np
import pytest
from audit import assert_certified, violation

from widemargin import SVC, SVR
from widemargin.engines.cpu.engine import NativeEngine


@pytest.mark.parametrize(("learner", "classes"), [(SVC, 2), (SVC, 3), (SVR, 2)])
@pytest.mark.parametrize("tol", [1e-3, 1e-7], ids=["float32", "float64"])
@pytest.mark.slow
def test_values_between_support_vectors_are_computed_about_once(level, monkeypatch, learner, classes, tol):
    counts, forget = [], NativeEngine.forget
    monkeypatch.setattr(
        NativeEngine, "forget", lambda self: counts.append(self._cache[1].computed) or forget(self)
    )
    # Otherwise so noisy a problem would be solved as one working set, without cached rows.
    monkeypatch.setattr("widemargin.engines.strategy._NOISY_SUPPORT_SHARE", 2)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1701, 450)).astype(np.float32)
    y = (X[:, :classes] + rng.normal(size=(len(X), classes))).argmax(axis=1)
    X = np.tile(X, 7) if level == "avx512" else X  # there, only wider points are worth a copy
    model = learner(tol=tol).fit(X, y)
    assert_certified(model, X, y)
    if classes == 2:
        assert violation(model, X, y) <= tol
        assert 0.5 < counts[0] / (len(model.support_) * len(X)) < 0.85
