import contextlib
import gzip
import hashlib
import json
import math
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import model_selection, preprocessing
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline, make_union

import widemargin as wm
from widemargin import kernels
from widemargin.io.model_file.values import Decoder, Encoder

RNG = np.random.default_rng(0)
Y = np.arange(60) % 3
X = RNG.standard_normal((60, 16)) + Y[:, None]
VERSION_1 = Path(__file__).parents[1] / "version_1"

# Settings beyond the defaults, which test_registry.py saves for every estimator.
MODELS = {
    "svc": lambda: wm.SVC(probability=True, random_state=np.random.RandomState(0), class_weight={0: 2.0}),
    "hard margin": lambda: wm.SVC(C=math.inf, kernel=2 * kernels.Gaussian(sigma=3) + kernels.Linear()),
    "ovr": lambda: wm.SVC(multi_class="ovr", kernel="linear"),
    "joint": lambda: wm.SVC(multi_class="crammer_singer", kernel="poly"),
    "nu": lambda: wm.NuSVC(kernel="sigmoid", gamma=0.01),
    "search": lambda: wm.SVCCV(Cs=(1, 10), gammas=np.array([0.1]), cv=model_selection.StratifiedKFold(2)),
    "perceptron": lambda: wm.Perceptron(kernel="rbf", random_state=0),
    "logistic": lambda: wm.LogisticClassifier(kernel="rbf"),
}
PIPELINES = {
    "scalers": lambda: make_pipeline(
        *(getattr(preprocessing, f"{name}Scaler")() for name in ("Standard", "MinMax", "MaxAbs", "Robust")),
        preprocessing.Normalizer(),
        PCA(3),
        wm.SVC(),
    ),
    "map": lambda: make_pipeline(wm.io.Preprocessor(), kernels.PolynomialMap(2), wm.LinearSVC()),
    "images": lambda: wm.images.VirtualSupportVectors(
        make_pipeline(make_union(wm.images.Deskew(), wm.images.GradientHistograms()), wm.SVC())
    ),
}


def reloaded(model, folder):
    wm.save(model, folder / "model")
    return wm.load(folder / "model")


def assert_same_scores(first, second, points):
    assert type(first) is type(second)
    for method in ("predict", "decision_function", "predict_proba"):
        if hasattr(first, method):
            expected, found = (getattr(model, method)(points) for model in (first, second))
            np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(
    "layout", [np.asarray, np.float32, sparse.csr_array], ids=["dense", "float32", "sparse"]
)
@pytest.mark.parametrize("name", MODELS)
def test_scores_come_back_bit_for_bit(tmp_path, name, layout):
    model = MODELS[name]().fit(layout(X), Y)
    loaded = reloaded(model, tmp_path)
    assert_same_scores(model, loaded, layout(X + 0.5))
    assert vars(loaded).keys() == vars(model).keys()


@pytest.mark.parametrize("name", PIPELINES)
def test_preprocessing_comes_back_too(tmp_path, name):
    model = PIPELINES[name]().fit(abs(X), Y)
    assert_same_scores(model, reloaded(model, tmp_path), abs(X + 0.5))


def test_models_of_other_input(tmp_path):
    bags = list(X.reshape(20, 3, 16))
    frame = pd.DataFrame(X).add_prefix("größe ")
    framed = make_pipeline(preprocessing.StandardScaler().set_output(transform="pandas"), wm.SVC())
    for model, points, y in [
        (wm.LatentSVC(), bags, Y[:20]),
        (wm.SVC(kernel="precomputed"), X @ X.T, Y),
        (framed, frame, pd.Series(np.array(["=1+1", "é\n", ""])[Y])),
    ]:
        model.fit(points, y)
        assert_same_scores(model, reloaded(model, tmp_path), points)


@pytest.mark.parametrize("name", ["Perceptron", "SGDSVC"])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_partial_fit_goes_on_where_it_stopped(tmp_path, name, kernel):
    model = getattr(wm, name)(kernel=kernel, random_state=0).partial_fit(X[:30], Y[:30], classes=[0, 1, 2])
    loaded = reloaded(model, tmp_path)
    assert_same_scores(model.partial_fit(X[30:], Y[30:]), loaded.partial_fit(X[30:], Y[30:]), X)


