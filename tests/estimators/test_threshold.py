"""A threshold survives saving, compressing and exporting. scikit-learn's own wrapper is the reference."""

from functools import partial

import numpy as np
import pytest
from sklearn.datasets import make_moons
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin
from widemargin import SVC, LinearSVC, LogisticClassifier
from widemargin.estimators.pipelines import fitted_steps_of

X, Y = make_moons(200, noise=0.4, random_state=0)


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
    if hasattr(model, "predict_proba"):
        with pytest.raises(ValueError, match="cannot hold probabilities beside a threshold"):
            widemargin.io.save_libsvm(model, tmp_path / "m")
    for write in (widemargin.save, partial(widemargin.io.save_libsvm, labels_only=True)):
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


@pytest.mark.parametrize(
    "model",
    [
        FixedThresholdClassifier(SVC(), threshold=-0.9),
        FixedThresholdClassifier(SVC(probability=True, random_state=0), threshold=0.85, pos_label=0),
        make_pipeline(StandardScaler(), TunedThresholdClassifierCV(SVC(), scoring="recall", cv=2)),
    ],
    ids=["score", "probability", "tuned"],
)
def test_compression_reports_the_agreement_of_the_whole_model(model):
    small = widemargin.compress(model.fit(X, Y), X, 4)
    kept = np.mean(small.predict(X) == model.predict(X))
    before, after = (fitted_steps_of(each)[-1] for each in (model, small))
    points = model[0].transform(X) if hasattr(model, "steps") else X
    assert after.compression_.agreement == kept != np.mean(before.predict(points) == after.predict(points))
