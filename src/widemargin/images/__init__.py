"""What an SVM needs to know about small grey images: straightening, gradient features, and virtual copies.

Each class takes one image a row, flattened row by row. Images are square unless ``shape`` is given.

The rows may be an array, a sparse matrix or a data frame. float64 stays float64, and every other type becomes
float32.

An image's background continues beyond its edges. The background is the darkest value, or the lightest if
``fit`` finds that the images have light edges, as scans of paper do. ``light_paper_`` records which it is.
"""

from widemargin.images.deskew import Deskew
from widemargin.images.histograms import GradientHistograms
from widemargin.images.virtual import VirtualSupportVectors

__all__ = ["Deskew", "GradientHistograms", "VirtualSupportVectors"]
