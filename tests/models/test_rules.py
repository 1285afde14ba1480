"""Each class's totals over its pairs, against a square table of the scores."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from widemargin.models.rules import votes, votes_and_confidence, worst_scores


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("count", [0, 1, 5, 1100])
@pytest.mark.parametrize("k", [3, 21])
def test_the_totals_of_each_class(k, count, order):
    first, second = np.triu_indices(k, 1)
    scores = np.random.default_rng(0).normal(size=(len(first), count)).round(1).copy(order)
    table = np.full((k, k, count), np.nan)
    table[first, second], table[second, first] = scores, -scores
    later = np.tri(k, dtype=bool)[:, :, None]
    assert_array_equal(votes(scores, k), ((table > 0) | (later & (table == 0))).sum(axis=1))
    assert_array_equal(worst_scores(scores, k), np.nanmin(table, axis=1))
    sums, wins = np.nansum(table, axis=1), ((table > 0) | (~later & (table == 0))).sum(axis=1)
    assert_allclose(votes_and_confidence(scores, k), wins + sums / (3 * (abs(sums) + 1)), atol=1e-12)
    assert_array_equal(votes_and_confidence(scores[:, :1], k), votes_and_confidence(scores, k)[:, :1])
