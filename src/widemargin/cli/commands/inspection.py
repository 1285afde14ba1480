"""``widemargin inspect``."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from typer import Option

import widemargin
from widemargin.auto.learners import has_probabilities
from widemargin.auto.metrics import find_metric
from widemargin.cli import options
from widemargin.cli.report import Report

# A linear model's report lists this many weights, which fit on a screen beside the rest.
_SHOWN_WEIGHTS = 10


@options.reads_data
def inspect(
    model: options.Model,
    importance: Annotated[
        str | None,
        Option(
            metavar="DATA", help="Shuffle each column of this labelled data, and say what the score loses."
        ),
    ] = None,
    scoring: options.Scoring = None,
    positive: options.Positive = None,
    repeats: Annotated[int, Option(min=1, max=1000, metavar="N", help="The shuffles of each column.")] = 5,
    seed: options.Seed = 0,
    label: options.Label = None,
    *,
    reading: dict[str, Any],
    as_json: options.Json = False,
) -> None:
    """Describe a model: its schema, settings and certificate.

    For a linear model it adds the ten largest weights, which apply to the scaled features. Each goes by its
    column's name or number, or its LIBSVM index.

    With uneven classes, --importance goes by balanced accuracy unless you choose another score. A column of
    categories or text counts as one. The table has the first 30 columns, and --json has all; of sparse data,
    it has all that are not zero throughout.

    With --json, train --help explains the keys of the model, and the key schema has a table's schema. With
    --importance, the key importances has each column with its importance and std, and the key score has the
    score without shuffling.

    \b
    Examples:
      widemargin inspect penguins.wm
      widemargin inspect penguins.wm --importance held-out.csv
      widemargin inspect heart_scale.model --json
    """
    metric = find_metric(scoring)
    if importance is None and (scoring or positive or label):
        raise ValueError("--scoring, --positive and --label go with --importance DATA.")

    from sklearn.base import is_classifier

    from widemargin.cli import description
    from widemargin.cli.importance import importance_scorer, report_importances
    from widemargin.cli.new_data import load_with_rows
    from widemargin.estimators.pipelines import fitted_steps_of
    from widemargin.io.dataset import InputSchema
    from widemargin.io.phrases import counted, label_texts, listing
    from widemargin.io.preprocessing import Preprocessor
    from widemargin.io.streams import source_name

    if importance is None:
        fitted = widemargin.load(model)
    else:
        fitted, rows = load_with_rows(model, importance, label, reading)
        scorer = importance_scorer(fitted, rows, source_name(importance), metric, positive)
    *steps, estimator = fitted_steps_of(fitted)
    prepared = steps.pop(0) if steps and isinstance(steps[0], Preprocessor) else None
    expected = InputSchema.of(fitted)
    layout, count = expected.layout, expected.n_features
    names = [layout["names"][j] for j in layout["features"]] if layout.get("names") else None

    report = Report(as_json)
    text = counted(count, "feature") + (f": {listing(names, 20)}" if names else "")
    report.add("Input", text, features=count, feature_names=names)
    if (column := description.label_column(layout)) is not None:
        report.add("Label", f"column {description.title(column)}", label=column)
    if is_classifier(estimator):
        classes = layout.get("label_set", estimator.classes_)
        report.add("Classes", listing(label_texts(classes), 30), classes=classes)
        probabilities = has_probabilities(estimator)
        report.add("Probabilities", "yes" if probabilities else "no", probability=probabilities)
    if prepared:
        description.describe_preprocessing(report, prepared)
    report.add("Steps", ", ".join(type(step).__name__ for step in steps))
    description.describe_estimator(report, fitted)
    description.describe_importances(report, fitted)
    description.describe_threshold(report, fitted)
    if prepared and "features" in layout:
        description.describe_schema(report, expected.schema)
    if importance is not None:
        report_importances(report, fitted, rows, scorer, repeats, seed)
    if not steps and hasattr(estimator, "coef_"):
        name = partial(description.feature_column, layout)
        if prepared and (prepared.categories_ or prepared.vocabularies_):
            name = prepared.get_feature_names_out(map(name, range(count))).item
        _describe_weights(report, estimator.coef_, name)
    report.finish()


def _describe_weights(report: Report, coef: Any, name: Callable[[int], object]) -> None:
    """The features that count most. With several boundaries, a weight is the one of largest magnitude."""
    import numpy as np
    from scipy import sparse

    from widemargin.io.phrases import printable

    weights = sparse.coo_array(coef.reshape(-1, coef.shape[-1]))
    heaviest: dict[str, float] = {}
    for entry in np.argsort(-abs(weights.data), kind="stable"):
        heaviest.setdefault(str(name(int(weights.col[entry]))), weights.data[entry])
        if len(heaviest) == _SHOWN_WEIGHTS:
            break
    rows = [[printable(feature), f"{weight:+.4g}"] for feature, weight in heaviest.items()]
    heading = "Weight" if weights.shape[0] == 1 else "Largest weight"
    report.add_table([["Feature", heading], *rows], weights=heaviest)
