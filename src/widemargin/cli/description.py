"""Data, models and scores in words."""

import inspect
import re
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from widemargin.auto.machines.importances import importances
from widemargin.auto.metrics import Metric
from widemargin.auto.scorer import Predictions
from widemargin.auto.summary import Summary
from widemargin.cli.report import Report
from widemargin.estimators.learner import model_of
from widemargin.estimators.linear.perceptron import Perceptron
from widemargin.estimators.pipelines import automatic_of, fitted_steps_of, threshold_of
from widemargin.estimators.threshold import rule_of
from widemargin.io.dataset import Dataset, InputSchema
from widemargin.io.phrases import confusion_counts, counted, label_texts, listing, printable, quote
from widemargin.io.preprocessing import Preprocessor
from widemargin.io.table_features import TableFeatures
from widemargin.io.tables import cells
from widemargin.io.tables.schema import Schema
from widemargin.models.expansion import KernelFunctions

# The table of a schema stops at a screenful of columns.
_SHOWN_COLUMNS = 30
# The settings that an automatic learner chooses, beside the kernel.
_CHOSEN_SETTINGS = ("C", "epsilon", "n_components")
_SCALING_WORDS = {
    "standard": "standardised",
    "max": "each divided by its largest magnitude",
    "common": "divided by the largest magnitude",
    None: "not scaled",
}


def describe_data(report: Report, data: Dataset, source: str, task: str) -> None:
    rows, features = data.X.shape
    text = f"{source}: {counted(rows, 'row')}, {counted(features, 'feature')}"
    report.add("Data", text, rows=rows, features=features, notes=data.notes)
    if data.y is None or task == "novelty":
        return
    column = label_column(data.layout)
    if task == "regression":
        kind = f"numbers from {data.y.min():g} to {data.y.max():g} (regression)"
    elif data.y.ndim > 1:
        labels = data.layout["label_set"]
        kind = f"{data.y.sum(axis=1).mean():.3g} a row on average, of {len(labels):,}: {listing(labels)}"
        report.add("", "", classes=labels)
    else:
        classes = np.unique(data.y)
        kind = f"{counted(len(classes), 'class')}: {listing(label_texts(classes))}"
        report.add("", "", classes=classes)
    text = kind if column is None else f"column {title(column)}, with {kind}"
    report.add("Label", text, label=column, task=task)


def label_column(layout: dict[str, Any]) -> str | int | None:
    """The name of a table's label column, or else its number."""
    return None if layout.get("label") is None else _column(layout, layout["label"])


def feature_column(layout: dict[str, Any], j: int) -> str | int:
    """What the training file calls feature ``j``: a column's name or number, or an index."""
    if "features" in layout:
        return _column(layout, layout["features"][j])
    return j + int(layout.get("first_index", 1))


def _column(layout: dict[str, Any], position: int) -> str | int:
    return (layout["names"] and layout["names"][position]) or position + 1


def title(column: str | int) -> str:
    return quote(column) if isinstance(column, str) else str(column)


def describe_preprocessing(report: Report, step: Preprocessor, X: Any = None) -> None:
    """What is done to the columns and, given the training data, how many cells were filled."""
    layout, n = step._input_layout(), step.n_features_in_
    encoded = {j: known for j, known in enumerate(step.categories_ or []) if known}
    column = partial(feature_column, layout)
    numbers = n - len(encoded) - len(step.vocabularies_)
    expands = isinstance(step, TableFeatures)
    scaling = "each as a value and ramps between its quantiles" if expands else _SCALING_WORDS[step.scale]
    report.add("Numbers", f"{counted(numbers, 'column')}, {scaling}" * bool(numbers), scale=step.scale)
    if dates := [column(j) for j in step.dates_]:
        report.add("Dates", f"counted in days: {_some(list(map(title, dates)))}", dates=dates)
    fields = step.schema_.features if "features" in layout else []
    if timed := [column(j) for j, field in enumerate(fields) if field.role in ("duration", "time")]:
        report.add("Times", f"counted in seconds: {_some(list(map(title, timed)))}", times=timed)
    if terms := {column(j): len(known) for j, known in step.vocabularies_.items()}:
        parts = [f"{title(name)} ({count:,})" for name, count in terms.items()]
        form = (
            "a score from the words and word pairs"
            if expands
            else "one TF-IDF feature for each word and word pair"
        )
        report.add("Text", f"{form} of {_some(parts)}", terms=terms)
    parts = [f"{title(column(j))} ({len(known)})" for j, known in encoded.items()]
    text = f"one 0/1 feature for each {'common ' * expands}value of {_some(parts)}" if parts else ""
    report.add("Categories", text, categories={column(j): known for j, known in encoded.items()})
    if X is not None and not sparse.issparse(X):
        empty = cells.are_empty(X).sum(axis=0)
        empty[list(step.vocabularies_)] = 0
        assert step.fill_ is not None
        fills = {
            j: "a category" if j in encoded else "a flag" if expands else f"{step.fill_[j]:g}"
            for j in empty.nonzero()[0].tolist()
        }
        parts = [f"{title(column(j))} ({empty[j]:,} with {fill})" for j, fill in fills.items()]
        filled = {column(j): empty[j] for j in fills}
        report.add("Empty cells", f"{empty.sum():,} filled in {_some(parts)}" if parts else "", filled=filled)


