"""The intercept of a fit with no free support vector, which is the middle of a range."""

import numpy as np
import pytest
from sklearn.base import clone

from widemargin import SVR, NuSVR


def sample(n, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4))
    return X, np.sin(X[:, 0]) + rng.normal(size=n) / 2


@pytest.mark.parametrize("n", [40, 600])
def test_nu_regression_takes_the_middle_of_each_side_of_the_tube(n):
    X, y = sample(n, 0)
    model = NuSVR(C=4 / n, nu=0.5, gamma=0.01, tol=1e-8).fit(X, y)
    assert np.abs(model.dual_coef_[0]).tolist() == [model.C] * (n // 2)
    errors, outside = np.sort(y - model.predict(X)), n // 4
    edges = errors[[outside - 1, outside, -outside - 1, -outside]]
    assert edges.mean() == pytest.approx(0, abs=1e-7)


@pytest.mark.parametrize(("n", "seed"), [(40, 43), (40, 46), (40, 66), (600, 24)])
def test_the_intercept_does_not_depend_on_the_start(n, seed, tiny_fits_start_warm):
    (X, y), cold = sample(n, seed), SVR(C=4 / n, epsilon=0.3, gamma=0.05, tol=1e-8)
    warm = clone(cold).set_params(warm_start=True).fit(X, y).fit(X[2:], y[2:])
    assert warm.support_.tolist() == cold.fit(X[2:], y[2:]).support_.tolist()
    assert warm.intercept_ == pytest.approx(cold.intercept_, abs=1e-7)
