"""What the kernel solver knows of each QP of a batch, and what it reports of that."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from widemargin._arrays import Floats, Indices
from widemargin.engines.qps import QPBatch
from widemargin.problems.budget import Budget, Outcome


@dataclass(frozen=True, eq=False)
class DualPoint:
    """Where the loop ended. ``beta`` has an entry for each variable, and the other arrays one for each QP."""

    beta: Floats
    gradient: Callable[[], Floats]
    has_gradient: Callable[[], bool]  # ask first: there may be no time to bring the gradient up to date
    multipliers: Floats  # a column for each sum
    objective: Floats
    norm: Floats  # βᵀKβ
    gap: Floats
    error: Floats  # about the largest rounding error in the gradient
    outcome: NDArray[np.int8]
    steps: Indices
    history: Floats  # seconds, the largest violation, the sum of the dual objectives


class Status:
    """Arrays with an entry for each QP. They outlive the dual state, which a change of precision replaces."""

    def __init__(self, qps: QPBatch, budget: Budget) -> None:
        self._budget, count = budget, len(qps.segments)
        self.everyone = np.arange(count)
        self.outcome = np.zeros(count, dtype=np.int8)
        self.steps, self.support = np.zeros((2, count), dtype=np.int64)
        self.last_steps = np.zeros(count, dtype=np.int64)  # those of the last round
        self.violation = np.full(count, np.inf)
        self.objective, self.norm, self.gap = np.zeros((3, count))
        self.multipliers = np.zeros((count, 2))
        #: The violation to reach. It falls below ``tol`` where the gap needs that.
        self.target = np.full(count, budget.tol)
        #: The count of steps at which the QP must stop and be judged.
        self.most_steps = np.full(count, budget.steps)
        #: Whether no update has been added to the gradient since it was computed.
        self.fresh = np.ones(count, dtype=bool)
        #: Whether rounding may have decided the outcome.
        self.doubtful = np.zeros(count, dtype=bool)
        #: A row for each round, as in `DualPoint.history`.
        self.history: list[tuple[float, float, float]] = []

    def running(self) -> Indices:
        return np.flatnonzero(self.outcome == Outcome.RUNNING)

    def record(self, violation: Floats) -> None:
        """Note a round, and tell `Budget.report`. ``violation`` is each QP's, in the units of ``tol``."""
        budget = self._budget
        worst = float(violation.max(where=np.isfinite(violation), initial=0))
        self.history.append((budget.elapsed(), worst, -float(self.objective.sum())))
        if budget.report:
            # Violations fall about geometrically, from 2 or so.
            done = np.nan_to_num(np.log(2 / violation) / np.log(2 / min(budget.tol, 1))).clip(0, 1)
            budget.report(float(np.where(self.outcome == Outcome.RUNNING, done, 1).mean()), worst)
