"""Small seeded data sets for the kernel SVMs' tests."""

import numpy as np


def blobs(n=200, d=4, seed=0):
    """Labels alternate between −1 and +1, and each feature is a standard normal plus 0.7 times the label."""
    y = np.resize([-1, 1], n)
    return np.random.default_rng(seed).standard_normal((n, d)) + 0.7 * y[:, None], y


def clusters(n=60, d=4, k=3, apart=1.0, seed=0):
    """``k`` classes of equal size in random order, about centres that lie ``apart`` along the axes."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(n) % k
    centres = np.eye(k, d) * 2 if k <= d else rng.standard_normal((k, d))
    return rng.standard_normal((n, d)) + apart * centres[y], y


def waves(n=80, d=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    return X, np.sin(2 * X[:, 0]) + X[:, -1] / 2 + 0.2 * rng.standard_normal(n)


def sample_for(model, n=80, d=4, k=3, seed=0):
    """Data of the kind that the estimator takes."""
    return waves(n, d, seed) if "SVR" in type(model).__name__ else clusters(n, d, k, seed=seed)


def scores(model, X):
    return model.decision_function(X) if hasattr(model, "decision_function") else model.predict(X)
