"""From ``kernel``, ``gamma``, ``degree`` and ``coef0`` to a kernel, and the input that it takes."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import validate_data

from widemargin._arrays import Floats, Matrix
from widemargin._parameters import one_of
from widemargin.engines.array.values import count, is_table
from widemargin.engines.cpu.layouts import dense_if_tiny
from widemargin.engines.remote import moments
from widemargin.estimators.inputs import checked_points
from widemargin.kernels.functions import Kernel
from widemargin.kernels.registry import KERNELS, settings_of

KernelArgument = Annotated[Any, one_of({*KERNELS, "precomputed"}), callable]
_BYTES = np.dtype(np.bool_), np.dtype(np.uint8)


def is_function(kernel: Any) -> bool:
    return callable(kernel) and not (isinstance(kernel, Kernel) and kernel._has_formula)


def takes_gamma(kernel: Any) -> bool:
    """Whether this is the name of a kernel that the argument ``gamma`` applies to."""
    return isinstance(kernel, str) and kernel in KERNELS and "gamma" in settings_of(kernel)


def refuses_negatives(kernel: Any) -> bool:
    return any(term._non_negative for term in _terms(kernel))


def _terms(kernel: Any) -> list[Any]:
    """An object's terms, or a name's class. Anything else has none."""
    if isinstance(kernel, Kernel):
        return kernel._terms
    return [KERNELS[kernel]] if isinstance(kernel, str) and kernel in KERNELS else []


def checked_kernel_input(estimator: Any, X: Any, kernel: Any, *, reset: bool) -> Matrix:
    """Points for a formula, kernel values for ``"precomputed"``, or whatever a user's function takes."""
    if is_function(kernel):
        return _checked_objects(estimator, X, reset=reset)
    if kernel != "precomputed":
        if _holds_bytes(X) and keeps_bytes(kernel):
            return _checked_bytes(estimator, X, reset=reset)
        return checked_points(estimator, X, reset=reset)
    if sparse.issparse(X):
        raise TypeError("Sparse precomputed kernels are not supported. Convert the matrix with .toarray().")
    X = checked_points(estimator, X, reset=reset)
    if reset and X.shape[0] != X.shape[1]:
        raise ValueError(
            f"Precomputed matrix must be a square matrix. Input is a {X.shape[0]}x{X.shape[1]} matrix."
        )
    return X


def keeps_bytes(kernel: Any) -> bool:
    return any(term._keeps_bytes for term in _terms(kernel))


def _holds_bytes(X: Any) -> bool:
    if hasattr(X, "iloc") and hasattr(X, "columns"):
        return all(kind in _BYTES for kind in X.dtypes)
    return getattr(X, "dtype", None) in _BYTES


def _checked_bytes(estimator: Any, X: Any, *, reset: bool) -> Matrix:
    """Boolean or uint8 rows as uint8, in place if they are C-ordered. Sparse values become float32."""
    if sparse.issparse(X):
        return checked_points(estimator, X.astype(np.float32), reset=reset)
    X = validate_data(estimator, X, dtype=[np.uint8, np.bool_], order="C", reset=reset)
    # A Boolean's byte is 0 or 1, unless the array is a view of other bytes.
    return X.view(np.uint8) if X.view(np.uint8).max() <= 1 else X.astype(np.uint8, copy=False)


def _checked_objects(estimator: Any, X: Any, *, reset: bool) -> Any:
    """``X`` itself. Only the function knows what a point is, so even the number of columns may change."""
    sliceable = sparse.issparse(X) or (hasattr(X, "__getitem__") and not isinstance(X, Mapping))
    if not sliceable or getattr(X, "shape", None) == () or not count(X):
        raise ValueError(
            f"X must be a list, array or data frame with at least one point. This {type(X).__name__} is not."
        )
    if reset:
        vars(estimator).pop("feature_names_in_", None)
        vars(estimator).pop("n_features_in_", None)
        if len(getattr(X, "shape", ())) == 2:
            estimator.n_features_in_ = X.shape[1]
        elif is_table(X):
            estimator.n_features_in_ = len(X[0])
    return X


def scale_gamma(X: Matrix, weights: Floats | None = None, kernel: str = "rbf") -> float:
    """``1 / (n_features × a scale of X's entries)``, with each row counted by its weight.

    The scale has the units of the kernel's distance: it is the variance, but the standard deviation for
    ``"laplacian"`` and the mean for ``"chi2"``.
    """
    X = dense_if_tiny(X)
    n, d = X.shape
    shares = np.full(n, 1 / n) if weights is None else weights / weights.sum()
    mean, spread = moments(X, shares)
    if kernel == "chi2":
        return float(1 / (d * mean)) if mean > 1e-300 else 1.0
    if not 1e-300 < spread < 1e300 or spread < 1e-26 * d * mean * mean:
        X = X if weights is None else X[weights > 0]
        if X.max() == X.min() or (spread == 0 and abs(mean) > 1e-140):
            return 1.0
        if not 1e-300 < spread < 1e300:
            raise ValueError(
                f'The dual coefficients or intercepts are not finite with gamma="scale" on values of size '
                f"{max(X.max(), -float(X.min())):.3g}: their variance is outside float64's range. "
                "Scale the features."
            )
    return float(1 / (np.sqrt(d * spread) if kernel == "laplacian" else spread))


def resolve_kernel(estimator: Any, X: Matrix, weights: Floats | None = None) -> Any:
    """A `Kernel` with its numbers filled in, a user's function, or ``"precomputed"``."""
    name, gamma = estimator.kernel, estimator.gamma
    if isinstance(name, Kernel) and is_function(name):
        return name.__call__
    if callable(name) or name == "precomputed":
        return name
    if "gamma" not in (settings := settings_of(name)):
        return KERNELS[name]()
    if isinstance(gamma, str):
        gamma = scale_gamma(X, weights, name) if gamma == "scale" else 1 / X.shape[1]
    numbers = {"gamma": float(gamma), "degree": int(estimator.degree), "coef0": float(estimator.coef0)}
    return KERNELS[name](**{key: numbers[key] for key in settings})
