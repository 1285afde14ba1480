"""`compress`: a fitted kernel model with fewer support vectors."""

from copy import copy, deepcopy
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_regressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from widemargin._arrays import Floats, Indices, Matrix, pieces
from widemargin.engines import make_engine
from widemargin.engines.array.values import count, joined, take
from widemargin.engines.nystrom import kernel_sums
from widemargin.engines.remote import on_host
from widemargin.estimators.fitted_arrays import checked_intercepts, checked_support
from widemargin.estimators.kernel.kernel_checks import seems_positive
from widemargin.estimators.kernel.low_rank import BYTES_A_BASIS_PAIR
from widemargin.estimators.kernel.machine import KernelMachine, like_input
from widemargin.estimators.kernel_arguments import checked_kernel_input
from widemargin.estimators.pipelines import fitted_steps_of
from widemargin.estimators.prepared import PreparedMixin
from widemargin.estimators.threshold import keeping_threshold
from widemargin.fitting.compression import Compressor
from widemargin.models.expansion import KernelExpansion
from widemargin.models.pairs import class_pairs
from widemargin.native.resources import cache_bytes, require_memory
from widemargin.solvers.threads import serial_blas

# The scores are matched on this many rows for each vector that is kept, and on at least the second number.
_ROWS_A_VECTOR, _FEWEST_ROWS = 6, 10_000
# Scores are compared this many at a time, to this accuracy.
_SCORES_AT_ONCE, _SCORE_TOL = 1 << 20, 1e-4


@dataclass(frozen=True, eq=False)
class Compression:
    """How nearly a compressed model predicts as the original does.

    Attributes
    ----------
    vectors_before, vectors_after : int
    agreement : float
        The share of the rows of ``X`` that keep their label. It is NaN for a regression.
    rms_change, largest_change : float
        Of the scores of those rows.
    weight_change : ndarray
        ``‖Δw‖`` for each function. Its score at any ``x`` changes by at most this times ``√k(x, x)``. It is
        infinite for a kernel that is not positive semi-definite.
    score_bound : float
        That bound, for the worst function and the longest row of ``X``. With the Gaussian kernel it holds for
        every ``x``.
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
    _check_learner(learner)
    for step in steps:
        X = step.transform(X)
    small = keeping_threshold(model, _compressed(learner, on_host(X), int(n_components)))
    if not steps and not isinstance(model, Pipeline):
        return small
    if isinstance(model, Pipeline) and fitted_steps_of(model[-1]) == [learner]:
        return Pipeline([*deepcopy(model.steps[:-1]), (model.steps[-1][0], small)])
    return make_pipeline(*deepcopy(steps), small)


def _check_learner(learner: Any) -> None:
    name = type(learner).__name__
    if not isinstance(learner, PreparedMixin) or not hasattr(learner, "dual_coef_"):
        raise ValueError(f"Only widemargin's kernel models can be compressed, and this {name} is not one.")
    if isinstance(vars(learner)["kernel_"], str):
        raise ValueError(
            f"This {name} has a precomputed kernel, and compression needs the kernel's function."
        )


def _compressed(learner: Any, given: Any, size: int) -> Any:
    X, kernel = checked_kernel_input(learner, given, learner.kernel_, reset=False), learner.kernel_
    vectors, table = checked_support(learner, learner.support_vectors_, learner.dual_coef_)
    before = sparse.csr_array(learner._functions(table) if isinstance(learner, KernelMachine) else table)
    in_pairs = 1 < table.shape[0] < len(getattr(learner, "classes_", ()))
    if in_pairs and size < len(learner.classes_):
        raise ValueError(
            f"n_components={size} is too few: each of {len(learner.classes_)} classes needs one."
        )
    if size >= count(vectors):
        small, after, change = deepcopy(learner), before, np.zeros(before.shape[0])
    else:
        require_memory(BYTES_A_BASIS_PAIR * size**2, f"Keeping {size:,} vectors", "Lower n_components.")
        rng = np.random.default_rng(0)
        sample = np.sort(rng.permutation(count(X))[: max(_ROWS_A_VECTOR * size, _FEWEST_ROWS)])
        options = {"cache_size": learner.cache_size, "n_jobs": getattr(learner, "n_jobs", None)}
        engine = make_engine(joined(vectors, take(X, sample)), kernel, **options)
        compressor = Compressor(engine, before, cache_bytes(learner.cache_size), rng)
        with serial_blas():
            if in_pairs:
                intercepts = checked_intercepts(learner, before.shape[0])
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
    expansions = [
        KernelExpansion(kernel, points, coefficients, _SCORE_TOL, cache_size=1)
        for points, coefficients in ((vectors, before), (small.support_vectors_, after))
    ]
    rms, largest, longest = _score_changes(expansions, kernel, X)
    agreement = np.nan if is_regressor(learner) else np.mean(learner.predict(given) == small.predict(given))
    bound = float(change.max() * longest)
    small.compression_ = Compression(
        before.shape[1], after.shape[1], float(agreement), rms, largest, change, bound
    )
    return small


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
            first, second = class_pairs(k)[entries.row].T
            table[np.where(owners[entries.col] == first, second - 1, first), entries.col] = entries.data
    small.dual_coef_ = like_input(table) if sparse.issparse(learner.dual_coef_) else table
    return small


def _margins(learner: Any, norms: Floats) -> Floats:
    """``margin_`` from each function's ``‖w‖²``. Crammer–Singer has one problem for all its functions."""
    if getattr(learner, "multi_class", None) == "crammer_singer":
        norms = norms.sum(keepdims=True) / (2 if len(norms) == 1 else 1)
    with np.errstate(all="ignore"):
        return np.asarray(1 / np.sqrt(norms))


def _score_changes(expansions: list[KernelExpansion], kernel: Any, X: Any) -> tuple[float, float, float]:
    """The root mean square and the largest change of a score, and the largest ``√k(x, x)``."""
    before, after = expansions
    squares, largest, longest = 0.0, 0.0, 0.0
    for part in pieces(count(X), _SCORES_AT_ONCE // before.n_functions + 1):
        rows = take(X, part)
        changes = np.hstack(list(after.pieces(rows))) - np.hstack(list(before.pieces(rows)))
        lengths = make_engine(rows, kernel, cache_size=1).lengths
        squares, largest = squares + np.square(changes).sum(), max(largest, np.abs(changes).max())
        longest = max(longest, 1.0 if lengths is None else lengths.max())
    return float(np.sqrt(squares / count(X) / before.n_functions)), float(largest), float(longest)
