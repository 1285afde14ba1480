import gzip
import struct

import numpy as np
import pytest

from widemargin.io.idx import read_idx, read_mnist_part


def header(code, *shape):
    return bytes([0, 0, code, len(shape)]) + struct.pack(f">{len(shape)}I", *shape)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("code", "letter", "dtype", "values"),
    [
        (0x08, "B", np.uint8, [0, 1, 2, 127, 128, 255]),
        (0x09, "b", np.int8, [0, 1, -1, 127, -128, 5]),
        (0x0B, "h", np.int16, [0, 1, -1, 256, -300, 32767]),
        (0x0C, "i", np.int32, [0, 1, -1, 65536, -70000, 2**31 - 1]),
        (0x0D, "f", np.float32, [0, 1, -1, 0.5, -2.25, 1024]),
        (0x0E, "d", np.float64, [0, 1, -1, 0.1, -1e300, 1e-300]),
    ],
)
def test_reads_every_type_plain_or_gzipped(tmp_path, pack, code, letter, dtype, values):
    path = tmp_path / "array"
    path.write_bytes(pack(header(code, 2, 3) + struct.pack(f">6{letter}", *values)))
    array = read_idx(path)
    assert array.dtype == dtype
    assert array.flags.writeable
    assert array.tolist() == [values[:3], values[3:]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b"<!DOCTYPE html>", "not an IDX file: it starts with b'<!DOCTYPE"),
        (header(0x0A, 1) + b"\0", "not an IDX file"),
        (header(8, 2, 3)[:9], "ends inside its IDX header"),
        (header(8, 2, 3) + bytes(5), "cut short.*6 bytes, and 5 follow"),
        (header(8, 2, 3) + bytes(7), "too long"),
        (header(8, 2**32 - 1, 2**32 - 1, 2**32 - 1), "cut short"),
        (gzip.compress(header(8, 6) + bytes(6))[:-6], "truncated or corrupt"),
    ],
)
def test_a_damaged_file_is_refused_by_name(tmp_path, content, message):
    path = tmp_path / "damaged"
    path.write_bytes(content)
    with pytest.raises(ValueError, match=f"damaged.*{message}"):
        read_idx(path)


@pytest.mark.parametrize(
    "pattern",
    ["train-{}-idx{}-ubyte", "train-{}.idx{}-ubyte", "train-{0}-idx{1}-ubyte/train-{0}.idx{1}-ubyte"],
)
def test_finds_mnist_files_as_archivers_leave_them(tmp_path, pattern):
    for kind, dimensions, content in (
        ("images", 3, header(8, 2, 1, 2) + bytes([1, 2, 3, 4])),
        ("labels", 1, header(8, 2) + bytes([7, 9])),
    ):
        path = tmp_path / pattern.format(kind, dimensions)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
    images, labels = read_mnist_part(tmp_path, "train")
    assert images.tolist() == [[[1, 2]], [[3, 4]]]
    assert labels.tolist() == [7, 9]


def test_a_missing_file_or_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="has no t10k-images-idx3-ubyte"):
        read_mnist_part(tmp_path, "t10k")
    with pytest.raises(FileNotFoundError, match="absent"):
        read_mnist_part(tmp_path / "absent", "t10k")


def test_labels_must_match_the_images(tmp_path):
    (tmp_path / "train-images-idx3-ubyte").write_bytes(header(8, 2, 1, 1) + bytes(2))
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(header(8, 3) + bytes(3))
    with pytest.raises(ValueError, match="one label for each of 2 images"):
        read_mnist_part(tmp_path, "train")


def test_reads_the_original_mnist_test_set(public_data):
    images, labels = read_mnist_part(public_data / "mnist", "t10k")
    assert images.shape == (10000, 28, 28)
    assert labels[:5].tolist() == [7, 2, 1, 0, 4]
