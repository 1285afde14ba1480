"""A new start, by the interior-point method, for a program on which the inner solver makes slow progress."""

import numpy as np

from widemargin import native
from widemargin._arrays import Floats, Indices
from widemargin.engines.base import Engine, Ledger
from widemargin.engines.programs import Programs
from widemargin.solvers.limits import Limits

# A factorisation of this size takes a fraction of a second, so Ctrl-C is still heard.
_MOST_VARIABLES = 2500


def rescued(
    programs: Programs, engine: Engine, ledger: Ledger, limits: Limits, variables: Indices, rival: Floats
) -> Floats | None:
    """Feasible values for all the movable variables of one program, if they are better than ``rival``."""
    from widemargin.solvers.interior_point import interior_point
    from widemargin.solvers.threads import serial_blas

    if len(variables) > _MOST_VARIABLES or limits.late():
        return None
    H = np.array(engine.gram(programs.frame.points[variables]))
    if programs.diagonal is not None:
        H[np.diag_indices_from(H)] += programs.diagonal[variables]
    beta, gradient = ledger.beta[variables], ledger.gradient()[variables]
    lower, upper = programs.lower[variables], programs.upper[variables]
    group = np.zeros(len(beta), np.int8) if programs.group is None else programs.group[variables]
    signs = np.ones(len(beta), np.int8) if programs.signs is None else programs.signs[variables]
    A = (group == np.arange(programs.sums)[:, None]) * signs.astype(np.float64)
    with serial_blas():
        values = interior_point(H, gradient, beta, lower, upper, A, limits.late)
    if values is None:
        return None
    totals = np.r_[A @ beta, np.zeros(2 - len(A))]
    native.core().make_feasible(
        values, np.array([0, len(beta)]), lower, upper, programs.sums, group, signs, totals, 1
    )

    def change(to: Floats) -> float:
        return float((to - beta) @ (gradient + H @ (to - beta) / 2))

    return values if change(values) < change(rival) else None
