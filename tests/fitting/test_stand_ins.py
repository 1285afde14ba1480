"""Fits of many classes that a time limit stops."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import NearestCentroid

from widemargin import SGDSVC, SVC, LeastSquaresClassifier, LinearSVC, LogisticClassifier, NuSVC, Perceptron


def classes(count, rows_each, seed=1):
    rng = np.random.default_rng(seed)
    y = np.arange(count * rows_each) % count
    return 1.5 * np.random.default_rng(0).normal(size=(count, 12))[y] + rng.normal(size=(len(y), 12)), y


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "model",
    [
        SVC(),
        SVC(kernel="linear", fit_intercept=False),
        SVC(multi_class="ovr"),
        SVC(multi_class="crammer_singer"),
        NuSVC(),
        LinearSVC(),
        LinearSVC(fit_intercept=False),
        LinearSVC(multi_class="crammer_singer"),
        LogisticClassifier(),
        LeastSquaresClassifier(),
    ],
    ids=str,
)
def test_a_fit_without_time_is_about_as_good_as_one_of_a_few_rows_a_class(model, form):
    (X, y), (new, labels) = classes(120, 20), classes(120, 3, seed=2)
    expected = NearestCentroid().fit(X[:600], y[:600]).score(new, labels)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = clone(model).set_params(max_time=0).fit(form(X), y, y != 7)
    answers = model.predict(form(new))
    assert np.mean(answers == labels) > expected - 0.1
    assert 7 not in answers
    assert not model.certificate_.converged.all()


def test_a_linear_stand_in_allows_for_correlated_features_and_common_classes():
    rng = np.random.default_rng(3)
    y = np.minimum(rng.geometric(0.1, 8000), 40)
    X = rng.normal(size=(41, 12))[y] + rng.normal(size=(len(y), 12)) + 6 * rng.normal(size=(len(y), 1))
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = LinearSVC(max_time=0).fit(X[:6000], y[:6000])
    uncorrelated = GaussianNB().fit(X[:6000], y[:6000])
    assert model.score(X[6000:], y[6000:]) > uncorrelated.score(X[6000:], y[6000:]) + 0.1


def test_pairs_that_were_never_started_choose_the_nearer_mean():
    X, y = classes(60, 3)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = SVC(kernel="linear", max_time=0, decision_function_shape="ovo").fit(X + 50, y)
    first, second = (np.square(X - X[y == label].mean(axis=0)).sum(axis=1) for label in (58, 59))
    np.testing.assert_allclose(model.decision_function(X + 50)[:, -1], (second - first) / 2, atol=1e-6)


def test_a_limit_that_is_not_reached_changes_no_digit():
    X, y = classes(20, 800)
    assert_array_equal(LinearSVC(max_time=1e6).fit(X, y).coef_, LinearSVC().fit(X, y).coef_)


@pytest.mark.filterwarnings("ignore:.*max_iter=1")
@pytest.mark.parametrize("kind", [SGDSVC, Perceptron])
def test_an_online_pass_is_over_as_many_rows_as_there_is_time_for(kind):
    X, y = classes(200, 100)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = kind(max_time=0).fit(X, y)
    assert np.max(model.state_["visits"]) < len(y) / 2
    assert model.score(X, y) > kind(max_iter=1).fit(X[:1000], y[:1000]).score(X, y)
    assert kind is Perceptron or np.isinf(model.certificate_.gap).all()
