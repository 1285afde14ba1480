"""scikit-learn's own SVM tests, run from its installed package on this package's classes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from oracles import needs_scikit_learn

INTERNAL = "reads or sets a private attribute"
BLOCKS = "a kernel function is called on blocks of points, and this one works only on the whole set"
KEPT = "probability, probA_ and probB_ are not deprecated"

# Every reason but the first is listed in docs/coming-from-scikit-learn.md.
EXPECTED_FAILURES = {
    "test_tweak_params": INTERNAL,
    "test_gamma_scale": INTERNAL,
    "test_svc_raises_error_internal_representation": INTERNAL,
    "test_custom_kernel_not_array_input": BLOCKS,
    "test_probability_raises_futurewarning": KEPT,
    "test_svc_nusvc_probA_probB_deprecated": KEPT,
    "test_svr_errors": "the shape of a kernel function's result is checked in fit",
    "test_bad_input": "a model fitted on dense input accepts sparse input",
    "test_linear_svm_convergence_warnings": "the warning does not name LIBLINEAR",
}


@pytest.mark.slow
def test_only_tests_of_internals_and_of_documented_differences_fail(tmp_path):
    needs_scikit_learn("1.9", "its tests also fix messages and last digits that are LIBSVM's own")
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "OUTCOMES": str(tmp_path / "outcomes.json")}
    modules = ["sklearn.svm.tests.test_svm", "sklearn.svm.tests.test_sparse"]
    options = ["-p", "swapped_classes", "-p", "no:cacheprovider", "--tb=line", "--pyargs"]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *modules],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    outcomes = json.loads((tmp_path / "outcomes.json").read_text())
    assert len(outcomes) > 250, run.stdout
    failures = {name: report for name, report in outcomes.items() if report is not None}
    assert not {
        name: report for name, report in failures.items() if name.partition("[")[0] not in EXPECTED_FAILURES
    }
    assert {name.partition("[")[0] for name in failures} == set(EXPECTED_FAILURES)
