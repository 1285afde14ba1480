"""`compress`: a fitted kernel model with fewer support vectors."""

from copy import copy, deepcopy
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_regressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from widemargin._arrays import Floats, Indices, Matrix, dense, pieces
from widemargin.engines import make_engine
from widemargin.engines.array.values import count, joined, take
from widemargin.engines.cpu.layouts import sample_rows
from widemargin.engines.nystrom import kernel_sums
from widemargin.engines.remote import on_host
from widemargin.estimators.kernel.kernel_checks import seems_positive
from widemargin.estimators.kernel.machine import like_input
from widemargin.estimators.learner import model_of
from widemargin.estimators.pipelines import fitted_steps_of
from widemargin.estimators.threshold import keeping_threshold
from widemargin.fitting.compression import Compressor
from widemargin.fitting.linear_span import rewritten_in_span
from widemargin.fitting.low_rank import BYTES_PER_BASIS_PAIR
from widemargin.kernels.functions import Linear
from widemargin.models.expansion import KernelFunctions
from widemargin.models.linear import margins_of
from widemargin.models.pairs import class_pairs, table_rows
from widemargin.native.resources import cache_bytes, require_memory
from widemargin.solvers.threads import serial_blas

# The scores are matched on this many rows for each vector that is kept, which is enough not to overfit them.
_ROWS_PER_VECTOR = 6
_FEWEST_ROWS_MATCHED = 10_000
# Scores are compared this many at a time, to bound the memory.
_SCORES_AT_ONCE = 1 << 20
# Their own error must be well under any change that matters.
_SCORE_TOL = 1e-4
# A basis that spans the vectors, yet changes the scores by this share of their spread, is lost in rounding.
_MOST_SPANNED_CHANGE = 0.25


@dataclass(frozen=True, eq=False)
class Compression:
    """How nearly a compressed model predicts as the original does.

    Attributes
    ----------
    vectors_before, vectors_after : int
        The numbers of support vectors.
    agreement : float
        The share of the rows of ``X`` that keep their label, under the model's threshold if it has one. It
        is NaN for a regression.
    rms_change, largest_change : float
        Of the scores of those rows.
    weight_change : ndarray
        ``‖Δw‖`` for each function. Its score at any ``x`` changes by at most this times ``√k(x, x)``. It is
        infinite for a kernel that is not positive semi-definite. A linear model's intercept may also move,
        to make up for the rounding of ``w``.
    score_bound : float
        The bound on both, for the worst function and the longest row of ``X``. With the Gaussian kernel it
        holds for every ``x``. It is a worst case, and is often far above ``largest_change``.
    """

    __module__ = "widemargin"
    vectors_before: int
    vectors_after: int
    agreement: float
    rms_change: float
    largest_change: float
    weight_change: Floats
    score_bound: float


def compress(model: Any, X: Any, n_components: int = 1000) -> Any:
    """A copy of a fitted kernel model that keeps only some support vectors, and so predicts sooner.

    Parameters
    ----------
    model : estimator or Pipeline
        Any learner of this package that has support vectors, with a kernel that is not precomputed.
    X : array-like or sparse matrix
        Rows like those that the model will meet, such as its training data. They need no labels.
    n_components : int, default=1000
        The most support vectors to keep.

    Returns
    -------
    estimator or Pipeline
        Of the same class as ``model``. The learner's ``compression_`` is a `Compression`. It has no
        ``certificate_``, since it is no longer the optimum of its problem.

    Notes
    -----
    Vectors are chosen greedily to span ``w``, and their coefficients are fitted to the model's scores on a
    sample of ``X``. Intercepts and the sigmoids of probabilities stay as they are. With one against one, a
    pair of classes can use only the vectors of its own two classes, so many classes need more vectors.

    A linear model is kept whole, even beside a column of timestamps. That takes one vector more than it has
    features, and for pairs of classes, that many from each class.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from widemargin import SVC
    >>> X, y = make_moons(2000, noise=0.3, random_state=0)
    >>> small = compress(SVC().fit(X, y), X, n_components=30)
    >>> len(small.support_), small.compression_.agreement > 0.99
    (30, True)
    """
    check_scalar(n_components, "n_components", Integral, min_val=1)
    check_is_fitted(model)
    *steps, learner = fitted_steps_of(model)
    _functions_of(learner)
    for step in steps:
        X = step.transform(X)
    X = on_host(X)
    before, small = keeping_threshold(model, learner), _compressed(learner, X, int(n_components))
    after = keeping_threshold(model, small)
    if not is_regressor(learner):
        agreement = float(np.mean(before.predict(X) == after.predict(X)))
        small.compression_ = replace(small.compression_, agreement=agreement)
    if not steps and not isinstance(model, Pipeline):
        return after
    if isinstance(model, Pipeline) and fitted_steps_of(model[-1]) == [learner]:
        return Pipeline([*deepcopy(model.steps[:-1]), (model.steps[-1][0], after)])
    return make_pipeline(*deepcopy(steps), after)


def _functions_of(learner: Any) -> KernelFunctions:
    name, model = type(learner).__name__, model_of(learner)
    if not model or not isinstance(model.functions, KernelFunctions):
        raise ValueError(f"Only widemargin's kernel models can be compressed, and this {name} is not one.")
    if isinstance(model.functions.kernel, str):
        raise ValueError(
            f"This {name} has a precomputed kernel, and compression needs the kernel's function."
        )
    return model.functions


