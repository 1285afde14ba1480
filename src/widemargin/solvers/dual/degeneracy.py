"""Recognises an optimum at or near ``w = 0``.

A ν problem without a margin has one, and so has a regression on targets that hardly vary. The objective is
then about zero, so no gap is small beside it, and lowering the violation further only chases rounding.

Features or targets in small units look the same at first, but they have an ordinary optimum. So a QP
whose objective is negligible still gets a bounded number of steps in which to show that it is not zero.
"""

import numpy as np

from widemargin._arrays import Flags, Floats, Indices
from widemargin.engines.qps import QPBatch
from widemargin.engines.strategy import CRAWLING_STEPS_PER_VARIABLE
from widemargin.problems.budget import Budget
from widemargin.solvers.dual.rounding import Rounding
from widemargin.solvers.dual.status import Status

# A suspect QP gets the largest of three allowances of steps. One is what a well-conditioned QP would need.
# The second is this multiple of the steps that it took to meet LIBSVM's rule.
_SUSPECT_STEP_FACTOR = 3
# The third is this many updates of a variable's gradient, which take only a fraction of a second.
_SUSPECT_GRADIENT_UPDATES = 1.5e8


def near_zero(
    qps: QPBatch, budget: Budget, status: Status, rounding: Rounding, which: Indices, beta: Floats
) -> Flags:
    """Which of these QPs, just measured, should end. Those that are only suspect get a limit of steps."""
    segments, size, steps = qps.segments, np.abs(status.objective[which]), status.steps[which]
    capped = status.most_steps[which] < budget.steps
    # With a smaller gap, the bounds have one sign and prove that the optimum is not zero.
    ended = suspect = (status.gap[which] > size) & ((status.violation[which] <= budget.tol) | capped)
    if suspect.any():
        steepest = segments.total(np.abs(qps.linear), np.maximum)[which]  # of the gradient at w = 0
        mass = segments.total(np.abs(beta))[which]
        suspect = suspect & (steepest <= budget.tol) & (size <= budget.tol * mass)
        allowed = np.maximum(
            CRAWLING_STEPS_PER_VARIABLE * segments.sizes[which], _SUSPECT_STEP_FACTOR * steps
        )
        allowed = np.maximum(allowed, int(_SUSPECT_GRADIENT_UPDATES / len(beta))).clip(max=budget.steps)
        status.most_steps[which[suspect & ~capped]] = allowed[suspect & ~capped]
        # Without a linear term the objective is ½‖w‖², so one lost in float64's rounding is the least.
        zero = (steepest == 0) & (size < rounding.typical_error(which) * mass) & rounding.final
        ended = suspect & (zero | (capped & (steps >= status.most_steps[which])))
    status.most_steps[which[~suspect]] = budget.steps
    return np.asarray(ended)
