"""Leave-one-out, from the solution on all the rows.

At an optimum, each row's coefficient ``β`` and its score ``g`` lie on a staircase of five *states*. In the
even ones ``β`` is fixed, at its lower bound, at zero or at its upper bound. In the odd ones it is free, and
``g`` is fixed at the target, or at an edge of the tube. A hinge has only three of the states. Under a squared
loss, ``g`` and ``K`` include the dual's diagonal term.

Call the change in a row's fixed quantity its *input*, and that in the other its *output*, with the sign of
``β`` reversed. While no row changes state, the outputs are a symmetric matrix times the inputs. With ``F``
the free rows, ``B`` the others, and ``M`` the matrix ``K_FF`` with a border for the intercept, that
*tableau* is

    [ −M⁻¹        M⁻¹ K_FB             ]
    [ K_BF M⁻¹    K_BB − K_BF M⁻¹ K_FB ]

So one factor of ``M`` serves all the rows. native/matrix/left_out.cpp takes each row's ``β`` to zero, and
follows the changes of state. The dual loop solves whichever rows that leaves, from the full solution.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import linalg

from widemargin import native
from widemargin._arrays import Flags, Floats, Indices, pieces
from widemargin.engines.base import Engine
from widemargin.engines.nystrom import kernel_block
from widemargin.engines.qps import Blocks
from widemargin.native.deadline import check_deadline
from widemargin.native.parallel import in_threads
from widemargin.problems.budget import Budget
from widemargin.problems.losses import BoxLoss
from widemargin.problems.problem import Problem
from widemargin.problems.reductions import BATCH_VARIABLES
from widemargin.problems.solution import Entries, FoldScores, Solution
from widemargin.solvers.formulations.side_by_side import (
    BYTES_PER_ROW,
    SideBySide,
    count_functions,
    targets_and_weights,
)
from widemargin.solvers.threads import serial_blas

# Equal rows, or a kernel of low rank, make M singular. So K gets a ridge, which may move a score by this
# share of the tolerance.
_RIDGE_SHARE_OF_TOL = 0.05
# Where many rows tie on the margin, the ridge alone would free them all, one by one. So each must first move
# by this share of the tolerance.
_LEAST_GAP_SHARE_OF_TOL = 0.1
# A ridge that is a smaller share of the kernel's values would be lost in rounding.
_LEAST_RIDGE = 1e-13
# A tableau takes as long as the dual loop does to leave out one row for every so many free variables.
_FREE_VARIABLES_PER_ROW_TO_PIVOT = 100
# Rows that are far from the margin seldom change state. So at first the tableau has only the nearest: this
# many for each free variable, and the second number more.
_NEAR_ROWS_PER_FREE_VARIABLE, _MORE_NEAR_ROWS = 2, 200
# The tableau takes this share of the memory. The rest is for the paths that are being followed.
_TABLEAU_MEMORY_SHARE = 0.7
# If it cannot hold every row, the nearest get this share of it, and the others take turns in the rest.
_NEAR_SHARE_OF_ROWS = 0.85
# A thread computes this many rows of the tableau at a time: enough for a quick matrix product.
_ROWS_PER_PRODUCT = 256
# The threads' products take room too, so they have only one row for this many of the tableau's.
_ROWS_PER_SCRATCH_ROW = 20


def left_out_scores(
    problem: Problem,
    solution: Solution,
    rows: Indices,
    engine: Engine,
    budget: Budget,
    memory: int,
    signs_only: bool,
) -> FoldScores:
    """As `Fitter.left_out`. ``solution`` is that of the problem, and ``memory`` is in bytes."""
    count, entries = count_functions(problem), solution.weights
    starts, changed, converged = entries.functions.searchsorted(np.arange(count + 1)), [], True
    for function in range(count):
        own = targets_and_weights(
            problem, problem.y[None], problem.row_weights[None], slice(function, function + 1)
        )
        (targets, weights), beta = (each[0, 0] for each in own), np.zeros(len(problem.weights))
        span, points = slice(*starts[function : function + 2]), np.flatnonzero(weights)
        beta[entries.points[span]] = entries.values[span]
        if len(wanted := np.flatnonzero(weights[rows])):
            parts = points, targets[points], weights[points], beta[points], solution.intercepts[function]
            fit = _Function(problem, engine, budget, memory, *parts)
            scores, found = fit.left_out(points.searchsorted(rows[wanted]), signs_only)
            changed.append(Entries(np.full(len(wanted), function), wanted, scores))
            converged &= found
    none = Entries(rows[:0], rows[:0], np.empty(0))
    functions, positions, values = map(np.concatenate, zip(none, *changed, strict=True))
    support, table = entries.matrix(count)

    def scores_of(asked: Indices) -> Floats:
        """A row keeps its score under the functions that it had no part in."""
        scores, places = np.tile(solution.intercepts[:, None], len(asked)), np.full(len(rows), -1)
        places[asked] = np.arange(len(asked))
        if (known := places[positions] >= 0).sum() < scores.size and len(support):
            scores += engine.product(support, table, rows[asked])
        scores[functions[known], places[positions[known]]] = values[known]
        return scores

    return FoldScores(converged and solution.all_converged, scores_of)


@dataclass(frozen=True, eq=False)
class _Function:
    """One function's problem and its solution. The arrays have an entry for each of its ``points``."""

    problem: Problem
    engine: Engine
    budget: Budget
    memory: int
    points: Indices
    targets: Floats
    weights: Floats
    beta: Floats
    intercept: float

    @cached_property
    def _values(self) -> Floats:
        """``Kβ``."""
        support = np.flatnonzero(self.beta)
        if not len(support):
            return np.zeros(len(self.beta))
        return self.engine.scores(self.points[support], self.beta[support], self.points, exact=True)

    @cached_property
    def _loss(self) -> BoxLoss:
        problem, hinge = self.problem, self.problem.classes is not None
        return BoxLoss(self.targets, problem.C * self.weights, problem.squared, hinge, problem.epsilon)

    @cached_property
    def _box(self) -> tuple[Floats, Floats]:
        (lower, upper), (above, below) = self._loss.box(), self.problem.slopes
        return below * lower, above * upper

    def left_out(self, wanted: Indices, signs_only: bool) -> tuple[Floats, bool]:
        """The scores at these positions among the points, and whether all were found to the tolerance."""
        scores, pending = self._values[wanted] + self.intercept, self.beta[wanted] != 0
        signs = self.targets[wanted]
        if signs_only:  # Leaving a row out never helps it, so one on the wrong side stays there.
            pending &= signs * scores > 0
        # Without free variables, the intercept is the middle of a range that any row may bound.
        least_free, (lower, upper) = 2 * self.problem.intercept, self._box
        free = (lower < self.beta) & (self.beta < upper) & (self.beta != 0)
        if free.sum() < least_free:
            pending[:] = True
        elif pending.sum() * _FREE_VARIABLES_PER_ROW_TO_PIVOT > free.sum():
            scores[pending] = self._pivoted(wanted[pending], free, least_free)
            pending = np.isnan(scores)
        if self.problem.classes is not None:  # A class that loses its only row has no function.
            pending |= np.where(signs > 0, (self.targets > 0).sum(), (self.targets < 0).sum()) == 1
        solver = SideBySide(self.problem, Blocks.single(self.points), self.engine, self.budget)
        most = min(BATCH_VARIABLES, self.memory // (3 * BYTES_PER_ROW)) // len(self.points)
        places, converged = np.flatnonzero(pending), True
        for part in pieces(len(places), max(most, 1)):
            rows = wanted[places[part]]
            folds, weights = np.arange(len(rows)), np.tile(self.weights, (len(rows), 1))
            weights[folds, rows] = 0
            targets, near = np.broadcast_to(self.targets, weights.shape), (self.beta, self._values)
            scores[places[part]], found = solver.scores(0 * folds, targets, weights, (folds, rows), near)
            converged &= bool(found.all())
        return scores, converged

    def _staircase(self, free: Flags, g: Floats) -> dict[str, Any]:
        """Each row's ``β`` and state, how far its output is from the state's ends, and the inner widths."""
        (lower, upper), beta, epsilon = self._box, self.beta, self.problem.epsilon
        top = np.where(lower < 0, self.targets + epsilon, np.inf)
        bottom = np.where(upper > 0, self.targets - epsilon, -np.inf)
        states = (2 + np.sign(beta) * (2 - free)).astype(np.int8)
        endless, zero, outputs = np.full(len(beta), np.inf), np.zeros(len(beta)), np.where(free, -beta, g)
        low = states.choose([top, zero, bottom, -upper, -endless])
        high = states.choose([endless, -lower, top, zero, bottom])
        # A violation within the tolerance counts as none, as if the row's target were that much nearer.
        least = np.where(free, 0, _LEAST_GAP_SHARE_OF_TOL * self.budget.tol)
        gaps = {"below": np.maximum(outputs - low, least), "above": np.maximum(high - outputs, least)}
        return gaps | {"beta": beta, "states": states, "widths": np.c_[-lower, top - bottom, upper]}

    def _pivoted(self, wanted: Indices, free: Flags, least_free: int) -> Floats:
        """The scores at these positions, or NaN where pivoting fails."""
        n, m, engine = len(self.points), int(free.sum()), self.engine
        ridge = _RIDGE_SHARE_OF_TOL * self.budget.tol / np.abs(self.beta).max()
        diagonal = np.zeros(n) if self._loss.diagonal is None else self._loss.diagonal
        # The factor, and a copy while it is made, take their room from the tableau's.
        most_rows = min(int(_TABLEAU_MEMORY_SHARE * self.memory / 8 - 2 * m * m) // n, n)
        most_near = n if most_rows == n else int(_NEAR_SHARE_OF_ROWS * most_rows)
        if most_near < max(m, 1) or ridge < _LEAST_RIDGE * engine.diagonal()[self.points].max():
            return np.full(len(wanted), np.nan)
        g = self._values + self.intercept + diagonal * self.beta
        arrays = self._staircase(free, g)
        order = np.argsort(np.where(free, -1, np.minimum(arrays["below"], arrays["above"])), kind="stable")
        arrays, ranks = {name: array[order] for name, array in arrays.items()}, order.argsort()[wanted]
        room = int((1 - _TABLEAU_MEMORY_SHARE) * self.memory / (16 * engine.threads))
        follow: Any = partial(
            native.core().leave_out, **arrays, least_free=least_free, room=room, threads=engine.threads
        )
        changes, near = (
            np.full(len(wanted), np.inf),
            min(_NEAR_ROWS_PER_FREE_VARIABLE * m + _MORE_NEAR_ROWS, most_near),
        )
        engine.forget()  # The tableau takes the place of its cache.
        with serial_blas(), suppress(linalg.LinAlgError):
            tableau = _Tableau(engine, self.points[order], (diagonal + ridge)[order], most_rows)
            tableau.factorise(m, self.problem.intercept)
            # An infinite change is that of a path which needed a row that the tableau lacked.
            while len(pending := np.flatnonzero(np.isinf(changes))):
                for turn, places in tableau.turns(ranks[pending], near):
                    changes[pending[turn]] = follow(tableau.rows, places, ranks[pending[turn]])
                if near == most_near:
                    break
                near = min(2 * near, most_near)
        # The path takes the ridge to zero with β, but the score that it starts from never had any.
        return np.where(np.isinf(changes), np.nan, g[wanted] + changes + ridge * self.beta[wanted])


class _Tableau:
    """Room for ``count`` rows of the tableau. ``diagonal`` adds to ``K``.

    The ``points`` come in order of their distance from the margin, which a point's *rank* gives.
    """

    def __init__(self, engine: Engine, points: Indices, diagonal: Floats, count: int) -> None:
        self._engine, self._points, self._diagonal = engine, points, diagonal
        self.rows = np.empty((count, len(points)))
        self._m = self._near = 0  # how many rows are of free variables, and how many are held for good
        self._piece = min(count // (_ROWS_PER_SCRATCH_ROW * engine.threads) + 1, _ROWS_PER_PRODUCT)

    def turns(self, ranks: Indices, near: int) -> Iterator[tuple[Indices, Indices]]:
        """Holds the rows of the ``near`` first ranks, and beside them those of the other ``ranks`` in turns.

        Yields some positions among the ``ranks``, with the place of every point's row, or −1.
        """
        self._fill(np.arange(self._near, near), self._near)
        everyone, far, self._near = np.arange(len(self._points)), np.flatnonzero(ranks >= near), near
        yield np.flatnonzero(ranks < near), np.where(everyone < near, everyone, -1)
        for part in pieces(len(far), max(min(len(self.rows) - near, near), 1)):
            places, guests = np.where(everyone < near, everyone, -1), ranks[far[part]]
            self._fill(guests, near)
            places[guests] = near + np.arange(len(guests))
            yield far[part], places

    def _write_kernel_rows(self, ranks: Indices, first: int) -> Floats:
        rows, points = self.rows[first : first + len(ranks)], self._points
        for part in pieces(len(ranks), self._piece):
            rows[part] = kernel_block(self._engine, points[ranks[part]], points, exact=True)
        rows[np.arange(len(ranks)), ranks] += self._diagonal[ranks]
        return rows

    def factorise(self, m: int, intercept: bool) -> None:
        """Writes the rows of the ``m`` free variables, which come first."""
        rows, self._m, self._near = self._write_kernel_rows(np.arange(m), 0), m, m
        factor = linalg.cho_factor(rows[:, :m], check_finite=False)
        rows[:, :m] = 0
        np.fill_diagonal(rows, -1)
        # The intercept is one more free variable, whose row of K is all ones, but zero on the diagonal.
        pulls, self._of_intercept = linalg.cho_solve(factor, np.ones(m)), np.zeros(len(self._points))
        if intercept:
            self._of_intercept = (pulls @ rows - (np.arange(len(self._points)) >= m)) / pulls.sum()

        def solve(part: slice) -> None:
            columns = rows[:, part] - self._of_intercept[part]
            rows[:, part] = linalg.cho_solve(factor, columns, check_finite=False)

        self._in_pieces(solve, len(self._points))

    def _fill(self, ranks: Indices, first: int) -> None:
        """Writes the rows of some variables that are not free, from place ``first`` on."""
        rows, m = self._write_kernel_rows(ranks, first), self._m

        def eliminate(part: slice) -> None:
            rows[part, m:] -= rows[part, :m] @ self.rows[:m, m:] + self._of_intercept[m:]
            rows[part, :m] = self.rows[:m, ranks[part]].T

        self._in_pieces(eliminate, len(ranks))

    def _in_pieces(self, task: Callable[[slice], None], size: int) -> None:
        for _ in in_threads(task, list(pieces(size, self._piece)), self._engine.threads):
            check_deadline()
