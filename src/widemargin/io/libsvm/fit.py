"""One fit of ``svm-train``, with LIBSVM's order of classes and its summary of each problem.

It states the estimators' problems without them, since importing scikit-learn takes longer than most fits.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from widemargin._arrays import Flags, Floats, Indices, Matrix
from widemargin.engines import FEWEST_FOR_FLOAT32, make_engine
from widemargin.engines.base import Engine
from widemargin.io.libsvm.folds import label_order
from widemargin.io.libsvm.model import LibsvmModel
from widemargin.models.expansion import linear_weights
from widemargin.problems import tubes
from widemargin.problems.classification import N_FOLDS, Classification
from widemargin.problems.folds import stratified_folds
from widemargin.problems.machines import Machines
from widemargin.problems.margins import NuMargin, SoftMargin
from widemargin.problems.reductions import Reduction, class_pairs
from widemargin.solvers.dual.limits import Limits, Outcome
from widemargin.solvers.dual.working_set import minimise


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

    def limits(self) -> Limits:
        return Limits(self.tol, shrinking=self.shrinking, report=self.report)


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
        points, X = X[:, X[:, :1].sum(axis=1).astype(np.int64)].toarray(), X[:, :1]
    else:
        points = X = X if X.shape[1] else sparse.csr_array((len(y), 1))
    engine = make_engine(
        points,
        "precomputed" if precomputed else model.kernel,
        cache_size=settings.cache_size,
        tol=settings.tol * (len(y) >= FEWEST_FOR_FLOAT32),
        may_shift=settings.svm_type != "one_class",
    )
    with closing(engine):
        return (_fit_pairs if settings.is_classifier else _fit_single)(settings, model, engine, X, y)


def _fit_pairs(settings: Settings, model: LibsvmModel, engine: Engine, X: Matrix, y: Floats) -> LibsvmModel:
    k, by_label = len(model.labels), np.argsort(model.labels)
    codes = by_label[np.searchsorted(model.labels, y, sorter=by_label)]
    counts, pairs, by_nu = np.bincount(codes), class_pairs(k), settings.svm_type == "nu_svc"
    if by_nu and settings.nu > (most := 2 * counts.min() / (counts.min() + counts.max())) * (1 + 1e-12):
        raise ValueError(f"specified nu is infeasible: with these sizes of classes, it is at most {most:g}.")
    weights = np.array([1.0 if by_nu else settings.weights.get(label, 1.0) for label in model.labels])
    reduction, folds = Reduction(codes, weights[codes], k, pairwise=True), None
    if settings.probability:
        folds = stratified_folds(codes, reduction.weights, N_FOLDS, np.random.RandomState(0))
    task = Classification(reduction, model.labels, engine, settings.limits(), folds=folds)
    machines, held_out = task.solve(NuMargin(settings.nu) if by_nu else SoftMargin(settings.C))
    rho = _checked_rho(settings, machines, engine, X)

    support = np.unique(machines.points)
    support = support[np.argsort(codes[support], kind="stable")]
    columns = np.empty(len(y), np.int64)
    columns[support] = np.arange(len(support))
    first, second = pairs[machines.functions].T
    rows = np.where(codes[machines.points] == first, second - 1, first)
    coefficients = np.zeros((k - 1, len(support)))
    coefficients[rows, columns[machines.points]] = machines.coefficients
    even = weights[pairs[:, 0]] == weights[pairs[:, 1]]
    if settings.say:
        costs = settings.C * reduction.weights
        lines = _summaries(settings, machines, rho, costs, counts[pairs].sum(axis=1), even)
        settings.say("\n".join([*lines, f"Total nSV = {len(support)}"]))
    counts = np.bincount(codes[support], minlength=k)
    model = replace(model, vectors=X[support], coefficients=coefficients, rho=rho, counts=counts)
    if not held_out:
        return model

    from widemargin.problems.platt import fit_sigmoids

    # As in LIBSVM, -w moves the boundary but not the base rate, so the two then differ.
    fits = [
        fit_sigmoids(batch.segments, scores, batch.y, np.ones(len(scores)), even[batch.problems])
        for batch, scores in held_out
    ]
    slopes, offsets = np.hstack(fits)
    return replace(model, prob_a=slopes, prob_b=offsets)


def _fit_single(settings: Settings, model: LibsvmModel, engine: Engine, X: Matrix, y: Floats) -> LibsvmModel:
    ones, width = np.ones(len(y)), 0.0
    if settings.svm_type == "one_class":
        programs, costs = tubes.one_class(ones, settings.nu), ones
        solution = minimise(programs, engine, settings.limits())
        machine = Machines.of(programs.segments, solution, solution.multipliers[:, 0])
    else:
        # The intercept takes the targets' offset, which would otherwise cost the gradient its digits.
        offset, costs = np.median(y), settings.C * ones
        if settings.svm_type == "nu_svr":
            programs = tubes.nu_regression(y - offset, ones, settings.C, settings.nu)
        else:
            programs = tubes.epsilon_regression(y - offset, ones, settings.C, settings.epsilon)
        solution = minimise(programs, engine, settings.limits())
        machine = tubes.regression_machine(programs, solution)
        machine = replace(machine, intercepts=machine.intercepts + offset)
        width = (solution.multipliers[0, 0] - solution.multipliers[0, 1]) / 2
    rho = _checked_rho(settings, machine, engine, X)
    if settings.say:
        lines = _summaries(settings, machine, rho, costs, np.array([len(y)]), np.array([True]), width)
        settings.say("\n".join(lines))
    return replace(model, vectors=X[machine.points], coefficients=machine.coefficients[None], rho=rho)


def _checked_rho(settings: Settings, machines: Machines, engine: Engine, X: Matrix) -> Floats:
    """The intercepts, negated and at the data's own origin, once the solver's outcome has been looked at."""
    easier = "raise -n" if settings.svm_type == "nu_svc" else "lower -c"
    cure = f"Scale the features with svm-scale, or {easier}"
    if not (np.isfinite(machines.coefficients).all() and np.isfinite(machines.intercepts).all()):
        raise ValueError(f"The model's coefficients are not finite. {cure}.")
    if (machines.outcome != Outcome.CONVERGED).any():
        warnings.warn(
            f"The solver could not reach -e {settings.tol:g} in 64-bit numbers. {cure}.", stacklevel=2
        )
    if engine.origin is None:
        return 0.0 - machines.intercepts
    shape = len(machines.intercepts), X.shape[0]
    beta = sparse.csr_array((machines.coefficients, (machines.functions, machines.points)), shape=shape)
    return np.asarray(linear_weights(beta, X) @ engine.origin - machines.intercepts)


def _summaries(
    settings: Settings,
    machines: Machines,
    rho: Floats,
    costs: Floats,
    sizes: Indices,
    even: Flags,
    width: float = 0.0,
) -> Iterator[str]:
    """``costs`` bound the rows' coefficients, and ``even`` says whether a problem's are all the same."""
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
            yield f"epsilon = {width:f}"
        yield f"obj = {objective:f}, rho = {rho[problem]:f}"
        yield f"nSV = {len(alpha)}, nBSV = {np.count_nonzero(alpha >= bounds * (1 - 1e-9))}"
