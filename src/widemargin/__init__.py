"""Fast support vector machines with a certificate of optimality."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from widemargin import _old_paths as _old_paths
from widemargin.registry import ESTIMATORS as _ESTIMATORS

if TYPE_CHECKING:
    from widemargin.auto.machines.estimators import AutoSVC as AutoSVC
    from widemargin.auto.machines.estimators import AutoSVR as AutoSVR
    from widemargin.auto.training import train as train
    from widemargin.estimators.compression import Compression as Compression
    from widemargin.estimators.compression import compress as compress
    from widemargin.estimators.kernel.low_rank import LowRankSVC as LowRankSVC
    from widemargin.estimators.kernel.low_rank import LowRankSVR as LowRankSVR
    from widemargin.estimators.kernel.one_class import OneClassSVM as OneClassSVM
    from widemargin.estimators.kernel.svc import SVC as SVC
    from widemargin.estimators.kernel.svc import NuSVC as NuSVC
    from widemargin.estimators.kernel.svr import SVR as SVR
    from widemargin.estimators.kernel.svr import NuSVR as NuSVR
    from widemargin.estimators.linear.l1_path import l1_min_c as l1_min_c
    from widemargin.estimators.linear.latent import LatentSVC as LatentSVC
    from widemargin.estimators.linear.perceptron import Perceptron as Perceptron
    from widemargin.estimators.linear.perceptron import mistake_bound as mistake_bound
    from widemargin.estimators.linear.sgd import SGDSVC as SGDSVC
    from widemargin.estimators.linear.smooth import LeastSquaresClassifier as LeastSquaresClassifier
    from widemargin.estimators.linear.smooth import LeastSquaresRegressor as LeastSquaresRegressor
    from widemargin.estimators.linear.smooth import LogisticClassifier as LogisticClassifier
    from widemargin.estimators.linear.svc import LinearSVC as LinearSVC
    from widemargin.estimators.linear.svr import LinearSVR as LinearSVR
    from widemargin.estimators.search.learners import SVCCV as SVCCV
    from widemargin.estimators.search.learners import SVRCV as SVRCV
    from widemargin.estimators.search.learners import LinearSVCCV as LinearSVCCV
    from widemargin.explanations.explanation import Explanation as Explanation
    from widemargin.explanations.explanation import explain as explain
    from widemargin.io.converted import from_sklearn as from_sklearn
    from widemargin.io.model_file.file import load as load
    from widemargin.io.model_file.file import save as save
    from widemargin.patching import patch_sklearn as patch_sklearn
    from widemargin.patching import unpatch_sklearn as unpatch_sklearn
    from widemargin.problems.certificate import Certificate as Certificate
    from widemargin.problems.certificate import NotSeparableError as NotSeparableError

__version__ = "0.2.0"

# Names load on first use, so that the command line starts without scikit-learn.
_HOMES = {
    "train": "auto.training",
    "l1_min_c": "estimators.linear.l1_path",
    "mistake_bound": "estimators.linear.perceptron",
    "compress": "estimators.compression",
    "Compression": "estimators.compression",
    "explain": "explanations.explanation",
    "Explanation": "explanations.explanation",
    "Certificate": "problems.certificate",
    "NotSeparableError": "problems.certificate",
    "save": "io.model_file.file",
    "load": "io.model_file.file",
    "from_sklearn": "io.converted",
    "patch_sklearn": "patching",
    "unpatch_sklearn": "patching",
}
_MODULES = ("images", "io", "kernels", "plots", "svm")

__all__ = [*(entry.name for entry in _ESTIMATORS), *_HOMES]

# threadpoolctl limits only the libraries that it knows when a limit is entered.
import_module(f"{__name__}.native.thread_limit")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    homes = {entry.name: entry.module for entry in _ESTIMATORS}
    homes |= {other: f"{__name__}.{module}" for other, module in _HOMES.items()}
    if name not in homes:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(homes[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted([*__all__, *_MODULES, "__version__"])
