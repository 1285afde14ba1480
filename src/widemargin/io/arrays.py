"""Data that is saved as arrays: NumPy's ``.npz`` and ``.npy`` files, and IDX images with their labels."""

import dataclasses
import io
import math
import re
import zipfile
import zlib
from contextlib import closing
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy
from scipy import sparse

from widemargin._arrays import check_sparse_indices
from widemargin.io.dataset import Column, Dataset
from widemargin.io.idx import parse_idx, read_idx
from widemargin.io.phrases import counted, listing, quote
from widemargin.io.streams import COMPRESSED_SUFFIXES, Input, PathLike, source_name

_FEATURE_KEYS = ("X", "x", "data", "features", "images", "arr_0")
_LABEL_KEYS = ("y", "Y", "target", "labels", "label", "arr_1")
_OBJECTS = (
    "holds Python objects, and loading those could run code. Save arrays of numbers or strings, as in "
    "y.astype(str)."
)


def read_npz(content: bytes, source: str, label: str | None, labelled: bool) -> Dataset:
    """The arrays ``X`` and ``y`` of an archive, or the one sparse matrix that SciPy saved in it."""
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            keys, arrays = list(archive.files), any(name.endswith(".npy") for name in archive.zip.namelist())
            if {"format", "shape", "data"} <= set(keys):
                X: Any = sparse.load_npz(io.BytesIO(content))
                if X.format in ("csr", "csc", "bsr"):
                    check_sparse_indices(X)
            else:
                X = next((archive[key] for key in _FEATURE_KEYS if key in keys), None)
            wanted = (_LABEL_KEYS if label is None else [label]) if labelled else []
            y = next((archive[key] for key in wanted if key in keys), None)
    except (
        ValueError,
        OSError,
        EOFError,
        KeyError,
        RuntimeError,
        TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        if "allow_pickle" in str(error):
            raise ValueError(f"{source} {_OBJECTS}") from None
        raise ValueError(f"{source} is a truncated or corrupt .npz file: {error}") from None
    if not arrays and keys:
        raise ValueError(
            f"{source} is a zip archive of an unknown kind, with {listing(keys)}. Unpack it first."
        )
    if X is None:
        raise ValueError(f'{source} has no array called "X". It has {listing(keys) or "none"}.')
    if y is None and label is not None and labelled:
        raise ValueError(f"{source} has no array called {quote(label)}. It has {listing(keys)}.")
    return _checked(X, y, source, {"format": "npz"})


def npy_header(file: Input) -> tuple[tuple[int, ...], bool, Any, int]:
    """An ``.npy`` file's shape, whether it is in Fortran's order, its type, and where its values start."""
    head = io.BytesIO(file.head)
    try:
        is_first_version = npy.read_magic(head) == (1, 0)
        read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, by_column, dtype = read(head)
        if min(shape, default=0) < 0 or not dtype.itemsize:
            raise ValueError("its header is impossible")
    except (ValueError, TokenError, SyntaxError) as error:
        raise ValueError(f"{file.name} is a truncated or corrupt .npy file: {error}") from None
    if dtype.hasobject:
        raise ValueError(f"{file.name} {_OBJECTS}")
    return shape, by_column, dtype, head.tell()


def npy_labels(file: Input, label: Column | None) -> PathLike | None:
    """The file of an array's labels: ``label`` if that is one, or ``y_train.npy`` beside ``X_train.npy``."""
    if label is not None:
        return label if isinstance(label, str) and re.search(r"\.npy(\.\w+)?$", label, re.I) else None
    path = Path(file.path)
    for word in _LABEL_KEYS:
        name = re.sub(rf"(?<![^\W_])({'|'.join(_FEATURE_KEYS)})(?![^\W_])", word, path.name)
        if name != path.name and path.with_name(name).is_file():
            return path.with_name(name)
    return None


def read_npy(file: Input, labels: PathLike | None) -> Dataset:
    """An array of features, with the labels in another file."""
    if labels is None:
        return _checked(_npy_array(file), None, file.name, {"format": "npy"})
    with closing(Input(labels)) as other:
        data = _checked(_npy_array(file), _npy_array(other), file.name, {"format": "npy"})
    return dataclasses.replace(data, notes=[f"Read the labels from {other.name}."])


def _npy_array(file: Input) -> Any:
    shape, by_column, dtype, offset = npy_header(file)
    content = file.read()
    check_npy_size(file.name, shape, dtype, len(content) - offset)
    values = np.frombuffer(content, dtype, math.prod(shape), offset)
    return values.reshape(shape, order="F" if by_column else "C").astype(dtype.newbyteorder("="), order="C")


def check_npy_size(source: str, shape: tuple[int, ...], dtype: Any, size: int) -> None:
    if size < math.prod(shape) * dtype.itemsize:
        raise ValueError(f"{source} is cut short: its header announces an array of shape {shape}.")


def read_images(content: bytes, path: PathLike, label: str | None, labelled: bool) -> Dataset:
    """IDX images, with the labels in the file ``label``, or else in the one that is named after them."""
    X = parse_idx(content, source_name(path))
    if X.ndim == 1:
        raise ValueError(f"{source_name(path)} holds labels. Name the IDX file of the images.")
    labels = (label or _labels_beside(Path(path))) if labelled else None
    return _checked(X, read_idx(labels) if labels else None, source_name(path), {"format": "idx"})


def _labels_beside(images: Path) -> Path | None:
    stem = re.sub(r"idx\d", "idx1", images.name.replace("images", "labels"))
    stem = Path(stem).stem if stem.endswith(COMPRESSED_SUFFIXES) else stem
    candidates = (images.parent / (stem + suffix) for suffix in ("", *COMPRESSED_SUFFIXES))
    return next((path for path in candidates if path != images and path.is_file()), None)


def _checked(X: Any, y: Any, source: str, layout: dict[str, Any]) -> Dataset:
    if isinstance(X, bytes) or X.dtype.kind not in "biuf" or X.ndim < 2 or 0 in X.shape:
        found = "not an array" if isinstance(X, bytes) else f"an array of {X.dtype} with shape {X.shape}"
        raise ValueError(f"{source}: the features should be numbers, one row an example. They are {found}.")
    X = sparse.csr_array(X) if sparse.issparse(X) else X.reshape(len(X), -1)
    X = X.astype(np.result_type(X.dtype, np.float32), copy=False)
    if np.isinf(X.data if sparse.issparse(X) else X).any():
        row, column = (int(found[0]) for found in (abs(X) == np.inf).nonzero())
        raise ValueError(f"{source}: X[{row}, {column}] is not finite.")
    if y is not None:
        y = np.asarray(y)
        y = y[:, 0] if y.shape[1:] == (1,) else y
        if y.shape != X.shape[:1] or y.dtype.kind not in "biufUS":
            raise ValueError(
                f"{source} has {counted(X.shape[0], 'row')}, each of which needs one label. "
                f"The labels are an array of {y.dtype} with shape {y.shape}."
            )
        if y.dtype.kind == "f" and not np.isfinite(y).all():
            raise ValueError(f"{source}: y[{np.isfinite(y).argmin()}] is not finite.")
        y = np.char.decode(y) if y.dtype.kind == "S" else y
    return Dataset(X, y, layout=layout)
