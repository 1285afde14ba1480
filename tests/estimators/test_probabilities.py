import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, clusters
from scipy.special import expit
from sklearn import svm
from sklearn.base import clone
from sklearn.metrics import log_loss

from widemargin import SVC, NuSVC
from widemargin.problems.platt import couple
from widemargin.problems.reductions import class_pairs

MODELS = [
    SVC(),
    SVC(kernel="linear", loss="squared_hinge", fit_intercept=False),
    SVC(multi_class="ovr"),
    SVC(multi_class="crammer_singer"),
    SVC(C=math.inf, gamma=0.05),
    SVC(C=math.inf, gamma=0.05, multi_class="crammer_singer"),
    NuSVC(),
]


@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.parametrize("k", [2, 4])
def test_probabilities_beat_chance_and_decide_the_prediction(model, k):
    (X, y), (queries, truth) = clusters(160, 12, k), clusters(500, 12, k, seed=1)
    plain, model = clone(model).fit(X, y), clone(model).set_params(probability=True, random_state=0).fit(X, y)
    probabilities = model.predict_proba(queries)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert log_loss(truth, probabilities) < 0.65 * math.log(k)
    assert_array_equal(model.predict(queries), probabilities.argmax(axis=1))
    assert_allclose(model.predict_log_proba(queries), np.log(probabilities))
    assert_array_equal(model.decision_function(queries), plain.decision_function(queries))
    assert_array_equal(clone(model).fit(X, y).probA_, model.probA_)
    assert not hasattr(plain, "predict_proba")


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(("ours", "theirs"), [(SVC, svm.SVC), (NuSVC, svm.NuSVC)])
@pytest.mark.parametrize("k", [2, 4])
def test_sigmoids_and_log_loss_are_near_scikit_learns(ours, theirs, k):
    (X, y), (queries, truth) = clusters(800, k=k), clusters(1000, k=k, seed=1)
    ours, theirs = (kind(probability=True, random_state=0).fit(X, y) for kind in (ours, theirs))
    assert_allclose(ours.probA_, theirs.probA_, rtol=0.15)
    assert_allclose(ours.probB_, theirs.probB_, atol=0.15)
    assert log_loss(truth, ours.predict_proba(queries)) < 1.05 * log_loss(
        truth, theirs.predict_proba(queries)
    )


def test_probabilities_approach_the_true_ones():
    X, y = blobs(3000)
    found = SVC(kernel="linear", probability=True, random_state=0).fit(X, y).predict_proba(X)[:, 1]
    assert np.abs(found - expit(1.4 * X.sum(axis=1))).mean() < 0.015


@pytest.mark.parametrize("multi_class", ["ovo", "ovr", "crammer_singer"])
def test_the_sigmoid_sees_held_out_scores_only(multi_class):
    X, y = blobs(300, 10)[0], np.random.default_rng(0).integers(3, size=300)
    model = SVC(C=100, gamma=0.3, probability=True, random_state=0, multi_class=multi_class).fit(X, y)
    assert_array_equal(model.decision_function(X).argmax(axis=1), y)
    assert model.predict_proba(X).max(axis=1).mean() < 0.7


def test_class_weights_move_the_prediction_as_they_do_without_probabilities():
    X, y = blobs(600, 1)
    plain, model = (
        SVC(class_weight={1: 5}, probability=flag, random_state=0).fit(X, y) for flag in (False, True)
    )
    assert (plain.predict(X) == 1).mean() > 0.7
    assert (model.predict(X) == plain.predict(X)).mean() > 0.95


def test_coupling_recovers_a_distribution_from_its_pairwise_odds():
    expected = np.random.default_rng(0).dirichlet(np.ones(5), 20)
    odds = np.subtract(*np.log(expected.T)[class_pairs(5).T])
    assert_allclose(couple(odds, -np.ones(10), np.zeros(10), 5), expected, atol=1e-9)
