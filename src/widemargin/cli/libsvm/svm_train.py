"""``widemargin svm-train``, with LIBSVM's order of classes and its summary of each problem.

It takes the estimators' path without them, since importing scikit-learn takes longer than most fits. A column
of ``X`` is a feature's index.
"""

import sys
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from widemargin._arrays import Floats, Matrix, dense
from widemargin.cli.libsvm.flags import finite, parse, refuse, whole
from widemargin.cli.libsvm.folds import label_order
from widemargin.cli.libsvm.predicting import LAPLACE
from widemargin.cli.libsvm.training import FILES, Training, model_path
from widemargin.fitting.calibration import Calibrator
from widemargin.fitting.dual import DualFitter
from widemargin.fitting.kernel import is_finite
from widemargin.io.libsvm.model import KERNEL_TYPES, LOSSES, N_DENSITY_MARKS, LibsvmModel, kernel_of
from widemargin.io.libsvm.rows import n_jobs_for
from widemargin.io.libsvm.text import read_libsvm
from widemargin.io.streams import source_name
from widemargin.models.calibration import Coupling
from widemargin.models.expansion import KernelFunctions
from widemargin.models.pairs import class_pairs
from widemargin.problems.budget import Budget
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Solution

# A regression's noise is estimated from the errors of this many folds, as in LIBSVM.
_NOISE_FOLDS = 5
HELP = """
widemargin svm-train [options] training_set_file [model_file]
  -s type     0 C-SVC (default), 1 nu-SVC, 2 one-class, 3 epsilon-SVR, 4 nu-SVR
  -t kernel   0 linear, 1 polynomial, 2 Gaussian (default), 3 sigmoid,
              4 precomputed: the file holds kernel values
  -d degree   of the polynomial (gamma u.v + coef0)^degree (default 3)
  -g gamma    (default 1 / the largest index of a feature)
  -r coef0    (default 0)
  -c cost     C, for C-SVC and regression (default 1)
  -n nu       for nu-SVC, one-class and nu-SVR (default 0.5)
  -p epsilon  the error that epsilon-SVR ignores (default 0.1)
  -m size     megabytes for kernel values (default 100)
  -e tol      the tolerance at which to stop (default 0.001)
  -h 0|1      set aside points that seem settled (default 1)
  -b 0|1      also fit probabilities, for any of the five types (default 0)
  -wi weight  multiply C by this for the class with label i, in C-SVC
  -v n        print the score of n-fold cross-validation, and write no model
  -q          print nothing else

The model goes by default to the training file's name plus .model, in the current folder.

Examples:
  widemargin svm-train -c 10 -g 0.5 -w-1 3 train.scaled
  widemargin svm-train -s 3 -v 5 -q houses.gz
"""


@dataclass(frozen=True)
class _SvmTraining(Training):
    svm_type: Annotated[int, "-s", whole(0, 4)] = 0
    kernel_type: Annotated[int, "-t", whole(0, 4)] = 2
    degree: Annotated[int, "-d", whole(0)] = 3
    gamma: Annotated[float, "-g", finite] = 0.0  # zero stands for one over the largest index
    coef0: Annotated[float, "-r", finite] = 0.0
    cache_size: Annotated[float, "-m", finite] = 100.0
    tol: Annotated[float, "-e", finite] = 1e-3
    shrinking: Annotated[int, "-h", whole(0, 1)] = 1
    probability: Annotated[int, "-b", whole(0, 1)] = 0

    def __post_init__(self) -> None:
        """As in LIBSVM, only the values that this type and kernel use are checked."""
        faults = {
            "gamma < 0 (-g)": self.kernel_type in (1, 2, 3) and self.gamma < 0,
            "C <= 0 (-c)": self.svm_type in (0, 3, 4) and self.C <= 0,
            "nu <= 0 or nu > 1 (-n)": self.svm_type in (1, 2, 4) and not 0 < self.nu <= 1,
            "p < 0 (-p)": self.svm_type == 3 and self.epsilon < 0,
            "cache_size <= 0 (-m)": self.cache_size <= 0,
            "eps <= 0 (-e)": self.tol <= 0,
            "weight <= 0 (-w)": self.svm_type == 0 and min(self.weights.values(), default=1) <= 0,
        }
        refuse(faults)

    @property
    def loss(self) -> str:
        return list(LOSSES.values())[self.svm_type]

    def answers(self, model: LibsvmModel, X: Matrix) -> Any:
        return model.predict_probabilities(X)[0] if model.has_probabilities else model.predict(X)

    def fit(self, X: Matrix, y: Floats) -> LibsvmModel:
        """Of the probabilities, only a classifier's are fitted here."""
        gamma = self.gamma or (1 / (X.shape[1] - 1) if X.shape[1] > 1 else 0.0)
        kernel = kernel_of(KERNEL_TYPES[self.kernel_type], (vars(self) | {"gamma": gamma}).get)
        labels = label_order(y if self.is_classifier else y[:0])
        if len(labels) == 1:
            self.say("WARNING: training data in only one class.", "Total nSV = 0")
            return LibsvmModel(self.loss, kernel, X[:0], np.empty((0, 0)), y[:0], labels, np.array([0]))
        if kernel == "precomputed":
            points, X = dense(X[:, X[:, :1].sum(axis=1).astype(np.int64)]), X[:, :1]
        else:
            points = X = X if X.shape[1] else np.zeros((len(y), 1))
        problem = self.problem(self.loss, y, labels, scheme="ovo")
        if self.loss == "nu_hinge" and self.nu > (most := problem.reduction.largest_nu()) * (1 + 1e-12):
            raise ValueError(
                f"specified nu is infeasible: with these sizes of classes, it is at most {most:g}."
            )
        report = _dots() if not self.quiet and sys.stdout.isatty() else None
        budget = Budget(self.tol, shrinking=bool(self.shrinking), report=report)
        # As in LIBSVM, -w moves the boundary but not the base rate.
        calibrator = Calibrator(np.random.RandomState(0), True) if self.probability and len(labels) else None
        options: Any = {"cache_size": self.cache_size, "n_jobs": n_jobs_for(X)}
        with DualFitter(points, kernel, self.tol, may_shift=problem.balanced, **options) as fitter:
            fitted, solution = fitter.fit(problem, budget, calibrator=calibrator)
        self._check_outcome(solution)

        # LIBSVM's one function of two classes is positive for the first.
        functions, sign = fitted.functions, -1.0 if len(labels) == 2 else 1.0
        assert isinstance(functions, KernelFunctions)
        vectors, rho = X[functions.support], 0.0 - sign * fitted.intercepts
        if not self.quiet:
            total = [f"Total nSV = {len(functions.support)}"] * self.is_classifier
            self.say(*_summaries(problem, solution, rho), *total)
        model = LibsvmModel(self.loss, kernel, vectors, sign * dense(functions.table), rho, labels)
        if isinstance(fitted.calibration, Coupling):
            model = replace(model, prob_a=fitted.calibration.A, prob_b=fitted.calibration.B)
        return replace(model, counts=np.asarray(functions.counts)) if self.is_classifier else model

    def _check_outcome(self, solution: Solution) -> None:
        cure = f"Scale the features with svm-scale, or {'raise -n' if self.svm_type == 1 else 'lower -c'}"
        if not is_finite(solution):
            raise ValueError(f"The model's coefficients are not finite. {cure}.")
        if not solution.converged.all():
            message = f"The solver could not reach -e {self.tol:g} in 64-bit numbers. {cure}."
            warnings.warn(message, stacklevel=2)


