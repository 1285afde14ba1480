"""How well predictions match labels, in sentences and figures."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from widemargin.auto.observer import Observer
from widemargin.auto.scorer import Predictions, Scorer, regression_scores
from widemargin.estimators.pipelines import fitted_steps_of, threshold_of
from widemargin.io.phrases import label_texts, quote

# A smaller gain over always answering the commonest class is of no use, and may well be chance.
_MIN_USEFUL_GAIN = 0.01


@dataclass
class Summary:
    """Lines for a reader, and the same figures by name. Test data has no ``folds``."""

    lines: list[str]
    figures: dict[str, Any]
    folds: int = 0
    #: Says that the model is no better than a constant answer, if that is so.
    warning: str = ""

    def named(self) -> dict[str, Any]:
        """The figures under the keys of the command's JSON."""
        named = {f"{'cv' if self.folds else 'test'}_{name}": value for name, value in self.figures.items()}
        return named | {"folds": self.folds} if self.folds else named

    def warn(self) -> None:
        if self.warning:
            warnings.warn(self.warning, stacklevel=3)


def summarise(model: Any, scorer: Scorer, found: Predictions, observer: Observer) -> Summary:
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
        if summary.warning:
            summary.warning += _advice(model, scorer.focused(found.y))
    metric, score = scorer.metric, scorer.value(found)
    if metric.text(score) not in "\n".join(summary.lines):
        summary.lines.insert(1, metric.text(score))
    if math.isnan(score):
        observer.note(f"{metric.title} is undefined: it needs rows of a class, and other rows beside them.")
    summary.folds = 0 if found.folds is None else len(np.unique(found.folds))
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
    more_balanced = recalls.mean() - balanced > max(_MIN_USEFUL_GAIN, 2 * standard_error)
    better = gain > _MIN_USEFUL_GAIN or (more_balanced and (gain > 0 or scorer.metric.name != "accuracy"))
    summary.figures |= {"baseline_accuracy": accuracy, "beats_baseline": better}
    name = quote(label_texts(scorer.classes)[commonest])
    text = f"always answering {name}"
    if not better:
        summary.warning = f"The model is no better than {text}, the commonest class."
        text = f"no better than {text}, which"
    if scorer.focus is not None or not better:
        summary.lines.append(f"{text} has accuracy {accuracy:.2%} and balanced accuracy {balanced:.2%}")


def _advice(model: Any, scorer: Scorer) -> str:
    """The flags that find a rare class, of those that the model could have and lacks."""
    if scorer.focus is None or not is_classifier(model) or threshold_of(model) is not None:
        return ""
    settings = fitted_steps_of(model)[-1].get_params()
    flags = ["--class-weight balanced"] * (settings.get("class_weight", "") is None)
    flags += ["--threshold tune"] * (len(scorer.classes) == 2)
    return f" To find more of the rare class, train with {' or '.join(flags)}." if flags else ""
