"""A one-against-one problem that is confined to some of its pairs of classes."""

from dataclasses import dataclass, field, fields
from functools import cached_property

from widemargin._arrays import Indices
from widemargin.problems.problem import Problem
from widemargin.problems.reductions import Reduction


@dataclass(frozen=True, eq=False)
class _ChosenPairs(Reduction):
    whole: Reduction
    chosen: Indices

    @cached_property
    def sides(self) -> Indices:
        return self.whole.sides[self.chosen]

    @cached_property
    def slots(self) -> Indices:
        return self.whole.slots[self.chosen]


def only_pairs(whole: Reduction, chosen: Indices) -> Reduction:
    """With only the problems at these positions, which ascend."""
    return _ChosenPairs(whole.labels, whole.weights, whole.n_classes, True, whole, chosen)


@dataclass(frozen=True, eq=False)
class SomePairs(Problem):
    """``chosen`` are positions among the problems of the usual `Problem.reduction`."""

    chosen: Indices = field(kw_only=True)

    @staticmethod
    def of(problem: Problem, chosen: Indices) -> "SomePairs":
        return SomePairs(
            **{each.name: getattr(problem, each.name) for each in fields(problem)}, chosen=chosen
        )

    @cached_property
    def reduction(self) -> Reduction:
        return only_pairs(super().reduction, self.chosen)
