"""Every estimator of the package, once.

The package's names, model files, ONNX's converters and the command line all read this table. It names classes
without importing them, so that the command line starts without scikit-learn.
"""

from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal

Task = Literal["classification", "regression", "novelty"]


@dataclass(frozen=True)
class Entry:
    """An estimator.

    Attributes
    ----------
    name, module
        The class, and where it is defined.
    command
        Its name in ``--learner``. None if the command line does not offer it.
    searches
        The name of the estimator whose settings this one chooses, if it is a search.
    approximates
        The names of the exact estimators that this one can stand in for on large data.
    automatic
        Whether it chooses its own features and learner, which it keeps as ``pipeline_``.
    takes_bags
        Whether an example is a set of rows, which no table, picture or export can hold.
    predicts_quantile
        Whether it aims at a quantile of the target, so that the usual scores do not suit it.
    """

    name: str
    module: str
    task: Task
    command: str | None = None
    approximates: tuple[str, ...] = ()
    searches: str | None = None
    automatic: bool = False
    takes_bags: bool = False
    predicts_quantile: bool = False

    @property
    def compared(self) -> bool:
        """Whether ``widemargin compare`` takes it unasked. On small data an approximation only repeats."""
        return not (self.approximates or self.predicts_quantile)

    def load(self) -> Any:
        """The class."""
        return getattr(import_module(self.module), self.name)


_KERNEL, _LINEAR, _SEARCH = (f"widemargin.estimators.{folder}" for folder in ("kernel", "linear", "search"))
_AUTO = "widemargin.auto.machines.estimators"

ESTIMATORS = [
    Entry("SVC", f"{_KERNEL}.svc", "classification", "svc"),
    Entry("NuSVC", f"{_KERNEL}.svc", "classification", "nu-svc"),
    Entry("LowRankSVC", f"{_KERNEL}.low_rank", "classification", "low-rank-svc", ("SVC", "NuSVC")),
    Entry("LinearSVC", f"{_LINEAR}.svc", "classification", "linear-svc"),
    Entry("LogisticClassifier", f"{_LINEAR}.smooth", "classification", "logistic"),
    Entry(
        "LowRankLogistic",
        f"{_KERNEL}.low_rank",
        "classification",
        "low-rank-logistic",
        ("LogisticClassifier",),
    ),
    Entry("LeastSquaresClassifier", f"{_LINEAR}.smooth", "classification", "least-squares"),
    Entry("SGDSVC", f"{_LINEAR}.sgd", "classification", "sgd"),
    Entry("Perceptron", f"{_LINEAR}.perceptron", "classification", "perceptron"),
    Entry("LatentSVC", f"{_LINEAR}.latent", "classification", takes_bags=True),
    Entry("SVR", f"{_KERNEL}.svr", "regression", "svr"),
    Entry("NuSVR", f"{_KERNEL}.svr", "regression", "nu-svr"),
    Entry("QuantileSVR", f"{_KERNEL}.svr", "regression", "quantile-svr", predicts_quantile=True),
    Entry("LowRankSVR", f"{_KERNEL}.low_rank", "regression", "low-rank-svr", ("SVR", "NuSVR")),
    Entry("LinearSVR", f"{_LINEAR}.svr", "regression", "linear-svr"),
    Entry("LeastSquaresRegressor", f"{_LINEAR}.smooth", "regression", "ridge"),
    Entry("OneClassSVM", f"{_KERNEL}.one_class", "novelty", "one-class"),
    Entry("AutoSVC", _AUTO, "classification", "auto-svc", automatic=True),
    Entry("AutoSVR", _AUTO, "regression", "auto-svr", automatic=True),
    Entry("SVCCV", f"{_SEARCH}.learners", "classification", searches="SVC"),
    Entry("SVRCV", f"{_SEARCH}.learners", "regression", searches="SVR"),
    Entry("LinearSVCCV", f"{_SEARCH}.learners", "classification", searches="LinearSVC"),
]


def entry_of(estimator: Any) -> Entry | None:
    """The entry of the estimator's class, or of the nearest class that it descends from."""
    by_name = {entry.name: entry for entry in ESTIMATORS}
    entries = ((kind, by_name.get(kind.__name__)) for kind in type(estimator).__mro__)
    return next((entry for kind, entry in entries if entry and entry.load() is kind), None)
