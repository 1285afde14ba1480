"""Shapley values of any function, from sampled orders of the columns.

A *walk* starts at a background row, and takes the row's cells one column at a time. Each column is credited
with the change that it made, so the values always sum to the score. A walk and its reverse are exact where no
more than two columns interact.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices, pieces
from widemargin.explanations.tables import differing, mixed

# Walks are laid out, and their rows are scored, about this many cells at a time, to bound the memory.
_CELLS_AT_ONCE = 1 << 21
# A cell may become a dozen features, so a narrow table's rows have a limit of their own.
_ROWS_AT_ONCE = 16_384


def add_sampled(
    values: Floats,
    table: Any,
    columns: Indices,
    score: Callable[[Any], Floats],
    n_orders: int,
    rng: np.random.Generator,
) -> Floats:
    """The first three arguments are as in `products`. The result is the values' standard errors.

    ``score`` gives a row for each function, and a column for each of some rows like the table's.
    """
    n_rows, width, n_functions = values.shape
    n_others = table.shape[0] - n_rows
    # It takes two pairs of walks from a background row to tell how much they vary.
    n_pairs, variances = max(2, -(-n_orders // (2 * n_others))), np.zeros_like(values)
    # A *route* leads from a background row to a row. Many go together, since a frame's every call is costly.
    cells_per_route = 2 * n_pairs * max(width * n_functions, len(columns))
    for routes in pieces(n_rows * n_others, _CELLS_AT_ONCE // cells_per_route + 1):
        owns, others = np.divmod(np.arange(routes.start, routes.stop), n_others)
        others += n_rows
        players = [np.unique(columns[differing(table, *ends)]) for ends in zip(owns, others, strict=True)]
        ranks = np.zeros((len(players), 2 * n_pairs, width), np.int64)
        for moved, places in zip(players, ranks, strict=True):
            orders = rng.permuted(np.tile(np.arange(len(moved)), (n_pairs, 1)), axis=1)
            places[:, moved] = np.vstack([orders, len(moved) - 1 - orders])
        walks = _walked(table, owns, others, ranks[..., columns], [*map(len, players)], score)
        for own, moved, places, scores in zip(owns, players, ranks, walks, strict=True):
            gains = np.take_along_axis(np.diff(scores, axis=1), places[:, moved, None], axis=1)
            pairs = (gains[:n_pairs] + gains[n_pairs:]) / (2 * n_others)
            values[own, moved] += pairs.mean(axis=0)
            variances[own, moved] += pairs.var(axis=0, ddof=1) / n_pairs
    return np.sqrt(variances)


def _walked(
    table: Any,
    owns: Indices,
    others: Indices,
    ranks: Indices,
    n_steps: list[int],
    score: Callable[[Any], Floats],
) -> list[Floats]:
    """For each route, the scores along its walks, of shape (walks, steps + 1, functions).

    ``ranks`` orders the features in each of those walks.
    """
    n_walks, lengths = ranks.shape[1], np.add(n_steps, 1)
    starts = np.r_[0, np.cumsum(n_walks * lengths)]

    def scores_at(run: slice) -> Floats:
        routes = starts.searchsorted(stops := np.arange(run.start, run.stop), "right") - 1
        walks, steps = np.divmod(stops - starts[routes], lengths[routes])
        rows = mixed(
            table, owns[routes], others[routes], lambda i, j: ranks[routes[i], walks[i], j] < steps[i]
        )
        return score(rows).T

    cells_per_row = table.nnz // table.shape[0] + 1 if hasattr(table, "indptr") else table.shape[1]
    runs = pieces(starts[-1], min(_CELLS_AT_ONCE // cells_per_row + 1, _ROWS_AT_ONCE))
    scores = np.concatenate([scores_at(run) for run in runs])
    return [part.reshape(n_walks, -1, scores.shape[1]) for part in np.split(scores, starts[1:-1])]
