"""What text needs: many labels a row, probabilities, and the L1 penalty."""

import pickle

import numpy as np
import pytest
from linear_problems import blobs
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax
from sklearn import svm
from sklearn.datasets import make_multilabel_classification
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.multiclass import OneVsRestClassifier

import widemargin
from widemargin import LinearSVC, LogisticClassifier, NotSeparableError, l1_min_c


def tagged(n=900, labels=20):
    X, Y = make_multilabel_classification(n, 60, n_classes=labels, length=30, random_state=0)
    return sparse.csr_matrix(X / np.linalg.norm(X, axis=1, keepdims=True)), Y


@pytest.mark.parametrize("class_weight", [None, "balanced", {1: 3}])
@pytest.mark.parametrize("labels", [2, 20])
def test_many_labels_are_one_problem_each(labels, class_weight):
    X, Y = tagged(labels=labels)
    model = LinearSVC(class_weight=class_weight).fit(X, sparse.csr_array(Y))
    peer = OneVsRestClassifier(svm.LinearSVC(class_weight=class_weight, tol=1e-8)).fit(X, Y)
    assert_allclose(model.decision_function(X), peer.decision_function(X), atol=1e-3)
    assert_array_equal(model.predict(X), model.decision_function(X) > 0)
    assert_allclose(model.slack(X, Y), np.maximum(1 - (2 * Y - 1) * model.decision_function(X), 0))
    assert model.fit(X, Y[:, 0]).predict(X).shape == (len(Y),)


@pytest.mark.parametrize("free", [False, True])
def test_a_label_may_be_on_every_row_or_on_none(free):
    X, Y = tagged()
    Y[:, 0], Y[:, 1] = 0, 1
    model = LinearSVC(penalize_intercept=not free, probability=True).fit(X, Y)
    assert_array_equal(model.predict(X)[:, :2], Y[:, :2])
    assert_array_equal(model.decision_function(X)[:, :2] > 0, Y[:, :2])


@pytest.mark.parametrize(
    ("arguments", "y", "message"),
    [
        ({}, [[0, 1], [2, 0], [1, 1]], "holds 2"),
        ({}, [[0, 1], [1], [1, 1]], "differ in length"),
        ({}, [[0, 1], [1, 0]], "inconsistent numbers"),
        ({"multi_class": "crammer_singer"}, [[0, 1], [1, 0], [1, 1]], "one class a row"),
        ({"class_weight": {2: 1}}, [[0, 1], [1, 0], [1, 1]], "weights to 0 and 1"),
    ],
)
def test_a_wrong_indicator_matrix_is_refused(arguments, y, message):
    with pytest.raises(ValueError, match=message):
        LinearSVC(**arguments).fit([[0.0], [1.0], [2.0]], y)


def test_a_label_without_a_hard_margin_is_named():
    with pytest.raises(NotSeparableError, match="label 1"):
        LinearSVC(C=np.inf).fit([[0.0], [1.0], [2.0]], [[0, 1], [1, 0], [1, 1]])


@pytest.mark.parametrize("multi_class", ["ovr", "crammer_singer"])
@pytest.mark.parametrize("classes", [2, 5])
def test_probabilities_are_as_good_as_the_true_family_gives(classes, multi_class):
    X, y = blobs(2400, classes=classes, spread=0.5)
    model = LinearSVC(probability=True, multi_class=multi_class).fit(X[:1200], y[:1200])
    chances, peer = model.predict_proba(X[1200:]), LogisticRegression().fit(X[:1200], y[:1200])
    assert log_loss(y[1200:], chances) < 1.06 * log_loss(y[1200:], peer.predict_proba(X[1200:]))
    assert_allclose(chances.sum(axis=1), 1)
    assert_array_equal(model.predict(X[1200:]), model.classes_[chances.argmax(axis=1)])
    assert_array_equal(model.coef_, LinearSVC(multi_class=multi_class).fit(X[:1200], y[:1200]).coef_)


def test_probabilities_come_from_held_out_rows():
    X, y = blobs(400, 600, spread=0)
    chances = LinearSVC(probability=True).fit(X[:200], y[:200]).predict_proba(X[200:])
    assert log_loss(y[200:], chances) < 0.75


