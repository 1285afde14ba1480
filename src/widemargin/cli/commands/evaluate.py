"""``widemargin evaluate``."""

from typing import Any

from widemargin.auto.metrics import find_metric
from widemargin.cli import options
from widemargin.cli.report import Report, terminal


@options.reads_data
def evaluate(
    model: options.Model,
    data: options.Data,
    label: options.Label = None,
    scoring: options.Scoring = None,
    positive: options.Positive = None,
    *,
    reading: dict[str, Any],
    as_json: options.Json = False,
) -> None:
    """Score a model on labelled data.

    It prints the accuracy with each class's recall and precision, or a regressor's RMSE, mean absolute error
    and R2.

    With --json the scores have the test_ keys that train --help lists. The key confusion has counts, with a
    row for each true class, in the order of the key classes.

    \b
    Examples:
      widemargin evaluate penguins.wm held-out.csv
      widemargin evaluate a9a.model a9a.t.bz2 --scoring roc_auc --json
    """
    from sklearn.base import is_classifier, is_regressor

    from widemargin.auto.new_rows import check_labels, predictions, with_unseen_features
    from widemargin.auto.scorer import Scorer, classes_of
    from widemargin.auto.summary import summarise
    from widemargin.cli import description
    from widemargin.cli.new_data import load_with_rows
    from widemargin.io.phrases import counted
    from widemargin.io.streams import source_name

    metric, observer = find_metric(scoring), terminal()
    fitted, rows = with_unseen_features(*load_with_rows(model, data, label, reading))
    if is_classifier(fitted) or is_regressor(fitted):
        check_labels(rows, source_name(data), classes_of(fitted), observer)
    scorer = Scorer.of(fitted, classes_of(fitted), rows.y, metric, positive)
    found = predictions(fitted, rows, scorer, observer)

    report, count = Report(as_json), rows.X.shape[0]
    report.add("Data", f"{source_name(data)}: {counted(count, 'row')}", test_rows=count)
    description.describe_threshold(report, fitted)
    description.describe_scores(report, summarise(fitted, scorer, found, observer), scorer.metric)
    if is_classifier(fitted):
        description.describe_classes(report, found, rows.layout)
    report.finish()
