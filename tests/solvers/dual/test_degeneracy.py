"""Optima at or near w = 0, and hard margins near the rounding of their kernel values."""

import math

import numpy as np
import pytest
from audit import assert_certified, audit
from numpy.testing import assert_array_equal
from samples import blobs, waves
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning

from widemargin import SVC, SVR, LinearSVC, NotSeparableError, NuSVC, NuSVR, OneClassSVM

rng = np.random.default_rng(0)
X, NOISE = rng.standard_normal((3000, 10)), rng.standard_normal(3000)
LABELS = X[:, 0] + NOISE > 0


@pytest.mark.parametrize("model", [NuSVR(), NuSVR(kernel="poly", nu=1), SVR(), SVR(epsilon=0)], ids=str)
def test_a_constant_target_takes_no_steps(model):
    model = clone(model).fit(X, np.full(len(X), 3.3))
    assert model.n_iter_ == 0
    assert model.certificate_.converged.all()
    assert_array_equal(model.predict(X[:5]), 3.3)


@pytest.mark.parametrize(
    ("model", "points", "y", "most_steps"),
    [
        (OneClassSVM(kernel="poly"), X, None, 5000),  # scikit-learn takes 1,013
        (OneClassSVM(kernel="linear"), X, None, 500),
        (NuSVC(kernel="linear", nu=0.1), X, LABELS, 500),
        (NuSVC(kernel="poly"), X, NOISE > 0, 5000),
        (NuSVC(nu=0.2), X[:, :2], LABELS, 60_000),
        (NuSVC(), np.ones_like(X), LABELS, 0),
        (NuSVR(), X, 3 + 1e-6 * NOISE, 80_000),
        (SVR(epsilon=0), X, 3 + 1e-6 * NOISE, 80_000),
    ],
    ids=lambda value: str(value) if hasattr(value, "fit") else "",
)
def test_an_optimum_near_zero_is_recognised_in_few_steps(model, points, y, most_steps):
    with pytest.warns(ConvergenceWarning, match="at or near w = 0"):
        model = clone(model).fit(points, y)
    assert np.max(model.n_iter_) <= most_steps
    found = audit(model, points, y)
    assert found.gap[0] <= 1.01 * model.certificate_.gap[0] + 1e-9 < 0.01


@pytest.mark.parametrize("model", [SVC(kernel="linear"), SVC(kernel="poly", degree=2)], ids=str)
def test_a_soft_margin_with_w_zero_converges(model):
    rare = NOISE > 1.3
    model = clone(model).fit(X, rare)
    assert assert_certified(model, X, rare).primal[0] == pytest.approx(2 * rare.sum(), rel=5e-3)
    assert model.n_iter_[0] < 5000


@pytest.mark.parametrize("n", [200, 3000])
def test_small_units_are_not_taken_for_an_optimum_at_zero(n):
    points, targets = waves(n)
    for model in (SVR(C=1e-6, epsilon=1e-7), NuSVR(C=1e-6)):
        assert_certified(model.fit(points, 1e-6 * targets), points, 1e-6 * targets)
    points, labels = blobs(n)
    assert_certified(NuSVC(kernel="linear").fit(1e-5 * points, labels), 1e-5 * points, labels)


def test_a_small_w_that_is_proved_optimal_is_not_taken_for_zero():
    assert_certified(OneClassSVM(kernel="poly", degree=5).fit(X), X)


@pytest.mark.filterwarnings("ignore:The solver stalled.*Scale the features")
@pytest.mark.parametrize(
    ("options", "accuracy"),
    [({}, 0.02), ({"fit_intercept": False}, 0.6), ({"multi_class": "crammer_singer"}, 0.02)],
    ids=str,
)
def test_unscaled_breast_cancer_data_are_separated(options, accuracy):
    points, labels = load_breast_cancer(return_X_y=True)
    model = SVC(kernel="linear", C=math.inf, **options).fit(points, labels)
    assert ((2 * labels - 1) * model.decision_function(points)).min() >= 1
    widest = LinearSVC(C=math.inf, fit_intercept=model.fit_intercept).fit(points, labels).margin_[0]
    assert 1 - accuracy <= 1 / np.linalg.norm(model.coef_) / widest <= 1.001
    told = model.certificate_
    assert not told.converged[0] or told.gap[0] <= 5 * model.tol * told.primal[0]


@pytest.mark.filterwarnings("ignore:The solver stalled.*Scale the features")
def test_large_coefficients_predict_the_scores_that_were_certified():
    points, labels = load_breast_cancer(return_X_y=True)
    model = SVC(kernel="linear", C=1e8).fit(points, labels)
    assert model.slack(points, labels).max() < 0.01


def test_classes_that_overlap_in_many_dimensions_are_refused_in_few_steps():
    points = np.random.default_rng(0).standard_normal((len(NOISE), 200))
    with pytest.raises(NotSeparableError):
        SVC(kernel="linear", C=math.inf, max_iter=4000).fit(points, points[:, 0] + NOISE > 0)


def test_unscaled_classes_that_overlap_are_still_refused():
    points, labels = load_breast_cancer(return_X_y=True)
    with pytest.raises(NotSeparableError):
        SVC(kernel="linear", C=math.inf).fit(points[:, :20], labels)
