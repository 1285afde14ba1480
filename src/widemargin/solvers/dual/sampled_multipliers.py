"""Intercepts for QPs that ran out of time before their gradient was known.

A sum's best multiplier is a weighted quantile of the descents: with the steeper variables at one bound and
the others at the other, the sum has its value. A sample of the variables estimates that quantile.
"""

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.engines.base import Engine
from widemargin.engines.qps import QPBatch
from widemargin.native.deadline import check_deadline

# Kernel values to spend for each second that is allowed, and the ends of the sample's size.
_VALUES_A_SECOND = 1e8
_SAMPLE = 48, 2048


def estimate_multipliers(
    qps: QPBatch, engine: Engine, beta: Floats, which: Indices, seconds: float, out: Floats
) -> None:
    """Fill the rows ``which`` of ``out`` one by one, so that a deadline leaves those that were reached."""
    support = qps.segments.count(beta != 0)[which].sum()
    size = int(np.clip(_VALUES_A_SECOND * seconds / (support + 1), *_SAMPLE))
    rng = np.random.default_rng(0)
    for qp in which.tolist() if qps.sums else ():
        span = qps.segments.span(qp)
        movable = span.start + np.flatnonzero(qps.lower[span] < qps.upper[span])
        sample = rng.choice(movable, min(size, len(movable)), replace=False)
        descents = -_gradient(qps, engine, beta, span, sample)
        signs = np.ones(len(sample)) if qps.signs is None else qps.signs[sample]
        cap = np.abs(beta[span]).max() or 1.0  # stands in for an infinite bound
        bounds = np.nan_to_num([qps.lower[sample], qps.upper[sample]], posinf=cap, neginf=-cap)
        low, high = np.sort(signs * bounds, axis=0)
        groups = np.zeros(len(sample)) if qps.group is None else qps.group[sample]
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
