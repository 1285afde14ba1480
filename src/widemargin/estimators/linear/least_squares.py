"""The least squares classifier, linear or with a kernel."""

from widemargin.estimators.linear.smooth_classifier import SmoothClassifier


class LeastSquaresClassifier(SmoothClassifier):
    """Minimises ``½‖w‖² + C Σ (y − f(x))²`` for labels ``y = ±1``. Many classes go one against all.

    It is ridge regression on the labels, with ``alpha = 1 / (2C)``.
    Its parameters and attributes are those of `LogisticClassifier`, but for ``penalty``.

    Examples
    --------
    >>> X, y = [[0, 0], [1, 1], [0, 1], [1, 0]], ["same", "same", "differ", "differ"]
    >>> LeastSquaresClassifier(kernel="rbf").fit(X, y).predict([[0.9, 0.1]]).tolist()
    ['differ']
    """

    __module__ = "widemargin"

    def _loss(self, n_classes: int) -> str:
        return "least_squares"
