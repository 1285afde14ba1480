"""The estimators inside a model, which may be one estimator or a nest of pipelines and wrappers."""

from typing import Any


def steps_of(model: Any) -> list[Any]:
    """The estimators that rows pass through, in order. The last is the one that predicts."""
    if not hasattr(model, "steps"):
        return [model]
    return [part for _, step in model.steps if step not in (None, "passthrough") for part in steps_of(step)]


def fitted_steps_of(model: Any) -> list[Any]:
    """The same, with a search or `VirtualSupportVectors` replaced by the steps that it fitted."""
    steps = []
    for step in steps_of(model):
        inner = getattr(step, "estimator_" if hasattr(step, "n_virtual_") else "best_estimator_", None)
        steps += [step] if inner is None else fitted_steps_of(inner)
    return steps
