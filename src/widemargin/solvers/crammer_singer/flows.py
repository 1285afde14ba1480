"""Makes each class's sum of Crammer–Singer coefficients exactly zero.

``B`` has a row for each class. ``−B[c, i]`` is a flow from point ``i``'s class to class ``c``, and a class's
sum is what flows out of it less what flows in.
"""

import numpy as np

from widemargin._arrays import Floats, Indices


def balanced_freely(B: Floats, upper: Floats, sums: Floats) -> Floats:
    """Take up ``sums`` with the coefficients not at a bound, each by its room, as far as they can."""
    room = np.minimum(upper - B, np.abs(B).max(axis=0))
    shares = room / np.maximum(room.sum(axis=0), 1e-300)
    laplacian = -np.einsum("ci,di->cd", room, shares)
    np.fill_diagonal(laplacian, 0)
    np.fill_diagonal(laplacian, -laplacian.sum(axis=1))
    if not np.isfinite(laplacian).all():
        return B
    potential = np.linalg.lstsq(laplacian, sums, rcond=1e-12)[0][:, None]
    if not np.ptp(potential) < 0.5:
        return B
    several = np.count_nonzero(room, axis=0) > 1
    return np.asarray(B - several * room * (potential - (shares * potential).sum(axis=0)))


def balanced_by_cancelling(B: Floats, labels: Indices) -> Floats:
    """Shrink the flows along paths from classes with a surplus to those with a lack. One always exists."""
    from scipy.sparse.csgraph import breadth_first_order  # late, so that svm-train starts quickly

    own = np.arange(len(B))[:, None] == labels
    flows = own @ np.where(own, 0, -B).T
    kept, surplus = flows.copy(), flows.sum(axis=1) - flows.sum(axis=0)
    while surplus[source := int(surplus.argmax())] > 1e-16 * flows.sum():
        reached, parents = breadth_first_order(kept > 0, source)
        if not len(sinks := reached[surplus[reached] < 0]):
            surplus[source] = 0  # it is rounding
            continue
        path = [sinks[0]]
        while path[-1] != source:
            path.append(parents[path[-1]])
        amount = min(surplus[source], -surplus[sinks[0]], kept[path[1:], path[:-1]].min())
        kept[path[1:], path[:-1]] -= amount
        surplus[[source, sinks[0]]] += -amount, amount
    others = np.where(own, 0, B * np.divide(kept, flows, out=np.zeros_like(kept), where=flows > 0)[labels].T)
    return np.where(own, np.minimum(-others.sum(axis=0), B), others)
