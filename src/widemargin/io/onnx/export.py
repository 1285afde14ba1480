"""Models as ONNX graphs.

The graphs use only the core operators, in float64. ONNX's own SVM operators store float32, which loses a
Gaussian kernel on unscaled data, and they have neither sums of kernels nor one score a class.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn import preprocessing
from sklearn.base import is_classifier, is_regressor

from widemargin._arrays import dense
from widemargin.estimators.kernel.classifier import KernelClassifier
from widemargin.io.exported import ExportedModel, exported_model, split_model
from widemargin.io.onnx.kernels import kernel_values
from widemargin.io.preprocessing import Preprocessor

if TYPE_CHECKING:
    from onnx import ModelProto

    from widemargin.io.onnx.graph import Graph


def to_onnx(model: Any, *, dtype: Any = np.float32) -> "ModelProto":
    """A fitted model as an ONNX graph. Needs the extra ``onnx``.

    The input ``X`` has one row an example. A regressor's output is ``prediction``. Other models have
    ``label``, and ``scores``, which is ``decision_function``. Classes vote, even with ``probability=True``.

    Parameters
    ----------
    model : estimator
        A learner of this package, alone or in a ``Pipeline`` after scalers.
    dtype : {numpy.float32, numpy.float64}, default=numpy.float32
        The type of the input, and of the numbers that come out.

    Returns
    -------
    onnx.ModelProto

    Raises
    ------
    ValueError
        If ONNX cannot express the model. The message says which part.

    Examples
    --------
    >>> from widemargin import SVC
    >>> graph = to_onnx(SVC().fit([[0.0], [1.0]], ["no", "yes"])).graph
    >>> [output.name for output in graph.output]
    ['label', 'scores']
    """
    from widemargin.io.onnx.graph import Graph

    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {np.dtype(dtype)}.")
    steps, learner = split_model(model)
    exported = exported_model(learner)
    graph = Graph()
    points = graph.cast("X", np.float64)
    for step in steps:
        points = _transformed(graph, step, points)
    scores = _scores(graph, exported, points)

    if is_regressor(learner) and len(exported.intercepts) > 1:
        graph.output("prediction", graph.cast(scores, dtype), dtype, len(exported.intercepts))
    elif is_regressor(learner):
        graph.output("prediction", graph.cast(graph("Reshape", scores, [-1]), dtype), dtype)
    else:
        classes = _labels(learner.classes_) if is_classifier(learner) else np.array([-1, 1])
        winners, scores, shape = _decided(graph, learner, exported, scores)
        label = graph("Gather", classes, winners)
        # The graph widens its constants to 64 bits.
        graph.output("label", label, {"i": np.int64, "f": np.float64}.get(classes.dtype.kind, classes.dtype))
        graph.output("scores", graph.cast(scores, dtype), dtype, *shape)
    return graph.finish(type(learner).__name__, dtype, [*steps, learner][0].n_features_in_)


def _labels(classes: Any) -> Any:
    if classes.dtype.kind in "OT" and not isinstance(classes[0], str):
        classes = np.array(classes.tolist())
    if classes.dtype.kind in "biuf":
        return classes
    if all(isinstance(label, str | bytes) for label in classes):
        return classes.astype(object)
    raise ValueError(f"ONNX has numbers and text as labels, and not {type(classes[0]).__name__}.")


def _transformed(graph: "Graph", step: Any, points: str) -> str:
    kind = type(step)
    if kind is preprocessing.MinMaxScaler:
        points = graph("Add", graph("Mul", points, step.scale_), step.min_)
        return graph("Clip", points, *map(float, step.feature_range)) if step.clip else points
    if kind is preprocessing.StandardScaler:
        center = step.mean_ if step.with_mean else None
    elif kind is preprocessing.MaxAbsScaler:
        center = None
    elif kind is preprocessing.RobustScaler:
        center = step.center_
    elif kind is Preprocessor and step.categories_ is None:
        center = step.center_
        fill = 0.0 if step.fill_ is None else step.fill_
        points = graph("Where", graph("Equal", points, points), points, fill)
    elif kind is Preprocessor:
        raise ValueError(
            "This model has columns of categories, and an ONNX graph takes only numbers. "
            "Train it without them (--ignore)."
        )
    else:
        raise ValueError(f"The step {kind.__name__} cannot be exported to ONNX. Export the learner alone.")
    if center is not None:
        points = graph("Sub", points, center)
    if step.scale_ is not None:
        points = graph("Div", points, step.scale_)
    return graph("Clip", points, -1.0, 1.0) if getattr(step, "clip", False) else points


def _scores(graph: "Graph", exported: ExportedModel, points: str) -> str:
    """One column for each score, or for each pair of classes."""
    coefficients, vectors = exported.coefficients, exported.vectors
    if exported.kernel is None:
        values = graph("Gather", points, vectors[:, 0], axis=1)
    else:
        graph.reserve(8 * vectors.shape[0] * vectors.shape[1])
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
    i, j = np.triu_indices(k, 1)
    sides = [graph("Gather", joined, columns, axis=1) for columns in (i * (k - 1) + j - 1, j * (k - 1) + i)]
    return graph("Add", graph("Add", *sides), exported.intercepts)


def _decided(
    graph: "Graph", learner: Any, exported: ExportedModel, scores: str
) -> tuple[str, str, list[int]]:
    """Each row's class, by its position; ``decision_function``; and the shape of one row of that."""
    n_scores = len(exported.intercepts)
    if n_scores == 1:
        scores = graph("Reshape", scores, [-1])
        second = graph("GreaterOrEqual" if isinstance(learner, KernelClassifier) else "Greater", scores, 0.0)
        return graph.cast(second, np.int64), scores, []
    if exported.counts is None:
        return graph("ArgMax", scores, axis=1, keepdims=0), scores, [n_scores]

    k = len(exported.counts)
    i, j = np.triu_indices(k, 1)
    columns = np.zeros((k, k), np.int64)
    columns[i, j], columns[j, i] = np.arange(n_scores), n_scores + np.arange(n_scores)
    columns = columns[~np.eye(k, dtype=bool)].reshape(k, k - 1)

    def by_class(for_first: str, for_second: str) -> str:
        both = graph("Concat", for_first, for_second, axis=1)
        return graph("ReduceSum", graph("Gather", both, columns, axis=1), [2], keepdims=0)

    def votes(first_wins: str) -> str:
        wins = graph.cast(graph(first_wins, scores, 0.0), np.float64)
        return by_class(wins, graph("Sub", 1.0, wins))

    # A model from LIBSVM gives a tie to the class that its file lists first.
    listed = np.searchsorted(learner.classes_, getattr(learner, "label_order_", learner.classes_))
    winners = graph("ArgMax", graph("Sub", votes("Greater"), np.argsort(listed) / k), axis=1, keepdims=0)
    if learner.decision_function_shape == "ovo":
        return winners, scores, [n_scores]
    # scikit-learn's form: the votes, plus the summed scores squeezed into (−1/3, 1/3).
    sums = by_class(scores, graph("Neg", scores))
    squeezed = graph("Div", sums, graph("Mul", graph("Add", graph("Abs", sums), 1.0), 3.0))
    ranked = graph("Add", votes("GreaterOrEqual"), squeezed)
    return graph("ArgMax", ranked, axis=1, keepdims=0) if learner.break_ties else winners, ranked, [k]
