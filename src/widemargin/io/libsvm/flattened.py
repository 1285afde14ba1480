"""An estimator in the form that LIBSVM's and LIBLINEAR's files can hold, or the reason that it has none."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

from widemargin._arrays import Floats, Indices, Matrix
from widemargin.estimators.pipelines import threshold_of
from widemargin.estimators.threshold import log_odds, rule_of, score_cut
from widemargin.io.exported import difference, model_to_export, steps_to_export
from widemargin.io.preprocessing import Preprocessor
from widemargin.io.sample_rows import center_and_scale
from widemargin.models.calibration import LibsvmCoupling
from widemargin.models.model import Model
from widemargin.models.rules import Highest, Sign, Votes


@dataclass(frozen=True)
class Flattened:
    """An estimator without its wrappers and its threshold.

    Attributes
    ----------
    model
        Its intercepts have been moved, so that its rule gives the estimator's labels. It keeps its
        calibration only if that is more than a softmax of the scores.
    odds
        The `log_odds` of the moved scores, if the probabilities are such a softmax and are wanted.
    """

    estimator: Any
    library: str
    labels_only: bool
    steps: list[Any]
    learner: Any
    model: Model
    odds: tuple[float, Floats] | None

    @staticmethod
    def of(estimator: Any, library: str, labels_only: bool) -> "Flattened":
        *steps, learner = steps_to_export(estimator)
        # A model that came from a LIBSVM file goes back as it was.
        goes_back = library == "LIBSVM" and "first_index_" in vars(learner) and not labels_only
        model = model_to_export(learner, keep_vectors=goes_back)
        if model.multilabel:
            raise ValueError(
                f"{library} gives a row one label, and this model gives it many. Export to ONNX."
            )
        if model.task == "regression" and len(model.intercepts) > 1:
            raise ValueError(
                f"A {library} model has one target, and this one has {len(model.intercepts)}. "
                "Fit a model for each, or export to ONNX."
            )
        odds = None
        if (wrapper := threshold_of(estimator)) is not None:
            if model.calibration and not labels_only:
                raise loses_probabilities(library, "beside a threshold")
            rule = Sign(zero_is_positive=bool(rule_of(wrapper)[1] == wrapper.classes_[1]))
            intercepts = model.intercepts - score_cut(wrapper)
            model = replace(model, intercepts=intercepts, rule=rule, calibration=None)
        elif not (goes_back and isinstance(model.calibration, LibsvmCoupling)):
            model, odds = _without_softmax(model)
        return Flattened(
            estimator, library, labels_only, steps, learner, model, None if labels_only else odds
        )

    @property
    def by_probability(self) -> bool:
        """Whether the labels need the calibration."""
        return bool(self.model.calibration and self.model.calibration.decides)

    def refuse_calibration(self) -> None:
        """For a format that cannot hold the calibration of ``model``, if it has one."""
        if self.by_probability:
            raise ValueError(
                f"This model predicts its most probable class, and a {self.library} model cannot hold its "
                "probabilities, so labels would change. Export to ONNX, or do without probabilities: "
                "set_params(probability=False), or train without --probability."
            )
        if self.model.calibration and not self.labels_only:
            raise loses_probabilities(self.library, "of this kind")

    def check(self, file: Any, rows: Matrix, as_read: Matrix, has_probabilities: bool) -> None:
        """Refuse a file that answers ``as_read`` otherwise than the estimator does ``rows``."""
        with warnings.catch_warnings(action="ignore"):  # about the names of the columns
            answers = {"prediction" if file.is_regressor else "label": (file.predict(as_read), "predict")}
            if has_probabilities:
                likeliest, chances = file.predict_probabilities(as_read)
                by_class = np.zeros((len(chances), len(self.model.classes)))
                by_class[:, np.searchsorted(self.model.classes, file.labels)] = chances
                answers["probabilities"] = by_class, "predict_proba"
                if self.by_probability:
                    answers["label"] = likeliest, "predict"
            for output, (found, method) in answers.items():
                if fault := difference(output, found, getattr(self.estimator, method)(rows), self.estimator):
                    raise ValueError(
                        f"The {self.library} model is not written, since {fault}. Export to ONNX."
                    )


def _without_softmax(model: Model) -> tuple[Model, tuple[float, Floats] | None]:
    """The model without its calibration, and its log odds. If it has no such odds, the model as it is."""
    if not model.calibration or (odds := log_odds(model)) is None:
        return model, None
    slope, offsets = odds
    if not model.calibration.decides:
        return replace(model, calibration=None), odds
    if slope <= 0:
        return model, None
    # The most probable class becomes the one with the highest score. A tie goes to the first.
    rule = Sign(zero_is_positive=False) if isinstance(model.rule, Sign) else Highest()
    moved = replace(model, intercepts=model.intercepts + offsets / slope, rule=rule, calibration=None)
    return moved, (slope, np.zeros_like(offsets))


def loses_probabilities(library: str, reason: str) -> ValueError:
    return ValueError(
        f"A {library} model cannot hold probabilities {reason}. Export to ONNX, or pass labels_only=True "
        "(--labels-only) for a model without them."
    )


def scaling_of(step: Any, library: str) -> tuple[Any, Any]:
    """What the step subtracts, and what it then divides by, or None for either. Any other step is refused."""
    if getattr(step, "clip", False) or type(step) not in (StandardScaler, MaxAbsScaler, Preprocessor):
        clips = ", which clips" * getattr(step, "clip", False)
        raise ValueError(
            f"A {library} model cannot hold the step {type(step).__name__}{clips}. "
            "Export the learner alone and prepare its input yourself, or export to ONNX."
        )
    if isinstance(step, Preprocessor) and (step.categories_ or step.vocabularies_):
        raise ValueError(f"The model has columns of categories or text, and {library} takes only numbers.")
    return center_and_scale(step)


def first_index_of(steps: list[Any], learner: Any) -> int:
    """The index that the first column had in the model's training file. By default it is 1."""
    layouts = [step.layout or {} for step in steps if isinstance(step, Preprocessor)]
    first = layouts[-1].get("first_index") if layouts else getattr(learner, "first_index_", None)
    return 1 if first is None else int(first)


def listed_labels(model: Model, library: str) -> tuple[Indices, Indices]:
    """The labels as whole numbers, and the order of their positions that settles ties in a file.

    Both libraries give a score of zero to the second of two classes, and a tie among more to the first.
    """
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
