"""``widemargin svm-predict``."""

from typing import TYPE_CHECKING

from widemargin.cli.libsvm.flags import Reader, parse, whole
from widemargin.cli.outputs import check_output

if TYPE_CHECKING:
    from widemargin._arrays import Floats

_FLAGS: dict[str, tuple[Reader, ...]] = {"-b": (whole(0, 1),), "-q": ()}
LAPLACE = (
    "Prob. model for test data: target value = predicted value + z,\n"
    "z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma="
)
HELP = """
widemargin svm-predict [options] test_file model_file output_file
  -b 0|1  also write probabilities, for a model trained with -b 1 (default 0)
  -q      print nothing

Example:
  widemargin svm-predict test.scaled train.scaled.model predictions
"""


def run(words: list[str]) -> None:
    flags, files = parse("svm-predict", words, _FLAGS, ("test_file", "model_file", "output_file"))
    data_path, model_path, output_path = files

    import numpy as np

    from widemargin.io.libsvm import prediction
    from widemargin.io.libsvm.model import read_model
    from widemargin.io.libsvm.text import read_libsvm
    from widemargin.io.streams import atomic_write, source_name

    check_output(output_path, data_path, model_path)
    model = read_model(model_path)
    if flags.get("-b") and not model.has_probabilities:
        raise ValueError("Model does not support probability estimates. Train it with -b 1.")
    rows = read_libsvm(data_path, first_index=0)
    X = rows.entries.dense_if_small()
    if model.kernel_type == "precomputed" and (most := model.serial_numbers.max(initial=0)) >= X.shape[1]:
        raise ValueError(f"{source_name(data_path)} lacks the kernel values of training row {most}.")

    report = []
    if model.has_probabilities and len(model.rho) and not flags.get("-b"):
        report.append("Model supports probability estimates, but disabled in prediction.")
    elif model.has_probabilities and model.is_regressor:
        report.append(f"{LAPLACE}{model.prob_a[0]:g}")
    if flags.get("-b") and not model.is_regressor:
        predictions, probabilities = prediction.predict_probabilities(model, X)
        names = ["labels", *map(str, model.labels)] if model.is_classifier else ["label normal outlier"]
        row = "%.17g" + " %g" * probabilities.shape[1]
        table = np.column_stack([predictions, probabilities]).tolist()
        lines = [" ".join(names), *(row % tuple(values) for values in table)]
    else:
        predictions = prediction.predict(model, X)
        lines = [f"{value:.17g}" for value in predictions.tolist()]
    with atomic_write(output_path) as file:
        file.write("\n".join([*lines, ""]).encode())

    if rows.y is not None and model.is_regressor:
        report += [f"{line} (regression)" for line in regression_report(predictions, rows.y)]
    elif rows.y is not None:
        correct, total = int((predictions == rows.y).sum()), len(rows.y)
        report.append(f"Accuracy = {correct / total * 100:g}% ({correct}/{total}) (classification)")
    if report and "-q" not in flags:
        print("\n".join(report))


def regression_report(predictions: "Floats", targets: "Floats") -> list[str]:
    """The correlation is NaN where either side is constant."""
    import numpy as np

    with np.errstate(all="ignore"):
        u, v = predictions - predictions.mean(), targets - targets.mean()
        return [
            f"Mean squared error = {np.mean((predictions - targets) ** 2):g}",
            f"Squared correlation coefficient = {(u @ v) ** 2 / ((u @ u) * (v @ v)):g}",
        ]
