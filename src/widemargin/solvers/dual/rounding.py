"""Watches how far rounding has moved the gradient.

Errors in kernel values are nearly independent, so a gradient's error grows like ``‖β‖₂``. That estimate is
pessimistic. Before it is allowed to cost a change to float64, a few entries are recomputed to correct it.
"""

import numpy as np

from widemargin._arrays import Flags, Floats, Indices
from widemargin.engines.base import Engine, Measures, WorkingSets
from widemargin.engines.qps import QPBatch

# A probe recomputes this many evenly spaced entries of the gradient in float64, to measure the typical error.
_PROBED_ENTRIES = 32
# It also recomputes the entries of the longest points, where a steep polynomial has its largest errors.
_PROBED_LONGEST_POINTS = 4
# The largest of many errors is about this many times their root mean square.
_PEAK_TO_RMS_RATIO = 4.0


def offset_error(engine: Engine, norm: Floats) -> Floats:
    """The rounding that a linear model's scores gain when its intercept takes back the engine's origin."""
    distance = 0.0 if engine.origin is None else float(np.linalg.norm(engine.origin))
    return np.asarray(engine.rounding * distance * np.sqrt(np.maximum(norm, 0)))


def euclidean_norm(values: Floats) -> float:
    """Not through BLAS, whose threads would go on spinning beside the solver's for a tenth of a second."""
    return float(np.sqrt(np.square(values).sum()))


