import numpy as np
import pytest
from kernel_cases import NON_NEGATIVE, SIMILARITIES, counts
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import preprocessing
from sklearn.base import is_regressor
from sklearn.pipeline import make_pipeline

import widemargin as wm
from widemargin.kernels import Constant, Gaussian, Linear, Polynomial

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

RNG = np.random.default_rng(0)
Y = np.arange(80) % 4
X = RNG.standard_normal((80, 3)) + 0.5 * Y[:, None]
NEW = (2 * RNG.standard_normal((500, 3))).astype(np.float32)


def assert_agrees(model, points=NEW, dtype=np.float32):
    graph = wm.io.to_onnx(model, dtype=dtype)
    onnx.checker.check_model(graph, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    outputs = onnxruntime.InferenceSession(graph.SerializeToString(), options).run(None, {"X": points})
    points = points.astype(np.float64)
    if is_regressor(model):
        assert_allclose(outputs[0], model.predict(points), rtol=1e-6, atol=1e-6)
    else:
        assert_array_equal(outputs[0], model.predict(points))
        assert_allclose(outputs[1], model.decision_function(points), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize("name", ["SVC", "NuSVC", "OneClassSVM", "SVR", "NuSVR"])
def test_each_type_and_kernel(name, kernel):
    for y in (Y, Y % 2):
        model = getattr(wm, name)(kernel=kernel, gamma=0.1, coef0=0.2)
        assert_agrees(model.set_params(**({"nu": 0.9} if name == "NuSVC" else {})).fit(X, y))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("SVC", {"decision_function_shape": "ovo"}),
        ("SVC", {"break_ties": True, "C": 100, "gamma": 2}),
        ("SVC", {"multi_class": "ovr"}),
        ("SVC", {"multi_class": "crammer_singer"}),
        ("SVC", {"kernel": 2 * Gaussian(0.3) * Polynomial(2, 0.1, 1) + Linear() + 1}),
        ("SVR", {"kernel": Constant(2.0)}),
        ("SVR", {"epsilon": 100}),
        ("SVCCV", {"Cs": [1, 10], "gammas": [0.5], "cv": 2}),
        ("LinearSVC", {"fit_intercept": False}),
        ("LinearSVR", {}),
        ("SGDSVC", {"random_state": 0}),
        ("LogisticClassifier", {"kernel": "rbf"}),
        ("LeastSquaresClassifier", {}),
    ],
    ids=str,
)
def test_other_learners(name, arguments):
    for points, y in ((X, Y), (sparse.csr_array(X), Y % 2)):
        assert_agrees(getattr(wm, name)(**arguments).fit(points, y))


@pytest.mark.parametrize("name", ["SVC", "LinearSVC"])
def test_a_class_without_weight(name):
    assert_agrees(getattr(wm, name)().fit(X, Y, sample_weight=Y != 1))


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["é", "=1"]),
        np.array(["b", "a"], object),
        np.array([False, True]),
        np.float32([1, 2]),
        np.uint8([0, 9]),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_of_any_type(labels):

    assert_agrees(wm.SVC().fit(X, labels[Y % 2]))


@pytest.mark.parametrize(
    "scaler",
    [
        preprocessing.StandardScaler(),
        preprocessing.StandardScaler(with_mean=False),
        preprocessing.MinMaxScaler(clip=True),
        preprocessing.MaxAbsScaler(),
        preprocessing.RobustScaler(with_scaling=False),
    ],
    ids=str,
)
def test_scalers(scaler):
    assert_agrees(make_pipeline(scaler, wm.SVC()).fit(X, Y))


def test_empty_cells_are_filled():
    model = make_pipeline(wm.io.Preprocessor(), wm.SVC()).fit(X, Y)
    assert_agrees(model, np.where(NEW > 2, np.nan, NEW))


def test_a_large_offset_costs_no_accuracy():
    assert_agrees(wm.SVC(gamma=0.5).fit(X + 1.7e9, Y), NEW.astype(np.float64) + 1.7e9, np.float64)


def test_a_precomputed_kernel():
    assert_agrees(wm.SVC(kernel="precomputed").fit(X @ X.T, Y), NEW @ X.T, np.float64)


def test_what_cannot_be_expressed_is_named():
    def my_kernel(U, V):
        return U @ V.T

    table = np.array([[1.0, "red"], [2.0, "blue"]], object)
    for model, message in [
        (wm.SVC(kernel=my_kernel).fit(X, Y), "my_kernel"),
        (make_pipeline(preprocessing.Binarizer(), wm.SVC()).fit(X, Y), "Binarizer"),
        (make_pipeline(wm.io.Preprocessor(), wm.SVC()).fit(table, [0, 1]), "categories"),
        (wm.SVC(), "not fitted"),
    ]:
        with pytest.raises(ValueError, match=message):
            wm.io.to_onnx(model)


@pytest.mark.parametrize("name", SIMILARITIES)
def test_the_kernels_for_fingerprints_and_histograms(name):
    (X, y), new = counts(60, classes=3), counts(40, seed=1)[0].astype(np.float32)
    model = wm.SVC(kernel=SIMILARITIES[name][0]).fit(X.astype(np.uint8), y)
    assert_agrees(model, new)
    assert_agrees(model, new[:1] - (name not in NON_NEGATIVE))
