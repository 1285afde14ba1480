"""Flat rows as images: their shape, their passage in blocks, resampling, and what the transformers share."""

import math
from collections.abc import Iterator
from dataclasses import field
from numbers import Integral
from typing import Annotated, Any, Self, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import validate_data

from widemargin import native
from widemargin._arrays import Floats, Matrix, pieces
from widemargin._parameters import Parameters, check_parameters
from widemargin.estimators.inputs import keeps_model_on_failure
from widemargin.native.resources import thread_count

Shape: TypeAlias = tuple[int, int]

# Images are converted in blocks that are large enough to keep every thread busy, and take at most 16 MB.
_PIXELS_PER_BLOCK = 1 << 21
# About this many images, evenly spaced, show what colour the paper is.
_IMAGES_FOR_PAPER = 500


def image_shape(shape: Any, n_pixels: int) -> Shape:
    """The height and the width that the argument ``shape`` gives to rows of that length."""
    if shape is None:
        side = math.isqrt(n_pixels)
        if side * side != n_pixels:
            raise ValueError(
                f"Rows of n_features = {n_pixels} pixels are not square images. Give shape=(height, width)."
            )
        return side, side
    if np.shape(shape) != (2,) or not all(isinstance(n, Integral) and (n == -1 or int(n) > 0) for n in shape):
        raise ValueError(f"shape must be (height, width) in pixels, of which one may be -1, not {shape!r}.")
    height, width = map(int, shape)
    if height == -1:
        height = n_pixels // width
    elif width == -1:
        width = n_pixels // height
    if height < 1 or height * width != n_pixels:
        raise ValueError(f"shape={shape!r} does not fit rows of {n_pixels} pixels.")
    return height, width


def pixel_type(X: Matrix) -> type[np.floating[Any]]:
    """float64 stays, and everything else is worked on as float32."""
    return np.float64 if X.dtype.type is np.float64 else np.float32


def image_blocks(X: Matrix, shape: Shape, negated: bool = False) -> Iterator[tuple[slice, Any]]:
    """The rows of ``X``, a few at a time, as C-ordered stacks of images of its `pixel_type`.

    The native core takes an image's lowest value for its background, so light paper comes ``negated``.
    """
    for rows in pieces(X.shape[0], 1 + _PIXELS_PER_BLOCK // X.shape[1]):
        block = X[rows] if isinstance(X, np.ndarray) else X[rows].toarray()
        images = np.require(block, pixel_type(X), ["C", "A"]).reshape(-1, *shape)
        yield rows, -images if negated else images


def has_light_paper(X: Matrix, shape: Shape) -> bool:
    """Whether the images' edges lie in the lightest third of their range, on average."""
    _, images = next(image_blocks(X[:: 1 + X.shape[0] // _IMAGES_FOR_PAPER], shape))
    edges = np.hstack([images[:, 0], images[:, -1], images[:, :, 0], images[:, :, -1]]).mean()
    darkest, lightest = images.min(axis=(1, 2)).mean(), images.max(axis=(1, 2)).mean()
    return bool(edges - darkest > 2 * (lightest - edges) and lightest > darkest)


def warp(images: Any, linear: Floats, offset: Floats, out: Any) -> None:
    """Fill ``out`` so that its pixel at ``p`` is the image's at ``linear @ p + offset``, interpolated.

    Positions are (down, right) from the centre. There is one map for all images, or one for each.
    """
    centre = (np.array(images.shape[1:]) - 1) / 2
    maps = np.empty((len(images), 2, 3))
    maps[:, :, :2] = linear
    maps[:, :, 2] = offset + centre - linear @ centre
    native.core().warp(images, maps.reshape(-1, 6), out, thread_count())


class ImageTransformer(TransformerMixin, Parameters, BaseEstimator):
    """Treats each image by itself. Without a ``fit``, the background is taken to be dark."""

    shape: Annotated[Shape | None, object] = field(default=None, kw_only=False)

    @keeps_model_on_failure
    def fit(self, X: Matrix, y: Any = None) -> Self:
        """Learn ``light_paper_``: whether the images are dark ink on a light background."""
        self.light_paper_ = has_light_paper(*self._checked(X, reset=True))
        return self

    @property
    def _negates(self) -> bool:
        return bool(vars(self).get("light_paper_", False))

    def _checked(self, X: Matrix, *, reset: bool) -> tuple[Matrix, Shape]:
        check_parameters(self)
        X = validate_data(self, X, accept_sparse="csr", reset=reset)
        return X, image_shape(self.shape, X.shape[1])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
