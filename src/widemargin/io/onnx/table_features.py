"""`TableFeatures` as ONNX operators."""

import numpy as np

from widemargin._arrays import Floats
from widemargin.io.onnx.columns import Columns
from widemargin.io.onnx.dates import days_since
from widemargin.io.onnx.encoders import category_codes
from widemargin.io.onnx.graph import Graph
from widemargin.io.preprocessing import Preprocessor
from widemargin.io.table_features import (
    HARD_LIMIT,
    RAMP_SIZE,
    SOFT_LIMIT,
    VALUE_SIZE,
    TableFeatures,
    level_size,
)


def refuse_text(step: Preprocessor) -> None:
    if step.vocabularies_:
        raise ValueError(
            "This model has a column of free text, and ONNX has no standard operator that splits text into "
            "words. Train it with --ignore for that column, or predict with widemargin."
        )


def table_features(graph: Graph, step: TableFeatures, columns: Columns) -> str:
    refuse_text(step)
    assert step.fill_ is not None
    cells = []
    for j, known in enumerate(step.categories_ or [None] * step.n_features_in_):
        if known:
            cells.append(graph.cast(category_codes(graph, columns.text(j), known)))
        else:
            cells.append(
                days_since(graph, columns.text(j), 0) if j in step.dates_ else columns.select([j]).numbers()
            )
    numbers = [cells[j] for j in step._numeric_columns()]
    for j, (values, means) in sorted(step.means_.items()):
        keys = graph.cast(
            graph("Where", graph("Equal", cells[j], cells[j]), cells[j], step.fill_[j]), np.float32
        )
        places = graph.look_up(
            keys, {value: place for place, value in enumerate(values.tolist())}, len(values)
        )
        numbers += [graph("Gather", column, places) for column in means.T]
    blocks = [_expanded(graph, number, **shape) for number, shape in zip(numbers, step.shapes_, strict=True)]
    parts = [part for block in blocks for part in block]
    if len(step.whitened_):
        plain = graph("Concat", *(blocks[k][0] for k in step._ramped()), axis=1)
        whitened = graph("MatMul", graph("Sub", plain, step.mean_values_), step.whitening_)
        parts.append(_softly_clipped(graph, whitened))
    for j, levels in step.levels_.items():
        flags = graph.cast(graph("Equal", cells[j], levels.astype(np.float64)))
        parts.append(graph("Mul", flags, level_size(levels)))
    return graph("Sub", graph("Concat", *parts, axis=1), step.origin_)


def _expanded(
    graph: Graph, values: str, centre: float, spread: float, knots: Floats, gaps: bool
) -> list[str]:
    known = graph("Equal", values, values)
    x = graph("Where", known, values, centre)
    parts = [_softly_clipped(graph, graph("Div", graph("Sub", x, centre), spread))]
    if len(knots):
        ramps = graph("Clip", graph("Div", graph("Sub", x, knots[:-1]), np.diff(knots)), 0.0, 1.0)
        parts.append(graph("Mul", ramps, RAMP_SIZE))
    if gaps:
        parts.append(graph.cast(graph("Not", known)))
    return parts


def _softly_clipped(graph: Graph, z: str) -> str:
    z = graph("Clip", z, -HARD_LIMIT, HARD_LIMIT)
    softening = graph("Sqrt", graph("Add", graph("Div", graph("Mul", z, z), SOFT_LIMIT**2), 1.0))
    return graph("Div", graph("Mul", z, VALUE_SIZE), softening)
