"""A kernel matrix, for solvers that only multiply by it and look at blocks of it."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import lapack

from widemargin._arrays import Floats, Indices, pieces
from widemargin.engines.base import Engine
from widemargin.engines.design import slices
from widemargin.engines.nystrom import kernel_block
from widemargin.native.parallel import in_threads

# Reading a float32 value from memory costs about this many multiply-adds.
FETCH_COST = 10
# A matrix of up to this many points is small, if it takes no more than this share of the memory.
_MOST_SMALL_POINTS, _SMALL_SHARE = 4096, 1 / 8
# A value that serves twice, by symmetry, costs this many times one that serves once.
_SYMMETRY_OVERHEAD = 1.3
# A value that is kept coarse, in 16 bits, errs by about this share of the largest in its row.
COARSE_ROUNDING = 2**-15 / math.sqrt(12)
# One product from recomputed values corrects the errors of about this many coarse ones.
_PRODUCTS_PER_CORRECTION = 15
# A triangle of fewer bytes is read from the processor's cache, or so soon that 16 bits gain nothing.
_FEWEST_BYTES_FOR_COARSE = 1 << 27
# Landmarks are drawn in this many stages, each from the points that the earlier ones represent worst.
_LANDMARK_STAGES = 6
# A landmark adds nothing once this share of the largest diagonal entry is all that is left of its own.
_LEAST_PIVOT = 1e-13
# The same for features in float32, where whitening would magnify the rounding of the values.
_LEAST_ROUGH_PIVOT = 1e-5


class KernelMatrix:
    """``K`` for an engine's points. Coefficients have one row a function.

    ``memory`` is the bytes that a solver may spend on top of the engine's. ``positive`` says whether ``K`` is
    taken to be positive semi-definite, and ``cost`` is the multiply-adds in one of its values. ``rough`` is a
    quicker engine in float32, for what need not be exact. `allow_rough` gets it from ``make_rough``.
    ``coarse`` says whether values are now kept in 16 bits, which needs ``allows_coarse``.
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
        self.count, self.diagonal = engine.n_points, engine.diagonal()
        self.rough: Engine | None = None
        self.allows_coarse = self.coarse = False
        self._make_rough, self._room = make_rough, 0.0
        self._whole: Floats | None = None
        self._triangle: Callable[[Floats], Floats] | None = None

    def allow_rough(self, most_rounding: float) -> None:
        rough = self._make_rough() if self._make_rough else None
        self.rough = rough if rough and rough.float32 and rough.rounding <= most_rounding else None

    def keep_if_small(self) -> None:
        if self.count <= _MOST_SMALL_POINTS and 8 * self.count**2 <= _SMALL_SHARE * self.memory:
            self.keep_whole()

    def keep_whole(self) -> None:
        self._triangle, self.coarse = None, False
        self._whole = self.engine.gram(np.arange(self.count))

    def keep_triangle(self, functions: int, room: float) -> None:
        """Products that need not be exact keep as much of one triangle as fits in so many bytes."""
        needed = self._triangle_bytes / (self._itemsize / 2 if self.coarse else 1)
        if self._triangle is None or room < min(self._room, needed):
            self._whole = self._triangle = None  # freed before the successor is made
            self.coarse = self._coarse_cost(functions, room) < self._plain_cost(functions, room)
            self._room = room
            self._triangle = (self.rough or self.engine).gram_product(max(int(room), 0), self.coarse)

    @property
    def _itemsize(self) -> int:
        return 4 if self.rough else 8

    @property
    def _triangle_bytes(self) -> float:
        return self._itemsize * self.count * (self.count + 1024) / 2  # with its padding

    def product_cost(self, functions: int, room: float) -> float:
        """The float32 multiply-adds in a product that need not be exact, after `keep_triangle`."""
        return min(self._plain_cost(functions, room), self._coarse_cost(functions, room))

    def _plain_cost(self, functions: int, room: float, fetch: float = FETCH_COST) -> float:
        kept = min(max(room / self._triangle_bytes, 0), 1)
        each = kept * min(fetch, self.cost) + (1 - kept) * self.cost + 2 * functions
        return each * self._itemsize / 4 * self.count**2 / 2

    def _coarse_cost(self, functions: int, room: float) -> float:
        """More values fit, and they come sooner. But each function converts them anew."""
        if not (self.allows_coarse and self._make_rough and self._triangle_bytes >= _FEWEST_BYTES_FOR_COARSE):
            return math.inf
        shrinkage, correction = self._itemsize / 2, self._plain_cost(functions, 0) / _PRODUCTS_PER_CORRECTION
        fetch = FETCH_COST / shrinkage + functions / 2
        return self._plain_cost(functions, shrinkage * room, fetch) + correction

    def gram(self, points: Indices, dtype: Any = np.float64) -> Any:
        """``K[points, points]``, which the caller may overwrite."""
        if self._whole is None:
            return np.ascontiguousarray(self.engine.gram(points), dtype)
        if np.array_equal(points, np.arange(self.count)):
            return self._whole.astype(dtype, order="C")
        out = np.empty((len(points), len(points)), dtype)
        for part in pieces(len(points), 64):
            out[part] = self._whole[points[part]].take(points, axis=1)
        return out

    def times(
        self,
        coefficients: Floats,
        columns: Indices | None = None,
        rows: Indices | None = None,
        exact: bool = True,
        coarse: bool = False,
    ) -> Floats:
        """``coefficients @ K[columns, rows]``. Either set is by default all the points.

        A product that need not be ``exact`` may be in float32, and if ``coarse``, of values in 16 bits.
        """
        used = np.flatnonzero(coefficients.any(axis=0))
        if not len(used):
            return np.zeros((len(coefficients), self.count if rows is None else len(rows)))
        is_whole, columns = columns is None and rows is None, used if columns is None else columns[used]
        if self._whole is None:
            engine = self.engine if exact else self.rough or self.engine
            suits = engine is (self.rough or self.engine) and (coarse or not self.coarse)
            triangle = self._triangle if suits else None
            functions = len(coefficients)
            by_columns = len(used) * self.count * (self.cost + functions) * self._itemsize / 4
            by_symmetry = _SYMMETRY_OVERHEAD * self.product_cost(functions, self._room if triangle else 0)
            # A power of two brings coefficients of any size into the range of float32, and changes no digit.
            unit = 2.0 ** (math.frexp(np.abs(coefficients).max())[1] - 1)
            if is_whole and by_symmetry < by_columns:
                return unit * (triangle or engine.gram_product())(coefficients / unit)
            return unit * engine.product(columns, coefficients[:, used] / unit, rows, engine is self.engine)
        if 4 * len(columns) < self.count:
            products = coefficients[:, used] @ self._whole[columns]
        else:  # zeros cost less than copying most of the matrix
            spread = np.zeros((len(coefficients), self.count))
            spread[:, columns] = coefficients[:, used]
            products = spread @ self._whole
        return np.asarray(products if rows is None else products[:, rows])

    def feature_bytes(self, rank: float) -> float:
        """The memory that `features` takes at its peak, when it also holds one stage's kernel values."""
        return self.count * rank * (self._itemsize + 16 / _LANDMARK_STAGES)

    def features(self, rank: int) -> Floats:
        """At most ``rank`` features a point whose dot products are near ``K``, from below: Nyström's.

        This is randomly pivoted Cholesky, in blocks: a point's chance of becoming a landmark is in proportion
        to the part of its diagonal entry that the features so far leave out.
        """
        engine, random, everything = (
            self.rough or self.engine,
            np.random.default_rng(0),
            np.arange(self.count),
        )
        least = max((_LEAST_ROUGH_PIVOT if self.rough else _LEAST_PIVOT) * self.diagonal.max(), math.ulp(0.0))
        features = np.zeros((self.count, rank), np.float32 if self.rough else np.float64)
        left, found = self.diagonal.copy(), 0

        def extend(values: Floats, known: Any, whitening: Any, part: slice) -> None:
            rest = values[:, part].T.astype(features.dtype) - features[part, :found] @ known.T
            features[part, found : found + whitening.shape[1]] = block = rest @ whitening
            left[part] -= np.einsum("ij,ij->i", block, block)

        for stage in pieces(rank, math.ceil(rank / _LANDMARK_STAGES)):
            candidates = np.flatnonzero(left > least)
            if not len(candidates):
                break
            waits = random.exponential(size=len(candidates)) / left[candidates]
            landmarks = candidates[np.argsort(waits)[: stage.stop - stage.start]]
            values, known = kernel_block(engine, landmarks, everything), features[landmarks, :found]
            gram = values[:, landmarks] - np.matmul(known, known.T, dtype=np.float64)
            root, order, size, _ = lapack.dpstrf(gram, tol=least)
            if not size:
                break
            whitening = np.zeros((len(landmarks), size), features.dtype)
            whitening[order[:size] - 1] = np.triu(lapack.dtrtri(root[:size, :size])[0])
            list(
                in_threads(
                    partial(extend, values, known, whitening), list(slices(self.count, rank)), engine.threads
                )
            )
            found += size
        # A few columns of zeros cost less than a second copy of the others.
        return features if 3 * found > rank else features[:, :found].copy()
