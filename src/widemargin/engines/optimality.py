"""How far QPs are from optimal, in NumPy: their working sets, and the sums that make a certificate."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from widemargin._arrays import Floats, Indices
from widemargin.engines.base import Selection, WorkingSets
from widemargin.engines.qps import QPBatch

# Flags for the ways in which a variable's term in its sum can move. A free variable has both.
_RISES = 1
_FALLS = 2
_FREE = 3

#: Some variables, their gradients, and their *owners*: each one's position among the QPs asked about.
Candidates = tuple[Indices, Floats, Indices]


def _directions(qps: QPBatch, beta: Floats, variables: Indices, gradient: Floats) -> tuple[NDArray[Any], ...]:
    """Each variable's sum, the ways it can move, and its descent. One whose gradient is NaN cannot move."""
    values, known = beta[variables], ~np.isnan(gradient)
    up, down = (values < qps.upper[variables]) & known, (values > qps.lower[variables]) & known
    descent = -gradient
    if qps.signs is not None:
        plain = qps.signs[variables] > 0
        up, down = np.where(plain, up, down), np.where(plain, down, up)
        descent = np.where(plain, descent, gradient)
    group = np.zeros(len(variables), dtype=np.int64) if qps.group is None else qps.group[variables]
    return group, up * _RISES + down * _FALLS, descent


def _steepest(qps: QPBatch, beta: Floats, candidates: Candidates, bound: Indices, free: Indices) -> Indices:
    """The positions of the candidates that `DualState.select` chooses, found with one sort."""
    variables, gradient, owner = candidates
    if not len(variables):
        return variables
    group, freedom, descent = _directions(qps, beta, variables, gradient)
    # A list for each QP, sum and freedom, with the steepest last. Ties go by a hash of the variable,
    # so that a choice among equals is spread over sorted data.
    lists = (owner * 2 + group) * 4 + freedom
    tiebreak = (variables * 2654435761) % (1 << 32)
    keys = tiebreak, np.where(freedom == _FALLS, -descent, descent), lists
    order = np.lexsort(keys)
    lists, place = lists[order], np.arange(len(order))
    edges = np.searchsorted(lists, np.arange(8 * len(bound) + 1))
    from_end, from_start = np.zeros((2, len(bound), 2, 4), dtype=np.int64)
    from_end[:, :, _RISES] = from_end[:, :, _FALLS] = np.maximum(bound, 1)[:, None]
    from_end[:, :, _FREE] = from_start[:, :, _FREE] = np.maximum(free, 1)[:, None]
    first, last = edges[:-1] + from_start.ravel(), edges[1:] - from_end.ravel()
    return np.asarray(order[(place < first[lists]) | (place >= last[lists])])


def select_among(
    qps: QPBatch, beta: Floats, which: Indices, candidates: Candidates, bound: Indices, free: Indices
) -> tuple[Selection, Floats]:
    """`DualState.select` from candidates that include the extremes, and the chosen variables' gradient."""
    (variables, gradient, owner), count = candidates, len(which)
    chosen = _steepest(qps, beta, candidates, bound, free)
    chosen = chosen[np.lexsort((variables[chosen], owner[chosen]))]
    variables, gradient, owner = variables[chosen], gradient[chosen], owner[chosen]
    sets = WorkingSets(which, np.searchsorted(owner, np.arange(count + 1)), variables)
    group, freedom, descent = _directions(qps, beta, variables, gradient)
    sums = 2 * owner + group
    highest, lowest = np.full(2 * count, -np.inf), np.full(2 * count, np.inf)
    np.maximum.at(highest, sums, np.where(freedom & _RISES, descent, -np.inf))
    np.minimum.at(lowest, sums, np.where(freedom & _FALLS, descent, np.inf))
    inside = freedom == _FREE
    n_free = np.bincount(sums[inside], minlength=2 * count)
    level = np.bincount(sums[inside], descent[inside], 2 * count) / np.where(n_free, n_free, np.nan)
    by_sum = (part.reshape(-1, 2) for part in (highest, lowest, level))
    return Selection(sets, n_free[::2] + n_free[1::2], *by_sum), gradient


def measures_of(qps: QPBatch, beta: Floats, chosen: Candidates, multipliers: Floats, caps: Floats) -> Floats:
    """A row for each field of `Measures`, summed over the chosen variables."""
    variables, gradient, owner = chosen
    beta, linear, lower, upper = (array[variables] for array in (beta, qps.linear, qps.lower, qps.upper))
    D, (group, signs) = qps.diagonal_at(variables), qps.sums_at(variables)
    pull = -gradient - multipliers.ravel()[2 * owner + group] * signs
    bound = np.where(pull > 0, upper, lower)
    step = np.where(np.isinf(bound), np.copysign(caps[owner], bound), bound) - beta
    best = np.clip(pull / np.where(D > 0, D, 1.0), lower - beta, upper - beta)
    step = np.where(D > 0, best, step)
    width = np.where(np.isinf(upper - lower), np.abs(beta), upper - lower)
    width = np.where((lower < beta) & (beta < upper), width, 0.0)
    objective, norm = beta * (gradient - linear) / 2, beta * (gradient + linear - D * beta)
    terms = objective, norm, step * (pull - D * step / 2), width, width * width
    return np.stack([np.bincount(owner, term, len(caps)) for term in terms])
