"""One fit of ``svm-train``, with LIBSVM's order of classes and its summary of each problem.

It takes the estimators' path without them, since importing scikit-learn takes longer than most fits.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices, Matrix, dense
from widemargin.fitting.calibration import Calibrator
from widemargin.fitting.dual import DualFitter
from widemargin.fitting.kernel import is_finite
from widemargin.io.libsvm.labels import class_codes, label_order
from widemargin.io.libsvm.model import LOSSES, LibsvmModel
from widemargin.io.libsvm.rows import n_jobs_for
from widemargin.models.calibration import Coupling
from widemargin.models.expansion import KernelFunctions
from widemargin.models.pairs import class_pairs
from widemargin.problems.budget import Budget
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Solution


@dataclass(frozen=True)
class Settings:
    """The flags. A ``gamma`` of 0 stands for one over the largest index. ``say`` gets the summaries."""

    svm_type: str
    kernel_type: str
    degree: int
    gamma: float
    coef0: float
    C: float
    nu: float
    epsilon: float
    cache_size: float
    tol: float
    shrinking: bool
    probability: bool
    weights: dict[int, float]
    say: Callable[[str], None] | None = None
    report: Callable[[float, float], None] | None = None

    @property
    def is_classifier(self) -> bool:
        return self.svm_type.endswith("svc")


def fit(settings: Settings, X: Matrix, y: Floats) -> LibsvmModel:
    """A column of ``X`` is a feature's index. Of the probabilities, only a classifier's are fitted here."""
    model = LibsvmModel(
        settings.svm_type,
        settings.kernel_type,
        vectors=X[:0],
        coefficients=np.empty((0, 0)),
        rho=np.empty(0),
        degree=settings.degree,
        gamma=settings.gamma or (1 / (X.shape[1] - 1) if X.shape[1] > 1 else 0.0),
        coef0=settings.coef0,
    )
    if settings.is_classifier:
        model = replace(model, labels=label_order(y))
    if len(model.labels) == 1:
        if settings.say:
            settings.say("WARNING: training data in only one class.\nTotal nSV = 0")
        return replace(model, counts=np.zeros(1, np.int64))

    precomputed = settings.kernel_type == "precomputed"
    if precomputed:
        points, X = dense(X[:, X[:, :1].sum(axis=1).astype(np.int64)]), X[:, :1]
    else:
        points = X = X if X.shape[1] else np.zeros((len(y), 1))
    kernel = "precomputed" if precomputed else model.kernel
    problem = _problem(settings, model.labels, y)
    budget = Budget(settings.tol, shrinking=settings.shrinking, report=settings.report)
    # As in LIBSVM, -w moves the boundary but not the base rate.
    calibrator = (
        Calibrator(np.random.RandomState(0), True)
        if settings.probability and settings.is_classifier
        else None
    )
    options: Any = {"may_shift": problem.balanced, "cache_size": settings.cache_size, "n_jobs": n_jobs_for(X)}
    with DualFitter(points, kernel, settings.tol, **options) as fitter:
        fitted, solution = fitter.fit(problem, budget, calibrator=calibrator)
    _check_outcome(settings, solution)
    # LIBSVM's one function of two classes is positive for the first.
    functions, sign = fitted.functions, -1.0 if len(model.labels) == 2 else 1.0
    assert isinstance(functions, KernelFunctions)
    rho = 0.0 - sign * fitted.intercepts
    model = replace(model, vectors=X[functions.support], coefficients=sign * dense(functions.table), rho=rho)
    if settings.say:
        total = [f"Total nSV = {len(functions.support)}"] * settings.is_classifier
        settings.say("\n".join([*_summaries(settings, problem, solution, rho), *total]))
    if isinstance(fitted.calibration, Coupling):
        model = replace(model, prob_a=fitted.calibration.A, prob_b=fitted.calibration.B)
    return replace(model, counts=np.asarray(functions.counts)) if settings.is_classifier else model


def _problem(settings: Settings, labels: Indices, y: Floats) -> Problem:
    loss = LOSSES[settings.svm_type]
    problem = Problem(
        loss, None if loss == "one_class" else y, np.ones(len(y)), settings.C, settings.epsilon, settings.nu
    )
    if not settings.is_classifier:
        return problem
    weights = np.array([1.0 if loss == "nu_hinge" else settings.weights.get(label, 1.0) for label in labels])
    problem = replace(problem, y=class_codes(y, labels), classes=labels, scheme="ovo", class_weights=weights)
    if loss == "nu_hinge" and settings.nu > (most := problem.reduction.largest_nu()) * (1 + 1e-12):
        raise ValueError(f"specified nu is infeasible: with these sizes of classes, it is at most {most:g}.")
    return problem


def _check_outcome(settings: Settings, solution: Solution) -> None:
    easier = "raise -n" if settings.svm_type == "nu_svc" else "lower -c"
    cure = f"Scale the features with svm-scale, or {easier}"
    if not is_finite(solution):
        raise ValueError(f"The model's coefficients are not finite. {cure}.")
    if not solution.converged.all():
        warnings.warn(
            f"The solver could not reach -e {settings.tol:g} in 64-bit numbers. {cure}.", stacklevel=2
        )


def _summaries(settings: Settings, problem: Problem, solution: Solution, rho: Floats) -> Iterator[str]:
    costs = problem.row_weights * (1.0 if problem.loss == "one_class" else settings.C)
    # Each problem's rows, and whether their coefficients all have the same bound.
    sizes, even = np.array([len(costs)]), np.array([True])
    if problem.class_weights is not None:
        pairs = class_pairs(len(problem.classes))
        sizes, even = np.bincount(problem.y)[pairs].sum(axis=1), np.equal(*problem.class_weights[pairs.T])
    starts = np.searchsorted(solution.weights.functions, np.arange(len(rho) + 1))
    for index, size in enumerate(sizes):
        own = slice(*starts[index : index + 2])
        alpha, bounds = abs(solution.weights.values[own]), costs[solution.weights.points[own]]
        objective = 0.0 - solution.dual[index]
        yield f"*\noptimization finished, #iter = {solution.steps[index]}"
        if settings.svm_type in ("c_svc", "epsilon_svr") and even[index]:
            yield f"nu = {(alpha / bounds).sum() / size:f}"
        elif settings.svm_type == "nu_svc":
            bounds, objective = alpha.sum() / (settings.nu * size), solution.norm[index] / 2
            yield f"C = {bounds:f}"
        elif settings.svm_type == "nu_svr":
            yield f"epsilon = {solution.epsilon:f}"
        yield f"obj = {objective:f}, rho = {rho[index]:f}"
        yield f"nSV = {len(alpha)}, nBSV = {np.count_nonzero(alpha >= bounds * (1 - 1e-9))}"
