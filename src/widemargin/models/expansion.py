"""Prediction: sums of kernel values against the support vectors, each computed once for all functions."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices, Matrix, dense, sparse
from widemargin.engines import make_engine
from widemargin.engines.array.values import count, take
from widemargin.engines.base import Engine
from widemargin.engines.cpu.layouts import native_points
from widemargin.kernels.additive import Pairs
from widemargin.kernels.functions import Kernel, Linear
from widemargin.native.resources import thread_count

# A sparse product of so few multiplications costs no less than the dense one.
_TINY_PRODUCT = 1 << 15
# Smaller models always predict in float64, which costs them little.
_FEWEST_FOR_FLOAT32 = 512
# Float32 is tried on this many of the longest support vectors, and as many others.
_PROBED = 32
_FEW_FEATURES = 32
# Rows of a smaller ‖x‖² are scored in float64: the cosine kernel divides by it, and float32 would lose it.
_SHORTEST_FOR_FLOAT32 = 1e-24
# The worst error over many rows is at most about this many times the estimate, or the worst of a trial.
_ESTIMATE_MARGIN, _TRIAL_MARGIN = 8.0, 3.0
# Scores are made this many at a time, so that many classes take no memory for all pairs of all rows.
_SCORES_AT_ONCE = 1 << 22
# A product of this few terms is dense, which spares svm-train the import of SciPy.
_SMALL_PRODUCT = 1 << 18

# From points to their sums: a row for each function, and a column for each point.
_Evaluate = Callable[[Matrix], Floats]


def linear_weights(coefficients: Matrix, vectors: Matrix) -> Matrix:
    """``w = Σ β_i x_i`` for each row of coefficients. It is sparse if the vectors are."""
    if sparse.issparse(vectors) and coefficients.shape[0] * math.prod(vectors.shape) <= _TINY_PRODUCT:
        return sparse.csr_array(linear_weights(coefficients, vectors.toarray()))
    if sparse.issparse(vectors):
        # Through the columns in use, since a sparse product takes memory for every column.
        used, columns = np.unique(vectors.indices, return_inverse=True)
        w = sparse.csr_array(coefficients) @ sparse.csr_array(
            (vectors.data, columns, vectors.indptr), (vectors.shape[0], len(used))
        )
        w.sort_indices()
        return sparse.csr_array((w.data, used[w.indices], w.indptr), (w.shape[0], vectors.shape[1]))
    if not len(vectors):
        return np.zeros((coefficients.shape[0], vectors.shape[1]))
    # A fit's intercepts allow for the rounding of w, so any form of the coefficients must give its digits.
    few = coefficients.shape[0] <= 2 or coefficients.shape[0] * vectors.size <= _SMALL_PRODUCT
    coefficients = dense(coefficients) if few else sparse.csr_array(coefficients)
    # Coefficients that sum to zero but for rounding must not turn the data's offset into a part of w.
    sums = coefficients.sum(axis=1)
    sums[np.abs(sums) <= 1e-11 * abs(coefficients).sum(axis=1)] = 0
    sample = np.sort(vectors[:: len(vectors) // 15 + 1], axis=0)
    origin = sample[len(sample) // 2].astype(np.float64)
    centred = vectors - origin
    w = np.einsum("fi,ij->fj", coefficients, centred) if few else coefficients @ centred
    return w + sums[:, None] * origin


class KernelExpansion:
    """The functions ``f_j(x) = Σ_i coefficients[j, i] k(vectors[i], x)``.

    With a precomputed kernel, ``vectors`` are the support vectors' indices. ``tol`` is the accuracy wanted.
    """

    def __init__(
        self, kernel: Any, vectors: Any, coefficients: Matrix, tol: float = 0.0, **options: Any
    ) -> None:
        self.n_functions, n_vectors = coefficients.shape
        self._evaluate: _Evaluate
        if n_vectors == 0 or self.n_functions == 0:
            self._evaluate = lambda X: np.zeros((coefficients.shape[0], count(X)))
        elif isinstance(kernel, str):
            self._evaluate = _through_columns(vectors, coefficients)
        elif isinstance(kernel, Linear) and _weights_are_small(vectors, self.n_functions):
            self._evaluate = _through_weights(linear_weights(coefficients, vectors), options)
        else:
            self._evaluate = _through_engine(kernel, vectors, coefficients, tol, options)

    def pieces(self, X: Matrix, width: int = 0) -> Iterator[Floats]:
        """The sums for one run of points after another: a row for each function, a column for each point.

        ``width`` is how many numbers the caller will make for each point.
        """
        size, step = count(X), max(64, _SCORES_AT_ONCE // max(self.n_functions, width, 1))
        for first in range(0, size, step):
            yield self._evaluate(X if step >= size else take(X, slice(first, first + step)))

    def predict(self, X: Matrix, intercepts: Floats, convert: Callable[[Floats], Any], width: int = 0) -> Any:
        """``convert(scores)``, which gives a row for each point, over all the `pieces` of ``X``."""
        parts = []
        for scores in self.pieces(X, width):
            if not math.isfinite(scores.sum()):
                raise ValueError("Scores overflow float64: some rows are far larger than the training rows.")
            scores += intercepts[:, None]
            parts.append(convert(scores))
        return np.ascontiguousarray(parts[0]) if len(parts) == 1 else np.concatenate(parts)


def _weights_are_small(vectors: Matrix, n_functions: int) -> bool:
    """Whether a dense ``w`` for each function takes not much more memory than the vectors."""
    return bool(n_functions * vectors.shape[1] <= max(4 * vectors.size, 1 << 20))


def _through_engine(
    kernel: Any, vectors: Any, coefficients: Matrix, tol: float, options: dict[str, Any]
) -> _Evaluate:
    """In float32 where its error is under ``tol``."""
    # Rows on a GPU are not measured, so there only a bounded kernel may use float32.
    on_host = options.get("device", "cpu") == "cpu"
    bounded = isinstance(kernel, Kernel) and kernel._shift_invariant
    allows_float32 = coefficients.shape[1] >= _FEWEST_FOR_FLOAT32 and (bounded or on_host)
    engine = make_engine(vectors, kernel, tol=tol * allows_float32, **options)
    expansion = cache(lambda: engine.expansion(coefficients))
    error = _float32_error(engine, vectors, coefficients, tol, expansion) if engine.float32 else 0.0
    if not error <= tol:
        engine.refine()
        expansion.cache_clear()
    evaluate = expansion()
    if bounded or not engine.float32:
        return evaluate
    exact = cache(lambda: _through_engine(kernel, vectors, coefficients, 0.0, options))
    return _by_norm(evaluate, exact, _largest_norm(kernel, vectors, tol / error), options.get("n_jobs"))


def _squared_norms(X: Matrix, threads: int = 1) -> Floats:
    return np.asarray(native_points(X).squared_norms(None, threads))


def _float32_error(
    engine: Engine, vectors: Matrix, coefficients: Matrix, tol: float, expansion: Callable[[], _Evaluate]
) -> float:
    """A generous figure for a score's error on rows as long as the support vectors.

    It is an estimate, or if that exceeds ``tol``, it comes from trying float32 on some of them.
    """
    lengths = np.ones(engine.n_points) if engine.lengths is None else engine.lengths
    squares = coefficients.power(2) if sparse.issparse(coefficients) else np.square(coefficients)
    sizes = np.sqrt(squares @ np.square(lengths)) * lengths.max()
    if not 1e-12 < sizes.max() < 1e12:
        return np.inf
    if (estimate := _ESTIMATE_MARGIN * engine.rounding * sizes.max()) <= tol:
        return float(estimate)
    worst = dense(coefficients[[int(sizes.argmax())]])
    columns = np.flatnonzero(worst != 0)
    # Errors are largest at the longest vectors, which a plain sample would miss.
    sizes = np.abs(worst[0, columns]) * _squared_norms(vectors)[columns]
    longest = columns[np.argpartition(sizes, -min(_PROBED, len(sizes)))[-_PROBED:]]
    probed = np.union1d(longest, columns[:: len(columns) // (_PROBED - 1) + 1])
    # One more row, off any grid, keeps the trial from the exact integer products that not all queries get.
    queries = vectors[np.r_[probed, columns[sizes.argmax()]]].astype(np.float64)
    (queries.data[queries.indptr[-2] :] if sparse.issparse(queries) else queries[-1])[:] /= np.pi
    # With few features, packing is much of a first prediction, and the pack is small enough to keep.
    shares_pack = coefficients.shape[0] == 1 and vectors.shape[1] < _FEW_FEATURES
    found = (expansion() if shares_pack else engine.expansion(worst))(queries)[0, :-1]
    errors = np.abs(found - engine.product(columns, worst[:, columns], probed, exact=True)[0])
    rates = errors / np.maximum(lengths[probed], 1e-300)
    return max(float(_TRIAL_MARGIN * rates.max() * lengths.max()), 1e-300)


def _largest_norm(kernel: Kernel, vectors: Matrix, room: float) -> float:
    """The ``‖x‖²`` up to which errors stay within ``room`` times those at the longest support vector."""
    factors = np.array([1.0, 1.5, 2.0, 4.0])
    norms = _squared_norms(vectors).max() * factors
    # A dot product's error grows with the row even where the kernel's value does not, as with the sigmoid.
    growth = np.sqrt(factors * np.maximum(np.abs(kernel._formula(Pairs.with_itself(norms), np)), 1e-300))
    return float(norms[growth <= room * growth[0]].max())


def _by_norm(
    evaluate: _Evaluate,
    exact: Callable[[], _Evaluate],
    limit: float,
    n_jobs: int | None,
) -> _Evaluate:
    """An unbounded kernel's errors grow with the row, so rows with ``‖x‖² > limit`` are scored in float64."""

    def split(X: Matrix) -> Floats:
        norms = _squared_norms(X, thread_count(n_jobs) if count(X) > _PROBED else 1)
        far = (norms > limit) | ((norms > 0) & (norms < _SHORTEST_FOR_FLOAT32))
        if far.all():
            return exact()(X)
        scores = evaluate(X)
        if far.any():
            scores[:, far] = exact()(X[far])
        return scores

    return split


def _through_columns(support: Indices, coefficients: Matrix) -> _Evaluate:
    step = max(1, _SCORES_AT_ONCE // len(support))
    return lambda K: np.hstack(
        [coefficients @ dense(K[first : first + step, support]).T for first in range(0, K.shape[0], step)]
    )


def _through_weights(w: Matrix, options: dict[str, Any]) -> _Evaluate:
    if options.get("device") == "cuda":
        return make_engine(w, Linear(), **options).expansion(sparse.eye_array(w.shape[0]))
    columns = np.ascontiguousarray(dense(w).T)
    step = max(1, _SCORES_AT_ONCE // len(columns))

    def evaluate(X: Matrix) -> Floats:
        if sparse.issparse(X):
            # Tiny input gets dense input's digits, which decide the vote of a point exactly on a boundary.
            return np.asarray((X.toarray() if X.shape[0] * columns.size <= _TINY_PRODUCT else X) @ columns).T
        return np.vstack([X[first : first + step] @ columns for first in range(0, len(X), step)]).T

    return evaluate
