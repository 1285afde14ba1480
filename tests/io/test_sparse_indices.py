"""A sparse matrix whose indices point outside it is refused wherever it comes in."""

import numpy as np
import pytest
from scipy import sparse

import widemargin as wm
from widemargin.io import read_data

pytestmark = pytest.mark.parametrize("last", [0, -1, 2])


def corrupted(matrix, last):
    matrix.indptr[1:] = 10**8
    matrix.indptr[-1] = last
    return matrix


def test_a_model_file_is_refused(tmp_path, last):
    model = wm.SVC().fit(sparse.csr_array(np.eye(4)), [0, 1, 0, 1])
    model.support_vectors_ = corrupted(model.support_vectors_.copy(), last)
    wm.save(model, tmp_path / "model.wm")
    with pytest.raises(ValueError, match="non-decreasing"):
        wm.load(tmp_path / "model.wm")


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_array, sparse.bsr_array])
def test_an_archive_is_refused(tmp_path, kind, last):
    sparse.save_npz(tmp_path / "rows.npz", corrupted(kind(np.eye(5)), last))
    with pytest.raises(ValueError, match="non-decreasing"):
        read_data(tmp_path / "rows.npz", labelled=False)
