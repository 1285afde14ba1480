"""``widemargin explain``."""

from typing import Annotated, Any

from typer import Option

import widemargin
from widemargin.cli import options
from widemargin.cli.outputs import check_output, check_picture, picture
from widemargin.cli.report import Report

# So many rows rank the columns well, and fill a picture without crowding it.
_ROWS_OF_SUMMARY = 200


@options.reads_data
def explain(
    model: options.Model,
    data: options.Data,
    row: Annotated[
        int | None, Option(min=1, metavar="N", help="Explain this row. The first row of data is 1.")
    ] = None,
    chosen: Annotated[
        str | None,
        Option("--class", metavar="NAME", help="Of several classes, explain this and not the predicted one."),
    ] = None,
    background: Annotated[
        str | None,
        Option(metavar="FILE", help="Compare with this file's rows, and not with those of DATA."),
    ] = None,
    background_rows: Annotated[
        int, Option(min=1, metavar="N", help="How many random rows to compare with.")
    ] = 50,
    output: Annotated[
        str | None, Option(metavar="FILE", help="Write every row's values: .csv, .tsv or .parquet.")
    ] = None,
    plot: Annotated[str | None, Option(metavar="FILE", help="Draw the row, or else the summary.")] = None,
    seed: options.Seed = 0,
    label: options.Label = None,
    *,
    reading: dict[str, Any],
    as_json: options.Json = False,
) -> None:
    """Say how much each column moves the model's scores, by Shapley values.

    With --row, it gives each cell's share in that row's score, and the training rows that weigh most.
    Otherwise it ranks the columns over 200 random rows, or with --output over all.

    \b
    Examples:
      widemargin explain penguins.wm penguins.csv --plot summary.png
      widemargin explain penguins.wm new.csv --row 3 --background penguins.csv --plot why.png
      widemargin explain penguins.wm new.csv --background penguins.csv --output values.csv
    """
    check_output(output, model, data, background, plot)
    if output and not output.lower().endswith((".csv", ".tsv", ".parquet")):
        raise ValueError(f"Cannot write {output}: the output can be .csv, .tsv or .parquet.")
    if plot is not None:
        check_picture(plot, model, data, background)

    import numpy as np

    from widemargin.auto.new_rows import with_unseen_features
    from widemargin.cli.explanations import Explained
    from widemargin.cli.new_data import load_with_rows
    from widemargin.io.data import read_data
    from widemargin.io.dataset import InputSchema
    from widemargin.io.libsvm.estimators import at_width
    from widemargin.io.phrases import counted
    from widemargin.io.streams import source_name

    fitted, given = load_with_rows(model, data, label, reading)
    widened, given = with_unseen_features(fitted, given)
    X, others, n_rows = given.X, given.X, given.X.shape[0]
    if row is not None and row > n_rows:
        raise ValueError(f"There is no row {row:,}: {source_name(data)} has {counted(n_rows, 'row')}.")
    if background is not None:
        others = read_data(background, model=fitted, **reading).X
        if widened is not fitted:
            others = at_width(others, X.shape[1])
    elif n_rows == 1:
        raise ValueError(f"{source_name(data)} has one row. Give rows to compare it with: --background FILE.")
    rng, report = np.random.default_rng(seed), Report(as_json)
    others = others[rng.permutation(others.shape[0])[:background_rows]]
    rows = np.sort(rng.permutation(n_rows)[: None if output else _ROWS_OF_SUMMARY])
    rows = rows if row is None else np.array([row - 1])
    found = Explained.of(widened, InputSchema.of(fitted), X, rows, others, chosen, seed)

    compared = f"{counted(others.shape[0], 'row')} of {source_name(background or data)}"
    report.add("Background", compared, background_rows=others.shape[0])
    (found.report_summary if row is None else found.report_row)(report)
    if output:
        found.write(output)
    if plot:
        from widemargin.plots.style import literal

        draw = widemargin.plots.summary if row is None else widemargin.plots.contributions
        with picture(plot) as ax:
            draw(found.explanation, ax=ax).set_xlabel(
                "change in the " * (row is None) + literal(found.subject)
            )
    report.finish()
