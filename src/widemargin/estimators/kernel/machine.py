"""What all the kernel SVMs share: the path of a fit from input to attributes, and scores from those."""

import math
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from scipy import linalg, sparse
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils._param_validation import Interval, StrOptions, validate_parameter_constraints
from sklearn.utils.validation import check_is_fitted

from widemargin._arrays import Floats, Indices, Matrix, dense
from widemargin.engines import FEWEST_FOR_FLOAT32, make_engine
from widemargin.engines.array.values import FunctionValues, count, take
from widemargin.engines.base import Engine
from widemargin.engines.cpu.layouts import native_points
from widemargin.engines.remote import is_dask
from widemargin.estimators.fitted_arrays import altered, checked_intercepts, checked_support
from widemargin.estimators.kernel.placement import (
    LazyPredictionMixin,
    blockwise,
    query_points,
    training_points,
)
from widemargin.estimators.kernel.reports import progress_bar, warn_if_unfinished
from widemargin.estimators.kernel_arguments import KERNEL_CONSTRAINTS, resolve_kernel
from widemargin.estimators.prepared import PreparedMixin
from widemargin.kernels.functions import Kernel, Linear
from widemargin.models.expansion import KernelExpansion, linear_weights
from widemargin.problems.certificate import Certificate
from widemargin.problems.machines import Machines
from widemargin.solvers.dual.limits import Limits, Outcome

# A kernel without a formula is tested for Mercer's condition on this many points.
_MERCER_SAMPLE = 400
# The estimate of rounding is pessimistic. Under a tenth of the margin, objectives were right to about 1e-3.
_COARSEST_SCORE = 0.1


@dataclass(frozen=True, eq=False)
class Training:
    X: Matrix
    engine: Engine
    limits: Limits


def like_input(matrix: Matrix) -> Matrix:
    """A sparse attribute in the interface that scikit-learn is configured to give."""
    as_array = get_config().get("sparse_interface") == "sparray"
    return sparse.csr_array(matrix) if as_array else sparse.csr_matrix(matrix)


def _float64_rows(X: Matrix, rows: Indices, threads: int) -> Matrix:
    if type(X) is not np.ndarray:
        return take(X, rows).astype(np.float64, copy=False)
    out = np.empty((len(rows), X.shape[1]))
    native_points(X).copy_rows(rows, out, threads)
    return out


