"""The look that all the pictures share."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array

from widemargin.io.phrases import printable

INK = "#222222"
# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
_PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9")
# A longer name is cut short, since it would squeeze the picture.
_LONGEST_TEXT = 40
# A legend with more classes would be taller than the picture, so it is left out.
MOST_CLASSES_IN_LEGEND = 12


def axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def colours(count: int) -> Any:
    """One row of RGBA a class."""
    if count <= len(_PALETTE):
        return to_rgba_array(_PALETTE[:count])
    if count <= 10:
        return colormaps["tab10"](np.arange(count))
    return colormaps["turbo"](np.linspace(0, 1, count))


def literal(text: object) -> str:
    """A user's text, which Matplotlib would typeset as mathematics between dollar signs."""
    shown = printable(str(text))
    return (shown if len(shown) <= _LONGEST_TEXT else shown[: _LONGEST_TEXT - 1] + "…").replace("$", r"\$")
