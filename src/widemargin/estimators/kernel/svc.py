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
        Start from the last fit, where that is quicker. Rows may have been added, removed, relabelled or
        reordered. The result is that of a cold fit, to ``tol``.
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

    Notes
    -----
    **The problem.** The model is ``f(x) = w·φ(x) + b = Σ β_i k(x_i, x) + b``, where ``k(u, v) = φ(u)·φ(v)``
    is the kernel. ``dual_coef_`` holds the nonzero ``β_i``, and ``intercept_`` holds ``b``. With labels
    ``y = ±1``, the fit minimises ``½‖w‖² + Σ C_i max(0, 1 − y_i f(x_i))``, and the squared hinge squares each
    term of the sum. ``C_i`` is ``C`` times the row's class weight and its sample weight. The intercept is not
    penalised, and ``fit_intercept=False`` fixes it at zero. A textbook that minimises ``‖w‖² + C′ Σ ξ_i`` has
    ``C = C′/2``.

    A hard margin minimises ``½‖w‖²`` alone, and every training row then has ``y f(x) ≥ 1``. If ``max_iter``
    or ``max_time`` stops it before it separates the rows, its ``primal`` is infinite, and its warning says
    that it is not a hard margin.

    **Many classes.** Every scheme takes either loss, either intercept, and a hard margin.

    - ``"ovo"`` solves a problem for each pair of classes, in the order (0, 1), (0, 2), … (1, 2), …, and the
      pairs vote. ``dual_coef_`` has LIBSVM's layout, with one row fewer than there are classes.
    - ``"ovr"`` solves a problem for each class against the rest, and predicts the class with the largest
      score.
    - ``"crammer_singer"`` also predicts by the largest score, but finds all the functions in one problem,
      with a free intercept for each class and one slack for each row. It minimises
      ``½ Σ_c ‖w_c‖² + Σ C_i ξ_i`` subject to ``ξ_i ≥ 0`` and ``f_{y_i}(x_i) ≥ f_c(x_i) + 1 − ξ_i`` for every
      other class ``c``.

    With two classes there is one function, which is positive for ``classes_[1]``. Under Crammer and Singer's
    scheme it is ``f_1 − f_0``, and is found by solving the pair's problem at ``2C``.

    **Probabilities.** They are fitted to scores that were held out in five folds. Sample weights count as
    repeats, and ``decision_function`` still gives ``f``. If rows come in groups that are alike, such as one
    patient's, pass each row's group as ``fit(X, y, folds=...)``, so that a group is held out whole.

    - Two classes get Platt's sigmoid ``1 / (1 + exp(A f + B))``, whose parameters are ``probA_`` and
      ``probB_``.
    - With one against one, each pair gets a sigmoid ``r_ij``, and the probability of the class ``i`` is
      proportional to ``1 / (1 + Σ_j (r_ji / r_ij)^(1/T))``, where ``T`` is ``temperature_``.
    - With a score for each class, the probabilities are ``softmax(f / T + class_bias_)``. With at most 32
      classes, the formula for pairs is used instead if its held-out loss is lower.

    The temperature is needed because a pair's sigmoid is cautious when it has few rows, so a class with many
    rivals would lose a little probability to each. Two rows of each class are enough to fit it. LIBSVM's
    programs and files, and stored models that have no ``temperature_``, couple the pairs as LIBSVM does, by
    the second method of Wu, Lin and Weng.

    The cost of probabilities grows with the number of classes, and not with the number of pairs. With more
    than 48 classes, the sum above is over a row's 16 leading classes. With more than 64, each class is
    cross-validated only against the 32 that were hardest to separate from it, and the other pairs share their
    median slope.

    A class may have any size, down to one row. Holding a row out of a small class moves the boundary against
    that row, so its held-out score misleads. The sigmoid therefore has a prior whose mode is the SVM's own
    boundary. The prior keeps the slope's sign, and fades with the cube of the class sizes: at 30 rows it
    weighs about as much as one row.

    **Other topics.** `Certificate` explains the stopping rule, `widemargin.kernels` lists the kernels, and
    `widemargin` itself describes memory, time limits, precision, GPUs and clusters.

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

    Notes
    -----
    The fit minimises ``½‖w‖² − νSρ + Σ s_i max(0, ρ − y_i f(x_i))`` over the model and ``ρ``, where ``s_i``
    are the sample weights and ``S`` is their sum. The model is then divided by ``ρ``, which puts its margin
    at ``y f = 1``.

    ``nu`` may be at most twice the smaller class's share of any pair of classes, and a larger value is
    refused with the feasible range. Where the classes overlap, a small ``nu`` leaves ``w = 0`` and no margin,
    and the fit warns.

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
