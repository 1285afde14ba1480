"""Fast support vector machines with a certificate of optimality."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from widemargin.estimators.latent import LatentSVC as LatentSVC
    from widemargin.estimators.least_squares import LeastSquaresClassifier as LeastSquaresClassifier
    from widemargin.estimators.linear_svc import LinearSVC as LinearSVC
    from widemargin.estimators.linear_svr import LinearSVR as LinearSVR
    from widemargin.estimators.logistic import LogisticClassifier as LogisticClassifier
    from widemargin.estimators.one_class import OneClassSVM as OneClassSVM
    from widemargin.estimators.perceptron import Perceptron as Perceptron
    from widemargin.estimators.perceptron import mistake_bound as mistake_bound
    from widemargin.estimators.sgd import SGDSVC as SGDSVC
    from widemargin.estimators.svc import SVC as SVC
    from widemargin.estimators.svc import NuSVC as NuSVC
    from widemargin.estimators.svc_cv import SVCCV as SVCCV
    from widemargin.estimators.svr import SVR as SVR
    from widemargin.estimators.svr import NuSVR as NuSVR
    from widemargin.io.model_file import load as load
    from widemargin.io.model_file import save as save
    from widemargin.problems.certificate import Certificate as Certificate
    from widemargin.problems.certificate import NotSeparableError as NotSeparableError

__version__ = "0.1.0"

# Names load on first use, so that the command line starts without scikit-learn.
_HOMES = {
    "SVC": "estimators.svc",
    "NuSVC": "estimators.svc",
    "SVCCV": "estimators.svc_cv",
    "SVR": "estimators.svr",
    "NuSVR": "estimators.svr",
    "OneClassSVM": "estimators.one_class",
    "LinearSVC": "estimators.linear_svc",
    "LinearSVR": "estimators.linear_svr",
    "Perceptron": "estimators.perceptron",
    "mistake_bound": "estimators.perceptron",
    "SGDSVC": "estimators.sgd",
    "LogisticClassifier": "estimators.logistic",
    "LeastSquaresClassifier": "estimators.least_squares",
    "LatentSVC": "estimators.latent",
    "Certificate": "problems.certificate",
    "NotSeparableError": "problems.certificate",
    "save": "io.model_file",
    "load": "io.model_file",
}
_MODULES = ("images", "io", "kernels", "plots")

__all__ = list(_HOMES)

# threadpoolctl limits only the libraries that it knows when a limit is entered.
import_module(f"{__name__}.native.thread_limit")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted([*_HOMES, *_MODULES, "__version__"])
