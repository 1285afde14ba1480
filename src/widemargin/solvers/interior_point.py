"""Mehrotra's interior-point method, for one small, badly conditioned QP with a dense matrix.

SMO's steps and the active-set method's pivots both grow with the conditioning. This takes some tens of
Cholesky factorisations whatever it is. Its answer only has to be near: the other two finish from there.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from widemargin._arrays import Floats

# The method needs a few dozen iterations whatever the conditioning, so more would only chase rounding.
_MOST_ITERATIONS = 60
# A step goes this fraction of the way to the nearest bound, so that the point stays strictly inside.
_FRACTION_TO_BOUNDARY = 0.995


def interior_point(
    H: Floats,
    gradient: Floats,
    beta: Floats,
    lower: Floats,
    upper: Floats,
    A: Floats,
    late: Callable[[], bool],
) -> Floats | None:
    """Minimise a quadratic, given its Hessian and its gradient at ``beta``, and keep ``A @ beta``.

    Every variable has room between its bounds, and one of them is zero. Those that end at a bound are put on
    it, so the sums are only nearly kept. Returns None if time or range ran out.
    """
    linear, totals, bounds = gradient - H @ beta, A @ beta, np.array([lower, upper])
    finite, side = np.isfinite(bounds), np.array([[1.0], [-1.0]])
    ends = np.where(finite, bounds, 0)
    size = max(np.abs(beta).mean(), np.abs(gradient).mean() / np.abs(H.diagonal()).mean())
    x = np.where(finite.all(axis=0), ends.mean(axis=0), (side * finite).sum(axis=0) * size)
    slack = np.where(finite, side * (x - ends), 1.0)
    price, multipliers = finite * (np.abs(H @ x + linear).mean() + 1e-300), np.zeros(len(A))
    floor = np.abs(H.diagonal()) * np.finfo(np.float64).eps * np.sqrt(len(x))
    for _ in range(_MOST_ITERATIONS):
        if late():
            return None
        Hx, gap = H @ x, (slack * price).sum()
        if gap <= 1e-10 * abs(x @ (Hx / 2 + linear)):
            break
        matrix = H.copy()
        matrix[np.diag_indices_from(matrix)] += (price / slack).sum(axis=0) + floor
        factor, failed = linalg.lapack.dpotrf(matrix.T, lower=True, overwrite_a=True, clean=False)
        if failed:
            break
        normals = linalg.cho_solve((factor, True), A.T, check_finite=False)
        if not np.isfinite(A @ normals).all() or not np.isfinite(gap):
            return None
        # The predictor aims at the optimum. How far it gets sets the corrector's aim on the central path.
        aim = np.zeros_like(slack)
        for corrector in (False, True):
            pull = -(Hx + linear + multipliers @ A) + (side * aim / slack).sum(axis=0)
            step = linalg.cho_solve((factor, True), pull, check_finite=False)
            shift = np.linalg.pinv(A @ normals) @ (A @ (x + step) - totals)
            step -= normals @ shift
            d_slack = finite * side * step
            d_price = finite * ((aim - price * d_slack) / slack - price)
            steepest = max((-d_slack / slack).max(), (-d_price[finite] / price[finite]).max())
            length = min(1.0, _FRACTION_TO_BOUNDARY / max(steepest, 1e-300))
            if not corrector:
                reached = ((slack + length * d_slack) * (price + length * d_price)).sum()
                aim = finite * ((reached / gap) ** 3 * gap / finite.sum() - d_slack * d_price)
        if not np.isfinite(step).all():
            break
        x, multipliers = x + length * step, multipliers + length * shift
        slack, price = slack + length * d_slack, price + length * d_price
    # A variable is at a bound if its own curvature could not hold it off against that bound's price.
    held = finite & (slack * np.abs(H.diagonal()) < price)
    return np.asarray(np.where(held[0], lower, np.where(held[1], upper, x.clip(lower, upper))))
