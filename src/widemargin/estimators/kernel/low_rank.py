"""Kernel SVMs for very many rows: ``w`` is confined to the span of a few of them."""

from typing import Any

from widemargin._arrays import Matrix
from widemargin._parameters import ClassWeight, Count, NotNegative, Positive, Seed
from widemargin.estimators.classifier import Classifier
from widemargin.estimators.kernel.classifier import KernelClassifier
from widemargin.estimators.kernel.machine import KernelMachine
from widemargin.estimators.learner import Regressor, seed_of
from widemargin.fitting.kernel import KernelFitter
from widemargin.fitting.low_rank import LowRankFitter
from widemargin.models.calibration import Calibration, Softmax
from widemargin.models.model import Model
from widemargin.problems.budget import Budget
from widemargin.problems.problem import Problem


class LowRankMachine(KernelMachine):
    n_components: Count = 1000
    C: Positive = 1.0
    random_state: Seed = None
    # The arguments of the exact machines that have one value here.
    shrinking, warm_start = True, False
    _MEASURE = "gap"

    def _budget(self, **method: Any) -> Budget:
        return super()._budget(seed=seed_of(self.random_state), **method)

    def _kernel_fitter(self, X: Matrix, problem: Problem, options: dict[str, Any]) -> KernelFitter:
        return LowRankFitter(X, self.kernel_, self.tol, int(self.n_components), **options)


class LowRankSVC(KernelClassifier, LowRankMachine):
    """`SVC`'s problem, with ``w`` confined to the span of ``n_components`` training points.

    Those points are the *basis*. A fit's time grows only in proportion to the rows, and a prediction's not at
    all. Many classes go one against all, on the same basis, so the time also grows with the classes.

    The basis is the model's ``support_vectors_``, so prediction, model files, pickles, ONNX and LIBSVM export
    work as for `SVC`. So do kernels, weights and sparse input. It does not offer ``C=inf``, ``warm_start``,
    the squared hinge, or one against one.

    Parameters
    ----------
    n_components : int, default=1000
        The size of the basis. More points come closer to `SVC`, and take longer. If they can hold its support
        vectors, or span the rows, the model is the exact one.
    C : float, default=1.0
        The cost of a violation. It must be finite.
    tol : float, default=1e-3
        A problem has converged when its duality gap is at most ``tol`` times its objective.
    max_iter : int, default=-1
        The most quasi-Newton steps for each problem, or −1 for no limit.
    max_time : float, default=None
        Seconds after which the fit returns the best model so far, which may have a smaller basis.
    random_state : int or RandomState, default=None
        Draws the samples that choose the basis, and the folds for probabilities. None is a fixed draw.
    kernel, degree, gamma, coef0, probability, calibration, class_weight, cache_size, verbose, n_jobs
        As in `SVC`.
    device, distributed
        As in `SVC`.

    Attributes
    ----------
    support_, support_vectors_, n_support_
        The basis, grouped by class. It has fewer than ``n_components`` points if those span all the rest.
    dual_coef_ : ndarray of shape (1, n_basis) for two classes, else (n_classes, n_basis)
        The basis points' coefficients. Unlike `SVC`'s, they are not bounded by ``C``, and do not sum to zero.
    certificate_ : Certificate
        Bounds on the optimum of each *confined* problem. On noisy data `SVC`'s optimum is lower. To see how
        much that matters, double ``n_components``.
    history_ : ndarray of shape (n_rounds, 3)
        For each round on all the rows: seconds, its problem's relative gap, and that one's dual objective.
    classes_, class_weight_, intercept_, margin_, n_iter_, kernel_, probA_, probB_
        As in `SVC`.

    Notes
    -----
    **The method.** A fit goes in stages of more rows and more basis points, and has three parts.

    1. It chooses the basis. A model of a sample gives the gradient of the loss in feature space. Three
       candidates are drawn for each place, mostly from that model's support vectors, and those that best span
       the gradient are chosen greedily. Rows of rare classes, and rows that lie far from the span, are
       candidates wherever they are, so a rare class or category gets its points. A problem with few support
       vectors is solved exactly, a chunk of rows at a time, and its support vectors go first.
    2. It smooths the hinge, less in each round, and at last by the augmented Lagrangian method. Each round's
       coefficients are feasible for the dual, which gives the certificate.
    3. It takes steps of L-BFGS, on top of a Hessian from a sample of the rows near the margin, which are
       drawn by their leverage. Rows far from the margin are set aside until the round ends.

    The basis ends early once it spans the other rows, as happens with the linear kernel or few features. If
    kernel values are so large that rounding ends it first, the fit has not converged, or is refused.

    **A time limit.** A stopped fit returns the best model of the last stage that it began. If that stage had
    only a sample of the rows, the gap is infinite. Even ``max_time=0`` gives a least squares model of a
    sample. From ten classes up, linear discriminant analysis of a sample stands in wherever it predicts
    better.

    **Probabilities.** Each fold is a fit with a basis of its own. Folds are run until 2,000 rows of each
    class have been held out, so large data needs only one. If time runs out, the first fold's model may be
    the one that is returned.

    **Memory.** A C-ordered float32 or float64 array is read in place, even if it is memory-mapped. Beside it,
    a fit takes about 100 bytes for each row, and up to about 48 bytes for each pair of basis points. Kernel
    values take at most ``cache_size``, and are computed again at each pass. If they are costly, or serve many
    classes, as many as fit are kept. Where costly ones do not all fit, a sample is solved more closely first,
    so that few passes remain, and the kept rows help to prove the gap.

    One case takes a copy of the rows, on the client: the linear kernel beside a column such as a timestamp,
    which leaves the kernel's values too few digits. The linear solvers then work on the columns, and the
    basis has up to one point more than there are columns.

    **On a cluster or a GPU.** With ``distributed=True`` each worker gets the basis, and its rows' labels and
    weights, and sends back sums. While the basis is chosen, it may also send a few numbers for each row. Rows
    travel only as candidates for the basis, or as features once fewer than the basis are on the margin. A
    worker holds a second copy of its rows.

    With ``device="cuda"`` the GPU computes the kernel values and their sums, and the host forms the Hessians.
    That has been tested only on a stand-in that runs the GPU's code on the CPU.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> X, y = make_moons(20_000, noise=0.1, random_state=0)
    >>> model = LowRankSVC(n_components=20).fit(X, y)
    >>> len(model.support_), model.score(X, y) > 0.99
    (20, True)
    """

    __module__ = "widemargin"
    _loss, _scheme, decision_function_shape, break_ties = "hinge", "ovr", "ovr", False

    def _require_room(self, k: int, n_points: int) -> None:
        """No array has an entry for each class and row."""
        super()._require_room(k, min(n_points, self.n_components))


