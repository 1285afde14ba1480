"""Fits on many real features, whose certificates and violations are recomputed in float64."""

import numpy as np
import pytest
from audit import audit, violation

from widemargin import SVC


def embeddings(change, n=2200, d=260):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(n, 10))
    X = factors @ rng.normal(size=(10, d)) + 1.5 * rng.normal(size=(n, d))
    y = factors[:, 0] + rng.normal(size=n) > 0
    if change == "one huge feature":
        X[:, 5] *= 30
    elif change == "heavy tails":
        X *= rng.standard_cauchy(d)
    elif change == "near copies":
        X[: n // 2] = X[n // 2 :] + 1e-3 * rng.normal(size=(n // 2, d))
    return X.astype(np.float32), y


@pytest.mark.parametrize("change", [None, "one huge feature", "heavy tails", "near copies"])
@pytest.mark.slow
def test_the_certificate_and_the_tolerance_hold_to_the_digits_of_float32(change):
    X, y = embeddings(change)
    model = SVC(C=0.3).fit(X, y)
    found, told = audit(model, X, y), model.certificate_
    assert violation(model, X, y) <= model.tol
    for name in ("primal", "dual", "gap"):
        assert abs(getattr(told, name) - getattr(found, name)) <= 1e-7 * found.primal, name
