"""``widemargin evaluate``."""

from widemargin.cli import options
from widemargin.cli.report import Report
from widemargin.cli.scoring.metrics import find_metric


def evaluate(
    model: options.Model,
    data: options.Data,
    label: options.Label = None,
    scoring: options.Scoring = None,
    positive: options.Positive = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    data_format: options.Format = None,
    as_json: options.Json = False,
) -> None:
    """Score a model on labelled data.

    \b
    Examples:
      widemargin evaluate penguins.wm held-out.csv
      widemargin evaluate a9a.model a9a.t.bz2 --scoring roc_auc --json
    """
    from sklearn.base import is_classifier, is_regressor

    from widemargin.cli import description
    from widemargin.cli.new_data import load_with_data
    from widemargin.cli.scoring import summary
    from widemargin.cli.scoring.scorer import Scorer
    from widemargin.io.phrases import counted
    from widemargin.io.streams import source_name

    metric, reading = find_metric(scoring), options.reading(data_format, header, decimal, encoding, sheet)
    fitted, rows = load_with_data(model, data, label, **reading)
    if is_classifier(fitted) or is_regressor(fitted):
        summary.check_labels(rows, source_name(data), getattr(fitted, "classes_", None))
    scorer = Scorer.of(fitted, rows.y, metric, positive)
    found = summary.predictions(fitted, rows, scorer)

    report, count = Report(as_json), rows.X.shape[0]
    report.add("Data", f"{source_name(data)}: {counted(count, 'row')}", test_rows=count)
    description.describe_threshold(report, fitted)
    summary.report_scores(report, "Test", "test", fitted, scorer, found)
    if is_classifier(fitted):
        summary.report_classes(report, found, rows.layout)
    report.finish()
