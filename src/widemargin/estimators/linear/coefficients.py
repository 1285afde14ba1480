"""What the linear learners do with a fitted ``coef_``."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from widemargin._arrays import Floats, Matrix, dense
from widemargin.estimators.fitted_arrays import checked_coef, checked_intercepts
from widemargin.models.linear import linear_products


def linear_scores(estimator: Any, X: Matrix) -> Floats:
    """``X @ coef_.T + intercept_`` in float64, with one column a row of ``coef_``."""
    products = linear_products(X, checked_coef(estimator), estimator.n_jobs)
    return np.asarray(products + checked_intercepts(estimator, products.shape[1]))


def row_lengths(coef: Matrix) -> Floats:
    """``‖w‖`` for each row of ``coef_``."""
    if isinstance(coef, np.ndarray):
        return np.asarray(np.sqrt(np.einsum("kj,kj->k", coef, coef)))
    return np.asarray(np.sqrt(coef.multiply(coef).sum(axis=1))).ravel()


class SparseCoefficients:
    """scikit-learn's switch between a dense and a sparse ``coef_``."""

    coef_: Matrix

    def sparsify(self) -> Self:
        """Stores ``coef_`` as a sparse matrix, which is smaller if most of it is zero."""
        check_is_fitted(self)
        self.coef_ = sparse.csr_array(self.coef_)
        return self

    def densify(self) -> Self:
        """Stores ``coef_`` as an array."""
        check_is_fitted(self)
        self.coef_ = dense(self.coef_)
        return self
