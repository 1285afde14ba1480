import math

import numpy as np
import oracles
import pytest
from linear_problems import blobs, separable, with_ones
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning

from widemargin import NotSeparableError, Perceptron, load, mistake_bound, native, save
from widemargin.kernels import Gaussian, Linear, Polynomial, PolynomialMap


def textbook(X, y):
    """The last weights, their mean and the mistakes, after passes in order until one is clean."""
    w, seen, mistakes, clean = np.zeros(X.shape[1]), [], 0, False
    while not clean:
        clean = True
        for x, sign in zip(X, y, strict=True):
            if sign * (w @ x) <= 0:
                w, mistakes, clean = w + sign * x, mistakes + 1, False
            seen.append(w)
    return w, np.mean(seen, axis=0), mistakes


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("average", [False, True])
def test_follows_the_textbook(level, layout, average):
    X, y = separable(gap=0.05)
    last, mean, mistakes = textbook(with_ones(X), y)
    model = Perceptron(shuffle=False, average=average).fit(layout(X), y)
    assert_allclose(np.r_[model.coef_[0], model.intercept_], mean if average else last)
    assert model.n_mistakes_ == mistakes


def textbook_updates(K, y, passes):
    """The visit, the row and the class of each mistake, with each class against the rest."""
    beta, found = np.zeros((3, len(y))), []
    for visit, row in enumerate(passes * list(range(len(y)))):
        for own, sign in enumerate(np.where(y[row] == np.arange(3), 1, -1)):
            if sign * (beta[own] @ (K[row] + 1)) <= 0:
                beta[own, row] += sign
                found.append([visit, row, own])
    return found


@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize("kernel", [Linear(), Gaussian(0.5)])
def test_the_history_has_the_textbook_s_updates_from_one_fit_or_from_chunks(kernel, average, tmp_path):
    X, y = make_blobs(40, centers=[[-3, 0], [0, 5], [4, 1]], random_state=1)
    model = Perceptron(kernel=kernel, average=average, shuffle=False, record_updates=True).fit(X, y)
    assert model.n_iter_ > 1
    assert model.updates_.tolist() == textbook_updates(kernel(X), y, model.n_iter_)

    stream = clone(model).partial_fit(X[:5], y[:5], classes=[0, 1, 2])
    save(stream, tmp_path / "stream.wm")
    stream = load(tmp_path / "stream.wm").partial_fit(X[5:], y[5:])
    assert stream.updates_.tolist() == textbook_updates(kernel(X), y, 1)
    assert not hasattr(model.set_params(record_updates=False).fit(X, y), "updates_")


def test_the_updates_of_shuffled_passes_add_up_to_the_weights():
    X, y = separable(gap=0.05)
    model = Perceptron(record_updates=True, random_state=3).fit(X, y)
    rows = model.updates_[:, 1]
    assert len(rows) == model.n_mistakes_
    assert_allclose(y[rows] @ with_ones(X)[rows], np.r_[model.coef_[0], model.intercept_])


@pytest.mark.parametrize("kernel", ["linear", Gaussian(0.5)])
@pytest.mark.parametrize("seed", range(5))
def test_mistakes_never_exceed_the_bound(kernel, seed):
    X, y = separable(30, seed=seed)
    bound = mistake_bound(X, y, kernel=kernel)
    for order in range(3):
        assert 0 < Perceptron(kernel=kernel, random_state=order).fit(X, y).n_mistakes_ <= bound
    # The adversary always shows the mistake that teaches least.
    model = Perceptron(kernel=kernel).partial_fit(X[:1], y[:1], classes=[-1, 1])
    while (margins := y * model.decision_function(X)).min() <= 0:
        point = [np.where(margins <= 0, margins, -np.inf).argmax()]
        model.partial_fit(X[point], y[point])
        assert model.n_mistakes_ <= bound


def test_orthogonal_points_attain_the_bound():
    X, y = np.eye(12), np.resize([0, 1], 12)
    assert Perceptron(fit_intercept=False).fit(X, y).n_mistakes_ == 12
    assert 12 <= mistake_bound(X, y, fit_intercept=False) < 12.001


