"""``widemargin predict``."""

import csv
import io
import re
import sys
from typing import Annotated, Any

from typer import Option

from widemargin.cli import options
from widemargin.cli.outputs import check_output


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
    from widemargin.cli.new_data import in_batches, load_with_data
    from widemargin.io.phrases import label_texts, printable
    from widemargin.io.streams import atomic_write

    output = None if output == "-" else output
    check_output(output, model, data)
    reading = options.reading(data_format, header, decimal, encoding)
    fitted, rows = load_with_data(model, data, label, labelled=False, **reading)
    if probability and not hasattr(fitted, "predict_proba"):
        raise ValueError(f"{model} has no probabilities. Train a classifier with --probability.")
    labels = label_texts(in_batches(fitted.predict, rows.X)).tolist()

    suffix = (output or "").lower()[-4:]
    if probability or suffix in (".csv", ".tsv"):
        table: list[list[Any]] = [[_as_text(label)] for label in labels]
        if probability:
            probabilities = in_batches(fitted.predict_proba, rows.X)
            table = [
                row + [f"{p:.6g}" for p in ps] for row, ps in zip(table, probabilities.tolist(), strict=True)
            ]
            table.insert(0, ["label", *map(_as_text, label_texts(fitted.classes_))])
        buffer = io.StringIO()
        csv.writer(buffer, delimiter="\t" if suffix == ".tsv" else ",", lineterminator="\n").writerows(table)
        text = buffer.getvalue()
    else:
        text = "".join(f"{printable(label)}\n" for label in labels)

    if output is None:
        sys.stdout.buffer.write(text.encode())
    else:
        with atomic_write(output) as file:
            file.write(text.encode())


def _as_text(label: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe leads it."""
    is_formula = label.lstrip().startswith(("=", "+", "-", "@")) or label.startswith(("\t", "\r"))
    return f"'{label}" if is_formula and not re.fullmatch(r"-\d+\.?\d*(e[-+]?\d+)?", label) else label
