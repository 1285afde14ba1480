"""What all the kernel SVMs share: their arguments, the attributes of a fit, and scores from those."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from widemargin._arrays import Floats, Indices, Matrix, dense
from widemargin._parameters import interval, one_of
from widemargin.engines.array.values import count
from widemargin.engines.base import Engine
from widemargin.engines.remote import is_dask
from widemargin.estimators.compact import Compact
from widemargin.estimators.fitted_arrays import altered, checked_intercepts, checked_support
from widemargin.estimators.kernel.kernel_checks import DIVERGENCE, seems_positive, values_suffice
from widemargin.estimators.kernel.placement import blockwise, query_points, training_points
from widemargin.estimators.kernel.progress_bar import progress_bar
from widemargin.estimators.kernel.reports import warn_if_unfinished
from widemargin.estimators.kernel_arguments import KERNEL_CONSTRAINTS, refuses_negatives, resolve_kernel
from widemargin.estimators.prepared import PreparedMixin
from widemargin.fitting.training import Fit, Training, training_engine
from widemargin.kernels.functions import Kernel, Linear
from widemargin.models.expansion import KernelExpansion, linear_weights
from widemargin.problems.budget import Budget, Outcome
from widemargin.problems.certificate import Certificate

# Data within both sizes is fitted on one thread, since waking another costs more than it saves.
_SERIAL_ROWS, _SERIAL_VALUES = 200, 40_000


def like_input(matrix: Matrix) -> Matrix:
    """A sparse attribute in the interface that scikit-learn is configured to give."""
    as_array = get_config().get("sparse_interface") == "sparray"
    return sparse.csr_array(matrix) if as_array else sparse.csr_matrix(matrix)


def only_score(estimator: Any, scores: Floats) -> Floats:
    """For `KernelMachine._from_scores`, where there is one function."""
    return np.asarray(scores[0])


class KernelMachine(PreparedMixin, BaseEstimator):
    """A fitted machine predicts from its parameters and public attributes alone."""

    _allowed_values: ClassVar[dict[str, Any]] = {
        **KERNEL_CONSTRAINTS,
        "tol": [interval(Real, 0.0, None, closed="neither")],
        "shrinking": ["boolean"],
        "verbose": ["verbose"],
        "max_iter": [interval(Integral, -1, None, closed="left")],
        "n_jobs": [Integral, None],
        "max_time": [interval(Real, 0.0, None, closed="both"), None],
        "warm_start": ["boolean"],
        "device": [one_of({"cpu", "cuda"})],
        "distributed": ["boolean"],
    }

    _MEASURE = "violation"  # what the progress bar's number is

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments, given as its ``locals()``."""
        self.__dict__.update(
            {name: value for name, value in arguments.items() if name not in ("self", "__class__")}
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = isinstance(self.kernel, str) and self.kernel == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        tags.input_tags.positive_only = refuses_negatives(self.kernel)
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "dual_coef_" in self.__dict__

    # Fitting

    def _training_points(self, X: Any) -> Matrix:
        return training_points(self, X)

    def _budget(self) -> Budget:
        """Made first in a fit, since ``max_time`` counts from then."""
        steps = Budget.steps if self.max_iter < 0 else min(int(self.max_iter), Budget.steps)
        seconds = math.inf if self.max_time is None else float(self.max_time)
        return Budget(float(self.tol), steps, seconds, bool(self.shrinking))

    def _engine(self, X: Matrix, kernel: Any, *, balanced: bool, **options: Any) -> Engine:
        options = {"cache_size": self.cache_size, "n_jobs": self.n_jobs, "device": self.device} | options
        return training_engine(X, kernel, self.tol, balanced=balanced, **options)

    @contextmanager
    def _training(
        self, X: Matrix, weights: Floats, budget: Budget, *, balanced: bool, bounded: bool = True
    ) -> Iterator[Training]:
        """``balanced``: each function's coefficients sum to zero. ``bounded``: each has finite bounds."""
        self.kernel_ = resolve_kernel(self, X, weights)
        tiny = type(X) is np.ndarray and len(X) <= _SERIAL_ROWS and X.size <= _SERIAL_VALUES
        n_jobs = 1 if tiny and self.n_jobs is None else self.n_jobs
        with (
            closing(self._engine(X, self.kernel_, balanced=balanced, n_jobs=n_jobs)) as engine,
            progress_bar(type(self).__name__, bool(self.verbose), self._MEASURE) as progress,
        ):
            if not bounded and not seems_positive(self.kernel_, engine, np.empty(0, dtype=np.int64)):
                raise ValueError(DIVERGENCE)
            if progress:
                budget = replace(budget, report=progress.report, forecast=progress.forecast)
            yield Training(X, self.kernel_, engine, budget)

    def _can_warm_start(self, X: Matrix) -> bool:
        """Whether there is a model to start from. Rows may have been appended since."""
        return bool(
            self.warm_start and self.__sklearn_is_fitted__() and self.support_.max(initial=0) < count(X)
        )

    def _keep_model(self, training: Training, fit: Fit) -> None:
        X, machines = training.X, fit.machines
        positive = seems_positive(self.kernel_, training.engine, fit.support)
        if not machines.finite:
            overflow = "The dual coefficients or intercepts are not finite. Scale the features, or lower C."
            raise ValueError(overflow if positive else DIVERGENCE)
        self.__dict__.pop("compression_", None)
        self.support_, self.n_support_ = fit.support.astype(np.int32), fit.n_support.astype(np.int32)
        self._keep_arrays(fit.vectors, fit.dual_coef)
        self.intercept_ = machines.intercepts + 0.0
        self.shape_fit_ = tuple(X.shape) if hasattr(X, "shape") else (len(X),)
        self.n_iter_, self.history_ = self._iterations(machines.steps), machines.history
        with np.errstate(all="ignore"):
            self.margin_ = 1 / np.sqrt(np.maximum(machines.norm, 0) if positive else machines.norm)
        self.margin_[machines.outcome == Outcome.UNMEASURED] = np.nan
        converged = machines.outcome == Outcome.CONVERGED
        if converged.all() and positive and not isinstance(self.kernel_, Kernel):
            converged &= values_suffice(training, machines)
        dual = np.where(positive, np.minimum(machines.dual, machines.primal), -np.inf)
        self.certificate_ = Certificate(machines.primal, dual, machines.primal - dual, converged & positive)
        self.fit_status_ = int(not converged.all())
        warn_if_unfinished(self, training.engine, machines)

    def _keep_arrays(self, vectors: Any, dual_coef: Matrix) -> None:
        """As in scikit-learn, users see both in float64, and sparse if the data is."""
        formula = isinstance(self.kernel_, Kernel)
        if formula and sparse.issparse(vectors):
            vectors, dual_coef = like_input(vectors), like_input(dual_coef)
        elif sparse.issparse(dual_coef):
            dual_coef = Compact(dual_coef)
        self.support_vectors_ = Compact(vectors) if formula and vectors.dtype == np.float32 else vectors
        self.dual_coef_ = dual_coef

    def _iterations(self, steps: Indices) -> Any:
        """``n_iter_``, which in scikit-learn is a number without classes, and an array with them."""
        return int(steps[0])

    def _earlier_coefficients(self, X: Matrix) -> Floats | None:
        """Without classes: a coefficient for each point to start from, in rows for several targets."""
        if not self._can_warm_start(X):
            return None
        dual_coef = dense(self.dual_coef_)
        coefficients = np.zeros((len(dual_coef), count(X)))
        coefficients[:, self.support_] = dual_coef
        return coefficients[0] if len(dual_coef) == 1 else coefficients

    # Scoring

    def _coefficients(self) -> Matrix:
        """A row for each function, and a column for each support vector."""
        return self._functions(self._stored("dual_coef_"))

    def _functions(self, dual_coef: Matrix) -> Matrix:
        """`_coefficients`, from a value of ``dual_coef_``."""
        if dual_coef.shape[0] != 1:
            raise altered(self, f"dual_coef_ has {dual_coef.shape[0]} rows for one function")
        return dual_coef

    def _expansion(self, device: str = "cpu") -> KernelExpansion:
        # A hard margin promises y f ≥ 1, which only its own tolerance of rounding may blur.
        tol = min(self.tol, 1e-3) / (10 if getattr(self, "C", 0) == math.inf else 1)
        counts = np.asarray(self.n_support_)

        def build(vectors: Any, dual_coef: Matrix) -> KernelExpansion:
            if counts.sum() != count(vectors) or counts.min() < 0:
                raise altered(self, f"n_support_ does not count the {count(vectors)} support vectors")
            # On the CPU a prediction caches nothing, so the system need not be asked for its free memory.
            cache_size = 1 if device == "cpu" else self.cache_size
            options = {"n_jobs": self.n_jobs, "device": device, "cache_size": cache_size}
            return KernelExpansion(self.kernel_, vectors, self._functions(dual_coef), tol, **options)

        return self._prepared((counts.tobytes(), tol, self.n_jobs, device), build)

    def _from_scores(self, X: Any, convert: Callable[[Any, Floats], Any], width: int = 0) -> Any:
        """``convert(self, scores)`` over the rows of ``X``, as in `KernelExpansion.predict`.

        A Dask array gives a Dask array, of which nothing is computed yet.
        """
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        if is_dask(X):
            return blockwise(self, X, lambda model, block: model._from_scores(block, convert, width))
        X, device = query_points(self, X)
        expansion = self._expansion(device)
        intercepts = checked_intercepts(self, expansion.n_functions)
        return expansion.predict(X, intercepts, partial(convert, self), width)

    @property
    def coef_(self) -> Matrix:
        """The weight vector of each function. Only with the linear kernel."""
        if not isinstance(getattr(self, "kernel_", None), Linear):
            raise AttributeError("coef_ is only available after a fit with a linear kernel")
        vectors, dual_coef = checked_support(
            self, self._stored("support_vectors_"), self._stored("dual_coef_")
        )
        w = linear_weights(self._functions(dual_coef), vectors)
        w = like_input(w) if sparse.issparse(w) else w
        (w.data if sparse.issparse(w) else w).flags.writeable = False
        return w
