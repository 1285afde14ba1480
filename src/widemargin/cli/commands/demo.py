"""``widemargin demo``: a table and then images, from the data that ships with scikit-learn."""

import csv
from contextlib import chdir
from tempfile import TemporaryDirectory

import widemargin
from widemargin.auto.plan import Plan
from widemargin.cli import options
from widemargin.cli.commands.digits import run_trial
from widemargin.cli.commands.train import run_and_report
from widemargin.cli.report import Report, terminal


def demo(as_json: options.Json = False) -> None:
    """Learn a table with no settings, and then handwritten digits, offline.

    With --json it learns only the digits, and prints the keys that mnist does, apart from recipe.
    """
    if not as_json:
        _train_on_a_table()
    _learn_digits(Report(as_json))


def _train_on_a_table() -> None:
    from sklearn.datasets import load_breast_cancer
    from sklearn.model_selection import train_test_split

    from widemargin.auto.training import Run

    tumours = load_breast_cancer()
    rows = [
        [*row, tumours.target_names[code]] for row, code in zip(tumours.data, tumours.target, strict=True)
    ]
    parts = train_test_split(rows, stratify=tumours.target, random_state=0)
    with TemporaryDirectory() as folder, chdir(folder):
        for name, part in zip(["tumours.csv", "held-out.csv"], parts, strict=True):
            with open(name, "w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows([[*tumours.feature_names, "diagnosis"], *part])
        print("$ widemargin train tumours.csv --test held-out.csv")
        run_and_report(Run("tumours.csv", Plan(test="held-out.csv"), terminal()), Report(False), None, None)
    print()


def _learn_digits(report: Report) -> None:
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    images, labels = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(images, labels, test_size=0.25, stratify=labels, random_state=0)
    text = f"handwritten digits of 8 x 8 pixels: {len(y):,} to train on, {len(y_test):,} to test"
    report.add("Data", text, rows=len(y), test_rows=len(y_test))
    report.add("Learner", "SVC(C=10), with the Gaussian kernel")
    run_trial(report, widemargin.SVC(C=10), X, y, X_test, y_test)
    report.finish()
