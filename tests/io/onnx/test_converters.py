import subprocess
import sys

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from packaging.version import Version
from sklearn import ensemble, multiclass, multioutput, svm
from sklearn.base import clone, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import widemargin as wm

from .runtime import NEW, X, Y, onnx, run
from .test_tables import FRAME

# Version 1.20 cannot be imported beside scikit-learn 1.10.
skl2onnx = pytest.importorskip("skl2onnx", exc_type=ImportError)
WORDS = np.array(["oak", "é", "yew", "elm"])


@pytest.fixture(autouse=True, scope="module")
def registered():
    wm.io.register_skl2onnx()


def outputs(model, points=NEW, **options):
    graph = skl2onnx.to_onnx(model, points[:1], **options)
    onnx.checker.check_model(graph)
    return list(run(graph, points).values())


def assert_same_predictions(model, points=NEW, tol=1e-5, **options):
    first, *rest = outputs(model, points, **options)
    if is_regressor(model):
        assert_allclose(first.squeeze(), model.predict(points), atol=tol)
        return
    assert_array_equal(first.squeeze(), model.predict(points))
    if hasattr(model, "predict_proba"):
        found = [[row[label] for label in model.classes_] for row in rest[0]]
        assert_allclose(found, model.predict_proba(points), atol=tol)


def probable():
    return wm.SVC(probability=True, class_weight="balanced", random_state=0)


