"""This package's learners as ONNX operators: their scores, their probabilities, and their choice of class."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from sklearn.base import is_regressor

from widemargin._arrays import dense
from widemargin.estimators.kernel.classifier import KernelClassifier
from widemargin.estimators.linear.smooth import LogisticClassifier
from widemargin.io.exported import ExportedModel, exported_model
from widemargin.io.onnx.graph import Graph
from widemargin.io.onnx.kernels import kernel_values
from widemargin.io.onnx.probabilities import couple, couple_as_libsvm, log_sigmoid, sigmoid
from widemargin.models.pairs import class_pairs, reordered_pairs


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


def learner_prediction(graph: Graph, learner: Any, points: str) -> Prediction:
    exported = exported_model(learner)
    scores, width = _scores(graph, exported, points), len(exported.intercepts)
    if is_regressor(learner):
        return Prediction(scores, width)
    if hasattr(learner, "multilabel_"):
        return _each_label(graph, learner, scores, width)
    probabilities = None
    if isinstance(learner, LogisticClassifier):
        probabilities = cache(partial(_logistic, graph, learner, scores))
    elif _has_sigmoids(learner):
        probabilities = cache(partial(_coupled, graph, learner, scores, exported.counts is not None))

    decisions = scores
    if exported.counts is not None and learner.decision_function_shape == "ovr":
        decisions, width = _votes_and_confidence(graph, scores, len(exported.counts)), len(exported.counts)
    if probabilities and _follows_sigmoids(learner):
        winners = graph.argmax(probabilities())
    elif width == 1:
        # Zero goes to the class that a kernel classifier or a file lists second, or else to the first.
        lists = isinstance(learner, KernelClassifier) or hasattr(learner, "label_order_")
        second = lists and _listed(learner)[1] == 1
        above = graph("GreaterOrEqual" if second else "Greater", scores, 0.0)
        winners = graph.cast(graph("Reshape", above, [-1]), np.int64)
    elif exported.counts is None:
        winners = graph(
            "Gather", _listed(learner), graph.argmax(graph("Gather", scores, _listed(learner), axis=1))
        )
    elif learner.break_ties:
        winners = graph.argmax(decisions)
    else:
        k = len(exported.counts)
        winners = graph.argmax(
            graph("Sub", _votes(graph, scores, k, "Greater"), np.argsort(_listed(learner)) / k)
        )
    return Prediction(decisions, width, winners, probabilities)


def _has_sigmoids(learner: Any) -> bool:
    return hasattr(learner, "predict_proba") and len(getattr(learner, "probA_", ())) > 0


def _follows_sigmoids(learner: Any) -> bool:
    """Whether ``predict`` is the most probable class. Only a kernel classifier has a choice."""
    return _has_sigmoids(learner) and learner.calibration == "weighted"


def _each_label(graph: Graph, learner: Any, scores: str, width: int) -> Prediction:
    if not _has_sigmoids(learner):
        return Prediction(scores, width, graph.cast(graph("Greater", scores, 0.0), np.int64), multilabel=True)
    p = sigmoid(graph, scores, learner.probA_, learner.probB_)
    return Prediction(
        scores, width, graph.cast(graph("Greater", p, 0.5), np.int64), lambda: p, multilabel=True
    )


def _listed(learner: Any) -> Any:
    """The classes' positions, in the order that settles ties: that of its file, if it came from one."""
    return np.searchsorted(learner.classes_, getattr(learner, "label_order_", learner.classes_))


def _scores(graph: Graph, exported: ExportedModel, points: str) -> str:
    """One column for each score, or for each pair of classes."""
    coefficients, vectors = exported.coefficients, exported.vectors
    if exported.kernel is None:
        values = graph("Gather", points, vectors[:, 0], axis=1)
    else:
        graph.reserve(graph.real.itemsize * vectors.shape[0] * vectors.shape[1])
        vectors = np.asarray(dense(vectors), np.float64)
        values = kernel_values(graph, exported.kernel, points, vectors)
    if exported.counts is None:
        return graph("Add", graph("MatMul", values, coefficients.T), exported.intercepts)

    # A pair's score is the sum of two halves, one from each class's vectors.
    k, ends = len(exported.counts), np.cumsum(exported.counts)
    halves = [
        graph("MatMul", graph("Slice", values, [start], [end], [1]), coefficients[:, start:end].T)
        for start, end in zip(ends - exported.counts, ends, strict=True)
    ]
    joined = graph("Concat", *halves, axis=1)
    i, j = class_pairs(k).T
    sides = [graph("Gather", joined, columns, axis=1) for columns in (i * (k - 1) + j - 1, j * (k - 1) + i)]
    return graph("Add", graph("Add", *sides), exported.intercepts)


def _by_class(graph: Graph, for_first: str, for_second: str, k: int) -> str:
    """Each class's sum over its pairs, of what a pair gives its first class or its second."""
    i, j = class_pairs(k).T
    columns = np.zeros((k, k), np.int64)
    columns[i, j], columns[j, i] = np.arange(2 * len(i)).reshape(2, -1)
    columns = columns[~np.eye(k, dtype=bool)].reshape(k, k - 1)
    both = graph("Concat", for_first, for_second, axis=1)
    return graph("ReduceSum", graph("Gather", both, columns, axis=1), [2], keepdims=0)


def _votes(graph: Graph, scores: str, k: int, first_wins: str) -> str:
    wins = graph.cast(graph(first_wins, scores, 0.0))
    return _by_class(graph, wins, graph("Sub", 1.0, wins), k)


def _votes_and_confidence(graph: Graph, scores: str, k: int) -> str:
    """scikit-learn's form: the votes, plus the summed scores squeezed into (−⅓, ⅓)."""
    sums = _by_class(graph, scores, graph("Neg", scores), k)
    squeezed = graph("Div", sums, graph("Mul", graph("Add", graph("Abs", sums), 1.0), 3.0))
    return graph("Add", _votes(graph, scores, k, "GreaterOrEqual"), squeezed)


def _logistic(graph: Graph, learner: Any, scores: str) -> str:
    if len(learner.classes_) == 2:
        scores = graph("Pad", scores, [0, 1, 0, 0])
    elif hasattr(learner, "solver_type_"):
        scores = log_sigmoid(graph, scores)  # LIBLINEAR has a logistic function for each class
    return graph("Softmax", scores, axis=1)


def _coupled(graph: Graph, learner: Any, scores: str, in_pairs: bool) -> str:
    k, A, B = len(learner.classes_), np.asarray(learner.probA_, float), np.asarray(learner.probB_, float)
    if k == 2:
        scores = graph("Neg", scores)
    elif not in_pairs:
        scores = graph("Sub", *(graph("Gather", scores, side, axis=1) for side in class_pairs(k).T))
    if not hasattr(learner, "label_order_"):
        sizes = getattr(learner, "class_count_", None) if _follows_sigmoids(learner) else None
        return couple(graph, scores, A, B, k, sizes)
    pairs, signs = reordered_pairs(order := _listed(learner))
    scores = graph("Gather", scores, pairs, axis=1)
    p = couple_as_libsvm(graph, scores, signs * A[pairs], signs * B[pairs], k, hasattr(learner, "origin_"))
    return graph("Gather", p, np.argsort(order), axis=1)
