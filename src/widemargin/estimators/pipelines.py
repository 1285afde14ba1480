"""The estimators inside a model, which may be one estimator or a nest of pipelines and wrappers."""

from typing import Any


def steps_of(model: Any) -> list[Any]:
    """The estimators that rows pass through, in order. The last is the one that predicts."""
    model = getattr(model, "pipeline_", model)  # an automatic learner is the pipeline that it chose
    if not hasattr(model, "steps"):
        return [model]
    return [part for _, step in model.steps if step not in (None, "passthrough") for part in steps_of(step)]


def fitted_steps_of(model: Any) -> list[Any]:
    """The same, with a search, a threshold or `VirtualSupportVectors` replaced by its fitted steps."""
    steps = []
    for step in steps_of(model):
        inner = fitted_by(step)
        steps += [step] if inner is None else fitted_steps_of(inner)
    return steps


def threshold_of(model: Any) -> Any:
    """The classifier with a fixed or tuned threshold that makes the model's predictions, or None."""
    last = steps_of(model)[-1]
    if _is_threshold(last):
        return last
    return None if (inner := fitted_by(last)) is None else threshold_of(inner)


def automatic_of(model: Any) -> Any:
    """The fitted automatic learner that makes the model's predictions, or None."""
    if hasattr(model, "pipeline_"):
        return model
    inner = model[-1] if hasattr(model, "steps") else fitted_by(model)
    return None if inner is None else automatic_of(inner)


def _is_threshold(step: Any) -> bool:
    return type(step).__name__ in ("FixedThresholdClassifier", "TunedThresholdClassifierCV")


def fitted_by(step: Any) -> Any:
    """The model inside a fitted search, threshold or `VirtualSupportVectors`. None for any other step."""
    wraps = hasattr(step, "n_virtual_") or _is_threshold(step)
    return getattr(step, "estimator_" if wraps else "best_estimator_", None)
