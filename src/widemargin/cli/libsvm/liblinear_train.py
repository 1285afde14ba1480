"""``widemargin liblinear-train``."""

import sys

from widemargin.cli.libsvm.flags import parse
from widemargin.cli.libsvm.liblinear_fit import LinearTraining
from widemargin.cli.libsvm.liblinear_search import search
from widemargin.cli.libsvm.training import FILES, model_path, possible_folds
from widemargin.io.liblinear.model import read_rows
from widemargin.io.streams import source_name

HELP = """
widemargin liblinear-train [options] training_set_file [model_file]
  -s type     what to minimise (default 1). The method is chosen from the data,
              so types that share a line give the same model.
                 0, 7    logistic loss
                 1, 2    squared hinge
                 3       hinge
                 4       Crammer and Singer's hinge, for all classes at once
                 5       squared hinge, with the L1 penalty
                 6       logistic loss, with the L1 penalty
                 11, 12  regression: squared error beyond -p
                 13      regression: absolute error beyond -p
                 21      one-class SVM
  -c cost     C, the weight of the loss (default 1)
  -p epsilon  the error that regression ignores (default 0.1)
  -n nu       about the share of outliers, for -s 21 (default 0.5)
  -e tol      when to stop (default 0.1; 0.01 for -s 0, 2, 5, 6, 21; 0.0001 for -s 11)
  -B bias     give each row one more feature, of this value (default -1: none)
  -R          with -B 1, leave that feature's weight out of the penalty (-s 0, 2, 5, 6, 11)
  -wi weight  multiply C by this for the class with label i. With more than two classes
              it applies only in that class's own problem, except with -s 4
  -v n        print the score of n-fold cross-validation, and write no model
  -C          search for the best C, for -s 0 and 2 (the default), or C and p, for -s 11.
              It starts from -c and -p if they are given, uses 5 folds unless -v is,
              and writes no model
  -q          print only the result of -v or -C

The model goes by default to the training file's name plus .model, in the current folder.

A fit stops when its duality gap proves that its objective is within a share of the optimum.
-e sets that share, which is kept between 1e-12 and 0.01:
  -s 0, 2, 5, 6             e^2, by default 1e-4
  -s 11                     e^2, by default 1e-8
  -s 1, 3, 4, 7, 12, 13     (e / 10)^2, by default 1e-4
  -s 21                     e / 20, by default 5e-4, with no violation above e / 100

Examples:
  widemargin liblinear-train -s 0 -c 4 -B 1 train
  widemargin liblinear-train -C train
"""


def run(words: list[str]) -> None:
    given, files = parse(LinearTraining, "liblinear-train", words, FILES)
    if "searches" in given and "solver_type" not in given:
        print("Solver not specified. Using -s 2", file=sys.stderr)
        given["solver_type"] = 2
    training = LinearTraining(**given)
    output = None if training.n_folds or training.searches else model_path(*files)
    rows = read_rows(files[0])
    X, y = (
        rows.entries.dense_if_small(with_scipy=not output),
        training.labels_of(rows, source_name(files[0]), "-s 11"),
    )
    if output:
        training.fit(X, y).write(output)
    elif training.searches:
        n_folds = possible_folds(training.n_folds or 5, y)
        search(training, X, y, n_folds, given.get("C"), given.get("epsilon"))
    else:
        training.cross_validate(X, y)
