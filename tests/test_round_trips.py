"""Seeded draws of data, arguments and steps for every estimator: a file or an export keeps its answers."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import preprocessing
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline

import widemargin as wm
from widemargin.registry import ESTIMATORS

pytestmark = pytest.mark.filterwarnings("ignore:The best", "ignore::sklearn.exceptions.ConvergenceWarning")

METHODS = ("predict", "decision_function", "predict_proba")
ARGUMENTS = {
    "kernel": ["rbf", "linear", "linear", "poly", "laplacian"],
    "C": [0.3, 1.0, 8.0],
    "probability": [False, True],
    "class_weight": [None, "balanced"],
    "break_ties": [False, False, True],
    "multi_class": ["ovr", None],
    "random_state": [0],
    "cv": [2],
}
SCALERS = [wm.io.Preprocessor, preprocessing.StandardScaler, preprocessing.MaxAbsScaler]
# What a format may lack. Any other refusal, such as a failed check, is a fault.
REASONS = (
    "no kernel like|is linear|votes in pairs|breaks tied votes|cannot hold (its )?probabilities|scales its"
)


def draw(entry, seed):
    """A fitted model, and new rows."""
    rng = np.random.default_rng([seed, *entry.name.encode()])
    width, n_classes, is_scaled = rng.integers(2, 6), rng.choice([2, 2, 3, 5]), rng.random() < 0.5
    y = np.arange(160) % n_classes
    X = rng.standard_normal((160, width)) + rng.standard_normal((n_classes, width))[y]
    y = X[:, 0] * X[:, 1] if entry.task == "regression" else rng.choice(40, n_classes, replace=False)[y] - 9
    model = entry.load()()
    known = model.get_params()
    chosen = {name: each[rng.integers(len(each))] for name, each in ARGUMENTS.items() if name in known}
    model.set_params(**{name: value for name, value in chosen.items() if value is not None})
    if entry.takes_bags:
        bags = list(np.stack([X, X / 2], axis=1))
        return model.fit(bags[:60], y[:60]), bags[60:]
    if entry.task == "classification" and n_classes == 2 and rng.random() < 0.4:
        model = FixedThresholdClassifier(model, threshold=rng.uniform(0.2, 0.4), pos_label=y[seed % 2])
    if not is_scaled:
        return model.fit((np.asarray, sparse.csr_array)[rng.integers(2)](X[:60]), y[:60]), X[60:]
    scaler = SCALERS[rng.integers(3)]
    X = X * 10.0 ** rng.integers(-3, 4, width)
    X += 0 if scaler is preprocessing.MaxAbsScaler else X.std(axis=0) * 10.0 ** rng.integers(0, 8, width)
    return make_pipeline(scaler(), model).fit(X[:60], y[:60]), X[60:]


@pytest.fixture(
    scope="module",
    params=[(entry, seed) for entry in ESTIMATORS for seed in range(4)],
    ids=lambda each: f"{each[0].name}-{each[1]}",
)
def drawn(request):
    return draw(*request.param)


def answers(model, rows):
    return [getattr(model, name)(rows) for name in METHODS if hasattr(model, name)]


def test_a_model_file(drawn, tmp_path):
    model, new = drawn
    wm.save(model, tmp_path / "model")
    for found, expected in zip(answers(wm.load(tmp_path / "model"), new), answers(model, new), strict=True):
        assert_array_equal(found, expected, strict=True)


def test_onnx(drawn):
    onnxruntime, (model, new) = pytest.importorskip("onnxruntime"), drawn
    if isinstance(new, list):
        pytest.skip("no graph takes sets of rows")
    graph = wm.io.to_onnx(model, probabilities=hasattr(model, "predict_proba"))
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    rows = new.astype(np.float64 if "double" in session.get_inputs()[0].type else np.float32)
    for found, expected in zip(session.run(None, {"X": rows}), answers(model, new), strict=True):
        # Rounding to float32 may move a row across a boundary.
        assert np.isclose(found, expected, rtol=0.01, atol=0.01).mean() > 0.98


@pytest.mark.parametrize("labels_only", [False, True])
@pytest.mark.parametrize("library", ["libsvm", "liblinear"])
def test_the_other_libraries_formats(drawn, library, labels_only, tmp_path):
    (model, new), refusal = drawn, None
    try:
        getattr(wm.io, f"save_{library}")(model, tmp_path / "model", labels_only=labels_only)
    except ValueError as error:
        refusal = error
    if refusal:
        assert re.search(f"{REASONS}|sets of candidates|the step TableFeatures", str(refusal))
        assert not (tmp_path / "model").exists()
        return
    loaded = wm.load(tmp_path / "model")
    assert_allclose(loaded.predict(new), model.predict(new), atol=1e-6)
    assert hasattr(loaded, "predict_proba") == (hasattr(model, "predict_proba") and not labels_only)
    if hasattr(loaded, "predict_proba"):
        assert_allclose(loaded.predict_proba(new), model.predict_proba(new), atol=0.01)
