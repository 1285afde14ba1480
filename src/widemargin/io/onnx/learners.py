"""A `Model` as ONNX operators: its functions, its decision rule and its calibration."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from widemargin._arrays import Floats, Matrix, dense
from widemargin.io.onnx.graph import Graph
from widemargin.io.onnx.kernels import kernel_values
from widemargin.io.onnx.probabilities import calibrated, of_each_class
from widemargin.models.expansion import KernelFunctions
from widemargin.models.linear import LinearFunctions
from widemargin.models.model import Model
from widemargin.models.pairs import class_pairs, reordered_pairs
from widemargin.models.rules import EachLabel, Highest, Rule, Sign, Votes


@dataclass(frozen=True)
class Prediction:
    """The results of a model's methods, with a row for each point.

    Attributes
    ----------
    scores, n_scores
        ``decision_function``, or a regressor's ``predict``, as a matrix, and its width.
    winners
        The position of each row's class. None for a regressor.
    multilabel
        Whether ``winners`` is instead a 0/1 matrix with a column for each label.
    probabilities
        Adds ``predict_proba`` to the graph, and names it. None if the model has none.
    """

    scores: str | None
    n_scores: int
    winners: str | None = None
    probabilities: Callable[[], str] | None = None
    multilabel: bool = False


def model_prediction(graph: Graph, model: Model, points: str) -> Prediction:
    rule, calibration = model.rule, model.calibration
    decisions = scores = graph("Add", _sums(graph, model.functions, points), model.intercepts)
    if model.task == "regression":
        return Prediction(scores, n_decisions(model))
    if isinstance(rule, Votes) and rule.by_class:
        decisions = _votes_and_confidence(graph, scores, rule.n_classes)
    probabilities = cache(partial(calibrated, graph, calibration, rule, scores)) if calibration else None
    if not (probabilities and calibration and calibration.decides):
        winners = _decided(graph, rule, scores)
    elif model.multilabel:
        winners = graph.cast(graph("Greater", probabilities(), 0.5), np.int64)
    else:
        winners = graph.argmax(probabilities())
    return Prediction(decisions, n_decisions(model), winners, probabilities, model.multilabel)


def n_decisions(model: Model) -> int:
    """The columns of its ``decision_function``."""
    rule = model.rule
    return rule.n_classes if isinstance(rule, Votes) and rule.by_class else model.functions.count


def _decided(graph: Graph, rule: Rule, scores: str) -> str:
    """`Rule.decide`."""
    match rule:
        case Sign(zero_is_positive):
            positive = graph("GreaterOrEqual" if zero_is_positive else "Greater", scores, 0.0)
            return graph.cast(graph("Reshape", positive, [-1]), np.int64)
        case EachLabel():
            return graph.cast(graph("Greater", scores, 0.0), np.int64)
        case Highest(order=None):
            return graph.argmax(scores)
        case Highest(order=order):
            return graph("Gather", order, graph.argmax(graph("Gather", scores, order, axis=1)))
        case Votes(k, break_ties=True):
            return graph.argmax(_votes_and_confidence(graph, scores, k))
        case Votes(k, order=None):
            return graph.argmax(_votes(graph, scores, k, "Greater"))
        case Votes(k, order=order) if order is not None:
            pairs, signs = reordered_pairs(order)
            listed = graph("Mul", graph("Gather", scores, pairs, axis=1), signs)
            return graph("Gather", order, graph.argmax(_votes(graph, listed, k, "Greater")))
    raise ValueError(f"The decision rule {type(rule).__name__} cannot be exported to ONNX.")


def _dense(graph: Graph, matrix: Matrix) -> Floats:
    graph.reserve(graph.real.itemsize * matrix.shape[0] * matrix.shape[1])
    return np.asarray(dense(matrix), np.float64)


def _sums(graph: Graph, functions: LinearFunctions | KernelFunctions, points: str) -> str:
    """A column for each function."""
    if isinstance(functions, LinearFunctions):
        return graph("MatMul", points, _dense(graph, functions.weights).T)
    if functions.kernel == "precomputed":
        values = graph("Gather", points, functions.support, axis=1)
    else:
        values = kernel_values(graph, functions.kernel, points, _dense(graph, functions.vectors))
    table, counts = _dense(graph, functions.table), functions.counts
    if counts is None or not functions.in_pairs:
        return graph("MatMul", values, table.T)

    # A pair's score is the sum of two halves, one from each class's vectors.
    k, ends = len(counts), np.cumsum(counts)
    halves = [
        graph("MatMul", graph("Slice", values, [start], [end], [1]), table[:, start:end].T)
        for start, end in zip(ends - counts, ends, strict=True)
    ]
    joined = graph("Concat", *halves, axis=1)
    i, j = class_pairs(k).T
    return graph(
        "Add", *(graph("Gather", joined, at, axis=1) for at in (i * (k - 1) + j - 1, j * (k - 1) + i))
    )


def _by_class(graph: Graph, for_first: str, for_second: str, k: int) -> str:
    """Each class's sum over its pairs, of what a pair gives its first class or its second."""
    return graph("ReduceSum", of_each_class(graph, for_first, for_second, k), [2], keepdims=0)


def _votes(graph: Graph, scores: str, k: int, first_wins: str) -> str:
    wins = graph.cast(graph(first_wins, scores, 0.0))
    return _by_class(graph, wins, graph("Sub", 1.0, wins), k)


def _votes_and_confidence(graph: Graph, scores: str, k: int) -> str:
    """scikit-learn's form: the votes, plus the summed scores squeezed into (−⅓, ⅓)."""
    sums = _by_class(graph, scores, graph("Neg", scores), k)
    squeezed = graph("Div", sums, graph("Mul", graph("Add", graph("Abs", sums), 1.0), 3.0))
    return graph("Add", _votes(graph, scores, k, "GreaterOrEqual"), squeezed)
