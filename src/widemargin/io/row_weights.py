"""What sample weights mean where only their proportions matter, as in the automatic learners."""

import math

import numpy as np

from widemargin._arrays import Flags, Floats

# Weights above this quantile count as that in the typical weight, so that a few rows cannot silence the rest.
_HEAVY_QUANTILE = 0.95
# More rows than this are not a few, however many light ones there are beside them.
_MOST_FEW_ROWS = 20
# The lightest rows have no say in what is typical while they make up less than this share of the weight.
_NEGLIGIBLE_SHARE = 0.01


def in_typical_rows(weights: Floats) -> Floats:
    """Scaled to sum to the number of equal rows that would tell as much: Kish's effective sample size."""
    ordered = np.sort(weights)
    few = min(_MOST_FEW_ROWS, math.ceil((1 - _HEAVY_QUANTILE) * (len(weights) - 1)))
    totals = np.cumsum(np.minimum(ordered, ordered[-1 - few]))
    limit = np.quantile(ordered[totals >= _NEGLIGIBLE_SHARE * totals[-1]], _HEAVY_QUANTILE, method="lower")
    capped = np.minimum(weights / limit, 1)
    return np.asarray(weights / limit * (capped.sum() / np.square(capped).sum()))


def drawn_by_weight(weights: Floats, seed: int) -> Flags:
    """Rows that stand for the weighted ones and count alike: each of weight 1 or more, and others by chance.

    Whatever has no use for weights, such as a quantile or a learnt kernel, is found from these.
    """
    # A stream of its own, since the weights or the data may have been drawn from the same seed.
    return np.random.default_rng([seed, 1]).random(len(weights)) < weights
