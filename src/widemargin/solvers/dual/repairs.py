"""Repairs to the inner solver's answer, made before the gradient is updated with it."""

import math
from collections.abc import Callable

import numpy as np

from widemargin import native
from widemargin._arrays import Floats, Indices
from widemargin.engines.base import DualState, Engine
from widemargin.engines.qps import QPBatch
from widemargin.problems.budget import Budget
from widemargin.solvers.dual.progress import Step
from widemargin.solvers.dual.rounding import Rounding
from widemargin.solvers.dual.status import Status

# A factorisation of this size takes a fraction of a second, so Ctrl-C is still noticed soon.
_MOST_VARIABLES_TO_RESCUE = 2500
# Where rounding puts the tolerance out of reach anyway, only a small QP is worth the time of a rescue.
_MOST_VARIABLES_TO_RESCUE_IN_VAIN = 1000

#: It may overwrite ``step.after``.
Repair = Callable[[Step, DualState, Rounding], None]


class Rescue:
    """Gives a QP that exhausts the inner solver in float64 a new start by the interior-point method, once."""

    def __init__(self, qps: QPBatch, engine: Engine, budget: Budget) -> None:
        self._qps, self._engine, self._budget = qps, engine, budget
        self._tried = np.zeros(len(qps.segments), dtype=bool)

    def __call__(self, step: Step, state: DualState, rounding: Rounding) -> None:
        if not (rounding.final and rounding.representable and step.exhausted.any()):
            return
        qps, sets = self._qps, step.sets
        hopeless = rounding.swamps(sets.which, self._budget.tol)
        for k in np.flatnonzero(step.exhausted & step.whole & ~self._tried[sets.which]).tolist():
            span, part = qps.segments.span(sets.which[k]), sets.part(k)
            if sets.sizes[k] < np.count_nonzero(qps.lower[span] < qps.upper[span]):
                continue
            self._tried[sets.which[k]] = True
            most = _MOST_VARIABLES_TO_RESCUE_IN_VAIN if hopeless[k] else _MOST_VARIABLES_TO_RESCUE
            if sets.sizes[k] <= most and not self._budget.late():
                step.after[part] = self._better(state, sets.variables[part], step.after[part])

    def _better(self, state: DualState, variables: Indices, rival: Floats) -> Floats:
        """Feasible values for all the movable variables of one QP: the method's, or else ``rival``."""
        from widemargin.solvers.interior_point import interior_point
        from widemargin.solvers.threads import serial_blas

        qps = self._qps
        H = np.array(self._engine.gram(qps.segments.points[variables]))
        H[np.diag_indices_from(H)] += qps.diagonal_at(variables)
        beta, gradient = state.beta[variables], state.gradient()[variables]
        lower, upper = qps.lower[variables], qps.upper[variables]
        group, signs = qps.sums_at(variables)
        A = (group == np.arange(qps.sums)[:, None]) * signs.astype(np.float64)
        with serial_blas():
            values = interior_point(H, gradient, beta, lower, upper, A, self._budget.late)
        if values is None:
            return rival
        totals = np.r_[A @ beta, np.zeros(2 - len(A))]
        offsets = np.array([0, len(beta)])
        native.core().make_feasible(values, offsets, lower, upper, qps.sums, group, signs, totals, threads=1)

        def change(to: Floats) -> float:
            return float((to - beta) @ (gradient + H @ (to - beta) / 2))

        return values if change(values) < change(rival) else rival


class ExactSums:
    """Takes out what many steps' rounding has added to a QP's fixed sums.

    With the linear kernel and an intercept, ``w = Σ β_i (x_i − origin)`` is the same for every origin only if
    ``Σ β_i = 0``. With large coefficients, a remainder of a few units in their last place moves the scores.
    """

    def __init__(self, qps: QPBatch, status: Status) -> None:
        self._qps, self._status = qps, status

    def __call__(self, step: Step, state: DualState, rounding: Rounding) -> None:
        sets = step.sets
        # Only where the rounding of so many steps can add up to a share of the tolerance.
        drift = rounding.error(sets.which) * np.sqrt(self._status.steps[sets.which] + step.steps)
        for k in np.flatnonzero((step.steps > 0) & (16 * drift > step.wanted)).tolist():
            part = sets.part(k)
            _mend_sums(self._qps, sets.which[k], state.beta, sets.variables[part], step.after[part])


def _mend_sums(qps: QPBatch, qp: int, beta: Floats, variables: Indices, values: Floats) -> None:
    """Mend the new ``values`` of some of a QP's variables in place, so that its sums hold.

    The smallest free coefficient takes the remainder, since it has the finest last place.
    """
    span = qps.segments.span(qp)
    others = np.setdiff1d(span.start + np.flatnonzero(beta[span]), variables, assume_unique=True)
    everyone, count = np.r_[variables, others], len(variables)
    groups, signs = qps.sums_at(everyone)
    terms = signs * np.r_[values, beta[others]]
    lower, upper = qps.lower[variables], qps.upper[variables]
    for group in range(qps.sums):
        total = 0.0 if qps.totals is None else qps.totals[qp, group]
        mended = values - signs[:count] * math.fsum([*terms[groups == group].tolist(), -total])
        free = (lower < np.minimum(values, mended)) & (np.maximum(values, mended) < upper)
        if (free := free & (groups[:count] == group)).any():
            smallest = np.where(free, np.abs(mended), np.inf).argmin()
            values[smallest] = mended[smallest]
