"""A pytest plugin that puts this package's classes in place of scikit-learn's, and records each outcome."""

import json
import os
from pathlib import Path

from sklearn import svm

import widemargin

for name in ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR"):
    setattr(svm, name, getattr(widemargin, name))

outcomes = {}


def pytest_runtest_logreport(report):
    if report.failed or (report.passed and report.when == "call"):
        outcomes[report.nodeid.rpartition("::")[2]] = report.longreprtext if report.failed else None


def pytest_sessionfinish():
    Path(os.environ["OUTCOMES"]).write_text(json.dumps(outcomes))
