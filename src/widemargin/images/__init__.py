"""What an SVM needs to know about small grey images: straightening, gradient features, and virtual copies.

Each class takes one image a row, flattened row by row. Images are square unless ``shape`` is given.

The rows may be an array, a sparse matrix or a data frame. float64 stays float64, and every other type becomes
float32.

An image's background continues beyond its edges. The background is the darkest value, or the lightest if
``fit`` finds that the images have light edges, as scans of paper do. ``light_paper_`` records which it is.

**The best recipe of ``widemargin mnist``** has four steps:

- `Deskew` straightens the digits.
- `GradientHistograms` has ``order=2``, ``directions=8`` and ``grid=5``.
- A half whitening keeps 300 principal components, divides each by the square root of its standard deviation,
  and scales each row to unit length.
- `SVC` has ``C=3`` and ``gamma=1``. With the two steps before it, it is inside `VirtualSupportVectors`, which
  has ``shift=0``, ``angle=10`` and ``stretch=0.15``.

The settings were chosen by 5-fold cross-validation on the 12,000 hardest training images.
``python -m benchmarks.recipe_search FOLDER`` repeats that search, but not the rougher trials that chose the
second-order settings. An earlier choice, with first-order histograms, had a test error of 0.47%.
"""

from widemargin.images.deskew import Deskew
from widemargin.images.histograms import GradientHistograms
from widemargin.images.virtual import VirtualSupportVectors

__all__ = ["Deskew", "GradientHistograms", "VirtualSupportVectors"]