def run(words: list[str]) -> None:
    given, files = parse(_SvmTraining, "svm-train", words, FILES)
    training, name = _SvmTraining(**given), source_name(files[0])
    output = None if training.n_folds else model_path(*files)
    rows = read_libsvm(files[0], first_index=0)
    X, y = rows.entries.dense_if_small(), training.labels_of(rows, name, "-s 3")
    if KERNEL_TYPES[training.kernel_type] == "precomputed":
        serials = X[:, :1].sum(axis=1)
        if (bad := (serials < 1) | (serials >= X.shape[1]) | (serials % 1 != 0)).any():
            raise ValueError(
                f"{name}, line {rows.lines[bad][0]}: with -t 4 a row must start with 0:sample_serial_number, "
                "from 1 to the number of kernel values."
            )
    if output is None:
        training.cross_validate(X, y, stratify=training.is_classifier)
        return

    model = training.fit(X, y)
    if training.probability and training.is_regressor:
        # A Laplace distribution is fitted to the held-out errors, less those beyond five deviations.
        errors = abs(y - replace(training, quiet=True).held_out_predictions(X, y, min(_NOISE_FOLDS, len(y))))
        model = replace(model, prob_a=errors[errors <= 5 * np.sqrt(2) * errors.mean()].mean(keepdims=True))
        training.say(f"{LAPLACE} {model.prob_a[0]:g}")
    elif training.probability and not training.is_classifier:
        model = replace(model, density_marks=_density_marks(model.scores(X)))
    model.write(output)


def _dots() -> Callable[[float, float], None]:
    """Progress as LIBSVM shows it, at a dot a second."""
    last = time.monotonic()

    def report(done: float, violation: float) -> None:
        nonlocal last
        if time.monotonic() > last + 1:
            last = time.monotonic()
            print(".", end="", flush=True)

    return report


def _density_marks(scores: Floats) -> Floats:
    """The scores that divide one-class probabilities into tenths (Que and Lin).

    They lie midway between the quintiles of the negative training scores, zero, and those of the others.
    """
    values, half = np.sort(scores), N_DENSITY_MARKS // 2
    below, above = values[values < 0], values[values >= 0]
    if min(len(below), len(above)) < half:
        warnings.warn(
            f"Fewer than {half} rows lie on one side: the model has no probabilities.", stacklevel=2
        )
        return np.empty(0)
    steps = np.arange(half)
    edges = np.r_[below[steps * len(below) // half], 0.0, above[(steps + 1) * len(above) // half - 1]]
    return np.asarray((edges[:-1] + edges[1:]) / 2)


def _summaries(problem: Problem, solution: Solution, rho: Floats) -> Iterator[str]:
    costs = problem.row_weights * (1.0 if problem.loss == "one_class" else problem.C)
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
        if problem.loss in ("hinge", "epsilon_insensitive") and even[index]:
            yield f"nu = {(alpha / bounds).sum() / size:f}"
        elif problem.loss == "nu_hinge":
            bounds, objective = alpha.sum() / (problem.nu * size), solution.norm[index] / 2
            yield f"C = {bounds:f}"
        elif problem.loss == "nu_insensitive":
            yield f"epsilon = {solution.epsilon:f}"
        yield f"obj = {objective:f}, rho = {rho[index]:f}"
        yield f"nSV = {len(alpha)}, nBSV = {np.count_nonzero(alpha >= bounds * (1 - 1e-9))}"
