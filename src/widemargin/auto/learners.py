"""The registry's learners by their short names, and how a user's settings become their arguments."""

import inspect
import re
import warnings
from collections.abc import Collection, Mapping
from typing import Any

from widemargin.registry import ESTIMATORS, Entry, Task, entry_of


def learners() -> dict[str, Entry]:
    """Those that ``--learner`` offers."""
    return {entry.command: entry for entry in ESTIMATORS if entry.command}


def find_learner(name: str) -> Entry:
    """A learner by its short name or by its class's name, in any case and with any hyphens."""
    wanted = re.sub("[-_ ]", "", name.lower())
    for command, entry in learners().items():
        if wanted in (command.replace("-", ""), entry.name.lower()):
            return entry
    raise ValueError(f'There is no learner "{name}". Choose from {", ".join(learners())}.')


def unasked_learner(task: Task, automatic: bool) -> Entry:
    return find_learner("auto-" * automatic + ("svr" if task == "regression" else "svc"))


def arguments_of(learner: Entry) -> Collection[str]:
    return inspect.signature(learner.load()).parameters.keys()


def kernel_of(estimator: Any) -> str:
    """A learner without the argument is linear, unless it chooses its own."""
    if (entry := entry_of(estimator)) and entry.automatic:
        return "automatic"
    return str(estimator.get_params().get("kernel", "linear"))


def has_probabilities(estimator: Any) -> bool:
    """By scikit-learn's convention, which also serves its wrappers, and a learner that is not yet fitted."""
    return hasattr(estimator, "predict_proba")


def build_learner(learner: Entry, settings: Mapping[str, Any], seed: int) -> Any:
    """The estimator, with the arguments that the user set."""
    from widemargin._parameters import check_parameters
    from widemargin.kernels.registry import KERNELS, settings_of

    kind, accepted = learner.load(), arguments_of(learner)
    # A setting is accepted if it asks for what the learner does anyway, such as --kernel linear.
    built_in = {"probability": has_probabilities(kind())} | (
        {} if learner.automatic else {"kernel": "linear"}
    )
    for name, value in settings.items():
        if name not in accepted and (name, value) not in built_in.items():
            raise ValueError(
                f"The learner {learner.command} has no setting {name}. It has {', '.join(accepted)}."
            )
    arguments = {"random_state": seed, **settings}
    estimator = kind(**{name: value for name, value in arguments.items() if name in accepted})
    if (kernel := kernel_of(estimator)) not in KERNELS and not learner.automatic:
        raise ValueError(f"The kernel must be one of {', '.join(KERNELS)}.")
    for name in sorted(settings.keys() & set().union(*map(settings_of, KERNELS))):
        if name not in settings_of(kernel):
            warnings.warn(f"--{name} has no effect with the {kernel} kernel.", stacklevel=1)
    check_parameters(estimator)
    return estimator
