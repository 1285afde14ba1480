"""``widemargin liblinear-train``."""

import math
import sys
from typing import Any

from widemargin._arrays import Floats, Matrix
from widemargin.cli.libsvm.flags import (
    Reader,
    class_weights,
    finite,
    model_path,
    one_of,
    parse,
    refuse,
    whole,
)
from widemargin.cli.libsvm.reports import possible_folds, print_cross_validation, warn_of_absent_classes
from widemargin.io.liblinear.data import read_rows
from widemargin.io.liblinear.model import SOLVERS, write_model
from widemargin.io.liblinear.search import search
from widemargin.io.liblinear.training import Settings, cross_validate, train
from widemargin.io.libsvm.labels import checked_labels
from widemargin.io.streams import source_name

_FLAGS: dict[str, tuple[Reader, ...]] = {
    "-s": (one_of(*SOLVERS),),
    "-c": (finite,),
    "-p": (finite,),
    "-n": (finite,),
    "-e": (finite,),
    "-B": (finite,),
    "-R": (),
    "-w*": (finite,),
    "-v": (whole(2),),
    "-C": (),
    "-q": (),
}
# Beyond this, the square of the bias feature overflows in sums.
_LARGEST_BIAS = 1e100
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
  -wi weight  multiply C by this for the class with label i
  -v n        print the score of n-fold cross-validation, and write no model
  -C          search for the best C, for -s 0 and 2 (the default), or C and p, for -s 11.
              It starts from -c and -p if they are given, and writes no model
  -q          print only the result of -v or -C

The model goes by default to the training file's name plus .model, in the current folder.

Examples:
  widemargin liblinear-train -s 0 -c 4 -B 1 train
  widemargin liblinear-train -C train
"""


def run(words: list[str]) -> None:
    flags, files = parse("liblinear-train", words, _FLAGS, ("training_set_file", "[model_file]"))
    if "-C" in flags and "-s" not in flags:
        print("Solver not specified. Using -s 2", file=sys.stderr)
        flags["-s"] = 2
    settings = _settings(flags)
    output = None if "-v" in flags or "-C" in flags else model_path(*files)
    rows, solver = read_rows(files[0]), settings.solver
    X, name = rows.entries.dense_if_small(), source_name(files[0])
    y = checked_labels(
        rows, name, classes=solver.is_classifier, targets=solver.is_regressor, regression="-s 11"
    )
    if solver.is_classifier:
        warn_of_absent_classes(settings.weights, y)
    if output:
        write_model(train(settings, X, y)[0], output)
    elif "-C" in flags:
        _search(settings, X, y, flags)
    else:
        predictions = cross_validate(settings, X, y, possible_folds(flags["-v"], y))
        print_cross_validation(predictions, y, solver.is_regressor)


def _search(settings: Settings, X: Matrix, y: Floats, flags: dict[str, Any]) -> None:
    n_folds = possible_folds(flags.get("-v", 5), y)
    print(f"Doing parameter search with {n_folds}-fold cross validation.")
    best = search(settings, X, y, n_folds, flags.get("-c"), flags.get("-p"))
    if settings.solver.is_regressor:
        print(f"Best C = {best.C:g} Best p = {best.p:g}  CV MSE = {best.score:g}")
    else:
        print(f"Best C = {best.C:g}  CV accuracy = {100 * best.score:g}%")


def _settings(flags: dict[str, Any]) -> Settings:
    kind = flags.get("-s", 1)
    settings = Settings(
        SOLVERS[kind],
        C=flags.get("-c", 1.0),
        epsilon=flags.get("-p", 0.1),
        nu=flags.get("-n", 0.5),
        eps=flags.get("-e"),
        bias=flags.get("-B", -1.0),
        penalize_bias="-R" not in flags,
        weights=class_weights(flags),
        say=None if "-q" in flags else print,
    )
    solver, bias = settings.solver, settings.bias
    faults = {
        "eps <= 0 (-e)": flags.get("-e", 1) <= 0,
        "C <= 0 (-c)": settings.C <= 0,
        "p < 0 (-p)": solver.is_regressor and settings.epsilon < 0,
        "nu <= 0 or nu > 1 (-n)": kind == 21 and not 0 < settings.nu <= 1,
        "weight <= 0 (-w)": solver.is_classifier and min(settings.weights.values(), default=1) <= 0,
        "-c times a weight (-w) overflows": math.isinf(
            settings.C * max(settings.weights.values(), default=1)
        ),
        f"-B takes at most {_LARGEST_BIAS:g}": bias > _LARGEST_BIAS,
        "-s 21 has its own offset, rho, and takes no -B": kind == 21 and bias >= 0,
        "-R goes with -s 0, 2, 5, 6 or 11": "-R" in flags and solver.dual,
        "-R needs -B 1": "-R" in flags and bias != 1,
        "-C goes with -s 0, 2 or 11": "-C" in flags and kind not in (0, 2, 11),
    }
    refuse(faults)
    return settings
