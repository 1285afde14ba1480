"""Kernel values between a graph's points and the support vectors, as ONNX operators.

A kernel has no second formula for ONNX. Its own `_formula` runs on tensors whose arithmetic adds operators to
the graph.
"""

from collections.abc import Callable
from functools import cache, partial, partialmethod
from types import SimpleNamespace
from typing import Any

import numpy as np

from widemargin._arrays import Floats
from widemargin.io.onnx.graph import Graph
from widemargin.kernels import Kernel
from widemargin.kernels.additive import Additive, FeatureSum, Pairs, ScaledDot


class _Tensor:
    """A result in a graph. ``add`` adds it and names it, and waits until the result is used."""

    __array_ufunc__ = None  # an array on the left of an operator defers to this class

    def __init__(self, graph: Graph, add: Callable[[], str]) -> None:
        self._graph, self.name = graph, cache(add)

    def apply(self, operator: str, *others: Any, reflected: bool = False) -> "_Tensor":
        operands = [self.name(), *(x.name() if isinstance(x, _Tensor) else np.float64(x) for x in others)]
        result = self._graph(operator, *operands[:: -1 if reflected else 1])
        return _Tensor(self._graph, lambda: self._graph.cast(result) if operator == "Equal" else result)

    def __pow__(self, power: float) -> "_Tensor":
        return self.apply("Sqrt") if power == 0.5 else self.apply("Pow", power)

    __add__ = __radd__ = partialmethod(apply, "Add")
    __mul__ = __rmul__ = partialmethod(apply, "Mul")
    __sub__, __rsub__ = partialmethod(apply, "Sub"), partialmethod(apply, "Sub", reflected=True)
    __truediv__, __rtruediv__ = partialmethod(apply, "Div"), partialmethod(apply, "Div", reflected=True)
    __eq__ = partialmethod(apply, "Equal")


def kernel_values(graph: Graph, kernel: Kernel, points: str, vectors: Floats) -> str:
    """A row for each point, and a column for each vector. Terms share the sums that they have in common."""

    def full_like(_: _Tensor, value: float) -> _Tensor:
        return _Tensor(graph, lambda: graph("Expand", float(value), graph.pair_shape(points, vectors)))

    def pairs(additive: FeatureSum, points: str = points, vectors: Floats = vectors) -> Pairs:
        if isinstance(additive, ScaledDot):
            used = np.flatnonzero(scales := additive.for_width(vectors.shape[1]))
            scaled = graph("Mul", graph("Gather", points, used, axis=1), scales[used])
            return pairs(Additive.DOT, scaled, additive.apply(vectors)[:, used])
        products, norms, distances = (
            _Tensor(graph, partial(add, graph, additive, points, vectors))
            for add in (_products, _point_norms, _distances)
        )
        own_norms = np.einsum("ij,ij->i", vectors, vectors) if additive == Additive.DOT else vectors.sum(1)
        return Pairs(products, norms, own_norms, distances)

    xp = SimpleNamespace(full_like=full_like, exp=lambda x: x.apply("Exp"), tanh=lambda x: x.apply("Tanh"))
    return str(kernel._evaluate({additive: pairs(additive) for additive in kernel._additives}, xp).name())


def _products(graph: Graph, additive: Additive, points: str, vectors: Floats) -> str:
    if additive == Additive.DOT:
        return graph("MatMul", points, vectors.T)
    return graph.sum_over_features(lambda body, x, y: body("Min", x, y), points, vectors)


def _point_norms(graph: Graph, additive: Additive, points: str, vectors: Floats) -> str:
    return graph("ReduceSum", graph("Mul", points, points) if additive == Additive.DOT else points, [1])


def _distances(graph: Graph, additive: Additive, points: str, vectors: Floats) -> str:
    if additive != Additive.DOT:
        term = _chi2_term if additive == Additive.CHI2 else _absolute_difference
        return graph.sum_over_features(term, points, vectors)
    # ‖u‖² − 2u·v + ‖v‖² cancels far from the origin, so the origin moves into the data.
    center = np.median(vectors, axis=0) if len(vectors) else np.zeros(vectors.shape[1])
    U, V = graph("Sub", points, center), vectors - center
    both = graph("Add", _point_norms(graph, additive, U, V), np.einsum("ij,ij->i", V, V))
    return graph("Max", graph("Add", both, graph("MatMul", U, -2 * V.T)), 0.0)


def _absolute_difference(graph: Graph, x: str, y: str) -> str:
    return graph("Abs", graph("Sub", x, y))


def _chi2_term(graph: Graph, x: str, y: str) -> str:
    """``(x − y)² / (x + y)``, and zero where both are."""
    difference, total = graph("Sub", x, y), graph("Add", x, y)
    divisor = graph("Add", total, graph.cast(graph("Equal", total, 0.0)))
    return graph("Mul", difference, graph("Div", difference, divisor))
