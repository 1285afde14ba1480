"""Recognises an optimum at or near ``w = 0``.

A ν problem without a margin has one, and so has a regression on targets that hardly vary. The objective is
then about zero, so no gap is small beside it, and lowering the violation further only chases rounding.

Features or targets in small units look the same at first, but they have an ordinary optimum. So a QP
whose objective is negligible still gets a bounded number of steps in which to show that it is not zero.
"""

from functools import cached_property

import numpy as np

from widemargin._arrays import Flags, Floats, Indices
from widemargin.engines.base import Measures
from widemargin.engines.qps import QPBatch
from widemargin.solvers.dual.limits import Limits

# The steps allowed are the most of three: so many for each variable, as a well-conditioned QP needs; a
# multiple of those that met LIBSVM's rule; and, divided by the variables, a fraction of a second's work.
_STEPS_A_VARIABLE, _GROWTH, _WORK = 12, 3, 1.5e8


class Degeneracy:
    def __init__(self, qps: QPBatch, limits: Limits) -> None:
        self._qps, self._limits = qps, limits
        #: For each QP, the count of steps at which it must stop and be judged.
        self.most_steps = np.full(len(qps.segments), limits.steps)

    @cached_property
    def _steepest(self) -> Floats:
        """The largest entry of each QP's gradient at ``w = 0``."""
        return self._qps.segments.total(np.abs(self._qps.linear), np.maximum)

    def judge(
        self,
        which: Indices,
        measures: Measures,
        violation: Floats,
        beta: Floats,
        steps: Indices,
        error: Floats,
    ) -> Flags:
        """Which of these QPs should end. ``error`` is that of a gradient that cannot be made better."""
        segments, limits, size = self._qps.segments, self._limits, np.abs(measures.objective)
        capped = self.most_steps[which] < limits.steps
        # With a smaller gap, the bounds have one sign and prove that the optimum is not zero.
        suspect = (measures.gap > size) & ((violation <= limits.tol) | capped)
        if suspect.any() and (suspect := suspect & (self._steepest[which] <= limits.tol)).any():
            mass = segments.total(np.abs(beta))[which]
            suspect &= size <= limits.tol * mass
            allowed = np.maximum(_STEPS_A_VARIABLE * segments.sizes[which], _GROWTH * steps)
            allowed = np.maximum(allowed, int(_WORK / len(beta))).clip(max=limits.steps)
            self.most_steps[which[suspect & ~capped]] = allowed[suspect & ~capped]
            # Without a linear term the objective is ½‖w‖², so one that is lost in rounding is the least.
            zero = (self._steepest[which] == 0) & (size < error * mass)
            ended = suspect & (zero | (capped & (steps >= self.most_steps[which])))
        else:
            ended = suspect
        self.most_steps[which[~suspect]] = limits.steps
        return np.asarray(ended)
