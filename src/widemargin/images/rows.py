"""Flat rows as images: their shape, their passage in blocks, and what the transformers share."""

import math
from collections.abc import Iterator
from dataclasses import field
from numbers import Integral
from typing import Annotated, Any, Self, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import validate_data

from widemargin._arrays import Matrix
from widemargin._parameters import Parameters, check_parameters
from widemargin.estimators.inputs import keeps_model_on_failure

Shape: TypeAlias = tuple[int, int]

# Images are converted in blocks that are large enough to keep every thread busy, and take at most 16 MB.
_PIXELS_PER_BLOCK = 1 << 21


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
    height, width = (
        n_pixels // width if height == -1 else height,
        n_pixels // height if width == -1 else width,
    )
    if height < 1 or height * width != n_pixels:
        raise ValueError(f"shape={shape!r} does not fit rows of {n_pixels} pixels.")
    return height, width


def pixel_type(X: Matrix) -> type[np.floating[Any]]:
    """float64 stays, and everything else is worked on as float32."""
    return np.float64 if X.dtype.type is np.float64 else np.float32


def image_blocks(X: Matrix, shape: Shape) -> Iterator[tuple[slice, Any]]:
    """The rows of ``X``, a few at a time, as C-ordered stacks of images of its `pixel_type`."""
    step = 1 + _PIXELS_PER_BLOCK // X.shape[1]
    for start in range(0, X.shape[0], step):
        rows = slice(start, start + step)
        block = X[rows] if isinstance(X, np.ndarray) else X[rows].toarray()
        yield rows, np.require(block, pixel_type(X), ["C", "A"]).reshape(-1, *shape)


class ImageTransformer(TransformerMixin, Parameters, BaseEstimator):
    """Treats each image by itself, so that there is nothing to learn and ``fit`` is optional."""

    shape: Annotated[Shape | None, object] = field(default=None, kw_only=False)

    @keeps_model_on_failure
    def fit(self, X: Matrix, y: Any = None) -> Self:
        """Check the arguments, and record the number of pixels. Nothing is learnt."""
        self._checked(X, reset=True)
        return self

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
