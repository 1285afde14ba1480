"""Held-out scores for very many classes, at a cost in proportion to the classes.

Most pairs of classes are never confused, and their held-out scores say little. So all the pairs are solved
without folds, and then only each class's *rivals* are cross-validated: the classes that it was hardest to
separate from, by the pairs' objectives.
"""

from dataclasses import replace

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.engines.base import Engine
from widemargin.models.pairs import class_pairs, pair_index
from widemargin.problems.budget import Budget
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Entries, Solution
from widemargin.problems.some_pairs import SomePairs
from widemargin.solvers.formulations.classes import solve_classes
from widemargin.solvers.formulations.resuming import Resumption

# With half as many, 200 classes that overlap much had a log loss 3% higher.
_RIVALS_PER_CLASS = 32
# Up to this many classes, the rivals would be most of the pairs.
_MOST_CLASSES_ALL_FOLDED = 2 * _RIVALS_PER_CLASS


def solve_with_rivals(
    problem: Problem,
    engine: Engine,
    budget: Budget,
    start: Entries | None,
    resumption: Resumption | None = None,
) -> Solution:
    """`solve_classes`, but that the held-out scores of pairs that are not rivals may be NaN."""
    if problem.folds is None or problem.scheme != "ovo" or len(problem.present) <= _MOST_CLASSES_ALL_FOLDED:
        return solve_classes(problem, engine, budget, start, resumption)
    solution = solve_classes(
        replace(problem, folds=None), engine, replace(budget, again=True), start, resumption
    )
    if budget.late():
        return solution
    rivals = SomePairs.of(problem, _rivals(solution.primal[problem.reduction.slots], len(problem.present)))
    wanted = np.isin(solution.weights.functions, rivals.reduction.slots, kind="table")
    start = solution.weights.only(wanted)
    held_out = solve_classes(rivals, engine, replace(budget, certify=False, report=None), start).held_out
    return replace(solution.out_of_time() if budget.late() else solution, held_out=held_out)


def _rivals(difficulty: Floats, k: int) -> Indices:
    """The positions of the pairs that are among the hardest of either of their classes."""
    table, (first, second) = np.full((k, k), -np.inf), class_pairs(k).T
    table[first, second] = table[second, first] = difficulty
    hardest = np.argpartition(-table, _RIVALS_PER_CLASS)[:, :_RIVALS_PER_CLASS]
    return np.unique(pair_index(np.arange(k)[:, None], hardest, k))
