"""``widemargin inspect``."""

from typing import Any

import widemargin
from widemargin.cli import options
from widemargin.cli.report import Report

_HEAVIEST = 10


def inspect(model: options.Model, as_json: options.Json = False) -> None:
    """Describe a model: its columns, settings and certificate.

    \b
    Examples:
      widemargin inspect penguins.wm
      widemargin inspect heart_scale.model --json
    """
    from widemargin.cli import description
    from widemargin.io.phrases import counted, label_texts, listing, quote
    from widemargin.io.preprocessing import Preprocessor

    fitted = widemargin.load(model)
    *steps, estimator = [step for _, step in fitted.steps] if hasattr(fitted, "steps") else [fitted]
    prepared = steps.pop(0) if steps and isinstance(steps[0], Preprocessor) else None
    layout = getattr(prepared, "layout", None) or {}
    names = list(getattr(fitted, "feature_names_in_", []))
    if layout.get("names"):
        names = [layout["names"][j] for j in layout["features"]]

    report = Report(as_json)
    if count := getattr(fitted, "n_features_in_", 0):
        text = counted(count, "feature") + (f": {listing(names, 20)}" if names else "")
        report.add("Input", text, features=count, feature_names=names or None)
    if (column := description.label_column(layout)) is not None:
        report.add("Label", f"column {quote(column) if isinstance(column, str) else column}", label=column)
    if hasattr(estimator, "classes_"):
        report.add("Classes", listing(label_texts(estimator.classes_), 30), classes=estimator.classes_)
        chances = hasattr(estimator, "predict_proba")
        report.add("Probabilities", "yes" if chances else "no", probability=chances)
    if prepared:
        description.describe_preprocessing(report, prepared)
    report.add("Steps", ", ".join(type(step).__name__ for step in steps))
    description.describe_estimator(report, estimator)
    if not steps and hasattr(estimator, "coef_"):
        _describe_weights(
            report, estimator.coef_, prepared.get_feature_names_out() if prepared and names else names
        )
    report.finish()


def _describe_weights(report: Report, weights: Any, names: Any) -> None:
    """The features that count most. With several boundaries, a weight is the one of largest magnitude."""
    import numpy as np
    from scipy import sparse

    from widemargin.io.phrases import printable

    weights = np.atleast_2d(weights.toarray() if sparse.issparse(weights) else weights)
    largest = np.take_along_axis(weights, abs(weights).argmax(axis=0)[None], axis=0)[0]
    order = np.argsort(-abs(largest), kind="stable")[:_HEAVIEST]
    heaviest = {str(names[j] if len(names) else j + 1): largest[j] for j in order}
    rows = [[printable(name), f"{weight:+.4g}"] for name, weight in heaviest.items()]
    report.add_table(
        [["Feature", "Weight" if len(weights) == 1 else "Largest weight"], *rows], weights=heaviest
    )
