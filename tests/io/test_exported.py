"""An export predicts as its model does, or is refused. It holds no more of the data than it must."""

import inspect
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import preprocessing as prep
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline

import widemargin as wm
from widemargin.cli import main
from widemargin.io import Preprocessor, save_liblinear, save_libsvm, to_onnx
from widemargin.kernels import Linear, Polynomial

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
libsvm = pytest.importorskip("libsvm.svmutil")

RNG = np.random.default_rng(5)
Y = np.arange(150) % 3
X = RNG.standard_normal((150, 4)) + Y[:, None] * [1, -1, 0.5, 0]
NEW = 1.5 * RNG.standard_normal((400, 4))


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def in_onnx(graph, rows):
    """The type of the input, and the first output."""
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    dtype = {"tensor(float)": np.float32, "tensor(double)": np.float64}[session.get_inputs()[0].type]
    return dtype, session.run(None, {"X": np.asarray(rows, dtype)})[0]


def in_libsvm(rows, flags=""):
    model = libsvm.svm_load_model("model")
    labels, _, values = libsvm.svm_predict([], rows.tolist(), model, f"-q {flags}")
    return labels, np.array(values)[:, np.argsort(model.get_labels())] if flags else None


@pytest.mark.parametrize(
    "model",
    [
        wm.SVC(gamma=0.3),
        wm.SVC(gamma=0.3, C=1e-5, multi_class="ovr"),
        wm.SVR(kernel="laplacian", gamma=0.3),
        wm.SVC(kernel="linear"),
        wm.LinearSVC(penalize_intercept=False),
        make_pipeline(prep.RobustScaler(), wm.LinearSVR(max_iter=10_000)),
        make_pipeline(SimpleImputer(), prep.MinMaxScaler(), wm.LogisticClassifier(C=50)),
        make_pipeline(make_column_transformer((prep.StandardScaler(), [0, 2])), wm.OneClassSVM()),
    ],
    ids=lambda model: str(model)[-50:],
)
@pytest.mark.parametrize(("offset", "dtype"), [(3, np.float32), (4e7, np.float64)])
def test_input_is_float64_only_where_float32_would_change_the_answers(model, offset, dtype):
    shift = [offset, 0, 0, 0]
    model = clone(model).fit(X + shift, Y)
    chosen, found = in_onnx(to_onnx(model), NEW + shift)
    assert chosen is dtype
    assert_allclose(found, model.predict(NEW + shift), atol=1e-4)
    if dtype is np.float64:
        for options in ({"dtype": np.float32}, {"compute_dtype": np.float32}):
            with pytest.raises(ValueError, match="float32 is too coarse"):
                to_onnx(model, **options)


def test_predictions_that_float32_cannot_hold_come_out_as_float64():
    model = wm.SVR(C=30).fit(X, 1.6e9 + 20 * X[:, 0])
    assert_allclose(in_onnx(to_onnx(model), NEW)[1], model.predict(NEW), rtol=0, atol=1e-3)


@pytest.mark.parametrize("step", [Preprocessor(scale=None), SimpleImputer()], ids=str)
def test_an_offset_that_the_weights_cancel_is_found_in_a_step(step):
    times = 9e8 + 50 * np.c_[X[:, 0], X[:, 0] + X[:, 1]]
    model = make_pipeline(step, wm.LeastSquaresClassifier(fit_intercept=False)).fit(times, X[:, 1] > 0)
    assert model.score(times, X[:, 1] > 0) > 0.8
    assert_array_equal(in_onnx(to_onnx(model), times)[1], model.predict(times))


def test_one_target_among_many_is_enough_for_float64():
    model = wm.SVR(C=30).fit(X, np.c_[np.tile(X, 6), 1.6e9 + 20 * X[:, 0]])
    assert in_onnx(to_onnx(model), NEW)[0] is np.float64


