"""The one path for a linear fit: minimises ``½‖w‖²`` or ``‖w‖₁``, plus ``C`` times a loss.

It loads no scikit-learn, and SciPy only for the problems that need it.
"""

import math
import time
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Matrix, sparse
from widemargin.engines.design import Design
from widemargin.fitting.linear_data import LinearData
from widemargin.models.linear import linear_products
from widemargin.problems.budget import Budget
from widemargin.solvers.primal.linear_problems import LinearProblems
from widemargin.solvers.primal.linear_run import LinearRun
from widemargin.solvers.primal.objective import Objective
from widemargin.solvers.primal.solver import LinearSolution, solve

# About how many copies of its weights and scores a fit holds: of separate problems, and of a joint one.
_COPIES, _JOINT_COPIES = 3, 16


@dataclass(frozen=True)
class LinearSettings:
    """What to minimise, and when to stop.

    Attributes
    ----------
    loss
        For each class against the others: "squared_hinge", "hinge", "logistic" or "least_squares". For all
        at once: "crammer_singer" or "softmax". For regression: "epsilon_insensitive" or
        "squared_epsilon_insensitive". Without labels: "one_class", which takes ``nu`` in place of ``C``.
    l1
        Whether the penalty is ``‖w‖₁``.
    constant
        The value of the feature whose weight is a penalised intercept. Zero is no intercept, and None one
        without a penalty.
    tol, max_iter, dual, seed, deadline
        As in `Budget`.
    """

    loss: str = "squared_hinge"
    C: float = 1.0
    l1: bool = False
    epsilon: float = 0.0
    nu: float = 0.5
    constant: float | None = 1.0
    tol: float = 1e-4
    max_iter: int = 1000
    dual: bool | None = None
    seed: int = 0
    n_jobs: int | None = None
    deadline: float = math.inf


@dataclass(frozen=True, eq=False)
class LinearFit:
    """``coef`` and ``intercept`` have a row for each function, and ``solutions`` one for each problem."""

    coef: Matrix
    intercept: Floats
    solutions: list[LinearSolution]
    settings: LinearSettings
    data: LinearData

    @property
    def design(self) -> Design:
        return self.data.design

    def scores(self, X: Matrix) -> Floats:
        """A column for each function."""
        return np.asarray(linear_products(X, self.coef, self.settings.n_jobs) + self.intercept)


def fit_linear(
    X: Matrix,
    y: Any,
    settings: LinearSettings,
    weights: Floats | None = None,
    class_weights: Floats | None = None,
    start: LinearFit | None = None,
) -> LinearFit:
    """Fits the functions of `LinearProblems`. Two classes have one, which is positive for the second.

    ``X`` is a C-ordered array or a canonical CSR matrix, and ``weights`` are positive. ``start`` is a fit of
    the same data and loss at another ``C`` or ``epsilon``.
    """
    weights = np.ones(X.shape[0]) if weights is None else weights
    if settings.loss == "one_class":
        return _fit_one_class(X, settings, weights)
    data = start.data if start else _prepared(X, settings)
    if level := _level_of_flat_targets(y, settings):
        y = y - level
    problems = LinearProblems.of(settings.loss, y, settings.C * weights, class_weights, settings.epsilon)
    data.require_room(problems.functions, _JOINT_COPIES if problems.functions > problems.count else _COPIES)

    budget = Budget(
        settings.tol,
        settings.max_iter,
        settings.deadline - time.perf_counter(),
        dual=settings.dual,
        seed=settings.seed,
    )
    run = LinearRun(data.design, problems, settings.constant is None, settings.l1, budget)
    solutions = run.solve(start.solutions if start and math.isfinite(start.settings.C) else None)
    coef, intercept = data.coefficients(run.weights)
    return LinearFit(coef, intercept + level, solutions, settings, data)


def _level_of_flat_targets(y: Any, settings: LinearSettings) -> float:
    """The free intercept that fits a regression by itself, or else zero.

    The optimum is then zero, which no share of the objective can prove unless a fit starts exactly there.
    """
    if settings.constant is not None or not settings.loss.endswith("epsilon_insensitive"):
        return 0.0
    low, high = float(np.min(y)), float(np.max(y))
    return low + (high - low) / 2 if high - low <= 2 * settings.epsilon else 0.0


def l1_threshold(
    X: Matrix,
    y: Any,
    settings: LinearSettings,
    weights: Floats | None = None,
    class_weights: Floats | None = None,
) -> float:
    """The largest ``C`` at which every penalised weight of the L1 problem is zero. It may be infinite.

    Zero is optimal while no entry of the loss's gradient there exceeds 1, and the gradient grows as ``C``.
    """
    data = _prepared(X, replace(settings, l1=True))
    problems = LinearProblems.of(
        settings.loss, y, np.ones(X.shape[0]) if weights is None else weights, class_weights
    )
    steepest = 0.0
    for loss in map(problems.loss, range(problems.count)):
        scores = np.zeros(loss.shape)
        if settings.constant is None:
            constants = Design(np.zeros((X.shape[0], 0)), 1.0)
            scores += solve(Objective(constants, loss, True), Budget(0.0, 100, dual=False)).weights[..., 0]
        gradient = data.design.combine(loss.coefficients(scores, scores, math.inf))
        steepest = max(steepest, np.abs(gradient[..., : -1 if settings.constant is None else None]).max())
    return 1 / float(steepest) if steepest else math.inf


def _prepared(X: Matrix, settings: LinearSettings) -> LinearData:
    # A reflection would change the L1 penalty.
    remove_offset = settings.constant is None or not settings.l1
    return LinearData(X, settings.constant, remove_offset=remove_offset, n_jobs=settings.n_jobs)


def _fit_one_class(X: Matrix, settings: LinearSettings, weights: Floats) -> LinearFit:
    """Its dual has a fixed sum, so the kernel solver takes it, and keeps its gradient through ``w``."""
    from widemargin.fitting.single import fit_one_class
    from widemargin.fitting.training import Training, training_engine
    from widemargin.kernels import Linear
    from widemargin.problems.budget import Outcome

    data = LinearData(X, 0.0, remove_offset=False, n_jobs=settings.n_jobs)
    X, budget = data.design.X, Budget(settings.tol, seconds=settings.deadline - time.perf_counter())
    if data.design.is_sparse:
        X = sparse.csr_array((X.data, X.indices, X.indptr), shape=X.shape)
    with closing(
        training_engine(X, Linear(), settings.tol, balanced=False, n_jobs=settings.n_jobs)
    ) as engine:
        machine = fit_one_class(Training(X, Linear(), engine, budget), weights, settings.nu).machines
    beta = np.zeros(len(weights))
    beta[machine.points] = machine.coefficients
    w, converged = data.design.combine(beta), bool(machine.outcome[0] == Outcome.CONVERGED)
    solution = LinearSolution(w, beta, machine.primal[0], machine.dual[0], converged, int(machine.steps[0]))
    return LinearFit(data.coefficients(w[None])[0], machine.intercepts, [solution], settings, data)
