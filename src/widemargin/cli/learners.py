"""The learners that the command line offers, and how flags become their arguments."""

import ast
import inspect
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import widemargin


@dataclass(frozen=True)
class Learner:
    name: str
    class_name: str
    task: Literal["classification", "regression", "novelty"]
    #: Whether ``compare`` takes it unasked. On small data a low-rank learner only repeats the exact one.
    compared: bool = True

    def takes(self, names: Iterable[str]) -> bool:
        """Whether its class has all these arguments."""
        return inspect.signature(getattr(widemargin, self.class_name)).parameters.keys() >= set(names)

    def build(self, settings: dict[str, Any], seed: int) -> Any:
        """The estimator, with the arguments that the user set."""
        from widemargin._parameters import check_parameters

        kind = getattr(widemargin, self.class_name)
        accepted = inspect.signature(kind).parameters
        # A flag is accepted if it asks for what the learner does anyway, such as --kernel linear.
        built_in = {"kernel": "linear", "probability": hasattr(kind(), "predict_proba")}
        settings = {
            name: value
            for name, value in settings.items()
            if name in accepted or (name, value) not in built_in.items()
        }
        for name in settings:
            if name not in accepted:
                raise ValueError(
                    f"The learner {self.name} has no setting {name}. It has {', '.join(accepted)}."
                )
        estimator = kind(**({"random_state": seed} if "random_state" in accepted else {}) | settings)
        if "kernel" in accepted:
            if str(estimator.kernel) not in KERNEL_SETTINGS:
                raise ValueError(f"The kernel must be one of {', '.join(KERNEL_SETTINGS)}.")
            for name in sorted(settings.keys() & KERNEL_SETTINGS["poly"] - KERNEL_SETTINGS[estimator.kernel]):
                warnings.warn(f"--{name} has no effect with the {estimator.kernel} kernel.", stacklevel=1)
        check_parameters(estimator)
        return estimator


LEARNERS = (
    Learner("svc", "SVC", "classification"),
    Learner("nu-svc", "NuSVC", "classification"),
    Learner("low-rank-svc", "LowRankSVC", "classification", compared=False),
    Learner("linear-svc", "LinearSVC", "classification"),
    Learner("logistic", "LogisticClassifier", "classification"),
    Learner("least-squares", "LeastSquaresClassifier", "classification"),
    Learner("sgd", "SGDSVC", "classification"),
    Learner("perceptron", "Perceptron", "classification"),
    Learner("svr", "SVR", "regression"),
    Learner("nu-svr", "NuSVR", "regression"),
    Learner("low-rank-svr", "LowRankSVR", "regression", compared=False),
    Learner("linear-svr", "LinearSVR", "regression"),
    Learner("one-class", "OneClassSVM", "novelty"),
)
NAMES = ", ".join(learner.name for learner in LEARNERS)
KERNEL_SETTINGS = {
    "rbf": {"gamma"},
    "linear": set(),
    "poly": {"gamma", "degree", "coef0"},
    "sigmoid": {"gamma", "coef0"},
    "tanimoto": set(),
    "cosine": set(),
    "minmax": set(),
    "intersection": set(),
    "laplacian": {"gamma"},
    "chi2": {"gamma"},
}
# For these a zero means that a feature is absent, so features are never centred, and scaled only if asked.
COUNT_KERNELS = ("tanimoto", "cosine", "minmax", "intersection", "chi2")


def find_learner(name: str) -> Learner:
    """A learner by its name here or by its class's name, in any case and with any hyphens."""
    wanted = re.sub("[-_ ]", "", name.lower())
    for learner in LEARNERS:
        if wanted in (learner.name.replace("-", ""), learner.class_name.lower()):
            return learner
    raise ValueError(f'There is no learner "{name}". Choose from {NAMES}.')


def parse_value(text: str) -> Any:
    """A Python literal, ``inf``, ``true`` or ``false``, or else the text itself."""
    try:
        return ast.literal_eval(text.capitalize() if text in ("true", "false") else text)
    except (ValueError, SyntaxError, TypeError):
        return float(text) if text == "inf" else text


def parse_settings(assignments: list[str]) -> dict[str, Any]:
    """The arguments in ``--set NAME=VALUE``."""
    settings = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise ValueError(f'--set takes NAME=VALUE, not "{assignment}".')
        settings[name.strip().replace("-", "_")] = parse_value(value.strip())
    return settings
