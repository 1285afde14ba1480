"""A threshold survives saving, compressing and exporting. scikit-learn's own wrapper is the reference."""

import numpy as np
import pytest
from sklearn.datasets import make_moons
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin
from widemargin import SVC, LinearSVC, LogisticClassifier

X, Y = make_moons(200, noise=0.4, random_state=0)


@pytest.mark.filterwarnings("ignore:The threshold is moved")
@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize(
    "learner",
    [
        SVC(),
        SVC(probability=True, random_state=0),
        LinearSVC(),
        LinearSVC(probability=True, random_state=0),
        LogisticClassifier(),
    ],
    ids=str,
)
def test_files_and_exports_give_the_labels_of_the_threshold(learner, positive, tmp_path):
    model = FixedThresholdClassifier(learner, threshold=0.8, pos_label=positive).fit(X, Y)
    expected = model.predict(X)
    assert (expected != model.estimator_.predict(X)).sum() > 10
    for write in (widemargin.save, widemargin.io.save_libsvm):
        write(model, tmp_path / "m")
        np.testing.assert_array_equal(widemargin.load(tmp_path / "m").predict(X), expected)
    session = pytest.importorskip("onnxruntime").InferenceSession(
        widemargin.io.to_onnx(model).SerializeToString()
    )
    np.testing.assert_array_equal(session.run(["label"], {"X": X.astype(np.float32)})[0], expected)
    np.testing.assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize("outside", [False, True])
def test_compression_keeps_the_threshold(outside):
    if outside:
        model = FixedThresholdClassifier(make_pipeline(StandardScaler(), SVC()), threshold=0.8)
    else:
        model = make_pipeline(StandardScaler(), FixedThresholdClassifier(SVC(), threshold=0.8))
    small = widemargin.compress(model.fit(X, Y), X, 30)
    assert np.mean(small.predict(X) == model.predict(X)) > 0.98
    np.testing.assert_array_equal(small.predict(X), small.decision_function(X) >= 0.8)
