"""The sums that make a certificate, in NumPy or CuPy."""

from typing import Any

import numpy as np

from widemargin._arrays import Floats
from widemargin.engines.backend import Array
from widemargin.engines.qps import QPBatch


def measures_of(
    qps: QPBatch,
    beta: Array,
    chosen: tuple[Array, Array, Array],
    multipliers: Floats,
    caps: Floats,
    xp: Any = np,
) -> Array:
    """A row for each field of `Measures`, summed over some variables.

    ``chosen`` are the variables, their gradients and their *owners*: each one's index into the last two.
    """
    variables, gradient, owner = chosen
    beta, linear, lower, upper = (array[variables] for array in (beta, qps.linear, qps.lower, qps.upper))
    D = xp.zeros(len(variables)) if qps.diagonal is None else qps.diagonal[variables]
    group = 0 if qps.group is None else qps.group[variables]
    b = xp.asarray(multipliers.ravel())[2 * owner + group]
    pull = -gradient - (b if qps.signs is None else b * qps.signs[variables])
    bound = xp.where(pull > 0, upper, lower)
    step = xp.where(xp.isinf(bound), xp.copysign(xp.asarray(caps)[owner], bound), bound) - beta
    best = xp.minimum(xp.maximum(pull / xp.where(D > 0, D, 1.0), lower - beta), upper - beta)
    step = xp.where(D > 0, best, step)
    width = xp.where(xp.isinf(upper - lower), xp.abs(beta), upper - lower)
    width = xp.where((lower < beta) & (beta < upper), width, 0.0)
    objective, norm = beta * (gradient - linear) / 2, beta * (gradient + linear - D * beta)
    terms = objective, norm, step * (pull - D * step / 2), width, width * width
    return xp.stack([xp.bincount(owner, term, len(caps)) for term in terms])
