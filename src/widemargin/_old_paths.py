"""Lets pickles from release 0.1.0 load. They name each class by the module that then defined it."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_ESTIMATORS = "latent least_squares linear_svc linear_svr logistic one_class perceptron sgd svc svc_cv svr"
# Each old module, with the public one that has its names now.
_MOVED = {f"widemargin.estimators.{name}": "widemargin" for name in _ESTIMATORS.split()}


class _OldPaths:
    def find_spec(self, name: str, *search: Any) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        public = import_module(_MOVED[module.__name__])
        vars(module).update({name: getattr(public, name) for name in public.__all__})


sys.meta_path.append(_OldPaths())
