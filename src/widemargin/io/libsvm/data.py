"""From LIBSVM text to a `Dataset`."""

from typing import Any

import numpy as np

from widemargin.io.dataset import Dataset, InputSchema
from widemargin.io.libsvm.text import SparseRows, parse_libsvm
from widemargin.io.phrases import counted


def libsvm_dataset(
    content: bytes, source: str, expected: InputSchema | None, labelled: bool, first_line: int = 1
) -> Dataset:
    """Lists of labels become a 0/1 matrix, whose columns stand for ``layout["label_set"]``."""
    known = expected.layout.get("label_set") if expected else None
    rows = parse_libsvm(
        content,
        source,
        first_index=expected.layout.get("first_index", 1) if expected else None,
        n_features=expected.n_features if expected else 0,
        first_line=first_line,
        multilabel=True if known else False if expected and labelled else None,
    )
    layout: dict[str, Any] = {"format": "libsvm", "first_index": rows.first_index}
    if not labelled or rows.label_set is None:
        return Dataset(rows.X, rows.y if labelled else None, layout=layout)
    layout["label_set"] = known or rows.label_set
    if known:
        y, notes = _on_known_labels(rows, known)
    else:
        y, notes = rows.y, ["Read commas in the labels as lists, so a row may have several labels."]
    return Dataset(rows.X, y, notes=notes, layout=layout)


def _on_known_labels(rows: SparseRows, known: list[int]) -> tuple[Any, list[str]]:
    _, found, columns = np.intersect1d(rows.label_set or [], known, return_indices=True)
    y = np.zeros((len(rows.y), len(known)), rows.y.dtype)
    y[:, columns] = rows.y[:, found]
    unseen = rows.y.shape[1] - len(found)
    return y, [f"Left out {counted(unseen, 'label')} that training never saw."] if unseen else []
