"""`load` and `save_libsvm`, against LIBSVM's own library."""

import pickle
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import widemargin as wm
from widemargin.kernels import Gaussian, Linear

libsvm = pytest.importorskip("libsvm.svmutil")
bindings = pytest.importorskip("libsvm.svm")

RNG = np.random.default_rng(0)
# Not in sorted order, and so mixed that votes often tie.
Y = np.array([7, -2, 30, 4])[np.arange(80) % 4]
X = RNG.normal(0.5, 1, (80, 3)).round(4)
NEW = RNG.standard_normal((400, 3))
NAMES = ["SVC", "NuSVC", "OneClassSVM", "SVR", "NuSVR"]
KERNELS = ["linear", "poly", "rbf", "sigmoid", "precomputed"]


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """LIBSVM starts its threads for every row that it predicts."""
    with threadpool_limits(1, "openmp"):
        yield


def inputs(points, kernel):
    """The points as an estimator takes them, and as LIBSVM does."""
    if kernel != "precomputed":
        return points, points.tolist()
    K = Gaussian(0.5)(points, X)
    return K, [{0: i + 1, **dict(enumerate(row, 1))} for i, row in enumerate(K.tolist())]


def train_libsvm(path, y, flags, kernel="rbf"):
    problem = libsvm.svm_problem(y.tolist(), inputs(X, kernel)[1], isKernel=kernel == "precomputed")
    libsvm.svm_save_model(str(path), libsvm.svm_train(problem, f"-q -t {KERNELS.index(kernel)} {flags}"))
    return path


def predict_libsvm(path, rows):
    """Through the C function, since svmutil's svm_predict overruns a buffer for a nu-SVC of many classes."""
    model = libsvm.svm_load_model(str(path))
    nodes = (bindings.gen_svm_nodearray(row, isKernel=model.param.kernel_type == 4)[0] for row in rows)
    return np.array([bindings.libsvm.svm_predict(model, row) for row in nodes])


def probabilities_libsvm(path, rows):
    labels, _, values = libsvm.svm_predict([], rows, libsvm.svm_load_model(str(path)), "-q -b 1")
    return np.array(labels), np.array(values)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("name", NAMES)
def test_each_reads_the_other(tmp_path, name, kernel):
    points, rows = inputs(NEW, kernel)
    for y in (Y, np.where(Y > 5, 9, 3)):
        separable = name == "NuSVC" and kernel != "precomputed"
        path = train_libsvm(
            tmp_path / "theirs", y, f"-s {NAMES.index(name)} -g 0.3 -r 0.1 -c 5 -n 0.9", kernel
        )
        loaded = wm.load(path)
        assert isinstance(loaded, getattr(wm, name))
        assert_allclose(loaded.predict(points), predict_libsvm(path, rows), atol=1e-9)

        model = getattr(wm, name)(kernel=kernel, gamma=0.3, coef0=0.1, **({"nu": 0.9} if separable else {}))
        wm.io.save_libsvm(
            model.fit(inputs(X + separable * (y[:, None] % 5), kernel)[0], y), tmp_path / "ours"
        )
        assert_allclose(model.predict(points), predict_libsvm(tmp_path / "ours", rows), atol=1e-9)


@pytest.mark.parametrize("y", [Y, np.where(Y > 5, 9, 3), np.where(Y > 5, 3, 9)], ids=["many", "down", "up"])
def test_a_loaded_model_has_the_attributes_and_signs_of_scikit_learn(tmp_path, y):
    loaded = wm.load(train_libsvm(tmp_path / "model", y, "-g 0.5 -e 1e-9"))
    peer = svm.SVC(gamma=0.5, tol=1e-9).fit(X, y)
    assert_array_equal(loaded.classes_, peer.classes_)
    assert_array_equal(loaded.n_support_, peer.n_support_)
    assert_allclose(loaded.support_vectors_.toarray(), peer.support_vectors_)
    assert_allclose(loaded.dual_coef_, peer.dual_coef_, atol=1e-4)
    assert_allclose(loaded.decision_function(NEW), peer.decision_function(NEW), atol=1e-4)
    assert_allclose(loaded.margin_, wm.SVC(gamma=0.5, tol=1e-6).fit(X, y).margin_, rtol=1e-4)


