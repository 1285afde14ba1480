"""``widemargin svm-predict``."""

from widemargin.cli.libsvm.flags import Reader, parse, whole
from widemargin.cli.libsvm.reports import LAPLACE, score_lines, write_predictions
from widemargin.cli.outputs import check_output
from widemargin.io.libsvm import prediction
from widemargin.io.libsvm.model import read_model
from widemargin.io.libsvm.text import read_libsvm
from widemargin.io.streams import source_name

_FLAGS: dict[str, tuple[Reader, ...]] = {"-b": (whole(0, 1),), "-q": ()}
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
        heading = ["labels", *model.labels] if model.is_classifier else ["label normal outlier"]
        write_predictions(output_path, predictions, probabilities, heading)
    else:
        predictions = prediction.predict(model, X)
        write_predictions(output_path, predictions)
    report += score_lines(predictions, rows.y, model.is_regressor, " (classification)")
    if report and "-q" not in flags:
        print("\n".join(report))
