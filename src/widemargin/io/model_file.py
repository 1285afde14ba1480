"""The model file: a line with the version, a line of JSON, the arrays' bytes, and a checksum of it all."""

import hashlib
import json
import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

import widemargin
from widemargin.io.model_values import Decoder, Encoder
from widemargin.io.streams import PathLike, atomic_write, read_bytes, source_name

VERSION = 1
MAGIC = b"widemargin model "
_FIRST_LINE = re.compile(re.escape(MAGIC) + rb"([1-9]\d{0,8})\r?\n")
_DIGEST_SIZE = hashlib.sha256().digest_size
# Plain little-endian data: nothing that holds a pointer.
_DTYPE = re.compile(r"[<|][biufUS]\d+|<[Mm]8(\[\w+\])?")


def save(model: Any, path: PathLike) -> None:
    """Write a fitted model to a file, which `load` reads back with the same scores, bit for bit.

    An existing file is replaced only once the new one is complete.

    Parameters
    ----------
    model : estimator
        An estimator or transformer of this package, or a ``Pipeline`` of them and scikit-learn's scalers.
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
    if not hasattr(model, "fit"):
        raise ValueError(f"save(model, path) takes an estimator first, not a {type(model).__name__}.")
    encoder = Encoder()
    tree = encoder.encode(model, type(model).__name__)
    check_is_fitted(model)
    stored = [_to_bytes(array) for array in encoder.arrays]
    header = {"written_by": widemargin.__version__, "model": tree, "arrays": [entry for entry, _ in stored]}
    text = b"%s%d\n%s\n" % (MAGIC, VERSION, json.dumps(header, allow_nan=False).encode())
    digest = hashlib.sha256()
    with atomic_write(path) as file:
        for part in (memoryview(text), *(content for _, content in stored)):
            digest.update(part)
            file.write(part)
        file.write(digest.digest())


def load(path: PathLike) -> Any:
    """Read a model that `save` or LIBSVM wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path
        The file, which may be compressed with gzip or bzip2.

    Returns
    -------
    estimator
        A LIBSVM model becomes an `SVC`, `NuSVC`, `OneClassSVM`, `SVR` or `NuSVR`.

    Raises
    ------
    ValueError
        If the file is not a model, is truncated or corrupt, or needs a newer version of this package.
    """
    content, name = read_bytes(path), source_name(path)
    if not content:
        raise ValueError(f"{name} is empty, so it is not a model file.")
    if MAGIC.startswith(content[: len(MAGIC)]):
        return _parse(content, name)

    from widemargin.io.libsvm.estimators import to_estimator
    from widemargin.io.libsvm.model import is_libsvm_model, parse_model

    if not is_libsvm_model(content):
        raise ValueError(f"{name} is not a model file of widemargin or LIBSVM, or its start is corrupt.")
    return to_estimator(parse_model(content, name), name)


def _parse(content: bytes, name: str) -> Any:
    first_line = _FIRST_LINE.match(content)
    if first_line and int(first_line[1]) > VERSION:
        raise ValueError(
            f"{name} is a model file of version {int(first_line[1])}, newer than the version {VERSION} that "
            f"widemargin {widemargin.__version__} reads. Upgrade widemargin."
        )
    body = memoryview(content)[:-_DIGEST_SIZE]
    if not first_line or hashlib.sha256(body).digest() != content[-_DIGEST_SIZE:]:
        raise ValueError(f"{name} is truncated or corrupt: its checksum does not match.")
    try:
        end = content.index(b"\n", first_line.end())
        header = json.loads(content[first_line.end() : end])
        return Decoder(_from_bytes(header["arrays"], body[end + 1 :])).decode(header["model"])
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"{name} is malformed, or needs a newer widemargin: {error}") from error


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
        if not _DTYPE.fullmatch(entry["dtype"]) or min(entry["shape"], default=0) < 0:
            raise ValueError(f"an array has the type {entry['dtype']!r} and the shape {entry['shape']}.")
        flat = np.frombuffer(content[start:], entry["dtype"], math.prod(entry["shape"]))
        start += flat.nbytes
        flat = flat.astype(flat.dtype.newbyteorder("="))
        arrays.append(flat.reshape(entry["shape"], order=entry["order"]))
    if start != len(content):
        raise ValueError("it has more bytes than its arrays take.")
    return arrays
