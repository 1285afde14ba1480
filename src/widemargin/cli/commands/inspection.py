"""``widemargin inspect``."""

from collections.abc import Callable
from functools import partial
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
    from widemargin.estimators.pipelines import fitted_steps_of
    from widemargin.io.dataset import InputSchema
    from widemargin.io.phrases import counted, label_texts, listing
    from widemargin.io.preprocessing import Preprocessor

    fitted = widemargin.load(model)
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
    if hasattr(estimator, "classes_"):
        report.add("Classes", listing(label_texts(estimator.classes_), 30), classes=estimator.classes_)
        probabilities = hasattr(estimator, "predict_proba")
        report.add("Probabilities", "yes" if probabilities else "no", probability=probabilities)
    if prepared:
        description.describe_preprocessing(report, prepared)
    report.add("Steps", ", ".join(type(step).__name__ for step in steps))
    description.describe_estimator(report, estimator)
    if not steps and hasattr(estimator, "coef_"):
        name = partial(description.feature_column, layout)
        if prepared and prepared.categories_:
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
        if len(heaviest) == _HEAVIEST:
            break
    rows = [[printable(feature), f"{weight:+.4g}"] for feature, weight in heaviest.items()]
    heading = "Weight" if weights.shape[0] == 1 else "Largest weight"
    report.add_table([["Feature", heading], *rows], weights=heaviest)
