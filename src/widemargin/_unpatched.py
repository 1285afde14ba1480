"""scikit-learn's own functions and classes, also while the patch has put this package's in their place."""

from importlib import import_module
from typing import Any

#: What the patch has taken out of each module.
originals: dict[str, dict[str, Any]] = {}


def unpatched(module: str, name: str) -> Any:
    members = vars(import_module(module))
    return originals.get(module, members)[name]