@pytest.mark.parametrize("y", [Y, np.where(Y > 5, 9, 3), np.where(Y > 5, 3, 9)], ids=["many", "down", "up"])
def test_probabilities_pass_both_ways(tmp_path, y):
    path = train_libsvm(tmp_path / "theirs", y, "-b 1")
    labels, expected = probabilities_libsvm(path, NEW.tolist())
    loaded = wm.load(path)
    assert_allclose(loaded.predict_proba(NEW), expected[:, np.argsort(loaded.label_order_)], atol=1e-12)
    assert_array_equal(loaded.predict(NEW), labels)

    for scheme in ("ovo", "ovr"):
        model = wm.SVC(probability=True, random_state=0, multi_class=scheme).fit(X + y[:, None] % 5, y)
        if len(model.classes_) > 2 and not hasattr(model, "class_bias_"):
            with pytest.raises(ValueError, match="cannot hold its probabilities"):
                wm.io.save_libsvm(model, tmp_path / "ours")
            continue
        wm.io.save_libsvm(model, tmp_path / "ours")
        order = np.argsort(libsvm.svm_load_model(str(tmp_path / "ours")).get_labels())
        found = probabilities_libsvm(tmp_path / "ours", NEW.tolist())[1][:, order]
        assert_allclose(found, model.predict_proba(NEW), atol=0.01)


@pytest.mark.parametrize("flags", ["-b 1", "-s 1 -t 1", "-s 2 -b 1", "-s 3 -b 1", "-s 4 -t 0"])
def test_a_model_survives_every_kind_of_saving(tmp_path, flags):
    path = train_libsvm(tmp_path / "theirs", Y, flags)
    loaded = wm.load(path)
    wm.save(loaded, tmp_path / "ours")
    again = pickle.loads(pickle.dumps(wm.load(tmp_path / "ours")))
    assert_array_equal(again.predict(NEW), loaded.predict(NEW))
    wm.io.save_libsvm(again, tmp_path / "back")

    def words(file):
        found = file.read_text().replace(":", " ").split()
        return [word if word[0].isalpha() else float(word) for word in found]

    assert words(tmp_path / "back") == words(path)


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_input_may_have_more_or_fewer_columns(tmp_path, kernel):
    path = train_libsvm(tmp_path / "model", Y, "-s 3", kernel)
    wide, loaded = np.hstack([NEW, NEW[:, :2]]), wm.load(path)
    for points in (wide, sparse.csr_array(wide), sparse.csr_array(NEW[:, :2])):
        rows = sparse.csr_array(points).toarray().tolist()
        assert_allclose(loaded.predict(points), predict_libsvm(path, rows), atol=1e-9)
    with pytest.raises(ValueError, match="2 features"):
        loaded.predict(NEW[:, :2])


def test_fitting_again_forgets_the_file(tmp_path):
    refitted = wm.load(train_libsvm(tmp_path / "model", Y, "-g 0.5")).fit(X[:, :2], Y % 3)
    fresh = wm.SVC(gamma=0.5).fit(X[:, :2], Y % 3)
    assert vars(refitted).keys() == vars(fresh).keys()
    assert_array_equal(refitted.predict(NEW[:, :2]), fresh.predict(NEW[:, :2]))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("SVC", {"multi_class": "ovr"}),
        ("SVC", {"multi_class": "crammer_singer"}),
        ("SVC", {"loss": "squared_hinge", "fit_intercept": False}),
        ("SVR", {"epsilon": 100}),
        ("SVCCV", {"Cs": [1], "gammas": [0.5], "cv": 2}),
        ("LinearSVC", {}),
        ("LinearSVR", {}),
        ("LogisticClassifier", {"kernel": "rbf"}),
    ],
    ids=str,
)
def test_other_learners_predict_the_same_in_libsvm(tmp_path, name, arguments):
    for y, weights in ((Y, None), (Y, Y != 4), (Y > 5, None)):
        model = getattr(wm, name)(**arguments).fit(X, y, sample_weight=weights)
        wm.io.save_libsvm(model, tmp_path / "model")
        expected = model.predict(NEW).astype(float)
        assert_allclose(predict_libsvm(tmp_path / "model", NEW.tolist()), expected, atol=1e-9)
        assert_allclose(wm.load(tmp_path / "model").predict(NEW), expected, atol=1e-9)


@pytest.mark.parametrize("name", ["SVC", "LinearSVC"])
@pytest.mark.parametrize("k", [2, 3])
def test_a_score_of_exactly_zero_gives_the_same_class(tmp_path, name, k):
    arguments = {"kernel": "linear"} if name == "SVC" else {}
    model = getattr(wm, name)(fit_intercept=False, **arguments).fit(X, np.arange(80) % k)
    wm.io.save_libsvm(model, tmp_path / "model")
    origin = np.zeros((1, 3))
    assert predict_libsvm(tmp_path / "model", [{}]) == model.predict(origin)
    assert wm.load(tmp_path / "model").predict(origin) == model.predict(origin)


