"""Affine resampling about the centre of the image."""

from typing import Any

import numpy as np

from widemargin import native
from widemargin._arrays import Floats
from widemargin.native.resources import thread_count


def warp(images: Any, linear: Floats, offset: Floats, out: Any) -> None:
    """Fill ``out`` so that its pixel at ``p`` is the image's at ``linear @ p + offset``, interpolated.

    Positions are (down, right) from the centre. There is one map for all images, or one for each.
    """
    centre = (np.array(images.shape[1:]) - 1) / 2
    maps = np.empty((len(images), 2, 3))
    maps[:, :, :2] = linear
    maps[:, :, 2] = offset + centre - linear @ centre
    native.core().warp(images, maps.reshape(-1, 6), out, thread_count())
