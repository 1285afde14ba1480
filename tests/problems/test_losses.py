import math
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from widemargin.problems.group_losses import BagHinge, CrammerSingerHinge, Softmax
from widemargin.problems.labelled_losses import loss_of
from widemargin.problems.losses import Logistic, hinge, insensitive, least_squares
from widemargin.problems.problem import Problem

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


@pytest.mark.parametrize("sigma", [0.7, math.inf])
@pytest.mark.parametrize("name", ["squared hinge", "squared insensitive", "least squares"])
def test_a_point_without_cost_is_as_good_as_absent(name, sigma):
    kept = np.flatnonzero(LABELS)
    loss, others = replace(LOSSES[name], C=C * (LABELS > 0)), LOSSES[name].at(kept)
    scores, multipliers = draw(loss, 1), draw(loss, 2)
    beta = loss.coefficients(scores, multipliers, sigma)
    assert_array_equal(beta[LABELS == 0], 0)
    assert_array_equal(beta[kept], others.coefficients(scores[kept], multipliers[kept], sigma))
    assert_array_equal(loss.feasible(multipliers)[LABELS == 0], 0)
    curvature, expected = loss.curvature(beta, sigma), others.curvature(beta[kept], sigma)
    assert_array_equal(curvature.rows, kept[expected.rows])
    assert_array_equal(curvature.diagonal, expected.diagonal)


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


@pytest.mark.parametrize("squared", [False, True])
def test_box_losses_equal_their_formulas(squared):
    scores, targets, power = *np.random.default_rng(3).normal(size=(2, 30)), 1 + squared
    slacks = np.maximum(1 - SIGNS * scores, 0), np.maximum(np.abs(targets - scores) - 0.3, 0)
    losses = hinge(SIGNS.astype(np.int8), C, squared), insensitive(targets, C, 0.3, squared)
    assert_allclose([loss.value(scores) for loss in losses], [C @ each**power for each in slacks])


def test_the_box_holds_a_point_without_cost_at_zero():
    signs, costs = np.array([1.0, -1, 1]), np.array([2.0, 4, 0])
    plain, squared = hinge(signs, costs), hinge(signs, costs, squared=True)
    assert_array_equal(plain.box(), [[0, -4, 0], [2, 0, 0]])
    assert_array_equal(squared.box(), [[0, -np.inf, 0], [np.inf, 0, 0]])
    assert_array_equal(insensitive(signs, costs, 0.1).box(), [[-2, -4, 0], [2, 4, 0]])
    assert plain.diagonal is None
    assert_array_equal(squared.diagonal, [1 / 4, 1 / 8, 0])


@pytest.mark.parametrize(
    ("name", "scheme"), [("perceptron", "ovr"), ("nu_hinge", "ovr"), ("least_squares", "joint")]
)
def test_a_loss_that_the_primal_solvers_lack_is_an_error(name, scheme):
    with pytest.raises(ValueError, match=name):
        loss_of(Problem(name, LABELS, C, classes=np.arange(4), scheme=scheme), 0)
