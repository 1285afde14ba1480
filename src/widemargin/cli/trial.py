"""One timed fit and test of an SVM, as ``demo`` and ``mnist`` report it."""

import time
from typing import Any

import numpy as np

from widemargin.cli.report import Report
from widemargin.estimators.pipelines import fitted_steps_of


def run_trial(report: Report, model: Any, X: Any, y: Any, X_test: Any, y_test: Any) -> Any:
    """Report on the model, and return its predictions. Both times include the preparation of the images."""
    start = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - start
    report.add("Fit time", f"{seconds:.3g} s", fit_seconds=seconds)

    svm = fitted_steps_of(model)[-1]
    report.add("Support vectors", f"{len(svm.support_):,}", support_vectors=len(svm.support_))
    certificate = svm.certificate_
    objective, gap, converged = certificate.primal.sum(), certificate.gap.sum(), certificate.converged.all()
    text = f"{gap:.2g}, so the objective of {objective:,.6g} is within {gap / objective:.3%} of the optimum"
    text += "" if converged else " (not converged)"
    report.add("Duality gap", text, objective=objective, gap=gap, converged=converged)

    start = time.perf_counter()
    predicted = model.predict(X_test)
    seconds = time.perf_counter() - start
    report.add("Predict time", f"{seconds:.3g} s", predict_seconds=seconds)
    wrong = int(np.sum(predicted != y_test))
    text = f"{wrong / len(y_test):.2%} ({wrong:,} of {len(y_test):,} wrong)"
    report.add("Test error", text, test_error=wrong / len(y_test))
    return predicted
