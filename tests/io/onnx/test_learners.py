import numpy as np
import pytest
from kernel_cases import NON_NEGATIVE, SIMILARITIES, counts
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import model_selection, preprocessing, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import f1_score, make_scorer
from sklearn.pipeline import make_pipeline

import widemargin as wm
from widemargin.kernels import Constant, Gaussian, Linear, Polynomial, PolynomialMap

from .runtime import NEW, X, Y, assert_agrees, onnx, run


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
        ("LogisticClassifier", {"kernel": "rbf"}),
    ],
    ids=str,
)
def test_other_learners(name, arguments):
    for points, y in ((X, Y), (sparse.csr_array(X), Y % 2)):
        assert_agrees(getattr(wm, name)(**arguments).fit(points, y))


def test_probabilities_that_come_from_the_leading_classes():
    rng = np.random.default_rng(0)
    y = np.arange(280) % 70
    points = rng.normal(size=(70, X.shape[1]))[y] + rng.normal(0, 0.2, (len(y), X.shape[1]))
    assert_agrees(wm.SVC(probability=True, random_state=0).fit(points, y, sample_weight=y != 1))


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
        PolynomialMap(3, 0.5, 2.0),
        PolynomialMap(2),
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

    for model, message in [
        (wm.SVC(kernel=my_kernel).fit(X, Y), "my_kernel"),
        (make_pipeline(preprocessing.Binarizer(), wm.SVC()).fit(X, Y), "Binarizer"),
        (wm.LatentSVC().fit(list(X.reshape(20, 4, 3)), Y[:20]), "sets of candidates"),
        (svm.SVC().fit(X, Y), "not one of widemargin's"),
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


# Classes of 60, 14, 4 and 2 rows.
UNEVEN = np.searchsorted([60, 74, 78], np.argsort(np.argsort(X.sum(axis=1) + X[::-1, 0])), side="right")


@pytest.mark.parametrize("y", [UNEVEN, UNEVEN > 0], ids=["four", "two"])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("SVC", {}),
        ("SVC", {"calibration": "base_rate"}),
        ("SVC", {"multi_class": "ovr"}),
        ("SVC", {"multi_class": "crammer_singer"}),
        ("SVC", {"decision_function_shape": "ovo"}),
        ("NuSVC", {"nu": 0.05}),
        ("LowRankSVC", {"n_components": 9}),
        ("LinearSVC", {}),
        ("LinearSVC", {"multi_class": "crammer_singer"}),
    ],
    ids=str,
)
def test_labels_follow_the_probabilities_where_predict_does(name, arguments, y):
    model = getattr(wm, name)(probability=True, class_weight="balanced", random_state=0, **arguments).fit(
        X, y
    )
    assert_agrees(model)
    plain = run(wm.io.to_onnx(model), NEW)
    assert list(plain) == ["label", "scores"]
    assert_array_equal(plain["label"], model.predict(NEW))


@pytest.mark.parametrize("name", ["SVC", "LinearSVC"])
def test_the_probabilities_of_many_small_classes(name):
    model = getattr(wm, name)(probability=True, random_state=0).fit(X, X[:, 0].argsort().argsort() % 35)
    assert hasattr(model, "class_bias_") == (name == "LinearSVC")
    assert_agrees(model)


def test_the_probabilities_of_a_class_without_weight():
    for weights in (Y != 1, Y % 2):
        assert_agrees(wm.SVC(probability=True, random_state=0).fit(X, Y, sample_weight=weights))
        assert_agrees(wm.LinearSVC(probability=True).fit(X, Y, sample_weight=weights))
        assert_agrees(wm.LogisticClassifier().fit(X, Y, sample_weight=weights))


@pytest.mark.filterwarnings("ignore:The best")
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (wm.LinearSVC(), X > 1),
        (wm.LinearSVC(probability=True, class_weight="balanced"), X[:, :2] > 1),
        (wm.LinearSVCCV(Cs=[0.1, 1], cv=2), Y),
        (wm.SVR(), X),
        (wm.SVRCV(Cs=[1, 3], gammas=[0.5], epsilons=[0.1], cv=2), Y),
    ],
    ids=["labels", "probable labels", "linear search", "targets", "regression search"],
)
def test_searches_and_many_outputs_after_a_model_file(tmp_path, model, y):
    wm.save(model.fit(X, y), tmp_path / "model")
    loaded = wm.load(tmp_path / "model")
    assert_array_equal(loaded.predict(NEW), model.predict(NEW), strict=True)
    assert_agrees(loaded)


