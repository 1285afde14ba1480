"""Linear models whose weights cancel a large offset, which nothing else in the model shows."""

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer

import widemargin as wm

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


def test_unscaled_features_alone_keep_float32():
    graph = wm.io.to_onnx(wm.LinearSVC().fit(*load_breast_cancer(return_X_y=True)))
    assert onnxruntime.InferenceSession(graph.SerializeToString()).get_inputs()[0].type == "tensor(float)"
