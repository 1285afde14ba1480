"""What the programs print and write, in the words of LIBSVM and LIBLINEAR, which scripts look for."""

import sys
from collections.abc import Iterable

import numpy as np

from widemargin._arrays import Floats
from widemargin.io.streams import atomic_write

LAPLACE = (
    "Prob. model for test data: target value = predicted value + z,\n"
    "z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma="
)


def warn_of_absent_classes(weighted: Iterable[int], y: Floats) -> None:
    for label in weighted:
        if label not in y:
            print(f"WARNING: class label {label} specified in weight is not found", file=sys.stderr)


def possible_folds(n_folds: int, y: Floats) -> int:
    if n_folds > len(y):
        print(f"WARNING: {n_folds} folds for {len(y)} rows. Each row is a fold.", file=sys.stderr)
    return min(n_folds, len(y))


def print_cross_validation(predictions: Floats, y: Floats, regression: bool) -> None:
    if regression:
        print("\n".join(f"Cross Validation {line}" for line in _errors(predictions, y)))
    else:
        print(f"Cross Validation Accuracy = {100 * (predictions == y).sum() / len(y):g}%")


def score_lines(predictions: Floats, y: Floats | None, regression: bool, suffix: str = "") -> list[str]:
    """No lines for a file without labels. ``suffix`` follows an accuracy."""
    if y is None:
        return []
    if regression:
        return [f"{line} (regression)" for line in _errors(predictions, y)]
    correct = int((predictions == y).sum())
    return [f"Accuracy = {correct / len(y) * 100:g}% ({correct}/{len(y)}){suffix}"]


def _errors(predictions: Floats, targets: Floats) -> list[str]:
    """The correlation is NaN where either side is constant."""
    with np.errstate(all="ignore"):
        u, v = predictions - predictions.mean(), targets - targets.mean()
        return [
            f"Mean squared error = {np.mean((predictions - targets) ** 2):g}",
            f"Squared correlation coefficient = {(u @ v) ** 2 / ((u @ u) * (v @ v)):g}",
        ]


def write_predictions(
    path: str, predictions: Floats, probabilities: Floats | None = None, heading: Iterable[object] = ()
) -> None:
    """A line for each row. The words of ``heading`` come above probabilities."""
    if probabilities is None:
        lines = [f"{value:.17g}" for value in predictions.tolist()]
    else:
        row = "%.17g" + " %g" * probabilities.shape[1]
        table = np.column_stack([predictions, probabilities]).tolist()
        lines = [" ".join(map(str, heading)), *(row % tuple(values) for values in table)]
    with atomic_write(path) as file:
        file.write("\n".join([*lines, ""]).encode())
