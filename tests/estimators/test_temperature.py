"""Probabilities of more than two classes, and folds that the user gives."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.base import clone
from sklearn.metrics import log_loss

import widemargin
from widemargin import SVC, LinearSVC, LowRankSVC, NuSVC
from widemargin.fitting.temperature import _fit_temperature
from widemargin.models.calibration import Softmin
from widemargin.models.pairs import class_pairs
from widemargin.models.rules import Highest

MODELS = [SVC(), NuSVC(), SVC(multi_class="ovr"), SVC(multi_class="crammer_singer"), LinearSVC(C=0.02)]


def gaussians(k, rows, seed, apart=0.7):
    """The centres do not depend on the seed. Returns the true probabilities too."""
    centres = np.random.default_rng(k).normal(0, apart, (k, 24))
    y = np.arange(k * rows) % k
    X = centres[y] + np.random.default_rng(seed).normal(size=(len(y), 24))
    return X, y, softmax(X @ centres.T - np.square(centres).sum(axis=1) / 2, axis=1)


def calibrated(model):
    return clone(model).set_params(probability=True, random_state=0)


@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.parametrize(("k", "rows"), [(50, 6), (40, 15), (5, 100)])
@pytest.mark.slow
def test_a_model_is_about_as_sure_as_it_is_right(model, k, rows):
    (X, y, _), (new, truth, _) = gaussians(k, rows, 0), gaussians(k, 2000 // k, 1)
    model = calibrated(model).fit(X, y)
    chances = model.predict_proba(new)
    assert_allclose(chances.sum(axis=1), 1)
    assert_array_equal(chances.argmax(axis=1), model.predict(new))
    assert abs(chances.max(axis=1).mean() - model.score(new, truth)) < 0.1
    assert (
        model.score(new, truth)
        > clone(model).set_params(probability=False).fit(X, y).score(new, truth) - 0.03
    )


@pytest.mark.parametrize("model", [SVC(), LinearSVC(C=0.02), LowRankSVC()], ids=str)
@pytest.mark.slow
def test_with_many_rows_the_loss_is_near_that_of_the_true_probabilities(model):
    (X, y, _), (new, truth, best) = gaussians(6, 300, 0, 0.4), gaussians(6, 500, 1, 0.4)
    assert log_loss(truth, calibrated(model).fit(X, y).predict_proba(new)) < 1.2 * log_loss(truth, best)


@pytest.mark.parametrize("temperature", [1.0, 0.5])
@pytest.mark.parametrize("k", [7, 90])
def test_softmin_recovers_a_distribution_from_its_pairwise_odds(k, temperature):
    logs = np.random.default_rng(0).normal(size=(k, 20))
    pairs = len(class_pairs(k))
    coupling = Softmin(np.full(pairs, -1.0), np.zeros(pairs), k, temperature=temperature)
    assert_allclose(coupling.probabilities(Highest(), logs), softmax(logs.T / temperature, axis=1))


@pytest.mark.parametrize("model", [SVC(), SVC(kernel="linear"), NuSVC()], ids=str)
@pytest.mark.slow
def test_rivals_and_leaders_lose_nothing_to_all_the_pairs(model, monkeypatch):
    (X, y, _), (new, truth, _) = gaussians(100, 6, 0, 0.9), gaussians(100, 8, 1, 0.9)
    few = calibrated(model).fit(X, y)
    chances = few.predict_proba(new)
    assert_array_equal(chances.argmax(axis=1), few.predict(new))
    assert_allclose(np.vstack([few.predict_proba(row[None]) for row in new[:9]]), chances[:9], atol=1e-6)
    assert abs(chances.max(axis=1).mean() - few.score(new, truth)) < 0.1
    # Only a pair that was cross-validated has an offset.
    assert 100 * 16 <= np.count_nonzero(few.probB_) <= 100 * 32
    monkeypatch.setattr("widemargin.solvers.formulations.rivals._MOST_CLASSES_ALL_FOLDED", 100)
    monkeypatch.setattr("widemargin.models.calibration.MOST_CLASSES_ALL_LEADING", 100)
    every = calibrated(model).fit(X, y)
    assert_allclose(few.intercept_, every.intercept_, atol=1e-2)
    assert log_loss(truth, chances) < 1.02 * log_loss(truth, every.predict_proba(new))


def test_the_temperature_and_biases_are_those_that_a_general_minimiser_finds():
    rng = np.random.default_rng(0)
    logits, weights = rng.normal(size=(200, 4)), rng.uniform(0.5, 2, 200)
    own = (2.5 * logits + [1, 0, 0, -1] + rng.gumbel(size=logits.shape)).argmax(axis=1)

    def loss(v):
        likelihood = weights @ log_softmax(v[0] * logits + v[1:], axis=1)[np.arange(200), own]
        return -likelihood + v[0] - np.log(v[0]) + v[1:] @ v[1:] / 2

    expected = minimize(
        loss, [1, 0, 0, 0, 0], method="Powell", bounds=[(0.1, 9)] + [(-9, 9)] * 4, tol=1e-10
    ).x
    temperature, bias = _fit_temperature(logits, own, weights, biased=True)
    assert_allclose([1 / temperature, *bias], expected, atol=5e-3)


def test_one_row_a_class_gives_a_temperature_and_no_biases():
    rng, own = np.random.default_rng(0), np.arange(700)
    # Each row's own class is then drawn from softmax(2 × logits).
    logits = rng.normal(size=(700, 700)) + 2 * np.eye(700)
    temperature, bias = _fit_temperature(logits, own, np.ones(700), biased=True)
    assert temperature == pytest.approx(0.5, rel=0.1)
    assert not bias.any()


@pytest.mark.parametrize("model", [SVC(), SVC(multi_class="ovr"), LinearSVC()], ids=str)
@pytest.mark.parametrize("k", [4, 40, 70])
def test_a_class_without_weight_has_no_probability(model, k):
    X, y, _ = gaussians(k, 10, 0)
    chances = calibrated(model).fit(X, y, sample_weight=y != 1).predict_proba(X)
    assert chances[:, 1].max() < 1e-9
    assert (chances.argmax(axis=1) == y)[y != 1].mean() > 0.9


@pytest.mark.parametrize("model", [SVC(), LinearSVC()], ids=str)
@pytest.mark.parametrize("k", [4, 40])
def test_files_and_pickles_keep_the_probabilities(model, k, tmp_path):
    X, y, _ = gaussians(k, 8, 0)
    model = calibrated(model).fit(X, y)
    widemargin.save(model, tmp_path / "model")
    for copy in (widemargin.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("model", [SVC(C=100, gamma=0.2), LinearSVC(C=10)], ids=str)
@pytest.mark.parametrize("k", [2, 3])
def test_groups_that_are_held_out_whole_make_noise_look_like_noise(model, k):
    rng = np.random.default_rng(0)
    groups = np.arange(120).repeat(5)
    X, y = rng.normal(size=(120, 150))[groups] / 3 + rng.normal(0, 0.01, (600, 150)), groups % k
    new = rng.normal(size=(500, 150)) / 3
    sure = calibrated(model).fit(X, y, folds=groups).predict_proba(new).max(axis=1).mean()
    assert sure < 1 / k + 0.12 < calibrated(model).fit(X, y).predict_proba(X).max(axis=1).mean()


@pytest.mark.parametrize("folds", [np.arange(5), np.array(["a", "b"] * 15), np.zeros((30, 1), int)])
def test_folds_that_do_not_fit_the_rows_are_refused(folds):
    X, y, _ = gaussians(3, 10, 0)
    with pytest.raises(ValueError, match="folds must have a whole number for each of the 30 rows"):
        SVC(probability=True).fit(X, y, folds=folds)


def test_groups_that_follow_the_classes_in_turn_are_spread_over_the_folds():
    X, y, _ = gaussians(10, 20, 0)
    model = SVC(probability=True, random_state=0)
    assert_array_equal(clone(model).fit(X, y, folds=np.arange(200)).probA_, model.fit(X, y).probA_)
