"""Probabilities as ONNX operators, step for step as in `widemargin.models.calibration`.

Here scores and probabilities both have a row for each point.
"""

from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.io.onnx.graph import Graph
from widemargin.models import calibration as kinds
from widemargin.models.pairs import class_pairs, reordered_pairs
from widemargin.models.rules import Highest, Rule, Sign


def calibrated(graph: Graph, calibration: kinds.Calibration, rule: Rule, scores: str) -> str:
    """`Calibration.probabilities`."""
    match calibration:
        case kinds.Softmax() if isinstance(rule, Sign):
            return graph("Softmax", graph("Pad", scores, [0, 1, 0, 0]), axis=1)
        case kinds.Softmax(each_alone, temperature, bias):
            if bias is not None:
                scores = graph("Add", graph("Div", scores, temperature), bias)
            return graph("Softmax", _log_sigmoid(graph, scores) if each_alone else scores, axis=1)
        case kinds.Sigmoids(A, B):
            return sigmoid(graph, scores, A, B)
        case kinds.LibsvmCoupling(A, B, k, order=order, always=always):
            order = np.arange(k) if order is None else order
            pairs, signs = reordered_pairs(order)
            scores = graph("Gather", _of_pairs(graph, rule, scores, k), pairs, axis=1)
            p = _couple_as_libsvm(graph, scores, signs * A[pairs], signs * B[pairs], k, always)
            return graph("Gather", p, np.argsort(order), axis=1)
        case kinds.Softmin(n_classes=k):
            return _softmin(graph, calibration, _of_pairs(graph, rule, scores, k))
        case kinds.Coupling(A, B, k, decides, sizes):
            A, B = np.asarray(A, np.float64), np.asarray(B, np.float64)
            return _couple(graph, _of_pairs(graph, rule, scores, k), A, B, k, sizes if decides else None)
    raise ValueError(f"The calibration {type(calibration).__name__} cannot be exported to ONNX.")


def _of_pairs(graph: Graph, rule: Rule, scores: str, k: int) -> str:
    """`Rule.of_pairs`."""
    if isinstance(rule, Highest):
        return graph("Sub", *(graph("Gather", scores, side, axis=1) for side in class_pairs(k).T))
    return graph("Neg", scores) if isinstance(rule, Sign) else scores


def of_each_class(graph: Graph, for_first: str, for_second: str, k: int, with_itself: bool = False) -> str:
    """Of shape (points, classes, rivals): what each pair gives its first class or its second.

    ``with_itself``, a class is among its own rivals, with a zero.
    """
    first, second = class_pairs(k).T
    columns = np.full((k, k), 2 * len(first))
    columns[first, second], columns[second, first] = np.arange(2 * len(first)).reshape(2, -1)
    both = graph("Concat", for_first, for_second, axis=1)
    if with_itself:
        return graph("Gather", graph("Pad", both, [0, 0, 0, 1]), columns, axis=1)
    return graph("Gather", both, columns[~np.eye(k, dtype=bool)].reshape(k, k - 1), axis=1)


def _softmin(graph: Graph, softmin: kinds.Softmin, scores: str) -> str:
    k, present, temperature = softmin.n_classes, softmin.present, softmin.temperature
    logs = graph("Add", graph("Mul", scores, softmin.A / temperature), softmin.B / temperature)
    logs = of_each_class(graph, graph("Neg", logs), logs, k, with_itself=True)
    if k > kinds.MOST_CLASSES_ALL_LEADING:
        own = of_each_class(graph, scores, graph("Neg", scores), k)
        worst = graph("Reshape", graph.several(2, "TopK", own, [1], largest=0)[0], [-1, k])
        leaders = graph.several(2, "TopK", graph("Where", present, worst, -np.inf), [kinds.LEADING_CLASSES])[
            1
        ]
        logs = graph("GatherND", logs, graph("Unsqueeze", leaders, [2]), batch_dims=1)
    odds = graph("Exp", graph("Clip", logs, -kinds.LARGEST_LOG_ODDS, kinds.LARGEST_LOG_ODDS))
    against = graph("Max", graph("ReduceSum", odds, [1], keepdims=0), 1.0)
    return normalised(graph, graph("Div", 1.0 * present, against))


def sigmoid(graph: Graph, scores: str, A: Any, B: Any) -> str:
    """``1 / (1 + exp(A f + B))``. Runtimes' own ``Sigmoid`` is approximate."""
    return graph("Div", 1.0, graph("Add", graph("Exp", graph("Add", graph("Mul", scores, A), B)), 1.0))


def _log_sigmoid(graph: Graph, scores: str) -> str:
    """``−ln(1 + exp(−f))``, without overflow."""
    tail = graph("Log", graph("Add", graph("Exp", graph("Neg", graph("Abs", scores))), 1.0))
    return graph("Sub", graph("Min", scores, 0.0), tail)


