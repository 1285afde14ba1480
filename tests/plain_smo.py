"""Sequential minimal optimisation, stated plainly. Fits use the native SMO, and tests hold that to this one.

It minimises ``½ βᵀKβ − pᵀβ`` subject to ``lower ≤ β ≤ upper``, and keeps ``Σ β``. For a classifier,
``β = y α`` and ``p = y``. Each step raises one coefficient and lowers another by as much. The pair is chosen
by second-order information, as in LIBSVM.
"""

import numpy as np

from widemargin._arrays import Floats

# Stands in for a curvature that is not positive, as between equal points.
_LEAST_CURVATURE = 1e-12


def smo(K: Floats, p: Floats, lower: Floats, upper: Floats, start: Floats, tol: float) -> tuple[Floats, int]:
    """From a feasible ``start``: coefficients whose violation is at most ``tol``, and the steps."""
    beta, steps = start.copy(), 0
    descent = p - K @ beta  # minus the gradient
    while True:
        # Select the steepest coefficient that can rise. At the optimum, none that can fall has less descent.
        rising, falling = np.where(beta < upper, descent, -np.inf), np.where(beta > lower, descent, np.inf)
        i = rising.argmax()
        if rising[i] - falling.min() <= tol:
            return beta, steps
        # Along β_i + t and β_j − t, the objective falls by slope × t − ½ curvature × t².
        slope = np.maximum(rising[i] - falling, 0)
        curvature = np.maximum(K[i, i] + K.diagonal() - 2 * K[i], _LEAST_CURVATURE)
        j = (slope**2 / curvature).argmax()
        # Solve for that pair: the minimum on the line, or the first bound on the way.
        room_i, room_j = upper[i] - beta[i], beta[j] - lower[j]
        t = min(slope[j] / curvature[j], room_i, room_j)
        beta[i] = upper[i] if t == room_i else beta[i] + t
        beta[j] = lower[j] if t == room_j else beta[j] - t
        # Update the gradient with the pair's kernel rows.
        descent -= t * (K[i] - K[j])
        steps += 1
