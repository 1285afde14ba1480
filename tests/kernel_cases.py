"""The kernels for fingerprints and histograms, each beside an independent way to its matrix."""

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise

from widemargin.kernels import (
    Chi2,
    Cosine,
    Intersection,
    Laplacian,
    Linear,
    MinMax,
    PowerExponential,
    Scaled,
    Tanimoto,
)


def _ratio(above, below):
    return np.divide(above, below, out=np.zeros_like(above), where=below > 0)


def _summed(function, U, V):
    return np.array([function(u, V).sum(axis=1) for u in U])


def tanimoto(U, V):
    return _ratio(U @ V.T, (U * U).sum(axis=1)[:, None] + (V * V).sum(axis=1) - U @ V.T)


def minmax(U, V):
    return _ratio(_summed(np.minimum, U, V), _summed(np.maximum, U, V))


def mixed(U, V):
    decays = pairwise.laplacian_kernel(U, V, gamma=0.05) * pairwise.chi2_kernel(U, V, gamma=0.05)
    return tanimoto(U, V) + 2 * decays + 0.01 * U @ V.T + minmax(U, V) + 1


NAMED = {
    "tanimoto": (Tanimoto(), tanimoto),
    "cosine": (Cosine(), pairwise.cosine_similarity),
    "minmax": (MinMax(), minmax),
    "intersection": (Intersection(), lambda U, V: _summed(np.minimum, U, V)),
    "laplacian": (Laplacian(0.05), lambda U, V: pairwise.laplacian_kernel(U, V, gamma=0.05)),
    "chi2": (Chi2(0.05), lambda U, V: pairwise.chi2_kernel(U, V, gamma=0.05)),
}
SIMILARITIES = NAMED | {
    "mixed": (Tanimoto() + 2 * Laplacian(0.05) * Chi2(0.05) + 0.01 * Linear() + MinMax() + 1, mixed)
}
NON_NEGATIVE = ("minmax", "intersection", "chi2", "mixed")


def scaled_terms(d):
    """A sum whose terms have their own scales, some of them zero, and a function for its matrix."""
    first, second, third = np.random.default_rng(d).uniform(-0.3, 1, (3, d)).clip(0) / np.sqrt(d) + np.eye(
        3, d
    )
    kernel = Scaled(PowerExponential(0.5, 1.0), first) + Scaled(Linear(), third)
    kernel += 0.3 * Scaled(PowerExponential(power=1.7, coef0=0.1), second)

    def matrix(U, V):
        U, V = (np.array(W.toarray() if sparse.issparse(W) else W, float) for W in (U, V))
        near, far = (cdist(U, V, "sqeuclidean", w=scales**2) for scales in (first, second))
        return np.exp(-np.sqrt(near / 2 + 1e-3)) + 0.3 * np.exp(-((far + 0.1) ** 0.85)) + U * third**2 @ V.T

    return kernel, matrix


def reference(name, U, V=None):
    U, V = (np.array(W.toarray() if sparse.issparse(W) else W, float) for W in (U, U if V is None else V))
    return SIMILARITIES[name][1](U, V)


def counts(n=150, d=40, density=0.3, classes=2, seed=0):
    """Counts up to 3, more of them in each class's own features. Row 3 is zeros."""
    rng, y = np.random.default_rng(seed), np.arange(n) % classes
    present = rng.random((n, d)) < density * np.where(np.arange(d) % classes == y[:, None], 1.4, 0.6)
    X = rng.integers(1, 4, (n, d)) * present
    X[3] = 0
    return X.astype(np.float64), y
