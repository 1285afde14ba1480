"""The learners whose loss is smooth, which Newton's method fits with or without a kernel."""

from dataclasses import field, replace
from typing import Annotated, Any

from widemargin._arrays import Floats, Matrix
from widemargin._parameters import ClassWeight, Count, Flag, Positive, one_of
from widemargin.estimators.classifier import Classifier
from widemargin.estimators.kernel_arguments import KernelArgument, resolve_kernel
from widemargin.estimators.kernel_learner import KernelLearner
from widemargin.estimators.learner import Regressor
from widemargin.estimators.notices import Notice
from widemargin.fitting.fitter import Fitter
from widemargin.fitting.smooth import SmoothFitter
from widemargin.kernels import Linear
from widemargin.models.calibration import Calibration, Softmax
from widemargin.models.model import Model
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Solution


class SmoothLearner(KernelLearner):
    """Has a free intercept. It holds ``w`` for the linear kernel, and support vectors for any other."""

    C: Positive = field(default=1.0, kw_only=False)
    kernel: KernelArgument = "linear"
    fit_intercept: Flag = True
    tol: Positive = 1e-4
    max_iter: Count = 200
    # Only `LogisticClassifier` has a choice of penalty.
    penalty = "l2"

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"l1": self.penalty == "l1"}

    def _fitter(self, X: Matrix, problem: Problem, **options: Any) -> Fitter:
        self.kernel_ = resolve_kernel(self, X, problem.weights)
        if isinstance(self.kernel_, Linear):
            return super()._fitter(X, problem)
        if problem.l1:
            raise ValueError('penalty="l1" acts on the weights of features, so it needs kernel="linear".')
        return SmoothFitter(X, self.kernel_, self.cache_size, self.n_jobs)

    def _keep_solution(self, fitter: Fitter, problem: Problem, solution: Solution) -> Notice | None:
        if isinstance(fitter, SmoothFitter):
            self.objective_history_ = solution.objectives
        return super()._keep_solution(fitter, problem, solution)


class SmoothClassifier(Classifier, SmoothLearner):
    class_weight: ClassWeight = None


