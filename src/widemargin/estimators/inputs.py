"""Checks on what users hand to an estimator."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
from scipy import sparse
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from widemargin import native
from widemargin._arrays import Floats, Indices, Matrix, check_sparse_indices
from widemargin.engines.cpu.layouts import native_points
from widemargin.engines.design import is_sound_unsorted
from widemargin.engines.remote import is_dask, on_host
from widemargin.native.resources import thread_count

_Fit = TypeVar("_Fit", bound=Callable[..., Any])
# Up to this many values are checked on one thread, since waking another would take longer.
_MOST_VALUES_ON_ONE_THREAD = 1 << 18
# Up to this many, their sum of squares shows that they are finite sooner than the core can be called.
_MOST_VALUES_FOR_BLAS = 4096
_FLOAT_TYPES = np.dtype(np.float64), np.dtype(np.float32)


def keeps_model_on_failure(fit: _Fit) -> _Fit:
    """An error or Ctrl-C in ``fit`` restores the attributes, which it must not change in place."""

    @wraps(fit)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = dict(self.__dict__)
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(_Fit, guarded)


def checked_points(estimator: Any, X: Any, *, reset: bool, any_order: bool = False) -> Matrix:
    """``X`` as a finite C-ordered array or a canonical CSR matrix, of float32 or float64.

    Input that is one already is not copied. ``reset`` records its columns; otherwise they are checked. With
    ``any_order``, a row's columns may stay unsorted, as scikit-learn's vectorisers of text leave them.
    """
    n_jobs = getattr(estimator, "n_jobs", None)
    if _is_ready(X, n_jobs, any_order) and not hasattr(estimator, "feature_names_in_"):
        if reset:
            estimator.n_features_in_ = X.shape[1]
        if X.shape[1] == getattr(estimator, "n_features_in_", None):
            return X
    X = X.compute() if is_dask(X) else X
    if sparse.issparse(X) and X.format in ("csr", "csc"):
        check_sparse_indices(X)  # before a conversion follows them
    X = validate_data(
        estimator, X, accept_sparse="csr", dtype=[np.float64, np.float32], order="C", reset=reset
    )
    if sparse.issparse(X):
        check_sparse_indices(X)
        if not X.has_canonical_format:
            X = X.copy()
            # This leaves SciPy, whose sort takes as long as a linear fit, only the long rows and the sums.
            native.core().sort_short_rows(X.data, X.indices, X.indptr, _threads_for(X, n_jobs))
            X.sum_duplicates()
    return X


def _is_ready(X: Any, n_jobs: int | None, any_order: bool) -> bool:
    """scikit-learn's validation takes longer than a small prediction, so plainly valid input skips it."""
    is_dense = type(X) is np.ndarray
    if not (is_dense or type(X) in (sparse.csr_array, sparse.csr_matrix)):
        return False
    if X.ndim != 2 or 0 in X.shape or X.dtype not in _FLOAT_TYPES:
        return False
    parts = (X,) if is_dense else (X.data, X.indices, X.indptr)
    for part in parts:
        if not ((flags := part.flags).c_contiguous and flags.aligned):
            return False
    if is_dense and X.size <= _MOST_VALUES_FOR_BLAS and math.isfinite(np.vdot(X, X)):
        return True
    if not is_dense and not (
        X.indices.dtype == X.indptr.dtype in (np.int32, np.int64) and len(X.indptr) == X.shape[0] + 1
    ):
        return False
    threads = _threads_for(X, n_jobs)
    return native_points(X).is_sound(threads) or (
        any_order and not is_dense and is_sound_unsorted(X, threads)
    )


def _threads_for(X: Matrix, n_jobs: int | None) -> int:
    return thread_count(n_jobs) if X.size > _MOST_VALUES_ON_ONE_THREAD else 1


def checked_targets(estimator: Any, y: Any, n_points: int) -> Any:
    """``y`` as a vector with one entry a point, without NaN or infinity."""
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    kind = y.dtype.kind if type(y) is np.ndarray and y.ndim == 1 else "O"
    if not (kind in "iubU" or (kind == "f" and np.isfinite(y).all())):
        y = check_array(column_or_1d(on_host(y), warn=True), ensure_2d=False, dtype=None, input_name="y")
    if len(y) != n_points:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: "
            f"X has {n_points} and y has {len(y)}."
        )
    return y


def encoded_labels(y: Any) -> tuple[Any, Indices]:
    """The sorted classes of a checked ``y``, and each point's position among them."""
    try:
        classes = _distinct_integers(y) if y.dtype.kind in "iub" else np.unique(y)
    except TypeError as error:
        raise ValueError("y mixes labels of different types, or has missing ones. Use one type.") from error
    discrete = y.dtype.kind in "iubU" or (y.dtype.kind == "f" and (classes == np.rint(classes)).all())
    if not discrete or 2 * len(classes) > len(y):
        check_classification_targets(y)
    return classes, classes.searchsorted(y).astype(np.int64, copy=False)


def _distinct_integers(values: Any) -> Any:
    """`numpy.unique` hashes integers, which takes several times as long as sorting a few classes."""
    ordered = np.sort(values)
    later = ordered[1:]
    return np.concatenate([ordered[:1], later[later != ordered[:-1]]])


def checked_weights(sample_weight: Any, n_points: int) -> Floats:
    """One weight a point. As in LIBSVM, a negative weight leaves its point out, like zero."""
    if sample_weight is None:
        return np.ones(n_points)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_points, sample_weight)
    weights = check_array(
        on_host(sample_weight), ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != (n_points,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but X has {n_points} rows: give one a row."
        )
    if not (weights > 0).any():
        raise ValueError("Invalid input - all samples have zero or negative weights.")
    return np.asarray(np.maximum(weights, 0.0))


def checked_folds(folds: Any, n_points: int) -> Indices:
    folds = np.asarray(on_host(folds))
    if folds.shape != (n_points,) or folds.dtype.kind not in "iu":
        raise ValueError(
            f"folds must have a whole number for each of the {n_points} rows, but it has shape {folds.shape} "
            f"and type {folds.dtype}. For groups with names, pass np.unique(groups, return_inverse=True)[1]."
        )
    return np.asarray(folds, np.int64)


def weigh_classes(class_weight: Any, classes: Any, codes: Indices, weights: Floats) -> Floats:
    """Each class's factor. ``codes`` are the points' positions in ``classes``."""
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str):
        totals = np.bincount(codes, weights, len(classes))
        mean = totals.sum() / np.count_nonzero(totals)
        return np.asarray(np.divide(mean, totals, out=np.ones(len(classes)), where=totals > 0))
    factors = compute_class_weight(class_weight, classes=classes, y=classes)
    if not (np.isfinite(factors) & (factors >= 0)).all():
        raise ValueError(f"class_weight must be finite and not negative, not {class_weight}.")
    return np.asarray(factors)
