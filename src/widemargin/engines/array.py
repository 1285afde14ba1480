"""The engine in NumPy. It serves kernels that have no formula, and is the reference for the native engine."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from scipy import sparse

from widemargin import native
from widemargin._arrays import Floats, Indices, Matrix
from widemargin.engines.base import GRAM_SHARE, Engine, Ledger, Measures, Survey, WorkingSets, most_variables
from widemargin.engines.programs import Blocks, Programs, offsets_of
from widemargin.engines.values import BLOCK_COLUMNS, BLOCK_ROWS, Values, count, take


def _pieces(size: int, most: int) -> Iterator[slice]:
    return (slice(first, first + most) for first in range(0, size, most))


class ArrayEngine(Engine):
    def __init__(self, values: Values, budget: int) -> None:
        self.n_points, self._values = values.n_points, values
        # The Gram matrix is copied once, for the inner solver.
        self.most_variables = most_variables(budget, 16)
        self._room = budget * (1 - GRAM_SHARE) / 8
        # However few the points, a user's function is never asked for the whole matrix.
        self._block_rows = int(np.clip(self.n_points // 2, 1, BLOCK_ROWS))
        self._blocks: Blocks | None = None
        self._rows: OrderedDict[tuple[int, int], Floats] = OrderedDict()
        self._kept = 0

    def block(self, rows: Indices, columns: Indices) -> Floats:
        out = np.empty((len(rows), len(columns)))
        for down in _pieces(len(rows), self._block_rows):
            for across in _pieces(len(columns), BLOCK_COLUMNS):
                out[down, across] = self._values.block(rows[down], columns[across])
        return out

    @cached_property
    def lengths(self) -> Floats:
        parts = (
            np.arange(self.n_points)[piece] for piece in _pieces(self.n_points, min(self._block_rows, 64))
        )
        return np.sqrt(np.abs(np.concatenate([self._values.block(part, part).diagonal() for part in parts])))

    def gram(self, points: Indices) -> Floats:
        return self.block(points, points)

    def product(
        self, columns: Indices, coefficients: Matrix, rows: Indices | None = None, exact: bool = False
    ) -> Floats:
        chosen = np.arange(self.n_points) if rows is None else rows
        return self._sum(
            coefficients, len(chosen), lambda down, across: self._values.block(columns[down], chosen[across])
        )

    def expansion(self, coefficients: Matrix) -> Callable[[Matrix], Floats]:
        points = np.arange(self.n_points)
        return lambda X: self._sum(
            coefficients, count(X), lambda down, across: self._values.against(points[down], take(X, across))
        )

    def _sum(self, coefficients: Matrix, size: int, block: Callable[[slice, slice], Floats]) -> Floats:
        weights = sparse.csc_array(coefficients)
        out = np.zeros((weights.shape[0], size))
        for down in _pieces(weights.shape[1], self._block_rows):
            part = weights[:, down]
            for across in _pieces(size, BLOCK_COLUMNS):
                out[:, across] += part @ block(down, across)
        return out

    def open(self, programs: Programs, beta: Floats, gradient: Floats) -> Ledger:
        if self._blocks is not programs.frame.blocks:
            self._blocks, self._rows, self._kept = programs.frame.blocks, OrderedDict(), 0
        return ArrayLedger(self, programs, beta, gradient)

    def rows_against(self, block: int, points: Indices) -> Iterator[tuple[int, Floats]]:
        """Each point's position in ``points`` and its values against a block, through a least-recently-used cache."""
        assert self._blocks is not None
        columns = self._blocks.points[self._blocks.offsets[block] : self._blocks.offsets[block + 1]]
        missing = []
        for position, point in enumerate(points.tolist()):
            if (block, point) in self._rows:
                self._rows.move_to_end((block, point))
                yield position, self._rows[block, point]
            else:
                missing.append(position)
        for piece in _pieces(len(missing), max(1, BLOCK_ROWS * BLOCK_COLUMNS // len(columns))):
            for position, row in zip(
                missing[piece], self.block(points[missing[piece]], columns), strict=True
            ):
                if (key := (block, int(points[position]))) not in self._rows:
                    self._rows[key] = row.copy()
                    self._kept += len(row)
                while self._kept > self._room:
                    self._kept -= len(self._rows.popitem(last=False)[1])
                yield position, row


class ArrayLedger(Ledger):
    def __init__(self, engine: ArrayEngine, programs: Programs, beta: Floats, gradient: Floats) -> None:
        self._engine, self._programs, self.beta, self._gradient = engine, programs, beta, gradient
        self._diagonal = np.zeros_like(beta) if programs.diagonal is None else programs.diagonal
        self._group = np.zeros(len(beta), np.int8) if programs.group is None else programs.group
        self._signs = np.ones(len(beta), np.int8) if programs.signs is None else programs.signs

    def survey(self, which: Indices, bound: Indices, free: Indices) -> Survey:
        highest, lowest, level = (np.full((len(which), 2), value) for value in (-np.inf, np.inf, np.nan))
        sets, n_free = [], []
        for k, program in enumerate(which):
            span = self._programs.frame.span(program)
            signs, descent = self._signs[span], -self._signs[span] * self._gradient[span]
            up, down = (
                self.beta[span] < self._programs.upper[span],
                self.beta[span] > self._programs.lower[span],
            )
            rises, falls, is_free = np.where(signs > 0, up, down), np.where(signs > 0, down, up), up & down
            chosen = np.zeros(len(descent), dtype=bool)
            for g in range(max(self._programs.sums, 1)):
                member = self._group[span] == g
                for side, key in ((rises & member, descent), (falls & member, -descent)):
                    chosen[_steepest(np.flatnonzero(side & ~is_free), key, bound[k])] = True
                    chosen[_steepest(np.flatnonzero(side & is_free), key, free[k])] = True
                highest[k, g] = descent.max(where=rises & member, initial=-np.inf)
                lowest[k, g] = descent.min(where=falls & member, initial=np.inf)
                if (inside := chosen & is_free & member).any():
                    level[k, g] = descent[inside].mean()
            sets.append(span.start + np.flatnonzero(chosen))
            n_free.append(np.count_nonzero(chosen & is_free))
        working = WorkingSets(which, offsets_of([len(part) for part in sets]), np.concatenate(sets))
        return Survey(working, np.array(n_free, dtype=np.int64), highest, lowest, level)

    def solve(
        self, sets: WorkingSets, tolerance: Floats, steps: Indices, seconds: float
    ) -> tuple[Floats, Indices]:
        beta, taken, programs = (
            self.beta[sets.variables],
            np.zeros(len(steps), dtype=np.int64),
            self._programs,
        )
        for k in np.flatnonzero((steps > 0) & (sets.sizes > 0)):
            part = slice(sets.offsets[k], sets.offsets[k + 1])
            ids = sets.variables[part]
            data = (self._gradient, programs.lower, programs.upper, self._diagonal, self._group, self._signs)
            gram = self._engine.gram(programs.frame.points[ids])
            taken[k] = native.core().solve_given64(
                gram,
                beta[part],
                *(array[ids] for array in data),
                programs.sums,
                tolerance[k],
                int(steps[k]),
                seconds,
            )
        return beta, taken

    def move(self, sets: WorkingSets, beta: Floats) -> Floats:
        frame, change = self._programs.frame, np.zeros(len(sets.which))
        for k, program in enumerate(sets.which):
            part = slice(sets.offsets[k], sets.offsets[k + 1])
            moved = beta[part] != self.beta[sets.variables[part]]
            ids, values = sets.variables[part][moved], beta[part][moved]
            step, before = values - self.beta[ids], self._gradient[ids]
            self.beta[ids] = values
            self._gradient[ids] += self._diagonal[ids] * step
            first = frame.offsets[program]
            for block in frame.members[program]:
                size = frame.blocks.offsets[block + 1] - frame.blocks.offsets[block]
                for position, row in self._engine.rows_against(int(block), frame.points[ids]):
                    self._gradient[first : first + size] += step[position] * row
                first += size
            change[k] = step @ (before + self._gradient[ids]) / 2
        return change

    def measure(self, which: Indices, multipliers: Floats, caps: Floats) -> Measures:
        rows, programs = [], self._programs
        for k, program in enumerate(which):
            span = programs.frame.span(program)
            beta, gradient, linear, D = (
                self.beta[span],
                self._gradient[span],
                programs.linear[span],
                self._diagonal[span],
            )
            lower, upper = programs.lower[span], programs.upper[span]
            pull = -gradient - self._signs[span] * multipliers[k][self._group[span]]
            bound = np.where(pull > 0, upper, lower)
            step = np.where(np.isinf(bound), np.copysign(caps[k], bound), bound) - beta
            curved = D > 0
            step[curved] = np.clip(pull[curved] / D[curved], (lower - beta)[curved], (upper - beta)[curved])
            width = np.where(np.isinf(upper - lower), np.abs(beta), upper - lower)[
                (lower < beta) & (beta < upper)
            ]
            objective, norm = beta @ (gradient - linear) / 2, beta @ (gradient + linear - D * beta)
            rows.append((objective, norm, step @ (pull - D * step / 2), width.sum(), width @ width))
        return Measures(*np.array(rows).reshape(-1, 5).T)

    def gradient(self) -> Floats:
        return self._gradient

    def room(self) -> float:
        return self._engine._room


def _steepest(candidates: Indices, key: Floats, most: int) -> Indices:
    """Ties go by a hash of the position, so that a choice among equals is spread over sorted data."""
    if len(candidates) <= most:
        return candidates
    return candidates[np.lexsort((candidates * 2654435761 % (1 << 32), key[candidates]))[-most:]]
