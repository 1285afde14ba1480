"""Leave-one-out in closed form, for least squares and for the losses that are made of pieces of it.

Least squares is ``min ½‖w‖² + ½ Σ c_i (t_i − f(x_i))²``. Its dual coefficients are
``β_i = c_i (t_i − f(x_i))``.
"""

import numpy as np
from scipy import linalg

from widemargin._arrays import Floats, pieces
from widemargin.problems.labelled_losses import box_loss_of, own_classes
from widemargin.problems.losses import BoxLoss
from widemargin.problems.problem import Problem

# So many rows are checked together, against the rows that any of them might move across a kink.
_ROWS_CHECKED_AT_ONCE = 128


def losses_of_rows(problem: Problem) -> list[BoxLoss]:
    """Each function's loss, on the rows that take part."""
    return [box_loss_of(problem, own, problem.rows) for own in own_classes(problem)]


def left_out_by_kernel(K: Floats, problem: Problem) -> Floats:
    """In least squares ``β = P t``, and a row's held-out error is ``β_i / P_ii``. ``K`` is overwritten."""
    losses = losses_of_rows(problem)
    targets = np.array([loss.targets for loss in losses])
    K[np.diag_indices_from(K)] += 0.5 / losses[0].C
    factor = linalg.cholesky(K.T, overwrite_a=True, check_finite=False)
    beta, pulls = (linalg.cho_solve((factor, False), each.T).T for each in (targets, np.ones(len(K))))
    inverse = linalg.lapack.dtrtri(factor, overwrite_c=True)[0]
    diagonal = np.einsum("ij,ij->i", inverse, inverse)
    if problem.intercept:
        beta -= np.outer(beta.sum(axis=1), pulls / pulls.sum())
        diagonal -= pulls * pulls / pulls.sum()
    return np.asarray(targets - beta / diagonal)


def left_out_by_features(
    X: Floats, constant: float | None, loss: BoxLoss, scores: Floats, tol: float
) -> Floats:
    """From ``scores`` near the optimum, where any squared loss is least squares on the rows that have a loss.

    Leaving a row out moves its score by ``β_i ‖z_i‖² / (1 − c_i ‖z_i‖²)``, where ``z`` is the row in the
    coordinates that make the Hessian the identity. A row gets NaN if it takes other rows so far across a kink
    that the next Newton step might move its score by more than ``tol``.
    """
    beta, c = loss.coefficients(scores, scores, np.inf), np.zeros(len(X))
    curved = loss.curvature(beta, np.inf)
    c[curved.rows], free = curved.weights, constant is None
    pulls = beta + c * scores
    Z = np.c_[X - free * X[0], np.full(len(X), 1.0 if free else constant)]
    hessian = np.diag(np.r_[np.ones(X.shape[1]), not free]) + (Z.T * c) @ Z
    Z = linalg.solve_triangular(linalg.cholesky(hessian, lower=True), Z.T, lower=True, overwrite_b=True).T
    scores, lengths = Z @ (pulls @ Z), np.linalg.norm(Z, axis=1)
    growth = 1 / (1 - c * lengths**2)
    forces = (pulls - c * scores) * growth
    held_out = scores - forces * lengths**2
    if not (loss.one_sided or loss.epsilon):
        return np.asarray(held_out)
    reach, room = np.abs(forces) * lengths, loss.excess(scores) * np.where(c > 0, 1, -1)
    order = reach.argsort()
    for rows in (order[part] for part in pieces(len(X), _ROWS_CHECKED_AT_ONCE)):
        near = np.flatnonzero(room < lengths * reach[rows[-1]])
        moved = scores[near] - forces[rows, None] * (Z[rows] @ Z[near].T)
        misses = loss.at(near).coefficients(moved, moved, np.inf) - (pulls[near] - c[near] * moved)
        steps = np.linalg.norm((misses * (near != rows[:, None])) @ Z[near], axis=1)
        held_out[rows[~(steps * lengths[rows] * growth[rows] <= tol * loss.unit)]] = np.nan
    return np.asarray(held_out)
