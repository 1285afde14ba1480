import numpy as np
import oracles
import pytest
from linear_problems import blobs
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning

from widemargin import LatentSVC, LinearSVC


def random_bags(seed, n=60, classes=2):
    """One candidate in each bag of a class above 0 is moved along that class's axis."""
    random = np.random.default_rng(seed)
    bags, y = [random.normal(size=(random.integers(1, 7), 4)) for _ in range(n)], np.arange(n) % classes
    for bag, label in zip(bags, y, strict=True):
        bag[random.integers(len(bag)), label] += 2.5 * (label > 0)
    return bags, y


@pytest.mark.parametrize(("seed", "C"), list(enumerate([0.01, 0.3, 1.0, 30.0, 1e4])))
def test_the_objective_never_rises_and_ends_optimal_for_its_candidates(level, seed, C):
    bags, y = random_bags(seed)
    model, signs = LatentSVC(C, tol=1e-8).fit(bags, y), 2.0 * y - 1
    objective = (
        np.sum(model.coef_**2) / 2 + C * np.maximum(1 - signs * model.decision_function(bags), 0).sum()
    )
    assert (np.diff(model.objective_history_) <= 0).all()
    assert model.objective_history_[-1] == pytest.approx(objective)

    kept = [
        bag[[best]] if label else bag for bag, best, label in zip(bags, model.locate(bags), y, strict=True)
    ]
    owners = np.repeat(np.arange(len(y)), [len(bag) for bag in kept])
    margins = signs[owners, None] * np.c_[np.vstack(kept), np.ones(len(owners))]
    optimum = oracles._with_slacks(margins, owners, np.ones(len(owners)), 4, C, False)
    assert objective == pytest.approx(optimum, rel=1e-6)


def test_bags_of_one_are_an_ordinary_svm():
    X, y = blobs(classes=3)
    expected = LinearSVC(loss="hinge", penalize_intercept=False, tol=1e-9).fit(X, y)
    assert_allclose(LatentSVC(tol=1e-9).fit(X[:, None], y).coef_, expected.coef_, atol=1e-4)


def test_finds_a_digit_that_a_linear_svm_on_the_whole_image_cannot():
    digits, y = load_digits(return_X_y=True)
    random = np.random.default_rng(0)
    images, corners = 0.2 * random.random((900, 14, 14)), random.integers(7, size=(900, 2))
    for image, digit, (top, left) in zip(images, digits, corners, strict=False):
        image[top : top + 8, left : left + 8] += digit.reshape(8, 8) / 16
    bags, flat = sliding_window_view(images, (8, 8), (1, 2)).reshape(900, 49, 64), images.reshape(900, -1)
    model = LatentSVC().fit(bags[:600], y[:600])
    assert model.score(bags[600:], y[600:900]) > 0.75
    assert LinearSVC(C=0.1).fit(flat[:600], y[:600]).score(flat[600:], y[600:900]) < 0.4
    found = np.column_stack(np.divmod(model.locate(bags[600:]), 7))
    assert (np.abs(found - corners[600:]).max(axis=1) <= 1).mean() > 0.6


def test_sparse_bags_and_zero_weights():
    bags, y = random_bags(0, classes=3)
    expected = LatentSVC(tol=1e-8).fit(bags[9:], y[9:])
    model = LatentSVC(tol=1e-8).fit([sparse.csr_array(bag) for bag in bags], y, np.arange(60) >= 9)
    assert_allclose(model.certificate_.primal, expected.certificate_.primal, rtol=1e-6)
    assert_array_equal(model.locate(bags), expected.locate(bags))


def test_too_few_alternations_warn():
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        LatentSVC(max_iter=1).fit(*random_bags(0))


@pytest.mark.parametrize(
    ("bags", "message"),
    [
        (np.ones((2, 3)), r"Bag 0 has shape \(3,\)"),
        ([np.ones((2, 3)), np.ones((0, 3))], r"Bag 1 has shape \(0, 3\)"),
        ([np.ones((2, 3)), np.ones((2, 4))], "Bag 1 has 4 features"),
        ([np.ones((2, 3)), np.full((2, 3), np.nan)], "NaN"),
        ([np.ones((2, 3))] * 3, "inconsistent numbers"),
        ([], "empty"),
    ],
)
def test_malformed_bags_are_named(bags, message):
    with pytest.raises(ValueError, match=message):
        LatentSVC().fit(bags, [0, 1])
