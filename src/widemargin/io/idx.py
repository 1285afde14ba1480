"""IDX files, in which MNIST and its look-alikes are distributed.

A file is two zero bytes, a byte for the type of the values, a byte for the number of dimensions, the size of
each dimension as a 32-bit integer, and the values in C order. Everything is big-endian.
"""

import errno
import math
import os
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widemargin.io.streams import COMPRESSED_SUFFIXES, PathLike, read_bytes, source_name

_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_idx(path: PathLike) -> NDArray[Any]:
    """The array in an IDX file, plain or compressed, with the file's shape and type.

    Raises
    ------
    ValueError
        If the file is not IDX, or holds more or fewer values than its header says.
    """
    return parse_idx(read_bytes(path), source_name(path))


def parse_idx(content: bytes, name: str) -> NDArray[Any]:
    """The array in the unpacked content of an IDX file, which messages call ``name``."""
    if len(content) < 4 or content[:2] != b"\0\0" or content[2] not in _TYPES:
        found = f"it starts with {content[:16]!r}" if content else "it is empty"
        raise ValueError(f"{name} is not an IDX file: {found}.")
    dtype, start = np.dtype(_TYPES[content[2]]), 4 + 4 * content[3]
    if len(content) < start:
        raise ValueError(f"{name} is cut short: it ends inside its IDX header.")
    shape = struct.unpack_from(f">{content[3]}I", content, 4)
    promised, held = math.prod(shape) * dtype.itemsize, len(content) - start
    if held != promised:
        raise ValueError(
            f"{name} is {'cut short' if held < promised else 'too long'}: its header announces an array of "
            f"shape {shape}, which is {promised:,} bytes, and {held:,} follow."
        )
    return np.frombuffer(content, dtype, offset=start).reshape(shape).astype(dtype.newbyteorder("="))


def read_mnist_part(folder: PathLike, part: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """The images, of shape (n, height, width), and the labels of the part ``"train"`` or ``"t10k"``."""
    images_path = _find(Path(folder), f"{part}-images-idx3-ubyte")
    labels_path = _find(Path(folder), f"{part}-labels-idx1-ubyte")
    images, labels = read_idx(images_path), read_idx(labels_path)
    if images.ndim != 3 or images.size == 0:
        raise ValueError(f"{images_path} should hold images, and holds an array of shape {images.shape}.")
    if labels.shape != images.shape[:1]:
        raise ValueError(
            f"{labels_path} should hold one label for each of {len(images):,} images, and holds an array of "
            f"shape {labels.shape}."
        )
    return images, labels


def _find(folder: Path, name: str) -> Path:
    """The file as downloaded or unpacked. Archivers restore its name with a dot, or give it a folder."""
    if not folder.is_dir():
        code = errno.ENOTDIR if folder.exists() else errno.ENOENT
        raise OSError(code, os.strerror(code), os.fspath(folder))
    spellings = (name, name.replace("-idx", ".idx"))
    for place in (folder, *(folder / spelling for spelling in spellings)):
        for spelling in spellings:
            for suffix in ("", *COMPRESSED_SUFFIXES):
                if (path := place / (spelling + suffix)).is_file():
                    return path
    raise FileNotFoundError(
        f"{folder} has no {name} or {name}.gz. Name the folder with MNIST's four IDX files."
    )
