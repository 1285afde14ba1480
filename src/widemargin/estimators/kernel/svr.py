"""Support vector regression."""

from numbers import Real
from typing import Annotated, Any

from widemargin._arrays import Matrix
from widemargin._parameters import Cost, NotNegative, Positive, Share, interval
from widemargin.estimators.kernel.machine import KernelMachine
from widemargin.estimators.learner import Regressor
from widemargin.models.model import Model


class SVR(Regressor, KernelMachine):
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

    Notes
    -----
    The fit minimises ``½‖w‖² + Σ C_i max(0, |y_i − f(x_i)| − epsilon)``, where ``C_i`` is ``C`` times the
    row's sample weight.

    Examples
    --------
    >>> SVR(kernel="linear", C=10, epsilon=0).fit([[0], [1], [2]], [1, 3, 5]).predict([[3]]).round(3).tolist()
    [7.0]
    """

    __module__ = "widemargin"
    C: Cost = 1.0
    epsilon: NotNegative = 0.1
    _loss = "epsilon_insensitive"

    def _follows_paths(self, X: Matrix, n_folds: int) -> bool:
        return True

    def _keep_model(self, model: Model) -> None:
        super()._keep_model(model)
        if len(model.intercepts) > 1:
            self.n_outputs_ = len(model.intercepts)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class NuSVR(Regressor, KernelMachine):
    """Regression that finds its own tube: a replacement for `sklearn.svm.NuSVR`.

    The other parameters and the attributes are those of `SVC`.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the points lie outside the tube, and at least this share are support vectors.
    C : float, default=1.0

    Notes
    -----
    The fit minimises the objective of `SVR` plus ``CνSε``, over the model and the tube's half-width ``ε``.
    ``S`` is the sum of the sample weights.

    Examples
    --------
    >>> NuSVR(kernel="linear", C=10).fit([[0], [1], [2]], [1, 3, 5]).predict([[3]]).round(2).tolist()
    [7.0]
    """

    __module__ = "widemargin"
    nu: Share = 0.5
    C: Positive = 1.0
    _loss = "nu_insensitive"


class QuantileSVR(Regressor, KernelMachine):
    """Regression on a quantile of the target, by the pinball loss.

    The other parameters and the attributes are those of `SVC`.

    Parameters
    ----------
    quantile : float, default=0.5
        At most this share of the training targets lie below their predictions, and at most the rest above.
    C : float, default=1.0

    Notes
    -----
    The fit minimises ``½‖w‖² + Σ C_i max(q r_i, (q − 1) r_i)``, where ``q`` is the quantile, ``r_i`` is
    ``y_i − f(x_i)``, and ``C_i`` is ``C`` times the row's sample weight.

    Examples
    --------
    >>> X, y = [[0]] * 5 + [[1]] * 5, [0, 1, 2, 3, 4, 0, 2, 4, 6, 8]
    >>> QuantileSVR(quantile=0.7, C=100).fit(X, y).predict([[0], [1]]).round(2).tolist()
    [3.0, 6.0]
    """

    __module__ = "widemargin"
    quantile: Annotated[float, interval(Real, 0, 1, closed="neither")] = 0.5
    C: Positive = 1.0
    _loss = "pinball"

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"quantile": float(self.quantile)}

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of a constant's pinball loss that the predictions remove. R² would reward the mean."""
        from sklearn.metrics import d2_pinball_score  # It loads late, since most programs never need it.

        y, predicted, weights = self._to_score(X, y, sample_weight)
        return float(d2_pinball_score(y, predicted, sample_weight=weights, alpha=self.quantile))
