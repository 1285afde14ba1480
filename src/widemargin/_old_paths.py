"""Lets pickles from release 0.1.0 load. They name each class by the module that then defined it.

Later pickles name public paths, since each public class gives its own as ``__module__``.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_ESTIMATORS = "latent least_squares linear_svc linear_svr logistic one_class perceptron sgd svc svc_cv svr"
# Each public module, with the old ones whose classes it has now. An old one that still exists is found first.
_OLD_MODULES = {
    "widemargin": [*(f"estimators.{name}" for name in _ESTIMATORS.split()), "problems.certificate"],
    "widemargin.images": ["images.deskew", "images.histograms", "images.virtual"],
    "widemargin.io": ["io.dataset", "io.preprocessing"],
    "widemargin.io.libsvm": ["io.libsvm.estimators"],
    "widemargin.kernels": ["kernels.functions", "kernels.mercer", "kernels.polynomial_map"],
}
_MOVED = {f"widemargin.{old}": public for public, modules in _OLD_MODULES.items() for old in modules}


class _OldPaths:
    def find_spec(self, name: str, *search: Any) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        public = import_module(_MOVED[module.__name__])
        vars(module).update({name: getattr(public, name) for name in public.__all__})


sys.meta_path.append(_OldPaths())
