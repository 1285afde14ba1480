"""``widemargin predict``."""

import itertools
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from widemargin.auto.learners import has_probabilities
from widemargin.cli import options
from widemargin.cli.outputs import check_output
from widemargin.cli.report import print_notes, progress
from widemargin.cli.standard_streams import check_standard_output

# A file with one of these names would pass for another format than the CSV that it held.
_UNWRITTEN_SUFFIXES = (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".arff", ".npy", ".gz")
_FORMULA_NOTE = (
    "Cells that a spreadsheet would run as formulas have a leading apostrophe. "
    "A .parquet --output leaves them as they are."
)


@options.reads_data
def predict(
    model: options.Model,
    data: options.Data,
    output: Annotated[
        str | None,
        Option(
            metavar="FILE", help="Write here. A name that ends in .csv, .tsv or .parquet gets that format."
        ),
    ] = None,
    keep: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Copy a column, such as an id, beside the prediction. Repeatable."),
    ] = None,
    probability: Annotated[bool, Option("--probability", help="Add each class's probability.")] = False,
    scores: Annotated[
        bool, Option("--scores", help="Add the decision values, or the outlier scores.")
    ] = False,
    coverage: Annotated[
        float | None,
        Option(
            metavar="SHARE",
            help="Add an interval, or a set of classes, that holds the truth for this share of rows.",
        ),
    ] = None,
    label: options.Label = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Print the predicted label of each row, one a line.

    A table's columns are matched by name. It needs no label column, and may have others. With --keep,
    --probability, --scores or --coverage, the result is a CSV table with a header.

    The kept columns come first. The prediction follows under the label's name, or as predicted_NAME if a kept
    column has that name, or as label with --probability alone. Probabilities go by their classes' names, and
    scores by score, or score_CLASS for each class. An outlier's score is negative.

    --coverage needs an automatic learner, and new rows that are drawn as the training rows were. After
    train --group or --time they may be of new groups, or later, if train cross-validated. An interval runs
    from low to high. A set has set_CLASS for each class, which is 1 if the row may be of that class.

    A kept cell is copied as it was typed, so 007, 1.50 and an id of 25 digits stay so. Parquet stores such
    cells as strings, and a column from another Parquet file keeps its type.

    The input is read and answered a few megabytes at a time, so memory does not grow with it. Workbooks,
    .npz, IDX and .npy images are read whole. After a fault in a later row, the earlier answers are already on
    standard output, but an --output file is left as it was.

    \b
    Examples:
      widemargin predict penguins.wm new.csv
      widemargin predict penguins.wm new.csv --probability --output answers.csv
      widemargin predict churn.wm customers.xlsx --keep customer_id --scores --output risk.parquet
      widemargin predict houses.wm new.csv --coverage 0.9
      gunzip -c new.gz | widemargin predict model.wm -
    """
    from widemargin.cli.answers import Answers
    from widemargin.cli.new_data import load_model, stream_rows
    from widemargin.estimators.pipelines import automatic_of
    from widemargin.io.dataset import Choices
    from widemargin.io.phrases import printable
    from widemargin.io.streams import atomic_write

    if coverage is not None:
        # It loads the automatic learners, which other models need not wait for.
        from widemargin.auto.machines.conformal import check_coverage

        check_coverage(coverage)
    output = None if output == "-" else output
    check_output(output, model, data)
    suffix, has_header = Path(output or "").suffix.lower(), bool(keep or probability or scores or coverage)
    if (keep or scores or coverage) and suffix in _UNWRITTEN_SUFFIXES:
        raise ValueError(f"Cannot write {output}: the output can be .csv, .tsv or .parquet.")
    fitted = load_model(model, data)
    if probability and not has_probabilities(fitted):
        raise ValueError(f"{model} has no probabilities. Train a classifier with --probability.")
    if scores and not hasattr(fitted, "decision_function"):
        raise ValueError(f"{model} has no decision values: a regressor's only number is its prediction.")
    if coverage and automatic_of(fitted) is None:
        raise ValueError(f"{model} has no intervals or sets. Train with --learner auto-svc or auto-svr.")
    answers = Answers(fitted, probability, scores, coverage, as_text=suffix != ".parquet")
    stream = stream_rows(fitted, data, Choices(label, False, keep=list(dict.fromkeys(keep or ())), **reading))
    # The first rows show most faults of the input, before anything is written.
    widened, rows = next(stream)
    first = answers.columns(widened, rows)
    names = answers.names(rows, len(first))

    def later() -> Iterator[list[Any]]:
        # A bar would garble the lines that are printed beside it.
        with nullcontext() if output is None and sys.stdout.isatty() else progress("Predicting"):
            for widened, rows in stream:
                check_standard_output()
                yield answers.columns(widened, rows)

    batches = itertools.chain([first], later())
    with nullcontext(sys.stdout.buffer) if output is None else atomic_write(output) as file:
        if not has_header and suffix not in (".csv", ".tsv", ".parquet"):
            file.writelines(
                "".join(f"{printable(each)}\n" for each in batch[0]).encode() for batch in batches
            )
            return
        from widemargin.io.tables.output import write_delimited, write_parquet

        if suffix == ".parquet":
            write_parquet(file, names, batches)
        elif write_delimited(file, names * has_header, batches, "\t" if suffix == ".tsv" else ",") and keep:
            print_notes([_FORMULA_NOTE])
