"""The sums that make a certificate, in NumPy."""

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.engines.qps import QPBatch


def measures_of(
    qps: QPBatch, beta: Floats, chosen: tuple[Indices, Floats, Indices], multipliers: Floats, caps: Floats
) -> Floats:
    """A row for each field of `Measures`, summed over some variables.

    ``chosen`` are the variables, their gradients and their *owners*: each one's index into ``caps``.
    """
    variables, gradient, owner = chosen
    beta, linear, lower, upper = (array[variables] for array in (beta, qps.linear, qps.lower, qps.upper))
    D = np.zeros(len(variables)) if qps.diagonal is None else qps.diagonal[variables]
    group = 0 if qps.group is None else qps.group[variables]
    b = multipliers.ravel()[2 * owner + group]
    pull = -gradient - (b if qps.signs is None else b * qps.signs[variables])
    bound = np.where(pull > 0, upper, lower)
    step = np.where(np.isinf(bound), np.copysign(caps[owner], bound), bound) - beta
    best = np.clip(pull / np.where(D > 0, D, 1.0), lower - beta, upper - beta)
    step = np.where(D > 0, best, step)
    width = np.where(np.isinf(upper - lower), np.abs(beta), upper - lower)
    width = np.where((lower < beta) & (beta < upper), width, 0.0)
    objective, norm = beta * (gradient - linear) / 2, beta * (gradient + linear - D * beta)
    terms = objective, norm, step * (pull - D * step / 2), width, width * width
    return np.stack([np.bincount(owner, term, len(caps)) for term in terms])
