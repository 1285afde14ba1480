"""Partial whitening, for the ``best`` recipe.

Neighbouring bins of pooled histograms rise and fall together, so a few principal components make up most of
every distance. Full whitening would make noise count as much as they do. This goes halfway.
"""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from widemargin._arrays import Matrix

# Variances below this share of the largest are rounding errors, which must not be magnified.
_LEAST_VARIANCE_SHARE = 1e-6


class HalfWhitening(TransformerMixin, BaseEstimator):
    """The leading principal components, each over the root of its deviation, in rows of unit length."""

    def __init__(self, components: int) -> None:
        self.components = components

    def fit(self, X: Matrix, y: Any = None) -> Self:
        """Find the components. There are fewer than asked for if the data has fewer."""
        self.pca_ = PCA(min(self.components, *X.shape), svd_solver="covariance_eigh").fit(X)
        return self

    def transform(self, X: Matrix) -> Matrix:
        """The scaled components of each row."""
        variances = self.pca_.explained_variance_
        floor = _LEAST_VARIANCE_SHARE * variances[0] or 1
        return normalize(self.pca_.transform(X) * np.maximum(variances, floor) ** -0.25, copy=False)
