"""The linear support vector classifier."""

from dataclasses import field
from typing import Annotated, Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from widemargin._arrays import Floats, Matrix, dense
from widemargin._parameters import Cost, one_of
from widemargin.estimators.classifier import MarginClassifier
from widemargin.estimators.linear.machine import LinearMachine
from widemargin.estimators.multilabel import checked_indicators, is_multilabel, label_weights
from widemargin.estimators.notices import Notice
from widemargin.fitting.fitter import Fitter
from widemargin.problems.problem import Problem, Scheme
from widemargin.problems.solution import Solution


class LinearSVC(MarginClassifier, LinearMachine):
    """A linear support vector classifier: a replacement for scikit-learn's, with a certificate.

    It minimises ``½‖w‖² + C Σ loss(y (w·x + b))``, or ``‖w‖₁`` plus the same. ``y`` has a class for each row,
    or is an indicator matrix with a column for each label, and `predict` then gives one too.

    Parameters
    ----------
    penalty : {"l2", "l1"}, default="l2"
        ``"l1"`` sets weights to exactly zero. It needs the squared hinge.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
    dual : "auto" or bool, default="auto"
        Whether to begin with coordinate descent on the dual. Newton's method on the primal finishes what that
        leaves. ``"auto"`` chooses from the data's shape and the loss.
    tol : float, default=1e-4
        A problem has converged when its duality gap is at most ``tol`` times its objective.
    C : float, default=1.0
        The cost of a violation. ``math.inf`` is the hard margin.
    multi_class : {"ovr", "crammer_singer"}, default="ovr"
        One class against all the others, or one joint problem, which ignores ``penalty`` and ``loss``.
    fit_intercept : bool, default=True
    intercept_scaling : float, default=1
        A penalised intercept is the weight of a constant feature with this value.
    class_weight : dict or "balanced", default=None
        Multiplies ``C`` for each class. With more than two classes and ``"ovr"`` it applies in the class's
        own problem only, as in scikit-learn. With many labels a row it weighs each label's 0 and 1.
    verbose : int, default=0
        Print a line for each problem on standard error.
    random_state : int or RandomState, default=None
        The order of coordinate descent. None is a fixed order.
    max_iter : int, default=1000
        The most passes of coordinate descent and Newton steps, together, for each problem.
    penalize_intercept : bool, default=True
        False leaves the intercept out of the penalty, as `SVC` does.
    probability : bool, default=False
        Fit probabilities to the scores of five held-out folds, for `predict_proba`. `predict` follows them.
    warm_start : bool, default=False
        Start Newton's method from the last model, whatever rows were since added, removed or relabelled. The
        result is a cold fit's to ``tol``, with its own certificate. It saves time under the L1 penalty, and
        under a squared loss with many rows for each feature. Other fits, and small ones, start afresh.
    n_jobs : int, optional
        Threads to fit and predict with. None and -1 are all cores. It does not change the model.
    max_time : float, optional
        Seconds after which ``fit`` keeps the best model so far, with its true gap, and warns.

    Attributes
    ----------
    coef_ : ndarray of shape (1, n_features) for two classes, else (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,), or 0.0 without an intercept
    classes_ : ndarray of shape (n_classes,)
        With many labels a row, these are the columns' numbers, and ``coef_`` has a row for each.
    multilabel_ : True
        Only after a fit to an indicator matrix.
    probA_, probB_, class_count_, temperature_, class_bias_
        With ``probability=True``, as in `SVC`. With many labels a row, each label has a sigmoid of its own.
    certificate_ : Certificate
        Bounds on the optimum of each problem.
    margin_ : ndarray
        ``1 / ‖w‖`` for each problem. It is infinite for a class without weight.
    n_iter_ : int
        The most iterations that a problem took.

    Raises
    ------
    NotSeparableError
        From ``fit``, if ``C`` is infinite and no plane separates the classes.

    Notes
    -----
    C-ordered float32 or float64 arrays and CSR matrices are read in place. The model and its certificate are
    float64. ``distance(X)`` and ``slack(X, y)`` are as in `SVC`. ``probability=True`` takes five more fits,
    and leaves ``coef_`` unchanged.

    **Differences from scikit-learn.** These hold for `LinearSVR` too.

    - ``tol`` bounds the duality gap as `Certificate` describes, where scikit-learn's bounds a gradient. The
      solvers also drive the gradient to about ``tol``, unless that takes over 80 passes.
    - ``max_iter`` and ``n_iter_`` count sweeps and Newton steps together. Sweeps over a shrunken set of rows
      add up to whole passes.
    - ``random_state=None`` is a fixed order, and not a new one for each fit, so fits repeat exactly.
    - A ``ConvergenceWarning`` does not say "Liblinear failed to converge". It gives the gap, the likely cause
      and a cure. ``verbose`` prints a line for each problem on standard error, in place of LIBLINEAR's log on
      standard output.
    - A negative sample weight leaves its row out, as zero does. A negative ``epsilon`` is refused.
    - A class without weight is never predicted. It gets zero weights and an intercept of ``−1e30``, and keeps
      its entry in ``certificate_``.
    - Sparse input may have 64-bit indices. ``coef_`` is sparse if it has over 2²⁶ entries and the data has
      over four columns for each stored value.

    **The solvers.** The method follows from the problem, but ``dual=True`` always begins with coordinate
    descent, and ``dual=False`` never does.

    - Ten or more classes or labels, with the L2 penalty and short or very sparse rows, begin with dual
      coordinate descent on 16 problems at once, in float32. One pass over the rows then serves them all, and
      the methods below finish what is left. Fewer classes of text go four at once.
    - The logistic loss, and a squared loss with many rows for each feature, get Newton's method on ``w``. Its
      equations are solved by conjugate gradients, or by a Cholesky factor where that is quicker.
    - Other L2 problems get dual coordinate descent with shrinking and momentum, for about as long as Newton's
      method would take. That then finishes, on an augmented Lagrangian if the loss has kinks.
    - The L1 penalty gets proximal Newton steps, on a working set of features if there are many. A step on
      which coordinate descent is slow is solved directly.

    **Threads and time.** These hold for all the linear and online learners. Cores share the classes, and
    Newton's passes over the rows. Coordinate descent on one problem, or on one group of 16, uses one core.

    So that ``max_time`` leaves no class without a model, problems that are solved one by one each get four
    iterations first. One that was never started is a constant. With 20 classes or more, a stopped model is
    compared with linear discriminant analysis and, on large data, with a fit of a sample. The most accurate
    is kept, and if that is one of the two stand-ins, its gap is infinite. `Perceptron` and `SGDSVC` always
    finish a pass, so they take a random sample of the rows where the time is too short for all.

    ``max_time`` does not cut short the checks of the input, one factorisation, the passes that measure the
    gap, or a pass over a kernel. ``partial_fit`` ignores it. Ctrl-C ends any fit.

    **Limits.** These also hold for all the linear and online learners.

    - Parts of the data are copied in five cases: rows of zero weight are dropped, the L1 penalty takes its
      working set, ``probability=True`` takes a fold, `LatentSVC` stacks a list of bags, and a column whose
      offset is hundreds of times its spread is centred or reflected.
    - Values beyond about 1e140 are refused, since their squares overflow.
    - Where ``C‖x‖²`` passes about 1e18, float64 may be unable to prove optimality. The fit then returns its
      best model and warns.
    - Above 2,200 weights, with as many points on the margin, Newton's equations are solved only by conjugate
      gradients, which are slow on unscaled features.

    Examples
    --------
    >>> import math
    >>> model = LinearSVC(C=math.inf, penalize_intercept=False).fit([[0.0], [1.0], [5.0]], ["a", "a", "b"])
    >>> model.margin_.round(3), model.predict([[2.9], [3.1]]).tolist()
    (array([2.]), ['a', 'b'])
    """

    __module__ = "widemargin"
    penalty: Annotated[str, one_of({"l1", "l2"})] = field(default="l2", kw_only=False)
    loss: Annotated[str, one_of({"hinge", "squared_hinge"})] = field(default="squared_hinge", kw_only=False)
    C: Cost = 1.0
    multi_class: Annotated[str, one_of({"ovr", "crammer_singer"})] = "ovr"

    @property
    def _scheme(self) -> Scheme:
        return "joint" if self.multi_class == "crammer_singer" else "ovr"

    @property
    def _loss(self) -> str:
        return "hinge" if self._scheme == "joint" else str(self.loss)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {
            "l1": self.penalty == "l1" and self._scheme == "ovr",
            "own_problem_only": True,
        }

    def _problem(self, y: Any, weights: Floats) -> Problem:
        if not is_multilabel(y):
            return super()._problem(y, weights)
        if self._scheme == "joint":
            raise ValueError(
                'multi_class="crammer_singer" picks one class a row, but y has many labels. Use "ovr".'
            )
        y = checked_indicators(y, len(weights))
        labels: Any = {
            "classes": np.arange(y.shape[1]),
            "class_weights": label_weights(self.class_weight, y, weights),
        }
        return Problem(self._loss, y, weights, **labels, **self._settings())

    def _keep_solution(self, fitter: Fitter, problem: Problem, solution: Solution) -> Notice | None:
        self.margin_ = solution.margins()
        return super()._keep_solution(fitter, problem, solution)

    def sparsify(self) -> Self:
        """Stores ``coef_`` as a sparse matrix, which is smaller if most of it is zero."""
        check_is_fitted(self)
        self.coef_: Matrix = sparse.csr_array(self.coef_)
        return self

    def densify(self) -> Self:
        """Stores ``coef_`` as an array."""
        check_is_fitted(self)
        self.coef_ = dense(self.coef_)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self.multi_class == "ovr"
        return tags
