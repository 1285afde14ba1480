"""The classifiers that hold ``w`` for the linear kernel, and support vectors for any other."""

from functools import partial
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices, Matrix
from widemargin.engines import make_engine
from widemargin.engines.array.values import count, take
from widemargin.engines.kernel_matrix import KernelMatrix
from widemargin.estimators.classifier import Classifier, Labels
from widemargin.estimators.fitted_arrays import checked_intercepts
from widemargin.estimators.kernel_arguments import checked_kernel_input, refuses_negatives, resolve_kernel
from widemargin.estimators.linear.coefficients import linear_scores
from widemargin.estimators.linear.learner import LinearLearner
from widemargin.estimators.prepared import PreparedMixin
from widemargin.kernels import Kernel, Linear
from widemargin.models.expansion import KernelExpansion
from widemargin.native.resources import MEGABYTE, cache_bytes, require_memory

# The share of cache_size that the engine gets. The solver has the rest.
_ENGINE_SHARE = 0.25
# A kernel's function of the dot product costs about this many multiply-adds.
_FUNCTION_COST = 30
# Beyond this, sums of products of kernel values overflow.
_LARGEST_VALUE = 1e140


class AnyKernelClassifier(PreparedMixin, Classifier, LinearLearner):
    """Has ``kernel``, ``gamma``, ``degree``, ``coef0`` and ``cache_size`` among its arguments."""

    kernel: Any
    gamma: float | str
    degree: int
    coef0: float
    cache_size: float | str
    coef_: Matrix
    intercept_: Floats

    @property
    def _is_linear(self) -> bool:
        return isinstance(self.kernel_, Linear)

    @property
    def _is_precomputed(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "precomputed"

    def _start_fit(
        self, X: Any, y: Any, sample_weight: Any = None, class_weight: Any = None
    ) -> tuple[Matrix, Labels]:
        """Starts afresh and sets ``kernel_``. Returns the points that take part, and their labels."""
        self._forget()
        X = checked_kernel_input(self, X, self.kernel, reset=True)
        labels = Labels.of(self, y, count(X), sample_weight, class_weight)
        X = labels.points(X)
        if self._is_precomputed and len(labels.rows) < labels.n_points:
            X = X[:, labels.rows]
        self.classes_ = labels.classes
        self.kernel_ = resolve_kernel(self, X, labels.weights)
        return X, labels

    def _forget(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]:
            delattr(self, name)

    def _kernel_matrix(self, X: Matrix, outputs: int, copies: int) -> KernelMatrix:
        """Refuses a fit whose ``copies`` of the coefficients for ``outputs`` classes cannot be held."""
        size = 8.0 * copies * outputs * count(X)
        require_memory(
            size, f"Fitting {outputs:,} classes on {count(X):,} rows", "Use fewer classes or rows."
        )
        budget = cache_bytes(self.cache_size, most_useful=64.0 * count(X) ** 2)
        engine = make_engine(
            X, self.kernel_, cache_size=_ENGINE_SHARE * budget / MEGABYTE, n_jobs=self.n_jobs
        )
        formula = isinstance(self.kernel_, Kernel)
        positive = not formula or self.kernel_._positive
        cost = _FUNCTION_COST + (X.size / X.shape[0] if formula else 0)
        K = KernelMatrix(engine, (1 - _ENGINE_SHARE) * budget, positive, cost)
        if not K.diagonal.max() < _LARGEST_VALUE:
            raise ValueError(
                f"The kernel's values reach {K.diagonal.max():.3g}, which overflows in training. Scale "
                "the features, for example with StandardScaler, or lower gamma or the degree."
            )
        return K

    def _keep_support(self, X: Matrix, kept: Indices, positions: Indices) -> None:
        """``kept`` are rows of ``X``. ``positions`` say where each row stood in the user's data."""
        self.support_ = positions[kept]
        self.support_vectors_ = np.empty((0, 0)) if isinstance(self.kernel_, str) else take(X, kept)

    def _scores(self, X: Any) -> Floats:
        X = checked_kernel_input(self, X, self.kernel_, reset=False)
        if self._is_linear:
            return linear_scores(self, X)
        build = partial(KernelExpansion, self.kernel_, cache_size=1, n_jobs=self.n_jobs)
        expansion = self._prepared((self.n_jobs,), build)
        scores = np.hstack(list(expansion.pieces(X))).T
        return np.asarray(scores + checked_intercepts(self, scores.shape[1]))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._is_precomputed
        tags.input_tags.sparse = not self._is_precomputed
        tags.input_tags.positive_only = refuses_negatives(self.kernel)
        return tags
