"""What an SVM needs to know about small grey images: straightening, gradient features, and virtual copies.

Each class takes one image a row, flattened row by row. Images are square unless ``shape`` is given.
"""

from widemargin.images.deskew import Deskew
from widemargin.images.histograms import GradientHistograms
from widemargin.images.virtual import VirtualSupportVectors

__all__ = ["Deskew", "GradientHistograms", "VirtualSupportVectors"]
