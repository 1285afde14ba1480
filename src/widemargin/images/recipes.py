"""The models of ``widemargin mnist``, for pixels between 0 and 1.

``benchmarks/recipe_search.py`` chose the settings of ``best`` on MNIST's training images alone.
"""

from typing import Any

from sklearn.pipeline import make_pipeline

import widemargin
from widemargin.images import Deskew, GradientHistograms, VirtualSupportVectors
from widemargin.images.rows import Shape
from widemargin.images.whitening import HalfWhitening


def recipe(name: str, shape: Shape, *, verbose: bool = False) -> Any:
    """The unfitted pipeline of ``"raw"``, ``"deskew"`` or ``"best"``."""
    if name == "best":
        histograms = GradientHistograms(shape, directions=8, grid=5, spread=0.5, order=2)
        learner = make_pipeline(histograms, HalfWhitening(300), widemargin.SVC(C=3, gamma=1, verbose=verbose))
        virtual = VirtualSupportVectors(learner, shape=shape, shift=0, angle=10, stretch=0.15)
        return make_pipeline(Deskew(shape), virtual)
    steps = {"raw": [], "deskew": [Deskew(shape)]}[name]
    return make_pipeline(*steps, widemargin.SVC(C=10, gamma=0.02, verbose=verbose))
