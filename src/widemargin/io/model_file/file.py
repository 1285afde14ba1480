"""The model file: a line with the version, a line of JSON, the arrays' bytes, and a checksum of it all."""

import hashlib
import json
import math
import re
from importlib import import_module
from typing import Any, BinaryIO

import numpy as np
import sklearn
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

import widemargin
from widemargin.io.libsvm.header import LIBLINEAR, LIBSVM
from widemargin.io.model_file.values import TOO_DEEP, Decoder, Encoder
from widemargin.io.model_file.versions import Conversion, VersionError
from widemargin.io.streams import PIECE, PathLike, atomic_write, open_input, read_rest, source_name
from widemargin.native.resources import require_memory

VERSION = 1
MAGIC = b"widemargin model "
_FIRST_LINE = re.compile(re.escape(MAGIC) + rb"([1-9]\d{0,8})\r?\n")
_DIGEST_SIZE = hashlib.sha256().digest_size
# Plain little-endian data: nothing that holds a pointer.
_DTYPE = re.compile(r"[<|][biufUS]\d+|<[Mm]8(\[\w+\])?")
# The JSON of a table with the most columns that can be read takes less than this.
_LONGEST_HEADER = 256 * PIECE
_HEADER_TEXT = re.compile(rb"[ -~\t\r]*\n?")
_FAULTS = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError)


def save(model: Any, path: PathLike) -> None:
    """Write a fitted model to a file, which `load` reads back with the same scores, bit for bit.

    An existing file is replaced only once the new one is complete.

    Parameters
    ----------
    model : estimator
        An estimator or transformer of this package, alone or with scikit-learn's pipelines, encoders,
        vectorizers, searches and wrappers around it.
    path : str or path

    Raises
    ------
    ValueError
        If the model is not fitted, or holds a function or an object of another class. The message names it.

    Examples
    --------
    >>> import os, tempfile
    >>> from widemargin import SVC, load, save
    >>> model = SVC().fit([[0.0], [1.0]], ["no", "yes"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(model, os.path.join(folder, "model.wm"))
    ...     load(os.path.join(folder, "model.wm")).predict([[0.9]]).tolist()
    ['yes']
    """
    if not isinstance(model, BaseEstimator):
        raise ValueError(f"save(model, path) takes an estimator first, not a {type(model).__name__}.")
    encoder = Encoder()
    tree = encoder.encode(model, type(model).__name__)
    check_is_fitted(model)
    stored = [_to_bytes(array) for array in encoder.arrays]
    versions = {"written_by": widemargin.__version__, "scikit_learn": sklearn.__version__}
    header = versions | {"model": tree, "arrays": [entry for entry, _ in stored]}
    text = b"%s%d\n%s\n" % (MAGIC, VERSION, json.dumps(header, allow_nan=False).encode())
    if len(text) > _LONGEST_HEADER:
        raise ValueError(f"Cannot save the model: its names and labels take over {_LONGEST_HEADER >> 20} MB.")
    digest = hashlib.sha256()
    with atomic_write(path) as file:
        for part in (memoryview(text), *(content for _, content in stored)):
            digest.update(part)
            file.write(part)
        file.write(digest.digest())


def load(path: PathLike) -> Any:
    """Read a model that `save`, LIBSVM or LIBLINEAR wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path
        The file, which may be compressed with gzip, bzip2 or xz.

    Returns
    -------
    estimator
        A LIBSVM model becomes an `SVC`, `NuSVC`, `OneClassSVM`, `SVR` or `NuSVR`, and one of LIBLINEAR a
        `LinearSVC`, `LogisticClassifier`, `LinearSVR` or `OneClassSVM`.

    Raises
    ------
    ValueError
        If the file is not a model, is truncated or corrupt, or needs another version of this package or of
        scikit-learn.
    """
    name = source_name(path)
    with open_input(path) as file:
        start = file.readline(len(MAGIC) + 16)
        if not start:
            raise ValueError(f"{name} is empty, so it is not a model file.")
        if MAGIC.startswith(start[: len(MAGIC)]):
            return _read(file, start, name)
        start += file.read(256)
        if not (format := LIBSVM if LIBSVM.starts(start) else LIBLINEAR).starts(start):
            raise ValueError(
                f"{name} is not a model file of widemargin, LIBSVM or LIBLINEAR, or its start is corrupt."
            )
        content = format.read(file, name, start)
    return import_module(f"widemargin.io.{format.library.lower()}.estimators").parse_estimator(content, name)


