"""How well predictions match labels, in sentences and figures."""

import math
import warnings
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from widemargin.cli.new_data import in_batches
from widemargin.cli.report import Report, print_notes
from widemargin.cli.scoring.scorer import Predictions, Scorer, regression_scores
from widemargin.estimators.class_scores import class_scores
from widemargin.estimators.pipelines import fitted_steps_of, threshold_of
from widemargin.io.dataset import Dataset
from widemargin.io.phrases import confusion_counts, counted, label_texts, listing, printable, quote

# A gain over the constant answer counts if it exceeds this, and in balanced accuracy two standard errors too.
_LEAST_GAIN = 0.01


@dataclass
class Summary:
    """Lines for a reader, and the same figures by name. ``baseline`` is the class to beat, if it was not."""

    lines: list[str] = field(default_factory=list)
    figures: dict[str, Any] = field(default_factory=dict)
    baseline: str | None = None

    def named(self, prefix: str) -> dict[str, Any]:
        return {f"{prefix}_{name}": figure for name, figure in self.figures.items()}


def summarise(model: Any, scorer: Scorer, found: Predictions) -> Summary:
    """The usual scores of this kind of model and data, and the scorer's own."""
    if scorer.classes is None:
        figures = regression_scores(found.y, found.labels)
        summary = Summary([_texts(scorer, figures, "rmse", "mae", "r2")], figures)
    elif not is_classifier(model) and (found.y is None or not set(label_texts(found.y)) <= {"1", "-1"}):
        if scorer.metric.name != "accuracy":
            raise ValueError("--scoring needs the labels 1 and -1 for a one-class model's rows and outliers.")
        outliers, rows = int((found.labels < 0).sum()), len(found.labels)
        return Summary(
            [f"{outliers / rows:.2%} outliers ({outliers:,} of {rows:,})"], {"error": outliers / rows}
        )
    else:
        summary = _of_classes(scorer.focused(found.y), found)
    metric, score = scorer.metric, scorer.value(found)
    if metric.text(score) not in "\n".join(summary.lines):
        summary.lines.insert(1, metric.text(score))
    if math.isnan(score):
        print_notes([f"{metric.title} is undefined: it needs rows of a class, and other rows beside them."])
    summary.figures |= {metric.name: score, "score": score}
    return summary


def _texts(scorer: Scorer, figures: dict[str, float], *names: str) -> str:
    return ", ".join(scorer.using(name).metric.text(figures[name]) for name in names)


def _of_classes(scorer: Scorer, found: Predictions) -> Summary:
    rows, accuracy = len(found.y), scorer.using("accuracy").value(found)
    wrong = round(rows * (1 - accuracy))
    figures = {"error": wrong / rows, "accuracy": 1 - wrong / rows}
    summary = Summary([f"accuracy {accuracy:.2%} ({wrong:,} of {rows:,} wrong)"], figures)
    if found.y.ndim > 1:
        figures |= {name: scorer.using(name).value(found) for name in ("f1_micro", "f1_macro")}
        summary.lines.append(_texts(scorer, figures, "f1_micro", "f1_macro"))
        return summary
    figures["balanced_accuracy"] = scorer.using("balanced_accuracy").value(found)
    right, actual, chosen = scorer.counts(found)
    if (c := scorer.focus) is not None:
        name = quote(label_texts(scorer.classes)[c])
        summary.lines += [
            _texts(scorer, figures, "balanced_accuracy"),
            f"class {name}: recall {_share(right[c], actual[c])}, precision {_share(right[c], chosen[c])}",
        ]
        recall, precision = (right[c] / max(total, 1) for total in (actual[c], chosen[c]))
        summary.figures |= {"class": scorer.classes[c], "recall": recall, "precision": precision}
    if np.count_nonzero(actual[:-1]) > 1:
        _compare_with_baseline(summary, scorer, right, actual)
    return summary


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.2%} ({part:,} of {whole:,})" if whole else "undefined (0 of 0)"


