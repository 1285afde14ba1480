"""A new start, by the interior-point method, for a QP on which the inner solver makes slow progress."""

import numpy as np

from widemargin import native
from widemargin._arrays import Floats, Indices
from widemargin.engines.base import DualState, Engine
from widemargin.engines.qps import QPBatch
from widemargin.solvers.dual.limits import Limits

# A factorisation of this size takes a fraction of a second, so Ctrl-C is still heard.
_MOST_VARIABLES = 2500


def rescued(
    qps: QPBatch, engine: Engine, state: DualState, limits: Limits, variables: Indices, rival: Floats
) -> Floats | None:
    """Feasible values for all the movable variables of one QP, if they are better than ``rival``."""
    from widemargin.solvers.dual.interior_point import interior_point
    from widemargin.solvers.threads import serial_blas

    if len(variables) > _MOST_VARIABLES or limits.late():
        return None
    H = np.array(engine.gram(qps.segments.points[variables]))
    if qps.diagonal is not None:
        H[np.diag_indices_from(H)] += qps.diagonal[variables]
    beta, gradient = state.beta[variables], state.gradient()[variables]
    lower, upper = qps.lower[variables], qps.upper[variables]
    group = np.zeros(len(beta), np.int8) if qps.group is None else qps.group[variables]
    signs = np.ones(len(beta), np.int8) if qps.signs is None else qps.signs[variables]
    A = (group == np.arange(qps.sums)[:, None]) * signs.astype(np.float64)
    with serial_blas():
        values = interior_point(H, gradient, beta, lower, upper, A, limits.late)
    if values is None:
        return None
    totals = np.r_[A @ beta, np.zeros(2 - len(A))]
    native.core().make_feasible(
        values, np.array([0, len(beta)]), lower, upper, qps.sums, group, signs, totals, 1
    )

    def change(to: Floats) -> float:
        return float((to - beta) @ (gradient + H @ (to - beta) / 2))

    return values if change(values) < change(rival) else None
