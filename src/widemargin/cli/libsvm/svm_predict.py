"""``widemargin svm-predict``."""

from widemargin.cli.libsvm.predicting import LAPLACE, arguments
from widemargin.io.libsvm.header import LIBSVM
from widemargin.io.libsvm.model import parse_model
from widemargin.io.libsvm.text import read_libsvm
from widemargin.io.streams import source_name

HELP = """
widemargin svm-predict [options] test_file model_file output_file
  -b 0|1  also write probabilities, for a model trained with -b 1 (default 0)
  -q      print nothing

Example:
  widemargin svm-predict test.scaled train.scaled.model predictions
"""


def run(words: list[str]) -> None:
    flags, data_path, model_path, output_path = arguments("svm-predict", words)
    model = parse_model(LIBSVM.read_path(model_path), source_name(model_path), dense_if_small=True)
    if flags.probability and not model.has_probabilities:
        raise ValueError("Model does not support probability estimates. Train it with -b 1.")
    rows = read_libsvm(data_path, first_index=0)
    X = rows.entries.dense_if_small()
    if model.kernel == "precomputed" and (most := model.serial_numbers.max(initial=0)) >= X.shape[1]:
        raise ValueError(f"{source_name(data_path)} lacks the kernel values of training row {most}.")

    notes = []
    if model.has_probabilities and len(model.rho) and not flags.probability:
        notes.append("Model supports probability estimates, but disabled in prediction.")
    elif model.has_probabilities and model.is_regressor:
        notes.append(f"{LAPLACE}{model.prob_a[0]:g}")
    flags.answer(model, X, rows.y, output_path, notes, " (classification)")
