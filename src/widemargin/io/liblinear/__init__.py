"""LIBLINEAR's files, and the work of its programs. Only the classes that `load` gives are public."""

from importlib import import_module
from typing import Any

__all__ = ["LinearSVC", "LinearSVR", "LogisticClassifier"]


def __getattr__(name: str) -> Any:
    """The classes load on first use, so that ``liblinear-train`` does not wait for scikit-learn."""
    if name in __all__:
        return getattr(import_module(f"{__name__}.estimators"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
