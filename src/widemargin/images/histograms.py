"""Pooled histograms of gradient direction.

Each pixel's gradient is shared, by its length, between the two nearest of a few directions. Each direction is
then pooled under a Gaussian window at every cell of a grid. The features are the square roots of the bins'
shares of the total, so a row has unit length and the distance between rows is Hellinger's.
"""

from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import _check_feature_names_in

from widemargin import native
from widemargin._arrays import Floats, Matrix
from widemargin.images.rows import ImageTransformer, Shape, image_blocks, pixel_type
from widemargin.native.resources import require_memory, thread_count


class GradientHistograms(ImageTransformer):
    """Describe each image by which way its edges face, and roughly where.

    There are ``grid * grid * directions`` features. They do not change with brightness or contrast.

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

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> features = GradientHistograms(directions=8, grid=4).fit_transform(load_digits().data)
    >>> features.shape
    (1797, 128)
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "shape": "no_validation",
        "directions": [Interval(Integral, 2, None, closed="left")],
        "grid": [Interval(Integral, 1, None, closed="left")],
        "spread": [Interval(Real, 0, None, closed="neither")],
    }

    def __init__(
        self, shape: Shape | None = None, *, directions: int = 12, grid: int = 7, spread: float = 0.5
    ) -> None:
        self.shape = shape
        self.directions = directions
        self.grid = grid
        self.spread = spread

    def transform(self, X: Matrix) -> Matrix:
        """The features, one image a row: float64 for float64 input, and otherwise float32."""
        X, shape = self._checked(X, reset=False)
        directions, bins = int(self.directions), int(self.directions) * int(self.grid) ** 2
        size = X.shape[0] * bins * np.dtype(pixel_type(X)).itemsize
        require_memory(size, f"An array of {bins:,} features an image", "Lower grid or directions.")
        down, across = (self._windows(length) for length in shape)
        features = np.empty((X.shape[0], bins), pixel_type(X))
        for rows, images in image_blocks(X, shape):
            native.core().gradient_histograms(
                images, down, across, directions, features[rows], thread_count()
            )
        return features

    def _windows(self, length: int) -> Floats:
        """The weight of each pixel of a side in each of its cells."""
        in_cells = (np.arange(length) + 0.5) * self.grid / length
        distances = in_cells[:, None] - (np.arange(self.grid) + 0.5)
        return np.asarray(np.exp(-0.5 * (distances / self.spread) ** 2))

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """Names such as ``row0_direction3_column6``, in the order of the features."""
        _check_feature_names_in(self, input_features, generate_names=False)
        bins = np.ndindex(self.grid, self.directions, self.grid)
        return np.array(["row{}_direction{}_column{}".format(*place) for place in bins], dtype=object)