class LowRankLogistic(Classifier, LowRankMachine):
    """`LogisticClassifier`'s problem, with ``w`` confined to the span of ``n_components`` training points.

    It ranks noisy classes better than `LowRankSVC` does, and its probabilities need no further fits. Many
    classes go one against all, and their probabilities are scaled to sum to 1. Its parameters and attributes
    are those of `LowRankSVC`, but for those of calibration.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).uniform(size=(20_000, 1))
    >>> y = np.random.default_rng(1).uniform(size=20_000) < X[:, 0]
    >>> LowRankLogistic(n_components=20).fit(X, y).predict_proba([[0.3]]).round(1)
    array([[0.7, 0.3]])
    """

    __module__ = "widemargin"
    class_weight: ClassWeight = None
    _loss = "logistic"

    def _calibration(self) -> Calibration:
        return Softmax(each_alone=True)

    def predict_proba(self, X: Matrix) -> Any:
        """Each class's probability, of shape (n_samples, n_classes)."""
        return self._answer(X, Model.predict_proba)

    def predict_log_proba(self, X: Matrix) -> Any:
        """The logarithm of `predict_proba`."""
        return self._answer(X, Model.predict_log_proba)


class LowRankSVR(Regressor, LowRankMachine):
    """`SVR`'s problem, with ``w`` confined to the span of ``n_components`` training points.

    The other parameters and the attributes are those of `LowRankSVC`. ``certificate_`` bounds the optimum of
    the confined problem.

    Parameters
    ----------
    epsilon : float, default=0.1
        Half the width of the tube within which errors cost nothing.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.linspace(-3, 3, 20_000)[:, None]
    >>> model = LowRankSVR(n_components=12, epsilon=0.01).fit(X, np.sin(X[:, 0]))
    >>> model.predict([[1.0]]).round(1).tolist()
    [0.8]
    """

    __module__ = "widemargin"
    epsilon: NotNegative = 0.1
    _loss = "epsilon_insensitive"
