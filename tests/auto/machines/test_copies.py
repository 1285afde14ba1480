"""Copies of a row are no new evidence, but rows that are equal by chance are."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from widemargin import AutoSVC, AutoSVR
from widemargin.auto.machines.copies import originals

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 3))
Y = X[:, 0] + RNG.normal(size=120)


def table(X):
    numbers = pd.DataFrame({"a": X[:, 0], "b": np.where(X[:, 1] > 1, np.nan, X[:, 1])})
    return numbers.assign(colour=np.where(X[:, 2] > 0, "red", "blue"))


def signal(X):
    return sparse.csr_array(X.repeat(40, axis=1))


@pytest.mark.filterwarnings("ignore:.*edge")
@pytest.mark.parametrize("form", [np.asarray, table, signal])
def test_repeating_every_row_changes_no_prediction_and_no_interval(form):
    once, repeated = AutoSVR().fit(form(X), Y), AutoSVR().fit(form(X.repeat(4, axis=0)), Y.repeat(4))
    assert_allclose(repeated.predict_interval(form(-X)), once.predict_interval(form(-X)), atol=1e-6)
    assert_array_equal(repeated.pipeline_[-1].support_, 4 * once.pipeline_[-1].support_)


def test_oversampling_a_rare_class_is_weighting_it():
    y = np.quantile(Y, 0.95) < Y
    rows = np.r_[np.arange(120), np.flatnonzero(y).repeat(3)]
    weighted, oversampled = AutoSVC().fit(X, y, 1 + 3 * y), AutoSVC().fit(X[rows], y[rows])
    assert_allclose(oversampled.predict_proba(-X), weighted.predict_proba(-X), atol=1e-6)
    assert_array_equal(oversampled.predict_set(-X), weighted.predict_set(-X))


def test_copies_of_a_text_are_found():
    notes = np.array(["late", None, "early"], dtype=object)[np.arange(120) % 3]
    columns = [np.tile(each, 2) for each in (notes, X[:, 0].round(1), X[:, 1])]
    assert_array_equal(originals(X, columns, np.zeros(240, dtype=int), False), np.arange(240) % 120)


@pytest.mark.parametrize(
    ("kinds", "noisy"),
    [
        pytest.param(RNG.integers(4, size=(50, 8)), False, id="discrete columns that follow from each other"),
        pytest.param(np.indices((60, 2)).reshape(2, -1).T, False, id="age and sex"),
        pytest.param(X, True, id="measurements that were repeated"),
        pytest.param(RNG.normal(size=(3000, 3)), False, id="a few copies"),
        pytest.param(RNG.normal(size=(4, 150)), False, id="too few to cross-validate"),
    ],
)
def test_rows_that_may_be_equal_by_chance_all_count(kinds, noisy):
    rng = np.random.default_rng(1)
    rows = rng.integers(len(kinds), size=600)
    y = rng.integers(2, size=600) if noisy else rows % 2
    assert_array_equal(originals(kinds[rows], [], y, True), np.arange(600))
