"""LIBLINEAR's data files: LIBSVM's, with indices from 1."""

from widemargin.io.libsvm.text import SparseRows, read_libsvm
from widemargin.io.streams import PathLike, source_name


def read_rows(path: PathLike) -> SparseRows:
    """Column ``j`` is the index ``j + 1``. A model has no place for an index 0."""
    rows = read_libsvm(path)
    if rows.first_index == 0:
        line = rows.lines[rows.entries.entry_rows()[rows.entries.indices.argmin()]]
        raise ValueError(
            f"{source_name(path)}, line {line}: there is an index 0, and LIBLINEAR's start at 1. "
            "Add 1 to each index."
        )
    return rows
