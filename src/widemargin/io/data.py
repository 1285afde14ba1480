"""One entry to every kind of data file."""

import dataclasses
import itertools
import re
from collections.abc import Collection
from typing import Any

import numpy as np
from scipy import sparse

from widemargin.io import arrays
from widemargin.io.dataset import Dataset, InputSchema
from widemargin.io.libsvm.data import libsvm_dataset
from widemargin.io.phrases import counted, quote
from widemargin.io.streams import PathLike, read_bytes, source_name
from widemargin.io.tables import table
from widemargin.io.tables.grid import read_grid

_FORMATS = ("table", "libsvm", "npz", "idx")
_DECIMALS = {None: None, ".": ".", "point": ".", ",": ",", "comma": ","}
_PAIR = re.compile(rb"(qid|[-+]?\d+):[^,;:]*(,\d+)?")
# A format such as %d:%8.4f pads each value.
_BLANKS_AFTER_INDEX = re.compile(rb"(?<=\d):[ \t]+(?=[-+.\d])")
_LABEL = re.compile(rb"[-+]?[\d.]+([eE][-+]?\d+)?")
_LABEL_LIST = re.compile(rb"^\s*[-+]?[\d.]+(, ?[-+]?[\d.]+)+(?=,?\s+(qid|\d+):[^,;:]*(\s|$))")


def read_data(
    path: PathLike,
    label: str | int | None = None,
    *,
    labelled: bool = True,
    model: Any = None,
    format: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    categories: Collection[str | int] = (),
    ignore: Collection[str | int] = (),
    _aside: Collection[str] = (),
) -> Dataset:
    """Read a table (CSV or TSV), LIBSVM text, an ``.npz`` archive or IDX images, plain or compressed.

    Parameters
    ----------
    path : str or path
        The file, or ``"-"`` for standard input.
    label : str or int, optional
        In a table, the label's column: its name, or its number (from 1, or back from -1). By default it
        is the last. In an archive, the labels' array. For IDX images, the labels' file.
    labelled : bool, default=True
        ``False`` reads no labels. Without ``model``, every column of a table is then a feature.
    model : fitted estimator, optional
        Read the columns that this model was trained on, in its order. Without labels, ``y`` is ``None``.
    format : {"table", "libsvm", "npz", "idx"}, optional
        By default the content tells.
    header : bool, optional
        Whether a table has a header. By default the content tells.
    decimal : {".", ","}, optional
        A table's decimal mark. By default the content tells.
    encoding : str, optional
        A table's encoding, if it is not UTF-8.
    categories : list of str or int
        Columns to read as categories, even if they hold numbers.
    ignore : list of str or int
        Columns to leave out.

    Returns
    -------
    Dataset
        The features ``X``, unscaled, and the labels ``y``.

    Raises
    ------
    ValueError
        If the file is faulty or ambiguous. The message names the line.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("fruit.csv").write_text("mass;width;fruit\\n150,5;7;apple\\n118;3,5;banana\\n")
    >>> data = read_data("fruit.csv")
    >>> data.X.tolist(), data.y.tolist()
    ([[150.5, 7.0], [118.0, 3.5]], ['apple', 'banana'])
    >>> Path("fruit.csv").unlink()
    """
    if format not in (None, *_FORMATS):
        raise ValueError(f"format must be one of {', '.join(_FORMATS)}, not {quote(format)}.")
    if decimal not in _DECIMALS:
        raise ValueError(f'decimal must be "." or ",", not {quote(decimal)}.')
    categories, ignore = ([each] if isinstance(each, str | int) else each for each in (categories, ignore))
    content, source = read_bytes(path), source_name(path)
    expected = None if model is None else InputSchema.of(model)
    format = format or _format_of(content, source, expected)

    if format == "table":
        names = [column for column in (label, *categories, *ignore, *_aside) if isinstance(column, str)]
        if expected is None:
            grid = read_grid(content, source, encoding=encoding, header=header, names=names)
            target = (-1 if label is None else label) if labelled else None
            data = table.read_for_training(grid, target, categories, ignore, _DECIMALS[decimal], _aside)
        else:
            names += filter(None, expected.layout.get("names") or [])
            values = [*itertools.chain(*filter(None, [*(expected.categories or []), expected.classes]))]
            grid = read_grid(content, source, encoding=encoding, header=header, names=names, values=values)
            data = table.read_for_model(grid, expected, label, labelled, _DECIMALS[decimal], _aside)
    elif categories or ignore or (_aside and not expected) or (format == "libsvm" and label is not None):
        raise ValueError(f"{source} is not a table, so it has no columns to name.")
    elif expected and expected.categories:
        raise ValueError(
            f"{source} is not a table, and the model needs one: some of its columns are categories."
        )
    elif format == "libsvm":
        data = libsvm_dataset(content, source, expected, labelled)
    elif format == "npz":
        data = arrays.read_npz(content, source, None if label is None else str(label), labelled)
    else:
        data = arrays.read_images(content, path, None if label is None else str(label), labelled)

    if expected and data.X.shape[1] != expected.n_features:
        data = _without_unseen_features(data, expected.n_features, source)
    return dataclasses.replace(data, y=_as_integers(data.y))


