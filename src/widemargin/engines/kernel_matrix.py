"""A kernel matrix, for solvers that only multiply by it and look at small blocks of it."""

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack, solve_triangular

from widemargin._arrays import Floats, Indices
from widemargin.engines.base import Engine
from widemargin.engines.design import slices
from widemargin.engines.nystrom import Basis

# Reading a larger matrix than this from memory is no faster than computing its values again.
_MOST_KEPT_POINTS = 4096
# A kept matrix may take this share of the memory, which leaves the rest to the solver.
_KEPT_SHARE = 1 / 8
# With a smaller share of nonzero coefficients, skipping the zeros saves more than the symmetry of K does.
_LEAST_SHARE_FOR_SYMMETRY = 0.7
# A landmark adds nothing once this share of the largest diagonal entry is all that is left of its own.
_LEAST_PIVOT = 1e-13
# The same for features in float32, where whitening would magnify the rounding of the values.
_LEAST_ROUGH_PIVOT = 1e-5


class KernelMatrix:
    """``K`` for an engine's points. Coefficients have one row a function.

    ``memory`` is the bytes that a solver may spend on top of the engine's. ``positive`` says whether ``K`` is
    taken to be positive semi-definite, and ``cost`` is the multiply-adds in one of its values. ``rough`` is a
    quicker engine in float32, for what need not be exact. Only a matrix too large to keep has one, from
    ``make_rough``, and a solver may set it to None.
    """

    def __init__(
        self,
        engine: Engine,
        memory: float,
        positive: bool,
        cost: float,
        make_rough: Callable[[], Engine] | None = None,
    ) -> None:
        self.engine, self.memory, self.positive, self.cost = engine, memory, positive, cost
        self.count = engine.n_points
        self.diagonal = engine.diagonal()
        small = self.count <= _MOST_KEPT_POINTS and 8 * self.count**2 <= _KEPT_SHARE * memory
        self._whole = engine.gram(np.arange(self.count)) if small else None
        rough = make_rough() if make_rough and not small else None
        self.rough = rough if rough and rough.float32 else None

    def gram(self, points: Indices) -> Floats:
        return self.engine.gram(points) if self._whole is None else self._whole[np.ix_(points, points)]

    def times(
        self,
        coefficients: Floats,
        columns: Indices | None = None,
        rows: Indices | None = None,
        exact: bool = True,
    ) -> Floats:
        """``coefficients @ K[columns, rows]``. Either set is by default all the points."""
        used = np.flatnonzero(coefficients.any(axis=0))
        if not len(used):
            return np.zeros((len(coefficients), self.count if rows is None else len(rows)))
        is_whole, columns = columns is None and rows is None, used if columns is None else columns[used]
        if self._whole is None:
            engine = self.engine if exact else self.rough or self.engine
            if is_whole and len(used) > _LEAST_SHARE_FOR_SYMMETRY * self.count:
                return engine.gram_product(coefficients, engine is self.engine)
            return engine.product(columns, coefficients[:, used], rows, engine is self.engine)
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
        pivot = _LEAST_ROUGH_PIVOT if self.rough else _LEAST_PIVOT
        least = max(pivot * float(gram.diagonal().max()), math.ulp(0.0))
        root, order, rank, _ = lapack.dpstrf(gram.T, tol=least, overwrite_a=True)
        landmarks, root = landmarks[order[:rank] - 1], np.asfortranarray(root[:rank, :rank])
        if self._whole is not None or not rank:
            values = np.empty((0, self.count)) if self._whole is None else self._whole[landmarks]
            return np.asarray(solve_triangular(root, values, trans="T", check_finite=False).T, order="C")
        basis = Basis(landmarks, np.ascontiguousarray(np.triu(lapack.dtrtri(root)[0]).T))
        features = np.empty((self.count, rank), np.float32 if self.rough else np.float64)
        for part in slices(self.count, rank):
            rows = np.arange(self.count)[part]
            block = basis.features(self.rough or self.engine, rows, features.dtype, exact=not self.rough)
            features[part] = block[:-1].T
        return features
