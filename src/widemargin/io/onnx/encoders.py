"""Columns of categories as features. A table from each category to its code comes from the encoder itself."""

import warnings
from typing import Any

import numpy as np
from sklearn.preprocessing import OneHotEncoder

from widemargin._arrays import sparse
from widemargin.io.onnx.columns import Columns
from widemargin.io.onnx.graph import Graph
from widemargin.io.tables import cells
from widemargin.io.tables.schema import Field


def _one_hot(graph: Graph, codes: str, width: int) -> str:
    """All zeros for a code of −1."""
    return graph.cast(graph("Equal", codes, np.arange(width)))


def category_codes(graph: Graph, text: str, known: list[str]) -> str:
    """As `Preprocessor` reads a column. It matches any case, and a graph only the usual ones."""
    cases = (str, str.lower, str.upper, str.title, str.capitalize, cells.fold)
    field = Field(categories=known)
    return graph.look_up(text, {case(word): field.code(case(word)) for case in cases for word in known}, -1)


def known_categories(graph: Graph, text: str, known: list[str]) -> str:
    return _one_hot(graph, category_codes(graph, text, known), len(known))


def encoded(graph: Graph, encoder: Any, columns: Columns) -> str:
    """The output of one of scikit-learn's encoders."""
    parts, start = [], 0
    for j, known in enumerate(encoder.categories_):
        is_text = any(isinstance(value, str) for value in known)
        positions = (_text_positions if is_text else _number_positions)(graph, columns.select([j]), known)
        rows = _encoded_categories(encoder, j, is_text)
        if isinstance(encoder, OneHotEncoder):
            width = _width(encoder, j)
            hot = sparse.csr_array(rows)[:, start : start + width]
            codes = hot.astype(np.int64) @ np.arange(1, width + 1) - 1
            parts.append(_one_hot(graph, graph("Gather", codes, positions), width))
        else:
            width = rows.shape[1] // len(encoder.categories_)
            table = np.asarray(rows, np.float64)[:, start : start + width]
            parts.append(graph("Gather", table, graph("Reshape", positions, [-1])))
        start += width
    return graph("Concat", *parts, axis=1)


def _width(encoder: OneHotEncoder, j: int) -> int:
    groups = getattr(encoder, "infrequent_categories_", None)
    merged = 0 if groups is None or groups[j] is None else len(groups[j]) - 1
    dropped = encoder.drop_idx_ is not None and encoder.drop_idx_[j] is not None
    return len(encoder.categories_[j]) - merged - dropped


def _encoded_categories(encoder: Any, j: int, is_text: bool) -> Any:
    """A row for each category of column ``j``, and a last one for any other value unless that is an error.

    Without that row an unknown value is out of range, which is an error in a runtime too.
    """
    values = list(encoder.categories_[j])
    if getattr(encoder, "handle_unknown", None) != "error":
        filled = [value for value in values if value is not None and value == value]
        values.append(max(filled) + "?" if is_text else 2 * max(map(abs, filled), default=0) + 1)
    rows = np.tile(np.array([known[0] for known in encoder.categories_], object), (len(values), 1))
    rows[:, j] = values
    with warnings.catch_warnings(action="ignore"):  # about the columns' names, and the unknown value
        return encoder.transform(rows)


def _text_positions(graph: Graph, column: Columns, known: Any) -> str:
    """The empty string stands for a missing value."""
    table = {value if isinstance(value, str) else "": position for position, value in enumerate(known)}
    return graph.look_up(column.text(0), table, len(known))


def _number_positions(graph: Graph, column: Columns, known: Any) -> str:
    if odd := [value for value in known.tolist() if not isinstance(value, int | float | None)]:
        raise ValueError(f"ONNX has numbers and text as categories, and not {type(odd[0]).__name__}.")
    values, numbers = known.astype(np.float64), column.numbers()
    gaps = graph("And", graph("Not", graph("Equal", numbers, numbers)), np.isnan(values))
    # The input may have been rounded to float32.
    rounded = graph("Equal", numbers, values.astype(np.float32))
    exact = graph.cast(graph("Or", graph("Equal", numbers, values), gaps))
    matches = graph("Add", exact, graph.cast(rounded))
    return graph("ArgMax", graph("Pad", matches, [0, 0, 0, 1], 0.5), axis=1)
