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
    """

    __module__ = "widemargin"

    def __init__(self, message: str, classes: Any, weights: Floats, margin_bound: float) -> None:
        super().__init__(message)
        self.classes = classes
        self.weights = weights
        self.margin_bound = margin_bound

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.args[0], self.classes, self.weights, self.margin_bound)