def test_codes_that_float32_would_merge_stay_apart():
    codes = pd.DataFrame({"account": 90_000_001 + Y, "amount": X[:, 3]})
    columns = make_column_transformer((prep.OneHotEncoder(), ["account"]), remainder="passthrough")
    model = make_pipeline(columns, wm.LinearSVC()).fit(codes, Y)
    assert_array_equal(in_onnx(to_onnx(model), codes)[1], Y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("mark", [0.1, -99.99, 1e20, -1])
def test_any_mark_for_a_missing_value(mark, dtype):
    train, new = (np.where(RNG.random(rows.shape) < 0.2, mark, rows).astype(dtype) for rows in (X, NEW))
    model = make_pipeline(SimpleImputer(missing_values=mark, add_indicator=True), wm.SVR()).fit(train, Y)
    assert_allclose(in_onnx(to_onnx(model), new)[1], model.predict(new), atol=1e-4)


@pytest.mark.parametrize("export", [to_onnx, save_libsvm, save_liblinear])
def test_a_model_that_predicts_otherwise_than_its_attributes_say_is_refused(export):
    class Contrary(wm.LinearSVC):
        def predict(self, X):
            return 2 - super().predict(X)

    with pytest.raises(ValueError, match=r"its labels differ on .* rows like the model's own"):
        export(Contrary().fit(X, Y), *["model"] * (export is not to_onnx))
    assert not Path("model").exists()


@pytest.mark.skipif("clip" not in inspect.signature(prep.MaxAbsScaler).parameters, reason="it cannot clip")
def test_a_scaler_that_clips_has_no_place_in_weights_or_ranges():
    model = make_pipeline(prep.MaxAbsScaler(clip=True), wm.LinearSVR()).fit(X, Y)
    for export, options in ((save_liblinear, {}), (save_libsvm, {"ranges": "ranges"})):
        with pytest.raises(ValueError, match="MaxAbsScaler, which clips"):
            export(model, "model", **options)


def test_ties_that_go_by_the_scores_are_refused():
    with pytest.raises(ValueError, match="breaks tied votes"):
        save_libsvm(wm.SVC(break_ties=True).fit(X, Y), "model")


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (wm.SVC(probability=True, random_state=0, C=0.05), Y == 1),
        (wm.LinearSVC(probability=True), Y == 1),
        (wm.LogisticClassifier(kernel="rbf"), Y),
        (wm.LogisticClassifier(), Y == 0),
    ],
    ids=lambda each: type(each).__name__,
)
def test_libsvm_has_the_probabilities_and_needs_no_flag_for_the_labels(model, y):
    save_libsvm(model.fit(X, y), "model")
    assert_array_equal(in_libsvm(NEW)[0], model.predict(NEW))
    assert_array_equal(wm.load("model").predict(NEW), model.predict(NEW))
    assert_allclose(in_libsvm(NEW, "-b 1")[1], model.predict_proba(NEW), atol=0.005)


def test_labels_that_follow_a_coupling_other_than_libsvm_s_are_refused():
    model = wm.SVC(probability=True, random_state=0).fit(X, Y)
    for labels_only in (False, True):
        with pytest.raises(ValueError, match="labels would change"):
            save_libsvm(model, "model", labels_only=labels_only)
    save_libsvm(model.set_params(calibration="base_rate"), "model", labels_only=True)
    assert_array_equal(in_libsvm(NEW)[0], model.predict(NEW))

    # A model of an earlier release has no temperature, and couples as LIBSVM does, but for small classes.
    del model.set_params(calibration="weighted").temperature_
    save_libsvm(model, "model")
    assert_allclose(in_libsvm(NEW, "-b 1")[1], model.predict_proba(NEW), atol=0.005)
    model.class_count_ = np.array([50, 50, 4])
    with pytest.raises(ValueError, match="labels would change"):
        save_libsvm(model, "model")


def test_a_softmax_with_a_temperature_and_biases():
    model = wm.LinearSVC(probability=True).fit(X, Y)
    model.temperature_, model.class_bias_ = 0.4, np.array([0.7, 0.0, -1.1])
    for export in (save_libsvm, save_liblinear):
        export(model, "model")
        assert_array_equal(wm.load("model").predict(NEW), model.predict(NEW))
        assert_allclose(wm.load("model").predict_proba(NEW), model.predict_proba(NEW), atol=0.005)


