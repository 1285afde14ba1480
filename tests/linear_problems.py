"""Small problems, and objectives recomputed from a model's public attributes, for the linear
learners' tests."""

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize


def blobs(n=120, d=4, classes=2, seed=0, spread=0.7):
    """Labels are ±1 for two classes, and 0 … k − 1 for more."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, d))
    if classes == 2:
        y = np.resize([-1.0, 1.0], n)
        return X + spread * y[:, None], y
    y = np.arange(n) % classes
    return X + 2 * spread * random.normal(size=(classes, d))[y], y


def separable(n=60, d=3, seed=0, gap=0.2):
    random = np.random.default_rng(seed)
    X = random.normal(size=(4 * n, d))
    scores = X @ np.ones(d) / np.sqrt(d) - 0.4
    kept = np.flatnonzero(np.abs(scores) > gap)[:n]
    return X[kept], np.sign(scores[kept])


def with_ones(X, value=1.0):
    return np.c_[X, np.full(len(X), value)]


def hinge_objective(model, X, y, C, squared=False, penalised=False):
    slacks = np.maximum(1 - y * model.decision_function(X), 0)
    if hasattr(model, "coef_"):
        norm = np.sum(model.coef_**2) + penalised * np.sum(np.square(model.intercept_))
    else:
        norm = model.dual_coef_[0] @ model.kernel_(model.support_vectors_) @ model.dual_coef_[0]
    return norm / 2 + np.sum(C * slacks ** (1 + squared))


def documents(n, d, classes, length=15):
    """A third of a row's words are its class's."""
    random = np.random.default_rng(0)
    y, words = np.arange(n) % classes, (d * random.random((n, length)) ** 3).astype(np.int32)
    words[:, ::3] = (words[:, ::3] + 37 * y[:, None]) % d
    X = sparse.csr_matrix((np.ones(words.size), words.ravel(), np.arange(n + 1) * length), (n, d))
    X.sum_duplicates()
    return normalize(X), y
