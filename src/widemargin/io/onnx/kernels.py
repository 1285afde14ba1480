"""Kernel values between a graph's points and the support vectors, as ONNX operators."""

from functools import cache
from typing import Any

import numpy as np

from widemargin import kernels
from widemargin._arrays import Floats
from widemargin.io.onnx.graph import Graph
from widemargin.kernels.additive import Additive
from widemargin.kernels.functions import Exponential


def _ratio(graph: Graph, above: str, below: str) -> str:
    """Zero where both are."""
    return graph("Div", above, graph("Add", below, graph.cast(graph("Equal", below, 0.0))))


def _absolute_difference(graph: Graph, x: str, y: str) -> str:
    return graph("Abs", graph("Sub", x, y))


def _chi2_term(graph: Graph, x: str, y: str) -> str:
    difference = graph("Sub", x, y)
    return graph("Mul", difference, _ratio(graph, difference, graph("Add", x, y)))


def kernel_values(graph: Graph, kernel: kernels.Kernel, points: str, vectors: Floats) -> str:
    """A row for each point, and a column for each vector. Terms share the sums that they have in common."""

    @cache
    def products(additive: Additive) -> str:
        if additive == Additive.DOT:
            return graph("MatMul", points, vectors.T)
        return graph.sum_over_features(lambda body, x, y: body("Min", x, y), points, vectors)

    @cache
    def norms(additive: Additive) -> tuple[str, Floats]:
        if additive == Additive.DOT:
            return graph("ReduceSum", graph("Mul", points, points), [1]), np.square(vectors).sum(axis=1)
        return graph("ReduceSum", points, [1]), vectors.sum(axis=1)

    @cache
    def distances(additive: Additive) -> str:
        if additive != Additive.DOT:
            term = _chi2_term if additive == Additive.CHI2 else _absolute_difference
            return graph.sum_over_features(term, points, vectors)
        # ‖u‖² − 2u·v + ‖v‖² cancels far from the origin, so the origin moves into the data.
        center = np.median(vectors, axis=0) if len(vectors) else np.zeros(vectors.shape[1])
        U, V = graph("Sub", points, center), vectors - center
        both = graph("Add", graph("ReduceSum", graph("Mul", U, U), [1]), np.einsum("ij,ij->i", V, V))
        return graph("Max", graph("Add", both, graph("MatMul", U, -2 * V.T)), 0.0)

    def evaluate(term: Any) -> str:
        additive = term._additive
        if isinstance(term, Exponential):
            return graph("Exp", graph("Mul", distances(additive), -float(term.gamma)))
        if isinstance(term, kernels.Constant):
            return graph("Expand", float(term.value), graph.pair_shape(points, vectors))
        if isinstance(term, kernels.Linear | kernels.Intersection):
            return products(additive)
        if isinstance(term, kernels.Tanimoto | kernels.MinMax):
            union = graph("Sub", graph("Add", *norms(additive)), products(additive))
            return _ratio(graph, products(additive), union)
        if isinstance(term, kernels.Cosine):
            lengths = (graph("Sqrt", side) for side in norms(additive))
            return _ratio(graph, products(additive), graph("Mul", *lengths))
        if not isinstance(term, kernels.Polynomial | kernels.Sigmoid):
            raise ValueError(f"The kernel {type(term).__name__} cannot be exported to ONNX.")
        inner = graph("Add", graph("Mul", products(additive), float(term.gamma)), float(term.coef0))
        if isinstance(term, kernels.Polynomial):
            return graph("Pow", inner, float(term.degree))
        return graph("Tanh", inner)

    return kernel._fold(
        evaluate,
        lambda node, left, right: graph("Add" if isinstance(node, kernels.Sum) else "Mul", left, right),
    )