@pytest.mark.parametrize(
    "value",
    [
        [
            None,
            True,
            2**70,
            -0.0,
            0.1,
            -math.inf,
            "\udcff\n",
            b"\0",
            range(1, 9, 2),
            {(1, "a"): np.float32(0.1)},
        ],
        np.array([["a", None], [(1, 2), 1.5]], dtype=object),
        np.ma.MaskedArray([1.0, 2.0], [True, False]),
        np.array(["2020-02-29"], "datetime64[D]"),
        np.empty((0, 3), np.int8),
        model_selection.RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=1),
        model_selection.PredefinedSplit([0, 1, -1]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_values_come_back(tmp_path, value):
    model = wm.LinearSVC().fit(X, Y)
    model.note_ = value
    assert repr(reloaded(model, tmp_path).note_) == repr(value)


def test_a_generator_keeps_its_place():
    generator, encoder = np.random.default_rng(5), Encoder()
    generator.random(3)
    tree = json.loads(json.dumps(encoder.encode(generator, "generator")))
    assert Decoder(encoder.arrays).decode(tree).random() == generator.random()


def my_kernel(U, V):
    return U @ V.T


class MyScaler(preprocessing.StandardScaler):
    pass


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: wm.SVC(kernel=my_kernel), r"SVC\.kernel: it is the function my_kernel"),
        (lambda: make_pipeline(MyScaler(), wm.SVC()), r"Pipeline\.steps\[0\]\[1\]: .*MyScaler"),
    ],
)
def test_code_is_refused_by_name_and_the_old_file_stays(tmp_path, model, message):
    (tmp_path / "model").write_bytes(b"old")
    with pytest.raises(ValueError, match=message):
        wm.save(model().fit(X, Y), tmp_path / "model")
    assert (tmp_path / "model").read_bytes() == b"old"


def test_an_unfitted_model_is_refused(tmp_path):
    with pytest.raises(NotFittedError):
        wm.save(wm.SVC(), tmp_path / "model")


@pytest.fixture
def saved(tmp_path):
    wm.save(wm.SVC().fit(sparse.csr_array([[0.0], [1.0]]), [0, 1]), tmp_path / "model")
    return tmp_path / "model"


def test_every_truncation_and_every_changed_byte_is_refused(saved):
    whole = saved.read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            saved.unlink()  # overwriting would wait for the disk
            saved.write_bytes(damaged)
            with pytest.raises(ValueError, match=r"model is (empty|truncated or corrupt|not a model)"):
                wm.load(saved)


def test_a_newer_file_says_so(saved):
    saved.write_bytes(b"widemargin model 2\nanything")
    with pytest.raises(ValueError, match=r"version 2, newer .* Upgrade"):
        wm.load(saved)


def test_a_pickle_is_not_a_model(saved):
    saved.write_bytes(pickle.dumps(wm.load(saved)))
    with pytest.raises(ValueError, match="not a model file"):
        wm.load(saved)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"widemargin.SVC", b"collections.Counter", "collections.Counter"),
        (b'"kernel_"', b'"__class__"', "no model file may set"),
        (b'"<f8"', b'"|O8"', "an array has the type"),
        (b'"shape": [2, 1]', b'"shape": [3, 1]', "malformed"),
    ],
)
def test_a_valid_checksum_excuses_nothing(saved, old, new, message):
    body = saved.read_bytes()[:-32].replace(old, new)
    saved.write_bytes(body + hashlib.sha256(body).digest())
    with pytest.raises(ValueError, match=message):
        wm.load(saved)


@pytest.mark.parametrize(
    "start",
    [
        lambda whole: b"",
        lambda whole: b"widemargin model 1\n",
        lambda whole: b"widemargin model 1\n{",
        lambda whole: whole,
        lambda whole: whole.replace(b"[2, 1]", b"[2000000000, 1000000000]").replace(
            b"[2]", b"[2000000000000000]"
        ),
        lambda whole: b"svm_type c_svc\n",
    ],
    ids=["zeros", "first line", "header", "whole", "huge arrays", "libsvm"],
)
def test_little_is_unpacked_of_what_is_no_model(saved, start):
    saved.write_bytes(gzip.compress(start(saved.read_bytes())) + gzip.compress(bytes(1 << 20)) * 200)
    with pytest.raises(ValueError, match="corrupt"):
        wm.load(saved)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="corrupt"):
            wm.load(saved)
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()


