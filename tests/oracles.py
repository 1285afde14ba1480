"""Independent optima: each formulation's primal, stated directly and handed to Clarabel."""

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


def needs_scikit_learn(version, reason):
    """Skips a test whose oracle is a later scikit-learn than the installed one."""
    pytest.importorskip("sklearn", version, reason=f"Before scikit-learn {version}, {reason}.")
