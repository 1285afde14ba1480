"""``widemargin plot``."""

from typing import Annotated, Any, Literal

from typer import Argument, Option

import widemargin
from widemargin.cli import options
from widemargin.cli.outputs import check_picture, picture
from widemargin.cli.report import terminal


@options.reads_data
def plot(
    model: options.Model,
    output: Annotated[str, Option(metavar="FILE", help="The picture: .png, .svg, .pdf, .jpg or .webp.")],
    data: Annotated[
        str | None, Argument(metavar="[DATA]", help="The data to draw. A convergence or a search needs none.")
    ] = None,
    kind: Annotated[
        Literal["boundary", "confusion", "roc", "precision-recall", "convergence", "search"],
        Option(help="What to draw. A search needs a saved SVCCV; for --tune, see train --plot-search."),
    ] = "boundary",
    positive: options.Positive = None,
    label: options.Label = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Draw a model's boundary, its errors, or how its fit converged.

    A boundary shows the data with the margins and the support vectors, or with a regressor's tube. A
    confusion matrix counts each true and predicted class. A ROC or precision-recall curve is that of the
    positive class; with more classes, each has a curve against the rest, unless --positive names one.
    Convergence is the progress of a fit with a kernel, or of SGDSVC or LatentSVC. A search shows the scores
    of a saved SVCCV, SVRCV or LinearSVCCV.

    \b
    Examples:
      widemargin plot penguins.wm penguins.csv --output boundary.png
      widemargin plot penguins.wm held-out.csv --kind confusion --output errors.svg
      widemargin plot claims.wm held-out.csv --kind precision-recall --output curve.png
      widemargin plot a9a.wm --kind convergence --output fit.png
    """
    check_picture(output, model, data)
    if positive is not None and kind not in ("roc", "precision-recall"):
        raise ValueError("--positive goes with --kind roc or --kind precision-recall.")
    if kind in ("convergence", "search"):
        draw = widemargin.plots.convergence if kind == "convergence" else widemargin.plots.search_grid
        with picture(output) as ax:
            draw(widemargin.load(model), ax=ax)
        return
    if data is None:
        raise ValueError(f"--kind {kind} needs a data file after the model.")

    from sklearn.base import is_classifier, is_regressor

    from widemargin.auto.new_rows import check_labels, with_unseen_features
    from widemargin.auto.scorer import classes_of
    from widemargin.cli.new_data import load_with_rows
    from widemargin.io.streams import source_name
    from widemargin.native.resources import require_memory

    fitted, rows = with_unseen_features(*load_with_rows(model, data, label, reading))
    if "label_set" in rows.layout:
        raise ValueError(f"--kind {kind} draws rows of one label each, and these have several.")
    if is_regressor(fitted) or (is_classifier(fitted) and (kind != "boundary" or rows.y is not None)):
        check_labels(rows, source_name(data), classes_of(fitted), terminal())
    if kind == "boundary":
        # The plane of the picture is dense, however sparse the rows are.
        width = rows.X.shape[1]
        require_memory(64.0 * width, f"Drawing {width:,} features", "Try --kind confusion.")
    with picture(output) as ax:
        if kind == "confusion":
            widemargin.plots.confusion(fitted, rows.X, rows.y, ax=ax)
        elif kind != "boundary":
            curve = widemargin.plots.roc if kind == "roc" else widemargin.plots.precision_recall
            curve(fitted, rows.X, rows.y, positive=positive, ax=ax)
        else:
            widemargin.plots.boundary(fitted, rows.X, rows.y, feature_names=rows.feature_names, ax=ax)
