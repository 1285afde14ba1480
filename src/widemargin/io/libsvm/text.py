"""LIBSVM's and SVM-light's text format: ``label [qid:n] index:value … [# comment]``, one row a line.

In a multi-label file a row starts with a list such as ``1,3``, or with no label.
"""

import codecs
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from widemargin import native
from widemargin._arrays import Floats, Indices, Matrix
from widemargin.io.libsvm.rows import CompressedRows
from widemargin.io.streams import PathLike, read_bytes, source_name
from widemargin.native.resources import require_memory

# A message quotes at most this much of a bad line, which may be megabytes long.
_MOST_BYTES_QUOTED = 40
# Text is written in pieces, so that a large file is never whole in memory.
_NUMBERS_PER_PIECE = 1 << 18
# Given this in place of a number of labels, the parser reads a list of labels on each row.
_LABEL_LISTS = -1
# A row that starts with a list of labels, such as "1,3".
_ROW_WITH_LABEL_LIST = re.compile(rb"(?:\A(?:\xef\xbb\xbf)?|[\r\n])[ \t]*[-+]?[\d.]+,")
_FAULTS = {
    "label": "the label {} is not a number",
    "several": "the label {} is not a number. Only widemargin train and its models take lists of labels",
    "list": "the labels {} are not whole numbers joined by commas",
    "pair": "{} is not of the form index:value",
    "index": "the index in {} is not a whole number from 0 to 2147483646",
    "value": "the value in {} is not a number",
    "finite": "{} is not finite",
    "order": "{} follows a larger index. Indices must ascend",
    "repeat": "{} repeats an index",
    "unlabelled": "a label is missing before {}",
    "labelled": "the row has the label {}, but those above have none",
    "short": "the row ends before its last coefficient",
}


@dataclass(frozen=True)
class SparseRows:
    """The rows of a file.

    Attributes
    ----------
    entries : CompressedRows
        Column ``j`` holds the index ``first_index + j``. ``X`` is the same as a ``csr_array``.
    y : ndarray of float64, or None
        ``None`` if no row has a label.
    first_index : int
        0 or 1.
    lines : ndarray
        The line on which each row stands.
    label_set : list of int, or None
        If rows have lists of labels, those that ``y`` stands for: it is then a 0/1 matrix, a column for each.
    """

    entries: CompressedRows
    y: Any
    first_index: int
    lines: Indices
    label_set: list[int] | None = None

    @cached_property
    def X(self) -> Matrix:
        return self.entries.tocsr()


def read_libsvm(path: PathLike, *, first_index: int | None = None, n_features: int = 0) -> SparseRows:
    """Read a file, which may be compressed, or ``"-"``. The other arguments are `parse_libsvm`'s."""
    return parse_libsvm(read_bytes(path), source_name(path), first_index=first_index, n_features=n_features)


def parse_libsvm(
    text: bytes,
    name: str,
    *,
    first_index: int | None = None,
    n_features: int = 0,
    first_line: int = 1,
    multilabel: bool | None = False,
) -> SparseRows:
    """Parse the content of the file ``name``.

    Indices count from 1, unless the index 0 occurs. To line a test file up with its training file, pass the
    latter's ``first_index`` and ``n_features``. The result is then at least that wide, and features that
    training never saw (an index 0 among them) come after its columns.

    With ``multilabel`` a row has any number of labels. ``None`` means that if some row has a list.
    """
    try:
        labels, X, lines, label_rows = parse_rows(text, name, _LABEL_LISTS if multilabel else 1, first_line)
    except ValueError:
        if multilabel is not None or not _ROW_WITH_LABEL_LIST.search(text):
            raise
        labels, X, lines, label_rows = parse_rows(text, name, _LABEL_LISTS, first_line)
    if not len(lines):
        raise ValueError(f"{name} has no rows.")
    has_zero = X.indices.min(initial=1) == 0
    if first_index is None:
        first_index = 0 if has_zero else 1
    indices, width = X.indices, max(X.shape[1] - first_index, n_features)
    indices -= first_index
    if has_zero and first_index:
        indices[indices < 0] = width
        width += 1
    X = replace(X, shape=(len(lines), width))
    if has_zero and first_index:
        X = CompressedRows.of(X.tocsr().sorted_indices())
    if not len(label_rows):
        return SparseRows(X, labels if len(labels) else None, first_index, lines)
    label_set, columns = np.unique(labels.astype(np.int64), return_inverse=True)
    require_memory(len(lines) * len(label_set), f"The table of {name}'s labels", "Keep fewer labels.")
    y = np.zeros((len(lines), len(label_set)), np.int8)
    y[label_rows, columns] = 1
    return SparseRows(X, y, first_index, lines, label_set.tolist())


def parse_rows(
    text: bytes, name: str, n_labels: int = 1, first_line: int = 1, faults: Mapping[str, str] = _FAULTS
) -> tuple[Floats, CompressedRows, Indices, Indices]:
    """The numbers that lead the rows, end to end; a matrix whose column is the index; each row's line.

    Last, for lists of labels, comes each label's row. ``faults`` has a sentence for each of the parser's.
    """
    start = len(codecs.BOM_UTF8) if text.startswith(codecs.BOM_UTF8) else 0
    fault, result = native.portable().parse_libsvm(text, start, n_labels, first_line)
    if fault:
        line, begin, end = result
        if b"\0" in text[max(begin - 1, 0) : end]:
            raise ValueError(
                f"{name}, line {line}: this is not ASCII or UTF-8 text. If it is UTF-16, as Windows "
                'PowerShell writes with ">", save it as UTF-8.'
            )
        word = text[begin : min(end, begin + _MOST_BYTES_QUOTED)].decode(errors="replace")
        word = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in word)
        quoted = f'"{word}{"..." if end - begin > _MOST_BYTES_QUOTED else ""}"'
        if fault == "label" and n_labels == 1 and _ROW_WITH_LABEL_LIST.match(text[begin:end]):
            fault = "several"
        raise ValueError(f"{name}, line {line}: {faults[fault].format(quoted)}.")
    labels, values, indices, offsets, lines, label_rows, width = result
    if len(values) <= np.iinfo(np.int32).max:
        offsets = offsets.astype(np.int32)
    return labels, CompressedRows(values, indices, offsets, (len(lines), width)), lines, label_rows


def format_rows(labels: Floats, X: Matrix, *, digits: int = 0) -> Iterator[bytes]:
    """The text of the rows, in pieces: each row of ``labels``, then the entries of ``X``.

    A column of ``X`` is the index. Values have ``digits`` significant digits; 0 gives the
    fewest that read back exactly.
    """
    X = CompressedRows.of(X)
    step = max(1, _NUMBERS_PER_PIECE * len(labels) // max(len(X.data) + labels.size, 1))
    for start in range(0, len(labels), step):
        rows = X.part(start, start + step)
        yield native.portable().format_libsvm(
            np.ascontiguousarray(labels[start : start + step], np.float64),
            np.asarray(rows.data, np.float64),
            np.asarray(rows.indices, np.int64),
            np.asarray(rows.indptr, np.int64),
            digits,
        )
