"""What a kernel model would have scored each of its training rows without that row, from the one fit.

A row pulls on the model with its coefficient ``β_i``, and the other rows resist with the curvatures ``c`` of
their losses. To first order, leaving the row out changes its score by ``−β_i v_i``, where

    v_i = K_ii − k_iᵀ (K + diag(1 / c))⁻¹ k_i,   over the other rows.

That is exact for least squares, and one Newton step for the logistic loss. In a tube, the rows on the edge
have an infinite curvature and the others none, and it is the span estimate of Vapnik and Chapelle.
`widemargin.solvers.formulations.left_out` goes on from there to the exact scores of a tube or a hinge, but
it takes many fits' time and every training row.
"""

from collections.abc import Iterator

import numpy as np
from scipy import linalg, special

from widemargin._arrays import Floats, Indices, dense
from widemargin.engines import make_engine
from widemargin.engines.base import Engine
from widemargin.engines.nystrom import kernel_block
from widemargin.models.expansion import KernelFunctions
from widemargin.models.model import Model

# A factor's time grows with the cube of its rows, so more vectors than this are divided into neighbourhoods.
# Each lacks the resistance of the others, which makes its rows seem a little harder than they are.
_MOST_VECTORS_IN_BLOCK = 5000
# Neighbourhoods are found from the kernel values against this many vectors.
_LANDMARKS = 64
# A row on a tube's edge gives way by this share of a kernel value, so that equal rows leave a regular matrix.
_GIVE_ON_EDGE = 1e-7
# A coefficient within this share of its cost is at its bound.
_BOUND_SLACK = 1e-6
# A row whose class is this certain, one way or the other, neither pulls nor resists.
_LEAST_DOUBT = 1e-3
# The spectrum of a low-rank basis is measured on at most this many of its points.
_MOST_POINTS_FOR_SPECTRUM = 500


def exact_changes(model: Model, costs: Floats, n_jobs: int | None) -> Floats:
    """How each support vector's scores change without it: a row for each vector. ``costs`` are their C."""
    functions = model.functions
    assert isinstance(functions, KernelFunctions)
    beta = dense(functions.coefficients).T
    changes, shares = np.zeros(beta.shape), np.minimum(abs(beta) / costs[:, None], 1)
    if not len(beta):
        return changes
    engine = make_engine(functions.vectors, functions.kernel, cache_size=1, n_jobs=n_jobs)
    typical = engine.diagonal().mean()
    if model.loss == "logistic":
        # Where a softmax is in doubt, a rival's score moves as far the other way.
        curvatures = costs[:, None] * shares * (1 - shares) * min(functions.count, 2)
        pulling = shares > _LEAST_DOUBT
    else:
        curvatures, pulling = (shares < 1 - _BOUND_SLACK) / (_GIVE_ON_EDGE * typical), shares > 0
    for function, (c, own) in enumerate(zip(curvatures.T, pulling.T, strict=True)):
        for block in _neighbourhoods(engine, np.flatnonzero(own)):
            rows = block[np.argsort(c[block] == 0, kind="stable")]
            K = engine.gram(rows)
            K += typical  # for the intercept
            changes[rows, function] = -beta[rows, function] * _responses(K, c[rows][c[rows] > 0])
    return changes


def _responses(K: Floats, curvatures: Floats) -> Floats:
    """``v`` for every row of ``K``. The first rows have the ``curvatures``, and the others none."""
    m, responses = len(curvatures), K.diagonal().copy()
    if m:
        K[range(m), range(m)] += 1 / curvatures
        factor = linalg.cholesky(K[:m, :m].T, lower=True, overwrite_a=True, check_finite=False)
        held = linalg.solve_triangular(factor, K[m:, :m].T, lower=True, check_finite=False)
        inverse = linalg.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
        responses[:m] = 1 / np.einsum("ij,ij->j", inverse, inverse) - 1 / curvatures
        responses[m:] -= np.einsum("ij,ij->j", held, held)
    return responses


def _neighbourhoods(engine: Engine, points: Indices) -> Iterator[Indices]:
    """Halves the points across the direction in which their kernel values vary most, until few are left."""
    if len(points) > _MOST_VECTORS_IN_BLOCK:
        values = kernel_block(engine, points[:: len(points) // _LANDMARKS], points)
        values -= values.mean(axis=1, keepdims=True)
        order = np.argsort(np.linalg.eigh(values @ values.T)[1][:, -1] @ values, kind="stable")
        for half in np.array_split(points[order], 2):
            yield from _neighbourhoods(engine, half)
    elif len(points):
        yield points


def low_rank_changes(model: Model, scores: Floats, y: Floats, costs: Floats, n_rows: int) -> Floats:
    """The same for a sample of the ``n_rows`` of a low-rank fit, which have these ``scores``.

    Each row has little say in such a model, so all are taken to have the same ``v``, as in generalised
    cross-validation. The sum of ``c v`` is the model's degrees of freedom, which its basis's spectrum gives.
    """
    functions = model.functions
    assert isinstance(functions, KernelFunctions)
    if not (size := len(functions.support)):
        return np.zeros(scores.shape)
    if model.classes is None:
        # A tube's pull levels off at about the mean error, so on average this is its curvature.
        misses = y[:, None] - scores
        curvatures = costs[:, None] / (abs(misses).mean() or 1.0)
        pulls = curvatures * misses
    else:
        chances, own = special.expit(scores), np.arange(len(model.classes))[-functions.count :]
        pulls = costs[:, None] * ((y[:, None] == own) - chances)
        curvatures = costs[:, None] * np.maximum(chances * (1 - chances), _LEAST_DOUBT**2)
    totals = n_rows * curvatures.mean(axis=0)
    points = functions.vectors[:: -(-size // _MOST_POINTS_FOR_SPECTRUM)]
    engine = make_engine(points, functions.kernel, cache_size=1, n_jobs=1)
    spectrum = np.linalg.eigvalsh(engine.gram(np.arange(engine.n_points))).clip(0)
    shares = 1 - 1 / (1 + np.outer(spectrum / len(spectrum), totals))
    # The directions that were not measured are no freer than the last one that was.
    freedom = np.minimum(shares.sum(axis=0) + (size - len(spectrum)) * shares[0], n_rows - 1)
    return np.asarray(-pulls * freedom / (totals * (1 - freedom / n_rows)))
