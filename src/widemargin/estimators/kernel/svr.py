"""Support vector regression."""

import math
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import RegressorMixin
from sklearn.utils import check_array

from widemargin._arrays import Floats, Indices, Matrix
from widemargin._parameters import check_parameters, interval
from widemargin.engines.array.values import count
from widemargin.engines.remote import on_host
from widemargin.estimators.fitted_arrays import altered
from widemargin.estimators.inputs import checked_targets, checked_weights, keeps_model_on_failure
from widemargin.estimators.kernel.machine import KernelMachine
from widemargin.fitting.single import fit_epsilon_regression, fit_nu_regression
from widemargin.fitting.training import Fit, Training


class KernelRegressor(RegressorMixin, KernelMachine):
    def _solve(self, training: Training, y: Floats, weights: Floats, earlier: Floats | None) -> Fit:
        raise NotImplementedError

    def _traits(self) -> dict[str, bool]:
        """The arguments of `_training`."""
        return {"balanced": True, "bounded": math.inf > self.C}

    def _targets(self, y: Any, n_points: int) -> Floats:
        """A vector, or a column for each target if the estimator takes several."""
        y = on_host(y)
        if type(y) is not np.ndarray and y is not None and not sparse.issparse(y):
            y = np.asarray(y)
        if np.ndim(y) == 2 and y.shape[1] != 1 and self.__sklearn_tags__().target_tags.multi_output:
            targets: Floats = check_array(y, dtype=np.float64, input_name="y")
            checked_targets(self, targets[:, 0], n_points)
        else:
            targets = checked_targets(self, y, n_points).astype(np.float64)
        if not np.abs(targets).max() < 1e150:
            raise ValueError(
                "y has values that are missing, or too large for float64 to square. Scale the targets."
            )
        return targets

    @keeps_model_on_failure
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. A ``sample_weight`` of 2 counts a row twice, and 0 leaves it out."""
        check_parameters(self)
        budget, X = self._budget(), self._training_points(X)
        targets = self._targets(y, count(X))
        weights, earlier = checked_weights(sample_weight, len(targets)), self._earlier_coefficients(X)
        if earlier is not None and earlier.size != targets.size:
            earlier = None
        self.__dict__.pop("n_outputs_", None)
        if targets.ndim == 2:
            self.n_outputs_: int = targets.shape[1]
        with self._training(X, weights, budget, **self._traits()) as training:
            self._keep_model(training, self._solve(training, targets, weights, earlier))
        return self

    def _iterations(self, steps: Indices) -> Any:
        return steps if len(steps) > 1 else super()._iterations(steps)

    def _functions(self, dual_coef: Matrix) -> Matrix:
        if (n_targets := getattr(self, "n_outputs_", 1)) == 1:
            return super()._functions(dual_coef)
        if dual_coef.shape[0] != n_targets:
            raise altered(self, f"dual_coef_ has {dual_coef.shape[0]} rows for {n_targets} targets")
        return dual_coef

    def predict(self, X: Any) -> Any:
        """``f(x)`` for each row, in a column for each target if there are several."""
        return self._from_scores(X, _predictions)


def _predictions(estimator: Any, scores: Floats) -> Floats:
    return np.asarray(scores[0] if len(scores) == 1 else scores.T)


class SVR(KernelRegressor):
    """Regression that ignores errors up to ``epsilon``: a replacement for `sklearn.svm.SVR`.

    The other parameters and the attributes are those of `SVC`.

    ``y`` may have a column for each of several targets. Each gets the model that it would get alone, and they
    share kernel values, in the fit and in predictions. ``dual_coef_`` then has a row for each, ``n_outputs_``
    counts them, and ``support_`` lists the rows that support any.

    Parameters
    ----------
    C : float, default=1.0
        The cost of a unit of error beyond the tube.
    epsilon : float, default=0.1
        Half the width of the tube.

    Examples
    --------
    >>> SVR(kernel="linear", C=10, epsilon=0).fit([[0], [1], [2]], [1, 3, 5]).predict([[3]]).round(3).tolist()
    [7.0]
    """

    __module__ = "widemargin"
    _allowed_values: ClassVar[dict[str, Any]] = {
        **KernelMachine._allowed_values,
        "C": [interval(Real, 0.0, None, closed="right")],
        "epsilon": [interval(Real, 0.0, None, closed="left")],
    }

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: str | float = "auto",
        verbose: bool = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        device: str = "cpu",
        distributed: bool = False,
    ) -> None:
        self._keep(locals())

    def _solve(self, training: Training, y: Floats, weights: Floats, earlier: Floats | None) -> Fit:
        return fit_epsilon_regression(training, y, weights, self.C, self.epsilon, earlier)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class NuSVR(KernelRegressor):
    """Regression that finds its own tube: a replacement for `sklearn.svm.NuSVR`.

    The other parameters and the attributes are those of `SVC`.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the points lie outside the tube, and at least this share are support vectors.
    C : float, default=1.0

    Examples
    --------
    >>> NuSVR(kernel="linear", C=10).fit([[0], [1], [2]], [1, 3, 5]).predict([[3]]).round(2).tolist()
    [7.0]
    """

    __module__ = "widemargin"
    _allowed_values: ClassVar[dict[str, Any]] = {
        **KernelMachine._allowed_values,
        "C": [interval(Real, 0.0, None, closed="neither")],
        "nu": [interval(Real, 0.0, 1.0, closed="right")],
    }

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: str | float = "auto",
        verbose: bool = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        device: str = "cpu",
        distributed: bool = False,
    ) -> None:
        self._keep(locals())

    def _solve(self, training: Training, y: Floats, weights: Floats, earlier: Floats | None) -> Fit:
        return fit_nu_regression(training, y, weights, self.C, self.nu, earlier)
