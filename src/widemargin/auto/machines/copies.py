"""Finds the rows that are copies of others, as oversampling and joins make them.

A copy is no new evidence, but a row's copy predicts it perfectly. So a kernel would be learnt to recognise
rows, and held-out errors would be too small. Rows that are equal by chance are new evidence, as in a table of
a few discrete columns. They show in one of two ways: their targets often differ, or the columns have so few
values that rows must coincide.
"""

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from widemargin._arrays import Indices, Matrix, dense

# Up to this share of a class's rows may repeat earlier ones. Real tables often have a few, which do no harm.
_MOST_HARMLESS_SHARE = 0.2
# With fewer distinct rows for each class, a search would have too few for its folds, so the copies stay.
_FEWEST_ROWS_PER_CLASS = 5
# Rows are equal by chance if over this share of a class's distinct rows also occur with another target.
_MOST_CONTRADICTED_SHARE = 0.05
# Columns are seldom independent, so by chance rows are equal up to this many times as often as if they were.
_MOST_EXCESS_OVER_INDEPENDENT = 10
# Up to this many columns, of up to this many values each, may follow from each other so closely that the same
# rows keep coming.
_MOST_DISCRETE_COLUMNS = _MOST_DISCRETE_VALUES = 20
# Sparse rows with more columns than this are not equal by chance, and would be large if made dense.
_MOST_SPARSE_COLUMNS = 100


def originals(numbers: Matrix, columns: list[Any], y: Indices, classify: bool) -> Indices:
    """For each row, the first that it is a copy of, or else itself.

    ``numbers`` and ``columns`` are as a `Preprocessor` reads them. ``y`` numbers the targets from 0.
    """
    n, classes = len(y), y if classify else np.zeros(len(y), dtype=int)
    cells = _firsts(_row_keys(np.column_stack([_codes(each) for each in columns]) if columns else numbers))
    firsts = _firsts(zip(cells.tolist(), y.tolist(), strict=True))
    distinct = firsts == np.arange(n)
    contradicted = np.bincount(cells[distinct])[cells[distinct]] > 1
    if (
        _largest_share(~distinct, classes) <= _MOST_HARMLESS_SHARE
        or distinct.sum() < _FEWEST_ROWS_PER_CLASS * (classes.max() + 1)
        or _largest_share(contradicted, classes[distinct]) > _MOST_CONTRADICTED_SHARE
        or _equal_by_chance(numbers, columns, _share_of_equal_pairs(np.bincount(cells)))
    ):
        return np.arange(n)
    return firsts


def _equal_by_chance(numbers: Matrix, columns: list[Any], share: float) -> bool:
    """Whether the columns' values explain this ``share`` of equal pairs."""
    if sparse.issparse(numbers) and numbers.shape[1] > _MOST_SPARSE_COLUMNS:
        return False
    counts = [np.unique(_codes(each), return_counts=True)[1] for each in columns or dense(numbers).T]
    if len(counts) <= _MOST_DISCRETE_COLUMNS and max(map(len, counts)) <= _MOST_DISCRETE_VALUES:
        return True
    return share <= _MOST_EXCESS_OVER_INDEPENDENT * math.prod(map(_share_of_equal_pairs, counts))


def _row_keys(X: Matrix) -> Iterable[int]:
    if sparse.issparse(X):
        return (hash((X.indices[a:b].tobytes(), X.data[a:b].tobytes())) for a, b in pairwise(X.indptr))
    return (hash(row.tobytes()) for row in X)


def _codes(column: Any) -> Any:
    return _firsts(column) if column.dtype == object else column


def _firsts(keys: Iterable[Any]) -> Indices:
    """For each key, the position of the first that equals it."""
    seen: dict[Any, int] = {}
    return np.array([seen.setdefault(key, place) for place, key in enumerate(keys)])


def _share_of_equal_pairs(counts: Indices) -> float:
    return float(counts @ (counts - 1) / (counts.sum() * (counts.sum() - 1)))


def _largest_share(flags: Any, classes: Indices) -> float:
    return float((np.bincount(classes, flags) / np.bincount(classes)).max())