def describe_schema(report: Report, schema: Schema) -> None:
    """Each column of the training table, and how its cells are read. JSON has all that is stored."""
    rows, entries = [["Column", "Role", "Read with"]], []
    for j, field in enumerate(schema.fields):
        traits = [
            field.role == "number"
            and field.decimal
            and f"decimal {'comma' if field.decimal == ',' else 'point'}",
            field.unit and f"unit {quote(field.unit)}",
            field.order and {"dmy": "day first", "mdy": "month first"}[field.order],
            field.role == "date" and f"two-digit years from {field.first_year}",
            field.gaps and f"gaps {listing(field.gaps)}",
            field.categories and listing(field.categories, 3),
        ]
        role = "label" if j in schema.labels else field.role
        rows.append(
            [printable(field.name) or str(j + 1), role, "; ".join(str(each) for each in traits if each)]
        )
        entries.append({"column": field.name or j + 1, **field.properties(), "label": j in schema.labels})
    if len(rows) > _SHOWN_COLUMNS + 1:
        rows[_SHOWN_COLUMNS + 1 :] = [[f"and {len(entries) - _SHOWN_COLUMNS:,} more", "", ""]]
    report.add_table(rows, left=3, schema=entries)


def _some(parts: list[str]) -> str:
    return ", ".join(parts[:6]) + (f" and {counted(len(parts) - 6, 'more column')}" if len(parts) > 6 else "")


def describe_importances(report: Report, model: Any) -> None:
    """The columns that move an automatic learner's scores most. JSON has them all."""
    if (automatic := automatic_of(model)) is None:
        return
    step, learner = automatic.pipeline_
    shares, layout = importances(step, learner), step._input_layout()
    ranked = {feature_column(layout, j): shares[j] for j in np.argsort(-shares, kind="stable").tolist()}
    parts = [f"{title(column)} ({share:.0%})" for column, share in ranked.items() if share]
    report.add("Important columns", _some(parts), feature_importances=ranked)


def _call(estimator: Any, arguments: dict[str, Any]) -> str:
    """The class, with the ``arguments`` that are not at their defaults. ``C`` and ``nu`` are always shown."""
    defaults = inspect.signature(type(estimator)).parameters
    shown = {
        name: value
        for name, value in arguments.items()
        if name in ("C", "nu") or (name != "random_state" and repr(value) != repr(defaults[name].default))
    }
    text = ", ".join(
        f"{name}={value:g}" if isinstance(value, float) else f"{name}={value!r}"
        for name, value in shown.items()
    )
    return f"{type(estimator).__name__}({text})"


