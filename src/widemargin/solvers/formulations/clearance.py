"""Hard margins, and soft ones whose ``C`` is so large that rounding alone has a cost.

On separable data the support vectors have ``y f = 1`` but for rounding, and ``C`` times that remainder can
dwarf ``½‖w‖²``. Scaling the model up by as little as the remainder clears every slack, at almost no cost.
"""

from dataclasses import replace

import numpy as np

from widemargin._arrays import Floats
from widemargin.engines.qps import QPBatch
from widemargin.problems.budget import GAP_FACTOR, Outcome
from widemargin.solvers.dual.status import DualPoint

# The rounding of a score near 1, besides that of its kernel values.
_LEAST_SCORE_ERROR = 1e-14
# Rounding matters once it may cost this share of the objective.
_NOTICEABLE_SHARE = 1e-6


def with_error_at_margin(qps: QPBatch, point: DualPoint, lengths: Floats | None, tol: float) -> DualPoint:
    """A hard margin's solution, with the rounding error of just the points that it could put inside.

    A score's error grows with its point's length, and the longest points are often far from the margin.
    """
    if lengths is None:
        # A Gaussian kernel stalls where its values are all near 1, and their running sum adds more rounding.
        return replace(point, error=point.error * np.where(point.outcome == Outcome.STALLED, 8, 1))
    if (point.error <= tol * point.objective).all() or not point.has_gradient():
        return point
    segments, group = qps.segments, 0 if qps.group is None else qps.group
    multipliers = point.multipliers[segments.spread(np.arange(len(segments))), group]
    assert qps.signs is not None
    leads = qps.signs * point.gradient() + multipliers
    near = (qps.lower < qps.upper) & (leads <= 2 * segments.spread(point.error))
    longest = segments.total(lengths[segments.points] * (near | (point.beta != 0)), np.maximum)
    # Twice that, since the estimate is no longer helped by far points.
    return replace(point, error=point.error * np.minimum(2 * longest / lengths.max(), 1))


def cleared(qps: QPBatch, point: DualPoint, costs: Floats, tol: float) -> DualPoint:
    """Scale each QP that gains by it until it has no slack. ``costs`` are the ``C_i``."""
    segments, squared = qps.segments, qps.diagonal is not None
    error, primal = 4 * point.error + _LEAST_SCORE_ERROR, point.gap - point.objective
    stalled = point.outcome == Outcome.STALLED
    with np.errstate(all="ignore"):
        noise = costs.max() * segments.sizes * error ** (1 + squared)
        noisy = (point.outcome == Outcome.CONVERGED) & (noise > _NOTICEABLE_SHARE * primal)
        if not (stalled | noisy).any() or not point.has_gradient():
            return point
        y, beta, gradient = qps.linear, point.beta, point.gradient()
        ridge = 0.0 if qps.diagonal is None else qps.diagonal * beta
        slacks = -y * (gradient - ridge + segments.spread(point.multipliers[:, 0])) * (costs > 0)
        scale = 1 / (1 - segments.total(np.maximum(slacks, 0), np.maximum) - error)
        scaled = beta * segments.spread(scale)
        norm = point.norm * scale**2
        objective = (norm + segments.total(ridge * beta) * scale**2) / 2 - segments.total(y * scaled)
        gap = norm / 2 + objective
        excess = segments.total((segments.spread(scale) * (1 - slacks) - 1) * (beta != 0), np.maximum)
        solved = (excess <= tol) & (gap <= GAP_FACTOR * tol * norm / 2)
        chosen = (
            (scale > 0)
            & segments.total((qps.lower <= scaled) & (scaled <= qps.upper), np.logical_and)
            & np.where(stalled, solved | (norm / 2 < primal), noisy & solved & (gap < point.gap + noise))
        )
    scale = np.where(chosen, scale, 1.0)
    return replace(
        point,
        beta=beta * segments.spread(scale),
        gradient=lambda: gradient + (gradient + y) * segments.spread(scale - 1),
        multipliers=point.multipliers * scale[:, None],
        objective=np.where(chosen, objective, point.objective),
        norm=np.where(chosen, norm, point.norm),
        gap=np.where(chosen, gap, point.gap),
        outcome=np.where(chosen & solved, np.int8(Outcome.CONVERGED), point.outcome),
    )
