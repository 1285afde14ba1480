"""What holds of every estimator in the registry, on seeded random problems."""

import math
import sys
import warnings

import numpy as np
import pytest
from audit import audit, gram
from clocks import fake_clock
from numpy.testing import assert_allclose
from oracles import binary_optimum, features, regression_optimum
from scipy import optimize, special
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import has_fit_parameter

from widemargin.estimators.pipelines import fitted_steps_of
from widemargin.io.row_weights import in_typical_rows
from widemargin.registry import ESTIMATORS

pytestmark = pytest.mark.filterwarnings("ignore:The best", "ignore::sklearn.exceptions.ConvergenceWarning")


def for_each(entries):
    return pytest.mark.parametrize("entry", entries, ids=lambda entry: entry.name)


def build(entry, **wanted):
    """With those of the settings that the estimator has."""
    model = entry.load()()
    wanted = {"random_state": 0, "cv": 2, "Cs": [0.3, 3], "gammas": [0.3], "epsilons": [0.1]} | wanted
    return model.set_params(**{name: value for name, value in wanted.items() if name in model.get_params()})


def draw(entry, rng, n_rows, n_classes):
    y = rng.permutation(n_rows) % n_classes
    X = rng.normal(size=(n_rows, 3)) + rng.normal(size=(n_classes, 3))[y]
    return X, np.sin(X[:, 0]) + X[:, 1] + 0.3 * rng.normal(size=n_rows) if entry.task == "regression" else y


def examples(entry, X):
    """Bags have one candidate each, which makes their problem convex."""
    return X[:, None] if entry.takes_bags else X


@for_each(ESTIMATORS)
@pytest.mark.parametrize("seed", range(3))
def test_a_rows_answer_does_not_depend_on_the_rows_beside_it(entry, seed):
    rng = np.random.default_rng(seed)
    X, y = draw(entry, rng, 60, 2 + seed)
    model = build(entry, probability=seed == 1, kernel=["linear", "rbf", "poly"][seed], max_iter=200)
    model.fit(examples(entry, X), y)
    rows = rng.normal(size=(5, 3))
    crowd = np.r_[rng.normal(size=(300, 3)), np.zeros((20, 3)), 1e6 * rng.normal(size=(3, 3)), rows]
    order = rng.permutation(len(crowd))
    for name in ("predict", "decision_function", "predict_proba", "score_samples"):
        if method := getattr(model, name, None):
            alone = np.concatenate([method(examples(entry, row[None])) for row in rows])
            beside = method(examples(entry, crowd[order]))[order.argsort()[-len(rows) :]]
            assert_allclose(beside, alone, rtol=1e-8, atol=1e-8, err_msg=name)


def objective_and_optimum(model, X, y, weights):
    """Of a model of one function, from its public attributes and by another solver."""
    if hasattr(model, "nu"):  # a feasible dual point proves the optimum, whoever found it
        best = audit(clone(model).set_params(tol=1e-9, max_iter=-1).fit(X, y, weights), X, y, weights)
        assert best.infeasibility[0] < 1e-9
        assert best.gap[0] < 1e-7 * abs(best.primal[0])
        return audit(model, X, y, weights).primal[0], best.dual[0]
    b, costs, free = model.intercept_[0], model.C * weights, not getattr(model, "penalize_intercept", False)
    if hasattr(model, "coef_"):
        design = X if free else np.c_[X, np.ones(len(X))]
        scores, norm = X @ model.coef_.ravel() + b, np.sum(model.coef_**2) + (not free) * b * b
    else:
        vectors, beta = model.support_vectors_, model.dual_coef_[0]
        K, inner = gram(model.kernel_, X, vectors), gram(model.kernel_, vectors, vectors)
        scores, norm = K @ beta + b, beta @ inner @ beta
        low_rank = hasattr(model, "n_components")
        design = features(K @ np.linalg.solve(inner, K.T) if low_rank else gram(model.kernel_, X, X))
    loss, signs = model._loss, 2.0 * y - 1
    squared = loss.startswith("squared")
    if loss == "pinball":  # at the median it is half of the absolute error
        loss, costs = "epsilon_insensitive", costs * model.quantile
    if loss.endswith("insensitive"):
        epsilon = getattr(model, "epsilon", 0)
        losses = np.maximum(np.abs(y - scores) - epsilon, 0) ** (1 + squared)
        return norm / 2 + costs @ losses, regression_optimum(design, y, costs, epsilon, squared, free)
    if loss.endswith("hinge"):
        losses = np.maximum(1 - signs * scores, 0) ** (1 + squared)
        return norm / 2 + costs @ losses, binary_optimum(design, signs, costs, squared, free)
    each = {"logistic": lambda m: -special.log_expit(m), "least_squares": lambda m: (1 - m) ** 2}[loss]

    def objective(w):
        return w[1:] @ w[1:] / 2 + costs @ each(signs * (design @ w[1:] + w[0]))

    optimum = optimize.minimize(objective, np.zeros(design.shape[1] + 1), jac="3-point", tol=1e-9).fun
    return norm / 2 + costs @ each(signs * scores), optimum


