"""A low-rank model's objective and optimum, computed without the solver."""

import numpy as np
from sklearn.base import is_classifier
from sklearn.svm import SVC, SVR

from widemargin._arrays import dense


def gram(model, U, V):
    return model.kernel_(dense(U).astype(float), dense(V).astype(float))


def targets(model, y):
    """A row for each problem."""
    if not is_classifier(model):
        return np.asarray(y, float)[None]
    signs = np.where(model.classes_[:, None] == y, 1.0, -1.0)
    return signs[1:] if len(signs) == 2 else signs


def primal(model, X, y, weights=1.0):
    coefficients, vectors, t = dense(model.dual_coef_), model.support_vectors_, targets(model, y)
    scores = coefficients @ gram(model, vectors, X) + model.intercept_[:, None]
    slacks = 1 - t * scores if is_classifier(model) else np.abs(t - scores) - model.epsilon
    norms = ((coefficients @ gram(model, vectors, vectors)) * coefficients).sum(axis=1)
    return norms / 2 + model.C * (weights * np.maximum(slacks, 0)).sum(axis=1)


def optimum(model, X, y, weights=None):
    """LIBSVM's dual objective for each problem, under the kernel that is projected on the model's basis."""
    values = gram(model, model.support_vectors_, X)
    K = values.T @ np.linalg.solve(gram(model, model.support_vectors_, model.support_vectors_), values)
    found = []
    for t in targets(model, y):
        options = {"kernel": "precomputed", "C": model.C, "tol": 1e-6}
        peer = SVC(**options) if is_classifier(model) else SVR(epsilon=model.epsilon, **options)
        beta, at = peer.fit(K, t, weights).dual_coef_[0], peer.support_
        tube = getattr(model, "epsilon", 0) * np.abs(beta).sum()
        found.append(beta @ t[at] - tube - beta @ K[np.ix_(at, at)] @ beta / 2)
    return np.array(found)
