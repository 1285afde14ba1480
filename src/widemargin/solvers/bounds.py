"""What the primal and online solvers keep of each problem as they go, and the `Solution` that it becomes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from widemargin._arrays import Floats
from widemargin.problems.budget import Budget, Outcome
from widemargin.problems.solution import Solution

# A smaller relative gap cannot be told from the rounding of the sums that make it.
LEAST_TOL = 1e-13
# Class weights make some points heavy in ordinary problems too. So their surplus tightens the stopping rule
# only once the objective is this many times the rest.
_MOST_OBJECTIVE_PER_REST = 4.0


@dataclass(eq=False)
class Bounds:
    """The best weights so far, the bounds ``dual ≤ optimum ≤ primal``, and the steps that they took.

    The last weight is the constant feature's. ``coefficients`` are the feasible ``β`` that give ``dual``.
    ``surplus`` is the `Loss.surplus` within ``primal``.
    """

    weights: Floats
    tol: float
    primal: float = math.inf
    dual: float = -math.inf
    steps: int = 0
    coefficients: Floats = field(default_factory=lambda: np.empty(0))
    surplus: float = 0.0

    def __post_init__(self) -> None:
        self.tol = max(self.tol, LEAST_TOL)

    @property
    def gap(self) -> float:
        return max(self.primal - self.dual, 0.0)

    @property
    def scale(self) -> float:
        """What the gap is relative to: the objective, unless a few heavy points make up nearly all of it."""
        return min(self.primal, _MOST_OBJECTIVE_PER_REST * (self.primal - self.surplus))

    @property
    def converged(self) -> bool:
        return self.within(self.tol)

    def within(self, share: float) -> bool:
        """Whether the gap is at most this share of `scale`, and rounding cannot hide a larger one."""
        scale = self.scale
        rounding = math.ulp(self.surplus) if scale < self.primal else 0.0
        return math.isfinite(self.primal) and max(self.primal - self.dual, rounding) <= share * scale

    def offer(self, weights: Floats, primal: float) -> bool:
        """Keeps the weights if their objective is the lowest so far, and says whether it was."""
        # Of two that tie to rounding, the later is nearer the minimiser.
        if kept := primal <= self.primal * (1 + 1e-14):
            self.weights, self.primal = weights.copy(), primal
        return kept


def solution_from(
    problems: Sequence[Bounds],
    weights: Floats,
    constant: float,
    budget: Budget,
    converged: Sequence[bool] | None = None,
    norm: Floats | None = None,
) -> Solution:
    """``weights`` has a row for each function, whose last entry is for a feature of value ``constant``.

    By default a problem has ``converged`` if its gap is narrow, and the weights are those of ``w`` itself.
    """
    stopped = Outcome.OUT_OF_TIME if budget.late() else Outcome.STALLED
    outcome = [
        Outcome.CONVERGED if done else Outcome.OUT_OF_STEPS if each.steps >= budget.steps else stopped
        for each, done in zip(problems, converged or [each.converged for each in problems], strict=True)
    ]
    if norm is None:
        norm = np.einsum("kj,kj->k", weights[:, :-1], weights[:, :-1])
    return Solution(
        weights[:, :-1],
        weights[:, -1] * constant,
        norm if len(norm) == len(problems) else norm.sum(keepdims=True),
        primal=np.array([each.primal for each in problems]),
        dual=np.array([min(each.dual, each.primal) for each in problems]),
        outcome=np.array(outcome, dtype=np.int8),
        steps=np.array([each.steps for each in problems]),
        coefficients=[each.coefficients for each in problems],
        resume=problems,
    )
