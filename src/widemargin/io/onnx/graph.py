"""An ONNX graph written as expressions: each operator returns the name of its result."""

from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np
import onnx

import widemargin

# This opset is old enough for any runtime in use, and the first in which reductions take their axes as
# inputs. Only operators that mean the same in later opsets are used, so a graph can join a later one.
_OPSET = 13
# A graph that uses operators for text needs the first opset that has them.
_TEXT_OPSET = 20
_TEXT_OPERATORS = ("RegexFullMatch", "StringConcat", "StringSplit")
_ML_DOMAIN = "ai.onnx.ml"
ML_OPSET = 2
# Protocol buffers hold at most 2 GB, and a megabyte is left for the nodes.
_MOST_CONSTANT_BYTES = 2**31 - 2**20


class Graph:
    """Gathers nodes and constants. An operand is a result's name, or an array, which becomes a constant.

    ``real`` is the type of all the arithmetic. Each name starts with ``prefix``, to differ from users' names.
    """

    def __init__(self, real: Any, prefix: str = "widemargin_") -> None:
        self.real, self.opset = np.dtype(real), _OPSET
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._inputs: dict[int, Any] = {}
        self._outputs: list[Any] = []
        self._prefix, self._serials = prefix, count()
        self._bytes = 0

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        return self.several(1, operator, *operands, **attributes)[0]

    def several(self, n_results: int, operator: str, *operands: Any, **attributes: Any) -> list[str]:
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        results = [self._name(operator) for _ in range(n_results)]
        # onnxruntime 1.20 names a fused node after its parts, and refuses the graph if two names are equal.
        self.nodes.append(onnx.helper.make_node(operator, names, results, name=results[0], **attributes))
        self.opset = _TEXT_OPSET if operator in _TEXT_OPERATORS else self.opset
        return results

    def cast(self, operand: str, dtype: Any = None) -> str:
        """By default to ``real``."""
        return self("Cast", operand, to=_element_type(self.real if dtype is None else dtype))

    def part(self, operand: str, position: int, axis: int = 1) -> str:
        """A slice of length one."""
        return self("Slice", operand, [position], [position + 1], [axis])

    def argmax(self, matrix: str) -> str:
        """Of each row. A tie goes to the first."""
        return self("ArgMax", matrix, axis=1, keepdims=0)

    def largest(self, matrix: str) -> str:
        """A column of each row's maximum. ``ReduceMax`` takes other inputs from opset 18."""
        return self("GatherElements", matrix, self("ArgMax", matrix, axis=1), axis=1)

    def look_up(self, words: str, table: dict[Any, int], default: int) -> str:
        """The keys are strings, or numbers that float32 holds."""
        keys = "keys_floats" if isinstance(next(iter(table), ""), float) else "keys_strings"
        entries = {keys: list(table), "values_int64s": list(table.values())}
        return self("LabelEncoder", words, domain=_ML_DOMAIN, default_int64=default, **entries)

    def sum_over_features(self, term: Callable[["Graph", str, str], str], points: str, vectors: Any) -> str:
        """``Σ_j term(points[:, j], vectors[:, j])`` for every point and vector.

        It is a loop, since all the terms at once would take memory for each feature of each pair.
        """
        body = Graph(self.real, self._name("scan") + "_")
        total, x, y = map(body._name, ("total", "x", "y"))
        added = body("Add", total, term(body, body("Unsqueeze", x, [1]), y))
        loop = body._as_body([body._info(name) for name in (total, x, y)], [body._info(added)])
        zeros = self("Expand", 0.0, self.pair_shape(points, vectors))
        return self("Scan", zeros, self("Transpose", points), vectors.T, body=loop, num_scan_inputs=2)

    def repeat(self, most: int, step: Callable[..., list[str]], *state: str) -> list[str]:
        """``state`` after ``again, *state = step(graph, *state)``, repeated while ``again`` is true."""
        body = Graph(self.real, self._name("loop") + "_")
        before = [body._name("state") for _ in state]
        again, *after = (body("Identity", result) for result in step(body, *before))
        counters = [body._info(body._name("turn"), np.int64, []), body._info(body._name("on"), bool, [])]
        loop = body._as_body(
            [*counters, *map(body._info, before)], [body._info(again, bool, []), *map(body._info, after)]
        )
        return self.several(len(state), "Loop", most, True, *state, body=loop)

    def pair_shape(self, points: str, vectors: Any) -> str:
        return self("Concat", self.part(self("Shape", points), 0, axis=0), [len(vectors)], axis=0)

    def reserve(self, n_bytes: int) -> None:
        """Refuse a constant that will not fit, before it is made."""
        if self._bytes + n_bytes > _MOST_CONSTANT_BYTES:
            raise ValueError("This model is too large for ONNX: its dense arrays take more than 2 GB.")

    def input(self, position: int, name: str, dtype: Any, width: int) -> str:
        """Declare an input, which may have been declared before. They are listed by position."""
        declared = self._info(name, dtype, ["N", int(width)])
        if self._inputs.setdefault(position, declared) != declared:
            raise ValueError(
                f"The column {name!r} is used both as text and as numbers, unlike an ONNX input."
            )
        return name

    def output(self, name: str, operand: str, dtype: Any, *shape: int) -> None:
        """Declare a result, with one entry of ``shape`` for each row of the input."""
        self.nodes.append(onnx.helper.make_node("Identity", [operand], [name]))
        self._outputs.append(self._info(name, dtype, ["N", *shape]))

    def finish(self, name: str) -> onnx.ModelProto:
        inputs = [self._inputs[position] for position in sorted(self._inputs)]
        opsets = [onnx.helper.make_opsetid("", self.opset)]
        if any(node.domain for node in self.nodes):
            opsets.append(onnx.helper.make_opsetid(_ML_DOMAIN, ML_OPSET))
        return onnx.helper.make_model(
            onnx.helper.make_graph(self.nodes, name, inputs, self._outputs, self.constants),
            opset_imports=opsets,
            ir_version=onnx.helper.find_min_ir_version_for(opsets),
            producer_name="widemargin",
            producer_version=widemargin.__version__,
        )

    def _name(self, kind: str) -> str:
        return f"{self._prefix}{kind}_{next(self._serials)}"

    def _info(self, name: str, dtype: Any = None, shape: list[Any] | None = None) -> Any:
        element = _element_type(self.real if dtype is None else dtype)
        return onnx.helper.make_tensor_value_info(name, element, shape)

    def _as_body(self, inputs: list[Any], outputs: list[Any]) -> Any:
        return onnx.helper.make_graph(self.nodes, self._name("body"), inputs, outputs, self.constants)

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        if array.dtype.kind == "f":
            if (largest := abs(array).max(initial=0, where=np.isfinite(array))) > np.finfo(self.real).max:
                raise ValueError(f"This model has the number {largest:.3g}, which overflows {self.real}.")
            array = array.astype(self.real, copy=False)
        elif array.dtype.kind == "i":
            array = array.astype(np.int64, copy=False)
        self.reserve(array.nbytes)
        self._bytes += array.nbytes
        self.constants.append(onnx.numpy_helper.from_array(array, self._name("constant")))
        return str(self.constants[-1].name)


def _element_type(dtype: Any) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
