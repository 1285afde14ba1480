"""The learners that take a kernel, and predict from support vectors."""

from dataclasses import replace
from numbers import Real
from typing import Annotated, Any, Self, cast

import numpy as np
from scipy import sparse

from widemargin._arrays import Matrix
from widemargin._parameters import NOT_NEGATIVE, POSITIVE, WHOLE, interval, one_of
from widemargin.engines.array.values import count
from widemargin.estimators.fitted_arrays import altered, checked_support
from widemargin.estimators.kernel_arguments import (
    KernelArgument,
    checked_kernel_input,
    is_function,
    refuses_negatives,
)
from widemargin.estimators.learner import Learner
from widemargin.estimators.stored import Stored
from widemargin.models.expansion import KernelFunctions
from widemargin.models.linear import LinearFunctions
from widemargin.models.model import Model

_STORED = ("dual_coef_", "support_vectors_")


class _Lent:
    """An attribute that may hold a `Stored` matrix, of which users get the copy."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, estimator: Any, owner: type | None = None) -> Any:
        if estimator is None:
            return self
        if self._name not in vars(estimator):
            raise AttributeError(f"{type(estimator).__name__!r} object has no attribute {self._name!r}")
        value = vars(estimator)[self._name]
        return value.lend() if isinstance(value, Stored) else value

    def __set__(self, estimator: Any, value: Any) -> None:
        vars(estimator)[self._name] = value

    def __delete__(self, estimator: Any) -> None:
        self.__get__(estimator)
        del vars(estimator)[self._name]


class KernelLearner(Learner):
    kernel: KernelArgument = "rbf"
    degree: Annotated[int, WHOLE] = 3
    gamma: Annotated[str | float, one_of({"scale", "auto"}), NOT_NEGATIVE] = "scale"
    coef0: Annotated[float, interval(Real, None, None, closed="neither")] = 0.0
    cache_size: Annotated[str | float, one_of({"auto"}), POSITIVE] = "auto"
    dual_coef_, support_vectors_ = _Lent(), _Lent()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = isinstance(self.kernel, str) and self.kernel == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        tags.input_tags.positive_only = refuses_negatives(self.kernel)
        return tags

    def _training_points(self, X: Any) -> Matrix:
        return checked_kernel_input(self, X, self.kernel, reset=True)

    def _query_points(self, X: Any) -> Matrix:
        return checked_kernel_input(self, X, self.kernel_, reset=False)

    # Keeping the arrays

    def _keep_model(self, model: Model) -> None:
        if not isinstance(functions := model.functions, KernelFunctions):
            return super()._keep_model(model)
        self.support_, self.intercept_ = functions.support, model.intercepts
        self.__setstate__({"support_vectors_": functions.vectors, "dual_coef_": functions.table})

    def _is_stored(self, name: str) -> bool:
        """A kernel function's points may be any objects. They are read in place at each prediction."""
        of_function = name == "support_vectors_" and is_function(vars(self).get("kernel_"))
        return not of_function or sparse.issparse(vars(self)[name])

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Takes over the arrays. ``_compact`` lists those that are smaller than users are to see them."""
        self.__dict__.update(state)
        compact = self.__dict__.pop("_compact", ())
        for name in _STORED:
            if name in state and not isinstance(state[name], Stored) and self._is_stored(name):
                self.__dict__[name] = Stored(state[name], name in compact)

    def __getstate__(self) -> dict[str, Any]:
        stored = {name: value for name, value in vars(self).items() if isinstance(value, Stored)}
        state = vars(self) | {name: value.current() for name, value in stored.items()}
        compact = [name for name, value in stored.items() if value.compact]
        return state | {"_compact": compact} if compact else state

    def __copy__(self) -> Self:
        """A shallow copy shares the arrays, and any edits of them."""
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def _current(self, name: str) -> Any:
        """The model's own value of an attribute."""
        if not isinstance(value := vars(self)[name], Stored):
            if not self._is_stored(name):
                return value
            value = self.__dict__[name] = Stored.assigned(value)
        return value.current()

    def _keep_norm(self, norm: float) -> None:
        """The largest ``‖w‖²`` that the fit found. It counts only until the model is edited."""
        identity, arrays = self._fitted_arrays()
        vars(self)["dual_coef_"].fitted = identity, norm, arrays

    def _fitted_arrays(self) -> tuple[tuple[Any, ...], list[Any]]:
        """Their `_identity`, and the arrays themselves."""
        arrays = [self._current(name) for name in _STORED]
        return self._identity(*arrays), arrays

    def _identity(self, table: Any, vectors: Any) -> tuple[Any, ...]:
        """Equal only for the same functions, as long as someone holds the arrays."""
        fitted = vars(self)
        return fitted["kernel_"], id(table), id(vectors), np.asarray(fitted.get("n_support_")).tobytes()

    # Reading them back

    def _score_tol(self) -> float:
        """The error that a score may have. Zero asks for float64."""
        return 0.0

    def _functions(self, device: str) -> LinearFunctions | KernelFunctions:
        """Kept between predictions, since packing the support vectors takes far longer than one row."""
        fitted = vars(self)
        if "dual_coef_" not in fitted:
            return super()._functions(device)
        kernel, counts, support = fitted["kernel_"], fitted.get("n_support_"), fitted.get("support_")
        table, vectors, tol = (
            self._current("dual_coef_"),
            self._current("support_vectors_"),
            self._score_tol(),
        )
        # Small arrays are compared by value, and the others by identity. A function's points may be a list.
        small = (counts, support) if isinstance(kernel, str) else (counts,)
        arrays = id(table), id(vectors), id(support), is_function(kernel) and count(vectors)
        settings = kernel, fitted.get("n_features_in_"), self.n_jobs, device, tol
        key = settings, arrays, [np.asarray(each).tobytes() for each in small]
        if not (known := fitted["dual_coef_"].derived) or known[0] != key:
            options = {"n_jobs": self.n_jobs, "device": device, "cache_size": self.cache_size}
            functions = replace(self._checked_functions(vectors, table), tol=tol, options=options)
            if (found := fitted["dual_coef_"].fitted) and found[0] == self._identity(table, vectors):
                functions.note_norm(found[1])
            # The arrays are kept too, so that no others get their ids.
            known = fitted["dual_coef_"].derived = key, functions, (table, vectors, support)
        return cast(KernelFunctions, known[1])

    def _checked_functions(self, vectors: Any, table: Any) -> KernelFunctions:
        support, precomputed = np.asarray(getattr(self, "support_", ())), isinstance(self.kernel_, str)
        points, table = checked_support(self, support if precomputed else vectors, table)
        counts = np.array(self.n_support_) if hasattr(self, "n_support_") else None
        if counts is not None and (counts.sum() != count(points) or counts.min() < 0):
            raise altered(self, f"n_support_ does not count the {count(points)} support vectors")
        k, height = len(getattr(self, "classes_", ())), table.shape[0]
        in_pairs = counts is not None and 2 < k == height + 1
        if not k and height != (n_outputs := getattr(self, "n_outputs_", 1)):
            raise altered(self, f"dual_coef_ has {height} rows for {n_outputs} functions")
        if k and (not (in_pairs or height == k - (k == 2)) or (counts is not None and counts.shape != (k,))):
            raise altered(self, f"dual_coef_ or n_support_ does not suit {k} classes")
        return KernelFunctions(
            self.kernel_, vectors if precomputed else points, support, table, counts, in_pairs
        )