@pytest.mark.parametrize("y", [WORDS[Y], Y % 2], ids=["words", "two"])
@pytest.mark.parametrize(
    "model",
    [
        probable(),
        wm.SVC(kernel="laplacian"),
        wm.LinearSVC(),
        wm.LinearSVC(probability=True),
        wm.LogisticClassifier(),
        wm.LowRankSVC(n_components=9),
        wm.SVCCV(Cs=[1], gammas=[0.5], cv=2),
        wm.OneClassSVM(),
        make_pipeline(wm.io.Preprocessor(), PCA(2), wm.kernels.PolynomialMap(2), probable()),
        GridSearchCV(make_pipeline(StandardScaler(), wm.SVC()), {"svc__C": [1, 3]}, cv=2),
        CalibratedClassifierCV(wm.LinearSVC(), cv=2),
        CalibratedClassifierCV(probable(), cv=2),
        ensemble.BaggingClassifier(probable(), 2, random_state=0),
        ensemble.VotingClassifier([("a", probable())], voting="soft", flatten_transform=False),
        ensemble.StackingClassifier([("a", probable()), ("b", wm.LogisticClassifier())], cv=2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_classifiers_alone_and_inside_others(model, y):
    model = clone(model).fit(X, y)
    calibrates = isinstance(model, CalibratedClassifierCV) and hasattr(model.estimator, "predict_proba")
    if calibrates and Version(sklearn.__version__) >= Version("1.10"):
        with pytest.raises(ValueError, match="skl2onnx would calibrate its scores"):
            outputs(model)
    else:
        assert_same_predictions(model)


def test_calibrators_that_take_probabilities_are_refused(monkeypatch):
    models = [CalibratedClassifierCV(each, cv=2).fit(X, Y) for each in (wm.LinearSVC(), probable())]
    monkeypatch.setattr(sklearn, "__version__", "1.10.0")
    assert_same_predictions(models[0])
    with pytest.raises(ValueError, match="skl2onnx would calibrate its scores"):
        outputs(models[1])


@pytest.mark.parametrize("first", [[], [wm.io.Preprocessor()]], ids=["learner", "step"])
def test_float32_input_is_refused_where_it_would_change_the_answers(first):
    model = make_pipeline(*first, wm.SVC(gamma=0.5)).fit(X + 3e8, Y)
    with pytest.raises(ValueError, match="Use float64"):
        outputs(model)
    assert_same_predictions(model, NEW.astype(np.float64) + 3e8)


@pytest.mark.parametrize("y", [Y, Y % 2], ids=["four", "two"])
@pytest.mark.parametrize("wrapper", [multiclass.OneVsRestClassifier, multiclass.OneVsOneClassifier])
def test_reductions_to_two_classes(wrapper, y):
    model = wrapper(wm.LinearSVC()).fit(X, y)
    options = {"raw_scores": True} if wrapper is multiclass.OneVsRestClassifier else None
    assert_same_predictions(model, options=options and {id(model): options})


def test_many_labels_a_row():
    model = wm.LinearSVC(probability=True).fit(X, X > 1)
    labels, p = outputs(model)
    assert_array_equal(labels, model.predict(NEW))
    assert_allclose(p, model.predict_proba(NEW), atol=1e-6)


def test_regressors():
    for model in (wm.SVR(), wm.LinearSVR(), ensemble.BaggingRegressor(wm.NuSVR(), 2)):
        assert_same_predictions(model.fit(X, Y))
    for model in (wm.SVR(), multioutput.MultiOutputRegressor(wm.SVR())):
        assert_same_predictions(model.fit(X, X[:, :2]))
    assert_same_predictions(wm.SVR().fit(X, Y), NEW.astype(np.float64), 1e-12, target_opset=13)


@pytest.mark.parametrize("name", ["SVC", "OneClassSVM", "SVR"])
def test_outputs_are_as_for_scikit_learn_s_own(name):
    original = getattr(svm, name)(**{"probability": False} if name == "SVC" else {}).fit(X, Y)
    expected, found = (
        run(skl2onnx.to_onnx(each, NEW), NEW) for each in (original, wm.from_sklearn(original))
    )
    assert found.keys() == expected.keys()
    for key in found:
        assert_allclose(found[key], expected[key], atol=1e-4, strict=True)


def test_options():
    model = probable().fit(X, Y % 2)
    _, p = outputs(model, options={"zipmap": False})
    _, scores = outputs(model, options={"zipmap": False, "raw_scores": True})
    assert_allclose(p, model.predict_proba(NEW), atol=1e-6)
    assert_allclose(scores[:, 1], model.decision_function(NEW), atol=1e-6)
    with pytest.raises(ValueError, match="target_opset of at least 13"):
        outputs(model, target_opset=12)


def test_data_frames():
    frame = FRAME[["rooms", "size"]].fillna(1.5).astype({"rooms": np.float32})
    columns = make_column_transformer((OneHotEncoder(), ["size"]), (StandardScaler(), ["rooms"]))
    for step in (columns, wm.io.Preprocessor()):
        assert_same_predictions(make_pipeline(step, probable()).fit(frame, Y), frame)
    numbers = frame[["rooms"]].assign(more=NEW[:80, 0])
    assert_same_predictions(wm.SVC().fit(numbers, Y), numbers)


def test_text():
    texts = np.array([f"the {word} tree" for word in WORDS[[0, 2, 3]][Y % 3]], object)
    model = make_pipeline(TfidfVectorizer(lowercase=False), wm.LinearSVC()).fit(texts, Y % 3)
    assert_array_equal(run(skl2onnx.to_onnx(model, texts[:1]), texts)["label"], Y % 3)


@pytest.mark.slow
def test_a_script_under_the_patch_needs_no_registration(tmp_path):
    (tmp_path / "job.py").write_text(
        "import numpy as np, onnxruntime, skl2onnx\n"
        "from sklearn import multiclass, svm\n"
        "X, y = np.eye(3, dtype=np.float32), [0, 1, 2]\n"
        "for model in (svm.SVC(), multiclass.OneVsRestClassifier(svm.LinearSVC())):\n"
        "    graph = skl2onnx.to_onnx(model.fit(X, y), X).SerializeToString()\n"
        "    print(*onnxruntime.InferenceSession(graph).run(None, {'X': X})[0], svm.SVC.__module__)\n"
    )
    found = subprocess.check_output(
        [sys.executable, "-m", "widemargin", "run", tmp_path / "job.py"], text=True
    )
    assert found.splitlines() == ["0 1 2 widemargin.patching"] * 2