def _read(file: BinaryIO, first_line: bytes, name: str) -> Any:
    """No more is read than the header declares, so a small compressed file cannot fill the memory."""
    if not (version := _FIRST_LINE.fullmatch(first_line)):
        raise ValueError(f"{name} is truncated or corrupt: its first line has no version.")
    if int(version[1]) > VERSION:
        raise ValueError(
            f"{name} is a model file of version {int(version[1])}, newer than the version {VERSION} that "
            f"widemargin {widemargin.__version__} reads. Upgrade widemargin."
        )
    try:
        line = _header_line(file)
        header = json.loads(line)
        size = sum(map(_size, header["arrays"]))
        require_memory(2 * size, "Loading its arrays", "")
    except RecursionError:
        raise ValueError(f"{name} cannot be loaded: {TOO_DEEP}") from None
    except MemoryError as error:
        raise ValueError(f"{name} is corrupt, or too large for this machine. {error}".strip()) from None
    except _FAULTS as error:
        raise ValueError(f"{name} is truncated or corrupt: its header is malformed: {error}") from None

    content = memoryview(read_rest(file, name, most=size + _DIGEST_SIZE + 1))
    digest = hashlib.sha256(first_line + line)
    digest.update(content[:-_DIGEST_SIZE])
    if digest.digest() != content[-_DIGEST_SIZE:]:
        raise ValueError(f"{name} is truncated or corrupt: its checksum does not match.")
    # Files that do not say are from release 0.1.0, which needed this version.
    written_with = str(header.get("scikit_learn", "1.9"))
    try:
        arrays = _from_bytes(header["arrays"], content[:-_DIGEST_SIZE])
        model = Decoder(arrays, Conversion(written_with)).decode(header["model"])
        arrays.clear()  # the decoder refers to itself, and would hold them until the next garbage collection
        if not isinstance(model, BaseEstimator):
            raise ValueError("it holds no estimator.")
        if b'"type": "sklearn.' in line:
            Conversion(written_with).warn_if_unknown(name)
        return model
    except VersionError as error:
        raise ValueError(
            f"{name} was saved with scikit-learn {written_with}, and the {sklearn.__version__} that is "
            f"installed {error}. Install scikit-learn {written_with}, or fit the model again."
        ) from None
    except RecursionError:
        raise ValueError(f"{name} cannot be loaded: {TOO_DEEP}") from None
    except _FAULTS as error:
        raise ValueError(f"{name} is malformed, or needs a newer widemargin: {error}") from error


def _header_line(file: BinaryIO) -> bytearray:
    line = bytearray()
    while not line.endswith(b"\n"):
        piece = file.readline(PIECE)
        if not piece or not _HEADER_TEXT.fullmatch(piece) or not (line or piece).startswith(b"{"):
            raise ValueError("it is not a line of JSON.")
        line += piece
        if len(line) > _LONGEST_HEADER:
            raise ValueError(f"it is longer than {_LONGEST_HEADER >> 20} MB.")
    return line


def _size(entry: dict[str, Any]) -> int:
    """The bytes that an array takes."""
    dtype, shape = entry["dtype"], entry["shape"]
    if not _DTYPE.fullmatch(dtype) or len(shape) > 32 or not all(type(n) is int and n >= 0 for n in shape):
        raise ValueError(f"an array has the type {dtype!r:.40} and the shape {shape!r:.80}.")
    return int(np.dtype(dtype).itemsize * math.prod(shape))


def _to_bytes(array: NDArray[Any]) -> tuple[dict[str, Any], memoryview]:
    """The order in memory is kept, since a matrix product's rounding depends on it."""
    by_column = array.ndim == 2 and abs(array.strides[0]) < abs(array.strides[1])
    dtype = array.dtype.newbyteorder("<")
    flat = np.ascontiguousarray(array.T if by_column else array, dtype).reshape(-1)
    entry = {"dtype": flat.dtype.str, "shape": array.shape, "order": "F" if by_column else "C"}
    return entry, flat.view(np.uint8).data


def _from_bytes(entries: list[dict[str, Any]], content: memoryview) -> list[NDArray[Any]]:
    arrays, start = [], 0
    for entry in entries:
        flat = np.frombuffer(content[start:], entry["dtype"], math.prod(entry["shape"]))
        start += flat.nbytes
        flat = flat.astype(flat.dtype.newbyteorder("="))
        arrays.append(flat.reshape(entry["shape"], order=entry["order"]))
    if start != len(content):
        raise ValueError("it has more bytes than its arrays take.")
    return arrays
