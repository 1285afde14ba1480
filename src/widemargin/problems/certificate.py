"""What a fit proves: that it is optimal, or that no separator exists."""

from dataclasses import dataclass
from typing import Any

from widemargin._arrays import Flags, Floats


@dataclass(frozen=True, eq=False)
class Certificate:
    """Bounds on the optimum, with one entry for each problem solved: ``dual ≤ optimum ≤ primal``.

    Attributes
    ----------
    primal : ndarray
        The objective of the returned model.
    dual : ndarray
        The objective of a feasible dual point, in the primal's sign and units. It is ``-inf`` where the
        kernel is not known to be positive semi-definite, since nothing then bounds the optimum.
    gap : ndarray
        ``primal - dual``: the most by which any model can be better.
    converged : ndarray of bool
        Whether the stopping rule was met.

    Notes
    -----
    A kernel SVM has converged when no row violates the conditions of optimality by more than ``tol``, and
    ``gap ≤ 5 × tol × |primal|``. The first half is LIBSVM's rule, which alone can leave the objective far
    above its optimum when ``C`` is large. In float64, a violation may exceed ``tol`` by the rounding error of
    a fresh gradient, up to ``5 × tol`` in all. The linear and low-rank learners have converged when
    ``gap ≤ tol × primal``.

    A fit that ends without converging warns, and its bounds still hold, since both allow for an estimate of
    rounding. A problem that ``max_time`` left no time to measure has ``primal = inf`` and ``dual = -inf``,
    and its ``margin_`` is NaN.

    A gap is judged against the objective, so a huge loss that no model can remove would let any model pass.
    Every learner that stops by its gap therefore leaves two kinds of loss out of its rule, while the
    certificate still bounds the whole objective.

    - A wild target, such as 999,999,999, pulls on a regression with the same force however far outside the
      tube it is. So targets that dwarf the rest are clipped while the problem is solved, which leaves the
      optimum as it is. If the model comes near a clipped target, that target is moved out and the fit goes
      on. If such a fit is stopped, its ``dual`` is 0. A squared loss has no such limit on a row's pull, so
      one wild target changes its optimum.
    - A row may have a huge weight, or very many copies. Once such points make up three quarters of the
      objective, each counts in the rule for at most ten times the median point's weight.
    """

    __module__ = "widemargin"
    primal: Floats
    dual: Floats
    gap: Floats
    converged: Flags


class NotSeparableError(ValueError):
    """A hard margin was asked of classes that no boundary separates.

    Attributes
    ----------
    classes : ndarray
        The classes that collide.
    weights : ndarray of shape (n_samples,)
        Weights under which the means of the two sides coincide in feature space. They are zero outside the
        problem that failed.
    margin_bound : float
        The weights prove that no boundary has a larger margin.

    Notes
    -----
    This is a ``ValueError``. The solver of a hard margin looks for the nearest points of the two classes'
    convex hulls in feature space. They always exist, and half their distance bounds every margin. The error
    is raised if they coincide, and ``weights`` then says which mean of each class's rows gives that point.
    The weights sum to 1 on each side. Without an intercept they sum to 1 in all, and the weighted mean of
    ``y φ(x)`` is zero.

    In float64 a distance is only ever small, and never zero. Let ``R`` be the longest ``‖φ(x)‖`` in the
    training data. It is 1 for the Gaussian kernel, and for the linear kernel with an intercept it is measured
    from the middle of the data. A fit is refused once the weights prove a margin under about ``1e-7 × R``, or
    twice that without an intercept, since the squares of smaller distances are lost in the rounding of kernel
    values. It is also refused if the solver stalls on rounding before any model separates the rows.
    ``margin_bound`` is always the bound that was proved, with rounding included.

    In exact arithmetic the Gaussian kernel separates any distinct points. In float64 it can be refused when
    ``gamma`` is small, or when rows of different classes nearly coincide.

    With the linear kernel, a badly conditioned fit goes on below that threshold, until the margin is lost in
    the rounding of the support vectors' own kernel values. It then separates the rows, but may warn that its
    gap is a few percent.
    """

    __module__ = "widemargin"

    def __init__(self, message: str, classes: Any, weights: Floats, margin_bound: float) -> None:
        super().__init__(message)
        self.classes = classes
        self.weights = weights
        self.margin_bound = margin_bound

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.args[0], self.classes, self.weights, self.margin_bound)
