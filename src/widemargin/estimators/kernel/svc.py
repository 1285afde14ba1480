"""Support vector classification."""

from typing import Annotated, Any, cast

from widemargin._arrays import Floats, Indices, Matrix
from widemargin._parameters import Cost, Flag, Share, one_of
from widemargin.estimators.kernel.classifier import KernelClassifier
from widemargin.problems.problem import Problem, Scheme


class SVC(KernelClassifier):
    """Support vector classification: a replacement for `sklearn.svm.SVC`, with a certificate of optimality.

    Parameters
    ----------
    C : float, default=1.0
        The cost of a unit of slack. ``math.inf`` asks for a hard margin, and raises `NotSeparableError` if
        there is none.
    kernel : {"rbf", "linear", "poly", "sigmoid", "precomputed"}, Kernel or function, default="rbf"
        A function takes two blocks of points and returns their matrix of kernel values.
    degree : int, default=3
    gamma : {"scale", "auto"} or float, default="scale"
        ``"scale"`` is ``1 / (n_features * X.var())``, with rows counted by weight; ``"auto"`` is
        ``1 / n_features``.
    coef0 : float, default=0.0
        Like ``degree`` and ``gamma``, it applies only to kernels given by name.
    shrinking : bool, default=True
        Set aside points far from the margin for some rounds at a time. All are checked before the end.
    probability : bool, default=False
        Fit probabilities to the scores of five held-out folds, for `predict_proba`.
    tol : float, default=1e-3
        A fit ends when no point violates optimality by more, and ``gap <= 5 * tol * primal``.
    cache_size : "auto" or float, default="auto"
        Megabytes for kernel values, over all threads. ``"auto"`` is a quarter of those free, up to 4,096.
    class_weight : dict or "balanced", optional
        Multiplies ``C`` for each class.
    verbose : bool, default=False
        Show a progress bar on standard error.
    max_iter : int, default=-1
        The most inner steps for each problem, or -1 for no limit.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        With one against one, whether `decision_function` has a column for each class or for each pair.
    break_ties : bool, default=False
        Break tied votes by the summed scores, not by the order of the classes.
    random_state : int or RandomState, optional
        Draws the folds for ``probability=True``. Nothing else is random.
    loss : {"hinge", "squared_hinge"}, default="hinge"
    fit_intercept : bool, default=True
    multi_class : {"ovo", "ovr", "crammer_singer"}, default="ovo"
        One against one, one against all, or Crammer and Singer's single problem.
    n_jobs : int, optional
        Threads: by default all usable cores, or ``OMP_NUM_THREADS``. It does not change the model.
    max_time : float, optional
        Seconds after which the fit returns the model that it has, with a warning.
    warm_start : bool, default=False
        Start from the last fit. The rows must be the same, or have more appended.
    device : {"cpu", "cuda"}, default="cpu"
    distributed : bool, default=False
        Run on the current Dask client.
    calibration : {"weighted", "base_rate"}, default="weighted"
        With ``probability=True``. ``"weighted"``: ``class_weight`` counts in the probabilities, and `predict`
        is the most probable class. ``"base_rate"``, as in scikit-learn: the probabilities keep the data's own
        class frequencies whatever ``class_weight`` is, and `predict` is as without them.

    Attributes
    ----------
    certificate_ : Certificate
        ``primal``, ``dual``, ``gap`` and ``converged``, with an entry for each problem.
    margin_ : ndarray
        ``1 / ‖w‖`` for each problem, or NaN if ``max_time`` left no time to measure it.
    kernel_ : Kernel, function or "precomputed"
        The kernel, with its value of gamma.
    class_count_ : ndarray
        With ``probability=True``: how many rows of each class have weight.
    temperature_, class_bias_
        With ``probability=True`` and over two classes: what the log odds are divided by and, if they are a
        softmax of the classes' scores, what is added to each.
    history_ : ndarray of shape (n_rounds, 3)
        For each round: seconds, the largest violation, and the summed dual objectives.
    classes_, class_weight_, support_, support_vectors_, n_support_, dual_coef_, coef_, intercept_
        As in scikit-learn. With ``"ovr"`` or ``"crammer_singer"`` and more than two classes, the last three
        have a row for each class.
    probA_, probB_, n_iter_, fit_status_, shape_fit_, n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> import math
    >>> model = SVC(kernel="linear", C=math.inf).fit([[0, 0], [0, 4]], ["low", "high"])
    >>> model.predict([[5, 1]]).tolist(), model.margin_.round(6).tolist()
    (['low'], [2.0])
    """

    __module__ = "widemargin"
    C: Cost = 1.0
    loss: Annotated[str, one_of({"hinge", "squared_hinge"})] = "hinge"
    fit_intercept: Flag = True
    multi_class: Annotated[str, one_of({"ovo", "ovr", "crammer_singer"})] = "ovo"

    @property
    def _loss(self) -> str:
        return str(self.loss)

    @property
    def _scheme(self) -> Scheme:
        return "joint" if self.multi_class == "crammer_singer" else cast(Scheme, self.multi_class)

    def _check_classes(self, problem: Problem) -> None:
        super()._check_classes(problem)
        if self.multi_class != "ovo" and self.decision_function_shape == "ovo" and len(problem.classes) > 2:
            raise ValueError(
                f'decision_function_shape="ovo" needs multi_class="ovo": '
                f'multi_class="{self.multi_class}" has no pairs.'
            )

    def _follows_paths(self, X: Matrix, n_folds: int) -> bool:
        return not self._calibrates and self._scheme != "joint"


class NuSVC(KernelClassifier):
    """Support vector classification by ``nu`` in place of ``C``: a replacement for `sklearn.svm.NuSVC`.

    The other parameters and the attributes are those of `SVC`. As in scikit-learn, ``class_weight`` has no
    effect. The certificate is that of the ν problem, before its model is scaled to a margin of 1.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of each pair's points lie inside the margin, and at least this share support it.

    Examples
    --------
    >>> NuSVC(nu=0.5).fit([[0], [1], [4], [5]], [0, 0, 1, 1]).predict([[3.5]]).tolist()
    [1]
    """

    __module__ = "widemargin"
    nu: Share = 0.5
    _loss = "nu_hinge"

    def _class_weights(self, classes: Any, codes: Indices, weights: Floats) -> None:
        return None

    def _check_classes(self, problem: Problem) -> None:
        super()._check_classes(problem)
        reduction = problem.reduction
        if self.nu > (most := reduction.largest_nu()) * (1 + 1e-12):
            totals = reduction.totals[reduction.present]
            small, large = problem.classes[reduction.present[[totals.argmin(), totals.argmax()]]].tolist()
            raise ValueError(
                f"specified nu is infeasible: nu={self.nu:g}, but the feasible range is "
                f"0 < nu <= {most:.6g}, since class {small!r} has weight {totals.min():g} and class "
                f"{large!r} has {totals.max():g}."
            )
