"""A whole model as ONNX operators: a learner inside pipelines, searches, calibration and thresholds."""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import sklearn
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

from widemargin.estimators.pipelines import fitted_by, steps_of
from widemargin.estimators.threshold import rule_of
from widemargin.io.exported import model_to_export
from widemargin.io.model_file.calibrators import EPSILON, SHIFT, calibrator_input
from widemargin.io.onnx.columns import Columns
from widemargin.io.onnx.graph import Graph
from widemargin.io.onnx.learners import Prediction, model_prediction
from widemargin.io.onnx.probabilities import normalised, sigmoid, with_complement
from widemargin.io.onnx.steps import transformed


def prediction(graph: Graph, model: Any, columns: Columns) -> Prediction:
    *steps, last = steps_of(model)
    for step in steps:
        columns = transformed(graph, step, columns)
    if type(last) is FrozenEstimator:
        return prediction(graph, last.estimator, columns)
    if type(last) in (FixedThresholdClassifier, TunedThresholdClassifierCV):
        return _thresholded(graph, last, columns)
    if type(last) is CalibratedClassifierCV:
        folds = [_calibrated(graph, fold, columns) for fold in last.calibrated_classifiers_]
        mean = graph("Div", reduce(lambda total, p: graph("Add", total, p), folds), float(len(folds)))
        return Prediction(None, 0, graph.argmax(mean), lambda: mean)
    if (inner := fitted_by(last)) is not None:
        return prediction(graph, inner, columns)
    return model_prediction(graph, model_to_export(last), columns.numbers())


def _thresholded(graph: Graph, wrapper: Any, columns: Columns) -> Prediction:
    inner = prediction(graph, getattr(wrapper, "estimator_", wrapper.estimator), columns)
    threshold, label, on_probability = rule_of(wrapper)
    positive = list(wrapper.classes_).index(label)
    if on_probability and inner.probabilities:
        score = graph.part(inner.probabilities(), positive)
    else:
        score = graph("Mul", inner.scores, 1.0 if positive else -1.0)
    reached = graph("Reshape", graph("GreaterOrEqual", score, threshold), [-1])
    return replace(inner, winners=graph("Where", reached, positive, 1 - positive))


def _calibrated(graph: Graph, fold: Any, columns: Columns) -> str:
    """The probabilities of one fold of a ``CalibratedClassifierCV``."""
    (estimator, response), k = calibrator_input(fold, sklearn.__version__), len(fold.classes)
    inner = prediction(graph, estimator, columns)
    if len(estimator.classes_) != k or (response == "scores" and inner.n_scores != (1 if k == 2 else k)):
        raise ValueError(
            "A CalibratedClassifierCV can be exported only if each fold has a score for each class."
        )
    values = _response(graph, inner, response)
    if fold.method == "temperature":
        logits = graph("Mul", values, [-1.0, 1.0]) if k == 2 and response == "scores" else values
        return graph("Softmax", graph("Mul", logits, float(fold.calibrators[0].beta_)), axis=1)
    chances = []
    for j, calibrator in enumerate(fold.calibrators):
        score = graph.part(values, j + (k == 2 and response != "scores"))
        if fold.method == "sigmoid":
            chances.append(sigmoid(graph, score, float(calibrator.a_), float(calibrator.b_)))
        else:
            chances.append(_interpolated(graph, score, calibrator.X_thresholds_, calibrator.y_thresholds_))
    if k == 2:
        return with_complement(graph, chances[0])
    p = graph("Concat", *chances, axis=1)
    # A row of zeros becomes uniform.
    return normalised(graph, graph("Where", graph("Equal", graph("ReduceSum", p, [1]), 0.0), 1.0, p))


def _response(graph: Graph, inner: Prediction, response: str) -> str:
    """`CalibratorInput.decision_function`, but with a column for each class if it is of probabilities."""
    if response == "scores" or not inner.probabilities:
        return str(inner.scores)
    p = inner.probabilities()
    if response == "probability":
        return p
    logs = graph("Log", graph("Add", p, SHIFT) if response == "shifted_log" else graph("Max", p, EPSILON))
    if response == "log_odds":
        return graph("Sub", logs, graph("Log", graph("Max", graph("Sub", 1.0, p), EPSILON)))
    return logs


def _interpolated(graph: Graph, score: str, knots: Any, values: Any) -> str:
    """The piecewise linear function of a column, constant beyond its ends."""
    knots, values = np.asarray(knots, np.float64), np.asarray(values, np.float64)
    slopes = np.r_[np.diff(values) / np.diff(knots), 0.0]
    score = graph("Max", score, knots[0])
    passed = graph("ReduceSum", graph.cast(graph("GreaterOrEqual", score, knots), np.int64), [1])
    knot, value, slope = (
        graph("Gather", table, graph("Sub", passed, 1)) for table in (knots, values, slopes)
    )
    return graph("Add", value, graph("Mul", slope, graph("Sub", score, knot)))
