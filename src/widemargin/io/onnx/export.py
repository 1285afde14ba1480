"""A model as an ONNX graph of its own.

Learners use only the core operators. ONNX's own SVM operators store float32, which loses a Gaussian kernel on
unscaled data, and they have neither sums of kernels nor one score a class.
"""

from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import is_classifier

from widemargin.io.exported import steps_to_export
from widemargin.io.preprocessing import Preprocessor
from widemargin.kernels import PolynomialMap

if TYPE_CHECKING:
    from onnx import ModelProto

    from widemargin.io.onnx.graph import Graph
    from widemargin.io.onnx.learners import Prediction

_OUTPUTS = ("label", "scores", "probabilities", "prediction")
# skl2onnx asks for each of these apart from its learner, so each is checked in a graph of its own.
_OWN_STEPS = (Preprocessor, PolynomialMap)


def to_onnx(
    model: Any, *, dtype: Any = None, probabilities: bool = False, compute_dtype: Any = np.float64
) -> "ModelProto":
    """A fitted model as an ONNX graph. Needs the extra ``onnx``.

    The input ``X`` has one row an example. A model with columns of categories or dates has an input for each
    column instead, under its name, of shape (rows, 1). A regressor's output is ``prediction``. Other models
    have ``label``, which is ``predict``, and ``scores``, which is ``decision_function``.

    Parameters
    ----------
    model : estimator
        A learner of this package, alone or in a ``Pipeline`` after scalers, imputers and encoders. It may be
        inside a search, a ``CalibratedClassifierCV`` or a classifier with a threshold.
    dtype : {numpy.float32, numpy.float64}, optional
        The type of the numbers that go in and come out. By default it is float32, unless rounding to that
        would change the answers, as with timestamps.
    probabilities : bool, default=False
        Add the output ``probabilities``, which is ``predict_proba``.
    compute_dtype : {numpy.float64, numpy.float32}, default=numpy.float64
        The type of the constants and the arithmetic. float32 is for runtimes that lack float64.

    Returns
    -------
    onnx.ModelProto

    Raises
    ------
    ValueError
        If the graph would not predict as the model does. The message says why.

    Notes
    -----
    **What can be exported.** Anything that is not listed here is refused by name. For scikit-learn's other
    steps and wrappers, see `register_skl2onnx`.

    - The learner may be any but `LatentSVC`, with any kernel that is not your own function.
    - The steps before it may be the preprocessing of ``widemargin train`` (but not of free text),
      `PolynomialMap`, ``StandardScaler``, ``MinMaxScaler``, ``MaxAbsScaler``, ``RobustScaler``,
      ``SimpleImputer``, ``OneHotEncoder``, ``OrdinalEncoder``, ``TargetEncoder`` and ``ColumnTransformer``.
    - The wrappers around it may be searches, ``CalibratedClassifierCV``, ``FixedThresholdClassifier``,
      ``TunedThresholdClassifierCV``, ``FrozenEstimator`` and `VirtualSupportVectors`.

    **Inputs and outputs.** ``X`` holds dense numbers, or for a precomputed kernel the kernel's values. Each
    output has the shape of the method that it stands for. ``label`` is the class as a number or as text, 1 or
    −1 for `OneClassSVM`, or a 0/1 matrix if rows have many labels. A model without a ``decision_function``
    has no ``scores``.

    Where each column has an input of its own, columns without names are called ``x0``, ``x1`` and so on, and
    a name that an output also has gains an underscore.

    - Numbers, durations and times of day are numbers, the last two in seconds. An empty cell is NaN.
    - Categories are text, and an empty cell is ``""``. After ``widemargin train``, a category may be spelt as
      in training, or in lower, upper or title case. Any other spelling is an unknown category, which makes
      the runtime fail only under an encoder with ``handle_unknown="error"``. The runtime needs the
      ``LabelEncoder`` of ``ai.onnx.ml``.
    - Dates are text in ISO 8601, such as ``2024-02-01``, ``2024-02-01 13:05`` or
      ``2024-02-01T13:05:09.5+01:00``, and an empty cell is ``""``. A date in another form makes the runtime
      fail. The runtime needs opset 20.

    **The graph.** A learner uses the core operators of opset 13. The minmax, intersection, χ² and Laplacian
    kernels loop over the features with ``Scan``. A graph cannot refuse negative input, for which the first
    three of those are not defined.

    **The check.** Each graph runs in onnx's own evaluator on up to 32 rows like the model's own, which are
    drawn from the support vectors or the weights and carried back through the steps. It is refused if its
    answers differ from the model's by more than rounding, so ``compute_dtype=np.float32`` is refused for a
    model that float32 would change. A linear learner whose weights cancel a large offset, as in the
    difference of two timestamps, records that in ``cancellation_``, and the check's rows then get such an
    offset.

    Examples
    --------
    >>> from widemargin import SVC
    >>> graph = to_onnx(SVC().fit([[0.0], [1.0]], ["no", "yes"])).graph
    >>> [output.name for output in graph.output]
    ['label', 'scores']
    """
    real = _float_type("compute_dtype", compute_dtype)
    choices = [np.dtype(np.float32), real] if dtype is None else [_float_type("dtype", dtype)]
    if choices[0].itemsize > real.itemsize:
        raise ValueError("A graph that computes in float32 takes and gives float32. Leave dtype as it is.")
    if isinstance(model, _OWN_STEPS):
        raise ValueError(f"{type(model).__name__} cannot be exported alone: it is not a learner.")
    return checked_graph(model, list(dict.fromkeys(choices)), real, probabilities)


