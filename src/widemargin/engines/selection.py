"""Chooses working sets for a batch of QPs with one sort, in NumPy or CuPy."""

from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.engines.backend import Array
from widemargin.engines.base import Selection, WorkingSets
from widemargin.engines.qps import QPBatch

# Which ways a variable's term in its sum can move.
_RISES, _FALLS, _FREE = 1, 2, 3


def _standing(qps: QPBatch, beta: Array, variables: Array, gradient: Array, xp: Any) -> tuple[Array, ...]:
    """Each variable's sum, its freedom and its descent. One whose gradient is NaN cannot move."""
    values, known = beta[variables], ~xp.isnan(gradient)
    up, down = (values < qps.upper[variables]) & known, (values > qps.lower[variables]) & known
    descent = -gradient
    if qps.signs is not None:
        plain = qps.signs[variables] > 0
        up, down = xp.where(plain, up, down), xp.where(plain, down, up)
        descent = xp.where(plain, descent, gradient)
    group = xp.zeros(len(variables), dtype=np.int64) if qps.group is None else qps.group[variables]
    return group, up * _RISES + down * _FALLS, descent


def steepest(
    qps: QPBatch,
    beta: Array,
    candidates: tuple[Array, Array, Array],
    bound: Indices,
    free: Indices,
    xp: Any = np,
) -> Array:
    """The positions, in order, of the candidates that `DualState.select` chooses.

    ``candidates`` are their variables, gradients and *owners*: each one's index into the quotas. Those
    arrays, ``beta`` and the QPs' own belong to ``xp``.
    """
    variables, gradient, owner = candidates
    if not len(variables):
        return variables
    group, freedom, descent = _standing(qps, beta, variables, gradient, xp)
    # A list for each QP, sum and freedom, with the steepest last. Ties go by a hash of the variable,
    # so that a choice among equals is spread over sorted data.
    lists = (owner * 2 + group) * 4 + freedom
    tiebreak = (variables * 2654435761) % (1 << 32)
    keys = tiebreak, xp.where(freedom == _FALLS, -descent, descent), lists
    order = xp.lexsort(xp.stack([key.astype(np.float64) for key in keys]))
    lists, place = lists[order], xp.arange(len(order))
    edges = xp.searchsorted(lists, xp.arange(8 * len(bound) + 1))
    from_end, from_start = np.zeros((2, len(bound), 2, 4), dtype=np.int64)
    from_end[:, :, _RISES] = from_end[:, :, _FALLS] = np.maximum(bound, 1)[:, None]
    from_end[:, :, _FREE] = from_start[:, :, _FREE] = np.maximum(free, 1)[:, None]
    first, last = edges[:-1] + xp.asarray(from_start.ravel()), edges[1:] - xp.asarray(from_end.ravel())
    return xp.sort(order[(place < first[lists]) | (place >= last[lists])])


def selection_of(qps: QPBatch, beta: Floats, sets: WorkingSets, gradient: Floats) -> Selection:
    """From the chosen variables and their gradients, on the host. The extremes are always among them."""
    count = len(sets.which)
    group, freedom, descent = _standing(qps, beta, sets.variables, gradient, np)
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
