"""LIBSVM's and SVM-light's text format: ``label [qid:n] index:value … [# comment]``, one row a line."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from widemargin import native
from widemargin._arrays import Floats, Indices, Matrix
from widemargin.io.libsvm.rows import CompressedRows
from widemargin.io.streams import PathLike, read_bytes, source_name

# The longest piece of a bad line that a message quotes.
_QUOTED = 40
# Text is written in pieces of about this many numbers.
_PIECE = 1 << 18
_FAULTS = {
    "label": "the label {} is not a number",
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
    """

    entries: CompressedRows
    y: Floats | None
    first_index: int
    lines: Indices

    @cached_property
    def X(self) -> Matrix:
        return self.entries.tocsr()


def read_libsvm(path: PathLike, *, first_index: int | None = None, n_features: int = 0) -> SparseRows:
    """Read a file, which may be compressed, or ``"-"``. The other arguments are `parse_libsvm`'s."""
    return parse_libsvm(read_bytes(path), source_name(path), first_index=first_index, n_features=n_features)


def parse_libsvm(
    text: bytes, name: str, *, first_index: int | None = None, n_features: int = 0
) -> SparseRows:
    """Parse the content of the file ``name``.

    Indices count from 1, unless the index 0 occurs. To line a test file up with its training file, pass the
    latter's ``first_index`` and ``n_features``. The result is then at least that wide, and features that
    training never saw (an index 0 among them) come after its columns.
    """
    labels, X, lines = parse_rows(text, name)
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
    return SparseRows(X, labels if len(labels) else None, first_index, lines)


def parse_rows(
    text: bytes, name: str, *, n_labels: int = 1, first_line: int = 1
) -> tuple[Floats, CompressedRows, Indices]:
    """The numbers that lead the rows, end to end; a matrix whose column is the index; each row's line."""
    start = len(codecs.BOM_UTF8) if text.startswith(codecs.BOM_UTF8) else 0
    fault, result = native.portable().parse_libsvm(text, start, n_labels, first_line)
    if fault:
        line, begin, end = result
        if b"\0" in text[max(begin - 1, 0) : end]:
            raise ValueError(f"{name}, line {line}: this is not ASCII or UTF-8 text. Is it UTF-16 or binary?")
        word = text[begin : min(end, begin + _QUOTED)].decode(errors="replace")
        word = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in word)
        quoted = f'"{word}{"..." if end - begin > _QUOTED else ""}"'
        raise ValueError(f"{name}, line {line}: {_FAULTS[fault].format(quoted)}.")
    labels, values, indices, offsets, lines, width = result
    if len(values) <= np.iinfo(np.int32).max:
        offsets = offsets.astype(np.int32)
    return labels, CompressedRows(values, indices, offsets, (len(lines), width)), lines


def format_rows(labels: Floats, X: Matrix, *, digits: int = 0) -> Iterator[bytes]:
    """The text of the rows, in pieces: each row of ``labels``, then the entries of ``X``.

    A column of ``X`` is the index. Values have ``digits`` significant digits; 0 gives the
    fewest that read back exactly.
    """
    X = CompressedRows.of(X)
    step = max(1, _PIECE * len(labels) // max(len(X.data) + labels.size, 1))
    for start in range(0, len(labels), step):
        rows = X.part(start, start + step)
        yield native.portable().format_libsvm(
            np.ascontiguousarray(labels[start : start + step], np.float64),
            np.asarray(rows.data, np.float64),
            np.asarray(rows.indices, np.int64),
            np.asarray(rows.indptr, np.int64),
            digits,
        )
