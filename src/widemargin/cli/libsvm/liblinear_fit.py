"""The fits of ``liblinear-train``, with LIBLINEAR's order of classes and its summary of each problem."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from widemargin._arrays import Floats, Matrix
from widemargin.cli.libsvm.flags import finite, one_of, refuse
from widemargin.cli.libsvm.folds import label_order
from widemargin.cli.libsvm.training import Training
from widemargin.fitting.linear import LinearFitter
from widemargin.io.liblinear.model import SOLVERS, LiblinearModel
from widemargin.io.libsvm.rows import n_jobs_for
from widemargin.problems.budget import Budget
from widemargin.problems.solution import Solution

# -e cannot ask for a smaller relative duality gap, since rounding would hide it.
_LEAST_GAP = 1e-12
# However large -e is, a fit comes this close to the optimum, so that its model is of some use.
_LARGEST_GAP = 1e-2
# A fit that stops short with a gap under this share of its objective gets no warning.
_HARMLESS_GAP = 1e-6
# LIBLINEAR's own limit.
_MOST_ITERATIONS = 1000
# Beyond this, the square of the bias feature overflows in sums.
_LARGEST_BIAS = 1e100
# With so few stored values over all the functions, threads save less time than counting the cores takes.
_MOST_VALUES_FOR_ONE_THREAD = 1 << 19


@dataclass(frozen=True)
class LinearTraining(Training):
    solver_type: Annotated[int, "-s", one_of(*SOLVERS)] = 1
    eps: Annotated[float | None, "-e", finite] = None
    bias: Annotated[float, "-B", finite] = -1.0
    free_bias: Annotated[bool, "-R"] = False
    searches: Annotated[bool, "-C"] = False

    def __post_init__(self) -> None:
        kind, weights = self.solver_type, self.weights.values()
        faults = {
            "eps <= 0 (-e)": self.eps is not None and self.eps <= 0,
            "C <= 0 (-c)": self.C <= 0,
            "p < 0 (-p)": self.is_regressor and self.epsilon < 0,
            "nu <= 0 or nu > 1 (-n)": kind == 21 and not 0 < self.nu <= 1,
            "weight <= 0 (-w)": self.is_classifier and min(weights, default=1) <= 0,
            "-c times a weight (-w) overflows": math.isinf(self.C * max(weights, default=1)),
            f"-B takes at most {_LARGEST_BIAS:g}": self.bias > _LARGEST_BIAS,
            "-s 21 has its own offset, rho, and takes no -B": kind == 21 and self.bias >= 0,
            "-R goes with -s 0, 2, 5, 6 or 11": self.free_bias and SOLVERS[kind].dual,
            "-R needs -B 1": self.free_bias and self.bias != 1,
            "-C goes with -s 0, 2 or 11": self.searches and kind not in (0, 2, 11),
        }
        refuse(faults)

    @property
    def loss(self) -> str:
        return SOLVERS[self.solver_type].loss

    @property
    def tol(self) -> float:
        """LIBLINEAR's ``-e`` bounds a gradient, and a smooth loss's duality gap goes as its square."""
        if self.loss == "one_class":
            return min(max((self.eps or 0.01) / 100, _LEAST_GAP), _LARGEST_GAP)
        if SOLVERS[self.solver_type].dual:
            gradient = (self.eps or 0.1) / 10
        else:
            gradient = self.eps or (1e-4 if self.is_regressor else 0.01)
        return min(max(min(gradient, 1) ** 2, _LEAST_GAP), _LARGEST_GAP)

    def fit(self, X: Matrix, y: Floats) -> LiblinearModel:
        return self.solve(X, y)[0]

    def solve(
        self, X: Matrix, y: Floats, start: Solution | None = None
    ) -> tuple[LiblinearModel, Solution | None]:
        """Column ``j`` is the index ``j + 1``. The solution can be the ``start`` of one at another ``C``."""
        solver, bias, joint = SOLVERS[self.solver_type], self.bias, self.loss == "crammer_singer"
        labels = label_order(y if self.is_classifier else y[:0])
        if len(labels) == 1:
            self.say("WARNING: training data in only one class.")
            return LiblinearModel(solver, np.zeros((1, X.shape[1])), bias, np.zeros(1), labels), None
        problem = self.problem(
            "hinge" if joint else self.loss,
            y,
            # The one function of two classes is positive for the code 1, and for the label that is first.
            labels[::-1] if solver.n_functions(len(labels)) == 1 else labels,
            l1=solver.l1,
            constant=None if self.free_bias else max(bias, 0.0),
            scheme="joint" if joint else "ovr",
            own_problem_only=self.is_classifier,
        )
        n_jobs = (
            1 if X.size * solver.n_functions(len(labels)) <= _MOST_VALUES_FOR_ONE_THREAD else n_jobs_for(X)
        )
        fitter = LinearFitter(X if X.shape[1] else np.zeros((len(y), 1)), n_jobs)
        fit = fitter.solve(problem, Budget(self.tol, _MOST_ITERATIONS), start)
        _check_outcome(fit)
        coef = fit.weights if X.shape[1] else fit.weights[:, :0]
        bias_weights = fit.intercepts / bias if bias > 0 else np.zeros(len(fit.intercepts))
        rho = -float(fit.intercepts[0]) if self.loss == "one_class" else 0.0
        model = LiblinearModel(solver, coef, bias, bias_weights, labels, rho)
        if not self.quiet:
            self.say(*_summaries(model, fit))
        return model, fit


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