@for_each([entry for entry in ESTIMATORS if entry.name != "Perceptron"])
@pytest.mark.parametrize("seed", range(4))
def test_the_gap_is_a_true_bound_wherever_a_fit_stops(entry, seed):
    """The perceptron has no objective, and so no gap."""
    rng = np.random.default_rng(seed)
    X, y = draw(entry, rng, 40, 2)
    settings = {"C": 10 ** rng.uniform(-1, 2), "nu": 0.4, "n_components": 10, "gamma": 0.5}
    settings |= {"kernel": "rbf"} if seed % 2 else {}
    for steps in ({"max_iter": 1}, {"max_iter": 7}, {}):
        model = build(entry, **settings, **steps)
        weighted = seed > 1 and has_fit_parameter(model, "sample_weight")
        weights = rng.uniform(0.5, 2, len(y)) if weighted else np.ones(len(y))
        model.fit(examples(entry, X), y, **({"sample_weight": weights} if weighted else {}))
        points = X
        if entry.automatic:  # its final fit has features of its own, and weights in a unit of its own
            points, weights = model.pipeline_[0].transform(X), in_typical_rows(weights)
        model = fitted_steps_of(model)[-1]
        objective, optimum = objective_and_optimum(model, points, y, weights)
        proof, rounding = model.certificate_, 1e-6 * abs(optimum)
        assert proof.dual[0] <= optimum + rounding
        assert objective <= proof.primal[0] + rounding
        assert objective - optimum <= proof.gap[0] + rounding
        assert not proof.converged[0] or proof.gap[0] <= 5 * model.tol * abs(objective)


class WorkClock:
    """Time passes by a second for each call of a function, so that it counts work."""

    def __init__(self, monkeypatch):
        self.now = 0.0
        fake_clock(monkeypatch, lambda: self.now)

    def _tick(self, frame, event, argument):
        self.now += event in ("call", "c_call")

    def fit(self, model, X, y):
        """The time taken, and whether the fit warned of its limit."""
        self.now, earlier = 0.0, sys.getprofile()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ConvergenceWarning)
            sys.setprofile(self._tick)
            try:
                model.fit(X, y)
            finally:
                sys.setprofile(earlier)
        return self.now, any("max_time" in str(warning.message) for warning in caught)


@for_each(ESTIMATORS)
def test_max_time_holds(entry, monkeypatch):
    X, y = draw(entry, np.random.default_rng(0), 400, 4)
    X, model = examples(entry, X), build(entry, tol=1e-4, C=30, n_components=30, n_jobs=1, probability=True)
    model.set_params(**({"max_iter": 40} if hasattr(model, "partial_fit") else {})).fit(X, y)  # for imports
    clock = WorkClock(monkeypatch)
    whole, _ = clock.fit(model.set_params(max_time=1e12), X, y)
    fixed, warned = clock.fit(model.set_params(max_time=0), X, y)
    assert warned or model.certificate_.converged.all()
    for share in (0.05, 0.2, 0.5):
        taken, warned = clock.fit(model.set_params(max_time=math.ceil(share * whole)), X, y)
        # What even a fit without time must do, such as checking its input, is never cut short.
        assert taken <= 1.5 * model.max_time + fixed
        assert warned or model.certificate_.converged.all()
        assert np.isfinite(model.predict(X)).all()
