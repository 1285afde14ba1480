"""Prediction: sums of kernel values against the support vectors, each computed once for all functions."""

from collections.abc import Callable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from widemargin._arrays import Floats, Indices, Matrix
from widemargin.engines import make_engine
from widemargin.engines.base import Engine
from widemargin.engines.values import count, take
from widemargin.kernels.functions import Linear

# Smaller models always predict in float64, which costs them little.
_FEWEST_FOR_FLOAT32 = 512
_PROBED = 32
# Scores are made this many at a time, so that many classes take no memory for all pairs of all rows.
_SCORES_AT_ONCE = 1 << 22


def linear_weights(coefficients: Matrix, vectors: Matrix) -> Matrix:
    """``w = Σ β_i x_i`` for each row of coefficients. It is sparse if the vectors are."""
    coefficients = sparse.csr_array(coefficients)
    if sparse.issparse(vectors):
        # Through the columns in use, since a sparse product takes memory for every column.
        used, columns = np.unique(vectors.indices, return_inverse=True)
        w = coefficients @ sparse.csr_array(
            (vectors.data, columns, vectors.indptr), (vectors.shape[0], len(used))
        )
        w.sort_indices()
        return sparse.csr_array((w.data, used[w.indices], w.indptr), (w.shape[0], vectors.shape[1]))
    if not len(vectors):
        return np.zeros((coefficients.shape[0], vectors.shape[1]))
    # Coefficients that sum to zero but for rounding must not turn the data's offset into a part of w.
    sums, origin = (
        coefficients.sum(axis=1),
        np.sort(vectors[:: len(vectors) // 15 + 1], axis=0).astype(np.float64),
    )
    sums[np.abs(sums) <= 1e-11 * abs(coefficients).sum(axis=1)] = 0
    origin = origin[len(origin) // 2]
    return coefficients @ (vectors - origin) + np.outer(sums, origin)


class Expansion:
    """The functions ``f_j(x) = Σ_i coefficients[j, i] k(vectors[i], x)``.

    With a precomputed kernel, ``vectors`` are the support vectors' indices. ``tol`` is the accuracy wanted.
    """

    def __init__(
        self, kernel: Any, vectors: Any, coefficients: Matrix, tol: float = 0.0, **options: Any
    ) -> None:
        self.n_functions, n_vectors = coefficients.shape
        self._evaluate: Callable[[Matrix], Floats]
        if n_vectors == 0:
            self._evaluate = lambda X: np.zeros((coefficients.shape[0], count(X)))
        elif isinstance(kernel, str):
            self._evaluate = _through_columns(vectors, coefficients)
        elif isinstance(kernel, Linear) and self.n_functions * vectors.shape[1] <= max(
            4 * vectors.size, 1 << 20
        ):
            w = linear_weights(coefficients, vectors)
            if options.get("device") == "cuda":
                self._evaluate = make_engine(w, kernel, **options).expansion(
                    sparse.eye_array(self.n_functions)
                )
            else:
                self._evaluate = _through_weights(w)
        else:
            engine = make_engine(vectors, kernel, tol=tol * (n_vectors >= _FEWEST_FOR_FLOAT32), **options)
            if engine.single and not _accurate(engine, sparse.csr_array(coefficients), tol):
                engine.refine()
            self._evaluate = engine.expansion(coefficients)
            if engine.single and engine.lengths is not None:
                self._evaluate = _with_fallback(
                    self._evaluate, lambda: Expansion(kernel, vectors, coefficients, **options)
                )

    def __call__(self, X: Matrix) -> Floats:
        """A row for each function, and a column for each point."""
        return self._evaluate(X)

    def pieces(self, X: Matrix, width: int = 0) -> Iterator[Floats]:
        """The same, for one run of points after another. ``width`` is what the caller needs a point."""
        size, step = count(X), max(64, _SCORES_AT_ONCE // max(self.n_functions, width))
        for first in range(0, size, step):
            yield self(X if step >= size else take(X, slice(first, first + step)))


def _accurate(engine: Engine, coefficients: Matrix, tol: float) -> bool:
    """Whether float32 is enough: by an estimate, or failing that by trying it on some support vectors."""
    lengths = np.ones(engine.n_points) if engine.lengths is None else engine.lengths
    sizes = np.sqrt(coefficients.power(2) @ np.square(lengths)) * lengths.max()
    if not 1e-12 < sizes.max() < 1e12:
        return False
    if engine.rounding * sizes.max() <= tol / 8:
        return True
    worst = coefficients[[int(sizes.argmax())]]
    columns = worst.indices.astype(np.int64)
    arguments = columns, worst.data[None], np.ascontiguousarray(columns[:: len(columns) // _PROBED + 1])
    return bool(np.abs(engine.product(*arguments) - engine.product(*arguments, exact=True)).max() <= tol / 2)


def _with_fallback(
    evaluate: Callable[[Matrix], Floats], exact: Callable[[], Expansion]
) -> Callable[[Matrix], Floats]:
    """A far point can overflow float32 under an unbounded kernel."""
    return lambda X: scores if np.isfinite(scores := evaluate(X)).all() else exact()(X)


def _through_columns(support: Indices, coefficients: Matrix) -> Callable[[Matrix], Floats]:
    step = max(1, _SCORES_AT_ONCE // len(support))
    return lambda K: np.hstack(
        [coefficients @ K[first : first + step, support].T for first in range(0, len(K), step)]
    )


def _through_weights(w: Matrix) -> Callable[[Matrix], Floats]:
    columns = np.ascontiguousarray((w.toarray() if sparse.issparse(w) else w).T)
    step = max(1, _SCORES_AT_ONCE // len(columns))

    def evaluate(X: Matrix) -> Floats:
        if sparse.issparse(X):
            return np.asarray(X @ columns).T
        return np.vstack([X[first : first + step] @ columns for first in range(0, len(X), step)]).T

    return evaluate


_prepared: WeakKeyDictionary[Any, tuple[tuple[Any, ...], Expansion]] = WeakKeyDictionary()


def prepared(estimator: Any, sources: tuple[Any, ...], build: Callable[[], Expansion]) -> Expansion:
    """An estimator's expansion, built once for as long as ``sources`` are the same objects.

    It is kept outside the estimator, which therefore pickles, copies and saves as plain arrays.
    """
    known = _prepared.get(estimator)
    if known is None or any(old is not new for old, new in zip(known[0], sources, strict=True)):
        known = _prepared[estimator] = sources, build()
    return known[1]