def describe_estimator(report: Report, fitted: Any) -> None:
    """A model's learner and its arguments, what it chose if it is automatic, and what the fit found."""
    estimator, automatic = fitted_steps_of(fitted)[-1], automatic_of(fitted)
    model, arguments = model_of(estimator), estimator.get_params(deep=False)
    named, given = automatic or estimator, (automatic or estimator).get_params(deep=False)
    given.pop("layout", None)  # the schema has lines of its own
    # LIBSVM's model file does not record the C or nu of the fit.
    if model and InputSchema.of(estimator).layout.get("format") == "libsvm":
        given = {name: value for name, value in given.items() if name not in ("C", "nu")}
    report.add("Learner", _call(named, given), learner=type(named).__name__, parameters=given)
    if automatic:
        chosen = {name: arguments[name] for name in _CHOSEN_SETTINGS if name in arguments}
        text = f"{automatic.method_}, in {_call(estimator, chosen)}"
        report.add("Method", text, method=automatic.method_, method_parameters=chosen)
    if model is None:
        return
    if "kernel" in arguments:
        kernel = str(estimator.kernel_)
        rounded = re.sub(r"\d+\.\d+(e[-+]\d+)?", lambda number: f"{float(number[0]):.6g}", kernel)
        # A learnt kernel's scales would fill the screen.
        terms = re.findall(r"Scaled\((\w+)", kernel)
        text = f"{', '.join(terms)}, each with its own scale for each feature" if terms else rounded
        report.add("Kernel", text, kernel=kernel)
    if isinstance(model.functions, KernelFunctions):
        count = len(model.functions.support)
        report.add("Support vectors", f"{count:,}", support_vectors=count)
    if isinstance(estimator, Perceptron):
        report.add("Mistakes", f"{np.sum(estimator.n_mistakes_):,}", mistakes=np.sum(estimator.n_mistakes_))
    margin = np.atleast_1d(getattr(estimator, "margin_", []))
    if len(margin) and model.classes is not None and not np.isnan(margin).any():
        text = f"{margin.min():.4g}" + (f" to {margin.max():.4g}" if len(margin) > 1 else "")
        report.add("Margin", text, margin=margin)
    if certificate := getattr(estimator, "certificate_", None):
        _describe_certificate(report, certificate, confined="n_components" in arguments)


def describe_threshold(report: Report, model: Any, origin: str = "") -> None:
    """The cut between two classes, if the model has its own. ``origin`` ends the line."""
    if (wrapper := threshold_of(model)) is None:
        return
    threshold, positive, on_probability = rule_of(wrapper)
    score = "probability" if on_probability else "decision value"
    text = f"{quote(label_texts([positive])[0])} from a {score} of {threshold:.4g} up{origin}"
    report.add("Threshold", text, threshold=threshold, threshold_on=score, positive=positive)


def _describe_certificate(report: Report, certificate: Any, confined: bool) -> None:
    primal, gap = float(np.sum(certificate.primal)), float(np.sum(certificate.gap))
    converged, problems = bool(np.all(certificate.converged)), np.size(certificate.primal)
    text = f"objective {primal:.6g}" + (f" over {problems:,} problems" if problems > 1 else "")
    bound = f"at most {max(gap, 0):.2g} above" if np.isfinite(gap) else "with no bound on"
    text = f"{'converged' if converged else 'not converged'}: {text}, {bound} the optimum"
    text += " in the span of the support vectors" * confined
    report.add("Certificate", text, objective=primal, gap=gap, converged=converged)


def describe_scores(report: Report, summary: Summary, metric: Metric, extent: str = "") -> None:
    """``extent`` ends the first line."""
    heading, (first, *others) = "Cross-validated" if summary.folds else "Test", summary.lines
    report.add(heading, first + extent, scoring=metric.name, **summary.named())
    for line in others:
        report.add("", line)
    summary.warn()


def describe_classes(report: Report, found: Predictions, layout: dict[str, Any]) -> None:
    """Each class's precision and recall, and for JSON the confusion matrix, if a row has one label."""
    y, predicted = found.y, found.labels
    if y.ndim > 1:
        classes, totals = layout["label_set"], (y * predicted, y, predicted)
        right, actual, chosen = (total.sum(axis=0) for total in totals)
    else:
        classes = list(dict.fromkeys([*label_texts(np.unique(y)), *label_texts(np.unique(predicted))]))
        counts = confusion_counts(classes, label_texts(y), label_texts(predicted))
        right, actual, chosen = counts.diagonal(), counts.sum(1), counts.sum(0)
        report.add("", "", confusion=counts)
    rows = [["Class", "Rows", "Recall", "Precision"]]
    for c, name in enumerate(classes):
        shares = [f"{right[c] / total:.2%}" if total else "-" for total in (actual[c], chosen[c])]
        rows.append([printable(str(name)), f"{actual[c]:,}", *shares])
    report.add_table(rows, classes=classes)
