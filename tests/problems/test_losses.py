import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from widemargin.problems.group_losses import BagHinge, CrammerSingerHinge, Softmax
from widemargin.problems.losses import Logistic, hinge, insensitive, least_squares

random = np.random.default_rng(0)
SIGNS, C = random.choice([-1.0, 1.0], 30), random.uniform(0.5, 2, 30)
LABELS, OFFSETS = np.arange(30) % 4, np.r_[0, random.integers(1, 5, 30).cumsum()]
LOSSES = {
    "hinge": hinge(SIGNS, C),
    "squared hinge": hinge(SIGNS, C, squared=True),
    "insensitive": insensitive(random.normal(size=30), C, 0.3),
    "squared insensitive": insensitive(random.normal(size=30), C, 0.3, squared=True),
    "least squares": least_squares(SIGNS, C),
    "logistic": Logistic(SIGNS, C),
    "joint": CrammerSingerHinge(LABELS, 4, C),
    "softmax": Softmax(LABELS, 4, C),
    "bags": BagHinge(OFFSETS, SIGNS, C),
}
each_loss = pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)


def draw(loss, seed):
    return np.random.default_rng(seed).normal(size=loss.shape)


@each_loss
def test_the_coefficients_attain_the_loss(loss):
    scores = draw(loss, 1)
    beta = loss.coefficients(scores, np.zeros(loss.shape), math.inf if loss.smooth else 1e7)
    assert loss.dual_value(beta) - np.vdot(beta, scores) == pytest.approx(loss.value(scores), rel=1e-6)


@each_loss
def test_curvature_is_the_derivative_of_the_coefficients(loss):
    scores, change, multipliers = draw(loss, 1), draw(loss, 2), np.zeros(loss.shape)
    sigma = 0.7 if loss.smoothable else math.inf
    beta = loss.coefficients(scores, multipliers, sigma)
    curvature, found = loss.curvature(beta, sigma), np.zeros(loss.shape)
    local = change[curvature.rows]
    found[curvature.rows] = curvature.times(local)
    assert_allclose(
        found, (beta - loss.coefficients(scores + 1e-7 * change, multipliers, sigma)) / 1e-7, atol=1e-5
    )
    root = curvature.root(curvature.entries)
    assert_allclose(root.T @ (root @ local.ravel()), found[curvature.rows].ravel(), atol=1e-12)


@each_loss
def test_balanced_coefficients_sum_to_zero_and_stay_feasible(loss):
    beta = loss.coefficients(draw(loss, 1), np.zeros(loss.shape), 3.0 if loss.smoothable else math.inf)
    balanced = loss.balanced(beta)
    assert_allclose(balanced.sum(axis=0), 0, atol=1e-12)
    assert (balanced * beta >= 0).all()
    assert (np.abs(balanced) <= np.abs(beta) + 1e-12).all()
    assert np.abs(balanced).sum() > 0.3 * np.abs(beta).sum()


def test_flows_that_only_go_one_way_are_cut_along_their_path():
    loss = CrammerSingerHinge(np.array([0, 1, 2]), 3, np.full(3, 9.0))
    ring = np.array([[3.0, -3, 0], [0, 3, -3], [-1, 0, 1]])
    assert_allclose(loss.balanced(ring), np.sign(ring))