@pytest.mark.parametrize("classes", [3, 4])
def test_a_class_without_weight_has_no_probability(classes):
    X, y = blobs(600, classes=classes, spread=0.4)
    chances = LinearSVC(probability=True).fit(X, y, y != 1).predict_proba(X)
    without = LinearSVC(probability=True).fit(X[y != 1], y[y != 1]).predict_proba(X)
    assert_allclose(chances, np.insert(without, 1, 0, axis=1), atol=0.01)


def test_each_label_gets_a_calibrated_probability_that_survives_a_file(tmp_path):
    X, Y = tagged(labels=5)
    widemargin.save(LinearSVC(probability=True).fit(X, Y), tmp_path / "model")
    model = widemargin.load(tmp_path / "model")
    assert_allclose(model.predict_proba(X).mean(axis=0), Y.mean(axis=0), atol=0.02)
    assert_array_equal(model.predict(X), model.predict_proba(X) > 0.5)


def test_probabilities_must_be_asked_for_before_the_fit():
    X, y = blobs()
    model = LinearSVC().fit(X, y)
    assert not hasattr(model, "predict_proba")
    with pytest.raises(NotFittedError, match="probability=False"):
        model.set_params(probability=True).predict_proba(X)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("classes", [2, 4])
def test_the_l1_logistic_classifier_meets_its_optimality_conditions(classes, form):
    X, y = blobs(200, 30, classes, spread=0.15)
    model = LogisticClassifier(0.2, penalty="l1", tol=1e-7).fit(form(X), y)
    scores = X @ model.coef_.T + model.intercept_
    chances = softmax(np.c_[np.zeros(len(y)), scores] if classes == 2 else scores, axis=1)
    errors = ((y[:, None] == model.classes_) - chances)[:, -len(model.coef_) :]
    pulls, used = 0.2 * errors.T @ X, model.coef_ != 0
    assert 0 < used.mean() < 0.8
    assert_allclose(pulls[used], np.sign(model.coef_[used]), atol=1e-5)
    assert np.abs(pulls).max() < 1 + 1e-5
    assert_allclose(errors.sum(axis=0), 0, atol=1e-5)


def test_the_l1_penalty_needs_the_linear_kernel():
    with pytest.raises(ValueError, match='kernel="linear"'):
        LogisticClassifier(penalty="l1", kernel="rbf").fit(*blobs())


def test_logistic_class_weights_are_scikit_learns():
    X, y = blobs(classes=3)
    model = LogisticClassifier(class_weight={0: 4}, tol=1e-8).fit(X, y)
    assert_allclose(
        model.coef_, LogisticRegression(class_weight={0: 4}, tol=1e-10).fit(X, y).coef_, atol=1e-4
    )


@pytest.mark.parametrize("loss", ["squared_hinge", "log"])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("intercept", [{}, {"fit_intercept": False}, {"intercept_scaling": 10}])
def test_l1_min_c_is_scikit_learns(loss, classes, intercept):
    X, y = blobs(classes=classes)
    expected = svm.l1_min_c(X, y, loss=loss, **intercept)
    assert l1_min_c(sparse.csr_array(X), y, loss=loss, **intercept) == pytest.approx(expected)


@pytest.mark.parametrize("classes", [2, 3])
def test_l1_min_c_with_a_free_intercept_is_the_logistic_classifiers(classes):
    X, y = blobs(classes=classes)
    weights = 1 + 3 * (y == 1)
    least = l1_min_c(X + 2, y, loss="log", penalize_intercept=False, sample_weight=weights)
    models = [LogisticClassifier(factor * least, penalty="l1", tol=1e-8) for factor in (0.99, 1.01)]
    assert [model.fit(X + 2, y, weights).coef_.any() for model in models] == [False, True]


def test_l1_min_c_names_what_is_wrong():
    with pytest.raises(ValueError, match="Ill-posed"):
        l1_min_c([[0.0], [0.0]], [0, 1])
    with pytest.raises(ValueError, match="'loss' parameter"):
        l1_min_c(*blobs(), loss="hinge")


@pytest.mark.parametrize("kind", [LinearSVC, LogisticClassifier])
def test_a_pickle_may_lack_the_newer_parameters(kind):
    X, y = blobs()
    model = kind().fit(X, y)
    for name in ["probability", "n_jobs", "max_time", *["penalty", "class_weight"] * (kind is not LinearSVC)]:
        vars(model).pop(name, None)
    old = pickle.loads(pickle.dumps(model))
    assert old.get_params() == kind().get_params()
    assert_array_equal(old.predict(X), old.fit(X, y).predict(X))
