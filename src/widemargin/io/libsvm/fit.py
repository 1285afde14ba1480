"""One fit of ``svm-train``, with LIBSVM's order of classes and its summary of each problem.

It takes the estimators' path without them, since importing scikit-learn takes longer than most fits.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from widemargin._arrays import Flags, Floats, Indices, Matrix, dense
from widemargin.fitting.classes import Calibration, fit_classes
from widemargin.fitting.single import fit_epsilon_regression, fit_nu_regression, fit_one_class
from widemargin.fitting.training import Fit, Training, training_engine
from widemargin.io.libsvm.labels import class_codes, label_order
from widemargin.io.libsvm.model import LibsvmModel
from widemargin.io.libsvm.rows import n_jobs_for
from widemargin.models.pairs import class_pairs
from widemargin.problems.budget import Budget, Outcome
from widemargin.problems.reductions import Reduction
from widemargin.solvers.formulations.machines import Machines
from widemargin.solvers.formulations.margins import NuMargin, SoftMargin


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
    balanced = settings.svm_type != "one_class"
    budget = Budget(settings.tol, shrinking=settings.shrinking, report=settings.report)
    engine = training_engine(
        points, kernel, settings.tol, balanced=balanced, cache_size=settings.cache_size, n_jobs=n_jobs_for(X)
    )
    with closing(engine):
        training = Training(points, kernel, engine, budget)
        if settings.is_classifier:
            fitted = _fit_pairs(settings, training, model.labels, y)
            slopes, offsets = fitted.sigmoids
            model = replace(model, counts=fitted.n_support, prob_a=slopes, prob_b=offsets)
        else:
            fitted = _fit_single(settings, training, y)
    rho = 0.0 - fitted.machines.intercepts
    return replace(model, vectors=X[fitted.support], coefficients=dense(fitted.dual_coef), rho=rho)


def _fit_pairs(settings: Settings, training: Training, labels: Indices, y: Floats) -> Fit:
    codes, by_nu = class_codes(y, labels), settings.svm_type == "nu_svc"
    weights = np.array([1.0 if by_nu else settings.weights.get(label, 1.0) for label in labels])
    reduction = Reduction(codes, weights[codes], len(labels), pairwise=True)
    if by_nu and settings.nu > (most := reduction.largest_nu()) * (1 + 1e-12):
        raise ValueError(f"specified nu is infeasible: with these sizes of classes, it is at most {most:g}.")
    # As in LIBSVM, -w moves the boundary but not the base rate.
    calibration = (
        Calibration(np.random.RandomState(0), np.ones(len(y)), weights) if settings.probability else None
    )
    margin = NuMargin(settings.nu) if by_nu else SoftMargin(settings.C)
    fitted = fit_classes(training, reduction, labels, margin, calibration)
    _check_outcome(settings, fitted.machines)
    if settings.say:
        pairs = class_pairs(len(labels))
        sizes, even = np.bincount(codes)[pairs].sum(axis=1), np.equal(*weights[pairs.T])
        lines = _summaries(settings, fitted, settings.C * reduction.weights, sizes, even)
        settings.say("\n".join([*lines, f"Total nSV = {len(fitted.support)}"]))
    return fitted


def _fit_single(settings: Settings, training: Training, y: Floats) -> Fit:
    ones = np.ones(len(y))
    if settings.svm_type == "one_class":
        fitted = fit_one_class(training, ones, settings.nu)
    elif settings.svm_type == "nu_svr":
        fitted = fit_nu_regression(training, y, ones, settings.C, settings.nu)
    else:
        fitted = fit_epsilon_regression(training, y, ones, settings.C, settings.epsilon)
    _check_outcome(settings, fitted.machines)
    if settings.say:
        costs = ones if settings.svm_type == "one_class" else settings.C * ones
        settings.say("\n".join(_summaries(settings, fitted, costs, np.array([len(y)]), np.array([True]))))
    return fitted


def _check_outcome(settings: Settings, machines: Machines) -> None:
    easier = "raise -n" if settings.svm_type == "nu_svc" else "lower -c"
    cure = f"Scale the features with svm-scale, or {easier}"
    if not machines.finite:
        raise ValueError(f"The model's coefficients are not finite. {cure}.")
    if (machines.outcome != Outcome.CONVERGED).any():
        warnings.warn(
            f"The solver could not reach -e {settings.tol:g} in 64-bit numbers. {cure}.", stacklevel=2
        )


def _summaries(settings: Settings, fitted: Fit, costs: Floats, sizes: Indices, even: Flags) -> Iterator[str]:
    """``costs`` bound the rows' coefficients, and ``even`` says whether a problem's are all the same."""
    machines, rho = fitted.machines, 0.0 - fitted.machines.intercepts
    starts = np.searchsorted(machines.functions, np.arange(len(rho) + 1))
    for problem, size in enumerate(sizes):
        own = slice(*starts[problem : problem + 2])
        alpha, bounds = abs(machines.coefficients[own]), costs[machines.points[own]]
        objective = 0.0 - machines.dual[problem]
        yield f"*\noptimization finished, #iter = {machines.steps[problem]}"
        if settings.svm_type in ("c_svc", "epsilon_svr") and even[problem]:
            yield f"nu = {(alpha / bounds).sum() / size:f}"
        elif settings.svm_type == "nu_svc":
            bounds, objective = alpha.sum() / (settings.nu * size), machines.norm[problem] / 2
            yield f"C = {bounds:f}"
        elif settings.svm_type == "nu_svr":
            yield f"epsilon = {fitted.epsilon:f}"
        yield f"obj = {objective:f}, rho = {rho[problem]:f}"
        yield f"nSV = {len(alpha)}, nBSV = {np.count_nonzero(alpha >= bounds * (1 - 1e-9))}"
