from types import SimpleNamespace
from typing import ClassVar

import numpy as np
import pytest
from scipy import ndimage, sparse
from sklearn import svm
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import widemargin
from widemargin import SVC
from widemargin.images import Deskew, GradientHistograms, VirtualSupportVectors


class Recorder(SVC):
    fits: ClassVar[list] = []

    def fit(self, X, y, sample_weight=None):
        super().fit(X, y, sample_weight)
        self.fits.append((X, y, sample_weight, np.sort(self.support_)))
        return self


def test_the_second_fit_is_on_the_images_and_copies_of_the_support_vectors(digits):
    X, y = (part[:150] for part in digits)
    weights = np.linspace(1, 2, 150)
    Recorder.fits.clear()
    model = VirtualSupportVectors(Recorder(), shift=1, angle=10, stretch=0.25).fit(X, y, weights)
    (*_, support), (X_all, y_all, all_weights, _) = Recorder.fits
    assert model.n_virtual_ == 10 * len(support) == len(y_all) - 150
    np.testing.assert_array_equal(X_all[:150], X)
    np.testing.assert_array_equal(y_all[150:], np.tile(y[support], 10))
    np.testing.assert_array_equal(all_weights[150:], np.tile(weights[support], 10))

    image, linear = X[support[0]].reshape(8, 8), {"order": 1, "mode": "grid-constant"}
    expected = [ndimage.shift(image, step, **linear) for step in [(0, 1), (1, 0), (0, -1), (-1, 0)]]
    expected += [ndimage.rotate(image, angle, reshape=False, **linear) for angle in (10, -10)]
    for scale in np.array([(1, 1.25), (1.25, 1), (1, 0.8), (0.8, 1)]):
        expected.append(ndimage.affine_transform(image, np.diag(scale), 3.5 * (1 - scale), **linear))
    copies = X_all[150 :: len(support)]
    for wanted in expected:
        assert np.abs(copies - wanted.ravel()).max(axis=1).min() < 1e-9


def test_learns_to_read_shifted_images(digits):
    X, y = digits
    shifted = ndimage.shift(X[400:].reshape(-1, 8, 8), (0, 0, 1), order=0).reshape(-1, 64)
    plain = SVC(C=10).fit(X[:400], y[:400]).score(shifted, y[400:])
    virtual = VirtualSupportVectors(SVC(C=10), shift=1).fit(X[:400], y[:400]).score(shifted, y[400:])
    assert plain < 0.6 < 0.8 < virtual


def test_the_second_fit_reaches_libsvms_solution(digits):
    X, y = (part[:200] for part in digits)
    ours, theirs = (
        VirtualSupportVectors(make_pipeline(GradientHistograms(grid=4), kind(gamma=2, tol=1e-7))).fit(X, y)
        for kind in (SVC, svm.SVC)
    )
    assert ours.n_virtual_ == theirs.n_virtual_ > 0
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-4)


def test_earlier_steps_are_fitted_on_the_real_images_only(digits):
    X, y = (part[:100] for part in digits)
    template = make_pipeline(StandardScaler().set_output(transform="pandas"), "passthrough", SVC())
    model = VirtualSupportVectors(template).fit(X, y)
    np.testing.assert_allclose(model.estimator_[0].mean_, X.mean(axis=0))
    assert not hasattr(template[-1], "support_")


def test_without_motions_it_is_the_plain_model(digits):
    X, y = (part[:100] for part in digits)
    model = VirtualSupportVectors(shift=0, angle=0).fit(X, y)
    assert model.n_virtual_ == 0
    np.testing.assert_array_equal(model.decision_function(X), SVC().fit(X, y).decision_function(X))


def test_sparse_images_stay_sparse(digits):
    X, y = (part[:100] for part in digits)
    dense = VirtualSupportVectors(SVC(tol=1e-7)).fit(X, y)
    model = clone(dense).fit(sparse.csr_array(X), y)
    assert sparse.issparse(model.estimator_.support_vectors_)
    np.testing.assert_allclose(model.decision_function(X), dense.decision_function(X), atol=1e-4)


