"""The one path for a fit, without the estimators."""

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

from widemargin.fitting.dual import DualFitter
from widemargin.fitting.linear import LinearFitter
from widemargin.kernels import Gaussian
from widemargin.problems.budget import Budget
from widemargin.problems.problem import TARGET_LOSSES, Problem

X, NAMES = blobs(90, classes=3)
CLASSES, Y = np.unique(NAMES, return_inverse=True)
LINEAR = [
    ("squared_hinge", {}),
    ("squared_hinge", {"l1": True}),
    ("hinge", {}),
    ("logistic", {}),
    ("logistic", {"l1": True}),
    ("hinge", {"scheme": "joint"}),
    ("logistic", {"scheme": "joint"}),
    ("epsilon_insensitive", {}),
    ("squared_epsilon_insensitive", {}),
]


def problem_of(loss, **settings):
    if loss in TARGET_LOSSES:
        return Problem(loss, 1.0 * Y, np.ones(len(Y)), **settings)
    return Problem(loss, Y, np.ones(len(Y)), classes=CLASSES, **settings)


def test_an_unknown_loss_is_refused():
    with pytest.raises(ValueError, match="no loss 'huber'"):
        problem_of("huber")


@pytest.mark.parametrize("l1", [False, True])
def test_logistic_problems_are_liblinears(l1):
    if l1:
        needs_scikit_learn("1.8", "l1_ratio does not choose the penalty")
    model, _ = LinearFitter(X).fit(problem_of("logistic", C=0.5, l1=l1, constant=2.0), Budget(1e-9, 1000))
    peer = LogisticRegression(C=0.5, l1_ratio=int(l1), solver="liblinear", intercept_scaling=2, tol=1e-9)
    assert_allclose(model.scores(X), OneVsRestClassifier(peer).fit(X, Y).decision_function(X), atol=1e-4)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_one_class_is_libsvms_with_the_linear_kernel(form):
    points = blobs(80)[0] + 3
    model, _ = LinearFitter(form(points)).fit(Problem("one_class", None, np.ones(80), nu=0.3), Budget(1e-7))
    peer = svm.OneClassSVM(kernel="linear", nu=0.3, tol=1e-7).fit(points)
    assert_allclose(model.decision_function(points), peer.decision_function(points), atol=1e-2)


@pytest.mark.parametrize("constant", [1.0, None])
@pytest.mark.parametrize(("loss", "settings"), LINEAR)
def test_a_warm_start_reaches_the_same_optimum(loss, settings, constant):
    fitter, budget, warm = LinearFitter(X), Budget(1e-6, 1000), None
    for C in (0.1, 1.0, 0.03):
        problem = problem_of(loss, C=C, constant=constant, **settings)
        warm, cold = fitter.solve(problem, budget, warm), fitter.solve(problem, budget)
        assert warm.converged.all()
        assert_allclose(warm.primal, cold.primal, rtol=2e-6)
        assert (warm.dual <= cold.primal * (1 + 1e-12)).all()


@pytest.mark.parametrize("loss", ["hinge", "epsilon_insensitive"])
def test_one_fitter_takes_any_rows_labels_and_C_from_its_last_solution(loss):
    rng, problem, solution = np.random.default_rng(0), problem_of(loss, scheme="ovo"), None
    with DualFitter(X, Gaussian(0.3), 0.0) as fitter:
        for C in (1.0, 10.0, 0.3, 3.0):
            kept, y = rng.random(len(Y)) < 0.8, np.where(rng.random(len(Y)) < 0.1, problem.y[::-1], problem.y)
            changed = replace(problem, y=y, weights=1.0 * kept, C=C)
            model, solution = fitter.fit(changed, Budget(1e-6, again=True), solution)
            options = {"C": C, "gamma": 0.3, "tol": 1e-6}
            peer = (
                svm.SVC(decision_function_shape="ovo", **options)
                if loss == "hinge"
                else svm.SVR(epsilon=0, **options)
            )
            peer.fit(X[kept], y[kept])
            expected = peer.decision_function(X) if loss == "hinge" else peer.predict(X)[:, None]
            assert_allclose(model.scores(X), expected, atol=1e-3)
            assert kept[model.functions.support].all()


@pytest.mark.parametrize("constant", [0.0, 2.0, None])
@pytest.mark.parametrize("loss", ["squared_hinge", "logistic"])
def test_the_first_weight_enters_at_the_l1_threshold(loss, constant):
    fitter, problem = LinearFitter(X), problem_of(loss, l1=True, constant=constant)
    least = fitter.l1_threshold(problem)
    below, above = (
        fitter.solve(replace(problem, C=least * factor), Budget(1e-9, 1000)) for factor in (0.99, 1.01)
    )
    assert not below.weights.any()
    assert above.weights.any() or (constant and above.intercepts.any())


def test_it_loads_no_scikit_learn():
    script = "import sys, widemargin.fitting.linear, widemargin.fitting.dual; print('sklearn' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