@pytest.mark.parametrize("export", [save_libsvm, save_liblinear])
def test_probabilities_are_left_out_only_on_request(export):
    tuned = TunedThresholdClassifierCV(wm.LogisticClassifier(), scoring="precision", cv=2).fit(X, Y == 2)
    with pytest.raises(ValueError, match="labels_only=True"):
        export(tuned, "model")
    export(tuned, "model", labels_only=True)
    assert not hasattr(wm.load("model"), "predict_proba")
    assert_array_equal(wm.load("model").predict(NEW), tuned.predict(NEW))


def test_the_command_leaves_them_out_on_request():
    model = FixedThresholdClassifier(wm.LogisticClassifier(), threshold=0.2).fit(X, Y % 2)
    wm.save(model, "ours")
    for flags, status in (([], 1), (["--labels-only"], 0)):
        with pytest.raises(SystemExit) as stop:
            main(["export", "ours", "model", "--format", "libsvm", *flags])
        assert (stop.value.code or 0) == status
    assert_array_equal(in_libsvm(NEW)[0], model.predict(NEW))


@pytest.mark.parametrize("positive", [0, 1])
def test_a_score_at_the_threshold_is_positive(positive):
    model = FixedThresholdClassifier(wm.LinearSVC(fit_intercept=False), threshold=0.0, pos_label=positive)
    model.fit(X, Y % 2)
    for export in (save_libsvm, save_liblinear):
        export(model, "model")
        assert wm.load("model").predict(np.zeros((1, 4))) == positive


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (wm.SVC(kernel="linear"), Y),
        (wm.SVC(kernel="linear"), np.arange(150) % 9),
        (wm.SVC(kernel="linear", multi_class="ovr"), Y),
        (wm.NuSVC(kernel="poly", degree=1, coef0=2.0), Y > 0),
        (wm.SVC(kernel=0.5 * Linear() + Polynomial(1, 2.0, 1.0) + 3, fit_intercept=False), Y),
        (wm.OneClassSVM(kernel="linear"), Y),
        (wm.LowRankSVC(kernel="linear"), Y),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_linear_kernel_gives_away_no_training_row(model, y, layout):
    model = clone(model).fit(layout(X + 1), y)
    graph = to_onnx(model, dtype=np.float64)
    constants = [onnx.numpy_helper.to_array(each) for each in graph.graph.initializer]
    save_libsvm(model, "model")
    for numbers in (*constants, wm.load("model").support_vectors_.data):
        assert not np.isin(X + 1, numbers).any()
    for found in (in_onnx(graph, NEW)[1], in_libsvm(NEW)[0]):
        assert_allclose(found, model.predict(NEW), atol=1e-8)


def test_sizes_grow_as_the_weights_do():
    def bytes_for_each_weight(n_classes):
        rows = np.random.default_rng(0).standard_normal((2 * n_classes, 3))
        y = np.arange(len(rows)) // 2
        pairs, labels = (
            wm.SVC(kernel="linear").fit(rows, y),
            wm.LinearSVC().fit(X, X @ rows.repeat(2, 1)[:, :4].T > 0),
        )
        save_libsvm(pairs, "model")
        sizes = [Path("model").stat().st_size, to_onnx(pairs).ByteSize(), to_onnx(labels).ByteSize()]
        return np.divide(sizes, [pairs.coef_.size, pairs.coef_.size, labels.coef_.size])

    assert (bytes_for_each_weight(80) < 1.2 * bytes_for_each_weight(20)).all()


def test_a_very_wide_sparse_model_is_checked_in_little_memory():
    rows = sparse.csr_array((X.ravel(), np.tile([0, 5, 10**6, 10**9], 150), np.arange(151) * 4))
    for model in (wm.SVC(kernel="linear"), make_pipeline(Preprocessor(None), wm.SVC())):
        save_libsvm(model.fit(rows, Y), "model")
        assert_array_equal(wm.load("model").predict(rows), model.predict(rows))
