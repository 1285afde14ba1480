"""The training rows that weigh most in a score.

A score less the background's mean is ``Σ_i β_i (k(v_i, x) − mean_b k(v_i, b))``, with a term for each support
vector. The mean is taken off so that a vector counts for what it says of this row, and not of every row.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices, dense, pieces
from widemargin.engines.array.values import count, take
from widemargin.models.expansion import KernelFunctions
from widemargin.models.linear import LinearFunctions
from widemargin.models.model import SCORES_AT_ONCE


def influential_rows(
    functions: LinearFunctions | KernelFunctions, points: Any, n_rows: int, most: int
) -> tuple[Indices, Floats] | tuple[None, None]:
    """For the first ``n_rows`` points, with the rest as the background: the rows, and their terms.

    Both have the shape (rows, ``most``, functions), and the largest term comes first.
    """
    if isinstance(functions, LinearFunctions):
        return None, None
    kernel, vectors, size = functions.kernel, functions.vectors, len(functions.support)
    shape = n_rows, min(most, size), functions.count
    rows, influences = np.zeros(shape, np.int64), np.zeros(shape)
    if not rows.size:
        return rows, influences
    background = take(points, slice(n_rows, None))
    shares = np.full((1, count(background)), 1 / count(background))
    usual = replace(functions, vectors=background, table=shares)(vectors)
    for run in pieces(n_rows, SCORES_AT_ONCE // size + 1):
        excess = dense(kernel(take(points, run), vectors)) - usual
        for function in range(functions.count):
            terms = excess * dense(functions.coefficients[[function]])
            sizes = -np.abs(terms)
            chosen = sizes.argpartition(shape[1] - 1)[:, : shape[1]]
            chosen = np.take_along_axis(chosen, np.take_along_axis(sizes, chosen, 1).argsort(), 1)
            rows[run, :, function] = functions.support[chosen]
            influences[run, :, function] = np.take_along_axis(terms, chosen, 1)
    return rows, influences
