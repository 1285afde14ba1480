"""A model holds no float64 copy of float32 rows, nor the zeros of many classes, yet it shows both."""

import copy
import gc
import json
import pickle
import tracemalloc
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm

import widemargin as wm

RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((400, 500)).astype(np.float32), np.arange(400) % 2
GOLDEN = Path(__file__).parents[1] / "io" / "version_1"


def many_classes():
    y = np.arange(1500) % 50
    return 3 * np.random.default_rng(1).standard_normal((50, 3))[y] + RNG.standard_normal((1500, 3)), y


@pytest.mark.filterwarnings("ignore:The best")
@pytest.mark.parametrize("model", [wm.SVC(), wm.NuSVR(), wm.OneClassSVM(), wm.SVCCV(Cs=1, gammas=1)], ids=str)
def test_pickles_and_files_hold_float32_rows_as_they_came(model, tmp_path):
    expected = model.fit(X, Y).predict(X)
    held = model.support_vectors_
    assert held.dtype == np.float64
    assert_array_equal(held, X[model.support_])
    wm.save(model, tmp_path / "model")
    joblib.dump(model, tmp_path / "dump")
    sizes = [len(pickle.dumps(model)), *(path.stat().st_size for path in tmp_path.iterdir())]
    assert max(sizes) < 0.55 * held.nbytes
    for twin in wm.load(tmp_path / "model"), joblib.load(tmp_path / "dump", "r"), copy.deepcopy(model):
        assert_array_equal(twin.predict(X), expected)
        assert_array_equal(twin.support_vectors_, held, strict=True)
        assert len(pickle.dumps(twin)) < 0.55 * held.nbytes


def test_the_float64_form_lasts_only_while_it_is_held():
    wm.SVC().fit(X, Y).predict(X[:1])
    tracemalloc.start()
    try:
        model = wm.SVC().fit(X, Y)
        size = model.support_vectors_.nbytes
        model.predict(X[:1])
        gc.collect()
        used = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert used < 0.75 * size


def test_an_edit_keeps_its_float64_digits_in_a_pickle():
    model = wm.SVC().fit(X, Y)
    model.support_vectors_[0, 0] = 0.1
    assert pickle.loads(pickle.dumps(model)).support_vectors_[0, 0] == 0.1


def test_the_coefficients_of_many_classes_are_stored_without_their_zeros(tmp_path):
    points, y = many_classes()
    model, theirs = (kind(C=10, tol=1e-6, decision_function_shape="ovo") for kind in (wm.SVC, svm.SVC))
    scores = model.fit(points, y).decision_function(points[:20])
    assert_allclose(scores, theirs.fit(points, y).decision_function(points[:20]), atol=1e-3)
    table = model.dual_coef_
    assert type(table) is np.ndarray
    assert len(pickle.dumps(model)) < table.nbytes
    wm.save(model, tmp_path / "model")
    assert_array_equal(wm.load(tmp_path / "model").dual_coef_, table, strict=True)
    table *= 2
    assert_allclose(model.decision_function(points[:20]), 2 * scores - model.intercept_, atol=1e-9)


def test_a_file_with_compact_attributes_still_loads():
    model, record = wm.load(GOLDEN / "compact.wm"), json.loads((GOLDEN / "compact.json").read_text())
    assert_allclose(model.decision_function(record["X"]), record["scores"], atol=1e-9)
    assert (model.support_vectors_.dtype, type(model.dual_coef_)) == (np.float64, np.ndarray)