def _compare_with_baseline(summary: Summary, scorer: Scorer, right: Any, actual: Any) -> None:
    """The baseline always answers the commonest class.

    A model that is judged by accuracy must beat it in that. Any other may beat it in balanced accuracy.
    """
    commonest, sizes = actual[:-1].argmax(), actual[actual > 0]
    recalls, accuracy, balanced = right[actual > 0] / sizes, actual[commonest] / actual.sum(), 1 / len(sizes)
    standard_error = math.sqrt(np.sum(recalls * (1 - recalls) / sizes)) / len(sizes)
    gain = (right.sum() - actual[commonest]) / actual.sum()
    more_balanced = recalls.mean() - balanced > max(_LEAST_GAIN, 2 * standard_error)
    better = gain > _LEAST_GAIN or (more_balanced and (gain > 0 or scorer.metric.name != "accuracy"))
    summary.figures |= {"baseline_accuracy": accuracy, "beats_baseline": better}
    name = quote(label_texts(scorer.classes)[commonest])
    text = f"always answering {name}"
    if not better:
        summary.baseline, text = name, f"no better than {text}, which"
    if scorer.focus is not None or not better:
        summary.lines.append(f"{text} has accuracy {accuracy:.2%} and balanced accuracy {balanced:.2%}")


def report_scores(
    report: Report,
    heading: str,
    prefix: str,
    model: Any,
    scorer: Scorer,
    found: Predictions,
    extent: str = "",
) -> None:
    """``prefix`` starts the figures' names, and ``extent`` ends the first line."""
    summary = summarise(model, scorer, found)
    first, *others = summary.lines
    report.add(heading, first + extent, scoring=scorer.metric.name, **summary.named(prefix))
    for line in others:
        report.add("", line)
    if summary.baseline:
        message = f"The model is no better than always answering {summary.baseline}, the commonest class."
        warnings.warn(message + _advice(model, scorer.focused(found.y)), stacklevel=1)


def _advice(model: Any, scorer: Scorer) -> str:
    """The flags that find a rare class, of those that the model could have and lacks."""
    if scorer.focus is None or not is_classifier(model) or threshold_of(model) is not None:
        return ""
    flags = ["--class-weight balanced"] * (getattr(fitted_steps_of(model)[-1], "class_weight", "") is None)
    flags += ["--threshold tune"] * (len(scorer.classes) == 2)
    return f" To find more of the rare class, train with {' or '.join(flags)}." if flags else ""


def predictions(model: Any, rows: Dataset, scorer: Scorer) -> Predictions:
    """A fitted model's labels, and its scores if the scorer needs them."""
    scores = in_batches(partial(class_scores, model), rows.X) if scorer.ranks else None
    return Predictions(rows.y, in_batches(model.predict, rows.X), scores)


def check_labels(data: Dataset, source: str, classes: Any = None) -> None:
    """Refuse test data without labels, or with none of the ``classes``; mention labels that are new."""
    if data.y is None:
        raise ValueError(f"{source} has no labels. If they go by another name, give it with --label.")
    if data.y.ndim > 1:
        return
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


def report_classes(report: Report, found: Predictions, layout: dict[str, Any]) -> None:
    """Each class's precision and recall, and for JSON the confusion matrix, if a row has one label."""
    y, predicted = found.y, found.labels
    if y.ndim > 1:
        classes, totals = layout["label_set"], (y * predicted, y, predicted)
        right, actual, chosen = (total.sum(axis=0) for total in totals)
    else:
        classes = list(dict.fromkeys([*label_texts(np.unique(y)), *label_texts(np.unique(predicted))]))
        counts = confusion_counts(classes, label_texts(y), label_texts(predicted))
        right, actual, chosen = counts.diagonal(), counts.sum(1), counts.sum(0)
        report.add("", "", confusion=counts)
    rows = [["Class", "Rows", "Recall", "Precision"]]
    for c, name in enumerate(classes):
        shares = [f"{right[c] / total:.2%}" if total else "-" for total in (actual[c], chosen[c])]
        rows.append([printable(str(name)), f"{actual[c]:,}", *shares])
    report.add_table(rows, classes=classes)
