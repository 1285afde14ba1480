import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.utils.estimator_checks import check_estimator

from widemargin.images import Deskew, GradientHistograms, rows

pytestmark = pytest.mark.parametrize("kind", [Deskew, GradientHistograms])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_follows_scikit_learns_conventions(kind):
    check_estimator(kind(shape=(-1, 1)))


@pytest.mark.parametrize(
    ("convert", "dtype"),
    [
        (lambda X: X.astype(np.uint8), np.float32),
        (lambda X: X.astype(">f4"), np.float32),
        (lambda X: X.astype(">f8"), np.float64),
        (np.asfortranarray, np.float64),
        (lambda X: np.repeat(X, 2, axis=1)[:, ::2], np.float64),
        (sparse.csc_array, np.float64),
        (pd.DataFrame, np.float64),
    ],
)
def test_every_layout_gives_the_same_result(kind, digits, convert, dtype):
    X = digits[0][:30]
    result = kind().fit_transform(convert(X))
    assert result.dtype == dtype
    np.testing.assert_allclose(result, kind().transform(X), atol=1e-5)


def test_neither_blocks_nor_threads_change_the_result(kind, digits, monkeypatch):
    whole = kind().transform(digits[0])
    monkeypatch.setattr(rows, "_PIXELS_PER_BLOCK", 5000)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    np.testing.assert_array_equal(kind().transform(digits[0]), whole)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (None, r"12 pixels are not square images. Give shape="),
        ((5, 2), "does not fit rows of 12 pixels"),
        ((-1, 5), "does not fit"),
        ((-1, -1), "does not fit"),
        ((0, 12), "must be"),
        ((2, 2, 3), "must be"),
        ((3.0, 4.0), "must be"),
        (12, "must be"),
    ],
)
def test_a_shape_that_cannot_be_is_refused(kind, shape, message):
    with pytest.raises(ValueError, match=message):
        kind(shape).fit(np.ones((2, 12)))
