"""Kernel functions: sums of values against the support vectors, each computed once for all functions."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from widemargin._arrays import Flags, Floats, Indices, Matrix, dense, pieces, sparse
from widemargin.engines import make_engine
from widemargin.engines.array.values import count
from widemargin.engines.base import Engine
from widemargin.engines.cpu.layouts import native_points
from widemargin.engines.cpu.tiles import monomial_expansion
from widemargin.kernels.additive import Pairs
from widemargin.kernels.functions import Kernel, Linear, Polynomial
from widemargin.models.model import SCORES_AT_ONCE
from widemargin.models.pairs import pair_coefficients
from widemargin.models.rough_scores import RoughScores, RoundedScores, has_bound
from widemargin.native.resources import thread_count

# Up to this many multiplications, a sparse product costs no less than the dense one.
_MOST_TERMS_MADE_DENSE = 1 << 15
# Models with fewer support vectors always predict in float64, which costs them little.
_FEWEST_VECTORS_FOR_FLOAT32 = 512
# Float32 is tried on this many of the longest support vectors, and as many others.
_PROBED_VECTORS = 32
# With fewer features, packing the vectors is much of a first prediction, so the trial shares their pack.
_FEWEST_FEATURES_TO_PACK_TWICE = 32
# Rows of a smaller ‖x‖² are scored in float64: the cosine kernel divides by it, and float32 would lose it.
_LEAST_NORM_FOR_FLOAT32 = 1e-24
# The worst error over many rows was seen to be at most about this many times the estimate from the norms.
_ESTIMATE_SAFETY = 8.0
# And at most about this many times the worst error of the trial.
_TRIAL_SAFETY = 3.0
# A label is taken from rough scores only if it would survive this many times float32's error.
_ROUGH_SAFETY = 8.0
# Scores are about 1 at the margin, so with a larger error float32 would leave too many labels in doubt.
_MOST_ROUGH_ERROR = 0.5
# Measuring ‖w‖ costs a score for each support vector, and rounding saves about half of each later one. So it
# waits until a model has been asked for this many labels for each vector.
_LABELS_PER_VECTOR_TO_MEASURE = 2
# A polynomial is multiplied out only up to this many monomials, so that doing so costs no more than scoring
# about a thousand points.
_MOST_MONOMIALS = 8192
# With a higher degree, few models have so few monomials, and those would lose digits to cancellation.
_MOST_DEGREE_FOR_MONOMIALS = 5
# Up to this many terms, ``w`` comes from a dense product, which spares svm-train the import of SciPy.
_MOST_TERMS_WITHOUT_SCIPY = 1 << 18

# From points to their sums: a row for each function, and a column for each point.
_Evaluate = Callable[[Matrix], Floats]


class _Float32(NamedTuple):
    """Scores in float32. They are within ``error``, except on the rows that are ``far``."""

    evaluate: _Evaluate
    error: float
    far: Callable[[Matrix], Flags] | None
    engine: Engine

    def allow_for(self, inner: RoughScores) -> RoughScores:
        """The same scores, with float32's own errors added to their bounds."""

        def rough(X: Matrix) -> tuple[Floats, Floats]:
            (scores, errors), error = inner(X), _ROUGH_SAFETY * self.error
            return scores, errors + (np.where(self.far(X), np.inf, error) if self.far else error)

        return rough


class _Scorer(NamedTuple):
    evaluate: _Evaluate
    float32: _Float32 | None = None  # what rough scores can start from


@dataclass
class _Rough:
    """What a model has learnt about its rough scores."""

    norm: float | None = None  # the largest ‖w‖² of any function
    labels: int = 0  # how many it has been asked for
    by_bits: dict[int, RoughScores] = field(default_factory=dict)


