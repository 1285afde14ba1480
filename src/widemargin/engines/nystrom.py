"""Nyström features: a point's coordinates in an orthonormal basis of the span of a few points.

They are ``φ(x) = W k(basis, x)``, where ``W K Wᵀ = I`` for the basis's own Gram matrix ``K``. A constant 1
follows them, for the intercept. Applying ``W`` to a row costs far more than the row's kernel values, so
products with the features apply it to the weights instead, and keep the values or compute them again.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from widemargin._arrays import Floats, Indices, pieces
from widemargin.engines.base import Engine
from widemargin.engines.design import Design
from widemargin.native.deadline import check_deadline
from widemargin.native.parallel import in_threads

# The shares of the memory for stored features, and for a block of them. The engine packs points in the rest.
STORED_SHARE, _BLOCK_SHARE = 0.6, 0.2
# BLAS needs a few rows in a block to be fast, and gains nothing from more than about a thousand.
_FEWEST_BLOCK_ROWS, _MOST_BLOCK_ROWS = 16, 1024
# While its features are made, a block is held in three float64 copies.
_BYTES_PER_VALUE = 24
# Matrix products go in panels of this many rows. A panel is a thread's task, and skips a triangle's zeros.
_PANEL_ROWS = 256
# Writing a kernel value out and reading it twice takes about as long as this many multiplications.
_LEAST_COST_TO_SHARE = 100
# Distances are measured from a third of the basis, and then from all of it.
_PREFIX_DIVISORS = 3, 1


@dataclass(frozen=True, eq=False)
class Basis:
    """Some of an engine's points, and the lower triangular ``W`` that makes their images orthonormal."""

    points: Indices = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    whitening: Floats = field(default_factory=lambda: np.empty((0, 0)))

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def _whitening32(self) -> Any:
        return self.whitening.astype(np.float32)

    def coefficients(self, weights: Floats) -> Floats:
        """The basis points' coefficients, from weights on the features. The intercept is left out."""
        return np.asarray(weights[..., :-1] @ self.whitening)

    def scores(self, engine: Engine, weights: Floats, points: Indices) -> Floats:
        """A row of scores for each row of weights."""
        return kernel_sums(engine, self.points, self.coefficients(weights), points) + weights[:, -1:]

    def features(self, engine: Engine, points: Indices, dtype: Any = np.float64, exact: bool = False) -> Any:
        """A column for each point. ``exact`` asks for float64 kernel values."""
        values = kernel_block(engine, self.points, points, exact)
        return self.whitened(values.astype(dtype, copy=False), engine.threads)

    def whitened(self, values: Any, threads: int) -> Any:
        """The features, from a column of kernel values for each point."""
        whitening = self._whitening32 if values.dtype == np.float32 else self.whitening
        block = np.empty((len(self) + 1, values.shape[1]), values.dtype)
        block[-1] = 1

        def whiten(panel: slice) -> None:
            np.matmul(whitening[panel, : panel.stop], values[: panel.stop], out=block[panel])

        by_panels(whiten, len(self), threads)
        return block

    def first(self, size: int) -> "Basis":
        """That of the first points. The whitening is triangular, so they keep their features."""
        return Basis(self.points[:size], self.whitening[:size, :size])

    def distances(self, engine: Engine, points: Indices, floor: float, memory: float) -> Floats:
        """Each point's squared distance from the span, or any bound on it that is no more than ``floor``.

        The first few points of the basis are near enough to most, so only the others meet the rest.
        """
        squares = engine.diagonal()[points]
        distances = squares.copy()
        for divisor in _PREFIX_DIVISORS:
            prefix, far = self.first(len(self) // divisor), np.flatnonzero(distances > floor)
            for part in pieces(len(far), divisor * block_rows(memory, len(self) + 1)):
                features = prefix.features(engine, points[far[part]], exact=True)[:-1]
                distances[far[part]] = squares[far[part]] - np.einsum("ij,ij->j", features, features)
        return distances


def kernel_sums(
    engine: Engine, first: Indices, coefficients: Any, second: Indices, exact: bool = False
) -> Floats:
    """``coefficients @ K[first, second]``, where either set may be empty."""
    check_deadline()
    if not len(first) or not len(second):
        return np.zeros((coefficients.shape[0], len(second)))
    return engine.product(first, coefficients, second, exact)


def kernel_block(engine: Engine, first: Indices, second: Indices, exact: bool = False) -> Floats:
    """``K[first, second]``."""
    return kernel_sums(engine, first, sparse.eye_array(len(first), format="csr"), second, exact)


def has_costly_values(engine: Engine) -> bool:
    """Whether a block of kernel values is better written out and used twice than computed twice."""
    return bool(engine.costs.compute >= _LEAST_COST_TO_SHARE)


def block_rows(memory: float, width: int) -> int:
    """How many rows' features may be computed at a time."""
    return int(
        np.clip(_BLOCK_SHARE * memory / _BYTES_PER_VALUE / width, _FEWEST_BLOCK_ROWS, _MOST_BLOCK_ROWS)
    )


def by_panels(task: Callable[[slice], None], size: int, threads: int) -> None:
    """Runs ``task`` on panels of ``range(size)``. They, and so the rounding, do not depend on ``threads``."""
    list(in_threads(task, list(pieces(size, _PANEL_ROWS))[::-1], threads))  # a triangle's longest first


class Store(Enum):
    """What is kept for each row, so as not to compute it in every pass."""

    NOTHING = auto()
    VALUES = auto()  # enough for the passes, and far cheaper to make than features
    FEATURES = auto()  # which also serve the Hessians


class NystromFeatures:
    """The features ``Φ`` of the engine's points ``rows``. An argument ``at`` has positions among those."""

    def __init__(self, engine: Engine, basis: Basis, rows: Indices, memory: float, store: Store) -> None:
        self.engine, self.basis, self.rows, self.width = engine, basis, rows, len(basis) + 1
        self._block_rows, self._whitened = block_rows(memory, self.width), store is Store.FEATURES
        self._stored: Design | None = None
        #: Whether `scores_and_sums` is quicker than `scores` and then `combine`.
        self.is_costly = store is Store.NOTHING and has_costly_values(engine) and len(rows) * len(basis) > 0
        if store is not Store.NOTHING and len(rows) and len(basis):
            stored = np.empty((len(rows), len(basis)), np.float32 if engine.float32 else np.float64)
            for part in pieces(len(rows), self._block_rows):
                if self._whitened:
                    stored[part] = basis.features(engine, rows[part])[:-1].T
                else:
                    stored[part] = kernel_block(engine, rows[part], basis.points)
            self._stored = Design(stored, 1.0, engine.threads)

    def scores(self, weights: Floats, at: Indices) -> Floats:
        """``weights @ Φ[at].T``, for a row of weights for each function."""
        if not self._stored:
            return self.basis.scores(self.engine, weights, self.rows[at])
        check_deadline()
        return self._stored.scores(weights if self._whitened else self._on_values(weights), at).T

    def _on_values(self, weights: Floats) -> Floats:
        """The same functions, as weights on the kernel values and the constant."""
        return np.column_stack([self.basis.coefficients(weights), weights[:, -1]])

    def combine(self, coefficients: Floats, at: Indices) -> Floats:
        """``coefficients @ Φ[at]``, for one vector of coefficients."""
        if not self._stored:
            sums = kernel_sums(self.engine, self.rows[at], coefficients[None], self.basis.points)[0]
        elif self._whitened:
            return self._stored.combine(coefficients, at)
        else:
            sums = self._stored.combine(coefficients, at)[:-1]
        return np.append(self.basis.whitening @ sums, coefficients.sum())

    def scores_and_sums(
        self, weights: Floats, coefficients: Callable[[slice, Floats], Floats]
    ) -> tuple[Floats, Floats]:
        """`scores` of all the rows, and `combine` of what they lead to, from one pass over the kernel values.

        ``coefficients`` gets some rows and the first function's scores. It returns a column for each sum.
        """
        on_values, scores = self._on_values(weights), np.empty((len(weights), len(self.rows)))
        sums: Any = 0
        for part in pieces(len(self.rows), self._block_rows):
            block = kernel_block(self.engine, self.rows[part], self.basis.points)
            values = Design(block, 1.0, self.engine.threads)
            scores[:, part] = values.scores(on_values).T
            sums += values.combine(coefficients(part, scores[0, part]))
        return scores, np.column_stack([sums[:, :-1] @ self.basis.whitening.T, sums[:, -1]])

    def block(self, at: Indices, factors: Floats, dtype: Any) -> Any:
        """A column of features for each row, times its factor."""
        check_deadline()
        if not self._stored:
            block = self.basis.features(self.engine, self.rows[at], dtype)
        elif self._whitened:
            return self._stored.block(at, factors, dtype).T
        else:
            block = self.basis.whitened(self._stored.X[at].T.astype(dtype, copy=False), self.engine.threads)
        return np.multiply(block, factors.astype(dtype), out=block)

    def outer_products(self, at: Indices, factors: Floats, dtype: Any) -> Any:
        """The lower triangle of ``Φ[at].T @ diag(factors) @ Φ[at]``. Entries above it mean nothing."""
        total = np.zeros((self.width, self.width), dtype)

        def add(block: Any, panel: slice) -> None:
            total[panel, : panel.stop] += block[panel] @ block[: panel.stop].T

        for part in pieces(len(at), self._block_rows):
            block = self.block(at[part], np.sqrt(factors[part]), dtype)
            by_panels(partial(add, block), self.width, self.engine.threads)
        return total