class Rounding:
    def __init__(self, engine: Engine, qps: QPBatch) -> None:
        self._engine, self._qps = engine, qps
        #: Whether the errors are float64's, so that no change of precision can lower them.
        self.final = not engine.float32
        #: The largest ``‖φ(x)‖``.
        self.reach = 1.0 if engine.lengths is None else float(engine.lengths.max())
        # Subnormal kernel values have few digits, and arithmetic on them is slow.
        self.representable = not 0 < self.reach < 1e-145
        self._squares = np.zeros(len(qps.segments))  # Σ (β × length)², in units of the longest
        self._peak = self._squares.copy()  # its largest value: a term that is taken away leaves its error
        self._free_reach = np.ones(len(qps.segments))  # the length of the points that last moved, likewise
        self._correction, self._probed_at = 1.0, 0.0
        self._exact_at: Floats | None = None  # the β at which the gradient was exact, if that is not zero

    def begin(self, beta: Floats) -> None:
        """Note a start other than zero."""
        segments = self._qps.segments
        if (lengths := self._engine.lengths) is not None:
            scale = lengths[segments.points] / (self.reach or 1.0) * (beta != 0)
            beta, support = beta * scale, segments.count(beta != 0)
            np.sqrt(segments.total(scale * scale) / support, out=self._free_reach, where=support > 0)
        self._squares = segments.total(beta * beta)
        self._peak = self._squares.copy()

    def count_from(self, beta: Floats) -> None:
        """Note that the gradient has been made exact at ``beta``."""
        self._exact_at, self._squares[:], self._peak[:], self._probed_at = beta.copy(), 0, 0, np.inf

    def record(self, sets: WorkingSets, before: Floats, after: Floats) -> Floats:
        """Note a move, and return the change of each objective that rounding alone could cause."""
        if self._exact_at is not None:
            before, after = (values - self._exact_at[sets.variables] for values in (before, after))
        if (lengths := self._engine.lengths) is not None:
            scale = lengths[self._qps.segments.points[sets.variables]] / (self.reach or 1.0)
            before, after = before * scale, after * scale
            moved = sets.sizes > 0
            self._free_reach[sets.which[moved]] = np.sqrt(sets.total(scale * scale) / sets.sizes)[moved]
        step = after - before
        self._squares[sets.which] += sets.total(step * (after + before))
        np.maximum(self._peak, self._squares, out=self._peak)
        return self.error(sets.which) * np.sqrt(sets.total(step * step))

    def error(self, which: Indices) -> Floats:
        """About the largest error in each QP's gradient."""
        return np.sqrt(self._peak[which]) * (self._correction * self._engine.rounding * self.reach**2)

    def typical_error(self, which: Indices) -> Floats:
        """About the error in a typical free variable's gradient. In float32 a probe allows for lengths."""
        return self.error(which) / _PEAK_TO_RMS_RATIO * (self._free_reach[which] if self.final else 1.0)

    def objective_error(self, which: Indices) -> Floats:
        """About the error of each QP's ``βᵀKβ``, which depends only on its support vectors' lengths."""
        return np.asarray(self._squares[which] * self._engine.rounding * self.reach**2)

    def swamps(self, which: Indices, tol: float) -> Flags:
        """Whether float64's own rounding is far above the tolerance."""
        return (self.typical_error(which) > 4 * tol) & self.final

    def is_left_over(self) -> bool:
        """Whether the error is mostly that of a hard margin's early coefficients, which were far larger."""
        return self._qps.homogeneous and bool((self._peak > 4 * self._squares).any())

    def gap_error(self, which: Indices, measures: Measures, violation: Floats) -> Floats:
        """The error of each gap. Free variables' errors cancel, unless large enough to hide a violation."""
        typical = self.typical_error(which)
        hidden = np.minimum(0.4, typical / np.maximum(violation, 1e-300))
        return np.asarray(typical * (2 * np.sqrt(measures.span_squared) + hidden * measures.span))

    def most_objective_error(self) -> Floats:
        """About the largest error of every QP's dual objective."""
        return np.asarray(_PEAK_TO_RMS_RATIO * self._peak * self._engine.rounding * self.reach**2)

    def score_errors(self, beta: Floats, norm: Floats) -> Floats:
        """About the largest error in each variable's gradient."""
        segments = self._qps.segments
        error = segments.spread(self.error(np.arange(len(segments))))
        if (lengths := self._engine.lengths) is not None:
            own = lengths[segments.points] / (self.reach or 1.0)
            error = error * np.maximum(own, segments.spread(self._free_reach))
        if self._engine.through_weights:
            # w is added up one class after the other, so its partial sums are far larger than their terms.
            error = error * segments.spread(np.sqrt(segments.count(beta != 0)))
        return np.asarray(error + _PEAK_TO_RMS_RATIO * segments.spread(offset_error(self._engine, norm)))

    def probe(self, beta: Floats, sets: WorkingSets, k: int, functions: int) -> bool:
        """Correct the estimate from the ``k``-th set. Return False if the last probe is still current."""
        qps, qp = self._qps, int(sets.which[k])
        if self._peak[qp] <= 4 * self._probed_at or not sets.sizes[k]:
            return False
        span, points = qps.segments.span(qp), qps.segments.points
        coefficients = beta[span].reshape(functions, -1)
        support = np.flatnonzero(coefficients.any(axis=0))
        count = min(_PROBED_ENTRIES, int(sets.sizes[k]))
        sample = sets.variables[sets.offsets[k] + np.arange(count) * sets.sizes[k] // count]
        if (lengths := self._engine.lengths) is not None:
            # A steep polynomial's errors lie among its longest points, which an even sample would miss.
            own = sets.variables[sets.part(k)]
            sample = np.r_[sample, own[np.argsort(lengths[points[own]])[-_PROBED_LONGEST_POINTS:]]]
        columns, weights = points[span.start + support], coefficients[:, support]
        if not np.bincount(columns, weights[0]).any():
            # At ν-regression's start each point's two variables cancel, and so would their errors.
            weights = weights * np.random.default_rng(0).choice([-1, 1], len(support))
        arguments = columns, weights, points[sample]
        errors = self._engine.product(*arguments) - self._engine.product(*arguments, exact=True)
        if lengths is not None:
            errors *= self.reach / np.maximum(lengths[points[sample]], self.reach * 1e-6)
        estimate = np.sqrt(self._squares[qp]) * self._engine.rounding * self.reach**2
        # A hard margin is decided by its one worst point, which a sample may miss.
        least = 0.5 if qps.homogeneous else 1e-3
        typical = np.sqrt(np.mean(errors[:, :count] ** 2))
        largest = max(_PEAK_TO_RMS_RATIO * typical, np.abs(errors[:, count:]).max(initial=0))
        self._correction = max(float(largest / estimate), least)
        self._probed_at = self._peak[qp]
        return True
