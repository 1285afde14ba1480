"""Chooses working sets for a batch of QPs with one sort, in NumPy."""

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


def steepest(
    qps: QPBatch, beta: Floats, candidates: tuple[Indices, Floats, Indices], bound: Indices, free: Indices
) -> Indices:
    """The positions, in order, of the candidates that `DualState.select` chooses.

    ``candidates`` are their variables, gradients and *owners*: each one's index into the quotas.
    """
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
    return np.sort(order[(place < first[lists]) | (place >= last[lists])])


def selection_of(qps: QPBatch, beta: Floats, sets: WorkingSets, gradient: Floats) -> Selection:
    """From the chosen variables and their gradients. The extremes are always among them."""
    count = len(sets.which)
    group, freedom, descent = _directions(qps, beta, sets.variables, gradient)
    sums = 2 * np.arange(count).repeat(sets.sizes) + group
    highest, lowest = np.full(2 * count, -np.inf), np.full(2 * count, np.inf)
    np.maximum.at(highest, sums, np.where(freedom & _RISES, descent, -np.inf))
    np.minimum.at(lowest, sums, np.where(freedom & _FALLS, descent, np.inf))
    inside = freedom == _FREE
    n_free = np.bincount(sums[inside], minlength=2 * count)
    level = np.bincount(sums[inside], descent[inside], 2 * count) / np.where(n_free, n_free, np.nan)
    return Selection(
        sets, n_free[::2] + n_free[1::2], *(part.reshape(-1, 2) for part in (highest, lowest, level))
    )
