"""The fits of ``liblinear-train``, with LIBLINEAR's order of classes and its summary of each problem."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Matrix
from widemargin.fitting.linear import LinearFitter
from widemargin.io.liblinear.model import LiblinearModel, Solver
from widemargin.io.libsvm.folds import splits
from widemargin.io.libsvm.labels import class_codes, label_order
from widemargin.io.libsvm.rows import n_jobs_for
from widemargin.problems.budget import Budget
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Solution

# -e cannot ask for a smaller relative duality gap, since rounding would hide it.
_LEAST_GAP = 1e-12
# However large -e is, a fit comes this close to the optimum, so that its model is of some use.
_LARGEST_GAP = 1e-2
# A fit that stops short with a gap under this share of its objective gets no warning.
_HARMLESS_GAP = 1e-6
# LIBLINEAR's own limit.
_MOST_ITERATIONS = 1000


@dataclass(frozen=True)
class Settings:
    """The flags. ``eps`` is None for LIBLINEAR's default, and ``say`` gets the summaries."""

    solver: Solver
    C: float
    epsilon: float
    nu: float
    eps: float | None
    bias: float
    penalize_bias: bool
    weights: dict[int, float]
    say: Callable[[str], None] | None = None

    @property
    def tol(self) -> float:
        """LIBLINEAR's ``-e`` bounds a gradient, and a smooth loss's duality gap goes as its square."""
        if self.solver.loss == "one_class":
            return min(max((self.eps or 0.01) / 100, _LEAST_GAP), _LARGEST_GAP)
        if self.solver.dual:
            gradient = (self.eps or 0.1) / 10
        else:
            gradient = self.eps or (1e-4 if self.solver.is_regressor else 0.01)
        return min(max(min(gradient, 1) ** 2, _LEAST_GAP), _LARGEST_GAP)


def train(
    settings: Settings, X: Matrix, y: Floats, start: Solution | None = None
) -> tuple[LiblinearModel, Solution | None]:
    """Column ``j`` is the index ``j + 1``. The fit can be the ``start`` of one at another ``C``."""
    solver, bias = settings.solver, settings.bias
    model = LiblinearModel(solver, np.zeros((1, X.shape[1])), bias, np.zeros(1))
    targets: Any = y if solver.is_regressor else None
    weights = order = None
    if solver.is_classifier:
        model = replace(model, labels=label_order(y))
        if len(model.labels) == 1:
            if settings.say:
                settings.say("WARNING: training data in only one class.")
            return model, None
        # The one function of two classes is positive for the code 1, and for the label that is listed first.
        order = model.labels[:: -1 if solver.n_functions(len(model.labels)) == 1 else 1]
        targets, weights = class_codes(y, order), np.array([settings.weights.get(c, 1.0) for c in order])
    joint = solver.loss == "crammer_singer"
    problem = Problem(
        "hinge" if joint else solver.loss,
        targets,
        np.ones(len(y)),
        settings.C,
        settings.epsilon,
        settings.nu,
        solver.l1,
        constant=max(bias, 0.0) if settings.penalize_bias else None,
        classes=order,
        scheme="joint" if joint else "ovr",
        class_weights=weights,
        own_problem_only=solver.is_classifier,
    )
    fitter = LinearFitter(X if X.shape[1] else np.zeros((len(y), 1)), n_jobs_for(X))
    fit = fitter.solve(problem, Budget(settings.tol, _MOST_ITERATIONS), start)
    model = replace(
        model,
        coef=fit.weights if X.shape[1] else fit.weights[:, :0],
        bias_weights=fit.intercepts / bias if bias > 0 else np.zeros(len(fit.intercepts)),
        rho=-float(fit.intercepts[0]) if solver.loss == "one_class" else 0.0,
    )
    _check_outcome(fit)
    if settings.say:
        settings.say("\n".join(_summaries(model, fit)))
    return model, fit


def cross_validate(settings: Settings, X: Matrix, y: Floats, n_folds: int) -> Floats:
    """Each row's prediction by the model of the other folds."""
    predictions = np.empty(len(y))
    for kept, held in splits(y, n_folds, stratify=False):
        model, _ = train(settings, X[kept], y[kept])
        predictions[held] = model.predict(X[held])
    return predictions


def _check_outcome(fit: Solution) -> None:
    cure = "Scale the features with svm-scale, or lower -c"
    if not np.isfinite(fit.primal).all():
        raise ValueError(f"The objective overflows 64-bit numbers. {cure}.")
    if (~fit.converged & (fit.primal - fit.dual > _HARMLESS_GAP * abs(fit.primal))).any():
        warnings.warn(f"The solver stopped before it reached the tolerance -e. {cure}.", stacklevel=2)


def _summaries(model: LiblinearModel, fit: Solution) -> Iterator[str]:
    """LIBLINEAR's dual solvers minimise minus the dual objective, and print that."""
    solver, has_bias = model.solver, model.bias >= 0
    for problem, steps in enumerate(fit.steps):
        yield f"\noptimization finished, #iter = {steps}"
        yield f"Objective value = {0.0 - fit.dual[problem] if solver.dual else fit.primal[problem]:f}"
        if solver.l1:
            nonzeros = (model.coef[[problem]] != 0).sum() + (model.bias_weights[problem] != 0)
            yield f"#nonzeros/#features = {nonzeros}/{model.coef.shape[1] + has_bias}"
        elif solver.dual and solver.loss != "logistic":
            yield f"nSV = {np.count_nonzero(fit.coefficients[problem])}"
        if solver.loss == "one_class":
            yield f"rho = {model.rho + 0.0:f}"
