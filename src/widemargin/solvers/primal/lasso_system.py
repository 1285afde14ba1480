"""Newton's step for the L1 penalty: minimise ``g·δ + ½ δᵀXᵀHXδ + ‖w + δ‖₁`` over a working set of features.

Coordinate descent finds which weights are zero. Where it is slow, as on unscaled or collinear features, the
others are then solved for directly.
"""

from dataclasses import replace

import numpy as np

from widemargin._arrays import Floats, Indices, sparse
from widemargin.engines.design import SMALL_FACTOR, Design
from widemargin.native.deadline import check_deadline
from widemargin.problems.curvature import Curvature
from widemargin.solvers.primal.newton_system import hessian_root, inverse_of
from widemargin.solvers.primal.objective import Objective

# The working set is the support and as many violators again, but at least this many, to grow quickly.
_FEWEST_ENTERING = 64
# Up to this many features, a triangular factor is a cheaper model than dense or slowly converging columns.
_LARGEST_FACTOR = 1200
# Up to this many, the factor costs so little that it is always made.
_ALWAYS_FACTORED = 200
# The share of its own curvature that each feature gets as damping, so that the factor exists.
_DAMPING = 1e-24
# The softmax is flat along a shift common to all classes. This much damping lets Cholesky's method factor it.
_SOFTMAX_DAMPING = 1e-11
# Coordinate descent that needs more passes than this is slow, and a direct solve takes over.
_PASSES_PER_ROUND = 100
# The two alternate at most this many times, since the next Newton step goes on from an inexact one.
_MOST_ROUNDS = 5
# The direct solves of one round cost at most about this many multiply-adds, so that Ctrl-C is soon heard.
_DIRECT_WORK = 3e8


class LassoSystem:
    """Finds the directions of one Newton run."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self._slow_descent = False

    def direction(
        self, curvature: Curvature, weights: Floats, dual_weights: Floats, accuracy: float
    ) -> Floats:
        if not len(curvature.rows):
            return -weights * self.objective.penalised
        features = self._working_set(weights, dual_weights)
        tolerance = accuracy * max(self.objective.residual(weights, dual_weights, 1.0), 0.0)
        if weights.ndim == 2:
            return self._softmax_direction(curvature, weights, dual_weights, features, tolerance)
        part = self.objective.design.select(curvature.rows, features[:-1])
        factored = len(features) <= (
            _LARGEST_FACTOR if self._slow_descent or not part.is_sparse else _ALWAYS_FACTORED
        )
        columns = (
            _factor_columns(part, curvature)
            if factored
            else _scaled_columns(part, np.sqrt(curvature.weights))
        )
        direction = np.zeros_like(weights)
        model = weights[features], dual_weights[features], self.objective.penalised[features]
        direction[features] = self._step(columns, factored, *model, tolerance)
        return direction

    def _step(
        self,
        columns: Design,
        factored: bool,
        start: Floats,
        pulls: Floats,
        penalties: Floats,
        tolerance: float,
    ) -> Floats:
        """The change of the working set's weights. The dot products of ``columns`` are their Hessian."""
        updated = start.copy()

        def gradient() -> Floats:
            return columns.scores(columns.combine(updated - start)) - pulls

        for seed in range(_MOST_ROUNDS):
            check_deadline()
            _, violation = columns.core.linear_descend_lasso(
                columns.rows,
                gradient(),
                penalties,
                columns.norms,
                updated,
                tolerance,
                _PASSES_PER_ROUND,
                seed,
            )
            self._slow_descent |= violation > tolerance
            # A small violation can hide a long way to go along a valley, so a small model is always solved.
            if violation <= tolerance and (seed > 0 or len(start) > _ALWAYS_FACTORED):
                break
            for _ in range(int(1 + _DIRECT_WORK / len(start) ** 3) if factored else 0):
                self.objective.design.rows.check()
                if _solve_support(columns.X, gradient(), penalties, updated):
                    break
        return updated - start

    def _softmax_direction(
        self, curvature: Curvature, weights: Floats, dual_weights: Floats, chosen: Indices, tolerance: float
    ) -> Floats:
        """The working set has pairs of a class and a feature. Its Hessian is formed once descent is slow."""
        assert curvature.shares is not None
        pairs = classes, features = np.divmod(chosen, weights.shape[1])
        used, positions = np.unique(features, return_inverse=True)
        part = self.objective.design.select(curvature.rows, used[:-1])
        start, pulls, penalties = weights[pairs], dual_weights[pairs], self.objective.penalised[pairs]
        direction, size = np.zeros_like(weights), len(weights) * part.width
        if self._slow_descent and size <= _LARGEST_FACTOR:
            root = _factor_columns(part, curvature, _SOFTMAX_DAMPING).X[classes * part.width + positions]
            direction[pairs] = self._step(part.derive(root, 0.0), True, start, pulls, penalties, tolerance)
        else:
            columns, updated = _scaled_columns(part, np.ones(part.count)), start.copy()
            model = np.ascontiguousarray(curvature.shares.T), curvature.weights.sum(axis=1), -pulls, penalties
            _, violation = part.core.linear_descend_softmax_lasso(
                columns.rows, positions, classes, *model, updated, tolerance, _PASSES_PER_ROUND, 0
            )
            self._slow_descent |= violation > tolerance
            direction[pairs] = updated - start
        if self.objective.free_intercept:  # a shift common to all classes changes nothing
            direction[:, -1] -= direction[:, -1].mean()
        return direction

    def _working_set(self, weights: Floats, dual_weights: Floats) -> Indices:
        """Increasing positions in the flattened weights. The constant feature's are always among them."""
        chosen = weights != 0
        chosen[..., -1] = True
        chosen, dual_weights = chosen.ravel(), dual_weights.ravel()
        entering = np.flatnonzero(~chosen & (np.abs(dual_weights) > 1))
        most = max(_FEWEST_ENTERING, int(chosen.sum()))
        chosen[entering[np.argsort(-np.abs(dual_weights[entering]), kind="stable")[:most]]] = True
        return np.flatnonzero(chosen)


