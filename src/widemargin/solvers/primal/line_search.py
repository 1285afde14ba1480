"""The minimum of a convex function along a line, found from its slope alone.

Slopes stay accurate after the values have stopped changing in float64.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

# A step is good enough once the slope has fallen to this share of the first.
_FLAT_SLOPE = 0.02
# Enough trials to bracket and find any step that float64 can tell from zero.
_MOST_TRIALS = 60
# A trial that is too short is followed by one this many times as long.
_GROWTH = 4.0


@dataclass(frozen=True)
class Line:
    """An objective along a direction. At a length ``t`` its slope is ``slope + curvature × t + rise(t)``."""

    slope: float
    curvature: float  # the penalty's
    rise: Callable[[float], float]  # of the loss's slope, from length zero
    longest: float = math.inf
    #: How far to go if the objective does not fall.
    fallback: float = 0.0

    def minimum(self) -> float:
        """A length near the root of the slope. It tries 1 first."""
        if not -math.inf < self.slope < 0:
            return self.fallback
        low, low_slope, high, high_slope = 0.0, self.slope, math.inf, math.inf
        step, last_side = 1.0, 0
        for _ in range(_MOST_TRIALS):
            value = self.slope + step * self.curvature + self.rise(step)
            if abs(value) <= -_FLAT_SLOPE * self.slope or (value < 0 and step >= self.longest):
                return step
            side = -1 if value < 0 else 1
            if side < 0:
                low, low_slope = step, value
            else:
                high, high_slope = step, value
            if math.isinf(high):
                step = min(_GROWTH * low, self.longest)
            elif side != last_side and math.isfinite(high_slope):
                step = low - low_slope * (high - low) / (high_slope - low_slope)
            elif low == 0:  # the secant keeps landing on one side, so the bracket is cut instead
                step = high / _GROWTH**2
            else:
                step = math.sqrt(low * high)
            if not low < step < high:
                break
            last_side = side
        return low
