"""What every kernel fit starts from, and what it ends with."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices, Matrix, sparse
from widemargin.engines import FEWEST_FOR_FLOAT32, make_engine
from widemargin.engines.array.values import count, take
from widemargin.engines.base import Engine
from widemargin.models.expansion import linear_weights
from widemargin.problems.budget import Budget
from widemargin.solvers.formulations.machines import Machines

# A table of coefficients with more entries than this is kept sparse, if over half of them are zero.
_SMALL_TABLE = 1 << 15


def training_engine(X: Matrix, kernel: Any, tol: float, *, balanced: bool, **options: Any) -> Engine:
    """``balanced``: each function's coefficients will sum to zero. ``options`` are `make_engine`'s."""
    return make_engine(X, kernel, tol=tol * (count(X) >= FEWEST_FOR_FLOAT32), may_shift=balanced, **options)


@dataclass(frozen=True, eq=False)
class Fit:
    """A model in LIBSVM's order and signs. ``machines`` has its intercepts and its certificate."""

    machines: Machines
    support: Indices  # grouped by class
    n_support: Indices  # for each class
    vectors: Any  # the rows ``support`` in their own type, unless the kernel is precomputed
    dual_coef: Matrix  # a row for each function, or for pairs the table of `models.pairs`. It may be sparse
    sigmoids: Floats = field(default_factory=lambda: np.empty((2, 0)))  # Platt's A and B for each pair
    epsilon: float = 0.0  # half the width of the tube that ν-regression found


@dataclass(frozen=True, eq=False)
class Training:
    X: Matrix
    kernel: Any
    engine: Engine
    budget: Budget

    def finish(
        self, machines: Machines, support: Indices, n_support: Indices, rows: Indices, height: int
    ) -> Fit:
        """Lay out a model. Each of its coefficients goes to one of ``rows`` of a table of this ``height``."""
        self.engine.forget()
        places = np.empty(self.engine.n_points, dtype=np.int64)
        places[support] = np.arange(len(support))
        columns = places[machines.points]
        vectors = np.empty((0, 0)) if isinstance(self.kernel, str) else take(self.X, support)
        if self.engine.origin is not None and machines.finite:
            # The solver saw points relative to that origin, and the intercepts must be for the data's own.
            shape = len(machines.intercepts), len(support)
            beta = _table(machines.coefficients, machines.functions, columns, shape)
            shifts = linear_weights(beta, vectors) @ self.engine.origin
            machines = replace(machines, intercepts=machines.intercepts - shifts)
        dual_coef = _table(machines.coefficients, rows, columns, (height, len(support)))
        return Fit(machines, support, n_support, vectors, dual_coef)

    def finish_single(self, machine: Machines) -> Fit:
        """The same for one function, without classes."""
        return self.finish(machine, machine.points, np.array([len(machine.points)]), machine.functions, 1)


def _table(values: Floats, rows: Indices, columns: Indices, shape: tuple[int, int]) -> Matrix:
    if shape[0] * shape[1] > max(_SMALL_TABLE, 2 * len(values)):
        index = np.int32 if len(values) < 2**31 else np.int64
        return sparse.csr_array((values, (rows.astype(index), columns.astype(index))), shape=shape)
    table = np.zeros(shape)
    table[rows, columns] = values
    return table
