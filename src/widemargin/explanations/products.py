"""Exact Shapley values, of linear functions and of kernels that are products over the columns.

Against one background row, a support vector's kernel value is ``Π a_j Π c_j``, with the factor ``a_j`` for
each column that is taken from the row, and ``c_j`` for each that is not. The Shapley value of column ``j`` is

    (a_j − c_j) ∫₀¹ Π_{l≠j} (c_l + t (a_l − c_l)) dt.

With ``d`` columns, Gauss–Legendre quadrature at ``d / 2`` nodes gives this exactly. The native core takes
only as many as the accuracy needs, which is a handful where ``a`` is near ``c``, whatever ``d`` is.

In each function here, ``points`` has the rows to explain and then the background, ``columns`` gives each
feature's column, and the results are added to ``values``, of shape (rows, columns, functions).
"""

import math
from functools import cache
from itertools import product

import numpy as np
from scipy.special import roots_legendre

from widemargin import native
from widemargin._arrays import Floats, Indices, Matrix, dense, pieces, sparse
from widemargin.engines.array.values import joined
from widemargin.explanations.tables import as_table
from widemargin.explanations.terms import Term
from widemargin.kernels.additive import pairs_of
from widemargin.models.expansion import KernelFunctions

# The error allowed in one kernel value's integral, unless the term itself errs more. A node gains two digits.
_QUADRATURE_ERROR = 1e-12
# The integrand is a sum of ``t^k (1 − t)^(d − 1 − k)``, and this many times √d nodes resolve the narrowest.
_NODES_PER_ROOT = 4
# A call takes this many rows, and twice as many of the background. Its factors then stay in the cache, and
# each exponential serves many pairs.
_ROWS_AT_ONCE = 32
# It takes as many support vectors as make about this many values.
_VALUES_AT_ONCE = 1 << 22


def add_linear(values: Floats, points: Matrix, columns: Indices, weights: Matrix) -> None:
    """A feature's value is its weight times its difference from the background's mean."""
    n_rows, width, _ = values.shape
    mean, starts = points[n_rows:].mean(axis=0), np.arange(len(columns) + 1)
    for function in range(weights.shape[0]):
        by_column = sparse.csr_array((dense(weights[[function]])[0], columns, starts), (len(columns), width))
        values[..., function] += dense(points[:n_rows] @ by_column) - mean @ by_column


def add_term(
    values: Floats, points: Matrix, columns: Indices, term: Term, functions: KernelFunctions, threads: int
) -> None:
    """For one term of the functions' kernel."""
    vectors, scales = functions.vectors, np.broadcast_to(term.scales, len(columns))
    if term.rates is None:
        slopes = functions.weights() @ sparse.diags_array(term.weights[0] * scales**2)
        return add_linear(values, points, columns, slopes)
    rows, background = points[: len(values)], points[len(values) :]
    tolerance = max(_QUADRATURE_ERROR * term.weights.sum(), term.error)
    runs = pieces(len(values), _ROWS_AT_ONCE), pieces(background.shape[0], 2 * _ROWS_AT_ONCE)
    for own, others in product(*runs):
        # A feature on which all these rows agree, as most do in sparse data, only adds to the distance.
        some = joined(rows[own], background[others])
        varies = np.ravel(dense(some.min(axis=0)) < dense(some.max(axis=0))) & (scales != 0)
        moving, fixed = np.flatnonzero(varies), sparse.diags_array(scales * ~varies)
        moving = moving[columns[moving].argsort(kind="stable")]
        players, starts = np.unique(columns[moving], return_index=True)
        most_nodes = min(-(-len(players) // 2), math.ceil(_NODES_PER_ROOT * math.sqrt(len(players))))
        shape = own.stop - own.start, len(players)
        for run in pieces(vectors.shape[0], _VALUES_AT_ONCE // max(math.prod(shape), len(moving), 1) + 1):
            V, out = as_table(vectors[run]), np.empty((run.stop - run.start, *shape))
            native.core().shapley_of_products(
                points=dense(some[:, moving]) * scales[moving],
                vectors=dense(V[:, moving]) * scales[moving],
                rest=pairs_of(term.additive, some[:1] @ fixed, V @ fixed, True).distances[0],
                starts=np.append(starts, len(moving)),
                additive=term.additive,
                rates=term.rates,
                weights=term.weights / background.shape[0],
                rules=_gauss_rules(most_nodes),
                most_nodes=most_nodes,
                tolerance=tolerance / background.shape[0],
                out=out,
                threads=threads,
            )
            sums = functions.coefficients[:, run] @ out.reshape(len(out), -1)
            values[own, players] += sums.T.reshape(*shape, len(sums))


@cache
def _gauss_rule(count: int) -> Floats:
    """A row for each node on [0, 1], with its weight."""
    nodes, weights = roots_legendre(count)
    return np.column_stack([nodes + 1, weights]) / 2


def _gauss_rules(most: int) -> Floats:
    return np.concatenate([np.empty((0, 2)), *map(_gauss_rule, range(1, most + 1))])