def test_what_libsvm_cannot_express_is_named(tmp_path):
    for model, message in [
        (wm.SVC().fit(X, Y.astype(str)), "has the class '-2'"),
        (wm.SVC().fit(X, Y * 2**32), "32 bits"),
        (wm.SVC(kernel=Gaussian() + Linear()).fit(X, Y), "no kernel like"),
        (make_pipeline(StandardScaler(), wm.SVC()).fit(X, Y), "StandardScaler"),
    ]:
        with pytest.raises(ValueError, match=message):
            wm.io.save_libsvm(model, tmp_path / "model")
    assert not list(tmp_path.iterdir())


MODEL = (
    b"svm_type c_svc\nkernel_type polynomial\ndegree 2\ngamma 0.5\ncoef0 1\nnr_class 3\ntotal_sv 3\n"
    b"rho 0.1 0 -0.2\nlabel 3 1 2\nprobA -1 -2 -3\nprobB 0 0.1 0\nnr_sv 1 1 1\nSV\n"
    b"1 0.5 1:0.25 \n-1 1 2:-1.5 \n-0.5 -1 1:1 3:2.25 \n"
)


@pytest.mark.parametrize("end", [b"\r\n", b"\r"])
def test_a_model_saved_by_an_editor_is_the_same(tmp_path, end):
    (tmp_path / "plain").write_bytes(MODEL)
    (tmp_path / "edited").write_bytes(b"\xef\xbb\xbf" + MODEL.replace(b"\n", end) + end)
    assert_array_equal(*(wm.load(tmp_path / name).predict_proba(NEW) for name in ("plain", "edited")))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"c_svc", b"d_svc", "line 1: svm_type is 'd_svc'"),
        (b"gamma 0.5\n", b"", "no gamma line"),
        (b"rho 0.1", b"rho", "line 8: rho has 2 values, not 3"),
        (b"label 3", b"label 1", "line 9: label names a class twice"),
        (b"nr_sv 1", b"nr_sv 2", "line 12: nr_sv does not add up"),
        (b"2:-1.5", b"2:-1,5", 'line 15: the value in "2:-1,5"'),
        (b"-1 1 2", b"-1 2", "line 15: a label is missing"),
    ],
)
def test_a_corrupt_model_is_refused_with_its_line(tmp_path, old, new, message):
    (tmp_path / "model").write_bytes(MODEL.replace(old, new))
    with pytest.raises(ValueError, match=message):
        wm.load(tmp_path / "model")


def test_a_truncated_model_is_refused(tmp_path):
    for end in range(len(b"svm_type"), len(MODEL)):
        (tmp_path / "model").write_bytes(MODEL[:end])
        with pytest.raises(ValueError, match="truncated"):
            wm.load(tmp_path / "model")


def test_a_mutated_model_predicts_or_is_refused(tmp_path):
    rng, outcomes = random.Random(0), set()
    pieces = [b"", b" ", b"\n", b"-", b"0", b"9", b":", b".", b"e300", b"nan", b"\0", b"999999999", b"SV\n"]
    for _ in range(800):
        text = bytearray(MODEL)
        at = rng.randrange(len(text))
        text[at : at + rng.randint(0, 3)] = rng.choice(pieces)
        (tmp_path / "model").unlink(missing_ok=True)  # overwriting would wait for the disk
        (tmp_path / "model").write_bytes(text)
        try:
            model = wm.load(tmp_path / "model")
            outcomes.add(model.predict(sparse.csr_array(NEW[:1]))[0] in model.classes_)
        except ValueError as error:
            outcomes.add("refused" if str(tmp_path) in str(error) or "overflow" in str(error) else str(error))
    assert outcomes == {True, "refused"}


def test_the_published_iris_probabilities(public_data):
    folder = public_data / "models"
    model, data = wm.load(folder / "iris.svmmodel"), wm.io.read_data(folder / "iris.svmdata")
    expected = np.loadtxt(folder / "iris.out", skiprows=1)
    assert_array_equal(model.predict(data.X), expected[:, 0])
    assert_allclose(model.predict_proba(data.X), expected[:, 1:], rtol=1e-5)
