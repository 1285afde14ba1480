"""Mercer's condition: a function is a kernel exactly when every Gram matrix is positive semi-definite."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse

from widemargin._arrays import Floats, Matrix
from widemargin.native.resources import require_memory


@dataclass(frozen=True, eq=False)
class MercerCheck:
    """What a sample says of a kernel. It is true unless the sample refutes the kernel.

    Attributes
    ----------
    smallest_eigenvalue : float
        Of the sample's Gram matrix ``K``.
    vector : ndarray or None
        A unit vector with ``vector @ K @ vector < 0``, if that eigenvalue is negative by more than rounding.
    """

    __module__ = "widemargin.kernels"
    smallest_eigenvalue: float
    vector: Floats | None

    def __bool__(self) -> bool:
        return self.vector is None


def check_mercer(kernel: Callable[[Any, Any], Any] | str, X: Matrix) -> MercerCheck:
    """Look for a proof that a function is not a kernel. A sample can never prove that it is one.

    Parameters
    ----------
    kernel : Kernel, function of two blocks of points, or "precomputed"
    X : array-like
        The sample, or with ``"precomputed"`` its Gram matrix. The time grows with the cube of its length.

    Notes
    -----
    By Mercer's condition, a function is a kernel exactly when its matrix on every set of points is positive
    semi-definite. This gives the smallest eigenvalue on a sample and, if that is negative, the vector that
    shows it.

    The learners take the sigmoid kernel, and a polynomial with a negative ``coef0``, to be indefinite. They
    test a function or a precomputed matrix on up to ``4 n^⅔`` of the ``n`` training rows, with that limit
    kept between 256 and 800. Half of those rows are support vectors. If they pass, the certificate rests on
    your word for the rest.

    With an indefinite kernel, a fit ends at a stationary point, as LIBSVM's does, and does not warn if it met
    LIBSVM's rule. Its certificate claims nothing: ``dual`` is ``-inf``, ``gap`` is ``inf`` and ``converged``
    is false. A hard margin and the squared hinge are refused, since their coefficients can grow without
    bound.

    Examples
    --------
    >>> from widemargin.kernels import Gaussian, Sigmoid
    >>> bool(check_mercer(Gaussian(), [[0.0], [1.0], [2.0]]))
    True
    >>> round(check_mercer(Sigmoid(), [[1.0], [2.0]]).smallest_eigenvalue, 3)
    -0.091
    """
    if not callable(kernel) and kernel != "precomputed":
        raise ValueError(
            f'kernel must be an object such as Gaussian(), a function or "precomputed", not {kernel!r}.'
        )
    n = X.shape[0] if hasattr(X, "shape") else len(X)
    require_memory(32.0 * n * n, f"Checking {n:,} points", "A sample of a few thousand is enough.")
    K = kernel(X, X) if callable(kernel) else X
    K = np.asarray(K.toarray() if sparse.issparse(K) else K)
    rounding = np.finfo(np.float32 if K.dtype == np.float32 else np.float64).eps
    if K.shape != (n, n) or n == 0 or not np.isfinite(K).all():
        raise ValueError(
            f"The Gram matrix of {n} points must be {n} by {n} and finite; it has shape {K.shape}."
        )
    K = K.astype(np.float64)
    if np.abs(K - K.T).max() > np.sqrt(rounding) * np.abs(K).max():
        raise ValueError("The Gram matrix is not symmetric, so the function is not a kernel.")
    values, vectors = linalg.eigh(K, subset_by_index=(0, 0))
    negative = values[0] < -8 * n * rounding * np.abs(K).max()
    return MercerCheck(float(values[0]), vectors[:, 0] if negative else None)