def test_support_vectors_of_float16_are_used(tmp_path):
    model = wm.SVC(gamma=0.05).fit(X, Y // 2)
    model.support_vectors_ = model.support_vectors_.astype(np.float16)
    K = rbf_kernel(X, model.support_vectors_.astype(float), gamma=0.05)
    found = reloaded(model, tmp_path).decision_function(X)
    np.testing.assert_allclose(found, K @ model.dual_coef_[0] + model.intercept_, atol=1e-5)


@pytest.mark.parametrize(
    "change", [np.ravel, np.atleast_3d, np.float16, np.str_, lambda a: a[1:], lambda a: None]
)
def test_odd_arrays_are_used_or_refused(tmp_path, change):
    model = make_pipeline(wm.io.Preprocessor(), wm.SVC(probability=True, random_state=0)).fit(X, Y)
    for step in model:
        for name, array in list(vars(step).items()):
            if isinstance(array, np.ndarray) and array.dtype.kind in "iuf":
                vars(step)[name] = change(array)
                with contextlib.suppress(ValueError):
                    loaded = reloaded(model, tmp_path)
                    assert loaded.predict_proba(X).shape == (60, 3)
                    assert loaded.predict(X).shape == (60,)
                vars(step)[name] = array


def write_tree(path, tree):
    body = b'widemargin model 1\n{"arrays": [], "model": %s}\n' % tree.encode()
    path.write_bytes(body + hashlib.sha256(body).digest())


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        ("[" * 200 + "]" * 200, "more than 100 deep"),
        ("[" * 200_000 + "]" * 200_000, "more than 100 deep"),
        ('{"type": "tuple", "items": {"type": "range", "items": [0, 1000000000000, 1]}}', "a list belongs"),
        ('{"type": "csr_array", "shape": [1000000000000, 1], "parts": [[1], [[0], [0]]]}', "arrays belong"),
        ('{"type": "kernel", "items": ["+"]}', "malformed"),
        ("7", "holds no estimator"),
    ],
    ids=["deep", "very deep", "range", "sparse", "kernel", "number"],
)
def test_a_tree_beyond_the_limits_is_refused(saved, tree, message):
    write_tree(saved, tree)
    with pytest.raises(ValueError, match=message):
        wm.load(saved)


def test_pipelines_nest_up_to_a_limit(tmp_path):
    model = wm.SVC().fit(X, Y)
    for _ in range(7):
        model = make_pipeline(model)
    assert_same_scores(model, reloaded(model, tmp_path), X)
    for _ in range(500):
        model = make_pipeline(model)
        with pytest.raises(ValueError, match="estimators more than 8 deep"):
            wm.save(model, tmp_path / "model")
    start = '{"type": "sklearn.pipeline.Pipeline", "fitted": {}, "arguments": {"steps": [["step", '
    write_tree(tmp_path / "model", start * 20 + "null" + "]]}}" * 20)
    with pytest.raises(ValueError, match="estimators more than 8 deep"):
        wm.load(tmp_path / "model")


def test_a_long_sum_of_kernels_comes_back(tmp_path):
    model = wm.SVC(kernel=sum(kernels.Gaussian(1 / n) * 0.01 for n in range(1, 401))).fit(X, Y)
    loaded = reloaded(model, tmp_path)
    assert loaded.kernel == model.kernel
    assert_same_scores(model, loaded, X)


def test_a_long_sum_in_the_nested_form_loads(saved):
    term = '{"type": "widemargin.kernels.Linear", "arguments": {}, "fitted": {}}'
    start, end = (
        '{"type": "widemargin.kernels.Sum", "fitted": {}, "arguments": {"left": ',
        f', "right": {term}}}}}',
    )
    kernel = start * 300 + term + end * 300
    write_tree(saved, f'{{"type": "widemargin.SVC", "fitted": {{}}, "arguments": {{"kernel": {kernel}}}}}')
    assert wm.load(saved).kernel([[1.0]]) == 301


def test_a_compressed_file_loads_and_can_be_fitted_again(saved):
    saved.write_bytes(gzip.compress(saved.read_bytes()))
    assert clone(wm.load(saved)).fit(X, Y).score(X, Y) > 0.9


@pytest.mark.slow
def test_a_kill_during_a_save_leaves_the_old_file_whole(saved):
    whole = saved.read_bytes()
    script = (
        "import os, sys, widemargin as wm\n"
        "model = wm.load(sys.argv[1]).set_params(C=7.0)\n"
        "os.fsync = lambda _: (print('written', flush=True), input())\n"
        "wm.save(model, sys.argv[1])"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, saved], **pipes) as child:
        assert child.stdout.readline().strip() == b"written"
        child.kill()
    assert saved.read_bytes() == whole


@pytest.mark.parametrize("name", ["svc", "table", "linear", "svr"])
def test_files_of_version_1_still_load(name):
    record = json.loads((VERSION_1 / "expected.json").read_text())[name]
    model, points = (
        wm.load(VERSION_1 / f"{name}.wm"),
        np.array(record["X"], object if name == "table" else float),
    )
    for method, expected in record["results"].items():
        assert getattr(model, method)(points).ravel().tolist() == pytest.approx(expected, abs=1e-9)


def test_a_table_s_model_of_version_1_still_finds_its_columns():
    model = wm.load(VERSION_1 / "table.wm")
    data = wm.io.read_data(VERSION_1 / "table.csv", model=model)
    expected = json.loads((VERSION_1 / "expected.json").read_text())["table"]
    assert data.X[:3].tolist() == expected["X"]
    assert data.y[:3].tolist() == ["ash", "elm", "oak"]