def checked_graph(model: Any, dtypes: list[Any], real: np.dtype[Any], probabilities: bool) -> "ModelProto":
    """With the first of these types of input and output that keeps the model's answers."""
    if not find_spec("onnx"):
        raise ImportError("Export to ONNX needs the onnx package: pip install onnx")
    from widemargin.io.onnx.check import graph_difference

    for dtype in dtypes:
        graph, names = _translated(model, dtype, real, probabilities)
        if not (fault := graph_difference(graph, model, names)):
            return graph
    if real == np.float32:
        cure = "float32 is too coarse for this model. Compute in float64, or scale the features first."
    elif dtype == np.float32:
        cure = "float32 is too coarse for its input or output. Use float64."
    else:
        cure = "Scale the features, or predict with widemargin."
    raise ValueError(f"The ONNX graph is refused, since {fault}. {cure}")


def _translated(
    model: Any, dtype: Any, real: np.dtype[Any], probabilities: bool
) -> tuple["ModelProto", list[str] | None]:
    """The graph, and the names of the columns if each is an input."""
    from widemargin.io.onnx.columns import Numbers, Table, TextInMatrixError
    from widemargin.io.onnx.graph import Graph
    from widemargin.io.onnx.models import prediction
    from widemargin.io.onnx.steps import transformed

    translate: Any = transformed if isinstance(model, _OWN_STEPS) else prediction
    names = None
    steps = steps_to_export(model)
    try:
        graph = Graph(real)
        # A model that does not take rows has no width, and is refused below.
        X = graph.input(0, "X", dtype, getattr(steps[0], "n_features_in_", 0))
        found = translate(graph, model, Numbers(graph, graph.cast(X)))
    except TextInMatrixError:
        graph, names = Graph(real), column_names(steps[0])

        def column(position: int, name: str, as_text: bool) -> str:
            return graph.input(position, name, object if as_text else dtype, 1)

        table = Table(graph, [partial(column, *each) for each in enumerate(names)])
        found = translate(graph, model, table)
    if translate is transformed:
        features, width = graph.cast(found.numbers(), dtype), len(model.get_feature_names_out())
        graph.output("widemargin_features", features, dtype, width)
        return graph.finish(type(model).__name__), names
    if probabilities and not found.probabilities:
        raise ValueError(
            f"This {type(steps[-1]).__name__} has no probabilities to export. A classifier has them if it is "
            "fitted with probability=True (train --probability)."
        )
    _declare_outputs(graph, model, found, dtype, probabilities)
    return graph.finish(type(steps[-1]).__name__), names


