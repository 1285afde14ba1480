"""``widemargin evaluate``."""

from widemargin.cli import options
from widemargin.cli.report import Report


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
    from widemargin.cli.new_data import in_batches, load_with_data
    from widemargin.io.phrases import counted
    from widemargin.io.streams import source_name

    reading = options.reading(data_format, header, decimal, encoding)
    fitted, rows = load_with_data(model, data, label, **reading)
    if is_classifier(fitted) or is_regressor(fitted):
        scores.check_labels(rows, source_name(data), getattr(fitted, "classes_", None))
    predicted = in_batches(fitted.predict, rows.X)

    report = Report(as_json)
    report.add("Data", f"{source_name(data)}: {counted(len(predicted), 'row')}", test_rows=len(predicted))
    text, figures = scores.score(fitted, rows.y, predicted, "test")
    report.add("Test", text, **figures)
    if is_classifier(fitted):
        scores.report_classes(report, rows.y, predicted)
    report.finish()
