"""Takes out what many steps' rounding has added to a QP's fixed sums.

With the linear kernel and an intercept, ``w = Σ β_i (x_i − origin)`` is the same for every origin only if
``Σ β_i = 0``. With large coefficients, a remainder of a few units in their last place moves the scores.
"""

import math

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.engines.qps import QPBatch


def with_exact_sums(qps: QPBatch, qp: int, beta: Floats, variables: Indices, values: Floats) -> Floats:
    """New ``values`` for some of a QP's variables, mended so that its sums hold.

    The smallest free coefficient takes the remainder, since it has the finest last place.
    """
    span, values = qps.segments.span(qp), values.copy()
    others = np.setdiff1d(span.start + np.flatnonzero(beta[span]), variables, assume_unique=True)
    everyone, count = np.r_[variables, others], len(variables)
    signs = np.ones(len(everyone)) if qps.signs is None else qps.signs[everyone]
    groups = np.zeros(len(everyone)) if qps.group is None else qps.group[everyone]
    terms, lower, upper = (
        signs * np.r_[values, beta[others]],
        qps.lower[variables],
        qps.upper[variables],
    )
    for group in range(qps.sums):
        total = 0.0 if qps.totals is None else qps.totals[qp, group]
        mended = values - signs[:count] * math.fsum([*terms[groups == group].tolist(), -total])
        free = (lower < np.minimum(values, mended)) & (np.maximum(values, mended) < upper)
        if (free := free & (groups[:count] == group)).any():
            smallest = np.where(free, np.abs(mended), np.inf).argmin()
            values[smallest] = mended[smallest]
    return values
