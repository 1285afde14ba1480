"""Independent answers: each formulation's primal, handed to Clarabel, and Shapley values by definition."""

from copy import deepcopy
from itertools import combinations
from math import comb

import clarabel
import numpy as np
import pytest
from scipy import sparse


def minimise(P, q, A, b):
    """The optimum and minimiser of ½xᵀPx + qᵀx subject to Ax ≤ b."""
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-10
    P = sparse.triu(sparse.csc_matrix(P), format="csc")
    cones = [clarabel.NonnegativeConeT(len(b))]
    solution = clarabel.DefaultSolver(
        P, np.asarray(q, float), sparse.csc_matrix(A), b, cones, settings
    ).solve()
    assert str(solution.status) in ("Solved", "AlmostSolved"), solution.status
    return solution.obj_val, np.array(solution.x)


def features(K):
    """Points whose Gram matrix is K."""
    values, vectors = np.linalg.eigh(K)
    keep = values > 1e-14 * values.max()
    return vectors[:, keep] * np.sqrt(values[keep])


def _with_slacks(margins, owners, targets, n_weights, C, squared):
    """Minimise ½‖x[:n_weights]‖² + Σ C ξ (or ξ²) subject to margins @ x ≥ targets − ξ[owners]."""
    rows, size = margins.shape
    curvature = (np.arange(size) < n_weights).astype(float)
    if np.all(np.isinf(C)):
        return minimise(sparse.diags(curvature), np.zeros(size), -margins, -targets)[0]
    n = owners.max() + 1
    C = np.broadcast_to(np.asarray(C, float), n)
    slack = sparse.csr_matrix((np.ones(rows), (np.arange(rows), owners)))
    A = -sparse.bmat([[sparse.csr_matrix(margins), slack], [None, sparse.eye(n)]])
    P = sparse.diags(np.r_[curvature, 2 * C * squared])
    return minimise(P, np.r_[np.zeros(size), C * (not squared)], A, np.r_[-targets, np.zeros(n)])[0]


def _design(X, intercept):
    return np.c_[X, np.ones(len(X))] if intercept else X


def binary_optimum(X, y, C, squared=False, intercept=True):
    """Labels are ±1. C is a number, one a point, or infinity."""
    margins = y[:, None] * _design(X, intercept)
    return _with_slacks(margins, np.arange(len(y)), np.ones(len(y)), X.shape[1], C, squared)


def regression_optimum(X, t, C, epsilon, squared=False, intercept=True):
    design = _design(X, intercept)
    owners = np.tile(np.arange(len(t)), 2)
    return _with_slacks(np.r_[design, -design], owners, np.r_[t, -t] - epsilon, X.shape[1], C, squared)


def joint_optimum(X, y, C, squared=False, intercept=True):
    """Crammer and Singer's problem. Labels are 0 … k − 1."""
    k = y.max() + 1
    owners, rivals = np.nonzero(np.arange(k) != y[:, None])
    contrast = np.eye(k)[y[owners]] - np.eye(k)[rivals]
    margins = (contrast[:, :, None] * X[owners, None, :]).reshape(len(owners), -1)
    if intercept:
        margins = np.c_[margins, contrast[:, 1:]]
    return _with_slacks(margins, owners, np.ones(len(owners)), k * X.shape[1], C, squared)


def shapley_values(score, X, background):
    """From the mean score of every coalition of the columns."""
    X, background = np.asarray(X), np.asarray(background)
    width = X.shape[1]
    members = (np.arange(2**width)[:, None] >> np.arange(width) & 1).astype(bool)
    rows = np.where(members[:, None, None], X[:, None], background)
    scores = score(rows.reshape(-1, width))
    worth = scores.reshape(*rows.shape[:3], *scores.shape[1:]).mean(axis=2)
    values = np.zeros((width, *worth.shape[1:]))
    for coalition, column in zip(*np.nonzero(~members), strict=True):
        gain = worth[coalition + 2**column] - worth[coalition]
        values[column] += gain / (width * comb(width - 1, members[coalition].sum()))
    return values.swapaxes(0, 1)


def explained_scores(model, X):
    """The prediction or the decision function, but the mean of a class's pairs where classes vote."""
    if not hasattr(model, "decision_function"):
        return model.predict(X)
    scores = model.decision_function(X)
    if scores.ndim == 1 or "decision_function_shape" not in model.get_params():
        return scores
    pairs, k = deepcopy(model).set_params(decision_function_shape="ovo").decision_function(X), scores.shape[1]
    if np.array_equal(pairs, scores):
        return scores
    return pairs @ [np.eye(k)[i] - np.eye(k)[j] for i, j in combinations(range(k), 2)] / (k - 1)


def needs_scikit_learn(version, reason):
    """Skips a test whose oracle is a later scikit-learn than the installed one."""
    pytest.importorskip("sklearn", version, reason=f"Before scikit-learn {version}, {reason}.")
