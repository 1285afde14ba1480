"""Converters that let skl2onnx export this package's estimators, with the operators of `to_onnx`.

Their outputs are those that skl2onnx gives for scikit-learn's SVMs, on which its wrappers' converters rely.
"""

from functools import partial
from typing import Any

import numpy as np
import onnx
import skl2onnx
import sklearn
from skl2onnx._parse import _parse_sklearn_classifier
from skl2onnx.common import data_types
from sklearn.base import ClassifierMixin, TransformerMixin, is_classifier

from widemargin.estimators.pipelines import steps_of
from widemargin.io.exported import model_to_export, steps_to_export
from widemargin.io.model_file.calibrators import calibrator_input
from widemargin.io.model_file.classes import own_estimators
from widemargin.io.onnx.columns import Columns, Numbers, Table, TextInMatrixError
from widemargin.io.onnx.export import checked_graph, column_names, label_values
from widemargin.io.onnx.graph import ML_OPSET, Graph
from widemargin.io.onnx.learners import n_decisions
from widemargin.io.onnx.models import prediction
from widemargin.io.onnx.steps import transformed
from widemargin.models.model import Model
from widemargin.patching import restore_names_in

_CLASSIFIER_OPTIONS = {
    "zipmap": [True, False, "columns"],
    "nocl": [True, False],
    "output_class_labels": [False, True],
    "raw_scores": [True, False],
}


def register(real: np.dtype[Any]) -> None:
    # If it was imported under `patch_sklearn`, skl2onnx takes our classes for scikit-learn's.
    restore_names_in("skl2onnx")
    for name, kind in own_estimators().items():
        extras = (
            {"parser": _parse, "options": _CLASSIFIER_OPTIONS} if issubclass(kind, ClassifierMixin) else {}
        )
        alias = name.replace(".", "_")
        skl2onnx.update_registered_converter(kind, alias, _declare_types, partial(_convert, real), **extras)


def _model_in(estimator: Any) -> Model:
    return model_to_export(steps_to_export(estimator)[-1], keep_vectors=True)


def _parse(scope: Any, model: Any, inputs: Any, custom_parsers: Any = None) -> Any:
    """Only the probabilities of one class a row become a map from each class."""
    if not (fitted := _model_in(model)).calibration or fitted.multilabel:
        scope.add_options(id(model), {"zipmap": False})
    return _parse_sklearn_classifier(scope, model, inputs, custom_parsers=custom_parsers)


def _takes_double(operator: Any) -> bool:
    return any(isinstance(variable.type, data_types.DoubleTensorType) for variable in operator.inputs)


def _classes(model: Any) -> Any:
    """skl2onnx has whole numbers and text as labels."""
    classes = label_values(model, np.dtype(np.float64))
    return classes if classes.dtype == object else classes.astype(np.int64)


def _declare_types(operator: Any) -> None:
    model, (*labels, numbers) = operator.raw_operator, operator.outputs
    width: int | None
    if isinstance(model, TransformerMixin):
        width = len(model.get_feature_names_out())
    elif (fitted := _model_in(model)).task == "classification":
        is_text = _classes(model).dtype == object
        k, kind = len(fitted.classes), data_types.StringTensorType if is_text else data_types.Int64TensorType
        labels[0].type = kind([None, k] if fitted.multilabel else [None])
        # Probabilities have a column for each class, but the raw scores may have one for each pair.
        width = k if n_decisions(fitted) <= k else None
    else:
        width = n_decisions(fitted)
        for label in labels:
            label.type = data_types.Int64TensorType([None, 1])
    kind = data_types.DoubleTensorType if _takes_double(operator) else data_types.FloatTensorType
    numbers.type = kind([None, width])


def _columns(graph: Graph, operator: Any) -> Columns:
    """One matrix, or an input for each column of a data frame. Those are matched by name if they can be."""
    variables = list(operator.inputs)
    if len(variables) == 1 and not isinstance(variables[0].type, data_types.StringTensorType):
        return Numbers(graph, graph.cast(variables[0].full_name))
    by_name = {variable.raw_name: variable for variable in variables}
    if set(names := column_names(operator.raw_operator)) <= by_name.keys():
        variables = [by_name[name] for name in names]
    if len(variables) != len(names):
        return Numbers(graph, graph("Concat", *(graph.cast(each.full_name) for each in variables), axis=1))

    def column(variable: Any, as_text: bool) -> str:
        if as_text and not isinstance(variable.type, data_types.StringTensorType):
            raise TextInMatrixError(f"The input {variable.raw_name!r} must be text: categories, or dates.")
        return str(variable.full_name)

    return Table(graph, [partial(column, variable) for variable in variables])


def _refuse_other_calibrator_input(scope: Any, model: Any) -> None:
    """skl2onnx gives a ``CalibratedClassifierCV``'s calibrators the scores, whatever they were fitted on."""
    for operator in scope.operators.values():
        for fold in getattr(operator.raw_operator, "calibrated_classifiers_", ()):
            estimator, response = calibrator_input(fold, sklearn.__version__)
            if response != "scores" and any(step is model for step in steps_of(estimator)):
                raise ValueError(
                    f"scikit-learn {sklearn.__version__} calibrates this {type(model).__name__}'s "
                    "probabilities, and skl2onnx would calibrate its scores. Use widemargin.io.to_onnx."
                )


def _convert(real: np.dtype[Any], scope: Any, operator: Any, container: Any) -> None:
    model, graph = operator.raw_operator, Graph(real, scope.get_unique_variable_name("widemargin") + "_")
    columns, labels = _columns(graph, operator), []
    if isinstance(model, TransformerMixin):
        numbers = transformed(graph, model, columns).numbers()
    else:
        found = prediction(graph, model, columns)
        numbers = str(found.scores)
        if found.winners:
            labels = [found.winners if found.multilabel else graph("Gather", _classes(model), found.winners)]
        if not is_classifier(model):
            labels = [graph("Reshape", label, [-1, 1]) for label in labels]
        elif found.probabilities and not container.get_options(model, {"raw_scores": False})["raw_scores"]:
            numbers = found.probabilities()
        elif found.n_scores == 1:
            numbers = graph("Mul", numbers, [-1.0, 1.0])
    results = [*labels, graph.cast(numbers, np.float64 if _takes_double(operator) else np.float32)]

    has_probabilities = hasattr(model, "predict_proba")
    checked_graph(
        model, [np.dtype(np.float64 if _takes_double(operator) else np.float32)], real, has_probabilities
    )
    _refuse_other_calibrator_input(scope, model)
    if container.target_opset < graph.opset:
        raise ValueError(f"{type(model).__name__} needs a target_opset of at least {graph.opset}.")
    for constant in graph.constants:
        content = list(constant.string_data) or constant  # of a tensor, skl2onnx copies only numbers
        container.add_initializer(constant.name, constant.data_type, list(constant.dims), content)
    for node in graph.nodes:
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        inputs, outputs = list(node.input), list(node.output)
        version = ML_OPSET if node.domain else None
        container.add_node(node.op_type, inputs, outputs, node.domain, version, outputs[0], **attributes)
    for result, variable in zip(results, operator.outputs, strict=True):
        container.add_node(
            "Identity", result, variable.full_name, name=scope.get_unique_operator_name("Identity")
        )