def test_survives_the_model_file(digits, tmp_path):
    X, y = digits[0][:100], digits[1][:100].astype(str)
    model = make_pipeline(Deskew((8, 8)), VirtualSupportVectors(make_pipeline(GradientHistograms(), SVC())))
    widemargin.save(model.fit(X, y), tmp_path / "model")
    np.testing.assert_array_equal(
        widemargin.load(tmp_path / "model").decision_function(X), model.decision_function(X)
    )


@pytest.mark.parametrize(
    ("estimator", "message"),
    [(RidgeClassifier(), "no support vectors"), (SVC(kernel="precomputed"), "cannot be precomputed")],
)
def test_an_unsuitable_estimator_is_refused(digits, estimator, message):
    with pytest.raises(ValueError, match=message):
        VirtualSupportVectors(estimator).fit(digits[0][:64], digits[1][:64])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_follows_scikit_learns_conventions():
    reason = "of a row's repeats, only those that are support vectors get copies"
    failing = {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}
    results = check_estimator(VirtualSupportVectors(shape=(1, -1), angle=0), expected_failed_checks=failing)
    assert {result["check_name"] for result in results if result["status"] == "xfail"} == set(failing)


def test_both_fits_share_max_time(monkeypatch):
    X, y = np.random.default_rng(0).random((40, 16)), np.arange(40) % 2
    clock, limits, fit = [0.0], [], SVC.fit

    def slow_fit(svm, *data):
        limits.append(svm.max_time)
        clock[0] += 60
        return fit(svm, *data)

    monkeypatch.setattr(SVC, "fit", slow_fit)
    monkeypatch.setattr("widemargin.images.virtual.time", SimpleNamespace(perf_counter=lambda: clock[0]))
    assert VirtualSupportVectors(SVC(max_time=100)).fit(X, y).estimator_.max_time == 100
    assert limits == [100, 40]
    with pytest.warns(ConvergenceWarning, match="before the virtual copies"):
        model = VirtualSupportVectors(SVC(max_time=50)).fit(X, y)
    assert model.n_virtual_ == 0
    assert model.estimator_.shape_fit_ == X.shape


def test_copies_that_cannot_fit_in_memory_are_refused(monkeypatch):
    monkeypatch.setattr("widemargin.native.resources.available_memory", lambda: 100 << 20)
    X = np.random.default_rng(0).random((20, 300 * 300))
    with pytest.raises(MemoryError, match="120 virtual copies"):
        VirtualSupportVectors().fit(X, np.arange(20) % 2)


def test_dark_ink_on_light_paper_gives_the_model_of_light_ink():
    X, y = load_digits(return_X_y=True)
    learner = make_pipeline(GradientHistograms(grid=3), SVC(tol=1e-6))
    model = make_pipeline(Deskew(), VirtualSupportVectors(learner))
    light_ink, dark_ink = (clone(model).fit(images[:150], y[:150]) for images in (X, 16 - X))
    assert (light_ink[0].light_paper_, dark_ink[0].light_paper_) == (False, True)
    np.testing.assert_allclose(dark_ink[0].transform(16 - X), 16 - light_ink[0].transform(X), atol=1e-9)
    np.testing.assert_allclose(dark_ink.decision_function(16 - X), light_ink.decision_function(X), atol=0.02)


def smooth_noise(seed):
    images = np.random.default_rng(seed).normal(size=(200, 16, 16))
    return ndimage.gaussian_filter(images, (0, 1.5, 1.5)).reshape(200, -1), np.arange(200) % 2


def test_copies_do_not_make_probabilities_sure_of_noise():
    model = VirtualSupportVectors(SVC(C=10, probability=True, random_state=0), shift=0.3, angle=0)
    assert model.fit(*smooth_noise(0)).predict_proba(smooth_noise(1)[0]).max(axis=1).mean() < 0.6


def test_a_search_chooses_on_the_real_images():
    search, (X, y) = widemargin.SVCCV(Cs=[10], gammas=[0.1]), smooth_noise(0)
    model = VirtualSupportVectors(search).fit(X, y)
    plain = VirtualSupportVectors(SVC(C=10, gamma=0.1)).fit(X, y)
    assert model.estimator_.best_score_ == clone(search).fit(X, y).best_score_ < 0.65
    np.testing.assert_allclose(model.decision_function(X), plain.decision_function(X), atol=0.01)
