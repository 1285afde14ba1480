"""What the kernel SVMs share: their arguments, where they run, and scikit-learn's attributes."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from numbers import Integral
from typing import Annotated, Any

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.utils.validation import check_is_fitted

from widemargin._arrays import Matrix
from widemargin._parameters import BOOLEAN, WHOLE, Flag, Positive, interval, one_of
from widemargin.engines.remote import is_dask
from widemargin.estimators.kernel.kernel_checks import DIVERGENCE, rounding_notice, seems_positive
from widemargin.estimators.kernel.placement import blockwise, query_points, training_points
from widemargin.estimators.kernel_arguments import resolve_kernel
from widemargin.estimators.kernel_learner import KernelLearner
from widemargin.estimators.notices import Notice
from widemargin.estimators.progress_bar import progress_bar
from widemargin.estimators.reports import kernel_notice
from widemargin.fitting.calibration import Calibrator
from widemargin.fitting.dual import DualFitter
from widemargin.fitting.fitter import Fitter
from widemargin.fitting.kernel import KernelFitter, is_finite
from widemargin.fitting.warm_start import EarlierFit, Memory, row_hashes
from widemargin.kernels.functions import Kernel, Linear
from widemargin.models.expansion import KernelFunctions
from widemargin.models.model import Model
from widemargin.problems.budget import Budget
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Solution

# Data within both sizes is fitted on one thread, since waking another costs more than it saves.
_MOST_ROWS_ON_ONE_THREAD, _MOST_VALUES_ON_ONE_THREAD = 200, 40_000


def like_input(matrix: Matrix) -> Matrix:
    """A sparse attribute in the interface that scikit-learn is configured to give."""
    as_array = get_config().get("sparse_interface") == "sparray"
    return sparse.csr_array(matrix) if as_array else sparse.csr_matrix(matrix)


class KernelMachine(KernelLearner):
    tol: Positive = 1e-3
    max_iter: Annotated[int, interval(Integral, -1, None, closed="left")] = -1
    shrinking: Flag = True
    verbose: Annotated[int, WHOLE, BOOLEAN] = False
    warm_start: Flag = False
    device: Annotated[str, one_of({"cpu", "cuda"})] = "cpu"
    distributed: Flag = False

    _MEASURE = "violation"  # what the progress bar's number is

    # Fitting

    def _training_points(self, X: Any) -> Matrix:
        return training_points(self, X)

    def _budget(self, **method: Any) -> Budget:
        return super()._budget(shrinking=bool(self.shrinking), **method)

    def _fitter(self, X: Matrix, problem: Problem, **options: Any) -> Fitter:
        self.kernel_ = resolve_kernel(self, X, self._weights_in_gamma(problem.weights))
        few_rows = type(X) is np.ndarray and len(X) <= _MOST_ROWS_ON_ONE_THREAD
        tiny = few_rows and X.size <= _MOST_VALUES_ON_ONE_THREAD
        n_jobs = 1 if tiny and self.n_jobs is None else self.n_jobs
        fitter = self._kernel_fitter(
            X, problem, {"cache_size": self.cache_size, "n_jobs": n_jobs, "device": self.device} | options
        )
        unbounded = problem.squared or problem.C == math.inf
        if unbounded and not seems_positive(self.kernel_, fitter.engine, np.empty(0, dtype=np.int64)):
            fitter.engine.close()
            raise ValueError(DIVERGENCE)
        return fitter

    def _kernel_fitter(self, X: Matrix, problem: Problem, options: dict[str, Any]) -> KernelFitter:
        return DualFitter(X, self.kernel_, self.tol, may_shift=problem.balanced, **options)

    def _progress(self, budget: Budget) -> AbstractContextManager[Budget]:
        return self._with_bar(budget) if self.verbose else super()._progress(budget)

    @contextmanager
    def _with_bar(self, budget: Budget) -> Iterator[Budget]:
        with progress_bar(type(self).__name__, self._MEASURE) as bar:
            yield replace(budget, report=bar.report, forecast=bar.forecast)

    def _earlier(self) -> EarlierFit | None:
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return None
        model, memory = self._model(), vars(self)["dual_coef_"].memory
        # An edit of the model gives it other arrays, and then what the fit knew no longer holds.
        unedited = memory and memory[0] == self._fitted_arrays()[0]
        n_rows = getattr(self, "shape_fit_", (0,))[0]  # LIBSVM's files do not say
        return EarlierFit(model, n_rows, not self.fit_status_, memory[1] if unedited else None)

    def _solve(
        self, fitter: Fitter, problem: Problem, budget: Budget, earlier: Any, calibrator: Calibrator | None
    ) -> Notice | None:
        assert isinstance(fitter, KernelFitter)
        if not self.warm_start or (earlier and earlier.is_too_tiny_to_update(fitter, problem)):
            return super()._solve(fitter, problem, budget, None, calibrator)
        hashes = row_hashes(fitter)
        start = earlier.start(fitter, problem, hashes) if earlier else None
        model, solution = fitter.fit(
            problem, replace(budget, resumable=hashes is not None), start, calibrator
        )
        self._keep(model, fitter.X)
        if memory := Memory.of(fitter, problem, solution, self.support_, hashes):
            identity, arrays = self._fitted_arrays()
            vars(self)["dual_coef_"].memory = identity, memory, arrays
        return self._keep_solution(fitter, problem, solution)

    def _keep_model(self, model: Model) -> None:
        """As in scikit-learn, users see the arrays in float64, and both sparse if the data is."""
        functions, formula = model.functions, isinstance(self.kernel_, Kernel)
        assert isinstance(functions, KernelFunctions)
        self.support_ = functions.support.astype(np.int32)
        self.n_support_ = np.array(functions.counts, np.int32)
        vectors, table, self.intercept_ = functions.vectors, functions.table, model.intercepts
        compact = ["support_vectors_"] if formula and vectors.dtype == np.float32 else []
        if formula and sparse.issparse(vectors):
            vectors, table = like_input(vectors), like_input(table)
        elif sparse.issparse(table):
            compact.append("dual_coef_")
        self.__setstate__({"support_vectors_": vectors, "dual_coef_": table, "_compact": compact})

    def _keep_solution(self, fitter: Fitter, problem: Problem, solution: Solution) -> Notice | None:
        assert isinstance(fitter, KernelFitter)
        positive = seems_positive(self.kernel_, fitter.engine, self.support_)
        if not is_finite(solution):
            overflow = "The dual coefficients or intercepts are not finite. Scale the features, or lower C."
            raise ValueError(overflow if positive else DIVERGENCE)
        self.shape_fit_ = tuple(getattr(fitter.X, "shape", (len(problem.weights),)))
        # As in scikit-learn, it is a number without classes, and an array with them.
        if problem.classes is not None:
            self.n_iter_ = np.minimum(solution.steps, 2**31 - 1).astype(np.int32)
        else:
            self.n_iter_ = solution.steps if len(solution.steps) > 1 else int(solution.steps[0])
        self.history_ = solution.history
        self.margin_ = solution.margins(positive)
        if solution.all_converged:
            # For two classes, Crammer and Singer's norm is half that of the one function that is kept.
            halved = problem.scheme == "joint" and len(solution.intercepts) == 1
            self._keep_norm(max(solution.norm.tolist()) * (1 + halved))
        coarse = None
        if positive and not isinstance(self.kernel_, Kernel) and solution.all_converged:
            coarse = rounding_notice(fitter.engine, solution.weights, self.tol)
        proved = solution if positive else replace(solution, dual=np.full(len(solution.dual), -np.inf))
        self.certificate_ = proved.certificate()
        if coarse or not positive:
            self.certificate_.converged[:] = False
        self.fit_status_ = int(bool(coarse) or not solution.all_converged)
        return coarse or kernel_notice(self, solution, fitter.engine)

    # Predicting

    def _score_tol(self) -> float:
        # A hard margin promises y f ≥ 1, which only its own tolerance of rounding may blur.
        return float(min(self.tol, 1e-3) / (10 if getattr(self, "C", 0) == math.inf else 1))

    def _answer(self, X: Any, method: Callable[[Model, Matrix], Any]) -> Any:
        """A Dask array gives a Dask array, of which nothing is computed yet."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        if is_dask(X):
            return blockwise(self, X, lambda model, block: model._answer(block, method))
        X, device = query_points(self, X)
        return method(self._model(device), X)

    @property
    def coef_(self) -> Matrix:
        """The weight vector of each function. Only with the linear kernel."""
        if not isinstance(getattr(self, "kernel_", None), Linear):
            raise AttributeError("coef_ is only available after a fit with a linear kernel")
        functions = self._functions("cpu")
        assert isinstance(functions, KernelFunctions)
        w = like_input(w) if sparse.issparse(w := functions.weights()) else w
        (w.data if sparse.issparse(w) else w).flags.writeable = False
        return w
