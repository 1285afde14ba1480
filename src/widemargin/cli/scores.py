"""How well predictions match labels."""

import math
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor

from widemargin.cli.report import Report, print_notes
from widemargin.io.dataset import Dataset
from widemargin.io.phrases import confusion_counts, counted, label_texts, listing, printable


def score(model: Any, y: Any, predicted: Any, prefix: str) -> tuple[str, dict[str, Any]]:
    """A sentence and its figures. A regressor's ``error`` is the share of the variance left unexplained."""
    figures: dict[str, Any]
    if is_regressor(model):
        residuals = y - predicted
        rmse, spread = math.sqrt(np.mean(residuals**2)), float(np.std(y))
        error = (rmse / spread) ** 2 if spread else float(rmse > 0)
        figures = {"error": error, "rmse": rmse, "mae": np.mean(abs(residuals)), "r2": 1 - error}
        text = f"RMSE {rmse:.5g}, mean absolute error {figures['mae']:.5g}, R² {1 - error:.4f}"
    elif is_classifier(model) or (y is not None and set(label_texts(y)) <= {"1", "-1"}):
        wrong = int((label_texts(y) != label_texts(predicted)).sum())
        figures = {"error": wrong / len(y), "accuracy": 1 - wrong / len(y)}
        text = f"accuracy {figures['accuracy']:.2%} ({wrong:,} of {len(y):,} wrong)"
    else:
        outliers = int((predicted < 0).sum())
        figures = {"error": outliers / len(predicted)}
        text = f"{figures['error']:.2%} outliers ({outliers:,} of {len(predicted):,})"
    return text, {f"{prefix}_{name}": figure for name, figure in figures.items()}


def check_labels(data: Dataset, source: str, classes: Any = None) -> None:
    """Refuse test data without labels, or with none of the ``classes``; mention labels that are new."""
    if data.y is None:
        raise ValueError(f"{source} has no labels. If they go by another name, give it with --label.")
    if classes is None:
        if data.y.dtype.kind not in "biuf":
            raise ValueError(f"{source} has labels that are text, and a regressor needs numbers.")
        return
    texts = label_texts(data.y)
    unknown = ~np.isin(texts, label_texts(classes))
    found = listing(np.unique(texts[unknown]))
    if unknown.all():
        raise ValueError(
            f"{source} has the labels {found}, and the model's are {listing(label_texts(classes))}."
        )
    if unknown.any():
        print_notes(
            [f"{source} has {counted(unknown.sum(), 'row')} with a label that training lacked: {found}."]
        )


def report_classes(report: Report, y: Any, predicted: Any) -> None:
    """Each class's precision and recall, and the confusion matrix for JSON."""
    classes = list(dict.fromkeys([*label_texts(np.unique(y)), *label_texts(np.unique(predicted))]))
    counts = confusion_counts(classes, label_texts(y), label_texts(predicted))
    rows = [["Class", "Rows", "Recall", "Precision"]]
    totals = zip(classes, counts.diagonal(), counts.sum(1), counts.sum(0), strict=True)
    for name, right, actual, chosen in totals:
        shares = [f"{right / total:.2%}" if total else "-" for total in (actual, chosen)]
        rows.append([printable(name), f"{actual:,}", *shares])
    report.add_table(rows, classes=classes, confusion=counts)