def _scaled_columns(part: Design, roots: Floats) -> Design:
    """The columns of ``diag(roots) X``, as rows."""
    if not part.is_sparse:
        return part.derive(np.ascontiguousarray(part.block(np.arange(part.count), roots).T), 0.0)
    whole = sparse.hstack([part.X, sparse.csr_array(np.full((part.count, 1), part.constant))], format="csr")
    return part.derive((sparse.diags_array(roots) @ whole).T.tocsr(), 0.0)


def _factor_columns(part: Design, curvature: Curvature, damping: float = _DAMPING) -> Design:
    """Vectors with the same dot products as those columns, but no longer than there are columns."""
    local = replace(curvature, rows=np.arange(part.count))
    squares = part.combine(curvature.weights, squared=True).ravel()
    ridge = damping * np.where(squares > 0, squares, squares.max() or 1.0)
    return part.derive(np.ascontiguousarray(hessian_root(part, local, ridge).T), 0.0)


def _solve_support(columns: Floats, gradient: Floats, penalties: Floats, weights: Floats) -> bool:
    """Moves the weights towards the optimum for their signs. Returns False if one reached zero on the way."""
    support = np.flatnonzero((weights != 0) | (penalties == 0))
    if not len(support):
        return True
    root = np.asarray(np.linalg.qr(columns[support].T, mode="r"))
    if not root.diagonal().all():
        return True
    target = -gradient[support] - penalties[support] * np.sign(weights[support])
    if len(root) <= SMALL_FACTOR:
        inverse = np.linalg.inv(root)
        step = inverse @ (inverse.T @ target)
    else:
        step = inverse_of(root)(target)
    if not np.isfinite(step).all():
        return True
    shrinks = (weights[support] * step < 0) & (penalties[support] > 0)
    reach = np.where(shrinks, -weights[support] / step, np.inf)
    first = reach.argmin()
    weights[support] += min(reach[first], 1.0) * step
    if reach[first] < 1:
        weights[support[first]] = 0
    return bool(reach[first] >= 1)
