"""``widemargin compress``."""

import math
from typing import Annotated, Any

from typer import Argument, Option

import widemargin
from widemargin.cli import options
from widemargin.cli.outputs import check_output
from widemargin.cli.report import Report, progress


@options.reads_data
def compress(
    model: options.Model,
    data: options.Data,
    file: Annotated[str, Argument(metavar="FILE", help="The model file to write.")],
    n_components: Annotated[int, Option(min=1, metavar="N", help="The most support vectors to keep.")] = 1000,
    label: options.Label = None,
    *,
    reading: dict[str, Any],
    as_json: options.Json = False,
) -> None:
    """Write a model with fewer support vectors, and say how nearly it predicts the same.

    DATA holds rows like those that the model will meet, such as its training data. It needs no labels.

    It prints the share of those rows that keep their label, the change in their scores, and a bound on that
    change. With --json the keys are the fields of widemargin.Compression.

    \b
    Examples:
      widemargin compress flights.wm flights.csv small.wm --n-components 2000
    """
    check_output(file, model, data)

    from widemargin.cli.new_data import load_with_rows
    from widemargin.estimators.pipelines import fitted_steps_of

    fitted, rows = load_with_rows(model, data, label, reading)
    with progress("Compressing"):
        small = widemargin.compress(fitted, rows.X, n_components)
    widemargin.save(small, file)

    found, report = fitted_steps_of(small)[-1].compression_, Report(as_json)
    report.add("Support vectors", f"{found.vectors_after:,} of {found.vectors_before:,}", **vars(found))
    if not math.isnan(found.agreement):
        report.add("Labels", f"{found.agreement:.2%} of {rows.X.shape[0]:,} rows keep theirs")
    report.add("Scores", f"change by {found.rms_change:.3g} (RMS), and by {found.largest_change:.3g} at most")
    bound = f"no score changes by more than {found.weight_change.max():.3g} × √k(x, x)"
    report.add("Bound", bound if math.isfinite(found.score_bound) else "none: the kernel is indefinite")
    report.add("Model", f"saved in {file}", model=file)
    report.finish()
