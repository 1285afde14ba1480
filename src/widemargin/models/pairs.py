"""The order of the pairs of classes, and the table that holds their coefficients, both as in LIBSVM.

The table has a column for each support vector, grouped by class. A vector of class ``i`` keeps its
coefficient against class ``j`` in row ``j`` if ``j < i``, and in row ``j − 1`` otherwise.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices, Matrix, sparse


@lru_cache(maxsize=4)
def class_pairs(n_classes: int) -> Indices:
    """Each pair ``(i, j)`` with ``i < j``, in LIBSVM's order."""
    pairs, first = np.empty((n_classes * (n_classes - 1) // 2, 2), dtype=np.int64), 0
    for i in range(n_classes - 1):
        own = pairs[first : first + n_classes - 1 - i]
        own[:, 0], own[:, 1] = i, np.arange(i + 1, n_classes)
        first += len(own)
    pairs.flags.writeable = False
    return pairs


@lru_cache(maxsize=4)
def pair_table(n_classes: int) -> Indices:
    """The `pair_index` of every two classes. A class's entry with itself is some other pair's."""
    classes = np.arange(n_classes)
    table = pair_index(classes[:, None], classes, n_classes)
    table.flags.writeable = False
    return table


def pair_index(first: Indices, second: Indices, n_classes: int) -> Indices:
    """Where two classes, given either way round, stand in `class_pairs`."""
    low, high = np.minimum(first, second), np.maximum(first, second)
    return np.asarray(low * (2 * n_classes - low - 3) // 2 + high - 1)


def reordered_pairs(order: Indices) -> tuple[Indices, Floats]:
    """For the pairs of the classes taken in ``order``: each one's usual index, and −1 if it is reversed."""
    first, second = order[class_pairs(len(order)).T]
    return pair_index(first, second, len(order)), np.where(first < second, 1.0, -1.0)


def table_rows(own: Indices, first: Indices, second: Indices) -> Indices:
    """The row of the table in which a vector of class ``own`` keeps its coefficient for this pair."""
    return np.where(own == first, second - 1, first)


def pair_coefficients(table: Matrix, n_support: Any) -> Matrix:
    """From the table to a sparse matrix with a row for each pair."""
    k, entries = len(n_support), sparse.coo_array(table)
    own = np.arange(k).repeat(n_support)[entries.col]
    pairs = pair_index(own, np.add(entries.row, entries.row >= own), k)
    return sparse.csr_array((entries.data, (pairs, entries.col)), shape=(k * (k - 1) // 2, table.shape[1]))
