"""Linear models whose weights cancel a large offset, which nothing else in the model shows."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer

import widemargin as wm

from .runtime import onnxruntime

RANDOM = np.random.default_rng(0)
START, WAIT = 1.7e9 + RANDOM.uniform(0, 1e6, 600), RANDOM.uniform(0, 300, 600)
X = np.column_stack([START, START + WAIT, RANDOM.normal(size=600)])


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (wm.LinearSVC(), WAIT // 150),
        (wm.LinearSVC(), WAIT // 100),
        (wm.LogisticClassifier(), WAIT // 100),
        (wm.LeastSquaresClassifier(), WAIT // 150),
        (wm.LinearSVR(), WAIT),
    ],
)
def test_the_difference_of_two_timestamps_is_taken_in_float64(model, y, tmp_path):
    wm.save(model.fit(X, y), tmp_path / "model")
    session = onnxruntime.InferenceSession(wm.io.to_onnx(wm.load(tmp_path / "model")).SerializeToString())
    assert_allclose(session.run(None, {"X": X})[0], model.predict(X), atol=1e-5)
    with pytest.raises(ValueError, match="float32"):
        wm.io.to_onnx(model, dtype=np.float32)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("in_parts", [False, True])
@pytest.mark.parametrize(
    "kind", [wm.Perceptron, partial(wm.SGDSVC, batch_size=2)], ids=["Perceptron", "SGDSVC"]
)
def test_online_learners_take_the_difference_in_float64_too(kind, in_parts):
    # Each pair of rows has the same two times in both orders, so that their steps cancel the offset.
    rows, y = np.c_[X[:, :2], X[:, 1::-1]].reshape(-1, 2), np.tile([0, 1], len(X))
    model = kind(shuffle=False, fit_intercept=False, max_iter=5)
    model = model.partial_fit(rows, y, classes=[0, 1]) if in_parts else model.fit(rows, y)
    # With fused multiply-adds, the two weights cancel to 1e-9 or so, which misjudges waits of a few seconds.
    assert model.score(rows, y) > 0.95
    session = onnxruntime.InferenceSession(wm.io.to_onnx(model).SerializeToString())
    assert_array_equal(session.run(None, {"X": rows})[0], model.predict(rows))


def test_unscaled_features_alone_keep_float32():
    graph = wm.io.to_onnx(wm.LinearSVC().fit(*load_breast_cancer(return_X_y=True)))
    assert onnxruntime.InferenceSession(graph.SerializeToString()).get_inputs()[0].type == "tensor(float)"
