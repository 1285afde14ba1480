"""``widemargin liblinear-predict``."""

from widemargin.cli.libsvm.predicting import arguments
from widemargin.io.liblinear.model import parse_model, read_rows
from widemargin.io.libsvm.header import LIBLINEAR
from widemargin.io.streams import source_name

HELP = """
widemargin liblinear-predict [options] test_file model_file output_file
  -b 0|1  also write probabilities, for a model of -s 0, 6 or 7 (default 0)
  -q      print nothing

Example:
  widemargin liblinear-predict test train.model predictions
"""


def run(words: list[str]) -> None:
    flags, data_path, model_path, output_path = arguments("liblinear-predict", words)
    model = parse_model(LIBLINEAR.read_path(model_path), source_name(model_path))
    if flags.probability and model.loss != "logistic":
        raise ValueError(
            f"probability output is only supported for logistic regression, and {model_path} is "
            f"{model.solver.name}. Train it with -s 0, 6 or 7."
        )
    rows = read_rows(data_path)
    flags.answer(model, rows.entries.dense_if_small(), rows.y, output_path)
