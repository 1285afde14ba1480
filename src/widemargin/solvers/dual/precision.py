"""What the kernel solver must do about rounding, with float32 kernel values and with float64 ones.

In float32 it leaves room for the error, and gives way to float64 when the error grows. In float64 there is
nothing to give way to, so it allows for the error in what it concludes, and marks doubtful results.

Values are float32 if the data is not tiny and an estimate of their error (`rounding`) says that ``tol``
allows it. The gradient is always float64. When the error grows too large, a long QP corrects its gradient and
stays in float32 (`refinement`), and a short one goes on in float64 from a fresh gradient. A result that
rounding may have decided is checked against a fresh gradient too.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from widemargin._arrays import Flags, Floats, Indices
from widemargin.engines.base import Measures, WorkingSets
from widemargin.solvers.dual.problem import DualProblem
from widemargin.solvers.dual.refinement import VIOLATION_IN_ERRORS
from widemargin.solvers.dual.rounding import Rounding
from widemargin.solvers.dual.status import Status

# Float32 serves while the gradient's largest error is under this share of the tolerance, so that a computed
# violation can still prove that the true one is small enough.
_MOST_ERROR_SHARE_OF_TOL = 0.6
# A QP that is one working set is solved to this share of the tolerance. The goal will fall as the error
# grows, and a second round would cost all the rows again.
FLOAT32_INNER_SHARE = 0.6
# Errors do not reach the gap while every variable stays at a bound. This many times tol could free some.
_MOST_ERROR_IN_TOLS_AT_BOUNDS = 1e3

#: From the measures of some QPs to the error of each one's gap, as a ratio to the error that is allowed.
GapExcess = Callable[[Measures], Floats]


class PrecisionLost(Exception):
    """The gradient's float32 errors have grown too large, and it must be computed afresh."""


class Precision(ABC):
    """``wanted`` is always the violation that the true gradient must reach."""

    def __init__(self, problem: DualProblem, status: Status) -> None:
        self._problem, self._status = problem, status
        self.rounding = Rounding(problem.engine, problem.qps)

    @abstractmethod
    def goal(self, which: Indices, wanted: Floats) -> Floats:
        """The violation that the computed gradient must reach."""

    @abstractmethod
    def inner_goal(self, which: Indices, wanted: Floats) -> Floats:
        """The violation that the inner solver must reach, in a QP that is one working set."""

    def check(self, beta: Floats, sets: WorkingSets, wanted: Floats, stalled: Flags) -> None:  # noqa: B027
        """Raise `PrecisionLost` if these QPs cannot finish in this precision."""

    def accurate(
        self, beta: Floats, sets: WorkingSets, multipliers: Floats, measures: Measures, excess: GapExcess
    ) -> Measures:
        """The measures, taken again where their gap is too rough. This too may raise `PrecisionLost`."""
        return measures

    def excused(self, which: Indices) -> Floats | float:
        """How much violation may be rounding that no step can remove."""
        return 0.0

    def certifies(self, which: Indices, beta: Floats, measures: Measures, allowed: Floats) -> Flags:
        """Whether each true gap is at most ``allowed``."""
        return measures.gap <= allowed

    def doubts(self, which: Indices, tolerance: Floats, measures: Measures, excess: GapExcess) -> Flags:
        """Whether rounding may have decided each outcome."""
        return np.zeros(len(which), dtype=bool)

    def refine(self) -> None:  # noqa: B027
        """Prepare the engine for a fresh gradient. The dual state must have been dropped."""


class Float32(Precision):
    def goal(self, which: Indices, wanted: Floats) -> Floats:
        return np.asarray(wanted * (1 - np.minimum(self.rounding.error(which) / wanted, 0.5)))

    def inner_goal(self, which: Indices, wanted: Floats) -> Floats:
        return np.minimum(0.9 * self.goal(which, wanted), FLOAT32_INNER_SHARE * wanted)

    def check(self, beta: Floats, sets: WorkingSets, wanted: Floats, stalled: Flags) -> None:
        def excess() -> Floats:
            return self.rounding.error(sets.which) / wanted / _MOST_ERROR_SHARE_OF_TOL

        if stalled.any():
            raise PrecisionLost
        if not self._within(beta, sets, excess):
            # Far from the optimum the error does no harm yet, and float32 gets nearer sooner.
            status, which = self._status, sets.which
            far = status.violation[which] > VIOLATION_IN_ERRORS * self.rounding.error(which)
            far &= status.target[which] == self._problem.budget.tol  # a lower one is set near the optimum
            # A hard margin is refused once its objective vanishes, which float32 must never be left to judge.
            if not (far | (excess() <= 1)).all() or self._problem.qps.homogeneous:
                raise PrecisionLost

    def accurate(
        self, beta: Floats, sets: WorkingSets, multipliers: Floats, measures: Measures, excess: GapExcess
    ) -> Measures:
        if self._within(beta, sets, lambda: excess(measures)):
            return measures
        # The coefficients are good enough. Only the gap needs float64, and that takes few kernel values.
        rough = ~(excess(measures) <= 1)
        exact = self._problem.exact_measures(beta, sets.of(rough), multipliers[rough])
        if exact is None:
            raise PrecisionLost
        table = np.array(measures)
        table[:, rough] = exact
        return Measures(*table)

    def refine(self) -> None:
        if not self.rounding.is_left_over():
            self._problem.engine.refine()

    def _within(self, beta: Floats, sets: WorkingSets, excess: Callable[[], Floats]) -> bool:
        """Whether each error, as a ratio to its allowance, is at most 1, if need be after a probe."""
        ratios = excess()
        worst = int(ratios.argmax())
        if 0 <= ratios[worst] <= 1:
            return True
        if self.rounding.is_left_over():
            return False
        return self.rounding.probe(beta, sets, worst, self._problem.functions) and bool(excess().max() <= 1)


class Float64(Precision):
    def goal(self, which: Indices, wanted: Floats) -> Floats:
        return wanted

    def inner_goal(self, which: Indices, wanted: Floats) -> Floats:
        return 0.9 * wanted

    def excused(self, which: Indices) -> Floats:
        return np.asarray(self._status.fresh[which] * self.rounding.error(which))

    def certifies(self, which: Indices, beta: Floats, measures: Measures, allowed: Floats) -> Flags:
        # No probe corrects the estimate of the error here, so a gap must pass with that error added.
        doubt = self.rounding.gap_error(which, measures, self._status.violation[which])
        # The error must also be too small to free variables at their bounds, or to matter if it did.
        error = self.rounding.typical_error(which)
        if not (sure := error <= _MOST_ERROR_IN_TOLS_AT_BOUNDS * self._problem.budget.tol).all():
            sure |= error * self._problem.qps.segments.total(np.abs(beta))[which] <= allowed
        return np.asarray(sure & (measures.gap + 2 * doubt <= allowed))

    def doubts(self, which: Indices, tolerance: Floats, measures: Measures, excess: GapExcess) -> Flags:
        noisy = (16 * self.rounding.error(which) > tolerance) | (excess(measures) > 0.25)
        return np.asarray(noisy & ~self._status.fresh[which])
