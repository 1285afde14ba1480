"""The names that ``--scoring`` takes."""

import re
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    #: What it is computed from: predicted classes, each class's scores, or a regressor's values.
    needs: Literal["labels", "scores", "values"]
    style: str = ".4f"
    #: −1 if less is better.
    sign: int = 1
    #: scikit-learn's name for it, where that differs.
    alias: str = ""

    def text(self, value: float) -> str:
        return f"{self.title} {self.number(value)}"

    def number(self, value: float) -> str:
        return format(value, self.style) if value == value else "undefined"


METRICS = {
    metric.name: metric
    for metric in (
        Metric("accuracy", "accuracy", "labels", ".2%"),
        Metric("balanced_accuracy", "balanced accuracy", "labels", ".2%"),
        Metric("f1", "F1", "labels"),
        Metric("f1_macro", "macro F1", "labels"),
        Metric("f1_micro", "micro F1", "labels"),
        Metric("roc_auc", "ROC AUC", "scores", alias="roc_auc_ovr"),
        Metric("average_precision", "average precision", "scores"),
        Metric("r2", "R²", "values"),
        Metric("rmse", "RMSE", "values", ".5g", -1, "neg_root_mean_squared_error"),
        Metric("mse", "mean squared error", "values", ".5g", -1, "neg_mean_squared_error"),
        Metric("mae", "mean absolute error", "values", ".5g", -1, "neg_mean_absolute_error"),
        Metric("pinball", "pinball loss", "values", ".5g", -1),
    )
}


def find_metric(name: str | None) -> Metric | None:
    """A metric by its name here or in scikit-learn, in any case and with hyphens or underscores."""
    if name is None:
        return None
    wanted = re.sub("[- ]", "_", name.lower())
    for metric in METRICS.values():
        if wanted and wanted in (metric.name, metric.alias, metric.alias.removeprefix("neg_") or None):
            return metric
    raise ValueError(f'--scoring has no score "{name}". Choose from {", ".join(METRICS)}.')
