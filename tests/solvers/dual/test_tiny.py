"""A tiny batch is solved in one round, to the answer that the loop gives."""

import numpy as np
import pytest
from audit import assert_certified, violation
from numpy.testing import assert_allclose
from samples import blobs
from sklearn.base import clone

from widemargin import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from widemargin.engines import FEWEST_FOR_FLOAT32
from widemargin.problems.budget import Outcome
from widemargin.solvers.dual import working_set

X, Y = blobs(80)
MODELS = [SVC(), SVC(C=1e-3), SVC(fit_intercept=False), NuSVC(), SVR(), NuSVR(), OneClassSVM()]


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("model", MODELS, ids=str)
def test_one_round_gives_the_loops_model_and_certificate(model, kernel, monkeypatch):
    points, y = X + 3, X[:, 0] * X[:, 1] if isinstance(model, SVR | NuSVR) else Y
    with monkeypatch.context() as patch:
        patch.setattr(working_set, "Descent", None)
        quick = clone(model).set_params(kernel=kernel).fit(points, y)
    monkeypatch.setattr(working_set, "one_round", lambda *arguments: None)
    looped = clone(quick).fit(points, y)
    assert_certified(quick, points, y)
    for name in ("dual_coef_", "intercept_", "margin_"):
        assert_allclose(getattr(quick, name), getattr(looped, name), atol=1e-9)
    assert_allclose(quick.history_[:, 1:], looped.history_[:, 1:], atol=1e-9)


@pytest.mark.parametrize("model", [SVC(), SVC(C=1e-3), SVC(fit_intercept=False), SVR()], ids=str)
def test_one_round_in_float32_gives_the_loops_model(model, monkeypatch):
    points, y = blobs(FEWEST_FOR_FLOAT32)
    y = np.sin(points[:, 0]) if isinstance(model, SVR) else y
    with monkeypatch.context() as patch:
        patch.setattr(working_set, "Descent", None)
        quick = clone(model).fit(points, y)
    monkeypatch.setattr(working_set, "one_round", lambda *arguments: None)
    looped = clone(model).fit(points, y)
    assert_certified(quick, points, y)
    for name in ("dual_coef_", "intercept_"):
        assert_allclose(getattr(quick, name), getattr(looped, name), atol=1e-9)


@pytest.mark.parametrize("model", [SVC(C=1e4, gamma=2.0), SVC(C=30, tol=3e-5)], ids=str)
def test_the_loop_goes_on_from_a_round_whose_float32_errors_are_too_large(model, monkeypatch):
    answers, one_round = [], working_set.one_round

    def recorded(problem, start):
        answers.append((problem.engine.float32, one_round(problem, start)))
        return answers[-1][1]

    monkeypatch.setattr(working_set, "one_round", recorded)
    points, y = blobs(FEWEST_FOR_FLOAT32)
    model = clone(model).fit(points, y)
    [(float32, first)] = answers
    assert float32
    assert first.outcome[0] == Outcome.RUNNING
    assert_certified(model, points, y)
    assert violation(model, points, y) <= model.tol


def test_a_problem_that_rounding_may_decide_is_left_to_the_loop(monkeypatch):
    answers, one_round = [], working_set.one_round
    monkeypatch.setattr(working_set, "one_round", lambda *given: answers.append(one_round(*given)))
    model = SVC(kernel="linear", C=1e8).fit(X, np.arange(80) // 40)
    assert answers == [None]
    assert_certified(model, X, np.arange(80) // 40)


@pytest.mark.parametrize(("C", "rounds"), [(1.0, 1), (1e3, 2)])
def test_the_loop_goes_on_from_a_round_whose_gap_is_too_wide(C, rounds):
    points, y = blobs(380)
    model = SVC(C=C, gamma=2.0).fit(points, y)
    assert_certified(model, points, y)
    assert min(len(model.history_) - 1, 2) == rounds
    assert (np.diff(model.history_[:, 2]) > 0).all()
    assert model.n_iter_[0] >= len(model.support_) / 2
