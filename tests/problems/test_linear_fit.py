"""The fit path of the linear models, without the estimators."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from linear_problems import blobs
from numpy.testing import assert_allclose
from oracles import needs_scikit_learn
from scipy import sparse
from sklearn import svm
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

from widemargin.fitting.linear import LinearSettings, fit_linear, l1_threshold

LOSSES = [
    ("squared_hinge", False),
    ("squared_hinge", True),
    ("hinge", False),
    ("logistic", False),
    ("logistic", True),
    ("crammer_singer", False),
    ("softmax", False),
    ("epsilon_insensitive", False),
    ("squared_epsilon_insensitive", False),
]


def three_classes():
    X, y = blobs(90, classes=3)
    return X, np.unique(y, return_inverse=True)[1]


@pytest.mark.parametrize("l1", [False, True])
def test_logistic_problems_are_liblinears(l1):
    if l1:
        needs_scikit_learn("1.8", "l1_ratio does not choose the penalty")
    X, y = three_classes()
    fit = fit_linear(X, y, LinearSettings("logistic", 0.5, l1, constant=2.0, tol=1e-9))
    peer = LogisticRegression(C=0.5, l1_ratio=int(l1), solver="liblinear", intercept_scaling=2, tol=1e-9)
    assert_allclose(fit.scores(X), OneVsRestClassifier(peer).fit(X, y).decision_function(X), atol=1e-4)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_one_class_is_libsvms_with_the_linear_kernel(form):
    X = blobs(80)[0] + 3
    fit = fit_linear(form(X), None, LinearSettings("one_class", nu=0.3, tol=1e-7))
    peer = svm.OneClassSVM(kernel="linear", nu=0.3, tol=1e-7).fit(X)
    assert_allclose(fit.scores(X)[:, 0], peer.decision_function(X), atol=1e-2)


@pytest.mark.parametrize("constant", [1.0, None])
@pytest.mark.parametrize(("loss", "l1"), LOSSES)
def test_a_warm_start_reaches_the_same_optimum(loss, l1, constant):
    X, y = three_classes()
    settings, fit = LinearSettings(loss, l1=l1, constant=constant, tol=1e-6), None
    for C in (0.1, 1.0, 0.03):
        fit = fit_linear(X, y, replace(settings, C=C), start=fit)
        for warm, cold in zip(fit.solutions, fit_linear(X, y, fit.settings).solutions, strict=True):
            assert warm.converged
            assert warm.primal == pytest.approx(cold.primal, rel=2e-6)
            assert warm.dual <= cold.primal * (1 + 1e-12)


@pytest.mark.parametrize("constant", [0.0, 2.0, None])
@pytest.mark.parametrize("loss", ["squared_hinge", "logistic"])
def test_the_first_weight_enters_at_the_l1_threshold(loss, constant):
    X, y = three_classes()
    settings = LinearSettings(loss, l1=True, constant=constant, tol=1e-9)
    least = l1_threshold(X, y, settings)
    below, above = (fit_linear(X, y, replace(settings, C=least * factor)) for factor in (0.99, 1.01))
    assert not below.coef.any()
    assert above.coef.any() or (constant and above.intercept.any())


def test_it_loads_no_scikit_learn():
    script = "import sys, widemargin.fitting.linear; print('sklearn' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
