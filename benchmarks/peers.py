"""The contenders, and which of them are installed."""

from importlib import import_module, metadata
from typing import Any

from benchmarks.settings import OURS

# Each peer's name on PyPI.
PEERS = {
    "scikit-learn": "scikit-learn",
    "intelex": "scikit-learn-intelex",
    "libsvm": "libsvm-official",
    "liblinear": "liblinear-official",
    "catboost": "catboost",
    "lightgbm": "lightgbm",
}
# The module with each contender's kernel estimators, under scikit-learn's names.
_MODULES = {
    OURS: "widemargin",
    "scikit-learn": "sklearn.svm",
    "intelex": "sklearnex.svm",
    "libsvm": "benchmarks.libsvm_estimator",
}


def installed() -> dict[str, str]:
    """The version of each peer that is installed."""
    versions = {}
    for peer, distribution in PEERS.items():
        try:
            versions[peer] = metadata.version(distribution)
        except metadata.PackageNotFoundError:
            continue
    return versions


def estimator(contender: str, kind: str, **parameters: Any) -> Any:
    """A contender's ``"SVC"`` or ``"SVR"``."""
    return getattr(import_module(_MODULES[contender]), kind)(**parameters)
