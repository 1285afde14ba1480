"""Subsets of the columns, and their elimination, give what scikit-learn's loops of refits give."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import clusters, waves
from scipy import sparse
from sklearn import feature_selection, svm
from sklearn.base import is_classifier
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from widemargin.model_selection import RFE, RFECV, score_subsets

SUBSETS = [[0, 1, 2], [5], [3, 0, -1], [6, 7, 8], [4, 4]]


def looped(learner, X, y, **options):
    return [cross_val_score(learner, X[:, subset], y, **options) for subset in SUBSETS]


@pytest.mark.parametrize(
    ("learner", "n", "k"),
    [
        (wm.LinearSVC(tol=1e-9), 48, 2),
        (wm.LinearSVC(class_weight="balanced", penalize_intercept=False, tol=1e-9), 50, 3),
        (wm.LinearSVC(loss="hinge", tol=1e-9), 48, 2),
        (wm.SVC(tol=1e-7), 48, 3),
        (wm.SVC(gamma="auto", tol=1e-7), 310, 2),
        (wm.SVR(tol=1e-7), 48, 0),
        (wm.LeastSquaresRegressor(tol=1e-9), 48, 0),
        (make_pipeline(StandardScaler(), wm.SVC(kernel="linear", tol=1e-7)), 48, 2),
    ],
    ids=str,
)
def test_subsets_have_the_scores_of_refits(shared, learner, n, k):
    X, y = clusters(n, 9, k) if is_classifier(learner) else waves(n, 9)
    X, options = X * np.arange(1, 10) / 3 + 1, {"cv": GroupKFold(3), "groups": np.arange(n) % 5}
    assert_allclose(
        score_subsets(learner, X, y, SUBSETS, **options), looped(learner, X, y, **options), atol=1e-4
    )


def test_sparse_rows_with_weights_and_a_ranking_score(shared):
    X, y = clusters(48, 9, 2)
    X, options = sparse.csr_array(X), {"scoring": "roc_auc", "params": {"sample_weight": np.arange(48) % 3}}
    learner = wm.LinearSVC(tol=1e-9)
    assert_allclose(score_subsets(learner, X, y, SUBSETS, **options), looped(learner, X, y, **options))


def test_another_estimator_is_refitted():
    X, y = clusters(30, 9)
    assert_array_equal(score_subsets(svm.SVC(), X, y, iter(SUBSETS), cv=2), looped(svm.SVC(), X, y, cv=2))


def test_a_subset_may_be_names_or_a_mask(shared):
    X, y = clusters(40, 3)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    scores = score_subsets(wm.SVC(), frame, y, [[0, 2], ["a", "c"], [True, False, True], ["b"]])
    assert (scores[:3] == scores[0]).all()
    assert (scores[3] != scores[0]).any()
    assert score_subsets(wm.SVC(), frame, y, []).shape == (0, 5)


@pytest.mark.parametrize("subset", [[], [4], [-5], ["z"], [0.5], [True], 1, [[0]]], ids=str)
def test_a_bad_subset_is_named(subset):
    with pytest.raises(ValueError, match="Subset 1"):
        score_subsets(wm.SVC(), *clusters(), [[0], subset])


@pytest.mark.parametrize(
    ("learner", "options"),
    [
        (wm.SVC(kernel="linear", class_weight="balanced", tol=1e-8), {}),
        (wm.LinearSVC(tol=1e-10), {"n_features_to_select": 3, "step": 0.1}),
        (wm.SVR(kernel="linear", tol=1e-8), {"n_features_to_select": 0.2, "step": 7}),
    ],
    ids=str,
)
def test_elimination_ranks_as_scikit_learn_s(monkeypatch, learner, options):
    X, y = clusters(24, 40) if is_classifier(learner) else waves(24, 40)
    X[:, 10:13], weights = 0, 1 + np.arange(24) % 2
    expected = feature_selection.RFE(learner, **options).fit(X, y, sample_weight=weights)
    monkeypatch.setattr(feature_selection.RFE, "fit", None)
    found = RFE(learner, **options).fit(X, y, sample_weight=weights)
    assert_array_equal(found.ranking_, expected.ranking_)
    assert_array_equal(found.predict(X), expected.predict(X))


@pytest.mark.parametrize("scoring", [None, "roc_auc"])
def test_the_count_of_columns_is_chosen_as_by_scikit_learn(monkeypatch, scoring):
    (X, y), learner = clusters(30, 40, 2), wm.SVC(kernel="linear", tol=1e-8)
    options = {"step": 6, "min_features_to_select": 2, "cv": 3, "scoring": scoring}
    expected = feature_selection.RFECV(learner, **options).fit(X, y)
    monkeypatch.setattr(feature_selection.RFECV, "fit", None)
    found = RFECV(learner, **options).fit(X, y)
    assert_array_equal(found.ranking_, expected.ranking_)
    for name, values in expected.cv_results_.items():
        assert_allclose(found.cv_results_[name], values)


@pytest.mark.parametrize("kind", [RFE, RFECV])
def test_elimination_leaves_the_rest_to_scikit_learn(kind, tmp_path):
    X, y = clusters(30, 5)
    found = kind(wm.LinearSVC()).fit(X, y)
    assert_array_equal(found.ranking_, kind.__base__(wm.LinearSVC()).fit(X, y).ranking_)
    wm.save(found, tmp_path / "model.wm")
    assert_array_equal(wm.load(tmp_path / "model.wm").predict(X), found.predict(X))
    with pytest.raises(ValueError, match="step"):
        kind(wm.LinearSVC(), step=0).fit(X.T, y[:5])
