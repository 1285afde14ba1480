import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.base import clone, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm

pytestmark = pytest.mark.filterwarnings("ignore:.*probability.*:FutureWarning")

RNG = np.random.default_rng(0)
Y = np.arange(80) % 4
X = RNG.standard_normal((80, 3)) + 0.7 * Y[:, None]
NEW = 1 + 2 * RNG.standard_normal((300, 3))
WORDS = np.array(["oak", "ash", "yew", "elm"])


def assert_same(original, converted, points=NEW):
    if not is_regressor(original):
        assert_array_equal(converted.predict(points), original.predict(points), strict=True)
    for method in (
        "decision_function",
        "predict_proba",
        "score_samples",
        *["predict"] * is_regressor(original),
    ):
        assert hasattr(converted, method) == hasattr(original, method)
        if hasattr(original, method):
            assert_allclose(getattr(converted, method)(points), getattr(original, method)(points), atol=1e-7)


def check(original, folder, points=NEW):
    """Saving also shows that no SVM of scikit-learn is left."""
    before = pickle.dumps(original)
    converted = wm.from_sklearn(original)
    assert pickle.dumps(original) == before
    assert_same(original, converted, points)
    wm.save(converted, folder / "model")
    assert_same(original, wm.load(folder / "model"), points)
    return converted


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize("name", ["SVC", "NuSVC", "OneClassSVM", "SVR", "NuSVR"])
def test_each_type_and_kernel(tmp_path, name, kernel, layout):
    for y in (Y, Y % 2) if "SVC" in name else (Y,):
        original = getattr(svm, name)(kernel=kernel, coef0=0.3, degree=2).fit(layout(X), y)
        converted = check(original, tmp_path, layout(NEW))
        assert isinstance(converted, getattr(wm, name))
        assert_array_equal(converted.support_, original.support_)
        assert converted.gamma == "scale"


@pytest.mark.parametrize("y", [WORDS[Y], Y > 2, (Y % 3) * 1.0], ids=["words", "two", "floats"])
@pytest.mark.parametrize(
    "arguments",
    [
        {"probability": True, "class_weight": "balanced", "random_state": 0},
        {"break_ties": True, "C": 100, "gamma": 3},
        {"decision_function_shape": "ovo", "C": 100, "gamma": 3},
    ],
    ids=["probability", "break_ties", "ovo"],
)
def test_probabilities_and_ties(tmp_path, arguments, y):
    check(svm.SVC(**arguments).fit(X, y), tmp_path)


@pytest.mark.parametrize(
    "original",
    [
        svm.LinearSVC(),
        svm.LinearSVC(fit_intercept=False),
        svm.LinearSVC(multi_class="crammer_singer", max_iter=100_000, tol=0.01),
        svm.LinearSVR(max_iter=100_000),
        svm.SVR(epsilon=100),
        make_pipeline(StandardScaler(), svm.SVC()),
        GridSearchCV(make_pipeline(StandardScaler(), svm.SVC()), {"svc": [svm.SVC(), svm.NuSVC()]}, cv=2),
        CalibratedClassifierCV(svm.LinearSVC(), cv=2),
        OneVsRestClassifier(svm.SVC()),
        BaggingClassifier(svm.LinearSVC(), 2, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_linear_models_and_wrappers(tmp_path, original):
    for y in (Y, Y % 2):
        check(clone(original).fit(X, y), tmp_path)


def test_a_precomputed_kernel(tmp_path):
    for original in (svm.SVC(kernel="precomputed", probability=True), svm.SVR(kernel="precomputed")):
        check(original.fit(X @ X.T, Y), tmp_path, NEW @ X.T)


def test_a_kernel_function_of_any_objects():
    def shared_letters(first, second):
        return np.array([[len(set(u) & set(v)) for v in second] for u in first], float)

    words = ["oak", "ash", "yew", "elm", "alder", "beech"]
    for function, points, new in ((shared_letters, words, ["maple", "hazel"]), (np.inner, X[:6], NEW)):
        original = svm.SVC(kernel=function).fit(points, [0, 1, 2, 0, 1, 2])
        assert_same(original, wm.from_sklearn(original), new)


def test_features_are_checked_as_before(tmp_path):
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    converted = check(svm.SVC().fit(frame, Y), tmp_path, frame)
    with pytest.raises(ValueError, match="feature names should match"):
        converted.predict(frame[["c", "b", "a"]])
    with pytest.raises(ValueError, match="expecting 3 features"):
        wm.from_sklearn(svm.SVC().fit(X, Y)).predict(np.ones((1, 4)))


def test_a_converted_model_is_a_whole_estimator():
    converted = wm.from_sklearn(svm.SVC(C=3).fit(X, Y % 2))
    assert_allclose(converted.distance(NEW), wm.SVC(C=3).fit(X, Y % 2).distance(NEW), atol=0.01)
    assert len(wm.compress(converted, X, 10).support_vectors_) <= 10
    assert_array_equal(converted.fit(X, Y).predict(NEW), wm.SVC(C=3).fit(X, Y).predict(NEW))
    linear = wm.from_sklearn(svm.LinearSVC().fit(X, Y))
    assert_allclose(linear.margin_, wm.LinearSVC().fit(X, Y).margin_, rtol=0.05)
    assert_same(linear, wm.from_sklearn(linear))
    assert_allclose(wm.from_sklearn(svm.LinearSVC().fit(X, Y).sparsify()).margin_, linear.margin_, rtol=1e-3)


class MySVC(svm.SVC):
    pass


def test_what_cannot_be_converted_is_named():
    for model, message in [
        (svm.SVC(), "not fitted"),
        (svm.SVC, "takes a fitted estimator"),
        (StandardScaler().fit(X), "StandardScaler is not a model of sklearn.svm"),
        (MySVC().fit(X, Y), "MySVC.*subclass"),
        (svm.SVC().fit(X, Y, sample_weight=Y != 1), "a class had no weight"),
    ]:
        with pytest.raises(ValueError, match=message):
            wm.from_sklearn(model)