@pytest.mark.parametrize("form", ["linear", "object", "function", "precomputed"])
def test_the_bound_counts_the_intercept_as_a_feature(form):
    X, y = separable(30)
    kernel = Polynomial(1)
    given = {"object": kernel, "function": lambda U, V: U @ V.T}.get(form, form)
    points = with_ones(X)
    expected = (
        2 * oracles.binary_optimum(points, y, math.inf, intercept=False) * (points**2).sum(axis=1).max()
    )
    found = mistake_bound(kernel(X) if form == "precomputed" else X, y, kernel=given)
    assert found == pytest.approx(expected, rel=1e-4)


def test_overlapping_classes_have_no_bound_and_warn():
    X, y = blobs(spread=0.1)
    with pytest.raises(NotSeparableError):
        mistake_bound(X, y)
    with pytest.warns(ConvergenceWarning, match="in pass 5"):
        assert Perceptron(max_iter=5).fit(X, y).n_iter_ == 5


@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize(("seed", "cache_size"), [(0, "auto"), (1, "auto"), (2, 0.05)])
def test_the_kernel_makes_the_mistakes_of_its_feature_map(average, seed, cache_size):
    X = np.random.default_rng(seed).normal(size=(400, 3))
    X = X[np.abs(X[:, 0] * X[:, 1]) > 0.1]
    y, kernel = X[:, 0] * X[:, 1] > 0, {"degree": 2, "gamma": 0.5, "coef0": 1.0}
    mapped = PolynomialMap(**kernel).fit_transform(X)
    linear = Perceptron(average=average, random_state=seed).fit(mapped, y)
    model = Perceptron(
        kernel="poly", average=average, random_state=seed, cache_size=cache_size, **kernel
    ).fit(X, y)
    assert (model.n_mistakes_, model.n_iter_) == (linear.n_mistakes_, linear.n_iter_)
    assert_allclose(model.decision_function(X), linear.decision_function(mapped), atol=1e-9)


@pytest.mark.parametrize("kernel", ["linear", Gaussian(0.5)])
@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize("classes", [2, 3])
def test_chunks_equal_one_unshuffled_pass(kernel, average, classes):
    X, y = blobs(classes=classes)
    with pytest.warns(ConvergenceWarning):
        whole = Perceptron(kernel=kernel, average=average, max_iter=1, shuffle=False).fit(X, y)
    model = Perceptron(kernel=kernel, average=average)
    for rows in np.split(np.arange(len(y)), [1, 8, 70]):
        model.partial_fit(X[rows], y[rows], classes=np.unique(y))
    assert model.n_mistakes_ == whole.n_mistakes_
    assert_allclose(model.decision_function(X), whole.decision_function(X), atol=1e-10)
    if kernel != "linear":
        assert_array_equal(model.support_vectors_, X[model.support_])


def test_partial_fit_refuses_what_it_cannot_go_on_from():
    X, y = blobs()
    with pytest.raises(ValueError, match="classes must be passed"):
        Perceptron().partial_fit(X, y)
    model = Perceptron().partial_fit(X, y, classes=[-1, 1])
    before = model.coef_.copy()
    with pytest.raises(ValueError, match="not among the classes"):
        model.partial_fit(X, y + 1)
    with pytest.raises(ValueError, match="average cannot change"):
        model.set_params(average=True).partial_fit(X, y)
    assert_array_equal(model.coef_, before)


@pytest.mark.parametrize("spread", [0.6, 3.0], ids=["separable", "overlapping"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_several_passes_in_a_call_give_what_single_ones_do(monkeypatch, spread):
    random, y = np.random.default_rng(0), np.arange(60) % 3
    X = 2 * np.eye(3, 8)[y] + spread * random.normal(size=(60, 8))
    together = Perceptron(max_iter=200).fit(X, y)
    monkeypatch.setattr("widemargin.solvers.online.perceptron._MOST_VALUES_PER_CALL", 0)
    singly = Perceptron(max_iter=200).fit(X, y)
    assert 4 < singly.n_iter_ == together.n_iter_
    assert (singly.n_iter_ < 200) == (spread < 1)
    assert singly.n_mistakes_ == together.n_mistakes_
    for key in ("weights", "visits"):
        np.testing.assert_array_equal(together.state_[key], singly.state_[key])


@pytest.mark.parametrize("count", [1, 2, 3, 64, 65, 1000])
def test_a_seed_gives_numpys_permutations(count):
    bits, orders = np.random.PCG64(7), np.empty((5, count), np.int64)
    native.core().linear_orders(bits.capsule, orders)
    random = np.random.default_rng(7)
    assert orders.tolist() == [random.permutation(count).tolist() for _ in orders]
