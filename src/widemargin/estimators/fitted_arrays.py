"""Checks on fitted attributes, which users may have replaced."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from widemargin._arrays import Floats, Matrix
from widemargin.engines.array.values import count
from widemargin.estimators.kernel_arguments import checked_kernel_input
from widemargin.kernels.functions import Kernel


def altered(estimator: Any, fault: str) -> ValueError:
    return ValueError(f"The internal representation of {type(estimator).__name__} was altered: {fault}.")


def _checked_matrix(estimator: Any, name: str, value: Any, kernel: Any = "linear") -> Matrix:
    """In the form that the kernel takes. A model may have no support vectors."""
    try:
        if len(shape := np.shape(value)) == 2 and 0 in shape:
            return np.empty(shape)
        return checked_kernel_input(BaseEstimator(), value, kernel, reset=True)
    except (TypeError, ValueError) as error:
        raise altered(estimator, f"{name} must be a matrix of finite numbers") from error


def checked_support(estimator: Any, vectors: Any, dual_coef: Any) -> tuple[Any, Matrix]:
    """The support vectors, or their indices for a precomputed kernel, and a column of coefficients each."""
    dual_coef = _checked_matrix(estimator, "dual_coef_", dual_coef).astype(np.float64, copy=False)
    name, width = "support_vectors_", getattr(estimator, "n_features_in_", None)
    if isinstance(estimator.kernel_, Kernel):
        vectors = _checked_matrix(estimator, name, vectors, estimator.kernel_)
        if vectors.shape[1] != width:
            raise altered(estimator, f"{name} has {vectors.shape[1]} columns for {width} features")
    elif isinstance(estimator.kernel_, str):
        name, vectors = "support_", np.asarray(vectors)
        if vectors.ndim != 1 or vectors.dtype.kind not in "iu" or ((vectors < 0) | (vectors >= width)).any():
            raise altered(estimator, f"{name} must be a vector of row numbers under {width}")
    if count(vectors) != dual_coef.shape[1]:
        raise altered(
            estimator, f"{name} has {count(vectors)} rows, but dual_coef_ has {dual_coef.shape[1]} columns"
        )
    return vectors, dual_coef


def checked_intercepts(estimator: Any, n_functions: int) -> Floats:
    """One for each function. The attribute may have one for all."""
    intercepts = np.asarray(estimator.intercept_, dtype=np.float64).reshape(-1)
    if len(intercepts) not in (1, n_functions):
        raise altered(estimator, f"intercept_ has {len(intercepts)} entries for {n_functions} functions")
    return intercepts if len(intercepts) == n_functions else intercepts.repeat(n_functions)


def checked_coef(estimator: Any) -> Matrix:
    """A linear learner's weights, with a row for each function."""
    coef: Matrix = estimator.coef_
    if type(coef) is np.ndarray or not sparse.issparse(coef):
        coef = np.asarray(coef, np.float64)
    if coef.ndim not in (1, 2) or coef.shape[-1] != getattr(estimator, "n_features_in_", coef.shape[-1]):
        raise altered(estimator, f"coef_ has shape {coef.shape} for {estimator.n_features_in_} features")
    return coef if coef.ndim == 2 else coef.reshape(1, -1)