class KernelMachine(LazyPredictionMixin, PreparedMixin, BaseEstimator):
    """A fitted machine predicts from its parameters and public attributes alone."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **KERNEL_CONSTRAINTS,
        "tol": [Interval(Real, 0.0, None, closed="neither")],
        "shrinking": ["boolean"],
        "verbose": ["verbose"],
        "max_iter": [Interval(Integral, -1, None, closed="left")],
        "n_jobs": [Integral, None],
        "max_time": [Interval(Real, 0.0, None, closed="both"), None],
        "warm_start": ["boolean"],
        "device": [StrOptions({"cpu", "cuda"})],
        "distributed": ["boolean"],
    }

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments, given as its ``locals()``."""
        self.__dict__.update(
            {name: value for name, value in arguments.items() if name not in ("self", "__class__")}
        )

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        """Reading the signature on every call would be a tenth of a small fit."""
        return list(super()._get_param_names())

    def _validate_params(self) -> None:
        """Those left at their defaults need no check, which would be a tenth of a small fit too."""
        defaults = type(self).__init__.__kwdefaults__ or {}
        given = {name: getattr(self, name) for name in self._get_param_names()}
        changed = {name: value for name, value in given.items() if value is not defaults.get(name, self)}
        validate_parameter_constraints(self._parameter_constraints, changed, type(self).__name__)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = isinstance(self.kernel, str) and self.kernel == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "dual_coef_" in self.__dict__

    # Fitting

    def _training_points(self, X: Any) -> Matrix:
        return training_points(self, X)

    def _limits(self) -> Limits:
        """Made first in a fit, since ``max_time`` counts from then."""
        steps = Limits.steps if self.max_iter < 0 else min(int(self.max_iter), Limits.steps)
        seconds = math.inf if self.max_time is None else float(self.max_time)
        return Limits(float(self.tol), steps, seconds, bool(self.shrinking))

    def _engine(self, X: Matrix, kernel: Any, *, balanced: bool, keep_dots: bool = False) -> Engine:
        tol = self.tol * (count(X) >= FEWEST_FOR_FLOAT32)
        options = {"cache_size": self.cache_size, "n_jobs": self.n_jobs, "device": self.device}
        return make_engine(X, kernel, tol=tol, may_shift=balanced, keep_dots=keep_dots, **options)

    @contextmanager
    def _training(
        self, X: Matrix, weights: Floats, limits: Limits, *, balanced: bool, bounded: bool = True
    ) -> Iterator[Training]:
        """``balanced``: each function's coefficients sum to zero. ``bounded``: each has finite bounds."""
        self.kernel_ = resolve_kernel(self, X, weights)
        with (
            closing(self._engine(X, self.kernel_, balanced=balanced)) as engine,
            progress_bar(type(self).__name__, bool(self.verbose)) as report,
        ):
            if not bounded and not self._seems_positive(engine, np.empty(0, dtype=np.int64)):
                raise self._divergence()
            yield Training(X, engine, replace(limits, report=report))

    def _divergence(self) -> ValueError:
        return ValueError(
            "This kernel is not positive semi-definite, so coefficients without bounds can diverge. "
            'Use a finite C with loss="hinge", or another kernel.'
        )

    def _seems_positive(self, engine: Engine, support: Indices) -> bool:
        """Known for a formula. Otherwise, whether a sample, of support vectors first, fails to refute it."""
        if isinstance(self.kernel_, Kernel):
            return self.kernel_._positive
        spread = (part[:: len(part) // _MERCER_SAMPLE + 1] for part in (support, np.arange(engine.n_points)))
        K = engine.gram(np.unique(np.concatenate(list(spread))))
        # The values may have been rounded to float32.
        slack = 1e-6 * np.abs(K).max() + 1e-300
        if np.abs(K - K.T).max() > 100 * slack:
            raise ValueError(
                "The kernel is not symmetric: k(u, v) differs from k(v, u) on the training data."
            )
        K[np.diag_indices_from(K)] += slack * math.sqrt(len(K))
        return bool(linalg.lapack.dpotrf(K)[1] == 0)

    def _earlier_model(self, X: Matrix) -> bool:
        """Whether there is a model to start from. Rows may have been appended since."""
        return bool(
            self.warm_start and self.__sklearn_is_fitted__() and self.support_.max(initial=0) < count(X)
        )

    def _keep_model(
        self, training: Training, machines: Machines, support: Indices, dual_coef: Floats
    ) -> None:
        X, engine = training.X, training.engine
        engine.forget()
        positive = self._seems_positive(engine, support)
        if not all(
            np.isfinite(part).all() for part in (machines.coefficients, machines.intercepts, machines.norm)
        ):
            raise (
                self._divergence()
                if not positive
                else ValueError(
                    "The dual coefficients or intercepts are not finite. Scale the features, or lower C."
                )
            )
        self.support_ = support.astype(np.int32)
        if isinstance(self.kernel_, Kernel):
            vectors = _float64_rows(X, support, engine.threads)
        else:
            vectors = np.empty((0, 0)) if isinstance(self.kernel_, str) else take(X, support)
        if sparse.issparse(vectors) and isinstance(self.kernel_, Kernel):
            vectors, dual_coef = like_input(vectors), like_input(dual_coef)
        self.support_vectors_, self.dual_coef_ = vectors, dual_coef
        self.intercept_ = machines.intercepts + 0.0
        if engine.origin is not None:
            self.intercept_ -= linear_weights(self._coefficients(), self.support_vectors_) @ engine.origin
        self.shape_fit_ = tuple(X.shape) if hasattr(X, "shape") else (len(X),)
        with np.errstate(all="ignore"):
            self.margin_ = 1 / np.sqrt(np.maximum(machines.norm, 0) if positive else machines.norm)
        self.margin_[machines.outcome == Outcome.UNMEASURED] = np.nan
        dual = (
            np.minimum(machines.dual, machines.primal) if positive else np.full(len(machines.dual), -np.inf)
        )
        converged = machines.outcome == Outcome.CONVERGED
        if converged.all() and positive and not isinstance(self.kernel_, Kernel):
            converged &= self._values_suffice(training, machines)
        self.certificate_ = Certificate(machines.primal, dual, machines.primal - dual, converged & positive)
        self.fit_status_ = int(not converged.all())
        self.history_ = machines.history
        warn_if_unfinished(self, engine, machines)

    def _values_suffice(self, training: Training, machines: Machines) -> bool:
        """Warns if not. The solver takes float32 values as exact, and with a large C fits their rounding."""
        X, lengths = training.X, training.engine.lengths
        kind = FunctionValues(X, self.kernel_).given_type() if callable(self.kernel_) else X.dtype
        if kind not in (np.float16, np.float32) or lengths is None:
            return True
        squares = np.bincount(machines.functions, np.square(machines.coefficients * lengths[machines.points]))
        error = float(np.finfo(kind).eps) / 2 * lengths.max() * math.sqrt(squares.max(initial=0))
        if error <= max(_COARSEST_SCORE, self.tol):
            return True
        message = (
            f"The kernel's values are {kind}, whose rounding may move a score by {error:.2g} at these "
            "coefficients. Compute them in float64, scale the features, or lower C."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=6)
        return False

    def _keep_single_model(self, training: Training, machine: Machines) -> None:
        """For the estimators with one function and no classes."""
        self.n_support_ = np.array([len(machine.points)], dtype=np.int32)
        self.n_iter_: Any = int(machine.steps[0])  # the classifiers have an array
        self._keep_model(training, machine, machine.points, machine.coefficients[None])

    def _earlier_coefficients(self, X: Matrix) -> Floats | None:
        """For the same estimators: a coefficient for each point to start from."""
        if not self._earlier_model(X):
            return None
        coefficients = np.zeros(count(X))
        coefficients[self.support_] = dense(self.dual_coef_)[0]
        return coefficients

    # Scoring

    def _coefficients(self) -> Matrix:
        """A row for each function, and a column for each support vector."""
        return self._functions(self.dual_coef_)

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

    def _from_scores(self, X: Any, convert: Any, width: int = 0) -> Any:
        """``convert(scores)`` over the rows of ``X``. Scores have a row a function and a column a point."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        if is_dask(X):
            return blockwise(
                self, X, lambda model, block: model._from_scores(block, convert, width)
            ).compute()
        X, device = query_points(self, X)
        parts = []
        for scores in self._expansion(device).pieces(X, width):
            if not math.isfinite(scores.sum()):
                raise ValueError("Scores overflow float64: X has values far larger than the training data's.")
            scores += checked_intercepts(self, len(scores))[:, None]
            parts.append(convert(scores))
        return np.ascontiguousarray(parts[0]) if len(parts) == 1 else np.concatenate(parts)

    @property
    def coef_(self) -> Matrix:
        """The weight vector of each function. Only with the linear kernel."""
        if not isinstance(getattr(self, "kernel_", None), Linear):
            raise AttributeError("coef_ is only available after a fit with a linear kernel")
        vectors, dual_coef = checked_support(self, self.support_vectors_, self.dual_coef_)
        w = linear_weights(self._functions(dual_coef), vectors)
        w = like_input(w) if sparse.issparse(w) else w
        (w.data if sparse.issparse(w) else w).flags.writeable = False
        return w
