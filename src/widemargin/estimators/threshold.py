"""A two-class model whose cut is not at zero: scikit-learn's ``FixedThresholdClassifier`` around a learner.

It predicts its positive class where that class's score is at least the threshold. The score is the class's
probability, or else ``decision_function``, negated if the positive class is the first.
"""

from copy import copy
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.base import clone

from widemargin._arrays import Floats
from widemargin.estimators.pipelines import fitted_steps_of, threshold_of
from widemargin.models.calibration import Coupling, Softmax
from widemargin.models.model import Model


def with_threshold(learner: Any, threshold: float, positive: Any, on_probability: bool) -> Any:
    """The fitted ``learner`` inside the wrapper, which is not fitted again."""
    from sklearn.model_selection import FixedThresholdClassifier

    method = "predict_proba" if on_probability else "decision_function"
    wrapper = FixedThresholdClassifier(
        clone(learner), threshold=threshold, pos_label=positive, response_method=method
    )
    wrapper.estimator_, wrapper.n_features_in_ = learner, learner.n_features_in_
    return wrapper


def rule_of(wrapper: Any) -> tuple[float, Any, bool]:
    """The wrapper's threshold, its positive class, and whether the threshold is a probability."""
    on_probability = wrapper.response_method != "decision_function" and hasattr(wrapper, "predict_proba")
    if hasattr(wrapper, "best_threshold_"):
        from sklearn.dummy import DummyClassifier

        # A tuned threshold's positive class is private to its scorer. It is what a cut at −∞ predicts.
        probe = copy(wrapper).set_params(response_method="predict_proba")
        probe.estimator_, probe.best_threshold_ = DummyClassifier().fit([[0], [0]], wrapper.classes_), -np.inf
        return float(wrapper.best_threshold_), probe.predict([[0]])[0], on_probability
    threshold = 0.5 * on_probability if wrapper.threshold == "auto" else float(wrapper.threshold)
    return threshold, wrapper.classes_[1] if wrapper.pos_label is None else wrapper.pos_label, on_probability


def keeping_threshold(model: Any, learner: Any) -> Any:
    """``learner``, which replaces the one in ``model``, under the same threshold if there is one."""
    wrapper = threshold_of(model)
    return learner if wrapper is None else with_threshold(learner, *rule_of(wrapper))


def log_odds(model: Model) -> tuple[float, Floats] | None:
    """The slope and offsets that turn its scores into log odds, or None if its probabilities are not so.

    With one function, those are the odds of the second class against the first.
    """
    calibration, is_binary = model.calibration, len(model.intercepts) == 1
    if isinstance(calibration, Coupling) and is_binary:
        return -float(calibration.A[0]), np.asarray(calibration.B, np.float64)
    if not isinstance(calibration, Softmax) or (calibration.each_alone and not is_binary):
        return None
    bias = np.zeros(len(model.classes)) if calibration.bias is None else calibration.bias
    return 1 / calibration.temperature, np.diff(bias) if is_binary else bias


def score_cut(wrapper: Any) -> float:
    """The value of ``decision_function`` above which the wrapper predicts the second class."""
    threshold, positive, on_probability = rule_of(wrapper)
    sign = 1 if positive == wrapper.classes_[1] else -1
    if not on_probability:
        return sign * threshold
    odds = log_odds(fitted_steps_of(wrapper)[-1]._model())
    if odds is None or odds[0] <= 0 or not 0 < threshold < 1:
        raise ValueError(
            f"No cut of this model's scores equals its threshold, a probability of {threshold:g}."
        )
    return float((sign * logit(threshold) - odds[1][0]) / odds[0])
