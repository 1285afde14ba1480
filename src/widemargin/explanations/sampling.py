"""Estimates the Shapley values of any function, from random orders of the columns.

A walk goes from a background row to the row, one column at a time, and credits each column with the change
that it makes. Every order is also walked backwards, which makes the estimate exact for a function in which no
more than two columns interact.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices, pieces
from widemargin.explanations.tables import differing, mixed

# The rows of a walk are scored about this many cells at a time, to bound the memory.
_CELLS_AT_ONCE = 1 << 22


def add_sampled(
    values: Floats,
    table: Any,
    columns: Indices,
    score: Callable[[Any], Floats],
    n_orders: int,
    rng: np.random.Generator,
) -> Floats:
    """As in `products`, for a ``table`` of any kind. The result has the values' standard errors.

    ``score`` gives a row for each function, and a column for each of some rows like the table's.
    """
    n_rows, width, _ = values.shape
    others = range(n_rows, table.shape[0])
    # It takes two pairs of walks from a background row to tell how much they vary.
    n_pairs, variances = max(2, -(-n_orders // (2 * len(others)))), np.zeros_like(values)
    for own in range(n_rows):
        for other in others:
            players = np.unique(columns[differing(table, own, other)])
            orders = rng.permuted(np.tile(np.arange(len(players)), (n_pairs, 1)), axis=1)
            ranks = np.zeros((2 * n_pairs, width), np.int64)
            ranks[:, players] = np.vstack([orders, len(players) - 1 - orders])
            scores = _walked(table, own, other, ranks[:, columns], len(players), score)
            gains = np.take_along_axis(np.diff(scores, axis=1), ranks[:, players, None], axis=1)
            pairs = (gains[:n_pairs] + gains[n_pairs:]) / (2 * len(others))
            values[own, players] += pairs.mean(axis=0)
            variances[own, players] += pairs.var(axis=0, ddof=1) / n_pairs
    return np.sqrt(variances)


def _walked(
    table: Any, own: int, other: int, ranks: Indices, n_steps: int, score: Callable[[Any], Floats]
) -> Floats:
    """The scores along each walk, of shape (walks, steps + 1, functions). ``ranks`` orders the features."""

    def scores_at(run: slice) -> Floats:
        walks, steps = np.divmod(np.arange(run.start, run.stop), n_steps + 1)
        rows = mixed(table, np.full(len(walks), own), other, lambda i, j: ranks[walks[i], j] < steps[i])
        return score(rows).T

    cells_per_row = table.nnz // table.shape[0] + 1 if hasattr(table, "indptr") else table.shape[1]
    runs = pieces(len(ranks) * (n_steps + 1), _CELLS_AT_ONCE // cells_per_row + 1)
    return np.concatenate([scores_at(run) for run in runs]).reshape(len(ranks), n_steps + 1, -1)
