import gzip
import io
import struct
import sys
import zipfile

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import make_pipeline

from widemargin.io import Preprocessor, read_data

X = np.arange(12.0).reshape(3, 4)


@pytest.fixture
def write(tmp_path):
    def write(content, name="data"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def trained_on(data):
    return make_pipeline(Preprocessor(None, data.layout), DummyClassifier()).fit(data.X, data.y)


def idx(array):
    return (
        bytes([0, 0, 8, array.ndim])
        + struct.pack(f">{array.ndim}I", *array.shape)
        + array.astype("u1").tobytes()
    )


def npz(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


@pytest.mark.parametrize("name", ["data", "data.txt", "misnamed.csv"])
def test_libsvm_text_is_told_by_its_content(write, name):
    data = read_data(write("# by hand, for a test; short\n1.0\n+1 qid:3 1:0.5 3:2 # a, b\n-1 2:4\n", name))
    assert data.X.toarray().tolist() == [[0, 0, 0], [0.5, 0, 2], [0, 4, 0]]
    assert data.y.tolist() == [1, 1, -1]
    assert data.y.dtype == np.int64


@pytest.mark.parametrize("name", ["heart_scale", "abalone.bz2", "svmlight-example.gz"])
def test_public_libsvm_files_match_scikit_learn(public_data, name):
    expected, labels = load_svmlight_file(public_data / "libsvm" / name)
    data = read_data(public_data / "libsvm" / name)
    assert (expected != data.X).nnz == 0
    np.testing.assert_array_equal(data.y, labels)


@pytest.mark.parametrize(
    ("training", "test", "rows"),
    [
        ("1 1:1 3:1\n2 2:1\n", "1 1:7\n", [[7, 0, 0]]),
        ("1 1:1 3:1\n2 2:1\n", "1 1:7 9:1\n", [[7, 0, 0]]),
        ("1 1:1 3:1\n2 2:1\n", "1\n", [[0, 0, 0]]),
        ("1 0:1 2:1\n2 1:1\n", "1 1:7\n", [[0, 7, 0]]),
        ("1 1:1 3:1\n2 2:1\n", "1 0:5 1:7\n", [[7, 0, 0]]),
    ],
)
def test_a_test_file_lines_up_with_the_training_file(write, training, test, rows):
    model = trained_on(read_data(write(training)))
    assert read_data(write(test), model=model).X.toarray().tolist() == rows


def test_archives_hold_arrays_or_a_sparse_matrix(write, tmp_path):
    data = read_data(
        write(npz(X=X.reshape(3, 2, 2), y=np.array([b"a", b"b", b"a"]), other=[[1.0], [2.0], [3.0]]))
    )
    np.testing.assert_array_equal(data.X, X)
    assert data.y.tolist() == ["a", "b", "a"]
    assert read_data(tmp_path / "data", "other").y.tolist() == [1, 2, 3]
    sparse.save_npz(tmp_path / "sparse.npz", sparse.csc_array(X))
    data = read_data(tmp_path / "sparse.npz")
    np.testing.assert_array_equal(data.X.toarray(), X)
    assert data.y is None


def test_idx_images_find_their_labels(write):
    images = write(gzip.compress(idx(X.reshape(3, 2, 2))), "a-images-idx3-ubyte.gz")
    assert read_data(images).y is None
    write(idx(np.array([7, 8, 9])), "a-labels-idx1-ubyte")
    data = read_data(images)
    np.testing.assert_array_equal(data.X, X)
    assert data.y.tolist() == [7, 8, 9]
    assert read_data(images, str(write(idx(np.array([1, 2, 3]))))).y.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "content",
    [b"a,y\n0,1\n4,2\n8,1\n", b"1 1:0\n2 1:4\n1 1:8\n", npz(X=X[:, :1]), gzip.compress(idx(X[:, :1]))],
)
def test_every_format_comes_through_standard_input(monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert sparse.csr_array(read_data("-").X).toarray().tolist() == [[0], [4], [8]]


def workbook():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("[Content_Types].xml", "<Types/>")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (npz(X=X, y=np.array([None, 1, 2])), "holds Python objects"),
        (npz(X=X, y=[1, 2]), "each of which needs one label"),
        (npz(X=X, y=[1, np.nan, 2]), r"y\[1\] is not finite"),
        (npz(X=np.where(X == 6, np.inf, X)), r"X\[1, 2\] is not finite"),
        (npz(X=[1, 2, 3]), "one row an example"),
        (npz(points=X), 'no array called "X". It has "points"'),
        (npz(X=X)[:-30], "truncated or corrupt"),
        (idx(np.array([1, 2])), "holds labels"),
        (workbook(), "not a workbook, or is a damaged one"),
        ("1 1:1\n2 1:x\n", 'line 2: the value in "1:x" is not a number'),
        ("1 1:1 2:3\n2 1:1\n".encode("utf-16"), "UTF-16"),
        ("1 1:0,5 2:1,5\n2 1:1,25\n", 'line 1: the value in "1:0,5" is not a number'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_used_says_why(write, content, message):
    with pytest.raises(ValueError, match=message):
        read_data(write(content))


def test_a_damaged_archive_is_read_or_refused(write):
    content, rng = npz(X=X, y=[1, 2, 3]), np.random.default_rng(0)
    for position in range(0, len(content), 2):
        damaged = bytearray(content)
        damaged[position] ^= rng.integers(1, 256)
        try:
            data = read_data(write(bytes(damaged)))
        except ValueError:
            continue
        np.testing.assert_array_equal(data.X, X)


def test_padded_values_are_libsvm_text(tmp_path):
    (tmp_path / "data").write_text("1 1:  0.5000 2: -1.0000\n-1 1: 12.0000 2:  3.0000\n")
    assert read_data(tmp_path / "data").X.toarray().tolist() == [[0.5, -1], [12, 3]]
