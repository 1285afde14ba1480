"""Losses that no model can remove: wild targets, and heavy rows that contradict one another."""

import numpy as np
import pytest
from audit import gram
from numpy.testing import assert_allclose
from oracles import features, regression_optimum
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from widemargin import SGDSVC, SVR, LinearSVC, LinearSVR, LowRankSVC, LowRankSVR, NuSVR

REGRESSORS = [
    LinearSVR(),
    LinearSVR(epsilon=0.05, penalize_intercept=False),
    LowRankSVR(n_components=60),
    SVR(),
    NuSVR(),
]


def slope(n=800, seed=3):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n, 3))
    truth = X @ [2, -1, 0.5] + 4
    return X, truth, truth + 0.1 * rng.normal(size=n)


@pytest.mark.parametrize("model", REGRESSORS, ids=str)
@pytest.mark.parametrize(("count", "value"), [(1, -1e7), (5, 9.97e36), (80, 99_999), (4, [1e9, -1e12] * 2)])
def test_wild_targets_leave_the_model_as_good(model, count, value):
    X, truth, y = slope()
    clean = np.abs(clone(model).fit(X, y).predict(X) - truth).mean()
    y[:count] = value
    model = clone(model).fit(X, y)
    assert model.certificate_.converged.all()
    assert np.abs(model.predict(X) - truth).mean() < clean + 0.03
    assert_allclose(model.certificate_.primal, np.abs(y - truth).sum(), rtol=1e-3)


def test_each_of_several_targets_is_clipped_by_itself():
    X, _, y = slope(200)
    Y = np.c_[y, 1e3 * y]
    Y[0, 0] = 1e30
    together, apart = SVR(tol=1e-6).fit(X, Y), [SVR(tol=1e-6).fit(X, column) for column in Y.T]
    assert_allclose(together.predict(X).T, [each.predict(X) for each in apart], atol=1e-4)
    assert_allclose(together.certificate_.dual, [each.certificate_.dual[0] for each in apart], rtol=1e-6)


def test_a_wild_target_among_mostly_zero_ones_with_sparse_rows():
    X = sparse.csr_array(np.maximum(slope()[0] - 0.7, 0))
    y = X @ np.array([3.0, 2, 1])
    y[0] = 1e15
    assert_allclose(LinearSVR(C=10).fit(X, y).coef_, [3, 2, 1], atol=1e-3)


@pytest.mark.parametrize("max_iter", [3, 100_000])
@pytest.mark.parametrize("C", [1, 300, 1e5])  # the optimum ignores the row, goes part of the way, or fits it
@pytest.mark.parametrize("kind", [LinearSVR, SVR])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_certificate_is_of_the_problem_as_stated(kind, C, max_iter):
    X, _, y = slope(40)
    X = np.c_[X, np.arange(40) == 0]
    y[0] = 5000
    options = {"penalize_intercept": False} if kind is LinearSVR else {"gamma": 1.0}
    model = kind(C=C, epsilon=0.1, max_iter=max_iter, **options).fit(X, y)
    if kind is LinearSVR:
        design, norm = X, model.coef_ @ model.coef_
    else:
        design = features(gram(model.kernel_, X, X))
        norm = np.sum((model.dual_coef_[0] @ design[model.support_]) ** 2)
    objective = norm / 2 + C * np.maximum(np.abs(y - model.predict(X)) - 0.1, 0).sum()
    optimum, proof = regression_optimum(design, y, C, 0.1), model.certificate_
    assert_allclose(proof.primal, objective, rtol=1e-6)
    assert proof.dual[0] <= optimum * (1 + 1e-8)
    assert proof.converged[0] == (max_iter > 3)


@pytest.mark.parametrize("weight", [1e6, 1e10])
@pytest.mark.parametrize("model", [LinearSVR(), LowRankSVR(n_components=60, gamma=0.3)], ids=str)
def test_heavy_rows_that_disagree_about_a_target_leave_the_model_as_good(model, weight):
    X, truth, y = slope()
    X[1], y[:2] = X[0], truth[0] + np.array([-2, 2])
    model = clone(model).fit(X, y, np.r_[weight, weight, np.ones(len(y) - 2)])
    assert np.abs(model.predict(X) - truth)[2:].mean() < 0.04


def light_objective(model, X, y):
    """Without the rows that disagree, whose loss is constant while their score is within the margin."""
    if hasattr(model, "coef_"):
        norm = np.sum(model.coef_**2)
    else:
        norm = model.dual_coef_[0] @ model.kernel_(model.support_vectors_) @ model.dual_coef_[0]
    return norm / 2 + np.maximum(1 - (2 * y - 1) * model.decision_function(X), 0).sum()


@pytest.mark.parametrize(("copies", "weight"), [(2, 1e8), (6000, 1)])
@pytest.mark.parametrize("model", [LinearSVC(loss="hinge"), LowRankSVC(kernel="linear")], ids=str)
def test_heavy_points_of_both_classes_leave_the_model_as_good(model, copies, weight):
    X, _, t = slope(200)
    y, middle = t > 4, np.full((copies, 3), 0.01)
    clean = light_objective(clone(model).fit(X, y), X, y)
    weights = np.r_[np.ones(len(y)), np.full(copies, weight)]
    model = clone(model).fit(np.r_[X, middle], np.r_[y, np.arange(copies) % 2], weights)
    assert light_objective(model, X, y) < 1.02 * clean


def test_sgd_does_not_call_a_poor_model_converged():
    X, _, t = slope(200)
    X[:2], t[:2] = 0.01, [0, 8]
    with pytest.warns(ConvergenceWarning, match="very large weights"):
        model = SGDSVC(max_iter=300).fit(X, t > 4, np.r_[1e9, 1e9, np.ones(198)])
    assert not model.certificate_.converged[0]
