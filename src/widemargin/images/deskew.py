"""Straightening by moments.

Take the ink as a distribution over positions. Its slant is ``cov(row, column) / var(row)``, and moving each
row sideways by that much for every pixel of height leaves rows and columns uncorrelated.
"""

from typing import Any

import numpy as np
from sklearn.base import OneToOneFeatureMixin

from widemargin._arrays import Floats, Matrix
from widemargin.images.rows import ImageTransformer, image_blocks, pixel_type, warp

# A stroke that leans further (63°) is a dash, whose slant is noise and would shear it out of the picture.
_STEEPEST_SLANT = 2.0
# Ink with less vertical variance than this lies in one row, and has no slant.
_LEAST_VERTICAL_VARIANCE = 1e-4


class Deskew(OneToOneFeatureMixin, ImageTransformer):
    """Shear each image so that its ink stands upright, and move its centre of mass to the middle.

    Parameters
    ----------
    shape : (height, width), optional
        By default the images are square. One of the two may be -1.

    Notes
    -----
    The shear resamples the image, which blurs it. That pays at 28 × 28 pixels, but not on scikit-learn's
    digits of 8 × 8.

    Examples
    --------
    >>> import numpy as np
    >>> Deskew().fit_transform(np.eye(3).reshape(1, 9)).reshape(3, 3)
    array([[0., 1., 0.],
           [0., 1., 0.],
           [0., 1., 0.]])
    """

    __module__ = "widemargin.images"

    def transform(self, X: Matrix) -> Matrix:
        """The straightened images, one a row: float64 for float64 input, and otherwise float32."""
        X, shape = self._checked(X, reset=False)
        straight = np.empty(X.shape, pixel_type(X))
        for rows, images in image_blocks(X, shape, self._negates):
            centres, slants = _centres_and_slants(images)
            shears = np.tile(np.eye(2), (len(images), 1, 1))
            shears[:, 1, 0] = slants
            warp(images, shears, centres, straight[rows])
        return np.negative(straight, out=straight) if self._negates else straight


def _centres_and_slants(images: Any) -> tuple[Floats, Floats]:
    """Each image's centre of mass, from its middle, and its slant. A blank image has zeros."""
    ink = np.subtract(images, images.min(axis=(1, 2), keepdims=True), dtype=np.float64)
    down, right = (np.arange(n) - (n - 1) / 2 for n in images.shape[1:])
    # moments[i, p, q] = Σ ink × down^p × right^q. Without BLAS, whose idling threads would slow the warp.
    by_row = np.stack([np.einsum("irc->ir", ink), np.einsum("irc,c->ir", ink, right)], axis=1)
    moments = np.einsum("iqr,pr->ipq", by_row, down ** np.arange(3)[:, None])
    mass = moments[:, :1, :1]
    moments = moments / np.where(mass > 0, mass, 1)
    row, column = moments[:, 1, 0], moments[:, 0, 1]
    variance, covariance = moments[:, 2, 0] - row**2, moments[:, 1, 1] - row * column
    slants = covariance / np.where(variance > _LEAST_VERTICAL_VARIANCE, variance, np.inf)
    return np.column_stack([row, column]), np.clip(slants, -_STEEPEST_SLANT, _STEEPEST_SLANT)
