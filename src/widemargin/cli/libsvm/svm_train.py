"""``widemargin svm-train``."""

import sys
import time
from collections.abc import Callable
from typing import Any

from widemargin.cli.libsvm.flags import Reader, class_weights, finite, model_path, parse, refuse, whole
from widemargin.cli.libsvm.reports import (
    LAPLACE,
    possible_folds,
    print_cross_validation,
    warn_of_absent_classes,
)
from widemargin.io.libsvm import training
from widemargin.io.libsvm.fit import Settings
from widemargin.io.libsvm.labels import checked_labels
from widemargin.io.libsvm.model import KERNEL_TYPES, SVM_TYPES, write_model
from widemargin.io.libsvm.text import read_libsvm
from widemargin.io.streams import source_name

_FLAGS: dict[str, tuple[Reader, ...]] = {
    "-s": (whole(0, 4),),
    "-t": (whole(0, 4),),
    "-d": (whole(0),),
    "-g": (finite,),
    "-r": (finite,),
    "-c": (finite,),
    "-n": (finite,),
    "-p": (finite,),
    "-m": (finite,),
    "-e": (finite,),
    "-h": (whole(0, 1),),
    "-b": (whole(0, 1),),
    "-w*": (finite,),
    "-v": (whole(2),),
    "-q": (),
}
HELP = """
widemargin svm-train [options] training_set_file [model_file]
  -s type     0 C-SVC (default), 1 nu-SVC, 2 one-class, 3 epsilon-SVR, 4 nu-SVR
  -t kernel   0 linear, 1 polynomial, 2 Gaussian (default), 3 sigmoid,
              4 precomputed: the file holds kernel values
  -d degree   of the polynomial (gamma u.v + coef0)^degree (default 3)
  -g gamma    (default 1 / the number of features)
  -r coef0    (default 0)
  -c cost     C, for C-SVC and regression (default 1)
  -n nu       for nu-SVC, one-class and nu-SVR (default 0.5)
  -p epsilon  the error that epsilon-SVR ignores (default 0.1)
  -m size     megabytes for kernel values (default 100)
  -e tol      the tolerance at which to stop (default 0.001)
  -h 0|1      set aside points that seem settled (default 1)
  -b 0|1      also fit probabilities (default 0)
  -wi weight  multiply C by this for the class with label i, in C-SVC
  -v n        print the score of n-fold cross-validation, and write no model
  -q          print nothing else

The model goes by default to the training file's name plus .model, in the current folder.

Examples:
  widemargin svm-train -c 10 -g 0.5 -w-1 3 train.scaled
  widemargin svm-train -s 3 -v 5 -q houses.gz
"""


def run(words: list[str]) -> None:
    flags, files = parse("svm-train", words, _FLAGS, ("training_set_file", "[model_file]"))
    settings, name = _settings(flags), source_name(files[0])
    output = None if "-v" in flags else model_path(*files)
    rows = read_libsvm(files[0], first_index=0)
    X, regression = rows.entries.dense_if_small(), settings.svm_type.endswith("svr")
    y = checked_labels(rows, name, classes=settings.is_classifier, targets=regression, regression="-s 3")
    if settings.kernel_type == "precomputed":
        training.check_serial_numbers(rows, X, name)
    if settings.is_classifier:
        warn_of_absent_classes(settings.weights, y)
    if output is None:
        predictions = training.cross_validate(settings, X, y, possible_folds(flags["-v"], y))
        print_cross_validation(predictions, y, regression)
        return

    model = training.train(settings, X, y)
    if settings.say and model.is_regressor and model.has_probabilities:
        settings.say(f"{LAPLACE} {model.prob_a[0]:g}")
    write_model(model, output)


def _dots() -> Callable[[float, float], None]:
    """Progress as LIBSVM shows it, at a dot a second."""
    last = time.monotonic()

    def report(done: float, violation: float) -> None:
        nonlocal last
        if time.monotonic() > last + 1:
            last = time.monotonic()
            print(".", end="", flush=True)

    return report


def _settings(flags: dict[str, Any]) -> Settings:
    """As in LIBSVM, only the values that this type and kernel use are checked."""
    weights = class_weights(flags)
    svm, kernel = flags.get("-s", 0), flags.get("-t", 2)
    settings = Settings(
        SVM_TYPES[svm],
        KERNEL_TYPES[kernel],
        degree=flags.get("-d", 3),
        gamma=flags.get("-g", 0.0),
        coef0=flags.get("-r", 0.0),
        C=flags.get("-c", 1.0),
        nu=flags.get("-n", 0.5),
        epsilon=flags.get("-p", 0.1),
        cache_size=flags.get("-m", 100.0),
        tol=flags.get("-e", 1e-3),
        shrinking=bool(flags.get("-h", 1)),
        probability=bool(flags.get("-b", 0)),
        weights=weights,
        say=None if "-q" in flags else print,
        report=_dots() if "-q" not in flags and sys.stdout.isatty() else None,
    )
    faults = {
        "gamma < 0 (-g)": kernel in (1, 2, 3) and settings.gamma < 0,
        "C <= 0 (-c)": svm in (0, 3, 4) and settings.C <= 0,
        "nu <= 0 or nu > 1 (-n)": svm in (1, 2, 4) and not 0 < settings.nu <= 1,
        "p < 0 (-p)": svm == 3 and settings.epsilon < 0,
        "cache_size <= 0 (-m)": settings.cache_size <= 0,
        "eps <= 0 (-e)": settings.tol <= 0,
        "weight <= 0 (-w)": svm == 0 and min(weights.values(), default=1) <= 0,
    }
    refuse(faults)
    return settings
