"""Intercepts for programs that ran out of time before their gradient was known.

A sum's best multiplier is a weighted quantile of the descents: with the steeper variables at one bound and
the others at the other, the sum has its value. A sample of the variables estimates that quantile.
"""

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.engines.base import Engine
from widemargin.engines.programs import Programs
from widemargin.native.deadline import check_deadline

# Kernel values to spend for each second that is allowed, and the ends of the sample's size.
_VALUES_A_SECOND = 1e8
_SAMPLE = 48, 2048


def estimate_multipliers(
    programs: Programs, engine: Engine, beta: Floats, which: Indices, seconds: float, out: Floats
) -> None:
    """Fill the rows ``which`` of ``out`` one by one, so that a deadline leaves those that were reached."""
    support = programs.frame.count(beta != 0)[which].sum()
    size = int(np.clip(_VALUES_A_SECOND * seconds / (support + 1), *_SAMPLE))
    rng = np.random.default_rng(0)
    for program in which.tolist() if programs.sums else ():
        span = programs.frame.span(program)
        movable = span.start + np.flatnonzero(programs.lower[span] < programs.upper[span])
        sample = rng.choice(movable, min(size, len(movable)), replace=False)
        descents = -_gradient(programs, engine, beta, span, sample)
        signs = np.ones(len(sample)) if programs.signs is None else programs.signs[sample]
        cap = np.abs(beta[span]).max() or 1.0  # stands in for an infinite bound
        bounds = np.nan_to_num([programs.lower[sample], programs.upper[sample]], posinf=cap, neginf=-cap)
        low, high = np.sort(signs * bounds, axis=0)
        groups = np.zeros(len(sample)) if programs.group is None else programs.group[sample]
        for group in np.unique(groups).astype(int):
            own = groups == group
            total = 0.0 if programs.totals is None else programs.totals[program, group]
            rise = total * len(sample) / len(movable) - low[own].sum()
            out[program, group] = _quantile((signs * descents)[own], (high - low)[own], rise)
        check_deadline()


def _gradient(programs: Programs, engine: Engine, beta: Floats, span: slice, sample: Indices) -> Floats:
    support, points = span.start + np.flatnonzero(beta[span]), programs.frame.points
    gradient = -programs.linear[sample]
    if len(support) and len(sample):
        gradient += engine.product(points[support], beta[None, support], points[sample])[0]
    return gradient


def _quantile(descents: Floats, widths: Floats, rise: float) -> float:
    """The descent down to which variables must cross their ``widths`` for the sum to gain ``rise``."""
    order = np.argsort(-descents)
    last = min(int(np.searchsorted(widths[order].cumsum(), rise)), len(order) - 1)
    return float(descents[order[last]])
