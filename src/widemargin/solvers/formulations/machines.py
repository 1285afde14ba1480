"""What comes back from solving: kernel machines ``f(x) = Σ β_i k(x_i, x) + b``, with their certificates."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widemargin._arrays import Floats, Indices
from widemargin.engines.qps import Segments
from widemargin.problems.budget import GAP_FACTOR, Outcome
from widemargin.solvers.dual.status import DualPoint


def _known_bounds(outcome: NDArray[np.int8], primal: Floats, dual: Floats) -> tuple[Floats, Floats]:
    """These bounds on the optimum, but infinite ones for the problems that were not measured."""
    unknown = outcome == Outcome.UNMEASURED
    return np.where(unknown, np.inf, primal), np.where(unknown, -np.inf, dual)


@dataclass(frozen=True, eq=False)
class Machines:
    """The nonzero coefficients are listed as (function, point, value), by function.

    ``intercepts`` has an entry for each function, and the arrays after it one for each problem. The two
    are the same, but for the Crammer–Singer problem, which has a function for each class.
    """

    functions: Indices
    points: Indices
    coefficients: Floats
    intercepts: Floats
    norm: Floats  # ‖w‖²
    primal: Floats
    dual: Floats
    outcome: NDArray[np.int8]
    steps: Indices
    history: Floats

    @staticmethod
    def of(
        segments: Segments, solution: DualPoint, intercepts: Floats, scale: Floats | None = None
    ) -> "Machines":
        """The machines of a batch, each times its ``scale``. The certificate is that of the QPs."""
        variables = (solution.beta != 0).nonzero()[0]
        starts = variables.searchsorted(segments.offsets)
        functions = np.arange(len(segments)).repeat(starts[1:] - starts[:-1])
        coefficients, norm = solution.beta[variables], solution.norm
        if scale is not None:
            coefficients, intercepts, norm = (
                coefficients * scale[functions],
                intercepts * scale,
                norm * scale * scale,
            )
        primal, dual = _known_bounds(
            solution.outcome, solution.gap - solution.objective, 0.0 - solution.objective
        )
        points, ending = segments.points[variables], (solution.outcome, solution.steps, solution.history)
        return Machines(functions, points, coefficients, intercepts, norm, primal, dual, *ending)

    @staticmethod
    def unsolved(intercepts: Floats) -> "Machines":
        """Constant functions, for problems that there was no time to start."""
        count, none = len(intercepts), np.empty(0, dtype=np.int64)
        zero, endless = np.broadcast_to(0.0, count), np.broadcast_to(np.inf, count)
        outcome, steps = np.full(count, Outcome.UNMEASURED, dtype=np.int8), np.zeros(count, dtype=np.int64)
        certificate = endless, np.broadcast_to(-np.inf, count), outcome
        return Machines(none, none, np.empty(0), intercepts, zero, *certificate, steps, np.empty((0, 3)))

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(np.concatenate([self.coefficients, self.intercepts, self.norm])).all())

    def with_bounds(self, primal: Floats, dual: Floats) -> "Machines":
        primal, dual = _known_bounds(self.outcome, primal, dual)
        return replace(self, primal=primal, dual=dual)

    def held_to(self, tol: float) -> "Machines":
        """A hard margin is scaled up to clear rounding. If that opened its gap too far, it has stalled."""
        wide = (self.outcome == Outcome.CONVERGED) & (self.dual < (1 - GAP_FACTOR * tol) * self.primal)
        return replace(self, outcome=np.where(wide, np.int8(Outcome.STALLED), self.outcome))

    def out_of_time(self) -> "Machines":
        """The same, where time ran out on work that belongs with them, such as their folds."""
        converged = self.outcome == Outcome.CONVERGED
        return replace(self, outcome=np.where(converged, np.int8(Outcome.OUT_OF_TIME), self.outcome))

    @staticmethod
    def join(batches: Sequence["Machines"]) -> "Machines":
        if len(batches) == 1:
            return batches[0]
        renumbered, first, dual = [], 0, np.zeros(3)
        for batch in batches:
            renumbered.append(replace(batch, functions=batch.functions + first, history=batch.history + dual))
            first += len(batch.intercepts)
            dual[2] += batch.history[-1:, 2].sum()
        parts: dict[str, Any] = {
            field.name: np.concatenate([getattr(batch, field.name) for batch in renumbered])
            for field in fields(Machines)
        }
        return Machines(**parts)