def register_skl2onnx(*, compute_dtype: Any = np.float64) -> None:
    """Let ``skl2onnx.to_onnx`` export this package's estimators, alone or in any pipeline that it supports.

    Inputs, outputs and options are those that skl2onnx has for scikit-learn's SVMs.

    Parameters
    ----------
    compute_dtype : {numpy.float64, numpy.float32}, default=numpy.float64
        The type of the arithmetic within this package's estimators, as in `to_onnx`.

    Notes
    -----
    Install ``skl2onnx`` yourself, and give it a ``target_opset`` of at least 13. Options such as ``zipmap``
    work as usual. Under ``widemargin run``, the estimators are registered already.

    Each estimator is checked as in `to_onnx`, and is refused if float32 input would change its answers. From
    scikit-learn 1.10, a ``CalibratedClassifierCV`` around an estimator that has probabilities is refused,
    since skl2onnx calibrates scores. Use `to_onnx` for that.
    """
    real = _float_type("compute_dtype", compute_dtype)
    if not find_spec("skl2onnx"):
        raise ImportError("register_skl2onnx needs skl2onnx: pip install skl2onnx")
    from widemargin.io.onnx.converters import register

    register(real)


def _float_type(name: str, dtype: Any) -> np.dtype[Any]:
    found: np.dtype[Any] = np.dtype(dtype)
    if found not in (np.float32, np.float64):
        raise ValueError(f"{name} must be float32 or float64, not {found}.")
    return found


def column_names(first: Any) -> list[str]:
    """The columns' names. One that an output or an earlier column has gains underscores."""
    given = first._names() if isinstance(first, Preprocessor) else getattr(first, "feature_names_in_", None)
    taken, names = set(_OUTPUTS), []
    for position, name in enumerate([""] * first.n_features_in_ if given is None else given):
        name = name or f"x{position}"
        while name in taken:
            name += "_"
        taken.add(name)
        names.append(name)
    return names


def _declare_outputs(
    graph: "Graph", model: Any, found: "Prediction", dtype: Any, probabilities: bool
) -> None:
    if found.winners and found.multilabel:
        graph.output("label", found.winners, np.int64, found.n_scores)
    elif found.winners:
        classes = label_values(model, graph.real)
        graph.output("label", graph("Gather", classes, found.winners), classes.dtype)
    if found.scores:
        shape = [found.n_scores] if found.n_scores > 1 else []
        scores = graph.cast(graph("Reshape", found.scores, [-1, *shape]), dtype)
        graph.output("scores" if found.winners else "prediction", scores, dtype, *shape)
    if probabilities and found.probabilities:
        graph.output("probabilities", graph.cast(found.probabilities(), dtype), dtype, len(model.classes_))


def label_values(model: Any, real: np.dtype[Any]) -> Any:
    """What ``predict`` may give, in the type that it has as a constant of the graph."""
    classes = model.classes_ if is_classifier(model) else np.array([-1, 1])
    if classes.dtype.kind in "OT" and not isinstance(classes[0], str):
        classes = np.array(classes.tolist())
    if classes.dtype.kind == "f" and np.array_equal(classes.astype(real), classes):
        return classes.astype(real)
    if classes.dtype.kind in "if":
        return classes.astype(np.int64)  # classes are whole numbers
    if classes.dtype.kind in "bu":
        return classes
    if all(isinstance(label, str | bytes) for label in classes):
        return classes.astype(object)
    raise ValueError(f"ONNX has numbers and text as labels, and not {type(classes[0]).__name__}.")
