"""A kernel matrix, for solvers that only multiply by it and look at small blocks of it."""

import math

import numpy as np
from scipy import sparse
from scipy.linalg import lapack, solve_triangular

from widemargin._arrays import Floats, Indices
from widemargin.engines.base import Engine
from widemargin.engines.design import slices

# Reading a larger matrix than this from memory is no faster than computing its values again.
_MOST_KEPT_POINTS = 4096
# A kept matrix may take this share of the memory, which leaves the rest to the solver.
_KEPT_SHARE = 1 / 8
# A landmark adds nothing once this share of the largest diagonal entry is all that is left of its own.
_LEAST_PIVOT = 1e-13


class KernelMatrix:
    """``K`` for an engine's points. Coefficients have one row a function.

    ``memory`` is the bytes that a solver may spend on top of the engine's. ``positive`` says whether ``K`` is
    taken to be positive semi-definite, and ``cost`` is the multiply-adds in one of its values.
    """

    def __init__(self, engine: Engine, memory: float, positive: bool, cost: float) -> None:
        self.engine, self.memory, self.positive, self.cost = engine, memory, positive, cost
        self.count = engine.n_points
        self.diagonal = engine.diagonal()
        small = self.count <= _MOST_KEPT_POINTS and 8 * self.count**2 <= _KEPT_SHARE * memory
        self._whole = engine.gram(np.arange(self.count)) if small else None

    def gram(self, points: Indices) -> Floats:
        return self.engine.gram(points) if self._whole is None else self._whole[np.ix_(points, points)]

    def times(
        self, coefficients: Floats, columns: Indices | None = None, rows: Indices | None = None
    ) -> Floats:
        """``coefficients @ K[columns, rows]``. Either set is by default all the points."""
        used = np.flatnonzero(coefficients.any(axis=0))
        if not len(used):
            return np.zeros((len(coefficients), self.count if rows is None else len(rows)))
        columns = used if columns is None else columns[used]
        if self._whole is None:
            return self.engine.product(columns, coefficients[:, used], rows, exact=True)
        if 4 * len(columns) < self.count:
            products = coefficients[:, used] @ self._whole[columns]
        else:  # zeros cost less than copying most of the matrix
            spread = np.zeros((len(coefficients), self.count))
            spread[:, columns] = coefficients[:, used]
            products = spread @ self._whole
        return np.asarray(products if rows is None else products[:, rows])

    def features(self, rank: int) -> Floats:
        """At most ``rank`` features a point whose dot products are near ``K``, from below: Nyström's."""
        landmarks = np.sort(np.random.default_rng(0).choice(self.count, min(rank, self.count), replace=False))
        gram = self.gram(landmarks)
        least = max(_LEAST_PIVOT * float(gram.diagonal().max()), math.ulp(0.0))
        root, order, rank, _ = lapack.dpstrf(gram.T, tol=least, overwrite_a=True)
        landmarks, root = landmarks[order[:rank] - 1], np.asfortranarray(root[:rank, :rank])
        features = np.empty((self.count, rank))
        for part in slices(self.count if rank else 0, rank):
            if self._whole is None:
                rows = np.arange(self.count)[part]
                values = self.engine.product(
                    landmarks, sparse.eye_array(rank, format="csr"), rows, exact=True
                )
            else:
                values = self._whole[landmarks, part]
            features[part] = solve_triangular(root, values, trans="T", check_finite=False, overwrite_b=True).T
        return features
