"""Weights in typical rows, on cases whose answers are plain."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from widemargin.io.row_weights import drawn_by_weight, in_typical_rows


@pytest.mark.parametrize(
    ("counts", "weights", "expected"),
    [
        ([1], [5], [1]),
        ([500], [1e-8], [1]),
        ([1, 99], [1e6, 1], [1e6, 1]),
        ([60, 5940], [99, 1], [99, 1]),
        ([100, 9900], [1, 1e-9], [1, 1e-9]),
        ([1, 100, 9900], [1e6, 1, 1e-9], [1e6, 1, 1e-9]),
    ],
    ids=["one row", "equal", "one heavy row", "a rare class", "mostly negligible", "all three"],
)
def test_a_typical_row_weighs_one(counts, weights, expected):
    found = in_typical_rows(0.37 * np.repeat(weights, counts))
    assert_allclose(found, np.repeat(expected, counts), rtol=1e-6)


def test_weights_sum_to_about_kish_s_effective_sample_size():
    weights = np.random.default_rng(0).uniform(size=5000)
    assert in_typical_rows(weights).sum() == pytest.approx(weights.sum() ** 2 / (weights @ weights), rel=0.01)


def test_rows_are_drawn_by_weight_even_if_the_weights_came_from_the_same_seed():
    weights = np.random.default_rng(0).random(5000)
    assert weights[drawn_by_weight(weights, 0)].mean() == pytest.approx(2 / 3, abs=0.02)
