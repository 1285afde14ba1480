"""``widemargin liblinear-predict``."""

from widemargin.cli.libsvm.flags import Reader, parse, whole
from widemargin.cli.libsvm.reports import score_lines, write_predictions
from widemargin.cli.outputs import check_output
from widemargin.io.liblinear.data import read_rows
from widemargin.io.liblinear.model import read_model

_FLAGS: dict[str, tuple[Reader, ...]] = {"-b": (whole(0, 1),), "-q": ()}
HELP = """
widemargin liblinear-predict [options] test_file model_file output_file
  -b 0|1  also write probabilities, for a model of -s 0, 6 or 7 (default 0)
  -q      print nothing

Example:
  widemargin liblinear-predict test train.model predictions
"""


def run(words: list[str]) -> None:
    flags, files = parse("liblinear-predict", words, _FLAGS, ("test_file", "model_file", "output_file"))
    data_path, model_path, output_path = files
    check_output(output_path, data_path, model_path)
    model = read_model(model_path)
    if flags.get("-b") and model.solver.loss != "logistic":
        raise ValueError(
            f"probability output is only supported for logistic regression, and {model_path} is "
            f"{model.solver.name}. Train it with -s 0, 6 or 7."
        )
    rows = read_rows(data_path)
    X = rows.entries.dense_if_small()
    predictions, probabilities = model.predict(X), model.probabilities(X) if flags.get("-b") else None
    write_predictions(output_path, predictions, probabilities, ["labels", *model.labels])
    if "-q" not in flags:
        for line in score_lines(predictions, rows.y, model.solver.is_regressor):
            print(line)
