"""The polynomial kernel's feature space, written out.

By the multinomial theorem, ``(u·v)^d`` is a sum over the monomials of degree ``d``, each times its
multinomial coefficient. So those monomials, scaled by the coefficients' square roots, have the kernel as
their dot product.
"""

import math
from collections import Counter
from dataclasses import field
from itertools import combinations_with_replacement
from numbers import Integral
from typing import Annotated, Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from widemargin._arrays import Floats
from widemargin._parameters import WHOLE, NotNegative, Parameters, check_parameters
from widemargin.native.resources import require_memory

# A name is a short Python string, with a pointer to it in a list and in an array.
_BYTES_PER_NAME = 100


def count_monomials(n_features: int, degree: int) -> int:
    """The number of monomials of exactly this degree. For those up to it, add one to ``n_features``.

    Examples
    --------
    >>> count_monomials(100, 6)
    1609344100
    """
    if not all(isinstance(value, Integral) for value in (n_features, degree)) or n_features < 1 or degree < 0:
        raise ValueError(
            f"Expected whole numbers with n_features ≥ 1 and degree ≥ 0, not {n_features} and {degree}."
        )
    return math.comb(int(degree) + int(n_features) - 1, int(degree))


class PolynomialMap(TransformerMixin, Parameters, BaseEstimator):
    """Features whose dot product is ``(gamma u·v + coef0) ** degree``.

    Each feature is a monomial of the input columns, times a constant. A linear SVM on these features is the
    SVM with the polynomial kernel. `count_monomials` says how many there are, and a map that is too large
    for memory is refused with that count.

    Parameters
    ----------
    degree : int, default=3
    gamma : float, default=1.0
    coef0 : float, default=0.0
        Zero gives the monomials of exactly that degree; more gives those up to it.

    Attributes
    ----------
    n_output_features_ : int
    names_monomials_ : True
        A map that was stored without this attribute keeps the names ``polynomialmap0``, ``polynomialmap1``
        and so on, since the later steps of its pipeline may have been fitted with them.

    Examples
    --------
    >>> mapping = PolynomialMap(degree=2)
    >>> mapping.fit_transform([[1.0, 2.0]]).round(3)
    array([[1.   , 2.828, 4.   ]])
    >>> mapping.get_feature_names_out(["u", "v"]).tolist()
    ['u^2', 'u v', 'v^2']
    """

    __module__ = "widemargin.kernels"
    degree: Annotated[int, WHOLE] = field(default=3, kw_only=False)
    gamma: NotNegative = field(default=1.0, kw_only=False)
    coef0: NotNegative = field(default=0.0, kw_only=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Count the features. Raises `MemoryError`, with that count, if the map of ``X`` cannot fit."""
        check_parameters(self)
        X = validate_data(self, X, accept_sparse="csr")
        count = count_monomials(X.shape[1] + (self.coef0 > 0), self.degree)
        self._require_room(X.shape[0], count)
        self.n_output_features_, self.names_monomials_ = count, True
        return self

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """The monomial of each feature, such as ``1``, ``x0`` or ``x0^2 x1``, without its constant factor."""
        columns = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        count = self.n_output_features_
        require_memory(_BYTES_PER_NAME * count, f"Naming {count:,} monomials", "Use a lower degree.")
        if not hasattr(self, "names_monomials_"):
            return np.array([f"polynomialmap{j}" for j in range(count)], dtype=object)

        def name(factors: tuple[int, ...]) -> str:
            powers = Counter(j for j in factors if j >= 0).items()
            return " ".join(f"{columns[j]}" + f"^{power}" * (power > 1) for j, power in powers) or "1"

        # The variable -1 is the constant, which `transform` also puts first.
        variables = range(-1 if self.coef0 > 0 else 0, len(columns))
        return np.array(list(map(name, combinations_with_replacement(variables, self.degree))), dtype=object)

    def _require_room(self, rows: int, count: int) -> None:
        what = f"A map of {rows:,} rows to {count:,} monomials"
        size = min(16 * (rows + 2) * count, 10**300)
        require_memory(size, what, "Use the polynomial kernel, which never writes them out.")

    def transform(self, X: Any) -> Floats:
        """The scaled monomials of each row, as a dense array."""
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False)
        self._require_room(X.shape[0], self.n_output_features_)
        X = math.sqrt(self.gamma) * (X.toarray() if sparse.issparse(X) else X)
        if self.coef0 > 0:
            X = np.column_stack([np.full(len(X), math.sqrt(self.coef0)), X])
        # Monomials are kept in order of their first variable, with that variable and its power.
        monomials, first, power = np.ones((len(X), 1)), np.array([X.shape[1]]), np.array([0])
        for degree in range(1, self.degree + 1):
            starts = np.searchsorted(first, np.arange(X.shape[1]))
            sizes = len(first) - starts
            powers = [np.where(first[start:] == j, power[start:] + 1, 1) for j, start in enumerate(starts)]
            grown = np.empty((len(X), sizes.sum()))
            for j, (start, end) in enumerate(zip(starts, sizes.cumsum(), strict=True)):
                part = grown[:, end - sizes[j] : end]
                np.multiply(monomials[:, start:], X[:, j, None], out=part)
                part *= np.sqrt(degree / powers[j])
            monomials, first, power = grown, np.arange(X.shape[1]).repeat(sizes), np.concatenate(powers)
        return monomials
