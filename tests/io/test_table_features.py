"""The features of a table, on columns whose structure is known."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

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


def shops(n, seed):
    """A number that repeats, a large category, free text and two correlated numbers. Each has an effect."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(0).normal(size=100)
    day, shop, (X, difference) = rng.integers(30, size=n), rng.integers(100, size=n), twins(n, seed)
    words = rng.choice(["the", "parcel", "came", "late", "early", "box", "was", "very", "door"], (n, 6))
    frame = pd.DataFrame({"day": day, "shop": [f"shop {k}" for k in shop], "a": X[:, 0], "b": X[:, 1]})
    frame["note"] = [" ".join(each) for each in words]
    return frame, effects[day] + effects[shop] + difference + 2 * (words == "late").any(axis=1)


def test_a_score_is_the_weighted_mean_target():
    rng = np.random.default_rng(0)
    keys, is_heavy = np.arange(60_000) % 20, rng.random(60_000) < 0.5
    effects = rng.normal(size=(2, 20))
    y, weights = effects[is_heavy.astype(int), keys], np.where(is_heavy, 300, 100)
    expected = [np.average(y[keys == key], weights=weights[keys == key]) for key in range(20)]
    found = TableFeatures().fit(keys[:, None], y, weights).means_[0][1][:-1, 0]
    assert_allclose(found, expected, atol=0.015)  # the prior pulls a little


def test_rows_without_weight_are_as_if_absent_and_still_get_features():
    (frame, y), (junk, _) = shops(900, 1), shops(100, 2)
    junk = junk.assign(shop="closed", a=np.nan, b=1e9, note="other words here and there")
    both, weights = pd.concat([junk, frame]), np.r_[np.zeros(100), np.full(900, 7.0)]
    alone, weighted = TableFeatures(), TableFeatures()
    points = weighted.fit_transform(both, np.r_[np.full(100, 1e6), y], weights)
    assert_array_equal(points[100:], alone.fit_transform(frame, y))
    assert_array_equal(points[:100], alone.transform(junk))


def test_very_light_rows_shape_no_feature():
    (frame, y), (junk, opposite), (new, _) = shops(2000, 1), shops(4000, 2), shops(300, 3)
    junk = junk.assign(a=1000 * junk.a, b=np.nan, shop=junk.shop.where(junk.a > 0, "closed"))
    both, weights = pd.concat([frame, junk]), np.r_[np.ones(2000), np.full(4000, 1e-9)]
    alone, weighted = (
        TableFeatures().fit(frame, y),
        TableFeatures().fit(both, np.r_[y, -9 * opposite], weights),
    )
    expected, found = (
        pd.DataFrame(each.transform(new), columns=each.get_feature_names_out()) for each in (alone, weighted)
    )
    assert len(found.columns) == len(expected.columns)
    for name in "a", "b", "b whitened":
        assert_allclose(found[name], expected[name], atol=1e-9)
    for name in "day score", "shop score", "note score":  # whose folds differ
        assert_allclose(found[name], expected[name], atol=0.1)


@pytest.mark.parametrize(("y", "weights"), [(None, None), (np.ones(9), None), (np.ones(10), np.ones(9))])
def test_each_row_needs_a_target_and_a_weight(y, weights):
    with pytest.raises(ValueError, match="X has 10 rows"):
        TableFeatures().fit(np.ones((10, 2)), y, weights)
