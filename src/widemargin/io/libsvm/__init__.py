"""LIBSVM's files, and the work of its programs. Only the classes that `widemargin.load` gives are public."""

from importlib import import_module
from typing import Any

__all__ = ["SVC", "SVR", "NuSVC", "NuSVR", "OneClassSVM"]


def __getattr__(name: str) -> Any:
    """The classes load on first use, so that ``svm-train`` does not wait for scikit-learn."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.estimators"), name)
