import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, clusters
from scipy.optimize import minimize
from scipy.special import expit
from sklearn import svm
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss

import widemargin
from widemargin import SVC, SVCCV, NuSVC
from widemargin.engines.qps import Blocks, Segments
from widemargin.fitting import calibration
from widemargin.models.calibration import couple
from widemargin.models.pairs import class_pairs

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


EVERY_KIND = [
    *MODELS[:1],
    *MODELS[2:4],
    SVC(C=0.1),
    SVC(C=100),
    SVC(class_weight="balanced"),
    NuSVC(nu=0.005),
]


def split_by_sizes(y, sizes, seed):
    rng = np.random.default_rng(seed)
    train = np.concatenate([rng.permutation(np.flatnonzero(y == c))[:size] for c, size in enumerate(sizes)])
    return train, np.setdiff1d(np.arange(len(y)), train)


@pytest.mark.parametrize("model", [*EVERY_KIND, NuSVC()], ids=str)
def test_four_points_keep_their_labels(model):
    X, y = [[0], [1], [2], [3]], [0, 0, 1, 1]
    model = clone(model).set_params(probability=True, random_state=0).fit(X, y)
    assert model.predict(X).tolist() == y
    assert (np.diff(model.predict_proba([[1], [1.5], [2]])[:, 1]) > 0).all()


@pytest.mark.parametrize("model", EVERY_KIND, ids=str)
@pytest.mark.parametrize(
    "sizes", [[1] * 10, [2] * 10, [3] * 10, [5] * 10, [10] * 10, [1, 2, 3, 5, 8, 13, 21, 34, 55, 89]], ids=str
)
def test_small_classes_of_digits_lose_little_accuracy(model, sizes):
    X, y = load_digits(return_X_y=True)
    train, test = split_by_sizes(y, sizes, seed=0)
    plain, calibrated = (
        clone(model).set_params(probability=flag, random_state=0).fit(X[train], y[train])
        for flag in (False, True)
    )
    assert calibrated.score(X[test], y[test]) > plain.score(X[test], y[test]) - 0.03
    assert (calibrated.probA_ < 0).all()


@pytest.mark.parametrize("model", EVERY_KIND, ids=str)
@pytest.mark.parametrize("apart", [0, 1.5])
@pytest.mark.parametrize("few", [1, 2, 3, 5])
def test_a_few_rows_against_many_keep_the_boundary(model, apart, few):
    X, y = clusters(1000, k=2, apart=apart)
    train, test = split_by_sizes(y, [few, 200], seed=0)
    model = clone(model).set_params(probability=True, random_state=0).fit(X[train], y[train])
    assert (model.predict(X[test]) == (model.decision_function(X[test]) > 0)).mean() > 0.97


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_scale_of_the_weights_does_not_drown_the_prior(scale):
    X, y = [[0], [1], [2], [3]], [0, 0, 1, 1]
    model = SVC(C=1 / scale, probability=True, random_state=0).fit(X, y, np.full(4, scale))
    assert model.predict(X).tolist() == y


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("multi_class", ["ovo", "ovr", "crammer_singer"])
@pytest.mark.parametrize("sizes", [[60, 540], [60, 180, 360]], ids=str)
def test_base_rate_calibration_ignores_class_weights_and_votes(sizes, multi_class):
    X, y = clusters(3000, k=len(sizes), apart=0.6)
    train, _ = split_by_sizes(y, sizes, seed=0)
    X, y = X[train], y[train]
    plain = SVC(class_weight="balanced", multi_class=multi_class, random_state=0).fit(X, y)
    model = clone(plain).set_params(probability=True, calibration="base_rate").fit(X, y)
    assert_array_equal(model.predict(X), plain.predict(X))
    assert_allclose(model.predict_proba(X).mean(axis=0), np.divide(sizes, 600), atol=0.03)
    assert clone(plain).set_params(probability=True).fit(X, y).predict_proba(X)[:, 0].mean() > 0.22
    if multi_class == "ovo":
        theirs = svm.SVC(class_weight="balanced", probability=True, random_state=0).fit(X, y)
        assert np.abs(model.predict_proba(X) - theirs.predict_proba(X)).mean() < 0.02


def test_a_pickle_without_the_calibration_parameter_works():
    X, y = blobs(60)
    model = SVC(probability=True, random_state=0).fit(X, y)
    expected = model.predict(X)
    del model.calibration
    model = pickle.loads(pickle.dumps(model))
    assert_array_equal(model.predict(X), expected)
    assert_array_equal(clone(model).fit(X, y).predict(X), expected)


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR"])
def test_scikit_learns_default_arguments_are_taken(name):
    X, y = blobs(60)
    ours, theirs = getattr(widemargin, name), getattr(svm, name)
    model = ours(**theirs().get_params()).fit(X, y)
    assert_allclose(model.predict(X), ours().fit(X, y).predict(X))
    assert not hasattr(model, "predict_proba")


@pytest.mark.parametrize("calibration", ["weighted", "base_rate"])
def test_a_search_keeps_the_labels_of_four_points(calibration):
    X, y = [[0], [1], [2], [3]], [0, 0, 1, 1]
    model = SVCCV(Cs=[1], gammas=[1], cv=2, probability=True, calibration=calibration, random_state=0)
    assert model.fit(X, y).predict(X).tolist() == y


@pytest.mark.parametrize("signal", [-2, 0, 1, 5])
@pytest.mark.parametrize("sizes", [(1, 1), (2, 200), (20, 20), (300, 2000)], ids=str)
def test_the_sigmoid_is_the_one_that_a_general_minimiser_finds(signal, sizes):
    y = np.repeat([1.0, -1.0], sizes)
    scores = signal * y + np.random.default_rng(0).normal(size=len(y))
    targets = np.repeat([(sizes[0] + 1) / (sizes[0] + 2), 1 / (sizes[1] + 2)], sizes)
    distrust = (calibration._ROWS_FOR_SLOPE / max(sizes)) ** 3
    unit = (np.abs(scores).sum() + distrust) / (len(y) + distrust)

    def loss(point):
        a, b = np.exp(point[0]), point[1]
        z = a * scores / unit + b
        prior = (calibration._LEAST_SHAPE + distrust) * (a / calibration.USUAL_SLOPE - point[0])
        prior += (calibration._ROWS_FOR_OFFSET / min(sizes)) ** 3 * b * b / (2 * a)
        return (np.logaddexp(0, z) - targets * z).sum() + prior

    frame = Segments.of(Blocks.single(np.arange(len(y))), np.zeros((1, 1), dtype=np.int64))
    (A,), (B,) = calibration.fit_sigmoids(frame, scores, y, np.ones(len(y)))
    assert loss([np.log(-A * unit), -B]) <= minimize(loss, [0, 0], method="Powell").fun + 1e-4
