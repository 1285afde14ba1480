"""Patches scikit-learn when it is imported. ``widemargin run`` puts this folder on ``PYTHONPATH``.

Python imports a module of this name as it starts, so the patch reaches a script's worker processes too.
Nothing is loaded early, so a script can still set ``OMP_NUM_THREADS`` and the like before its imports.
"""

from __future__ import annotations  # another environment's Python may be older

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any

# What to call once a module has been imported. skl2onnx takes whatever sklearn.svm has for scikit-learn's.
_AFTER = {
    "sklearn.svm": lambda: import_module("widemargin.patching").patch_module("sklearn.svm"),
    "sklearn.model_selection": lambda: import_module("widemargin.patching").patch_module(
        "sklearn.model_selection"
    ),
    "skl2onnx": lambda: import_module("widemargin").io.register_skl2onnx(),
}


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _AFTER[self.name]()


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        # The script may start a Python of another environment, which inherits PYTHONPATH.
        if name not in _AFTER or not find_spec("widemargin"):
            return None
        specs = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _Finder())
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    # This module hides any of the same name that the environment has.
    if (hidden := PathFinder.find_spec(__name__)) and hidden.loader:
        sys.modules[__name__] = module_from_spec(hidden)
        hidden.loader.exec_module(sys.modules[__name__])