class LogisticClassifier(SmoothClassifier):
    """Minimises ``½‖w‖² + C Σ ln(1 + exp(−y f(x)))``, or the softmax loss for more than two classes.

    Parameters
    ----------
    C : float, default=1.0
        The weight of the loss.
    penalty : {"l2", "l1"}, default="l2"
        ``"l1"`` takes ``‖w‖₁`` for the first term, and sets weights to zero. It needs the linear kernel.
    kernel : str, Kernel or callable, default="linear"
    degree, gamma, coef0
        As in `SVC`.
    fit_intercept : bool, default=True
        The intercept has no penalty.
    tol : float, default=1e-4
        A problem has converged when its duality gap is at most ``tol`` times its objective.
    max_iter : int, default=200
        The most Newton steps.
    cache_size : float or "auto", default="auto"
        Megabytes for kernel values. More of them make for fewer passes over the kernel.
    class_weight : dict or "balanced", default=None
        Multiplies ``C`` for each class.
    warm_start : bool, default=False
        With the linear kernel, start from the last model, as in `LinearSVC`.
    n_jobs, max_time
        As in `LinearSVC`.

    Attributes
    ----------
    coef_ : ndarray of shape (1, n_features) for two classes, else (n_classes, n_features)
        With the linear kernel.
    dual_coef_, support_, support_vectors_
        With any other: the coefficients, with rows like ``coef_``'s, and their points' indices and values.
    intercept_ : ndarray of shape (1,) or (n_classes,)
    classes_ : ndarray of shape (n_classes,)
    kernel_ : Kernel, callable or "precomputed"
    certificate_ : Certificate
    n_iter_ : int
    objective_history_ : ndarray of shape (n_iter_,)
        With a kernel other than the linear: the objective after each step, summed over the problems.

    Notes
    -----
    More than two classes make one joint problem. With the linear kernel, the solvers and limits are those of
    `LinearSVC`. A softmax of over 400 weights is fitted by L-BFGS in float32, and Newton's method finishes if
    ``tol`` needs it. L-BFGS holds about 25 float32 copies of the weights, and four of its gradients count as
    one iteration. Under the L1 penalty, a softmax with over 1,200 weights of features in use relies on
    conjugate gradients, which are slow on unscaled features.

    With any other kernel, every training point gets a coefficient. The solver multiplies by the Gram matrix
    many times, so it keeps as much of one triangle as ``cache_size`` allows. A low-rank approximation saves
    most of those products, and a small or hard problem is factorised exactly. Unless ``C`` is large, the
    steps are found in float32, but the certificate always comes from float64. Float64 may be unable to prove
    optimality once ``C`` times the Gram matrix's trace passes about 1e13.

    Such a fit takes the data, ``cache_size``, the model's copy of its points, and up to about 320 bytes for
    each row and class. A number of classes that cannot fit raises ``MemoryError`` before the solver starts.
    For a kernel that is not positive semi-definite, such as the sigmoid, the fit finds a stationary point,
    and ``certificate_.dual`` is ``-inf``. What is said here of kernels also holds for
    `LeastSquaresClassifier` and `LeastSquaresRegressor`.

    Examples
    --------
    >>> model = LogisticClassifier().fit([[-1.0], [1.0]], ["no", "yes"])
    >>> model.predict_proba([[0.0], [2.0]]).round(2)
    array([[0.5 , 0.5 ],
           [0.21, 0.79]])
    """

    __module__ = "widemargin"

    penalty: Annotated[str, one_of({"l1", "l2"})] = "l2"
    warm_start: Flag = False
    _loss = "logistic"

    def _problem(self, y: Any, weights: Floats) -> Problem:
        problem = super()._problem(y, weights)
        return problem if len(problem.present) == 2 else replace(problem, scheme="joint")

    def _calibration(self) -> Calibration:
        return Softmax()

    def predict_proba(self, X: Matrix) -> Any:
        """Each class's probability, of shape (n_samples, n_classes)."""
        return self._answer(X, Model.predict_proba)

    def predict_log_proba(self, X: Matrix) -> Any:
        """The logarithm of `predict_proba`."""
        return self._answer(X, Model.predict_log_proba)


class LeastSquaresClassifier(SmoothClassifier):
    """Minimises ``½‖w‖² + C Σ (y − f(x))²`` for labels ``y = ±1``. Many classes go one against all.

    It is ridge regression on the labels, with ``alpha = 1 / (2C)``.
    Its parameters and attributes are those of `LogisticClassifier`, but for ``penalty`` and ``warm_start``.

    Examples
    --------
    >>> X, y = [[0, 0], [1, 1], [0, 1], [1, 0]], ["same", "same", "differ", "differ"]
    >>> LeastSquaresClassifier(kernel="rbf").fit(X, y).predict([[0.9, 0.1]]).tolist()
    ['differ']
    """

    __module__ = "widemargin"

    _loss = "least_squares"


class LeastSquaresRegressor(Regressor, SmoothLearner):
    """Minimises ``½‖w‖² + C Σ (y − f(x))²``: ridge regression, or with a kernel, kernel ridge regression.

    It matches scikit-learn's ``Ridge`` with ``alpha = 1 / (2C)``, and with ``fit_intercept=False`` its
    ``KernelRidge``. It needs no memory for the whole kernel matrix. Its parameters and attributes are those
    of `LogisticClassifier` for two classes, but for ``penalty``, ``class_weight``, ``warm_start`` and
    ``classes_``.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0.0, 1.0, 4.0, 9.0]
    >>> LeastSquaresRegressor(C=1e4, kernel="poly", degree=2).fit(X, y).predict([[4.0]]).round(1)
    array([16.])
    """

    __module__ = "widemargin"

    _loss = "squared_epsilon_insensitive"