@pytest.mark.filterwarnings("ignore:.*probability.*:FutureWarning")
@pytest.mark.parametrize("y", [Y, Y % 2], ids=["four", "two"])
def test_models_from_libsvm_and_scikit_learn(tmp_path, y):
    model = wm.from_sklearn(svm.SVC(probability=True, random_state=0).fit(X, y))
    assert_agrees(model)
    model.label_order_ = np.roll(model.classes_, 1)
    wm.io.save_libsvm(model, tmp_path / "model")
    assert_agrees(wm.load(tmp_path / "model"))


@pytest.mark.parametrize("labels", ["2 0 1", "1 0", "0 1"])
def test_models_from_liblinear(tmp_path, labels):
    k = len(labels.split())
    weights = "1 -2 0.5\n3 1 -1\n-1 0 2\n" if k > 2 else "1\n-2\n3\n"
    header = f"solver_type L2R_LR\nnr_class {k}\nlabel {labels}\nnr_feature 3\nbias -1\nw\n"
    (tmp_path / "model").write_text(header + weights)
    assert_agrees(wm.load(tmp_path / "model"), np.r_[NEW, 0 * NEW[:1], 1000 * NEW[:9]])


def test_a_score_of_zero_goes_where_predict_sends_it(tmp_path):
    for model in (wm.SVC(kernel="linear"), wm.LinearSVC(fit_intercept=False)):
        model.fit([[-1.0], [1.0]], [0, 1])
        wm.io.save_libsvm(model, tmp_path / "model")
        for each in (model, wm.load(tmp_path / "model")):
            assert_agrees(each, np.zeros((1, 1), np.float32))


@pytest.mark.parametrize("y", [Y, Y % 2], ids=["four", "two"])
@pytest.mark.parametrize("method", ["sigmoid", "isotonic", "temperature"])
def test_calibration(method, y):
    if method not in CalibratedClassifierCV.__doc__:
        pytest.skip("this scikit-learn has none")
    inner = make_pipeline(preprocessing.StandardScaler(), wm.SVC())
    assert_agrees(CalibratedClassifierCV(inner, method=method, cv=2).fit(X, y))
    assert_agrees(CalibratedClassifierCV(FrozenEstimator(wm.LinearSVC().fit(X, y)), method=method).fit(X, y))


@pytest.mark.parametrize("probability", [False, True])
@pytest.mark.parametrize("positive", ["no", "yes"])
def test_thresholds(positive, probability):
    y, svc = np.where(Y > 1, "yes", "no"), wm.SVC(probability=probability, random_state=0)
    fixed = model_selection.FixedThresholdClassifier(svc, threshold=0.3, pos_label=positive)
    scoring = make_scorer(f1_score, pos_label=positive)
    tuned = model_selection.TunedThresholdClassifierCV(svc, scoring=scoring, cv=2)
    for model in (fixed, tuned, model_selection.GridSearchCV(fixed, {"threshold": [0.2]}, cv=2)):
        assert_agrees(model.fit(X, y))


@pytest.mark.parametrize(
    "model",
    [
        wm.SVC(probability=True, random_state=0),
        wm.SVC(kernel="laplacian"),
        make_pipeline(preprocessing.MinMaxScaler(clip=True), wm.LinearSVC()),
        wm.LogisticClassifier(),
        wm.SVR(kernel="poly"),
        wm.OneClassSVM(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_float32_graph_has_no_float64(model):
    graph = assert_agrees(model.fit(X, Y * 1.0), tol=1e-4, compute_dtype=np.float32)
    text = onnx.printer.to_text(onnx.shape_inference.infer_shapes(graph))
    assert "float" in text
    assert "double" not in text


def test_options_that_do_not_suit_the_model():
    huge = wm.SVC().fit(X * 1e60, Y)
    for model, options, message in [
        (wm.SVC().fit(X, Y), {"probabilities": True}, "SVC has no probabilities"),
        (wm.SVR().fit(X, Y), {"probabilities": True}, "SVR has no probabilities"),
        (huge, {"compute_dtype": np.float32}, "overflows float32"),
        (huge, {"compute_dtype": np.float32, "dtype": np.float64}, "takes and gives float32"),
        (huge, {"compute_dtype": np.float16}, "compute_dtype must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            wm.io.to_onnx(model, **options)
