"""``widemargin predict`` and ``widemargin evaluate``: a saved model on new data."""

import csv
import io
import re
import sys
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import widemargin
from widemargin.cli import options
from widemargin.cli.report import Report, print_notes, progress

if TYPE_CHECKING:
    from widemargin.io.dataset import Dataset

# Rows to a step of the progress bar.
_BATCH = 20_000


def predict(
    model: options.Model,
    data: options.Data,
    output: Annotated[
        str | None,
        Option(metavar="FILE", help="Write here. A name that ends in .csv or .tsv gets that format."),
    ] = None,
    probability: Annotated[
        bool, Option("--probability", help="Write a CSV table: the label, then each class's probability.")
    ] = False,
    label: options.Label = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    data_format: options.Format = None,
) -> None:
    """Print the predicted label of each row, one a line.

    A table's columns are matched by name. It needs no label column, and may have others.

    \b
    Examples:
      widemargin predict penguins.wm new.csv
      widemargin predict penguins.wm new.csv --probability --output answers.csv
      gunzip -c new.gz | widemargin predict model.wm -
    """
    import numpy as np

    from widemargin.io.phrases import label_texts, printable
    from widemargin.io.streams import atomic_write

    output = None if output == "-" else output
    options.check_output(output, model, data)
    fitted, rows = load_with_data(model, data, label, header, decimal, encoding, data_format, labelled=False)
    if probability and not hasattr(fitted, "predict_proba"):
        raise ValueError(f"{model} has no probabilities. Train a classifier with --probability.")
    labels = label_texts(_in_batches(fitted.predict, rows.X)).tolist()

    suffix = (output or "").lower()[-4:]
    if probability or suffix in (".csv", ".tsv"):
        table: list[list[Any]] = [[_as_text(label)] for label in labels]
        if probability:
            chances = _in_batches(fitted.predict_proba, rows.X)
            table = [row + [f"{p:.6g}" for p in ps] for row, ps in zip(table, chances.tolist(), strict=True)]
            table.insert(0, ["label", *map(_as_text, label_texts(np.asarray(fitted.classes_)))])
        buffer = io.StringIO()
        csv.writer(buffer, delimiter="\t" if suffix == ".tsv" else ",", lineterminator="\n").writerows(table)
        text = buffer.getvalue()
    else:
        text = "".join(f"{printable(label)}\n" for label in labels)

    if output is None:
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()
    else:
        with atomic_write(output) as file:
            file.write(text.encode())


def evaluate(
    model: options.Model,
    data: options.Data,
    label: options.Label = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    data_format: options.Format = None,
    as_json: options.Json = False,
) -> None:
    """Score a model on labelled data.

    \b
    Examples:
      widemargin evaluate penguins.wm held-out.csv
      widemargin evaluate a9a.model a9a.t.bz2 --json
    """
    from sklearn.base import is_classifier, is_regressor

    from widemargin.cli import scores
    from widemargin.io.phrases import counted
    from widemargin.io.streams import source_name

    fitted, rows = load_with_data(model, data, label, header, decimal, encoding, data_format, labelled=True)
    if is_classifier(fitted) or is_regressor(fitted):
        scores.check_labels(rows, source_name(data), getattr(fitted, "classes_", None))
    predicted = _in_batches(fitted.predict, rows.X)

    report = Report(as_json)
    report.add("Data", f"{source_name(data)}: {counted(len(predicted), 'row')}", test_rows=len(predicted))
    text, figures = scores.score(fitted, rows.y, predicted, "test")
    report.add("Test", text, **figures)
    if is_classifier(fitted):
        scores.report_classes(report, rows.y, predicted)
    report.finish()


def load_with_data(
    model: str,
    data: str,
    label: str | None,
    header: bool | None,
    decimal: str | None,
    encoding: str | None,
    data_format: str | None,
    *,
    labelled: bool,
) -> tuple[Any, "Dataset"]:
    """A saved model, and the columns of a data file that it needs."""
    from widemargin.io.data import read_data

    if model == data == "-":
        raise ValueError("Standard input can hold the model or the data, not both.")
    fitted = widemargin.load(model)
    if not hasattr(fitted, "predict") or type(fitted).__name__ == "LatentSVC":
        raise ValueError(
            f"{model} holds a {type(fitted).__name__}, which does not predict from rows of a file."
        )
    rows = read_data(
        data,
        label,
        labelled=labelled,
        model=fitted,
        format=data_format,
        header=header,
        decimal=decimal,
        encoding=encoding,
    )
    print_notes(rows.notes)
    return widened(fitted, rows)


def widened(model: Any, rows: "Dataset") -> tuple[Any, "Dataset"]:
    """The model and the rows with one more column, which stands for all the features that training never saw.

    Those are zero in every support vector, so they change no dot product, but they do add to distances, as
    they do in LIBSVM. A model that scales its input has no scale for them, and drops them as svm-scale does.
    """
    import copy
    import dataclasses

    from scipy import sparse

    *steps, learner = [step for _, step in model.steps] if hasattr(model, "steps") else [model]
    if (
        rows._excess is None
        or not rows._excess.any()
        or not getattr(getattr(learner, "kernel_", None), "_uses_distances", False)
        or any(getattr(step, "scale_", True) is not None for step in steps)
    ):
        return model, rows
    learner = copy.copy(learner)
    learner.n_features_in_ += 1
    vectors: Any = sparse.csr_array(learner.support_vectors_, copy=True)
    vectors.resize((vectors.shape[0], learner.n_features_in_))
    learner.support_vectors_ = vectors
    return learner, dataclasses.replace(rows, X=sparse.hstack([rows.X, rows._excess[:, None]], format="csr"))


def _in_batches(method: Any, X: Any) -> Any:
    import warnings

    import numpy as np

    starts, parts = range(0, X.shape[0], _BATCH), []
    with progress("Predicting", len(starts)) as step, warnings.catch_warnings():
        # The reader has already matched the columns by name.
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        for start in starts:
            parts.append(method(X[start : start + _BATCH]))
            step()
    return np.concatenate(parts)


def _as_text(label: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe leads it."""
    is_formula = label.lstrip().startswith(("=", "+", "-", "@")) or label.startswith(("\t", "\r"))
    return f"'{label}" if is_formula and not re.fullmatch(r"-\d+\.?\d*(e[-+]?\d+)?", label) else label
