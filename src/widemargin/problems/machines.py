"""What comes back from solving: kernel machines ``f(x) = Σ β_i k(x_i, x) + b``, with their certificates."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widemargin._arrays import Floats, Indices
from widemargin.engines.programs import Frame
from widemargin.solvers.working_set import Solution


@dataclass(frozen=True, eq=False)
class Machines:
    """The nonzero coefficients are listed as (function, point, value), by function.

    ``intercepts`` has an entry for each function, and the arrays after it one for each problem. The two
    are the same, but for the joint problem, which has a function for each class.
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
    def of(frame: Frame, solution: Solution, intercepts: Floats, scale: Floats | None = None) -> "Machines":
        """The machines of a batch, each times its ``scale``. The certificate is that of the programs."""
        variables = np.flatnonzero(solution.beta != 0)
        functions = np.arange(len(frame)).repeat(np.diff(np.searchsorted(variables, frame.offsets)))
        scale = np.ones(len(frame)) if scale is None else scale
        return Machines(
            functions,
            frame.points[variables],
            solution.beta[variables] * scale[functions],
            intercepts * scale,
            solution.norm * scale * scale,
            solution.gap - solution.objective,
            0.0 - solution.objective,
            solution.outcome,
            solution.steps,
            solution.history,
        )

    @staticmethod
    def join(batches: Sequence["Machines"]) -> "Machines":
        if len(batches) == 1:
            return batches[0]
        renumbered, first, dual = [], 0, np.zeros(3)
        for batch in batches:
            renumbered.append(replace(batch, functions=batch.functions + first, history=batch.history + dual))
            first += len(batch.intercepts)
            dual[2] += batch.history[-1, 2]
        parts: dict[str, Any] = {
            field.name: np.concatenate([getattr(batch, field.name) for batch in renumbered])
            for field in fields(Machines)
        }
        return Machines(**parts)
