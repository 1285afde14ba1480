"""What ``svm-predict`` and ``liblinear-predict`` share. Scripts look for the words that they print."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from widemargin._arrays import Floats, Matrix
from widemargin.cli.libsvm.flags import parse, whole
from widemargin.cli.outputs import check_output
from widemargin.io.streams import atomic_write

LAPLACE = (
    "Prob. model for test data: target value = predicted value + z,\n"
    "z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma="
)


@dataclass(frozen=True)
class Predicting:
    probability: Annotated[int, "-b", whole(0, 1)] = 0
    quiet: Annotated[bool, "-q"] = False

    def answer(
        self, model: Any, X: Matrix, y: Floats | None, path: str, notes: Iterable[str] = (), suffix: str = ""
    ) -> None:
        """Write a line for each row, then print the notes and the score. ``suffix`` follows an accuracy."""
        if self.probability and not model.is_regressor:
            predictions, probabilities = model.predict_probabilities(X)
            heading = ["labels", *model.labels] if model.is_classifier else ["label normal outlier"]
            row = "%.17g" + " %g" * probabilities.shape[1]
            table = np.column_stack([predictions, probabilities]).tolist()
            lines = [" ".join(map(str, heading)), *(row % tuple(values) for values in table)]
        else:
            predictions = model.predict(X)
            lines = [f"{value:.17g}" for value in predictions.tolist()]
        with atomic_write(path) as file:
            file.write("\n".join([*lines, ""]).encode())

        report = list(notes)
        if y is not None and model.is_regressor:
            report += [f"{line} (regression)" for line in regression_errors(predictions, y)]
        elif y is not None:
            correct = int((predictions == y).sum())
            report.append(f"Accuracy = {correct / len(y) * 100:g}% ({correct}/{len(y)}){suffix}")
        if report and not self.quiet:
            print("\n".join(report))


def arguments(program: str, words: list[str]) -> tuple[Predicting, str, str, str]:
    """The flags, and the paths of the data, the model and the output."""
    given, (data, model, output) = parse(Predicting, program, words, "test_file model_file output_file")
    check_output(output, data, model)
    return Predicting(**given), data, model, output


def regression_errors(predictions: Floats, targets: Floats) -> list[str]:
    """The correlation is NaN where either side is constant."""
    with np.errstate(all="ignore"):
        u, v = predictions - predictions.mean(), targets - targets.mean()
        return [
            f"Mean squared error = {np.mean((predictions - targets) ** 2):g}",
            f"Squared correlation coefficient = {(u @ v) ** 2 / ((u @ u) * (v @ v)):g}",
        ]
