"""Pictures of models. Each function takes ``ax=None`` and returns the axes that it drew on."""

from importlib.util import find_spec

if find_spec("matplotlib") is None:
    raise ImportError("Pictures need Matplotlib: pip install matplotlib", name="matplotlib")

from widemargin.plots.boundaries import boundary
from widemargin.plots.curves import convergence, losses, precision_recall, roc
from widemargin.plots.explanations import contributions, summary
from widemargin.plots.matrices import confusion, search_grid

__all__ = [
    "boundary",
    "confusion",
    "contributions",
    "convergence",
    "losses",
    "precision_recall",
    "roc",
    "search_grid",
    "summary",
]
