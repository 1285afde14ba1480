"""The features of a table, on columns whose structure is known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import widemargin as wm
from widemargin.io import TableFeatures


def twins(n, seed):
    """Two columns that differ a little, an independent one, and that difference."""
    shared, difference, other = np.random.default_rng(seed).uniform(-1, 1, (3, n))
    return np.c_[shared, shared + 0.03 * difference, other], difference


def test_whitening_brings_out_a_small_difference_and_repeats_no_independent_column():
    (X, y), (new, difference) = twins(500, 0), twins(500, 1)
    features = TableFeatures().fit(X, y)
    columns = dict(zip(features.get_feature_names_out(), features.transform(new).T, strict=True))
    assert [name for name in columns if "whitened" in name] == ["x0 whitened", "x1 whitened"]
    assert np.corrcoef(columns["x1 whitened"] - columns["x0 whitened"], difference)[0, 1] > 0.95


def test_a_small_difference_is_learnt_and_exported():
    (X, y), (new, difference) = twins(250, 0), twins(300, 1)
    model = wm.AutoSVC().fit(X, abs(y) > 0.5)
    assert model.score(new, abs(difference) > 0.5) > 0.9
    new[::7, 1] = np.nan
    graph = wm.io.to_onnx(model, dtype=np.float64, probabilities=True).SerializeToString()
    session = pytest.importorskip("onnxruntime").InferenceSession(graph)
    found = session.run(["probabilities"], {session.get_inputs()[0].name: new})[0]
    assert_allclose(found, model.predict_proba(new), atol=2e-3)


def test_equal_columns_and_extreme_values_give_bounded_features():
    X, y = twins(100, 0)
    X = np.c_[X, X[:, 0], np.ones(100)]
    assert abs(TableFeatures().fit(X, y).transform(1e300 * X[::-1])).max() < 4


def test_only_a_number_whose_values_have_their_own_effects_gets_a_score():
    rng = np.random.default_rng(0)
    X = rng.integers(50, size=(2000, 2))
    y = rng.normal(size=50)[X[:, 0]] + rng.normal(size=2000)
    names = TableFeatures().fit(X, y).get_feature_names_out()
    assert [name for name in names if name.endswith("score")] == ["x0 score"]