def linear_weights(coefficients: Matrix, vectors: Matrix) -> Matrix:
    """``w = Σ β_i x_i`` for each row of coefficients. It is sparse if the vectors are."""
    if (
        sparse.issparse(vectors)
        and coefficients.shape[0] * math.prod(vectors.shape) <= _MOST_TERMS_MADE_DENSE
    ):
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
    few = coefficients.shape[0] <= 2 or coefficients.shape[0] * vectors.size <= _MOST_TERMS_WITHOUT_SCIPY
    coefficients = dense(coefficients) if few else sparse.csr_array(coefficients)
    # Coefficients that sum to zero but for rounding must not turn the data's offset into a part of w.
    sums = coefficients.sum(axis=1)
    sums[np.abs(sums) <= 1e-11 * abs(coefficients).sum(axis=1)] = 0
    sample = np.sort(vectors[:: len(vectors) // 15 + 1], axis=0)
    origin = sample[len(sample) // 2].astype(np.float64)
    centred = vectors - origin
    w = np.einsum("fi,ij->fj", coefficients, centred) if few else coefficients @ centred
    return w + sums[:, None] * origin


@dataclass(frozen=True, eq=False)
class KernelFunctions:
    """``f_j(x) = Σ_i coefficients[j, i] k(vectors[i], x)``. The vectors are packed at the first call.

    Attributes
    ----------
    kernel
        A `Kernel`, a function, or "precomputed". The last takes values against all the training rows.
    support
        The vectors' rows in the training data.
    table
        The coefficients as they are stored, dense or sparse: a row for each function, or if ``in_pairs`` the
        table of `models.pairs`.
    counts
        How many of the vectors belong to each class, if they are grouped so.
    tol
        The accuracy wanted of a score. Zero asks for float64.
    options
        Of `make_engine`.
    """

    kernel: Any
    vectors: Any
    support: Indices
    table: Matrix
    counts: Indices | None = None
    in_pairs: bool = False
    tol: float = 0.0
    options: dict[str, Any] = field(default_factory=dict)
    _rough: _Rough = field(default_factory=_Rough, init=False, repr=False)

    @cached_property
    def coefficients(self) -> Matrix:
        """A row for each function, and a column for each vector."""
        return pair_coefficients(self.table, self.counts) if self.in_pairs else self.table

    @cached_property
    def count(self) -> int:
        height = self.table.shape[0]
        return int(height * (height + 1) // 2 if self.in_pairs else height)

    def weights(self) -> Matrix:
        """``w`` for each function, under the linear kernel."""
        return linear_weights(self.coefficients, self.vectors)

    def __call__(self, X: Matrix) -> Floats:
        """A row for each function, and a column for each point."""
        return self._scorer.evaluate(X)

    def note_norm(self, norm: float) -> None:
        """No function has a larger ``‖w‖²``, as the fit that found these very functions measured it."""
        self._rough.norm = norm

    def rough(self, points: int) -> Iterator[RoughScores]:
        """Quicker ways to scores that may be good enough for so many points' labels, the quickest first."""
        if not (float32 := self._scorer.float32):
            return
        if not float32.engine.float32 and _ROUGH_SAFETY * float32.error < _MOST_ROUGH_ERROR:
            yield float32.allow_for(lambda X: (float32.evaluate(X), np.zeros(count(X))))
        known = self._rough
        known.labels += points
        if known.norm is None and known.labels < _LABELS_PER_VECTOR_TO_MEASURE * count(self.vectors):
            return
        for bits in float32.engine.rounding_bits() if has_bound(self.kernel) else ():
            if bits not in known.by_bits:
                expand = partial(float32.engine.rough_expansion, bits=bits)
                known.by_bits[bits] = float32.allow_for(RoundedScores(self, self._most_length(), expand))
            yield known.by_bits[bits]

    def _most_length(self) -> float:
        """A bound on each function's ``‖w‖``. Its square is ``Σ β_i f(v_i)``, and scores are within `tol`."""
        if self._rough.norm is None:
            coefficients = sparse.csc_array(self.coefficients)
            runs = pieces(count(self.vectors), SCORES_AT_ONCE // self.count + 1)
            norms = sum(coefficients[:, run].multiply(self(self.vectors[run])).sum(axis=1) for run in runs)
            self._rough.norm = float(np.max(norms))
        return math.sqrt(max(self._rough.norm, 0) + self.tol * abs(self.coefficients).sum(axis=1).max())

    @cached_property
    def _scorer(self) -> _Scorer:
        coefficients = self.coefficients
        if 0 in coefficients.shape:
            return _Scorer(lambda X: np.zeros((coefficients.shape[0], count(X))))
        if isinstance(self.kernel, str):
            return _Scorer(_through_columns(self.support, coefficients))
        # On the CPU a prediction caches nothing, so the system need not be asked for its free memory.
        options = self.options | ({} if self.options.get("device") == "cuda" else {"cache_size": 1})
        if isinstance(self.kernel, Linear) and _weights_are_small(self.vectors, self.count):
            return _Scorer(_through_weights(self.weights(), options))
        on_host = options.get("device", "cpu") == "cpu"
        if on_host and self.tol and _has_few_monomials(self.kernel, self.vectors, self.count):
            return _Scorer(monomial_expansion(self.kernel, self.vectors, coefficients, options.get("n_jobs")))
        return _through_engine(self.kernel, self.vectors, coefficients, self.tol, options)


def _has_few_monomials(kernel: Any, vectors: Matrix, n_functions: int) -> bool:
    """Whether the functions are polynomials with fewer monomials than they have support vectors."""
    if not (isinstance(kernel, Polynomial) and 1 <= kernel.degree <= _MOST_DEGREE_FOR_MONOMIALS):
        return False
    (size, width), degree = vectors.shape, int(kernel.degree)
    monomials = math.comb(width + degree, degree)
    few = monomials <= _MOST_MONOMIALS and n_functions * monomials <= size
    return bool(few and size >= _FEWEST_VECTORS_FOR_FLOAT32)


def _weights_are_small(vectors: Matrix, n_functions: int) -> bool:
    """Whether a dense ``w`` for each function takes not much more memory than the vectors."""
    return bool(n_functions * vectors.shape[1] <= max(4 * vectors.size, 1 << 20))


def _through_engine(
    kernel: Any, vectors: Any, coefficients: Matrix, tol: float, options: dict[str, Any]
) -> _Scorer:
    """In float32 where its error is under ``tol``."""
    # Rows on a GPU are not measured, so there only a bounded kernel may use float32.
    on_host = options.get("device", "cpu") == "cpu"
    bounded = isinstance(kernel, Kernel) and kernel._shift_invariant
    allows_float32 = coefficients.shape[1] >= _FEWEST_VECTORS_FOR_FLOAT32 and (bounded or on_host)
    engine = make_engine(vectors, kernel, tol=tol * allows_float32, **options)
    expansion = cache(lambda: engine.expansion(coefficients))
    error = _float32_error(engine, vectors, coefficients, tol, expansion) if engine.float32 else 0.0
    if not (engine.float32 and error < math.inf and (on_host or error <= tol)):
        if engine.float32:
            engine.refine()
        return _Scorer(engine.expansion(coefficients))
    allowed = tol if error <= tol else error
    far = (
        None
        if bounded
        else partial(_is_far, kernel, _largest_norm(kernel, vectors, allowed / error), options.get("n_jobs"))
    )
    float32 = _Float32(expansion(), allowed, far, engine)
    if error > tol:
        engine.refine()
        return _Scorer(engine.expansion(coefficients), float32)
    exact = cache(lambda: _through_engine(kernel, vectors, coefficients, 0.0, options).evaluate)
    return _Scorer(
        _by_norm(float32.evaluate, exact, far) if far else float32.evaluate, float32 if on_host else None
    )


def _squared_norms(X: Matrix, threads: int = 1) -> Floats:
    return np.asarray(native_points(X).squared_norms(None, threads))


def _norms_under(kernel: Kernel, X: Matrix, threads: int = 1) -> Floats:
    """The largest ``‖x‖²`` that any term sees, after its own scales."""
    norms = [dot.norms(X, None) for dot in kernel._scaled_dots]
    if len(norms) < len(kernel._additives):
        norms.append(_squared_norms(X, threads))
    return reduce(np.maximum, norms)


def _float32_error(
    engine: Engine, vectors: Matrix, coefficients: Matrix, tol: float, expansion: Callable[[], _Evaluate]
) -> float:
    """A generous figure for a score's error on rows as long as the support vectors.

    It is an estimate, or if that exceeds ``tol``, it comes from trying float32 on some of them.
    """
    lengths = np.ones(engine.n_points) if engine.lengths is None else engine.lengths
    if sparse.issparse(coefficients):
        squares = coefficients.power(2) @ np.square(lengths)
    else:  # not through BLAS, whose threads would go on spinning beside those that predict
        squares = np.einsum("ji,ji,i->j", coefficients, coefficients, np.square(lengths))
    sizes = np.sqrt(squares) * lengths.max()
    if not 1e-12 < sizes.max() < 1e12:
        return np.inf
    if (estimate := _ESTIMATE_SAFETY * engine.rounding * sizes.max()) <= tol:
        return float(estimate)
    worst = dense(coefficients[[int(sizes.argmax())]])
    columns = np.flatnonzero(worst != 0)
    # Errors are largest at the longest vectors, which a plain sample would miss.
    sizes = np.abs(worst[0, columns]) * _squared_norms(vectors)[columns]
    longest = columns[np.argpartition(sizes, -min(_PROBED_VECTORS, len(sizes)))[-_PROBED_VECTORS:]]
    probed = np.union1d(longest, columns[:: len(columns) // (_PROBED_VECTORS - 1) + 1])
    # One more row, off any grid, keeps the trial from the exact integer products that not all queries get.
    queries = vectors[np.r_[probed, columns[sizes.argmax()]]].astype(np.float64)
    (queries.data[queries.indptr[-2] :] if sparse.issparse(queries) else queries[-1])[:] /= np.pi
    shares_pack = coefficients.shape[0] == 1 and vectors.shape[1] < _FEWEST_FEATURES_TO_PACK_TWICE
    found = (expansion() if shares_pack else engine.expansion(worst))(queries)[0, :-1]
    errors = np.abs(found - engine.product(columns, worst[:, columns], probed, exact=True)[0])
    rates = errors / np.maximum(lengths[probed], 1e-300)
    return max(float(_TRIAL_SAFETY * rates.max() * lengths.max()), 1e-300)


def _largest_norm(kernel: Kernel, vectors: Matrix, room: float) -> float:
    """The ``‖x‖²`` up to which errors stay within ``room`` times those at the longest support vector."""
    factors = np.array([1.0, 1.5, 2.0, 4.0])
    norms = _norms_under(kernel, vectors).max() * factors
    # A dot product's error grows with the row even where the kernel's value does not, as with the sigmoid.
    growth = np.sqrt(factors * np.maximum(np.abs(kernel._formula(Pairs.with_itself(norms), np)), 1e-300))
    return float(norms[growth <= room * growth[0]].max())


def _is_far(kernel: Kernel, limit: float, n_jobs: int | None, X: Matrix) -> Flags:
    """An unbounded kernel's errors grow with the row, so rows with ``‖x‖² > limit`` need float64."""
    norms = _norms_under(kernel, X, thread_count(n_jobs) if count(X) > _PROBED_VECTORS else 1)
    return (norms > limit) | ((norms > 0) & (norms < _LEAST_NORM_FOR_FLOAT32))


def _by_norm(
    evaluate: _Evaluate, exact: Callable[[], _Evaluate], is_far: Callable[[Matrix], Flags]
) -> _Evaluate:
    def split(X: Matrix) -> Floats:
        far = is_far(X)
        if far.all():
            return exact()(X)
        scores = evaluate(X)
        if far.any():
            scores[:, far] = exact()(X[far])
        return scores

    return split


def _through_columns(support: Indices, coefficients: Matrix) -> _Evaluate:
    step = max(1, SCORES_AT_ONCE // len(support))
    return lambda K: np.hstack(
        [coefficients @ dense(K[first : first + step, support]).T for first in range(0, K.shape[0], step)]
    )


def _through_weights(w: Matrix, options: dict[str, Any]) -> _Evaluate:
    if options.get("device") == "cuda":
        return make_engine(w, Linear(), **options).expansion(sparse.eye_array(w.shape[0]))
    columns = np.ascontiguousarray(dense(w).T)
    step = max(1, SCORES_AT_ONCE // len(columns))

    def evaluate(X: Matrix) -> Floats:
        if sparse.issparse(X):
            # Tiny input gets dense input's digits, which decide the vote of a point exactly on a boundary.
            return np.asarray(
                (X.toarray() if X.shape[0] * columns.size <= _MOST_TERMS_MADE_DENSE else X) @ columns
            ).T
        return np.vstack([X[first : first + step] @ columns for first in range(0, len(X), step)]).T

    return evaluate
