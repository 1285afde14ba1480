"""What ``svm-train`` and ``liblinear-train`` share: flags, labels, and cross-validation."""

import os
import sys
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np

from widemargin._arrays import Floats, Indices, Matrix
from widemargin.cli.libsvm.flags import finite, whole
from widemargin.cli.libsvm.folds import splits
from widemargin.cli.libsvm.predicting import regression_errors
from widemargin.cli.outputs import check_output
from widemargin.io.libsvm.header import TaskByLoss
from widemargin.io.libsvm.text import SparseRows
from widemargin.problems.problem import Problem

FILES = "training_set_file [model_file]"
# Beyond this, a sum of squares overflows.
_LARGEST_TARGET = 1e140


@dataclass(frozen=True)
class Training(TaskByLoss):
    """A program adds its own flags, its ``loss`` and its `fit`."""

    C: Annotated[float, "-c", finite] = 1.0
    nu: Annotated[float, "-n", finite] = 0.5
    epsilon: Annotated[float, "-p", finite] = 0.1
    weights: Annotated[dict[int, float], "-w", finite] = field(default_factory=dict)
    n_folds: Annotated[int, "-v", whole(2)] = 0
    quiet: Annotated[bool, "-q"] = False

    def fit(self, X: Matrix, y: Floats) -> Any:
        """The content of the model file."""
        raise NotImplementedError

    def answers(self, model: Any, X: Matrix) -> Any:
        return model.predict(X)

    def say(self, *lines: str) -> None:
        if not self.quiet:
            print(*lines, sep="\n")

    def labels_of(self, rows: SparseRows, name: str, regression_flag: str) -> Floats:
        if rows.y is None:
            raise ValueError(f"{name}, line {rows.lines[0]}: the row has no label.")
        y: Floats = rows.y
        if self.is_classifier and (bad := (y % 1 != 0) | (abs(y) >= 2**31)).any():
            raise ValueError(
                f"{name}, line {rows.lines[bad][0]}: the label {y[bad][0]} is not a 32-bit integer, "
                f"so it names no class. For regression, use {regression_flag}."
            )
        if self.is_regressor and (bad := abs(y) > _LARGEST_TARGET).any():
            raise ValueError(f"{name}, line {rows.lines[bad][0]}: the label is too large. See svm-scale -y.")
        for label in self.weights:
            if self.is_classifier and label not in y:
                print(f"WARNING: class label {label} specified in weight is not found", file=sys.stderr)
        return y

    def problem(self, loss: str, y: Floats, classes: Indices, **settings: Any) -> Problem:
        targets: Any = y if self.is_regressor else None
        if self.is_classifier:
            by_label = np.argsort(classes)
            targets = by_label[np.searchsorted(classes, y, sorter=by_label)]
            weights = [1.0 if loss == "nu_hinge" else self.weights.get(label, 1.0) for label in classes]
            settings |= {"classes": classes, "class_weights": np.array(weights)}
        return Problem(loss, targets, np.ones(len(y)), self.C, self.epsilon, self.nu, **settings)

    def held_out_predictions(self, X: Matrix, y: Floats, n_folds: int, stratify: bool = False) -> Floats:
        """Each row's prediction by the model of the other folds."""
        predictions = np.empty(len(y))
        for kept, held in splits(y, n_folds, stratify):
            predictions[held] = self.answers(self.fit(X[kept], y[kept]), X[held])
        return predictions

    def cross_validate(self, X: Matrix, y: Floats, stratify: bool = False) -> None:
        predictions = self.held_out_predictions(X, y, possible_folds(self.n_folds, y), stratify)
        if self.is_regressor:
            print("\n".join(f"Cross Validation {line}" for line in regression_errors(predictions, y)))
        else:
            print(f"Cross Validation Accuracy = {100 * (predictions == y).sum() / len(y):g}%")


def possible_folds(n_folds: int, y: Floats) -> int:
    if n_folds > len(y):
        print(f"WARNING: {n_folds} folds for {len(y)} rows. Each row is a fold.", file=sys.stderr)
    return min(n_folds, len(y))


def model_path(data_path: str, *named: str) -> str:
    """Where a training program may write its model: by default, in the current folder."""
    if data_path == "-" and not named:
        raise ValueError("Name the model file, since the data comes from standard input.")
    path = named[0] if named else f"{os.path.basename(data_path)}.model"
    check_output(path, data_path)
    return path
