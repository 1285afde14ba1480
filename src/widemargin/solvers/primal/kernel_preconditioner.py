"""Approximate solutions of ``Δ + h ∘ (KΔ + δb) = r`` with ``ΣΔ = 0``, for a few functions at once.

There are two kinds. One takes ``K = LLᵀ`` for Nyström features ``L`` of some rank, and the other factorises
``K + diag(1 / h)`` itself. A better one costs more to make and saves products with ``K``. So a fit starts
with the one that should be quickest in all, and moves to a better one if its residual falls too slowly.

Costs are counted in float32 multiply-adds, and never timed, so that a fit always gives the same model.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from scipy.linalg import cholesky, lapack

from widemargin._arrays import Floats, pieces
from widemargin.engines.design import LARGEST_FACTOR, Design
from widemargin.engines.kernel_matrix import FETCH_COST, KernelMatrix
from widemargin.engines.nystrom import by_panels
from widemargin.engines.scales import in_float32_range
from widemargin.native.deadline import check_deadline
from widemargin.problems.budget import Budget
from widemargin.problems.curvature import Curvature
from widemargin.solvers.primal.newton_system import hessian_root

#: From residuals, with a row for each function, to their ``Δ`` and ``δb``.
Inverse: TypeAlias = Callable[[Floats], tuple[Floats, Floats]]

# The shares of the memory that the features may take, and their factors. Kernel values get what they leave.
_FEATURE_SHARE, _FACTOR_SHARE = 0.4, 0.1
# The ranks to choose from. A lower one preconditions too little.
_RANKS = (150, 210, 300, 420, 600, 850, 1200, 1700, LARGEST_FACTOR - 1)
# At the first of them, fits were seen to take about (Σ h_i K_ii) to this power products with K.
_STIFFNESS_EXPONENT = 0.32
# That guess is capped, since K may have a low rank. A fit that is really harder will show it.
_MOST_GUESSED_PRODUCTS = 70
# For the same reason, the lowest rank is tried before a factor that costs this many times as much.
_FACTOR_PER_TRIAL = 6
# It is kept if Σ h_i K_ii, of what it leaves out of K, is under this: a few products then suffice.
_MOST_STIFFNESS_LEFT = 30
# The number of products falls as the rank to this power.
_RANK_EXPONENT = 0.5
# With an exact factor, a Newton step still takes about this many, to correct its rounding.
_PRODUCTS_AFTER_CHOLESKY = 2
# A loss that is not quadratic needs new factors at each of about this many Newton steps.
_USUAL_STEPS = 5
# What Python costs for each product, and for making features of any rank.
_PRODUCT_OVERHEAD, _FEATURES_OVERHEAD = 1e7, 5e7
# Under a time limit, no more than this is spent on factors for each second left, to leave time for steps.
_COST_PER_SECOND_LEFT = 1e10
# Cholesky's factor preconditions well while the condition number times the rounding is under this.
_MOST_CHOLESKY_ERROR = 0.05
# LAPACK factorises a matrix up to this order sooner than several threads do, a panel at a time.
_LARGEST_SERIAL_FACTOR, _PANEL_COLUMNS = 1200, 256
# A point whose curvature times the trace of K is under this is left out of that factor.
_NEGLIGIBLE_CURVATURE = 1e-3


class KernelPreconditioner:
    """``condition`` bounds the condition number. A ``quadratic`` loss has one ``h`` throughout.

    ``memory`` is the bytes for features, factors and kept kernel values together.
    """

    def __init__(
        self,
        K: KernelMatrix,
        intercept: bool,
        condition: float,
        quadratic: bool,
        budget: Budget,
        memory: float,
    ) -> None:
        self.budget, self._memory = budget, memory
        self.K, self.intercept, self._steps = K, intercept, 1 if quadratic else _USUAL_STEPS
        types: list[Any] = [np.float32, np.float64] if in_float32_range(K.diagonal.sum()) else [np.float64]
        suitable = (dtype for dtype in types if condition * np.finfo(dtype).eps <= _MOST_CHOLESKY_ERROR)
        self._cholesky_type = next(suitable, None) if K.positive else None
        self._rank: float = 0  # of the features, or infinite for Cholesky's factor
        self._features: Design | None = None
        self._curvatures: Floats = np.zeros((0, K.count))
        self._groups: list[list[int]] = []  # of the functions that have the same h, and so one factor
        self._inverses: list[Inverse] = []

    def set_curvatures(self, curvatures: Floats) -> None:
        """``h``, with a row for each function."""
        if np.array_equal(curvatures, self._curvatures):
            return
        groups: dict[bytes, list[int]] = {}
        for function, row in enumerate(curvatures):
            groups.setdefault(row.tobytes(), []).append(function)
        self._curvatures, self._groups = curvatures, list(groups.values())
        if not self._rank or (math.isinf(self._rank) and not self._cholesky_fits()):
            self._start()
        self._factorise()

    def improve(self, products: float) -> None:
        """Moves to a better kind or rank if that should pay, when about so many ``products`` remain."""
        if self._features is None or 2 * self._features.width < self._rank:  # K has no more rank to give
            return
        # The forecast is rough, so the rank at most doubles.
        choices = [
            rank for rank in self._choices() if self._rank < rank <= 2.1 * self._rank or math.isinf(rank)
        ]
        costs = {rank: self._cost(rank, products, self._rank) for rank in choices}
        if costs and min(costs.values()) < products * self._product_cost(self._rank):
            self._use(min(costs, key=costs.__getitem__))
            self._factorise()

    def __call__(self, residuals: Floats) -> tuple[Floats, Floats]:
        steps, shifts = np.empty_like(residuals), np.empty(len(residuals))
        for group, inverse in zip(self._groups, self._inverses, strict=True):
            steps[group], shifts[group] = inverse(residuals[group])
        return steps, shifts

    def _start(self) -> None:
        stiffness = (self._curvatures @ self.K.diagonal).max()
        products = np.fmin(stiffness**_STIFFNESS_EXPONENT, _MOST_GUESSED_PRODUCTS)
        choices = self._choices()
        cost = partial(self._cost, products=products, at_rank=_RANKS[0])
        best = min(choices, key=cost)
        if math.isinf(best) and cost(best) > _FACTOR_PER_TRIAL * cost(choices[0], products=0):
            self._use(choices[0])
            assert self._features
            left_out = self.K.diagonal - (self._features.norms - self.intercept)
            if (self._curvatures @ left_out).max() < _MOST_STIFFNESS_LEFT:
                return
        self._use(best)

    def _choices(self) -> list[float]:
        K = self.K
        most = min(
            K.count,
            _FEATURE_SHARE * K.memory / K.feature_bytes(1),
            math.sqrt(_FACTOR_SHARE * K.memory / (8 * len(self._groups))),
        )
        ranks: list[float] = (
            sorted({max(int(min(rank, most)), 1) for rank in _RANKS}) + [math.inf] * self._cholesky_fits()
        )
        affordable = _COST_PER_SECOND_LEFT * self.budget.seconds_left()
        return ranks[:1] + [rank for rank in ranks[1:] if self._cost(rank, 0, rank) <= affordable]

    def _cholesky_fits(self) -> bool:
        if not self._cholesky_type:
            return False
        # The float64 matrix, a copy of some of its rows, and the factors.
        size = (16 + len(self._groups) * np.dtype(self._cholesky_type).itemsize) * self.K.count**2
        return bool(size <= self._memory)

    def _room(self, rank: float) -> float:
        """The bytes that features of this rank leave for kernel values."""
        return self._memory - self.K.feature_bytes(rank) - 8 * (len(self._groups) + 4) * rank**2

    def _cost(self, rank: float, products: float, at_rank: float) -> float:
        """Of the rest of the fit at one rank, given the ``products`` that it would take at another."""
        K, factors = self.K, self._steps * len(self._groups)
        if math.isinf(rank):
            factor = K.count**3 / 6 * np.dtype(self._cholesky_type).itemsize / 4 + 4 * FETCH_COST * K.count**2
            product = _PRODUCT_OVERHEAD + K.count**2 * (2 * FETCH_COST + 4 * len(self._curvatures))
            return factors * factor + min(self._steps * _PRODUCTS_AFTER_CHOLESKY, products) * product
        making = K.count * rank * (K.cost + 4 * FETCH_COST + (1 + factors) * rank / 2) * (1 if K.rough else 2)
        products *= math.pow(at_rank / rank, _RANK_EXPONENT)
        return _FEATURES_OVERHEAD + making + products * self._product_cost(rank)

    def _product_cost(self, rank: float) -> float:
        K, functions = self.K, len(self._curvatures)
        passes = 2 * K.count * rank * (FETCH_COST * len(self._groups) + 2 * functions)
        return _PRODUCT_OVERHEAD + passes + K.product_cost(functions, self._room(rank))

    def _use(self, rank: Any) -> None:
        self._rank, self._features, self._inverses = rank, None, []
        if math.isinf(rank):
            self.K.keep_whole()
        else:
            self.K.keep_triangle(len(self._curvatures), self._room(rank))
            self._features = Design(self.K.features(rank), float(self.intercept), self.K.engine.threads)

    def _factorise(self) -> None:
        self._inverses = []
        factorise = (
            self._exact_inverse if self._features is None else partial(_low_rank_inverse, self._features)
        )
        try:
            self._inverses = [factorise(self._curvatures[group[0]]) for group in self._groups]
        except np.linalg.LinAlgError:
            if self._features is not None:
                raise
            self._cholesky_type = None  # K is not positive after all
            self._start()
            self._factorise()

    def _exact_inverse(self, curvature: Floats) -> Inverse:
        K, curved = self.K, curvature * self.K.diagonal.sum() > _NEGLIGIBLE_CURVATURE
        (rows,), (flat,) = curved.nonzero(), (~curved).nonzero()
        if not len(rows):
            return lambda residuals: (residuals, np.zeros(len(residuals)))
        matrix, ridge = K.gram(rows, self._cholesky_type), 1 / curvature[rows]
        matrix.flat[:: len(rows) + 1] += ridge
        _factorise_in_place(matrix, K.engine.threads)
        of_ones = _solve(matrix.T, np.ones((1, len(rows)))) if self.intercept else None

        def inverse(residuals: Floats) -> tuple[Floats, Floats]:
            steps, shifts, targets = residuals.copy(), np.zeros(len(residuals)), residuals[:, rows] * ridge
            if len(flat):
                targets -= K.times(residuals[:, flat], flat, rows)
            steps[:, rows] = _solve(matrix.T, targets)
            if of_ones is not None:
                shifts = steps.sum(axis=1) / of_ones.sum()
                steps[:, rows] -= shifts[:, None] * of_ones
            return steps, shifts

        return inverse


def _solve(root: Any, targets: Floats) -> Floats:
    """Each row of ``targets`` over ``rootᵀ root``. SciPy's checks would take longer than a small solve."""
    solve = lapack.spotrs if root.dtype == np.float32 else lapack.dpotrs
    return np.asarray(solve(root, targets.T)[0].T, float)