def normalised(graph: Graph, p: str) -> str:
    return graph("Div", p, graph("ReduceSum", p, [1]))


def with_complement(graph: Graph, second: str) -> str:
    """Two classes' probabilities, from a column of the second's."""
    return graph("Concat", graph("Sub", 1.0, second), second, axis=1)


def _pairwise_chances(graph: Graph, scores: str, A: Floats, B: Floats, k: int) -> str:
    wins = graph("Clip", sigmoid(graph, scores, A, B), kinds.LEAST_PROBABILITY, 1 - kinds.LEAST_PROBABILITY)
    return of_each_class(graph, wins, graph("Sub", 1.0, wins), k, with_itself=True)


def _coupling_matrix(graph: Graph, r: str, k: int) -> str:
    diagonal = graph("Mul", graph("ReduceSum", graph("Mul", r, r), [1]), np.eye(k))
    return graph("Sub", diagonal, graph("Mul", r, graph("Transpose", r, perm=[0, 2, 1])))


def _solved_for_ones(graph: Graph, Q: str, k: int) -> str:
    """``Q⁻¹1`` by Gauss–Jordan elimination, which needs no pivoting since ``Q`` is positive definite."""
    system = graph("Pad", Q, [0, 0, 0, 0, 0, 1], 1.0)
    for t, unit in enumerate(np.eye(k)[:, :, None]):
        # The columns before ``t`` have been eliminated, and dropped.
        column, rest = graph.part(system, 0, axis=2), graph("Slice", system, [1], [k + 1], [2])
        row = graph("Div", graph.part(rest, t), graph.part(column, t))
        system = graph("Sub", rest, graph("Mul", graph("Sub", column, unit), row))
    return graph("Reshape", system, [-1, k])


def _couple(graph: Graph, scores: str, A: Floats, B: Floats, k: int, sizes: Indices | None = None) -> str:
    if not (fitted := A != kinds.CERTAIN).all():
        present, kept = (
            np.unique(class_pairs(k)[fitted]),
            graph("Gather", scores, np.flatnonzero(fitted), axis=1),
        )
        p = _couple(
            graph, kept, A[fitted], B[fitted], len(present), None if sizes is None else sizes[present]
        )
        return graph("MatMul", p, np.eye(k)[present])
    r = _pairwise_chances(graph, scores, A, B, k)
    if k == 2:
        return graph("ReduceSum", r, [2], keepdims=0)
    p = _solved_for_ones(graph, graph("Add", _coupling_matrix(graph, r, k), 1.0), k)
    p = graph("Max", p, np.finfo(graph.real).tiny)
    if sizes is not None and (small := sizes < kinds.SMALL_CLASS).any():
        wins = graph("ReduceSum", graph.cast(graph("Greater", r, 0.5)), [2], keepdims=0)
        unbeaten = graph("And", graph("Equal", wins, k - 1.0), small)
        rival = graph.largest(graph("Where", unbeaten, 0.0, p))
        p = graph("Where", unbeaten, graph("Max", p, graph("Mul", rival, kinds.LEAD)), p)
    return normalised(graph, p)


def _couple_as_libsvm(graph: Graph, scores: str, A: Floats, B: Floats, k: int, always: bool) -> str:
    r = _pairwise_chances(graph, scores, A, B, k)
    if k == 2 and not always:
        return graph("ReduceSum", r, [2], keepdims=0)

    def sweep(body: Graph, p: str, Q: str) -> list[str]:
        def mean(Qp: str) -> str:
            return body("ReduceSum", body("Mul", p, Qp), [1])

        Qp = body("ReduceSum", body("Mul", Q, body("Unsqueeze", p, [1])), [2], keepdims=0)
        # A row that has met LIBSVM's rule takes steps of zero.
        error = body.largest(body("Abs", body("Sub", Qp, mean(Qp))))
        going = body.cast(body("GreaterOrEqual", error, 0.005 / k))
        for t, unit in enumerate(np.eye(k)):
            row = body("Gather", Q, t, axis=1)
            step = body("Mul", going, body("Div", body("Sub", mean(Qp), body.part(Qp, t)), body.part(row, t)))
            total = body("Add", step, 1.0)
            p = body("Div", body("Add", p, body("Mul", step, unit)), total)
            Qp = body("Div", body("Add", Qp, body("Mul", step, row)), total)
        return [body("Greater", body("ReduceSum", going, keepdims=0), 0.0), p, Q]

    uniform = graph("Expand", 1 / k, graph.pair_shape(scores, range(k)))
    return graph.repeat(max(100, k), sweep, uniform, _coupling_matrix(graph, r, k))[0]