def _compressed(learner: Any, given: Any, size: int) -> Any:
    functions, X = _functions_of(learner), learner._query_points(given)
    kernel, vectors, in_pairs = functions.kernel, functions.vectors, functions.in_pairs
    before = sparse.csr_array(functions.coefficients)
    if in_pairs and size < len(learner.classes_):
        raise ValueError(
            f"n_components={size} is too few: each of {len(learner.classes_)} classes needs one."
        )
    if size >= count(vectors):
        small, after, change = deepcopy(learner), before, np.zeros(before.shape[0])
    elif isinstance(kernel, Linear) and (whole := rewritten_in_span(functions, size)) is not None:
        kept = np.unique(whole.indices).astype(np.int64)
        after, small = whole[:, kept], _with_vectors(learner, kept, whole[:, kept], in_pairs)
        lost = dense(functions.weights() - _functions_of(small).weights())
        if getattr(learner, "fit_intercept", True):
            # A large offset multiplies the rounding of w, and the intercepts make up for that.
            small.intercept_ = learner.intercept_ + lost @ dense(vectors[[0]])[0]
        if hasattr(small, "offset_"):
            small.offset_ = -small.intercept_
        change = np.linalg.norm(lost, axis=1)
    else:
        require_memory(BYTES_PER_BASIS_PAIR * size**2, f"Keeping {size:,} vectors", "Lower n_components.")
        rng = np.random.default_rng(0)
        sample = np.sort(rng.permutation(count(X))[: max(_ROWS_PER_VECTOR * size, _FEWEST_ROWS_MATCHED)])
        options = {"cache_size": learner.cache_size, "n_jobs": getattr(learner, "n_jobs", None)}
        engine = make_engine(joined(vectors, take(X, sample)), kernel, **options)
        compressor = Compressor(engine, before, cache_bytes(learner.cache_size), rng)
        with serial_blas():
            if in_pairs:
                intercepts = learner._model().intercepts
                after, change = compressor.by_pairs(size, learner.n_support_.astype(np.int64), intercepts)
            else:
                after, change = compressor.shared(size)
        kept = np.unique(after.indices).astype(np.int64)
        after, small = after[:, kept], _with_vectors(learner, kept, after[:, kept], in_pairs)
        if hasattr(small, "margin_"):
            norms = after.multiply(kernel_sums(engine, kept, after, kept)).sum(axis=1)
            small.margin_ = _margins(learner, norms)
        if not seems_positive(kernel, engine, kept):
            change = np.full_like(change, np.inf)
    expansions = [replace(each, tol=_SCORE_TOL) for each in (functions, _functions_of(small))]
    shifts = small._model().intercepts - learner._model().intercepts
    rms, largest, longest = _score_changes(expansions, shifts, kernel, X)
    # Places are left empty only once every vector seems spanned, and then the scores should hardly change.
    seems_spanned = 2 * after.shape[1] <= size < count(vectors) and np.isfinite(change).all()
    if seems_spanned and rms > _MOST_SPANNED_CHANGE * _spread(functions, X):
        raise ValueError(
            "This model cannot be compressed: float64 cannot tell its support vectors apart, as happens "
            "beside a column of timestamps. Fit it on scaled features, for example after StandardScaler. "
            "A linear model can also be kept whole, with more vectors for each class than there are features."
        )
    bound = float((change * longest + np.abs(shifts)).max())
    small.compression_ = Compression(before.shape[1], after.shape[1], np.nan, rms, largest, change, bound)
    return small


def _spread(functions: KernelFunctions, X: Matrix) -> float:
    """The standard deviation of the scores, or infinity if these rows all score alike."""
    return float(functions(take(X, sample_rows(count(X)))).std(axis=1).max()) or np.inf


def _with_vectors(learner: Any, kept: Indices, coefficients: Matrix, in_pairs: bool) -> Any:
    """A copy with only the support vectors ``kept``, and these coefficients, a row for each function."""
    small = copy(learner)
    for name in ("certificate_", "support_vectors_", "dual_coef_"):
        vars(small).pop(name, None)
    small = deepcopy(small)
    small.support_, small.support_vectors_ = learner.support_[kept], take(learner.support_vectors_, kept)
    table = None if in_pairs else coefficients.toarray()
    if hasattr(learner, "n_support_"):
        k = len(learner.n_support_)
        owners = np.arange(k).repeat(learner.n_support_)[kept]
        small.n_support_ = np.bincount(owners, minlength=k).astype(np.int32)
        if in_pairs:
            entries, table = coefficients.tocoo(), np.zeros((k - 1, len(kept)))
            table[table_rows(owners[entries.col], *class_pairs(k)[entries.row].T), entries.col] = entries.data
    small.dual_coef_ = like_input(table) if sparse.issparse(learner.dual_coef_) else table
    return small


def _margins(learner: Any, norms: Floats) -> Floats:
    """``margin_`` from each function's ``‖w‖²``. Crammer–Singer has one problem for all its functions."""
    if getattr(learner, "multi_class", None) == "crammer_singer":
        norms = norms.sum(keepdims=True) / (2 if len(norms) == 1 else 1)
    return margins_of(norms)


def _score_changes(
    expansions: list[KernelFunctions], shifts: Floats, kernel: Any, X: Any
) -> tuple[float, float, float]:
    """The root mean square and the largest change of a score, and the largest ``√k(x, x)``.

    ``shifts`` are the changes of the intercepts.
    """
    before, after = expansions
    squares, largest, longest = 0.0, 0.0, 0.0
    for part in pieces(count(X), _SCORES_AT_ONCE // before.count + 1):
        rows = take(X, part)
        changes = after(rows) - before(rows) + shifts[:, None]
        lengths = make_engine(rows, kernel, cache_size=1).lengths
        squares, largest = squares + np.square(changes).sum(), max(largest, np.abs(changes).max())
        longest = max(longest, 1.0 if lengths is None else lengths.max())
    return float(np.sqrt(squares / count(X) / before.count)), float(largest), float(longest)
