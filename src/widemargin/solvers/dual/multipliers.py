"""The multipliers of a QP's sums, which make the intercept, and the measures under them."""

import numpy as np

from widemargin._arrays import Flags, Floats, Indices
from widemargin.engines.base import DualState, Measures, Selection
from widemargin.engines.qps import QPBatch
from widemargin.native.deadline import overdue

_HALVINGS = 16


def caps_of(qps: QPBatch, beta: Floats, which: Indices) -> Floats:
    """What stands in for an infinite bound in the gap: each QP's largest coefficient."""
    if qps.diagonal is not None or qps.homogeneous or not qps.unbounded:
        return np.zeros(len(which))
    return np.asarray(qps.segments.total(np.abs(beta), np.maximum)[which])


def measured(
    qps: QPBatch, state: DualState, selection: Selection, chosen: Flags, satisfied: Flags
) -> tuple[Floats, Measures]:
    """For the ``chosen`` of a selection's QPs, of which the ``satisfied`` are at their optimum."""
    which = selection.sets.which[chosen]
    highest, lowest, level = selection.highest[chosen], selection.lowest[chosen], selection.level[chosen]
    low, high = np.where(np.isinf(highest), lowest, highest), np.where(np.isinf(lowest), highest, lowest)
    # As in LIBSVM: the mean over the free variables, or else the middle of the range that is left.
    # Without upper bounds, only the highest descent gives a model that satisfies every constraint.
    multipliers = low if qps.homogeneous else np.where(np.isnan(level), low / 2 + high / 2, level)
    multipliers = np.where(np.isfinite(multipliers) & (np.arange(2) < qps.sums), multipliers, 0.0)
    caps = caps_of(qps, state.beta, which)
    if qps.sums == 1 and not qps.homogeneous and not satisfied.all():
        # Far from the optimum that mean can be a poor intercept. The gap is convex in it.
        low, high = (np.where(satisfied, multipliers[:, 0], end[:, 0]) for end in (low, high))
        for _ in range(_HALVINGS):
            if overdue():
                break
            inner = [np.c_[low + share * (high - low), multipliers[:, 1]] for share in (0.48, 0.52)]
            first, second = (state.measure(which, b, caps).gap for b in inner)
            low = np.where(first > second, inner[0][:, 0], low)
            high = np.where(first > second, high, inner[1][:, 0])
        multipliers[:, 0] = np.nan_to_num(low / 2 + high / 2)
    return multipliers, state.measure(which, multipliers, caps)
