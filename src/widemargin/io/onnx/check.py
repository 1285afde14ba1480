"""Whether a graph gives its model's answers. It runs in onnx's own evaluator, so no runtime is needed."""

import warnings
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from widemargin.io.exported import difference
from widemargin.io.sample_rows import as_input, sample_rows

_METHODS = {
    "label": "predict",
    "prediction": "predict",
    "scores": "decision_function",
    "probabilities": "predict_proba",
    "widemargin_features": "transform",
}


def graph_difference(graph: onnx.ModelProto, model: Any, names: list[str] | None) -> str | None:
    """How the two differ on rows like the model's own, if they do. ``names`` are the separate columns'."""
    rows, inputs = sample_rows(model), {}
    # Neither side's warnings, about the names of columns or an overflow, are about the user's own rows.
    with warnings.catch_warnings(action="ignore"):
        for each in graph.graph.input:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type)
            values = rows if names is None else rows[:, [names.index(each.name)]]
            inputs[each.name] = (
                values.astype(str).astype(object) if dtype.kind == "O" else values.astype(dtype)
            )
        outputs = ReferenceEvaluator(graph).run(None, inputs)
        for output, found in zip(graph.graph.output, outputs, strict=True):
            expected = getattr(model, _METHODS[output.name])(as_input(model, rows))
            if fault := difference(
                output.name.removeprefix("widemargin_"), np.asarray(found), expected, model
            ):
                return fault
    return None
