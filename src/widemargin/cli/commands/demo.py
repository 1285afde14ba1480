"""``widemargin demo``."""

import widemargin
from widemargin.cli import options
from widemargin.cli.report import Report


def demo(as_json: options.Json = False) -> None:
    """Learn the small digits that ship with scikit-learn, offline."""
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    from widemargin.cli.trial import run_trial

    images, labels = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(images, labels, test_size=0.25, stratify=labels, random_state=0)
    report = Report(as_json)
    text = f"handwritten digits of 8 x 8 pixels: {len(y):,} to train on, {len(y_test):,} to test"
    report.add("Data", text, rows=len(y), test_rows=len(y_test))
    report.add("Learner", "SVC(C=10), with the Gaussian kernel")
    run_trial(report, widemargin.SVC(C=10), X, y, X_test, y_test)
    report.finish()
