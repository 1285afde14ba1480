"""The patched classes give scikit-learn's results, also where this package's own defaults differ."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.metrics.pairwise import euclidean_distances

import widemargin as wm
from widemargin import patching

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
NAMES = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR"]


def data(sizes, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    X = rng.normal(size=(len(sizes), 4))[y] + rng.normal(size=(len(y), 4))
    # The weights go with a feature, so that they would change its variance.
    return X, y, np.exp(X[:, 0] / 2).clip(0.2, 5), 1.5 * rng.normal(size=(200, 4))


def both(name, X, y, weights=None, **arguments):
    return [getattr(home, name)(tol=1e-7, **arguments).fit(X, y, weights) for home in (patching, svm)]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("name", "sizes", "arguments"),
    [
        ("SVC", (150, 30), {"class_weight": "balanced"}),
        ("SVC", (40, 70, 25, 40), {"C": 3, "class_weight": {1: 0.3}}),
        ("SVC", (60, 50, 40), {"kernel": "linear", "decision_function_shape": "ovo"}),
        ("SVC", (30, 3, 2, 1), {"C": 10}),
        ("NuSVC", (60, 50, 70), {"nu": 0.4, "class_weight": "balanced"}),
    ],
)
def test_probabilities_and_votes(name, sizes, arguments, weighted):
    X, y, weights, new = data(sizes)
    ours, theirs = both(
        name, X, y, weights if weighted else None, probability=True, random_state=3, **arguments
    )
    assert ours.predict_proba(new) == pytest.approx(theirs.predict_proba(new), abs=2e-3)
    assert ours.probA_ == pytest.approx(theirs.probA_, abs=1e-3)
    assert ours.class_weight_ == pytest.approx(theirs.class_weight_)
    assert np.array_equal(ours.predict(new), theirs.predict(new))


def test_probabilities_of_sparse_rows_of_which_some_have_no_weight():
    X, y, weights, new = data((50, 60, 40), seed=1)
    weights[::7] = 0
    ours, theirs = both("SVC", sparse.csr_matrix(X), y, weights, probability=True, random_state=0)
    assert ours.predict_proba(new) == pytest.approx(theirs.predict_proba(new), abs=2e-3)


@pytest.mark.parametrize("name", NAMES)
def test_weights_count_only_where_they_do_in_scikit_learn(name):
    if name == "LinearSVC":
        pytest.importorskip("sklearn", "1.7")  # before it, a bug left the weights out of "balanced"
    X, y, weights, new = data((90, 40))
    arguments = {"class_weight": "balanced"} if name.endswith("SVC") else {}
    arguments |= {"max_iter": 10**6} if name.startswith("Linear") else {}
    arguments |= {"nu": 0.2} if name == "NuSVC" else {}
    ours, theirs = both(name, X, y, weights, **arguments)
    method = "predict" if name.endswith("SVR") else "decision_function"
    assert getattr(ours, method)(new) == pytest.approx(getattr(theirs, method)(new), abs=1e-3)


def test_a_one_class_model_calls_as_many_of_its_own_rows_outliers():
    X = np.random.default_rng(2).normal(size=(600, 8))
    ours, theirs = (home.OneClassSVM(nu=0.02, gamma=0.3).fit(X) for home in (patching, svm))
    assert ours.offset_ == pytest.approx(theirs.offset_, abs=1e-4)
    assert np.mean(ours.predict(X) < 0) == pytest.approx(np.mean(theirs.predict(X) < 0), rel=0.3)


def test_a_class_without_weight_has_no_probability():
    X, y, _, new = data((30, 30, 30))
    assert not patching.SVC(probability=True).fit(X, y, y > 0).predict_proba(new)[:, 0].any()


def test_a_linear_class_without_weight_stays_among_the_rest():
    ours, theirs = both("LinearSVC", *data((40, 50, 30))[:2], class_weight={2: 0})
    assert ours.coef_ == pytest.approx(theirs.coef_, abs=1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_a_script_s_later_random_numbers_are_unchanged(name):
    X, y, *_ = data((30, 30))
    drawn = []
    for home in (patching, svm):
        np.random.seed(5)  # noqa: NPY002
        getattr(home, name)(max_iter=10**5).fit(X, y)
        drawn.append(np.random.random())  # noqa: NPY002
    assert drawn[0] == drawn[1]


def median_width(U, V):
    squares = euclidean_distances(U, V, squared=True)
    return np.exp(-squares / np.median(squares))


@pytest.mark.parametrize("name", ["SVC", "SVR"])
def test_a_kernel_function_that_needs_all_the_rows_gets_them(name):
    X, y, _, new = data((300, 400))
    ours, theirs = both(name, X, y, kernel=median_width)
    assert pickle.loads(pickle.dumps(ours)).predict(new) == pytest.approx(theirs.predict(new), abs=1e-4)
    assert ours.get_params()["kernel"] is median_width


@pytest.mark.parametrize("name", NAMES)
def test_a_patched_model_is_saved_and_pickled_as_it_is(name, tmp_path):
    X, y, _, new = data((40, 30, 30))
    calibrated = name in ("SVC", "NuSVC")
    model = getattr(patching, name)(**{"probability": True} if calibrated else {}).fit(X, y)
    wm.save(model, tmp_path / "model.wm")
    method = "predict_proba" if calibrated else "predict"
    for twin in (wm.load(tmp_path / "model.wm"), pickle.loads(pickle.dumps(model))):
        assert type(twin) is type(model)
        assert np.array_equal(getattr(twin, method)(new), getattr(model, method)(new))


def test_an_export_has_the_patched_probabilities():
    onnxruntime = pytest.importorskip("onnxruntime")
    X, y, _, new = data((40, 30, 30))
    model = patching.SVC(probability=True).fit(X, y)
    session = onnxruntime.InferenceSession(wm.io.to_onnx(model, probabilities=True).SerializeToString())
    kind = np.float32 if session.get_inputs()[0].type == "tensor(float)" else np.float64
    labels, chances = session.run(["label", "probabilities"], {"X": new.astype(kind)})
    assert np.array_equal(labels, model.predict(new))
    assert chances == pytest.approx(model.predict_proba(new), abs=1e-4)
