"""The sizes of a low-rank fit's stages, and the order in which they take the rows."""

from typing import NamedTuple

import numpy as np

from widemargin._arrays import Indices
from widemargin.problems.problem import Problem

# Each stage has this many times the basis points of the last, whose model is then still a good start.
_BASIS_GROWTH = 3
# Once the basis is whole, each stage has this many times the rows, so the earlier ones cost little in all.
_ROW_GROWTH = 8
# A stage has this many rows for each basis point that it chooses. Fewer make the greedy choice overfit.
_ROWS_PER_BASIS_POINT = 16
# No time limit stops the start of the first stage, so it has at most about these many points and rows.
_FIRST_BASIS, _FIRST_ROWS = 100, 5000
# Every stage has at least this many rows for each class, since fewer say little of where a class lies.
_FEWEST_ROWS_PER_CLASS = 5


class Stage(NamedTuple):
    """A ``rehearsal`` comes just before the last stage, and leaves it as few passes as it can."""

    rows: int
    components: int
    rehearsal: bool = False


def plan_stages(problem: Problem, components: int, costly_rows: int) -> list[Stage]:
    """The last stage is the whole fit, in which ``costly_rows`` need their kernel values in every pass."""
    rows = len(problem.rows)
    fewest_rows = 1 if problem.classes is None else _FEWEST_ROWS_PER_CLASS * len(problem.present)
    stages = [Stage(rows, min(components, rows))]

    def sample_for(components: int) -> int:
        return min(rows, max(_ROWS_PER_BASIS_POINT * components, fewest_rows, _FIRST_ROWS // _ROW_GROWTH))

    while stages[-1].rows // _ROW_GROWTH >= 1.5 * sample_for(components):
        stages.append(Stage(stages[-1].rows // _ROW_GROWTH, components))
    rehearsal = stages[1] if len(stages) > 1 else Stage(sample_for(components), components)
    if rehearsal.rows < costly_rows:
        stages[1:2] = [rehearsal._replace(rehearsal=True)]
    first_basis = _FIRST_BASIS if components >= rows else min(_FIRST_BASIS, max(components - 1, 1))
    while (last := stages[-1]).components > first_basis or last.rows > max(_FIRST_ROWS, fewest_rows):
        stages.append(Stage(sample_for(last.components), -(-last.components // _BASIS_GROWTH)))
    return stages[::-1]


def shuffled(problem: Problem, rows: Indices, rng: np.random.Generator) -> Indices:
    """With one row of each class at the front, so that every sample has all the classes."""
    order = rng.permutation(rows)
    if problem.classes is None:
        return order
    positions = np.full(len(problem.classes), len(order))
    np.minimum.at(positions, problem.y[order], np.arange(len(order)))
    positions = positions[positions < len(order)]
    return np.concatenate([order[positions], np.delete(order, positions)])


def rows_of_rare_classes(problem: Problem, order: Indices, sample: Indices, components: int) -> Indices:
    """Rows beyond the ``sample``, for each class that has too few there to fill its share of the basis."""
    if problem.classes is None:
        return order[:0]
    wanted = max(components // len(problem.present), _FEWEST_ROWS_PER_CLASS)
    missing = np.maximum(wanted - np.bincount(problem.y[sample], minlength=len(problem.classes)), 0)
    if not missing[problem.present].any():
        return order[:0]
    rest = order[len(sample) :]
    rest = rest[missing[problem.y[rest]] > 0]
    rest = rest[np.argsort(problem.y[rest], kind="stable")]
    labels = problem.y[rest]
    return np.asarray(rest[np.arange(len(rest)) - np.searchsorted(labels, labels) < missing[labels]])
