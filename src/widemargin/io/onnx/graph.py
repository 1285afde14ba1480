"""An ONNX graph written as expressions: each operator returns the name of its result."""

from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np

import widemargin

try:
    import onnx
except ModuleNotFoundError as error:
    raise ImportError('Export to ONNX needs the extra: pip install "widemargin[onnx]"') from error

# Old enough for any runtime in use, and the first in which reductions and reshapes take their axes as inputs.
_OPSET, _IR_VERSION = 13, 7
# Protocol buffers hold at most 2 GB.
_MOST_BYTES = 2**31 - 2**20


class Graph:
    """Gathers nodes and constants. An operand is a result's name, or an array, which becomes a constant."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._outputs: list[Any] = []
        self._serials = count()
        self._bytes = 0

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        result = f"{operator}_{next(self._serials)}"
        self._nodes.append(onnx.helper.make_node(operator, names, [result], **attributes))
        return result

    def cast(self, operand: str, dtype: Any) -> str:
        return self("Cast", operand, to=_element_type(dtype))

    def sum_over_features(self, term: Callable[["Graph", str, str], str], points: str, vectors: Any) -> str:
        """``Σ_j term(points[:, j], vectors[:, j])`` for every point and vector.

        It is a loop, since all the terms at once would take memory for each feature of each pair.
        """
        body = Graph()
        body._serials = self._serials
        total, x, y = (f"{name}_{next(self._serials)}" for name in ("total", "x", "y"))
        added = body("Add", total, term(body, body("Unsqueeze", x, [1]), y))
        *inputs, output = (
            onnx.helper.make_tensor_value_info(name, _element_type(np.float64), None)
            for name in (total, x, y, added)
        )
        loop = onnx.helper.make_graph(body._nodes, added, inputs, [output], body._constants)
        zeros = self("Expand", 0.0, self.pair_shape(points, vectors))
        return self("Scan", zeros, self("Transpose", points), vectors.T, body=loop, num_scan_inputs=2)

    def pair_shape(self, points: str, vectors: Any) -> str:
        return self("Concat", self("Slice", self("Shape", points), [0], [1]), [len(vectors)], axis=0)

    def reserve(self, n_bytes: int) -> None:
        """Refuse a constant that will not fit, before it is made."""
        if self._bytes + n_bytes > _MOST_BYTES:
            raise ValueError("This model is too large for ONNX: its dense arrays take more than 2 GB.")

    def output(self, name: str, operand: str, dtype: Any, *shape: int) -> None:
        """Declare a result, with one entry of ``shape`` for each row of the input."""
        self._nodes.append(onnx.helper.make_node("Identity", [operand], [name]))
        self._outputs.append(onnx.helper.make_tensor_value_info(name, _element_type(dtype), ["N", *shape]))

    def finish(self, name: str, dtype: Any, n_features: int) -> onnx.ModelProto:
        """The model, whose input is ``X``."""
        X = onnx.helper.make_tensor_value_info("X", _element_type(dtype), ["N", int(n_features)])
        return onnx.helper.make_model(
            onnx.helper.make_graph(self._nodes, name, [X], self._outputs, self._constants),
            opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
            producer_name="widemargin",
            producer_version=widemargin.__version__,
        )

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        if array.dtype.kind in "fi":
            array = array.astype(np.float64 if array.dtype.kind == "f" else np.int64, copy=False)
        self.reserve(array.nbytes)
        self._bytes += array.nbytes
        name = f"constant_{next(self._serials)}"
        self._constants.append(onnx.numpy_helper.from_array(array, name))
        return name


def _element_type(dtype: Any) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
