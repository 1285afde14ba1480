"""Pooled histograms of gradient direction.

Each pixel's gradient is shared, by its length, between the two nearest of a few directions. Each direction is
then pooled under a Gaussian window at every cell of a grid. The features are the square roots of the bins'
shares of the total, so a row has unit length and the distance between rows is Hellinger's.

The second order does this twice, as a scattering transform does. Each direction, pooled at half the size,
is an image in its own right, whose gradients show where edges of that direction begin, end and bend away.
"""

from contextlib import suppress
from itertools import product
from numbers import Integral
from typing import Annotated, Any

import numpy as np
from sklearn.base import OneToOneFeatureMixin
from sklearn.exceptions import NotFittedError

from widemargin import native
from widemargin._arrays import Floats, Matrix
from widemargin._parameters import Count, Positive, interval
from widemargin.images.rows import ImageTransformer, image_blocks, pixel_type
from widemargin.native.resources import require_memory, thread_count

# The width of the window that pools the second-order maps, measured in their cells.
_SECOND_ORDER_SPREAD = 0.5


class GradientHistograms(ImageTransformer):
    """Describe each image by which way its edges face, and roughly where.

    There are ``grid * grid * directions`` features, and ``directions`` times as many at the second order.
    They do not change with brightness or contrast.

    Parameters
    ----------
    shape : (height, width), optional
        By default the images are square. One of the two may be -1.
    directions : int, default=12
        Bins around the full circle. The first points right, and the next turns from it towards down.
    grid : int, default=7
        Cells along each side.
    spread : float, default=0.5
        The standard deviation of the pooling window, in cells. More tolerates larger displacements.
    order : {1, 2}, default=1
        2 makes a map of the edges that face each way, and takes the histograms of each map.

    Notes
    -----
    The directions of the gradient are pooled on the grid. Each feature is the square root of a pooled value,
    and each row is scaled to unit length.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> features = GradientHistograms(directions=8, grid=4).fit_transform(load_digits().data)
    >>> features.shape
    (1797, 128)
    """

    __module__ = "widemargin.images"
    directions: Annotated[int, interval(Integral, 2, None, closed="left")] = 12
    grid: Count = 7
    spread: Positive = 0.5
    order: Annotated[int, interval(Integral, 1, 2, closed="both")] = 1

    def transform(self, X: Matrix) -> Matrix:
        """The features, one image a row: float64 for float64 input, and otherwise float32."""
        X, shape = self._checked(X, reset=False)
        bins = int(self.directions) ** int(self.order) * int(self.grid) ** 2
        size = X.shape[0] * bins * np.dtype(pixel_type(X)).itemsize
        require_memory(size, f"An array of {bins:,} features an image", "Lower grid or directions.")
        features = np.empty((X.shape[0], bins), pixel_type(X))
        describe = self._first_order if self.order == 1 else self._second_order
        for rows, images in image_blocks(X, shape, self._negates):
            describe(images, features[rows])
        return features

    def _first_order(self, images: Any, out: Any) -> None:
        down, across = (_windows(length, self.grid, self.spread) for length in images.shape[1:])
        native.core().gradient_histograms(images, down, across, int(self.directions), out, thread_count())

    def _second_order(self, images: Any, out: Any) -> None:
        count, directions = len(images), int(self.directions)
        height, width = cells = [(length + 1) // 2 for length in images.shape[1:]]
        down, across = (
            _windows(*side, _SECOND_ORDER_SPREAD) for side in zip(images.shape[1:], cells, strict=True)
        )
        maps = np.empty((count, height, directions, width), images.dtype)
        native.core().gradient_histograms(images, down, across, directions, maps, thread_count())
        maps = np.ascontiguousarray(maps.swapaxes(1, 2))
        self._first_order(maps.reshape(-1, height, width), out)
        # Each map's histograms were scaled to unit length, so weight them by the map's share of the total.
        by_map = out.reshape(count, directions, -1)
        shares = maps.sum(axis=(2, 3)) * by_map.any(axis=2)
        totals = shares.sum(axis=1, keepdims=True)
        by_map *= np.sqrt(shares / np.where(totals > 0, totals, 1))[:, :, None]

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """Names such as ``row0_direction3_column6``, after ``map2_`` or the like at the second order."""
        with suppress(NotFittedError):
            OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # checks them, once fitted
        maps = [""] if self.order == 1 else [f"map{direction}_" for direction in range(self.directions)]
        places = product(maps, range(self.grid), range(self.directions), range(self.grid))
        return np.array(["{}row{}_direction{}_column{}".format(*place) for place in places], dtype=object)


def _windows(length: int, cells: int, spread: float) -> Floats:
    """The weight of each pixel of a side in each of its cells."""
    in_cells = (np.arange(length) + 0.5) * cells / length
    distances = in_cells[:, None] - (np.arange(cells) + 0.5)
    return np.asarray(np.exp(-0.5 * (distances / spread) ** 2))