def _format_of(content: bytes, source: str, expected: InputSchema | None) -> str:
    if content.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "npz"
    if re.match(rb"\0\0[\x08-\x0e]", content):
        return "idx"
    if content.startswith(b"\x93NUMPY"):
        raise ValueError(f"{source} is a single array. Save an archive: numpy.savez(path, X=X, y=y).")
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError(f"{source} is a spreadsheet program's own file. Save the sheet as CSV.")
    # In LIBSVM text most words are index:value, apart from the label that starts each line.
    pairs = others = 0
    for line in content[: 1 << 16].replace(b"\0", b"").splitlines():
        line = _LABEL_LIST.sub(b"0", line)
        words = _BLANKS_AFTER_INDEX.sub(b":", line.partition(b"#")[0]).split()
        for i, word in enumerate(words):
            if _PAIR.fullmatch(word) and (b"," not in word or _LABEL.fullmatch(words[0])):
                pairs += 1
            elif i or b"," in word or b";" in word:
                others += 1
    if not pairs and not others:
        return "libsvm" if expected and expected.layout.get("format") == "libsvm" else "table"
    named_table = re.search(r"\.[ct]sv(\.gz|\.bz2|\.xz)?$", source, re.IGNORECASE)
    return "libsvm" if pairs > others or (pairs == others and not named_table) else "table"


def _without_unseen_features(data: Dataset, n_features: int, source: str) -> Dataset:
    """Sparse rows without the features that training never saw."""
    if not sparse.issparse(data.X) or data.X.shape[1] < n_features:
        raise ValueError(
            f"{source} has {counted(data.X.shape[1], 'feature')}, and the model needs {n_features:,}."
        )
    unseen = data.X[:, n_features:]
    if not (rows := len(np.unique(unseen.nonzero()[0]))):
        return dataclasses.replace(data, X=data.X[:, :n_features])
    # Only the columns in use are kept, since an index may be in the billions.
    used, unseen.indices[:] = np.unique(unseen.indices, return_inverse=True)
    unseen.resize((unseen.shape[0], len(used)))
    notes = [f"Found features that training never saw in {counted(rows, 'row')}."]
    return dataclasses.replace(data, X=data.X[:, :n_features], notes=notes, _unseen=unseen)


def _as_integers(y: Any) -> Any:
    """Whole numbers as integers, however they were spelt."""
    if (
        y is not None
        and y.ndim == 1
        and y.dtype.kind in "iuf"
        and (y == y.round()).all()
        and (abs(y) < 2.0**53).all()
    ):
        return y.astype(np.int64)
    return y