def _low_rank_inverse(features: Design, curvature: Floats) -> Inverse:
    """By Woodbury's identity. The intercept is a constant feature without a penalty."""
    rows, ridge = np.flatnonzero(curvature > 0), np.ones(features.width)
    if features.constant and len(rows):
        ridge[-1] = 1e-30 * curvature.sum()
    root = np.asfortranarray(
        hessian_root(features, Curvature(rows, curvature[rows], 1.0), ridge, features.X.dtype)
    )

    def inverse(residuals: Floats) -> tuple[Floats, Floats]:
        weights = _solve(root, features.combine(residuals.T))
        return residuals - curvature * features.scores(weights).T, weights[:, -1] * features.constant

    return inverse


def _factorise_in_place(matrix: Any, threads: int) -> None:
    """Cholesky's factor replaces the lower triangle. Each panel of columns is work for all the threads."""
    size, invert = len(matrix), lapack.strtri if matrix.dtype == np.float32 else lapack.dtrtri

    def update(below: Any, panel: slice, rows: slice) -> None:
        below[rows, panel] -= below[rows, : panel.start] @ matrix[panel, : panel.start].T

    def divide(below: Any, inverse: Any, rows: slice) -> None:
        below[rows] = below[rows] @ inverse

    for panel in pieces(size, size if size <= _LARGEST_SERIAL_FACTOR else _PANEL_COLUMNS):
        check_deadline()
        if panel.start:
            by_panels(partial(update, matrix[panel.start :], panel), size - panel.start, threads)
        root = cholesky(matrix[panel, panel].T, overwrite_a=True, check_finite=False)
        matrix[panel, panel] = root.T
        if panel.stop < size:
            by_panels(
                partial(divide, matrix[panel.stop :, panel], invert(root)[0]), size - panel.stop, threads
            )
