"""What every estimator checks in its input."""

import numpy as np
import pytest
from scipy import sparse

import widemargin as wm


@pytest.mark.parametrize("indptr", [[0, 3, 6, 0], [0, 6, 3, 9], [0, 3, 6, -1]])
@pytest.mark.parametrize("dtype", [np.float64, np.int64])
@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix])
@pytest.mark.parametrize("kind", [wm.SVC, wm.LinearSVC])
def test_a_sparse_matrix_whose_indptr_decreases_is_refused(kind, form, dtype, indptr):
    good, y = np.arange(1, 10, dtype=dtype).reshape(3, 3), [0, 1, 1]
    bad = form(good)
    bad.indptr[:] = indptr
    with pytest.raises(ValueError, match="indptr"):
        kind().fit(bad, y)
    with pytest.raises(ValueError, match="indptr"):
        kind().fit(good, y).predict(bad)
