"""Users' rows, as an array, a sparse matrix or a data frame, and rows that are mixed from two of them."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
from scipy import sparse

from widemargin._arrays import Flags, Indices, dense, is_frame
from widemargin.engines.array.values import joined
from widemargin.engines.remote import on_host


def as_table(X: Any) -> Any:
    """A data frame as it is, or else a CSR matrix or an array. Numbers beside text stay numbers."""
    if is_frame(X := on_host(X)):
        return X
    if sparse.issparse(X):
        return sparse.csr_array(X)
    array = np.asarray(X)
    return np.asarray(X, dtype=object) if array.dtype.kind in "US" else array


def labels_of(frame: Any) -> list[Any]:
    return list(frame.column_names if _is_arrow(frame) else frame.columns)


def _is_arrow(frame: Any) -> bool:
    return hasattr(frame, "column_names")


def stacked(X: Any, background: Any) -> Any:
    """The rows of both, in the form of ``X``. The columns of frames are matched by name."""
    for name, table in ("X", X), ("background", background):
        if len(table.shape) != 2 or 0 in table.shape:
            raise ValueError(
                f"{name} must be a table with at least one row and one column, and its shape is "
                f"{table.shape}. For a single row, use {name}[[i]] or {name}.iloc[[i]]."
            )
        if is_frame(table) and len(set(labels_of(table))) < table.shape[1]:
            raise ValueError(f"{name} has two columns of the same name, so they cannot be matched.")
    if (is_frame(X) or is_frame(background)) and type(X) is not type(background):
        raise ValueError(
            f"X is a {type(X).__name__} and background is a {type(background).__name__}. "
            "Give both in the same form, so that their columns can be matched."
        )
    if not is_frame(X):
        if X.shape[1] != background.shape[1]:
            raise ValueError(f"X has {X.shape[1]} columns, and background has {background.shape[1]}.")
        return joined(X, background if sparse.issparse(X) else dense(background))
    if missing := [label for label in labels_of(X) if label not in labels_of(background)]:
        raise ValueError(f"background lacks the column {missing[0]!r}, which X has.")
    if hasattr(X, "iloc"):
        return joined(X, background[X.columns])
    parts = [X, background.select(labels_of(X))]
    if _is_arrow(X):
        return import_module("pyarrow").concat_tables(parts, promote_options="permissive")
    return import_module("polars").concat(parts, how="vertical_relaxed")


def differing(table: Any, own: int, other: int) -> Flags:
    """The columns in which two rows may differ."""
    if is_frame(table) or table.dtype == object:
        return np.ones(table.shape[1], bool)
    return np.asarray(np.not_equal(*dense(table[[own, other]])))


def mixed(table: Any, own: Indices, others: Indices, keeps: Callable[[Indices, Indices], Flags]) -> Any:
    """The rows ``own``, with the cell from the rows ``others`` wherever ``keeps(row, column)`` is false."""
    if sparse.issparse(table):
        kept, taken = table[own].tocoo(), table[others].tocoo()
        kept.data = np.where(keeps(kept.row, kept.col), kept.data, 0)
        taken.data = np.where(keeps(taken.row, taken.col), 0, taken.data)
        return sparse.csr_array(kept + taken)
    rows, columns = np.ogrid[: len(own), : table.shape[1]]
    sources = np.where(keeps(rows, columns), own[:, None], others[:, None])
    if not is_frame(table):
        return table[sources, columns]
    cells = zip(labels_of(table), sources.T, strict=True)
    if hasattr(table, "iloc"):
        return type(table)({label: table[label].take(at).reset_index(drop=True) for label, at in cells})
    if _is_arrow(table):
        return table.from_pydict({label: table[label].take(at) for label, at in cells})
    return type(table)({label: table[label].gather(at) for label, at in cells})
