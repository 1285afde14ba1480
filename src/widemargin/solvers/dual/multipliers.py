"""The multipliers of a QP's sums, which make the intercept."""

import numpy as np

from widemargin._arrays import Flags, Floats, Indices
from widemargin.engines.base import DualState, Engine, Selection
from widemargin.engines.qps import QPBatch
from widemargin.native.deadline import check_deadline, overdue

# The multiplier with the least gap is found by bisection. Each step costs two passes over the variables.
_BISECTION_STEPS = 16
# An estimate's sample is sized to the time that is left, at about this speed.
_KERNEL_VALUES_PER_SECOND = 1e8
# A smaller sample gives a useless intercept, so this many variables are taken even if they overrun the time.
_LEAST_SAMPLE_SIZE = 48
# A larger sample hardly improves the intercept.
_MOST_SAMPLE_SIZE = 2048
# The rounding of a sum's terms leaves a remainder of less than this share of ``Σ|β|``.
_REMAINDER_SHARE_OF_MASS = 1e-14
# A row can be so light that all of its range is that small, so a remainder is also under this share of it.
_REMAINDER_SHARE_OF_RANGE = 1e-6
# Free variables have equal descents, so only twins or equal rows can share a remainder.
_MOST_VARIABLES_WITH_REMAINDERS = 4


def caps_of(qps: QPBatch, beta: Floats, which: Indices) -> Floats:
    """What stands in for an infinite bound in the gap: each QP's largest coefficient."""
    if qps.diagonal is not None or qps.homogeneous or not qps.unbounded:
        return np.zeros(len(which))
    return np.asarray(qps.segments.total(np.abs(beta), np.maximum)[which])


def without_remainders(qps: QPBatch, state: DualState, selection: Selection, chosen: Flags) -> Selection:
    """Where only rounding keeps a sum's variables off their bounds, puts them there and selects again.

    With no free variable, a range of multipliers is optimal. A remainder would choose one end of that range
    in place of its middle, and so the intercept would depend on the start and on the order of the steps.
    """
    few = (selection.free <= _MOST_VARIABLES_WITH_REMAINDERS) | (qps.sums == 2)
    if not (chosen := chosen & few & (selection.free > 0)).any() or not qps.sums or qps.unbounded:
        return selection
    sets = selection.sets.of(chosen)
    beta, lower, upper = (values[sets.variables] for values in (state.beta, qps.lower, qps.upper))
    nearest = np.where(beta - lower < upper - beta, lower, upper)
    distances = np.abs(beta - nearest)
    near = (distances > 0) & (distances <= _REMAINDER_SHARE_OF_RANGE * (upper - lower))
    if not near.any():
        return selection
    masses = np.array([np.abs(state.beta[qps.segments.span(qp)]).sum() for qp in sets.which])
    near &= distances <= _REMAINDER_SHARE_OF_MASS * masses.repeat(sets.sizes)
    sums = 2 * sets.which.repeat(sets.sizes) + qps.sums_at(sets.variables)[0]
    if not len(places := np.flatnonzero(near & ~np.isin(sums, sums[(distances > 0) & ~near]))):
        return selection
    state.move(sets.at(places), nearest[places])
    which = selection.sets.which
    again = state.select(which, np.ones_like(which), qps.segments.sizes[which])
    return again._replace(sets=selection.sets)


def best_multipliers(
    qps: QPBatch, state: DualState, selection: Selection, chosen: Flags, satisfied: Flags, caps: Floats
) -> Floats:
    """For the ``chosen`` of a selection's QPs, of which the ``satisfied`` are at their optimum."""
    which, optimal = selection.sets.which[chosen], chosen.copy()
    optimal[chosen] = satisfied
    selection = without_remainders(qps, state, selection, optimal)
    highest, lowest, level = selection.highest[chosen], selection.lowest[chosen], selection.level[chosen]
    low, high = np.where(np.isinf(highest), lowest, highest), np.where(np.isinf(lowest), highest, lowest)
    # As in LIBSVM: the mean over the free variables, or else the middle of the range that is left.
    # Without upper bounds, only the highest descent gives a model that satisfies every constraint.
    multipliers = low if qps.homogeneous else np.where(np.isnan(level), low / 2 + high / 2, level)
    multipliers = np.where(np.isfinite(multipliers) & (np.arange(2) < qps.sums), multipliers, 0.0)
    if qps.sums == 1 and not qps.homogeneous and not satisfied.all():
        # Far from the optimum that mean can be a poor intercept. The gap is convex in it.
        low, high = (np.where(satisfied, multipliers[:, 0], end[:, 0]) for end in (low, high))
        for _ in range(_BISECTION_STEPS):
            if overdue():
                break
            inner = [np.c_[low + share * (high - low), multipliers[:, 1]] for share in (0.48, 0.52)]
            first, second = (state.measure(which, b, caps).gap for b in inner)
            low = np.where(first > second, inner[0][:, 0], low)
            high = np.where(first > second, high, inner[1][:, 0])
        multipliers[:, 0] = np.nan_to_num(low / 2 + high / 2)
    return multipliers


def estimate_multipliers(
    qps: QPBatch, engine: Engine, beta: Floats, which: Indices, seconds: float, out: Floats
) -> None:
    """For QPs that ran out of time before their gradient was known: fill their rows of ``out``, one by one.

    A sum's best multiplier is a weighted quantile of the descents: with the steeper variables at one bound
    and the others at the other, the sum has its value. A sample of the variables estimates that quantile.
    """
    support = qps.segments.count(beta != 0)[which].sum()
    affordable = _KERNEL_VALUES_PER_SECOND * seconds / (support + 1)
    size = int(np.clip(affordable, _LEAST_SAMPLE_SIZE, _MOST_SAMPLE_SIZE))
    rng = np.random.default_rng(0)
    for qp in which.tolist() if qps.sums else ():
        span = qps.segments.span(qp)
        movable = span.start + np.flatnonzero(qps.lower[span] < qps.upper[span])
        sample = rng.choice(movable, min(size, len(movable)), replace=False)
        descents = -_gradient(qps, engine, beta, span, sample)
        groups, signs = qps.sums_at(sample)
        cap = np.abs(beta[span]).max() or 1.0  # stands in for an infinite bound
        bounds = np.nan_to_num([qps.lower[sample], qps.upper[sample]], posinf=cap, neginf=-cap)
        low, high = np.sort(signs * bounds, axis=0)
        for group in np.unique(groups).astype(int):
            own = groups == group
            total = 0.0 if qps.totals is None else qps.totals[qp, group]
            rise = total * len(sample) / len(movable) - low[own].sum()
            out[qp, group] = _quantile((signs * descents)[own], (high - low)[own], rise)
        check_deadline()


def _gradient(qps: QPBatch, engine: Engine, beta: Floats, span: slice, sample: Indices) -> Floats:
    support, points = span.start + np.flatnonzero(beta[span]), qps.segments.points
    gradient = -qps.linear[sample]
    if len(support) and len(sample):
        gradient += engine.product(points[support], beta[None, support], points[sample])[0]
    return gradient


def _quantile(descents: Floats, widths: Floats, rise: float) -> float:
    """The descent down to which variables must cross their ``widths`` for the sum to gain ``rise``."""
    order = np.argsort(-descents)
    last = min(int(np.searchsorted(widths[order].cumsum(), rise)), len(order) - 1)
    return float(descents[order[last]])
