"""The minimum of a convex function along a line, found from its slope alone.

Slopes stay accurate after the values have stopped changing in float64.
"""

import math
from collections.abc import Callable

# A step is good enough once the slope has fallen to this share of the first.
_FLAT = 0.02
_MOST_TRIALS = 60
_GROWTH = 4.0


def line_minimum(slope: Callable[[float], float], first_slope: float, longest: float = math.inf) -> float:
    """A step near the root of ``slope``, which rises from ``first_slope < 0``. It tries 1 first."""
    low, low_slope, high, high_slope = 0.0, first_slope, math.inf, math.inf
    step, last_side = 1.0, 0
    for _ in range(_MOST_TRIALS):
        value = slope(step)
        if abs(value) <= -_FLAT * first_slope or (value < 0 and step >= longest):
            return step
        side = -1 if value < 0 else 1
        if side < 0:
            low, low_slope = step, value
        else:
            high, high_slope = step, value
        if math.isinf(high):
            step = min(_GROWTH * low, longest)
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
