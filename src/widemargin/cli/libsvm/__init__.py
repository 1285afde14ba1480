"""LIBSVM's and LIBLINEAR's programs. Each is the function ``run(words)`` of a module, beside its ``HELP``.

They load neither Typer nor scikit-learn, since scripts start them many times. They seldom load SciPy for a
file whose rows times largest index come to under a million. ``liblinear-train`` seldom loads it for a larger
one either, unless it cross-validates.
"""

import sys
from importlib import import_module
from types import ModuleType

PROGRAMS = {
    "svm-train": "Train and write a LIBSVM model, as LIBSVM's svm-train does.",
    "svm-predict": "Predict with a LIBSVM model, as LIBSVM's svm-predict does.",
    "svm-scale": "Scale each feature of a LIBSVM file, as LIBSVM's svm-scale does.",
    "liblinear-train": "Train and write a LIBLINEAR model, as LIBLINEAR's train does.",
    "liblinear-predict": "Predict with a LIBLINEAR model, as LIBLINEAR's predict does.",
}


def load_program(name: str) -> ModuleType:
    return import_module(f"{__name__}.{name.replace('-', '_')}")


def run_program(name: str, words: list[str]) -> None:
    module = load_program(name)
    if words and "--help" not in words:
        module.run(words)
        return
    print(PROGRAMS[name], module.HELP, sep="\n", end="")
    if not words:
        sys.exit(1)
