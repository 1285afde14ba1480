"""What the exports share: finding the `Model` inside an estimator, and refusing what no format can hold."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.preprocessing import MaxAbsScaler, StandardScaler
from sklearn.utils.validation import check_is_fitted

from widemargin._arrays import Indices
from widemargin.estimators.learner import model_of
from widemargin.estimators.pipelines import fitted_steps_of, threshold_of
from widemargin.estimators.threshold import score_cut
from widemargin.io.preprocessing import Preprocessor
from widemargin.kernels import Kernel
from widemargin.models.expansion import KernelFunctions
from widemargin.models.model import Model
from widemargin.models.rules import Highest, Sign, Votes
from widemargin.registry import entry_of


def steps_to_export(estimator: Any) -> list[Any]:
    if not isinstance(estimator, BaseEstimator):
        raise ValueError(f"Only an estimator can be exported, and this is a {type(estimator).__name__}.")
    check_is_fitted(estimator)
    return fitted_steps_of(estimator)


def model_to_export(learner: Any) -> Model:
    refusal = f"{type(learner).__name__} cannot be exported"
    if (entry := entry_of(learner)) and entry.takes_bags:
        raise ValueError(f"{refusal}: its examples are sets of candidates, not rows.")
    if (model := model_of(learner)) is None:
        raise ValueError(f"{refusal}: it is not one of widemargin's learners.")
    if isinstance(model.functions, KernelFunctions) and not isinstance(model.functions.kernel, Kernel | str):
        function = getattr(model.functions.kernel, "__qualname__", repr(model.functions.kernel))
        raise ValueError(f"{refusal}: its kernel is the function {function}.")
    return model


def split_model(estimator: Any) -> tuple[list[Any], Any, Model]:
    """The transformers, the learner after them, and its model with any threshold moved into the intercept."""
    *steps, learner = steps_to_export(estimator)
    model = model_to_export(learner)
    if (wrapper := threshold_of(estimator)) is None:
        return steps, learner, model
    if model.calibration:
        message = "The threshold is moved into the intercept. The export has the model's labels, "
        warnings.warn(message + "but not its probabilities.", stacklevel=3)
    return steps, learner, replace(model, intercepts=model.intercepts - score_cut(wrapper), calibration=None)


def scaling_of(step: Any, library: str) -> tuple[Any, Any]:
    """What the step subtracts, and what it then divides by, or None for either. Any other step is refused."""
    if type(step) is StandardScaler:
        return step.mean_ if step.with_mean else None, step.scale_
    if type(step) is MaxAbsScaler:
        return None, step.scale_
    if not isinstance(step, Preprocessor):
        raise ValueError(
            f"A {library} model cannot hold the step {type(step).__name__}. "
            "Export the learner alone and prepare its input yourself, or export to ONNX."
        )
    if step.categories_ or step.vocabularies_:
        raise ValueError(f"The model has columns of categories or text, and {library} takes only numbers.")
    return step.center_, step.scale_


def first_index_of(steps: list[Any], learner: Any) -> int:
    """The index that the first column had in the model's training file. By default it is 1."""
    layouts = [step.layout or {} for step in steps if isinstance(step, Preprocessor)]
    first = layouts[-1].get("first_index") if layouts else getattr(learner, "first_index_", None)
    return 1 if first is None else int(first)


def listed_labels(model: Model, library: str) -> tuple[Indices, Indices]:
    """The labels as whole numbers, and the order of their positions that settles ties in a file.

    Both libraries give a score of zero to the second of two classes, and a tie among more to the first.
    """
    if model.multilabel:
        raise ValueError(f"{library} gives a row one label, and this model gives it many. Export to ONNX.")
    for label in model.classes.tolist():
        if not isinstance(label, int | float) or label % 1 or not -(2**31) <= label < 2**31:
            raise ValueError(
                f"{library}'s labels are whole numbers of 32 bits, and this model has the class {label!r}. "
                "Train with numbers as labels, or export to ONNX."
            )
    labels, rule = np.asarray(model.classes, np.int64), model.rule
    if isinstance(rule, Sign):
        return labels, np.array([0, 1] if rule.zero_is_positive else [1, 0])
    assert isinstance(rule, Votes | Highest)
    return labels, np.arange(len(labels)) if rule.order is None else rule.order
