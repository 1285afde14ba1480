"""The one path from a problem to a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from widemargin._arrays import Floats, Indices, Matrix, sparse
from widemargin.engines.array.values import take
from widemargin.fitting.calibration import Calibrator
from widemargin.models.expansion import KernelFunctions
from widemargin.models.linear import LinearFunctions
from widemargin.models.model import Model
from widemargin.models.rules import NEVER, EachLabel, Rule, Sign, class_rule
from widemargin.problems.budget import Budget
from widemargin.problems.problem import Problem
from widemargin.problems.solution import HeldOut, Solution

#: Held-out scores need no narrower gap than this.
HELD_OUT_GAP = 1e-2


@dataclass(frozen=True, eq=False)
class FoldScores:
    """What a fold's fit says of its held-out rows.

    Attributes
    ----------
    scores
        From positions among those rows to their scores, with a row for each function.
    winners
        Each row's class if that is known without its scores, and otherwise −1.
    """

    converged: bool
    scores: Callable[[Indices], Floats]
    winners: Indices | None = None


#: Given a path of changes to the problem, such as rising values of ``C``, and some of the folds: yields those
#: folds' scores at each step, or None where they are as at the last step. It ends early if time runs out.
FollowPath = Callable[[list[dict[str, Any]], list[int], Budget], Iterator[list[FoldScores] | None]]


class Fitter(ABC):
    """Holds the training rows, and whatever fits on them can share, such as a kernel cache.

    It fits any `Problem` on those rows. A subclass says how: by the dual loop, or by a primal method.
    """

    def __init__(self, X: Matrix) -> None:
        self.X = X

    @abstractmethod
    def solve(
        self,
        problem: Problem,
        budget: Budget,
        start: Solution | None = None,
        calibrator: Calibrator | None = None,
    ) -> Solution:
        """Given a ``calibrator``, it may add held-out scores, if it has a quicker way than `_held_out`."""

    @abstractmethod
    def model(self, problem: Problem, solution: Solution) -> Model:
        """The solution's functions, in a form that needs no training data, with the problem's rule."""

    def fit(
        self,
        problem: Problem,
        budget: Budget,
        start: Solution | None = None,
        calibrator: Calibrator | None = None,
    ) -> tuple[Model, Solution]:
        """``start`` may be of other rows, labels or ``C``. A ``calibrator`` adds probabilities."""
        solution = self.solve(problem, budget, start, calibrator)
        if not budget.again:
            self._forget()
        model = self.model(problem, solution)
        if not calibrator:
            return model, solution
        held_out = solution.held_out
        if held_out is None:
            held_out = self._held_out(problem, budget, model, calibrator.folds(problem))
            solution = solution.out_of_time() if budget.late() else solution
        return replace(model, calibration=calibrator.fit(problem, held_out)), solution

    def _held_out(self, problem: Problem, budget: Budget, model: Model, folds: Indices) -> HeldOut:
        """A row keeps the scores of ``model`` itself if it is in no fold, or if time runs out first."""
        scores, rough = model.scores(self.X), replace(budget, tol=max(budget.tol, HELD_OUT_GAP))
        for fold in range(folds.max() + 1):
            if not budget.late():
                part, rows = (
                    replace(problem, weights=problem.weights * (folds != fold)),
                    np.flatnonzero(folds == fold),
                )
                solution = self.solve(part, rough)
                if not budget.late():
                    scores[rows] = self.model(part, solution).scores(take(self.X, rows))
        return HeldOut(np.arange(len(folds)), scores.T)

    def paths(self, whole: Problem, folds: Sequence[Problem], tests: Sequence[Indices]) -> FollowPath:
        """For a search. A fold is ``whole`` with other weights, and each fit starts from the fold's last."""

        def of_fold(fold: int, changes: list[dict[str, Any]], budget: Budget) -> Iterator[FoldScores]:
            solution, X = None, take(self.X, tests[fold])
            for change in changes:
                if not budget.late():
                    solution = self.solve(problem := replace(folds[fold], **change), budget, solution)
                if budget.late() or not solution:
                    return
                scores = self.model(problem, solution).scores(X)
                yield FoldScores(bool(solution.converged.all()), lambda rows, scores=scores: scores[rows].T)  # type: ignore[misc]

        return lambda changes, chosen, budget: map(
            list, zip(*(of_fold(fold, changes, budget) for fold in chosen), strict=False)
        )

    def points(self, problem: Problem) -> Matrix:
        """The rows that take part."""
        return self.X if len(problem.rows) == len(problem.weights) else take(self.X, problem.rows)

    def _forget(self) -> None:  # noqa: B027
        """No more will be solved, so a cache can make room for the model."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:  # noqa: B027
        """Lets go of whatever is held in other processes or on a device."""


def model_for(problem: Problem, functions: LinearFunctions | KernelFunctions, intercepts: Floats) -> Model:
    """With the usual rule for the problem."""
    rule, classes = Rule(), problem.classes
    if problem.loss == "one_class":
        rule, classes = Sign(zero_is_positive=False), np.array([-1, 1])
    elif classes is not None:
        rule = EachLabel() if problem.multilabel else class_rule(len(classes), problem.scheme)
    return Model(functions, intercepts, rule, classes, loss=problem.loss)


def for_every_class(problem: Problem, solution: Solution, present: Indices | None = None) -> Solution:
    """From a solution of `Problem.reduced`, with a matrix of weights. A class that took no part never wins.

    If only two of several took part, both get their one function, each with its own sign.
    """
    if not problem.single_label:
        return solution
    present = problem.present if present is None else present
    if len(present) == len(problem.classes):
        return solution
    count = len(solution.intercepts)
    # The softmax of ±f / 2 is the logistic function of f.
    share = 0.5 if problem.loss == "logistic" else 1.0
    spread = np.zeros((len(problem.classes), count))
    spread[present] = [[-share], [share]] if count == 1 else np.eye(count)
    intercepts = np.where(spread.any(axis=1), spread @ solution.intercepts, NEVER)
    solution = replace(solution, weights=sparse.csr_array(spread) @ solution.weights, intercepts=intercepts)
    return solution if problem.scheme == "joint" and count > 1 else solution.among(present, len(spread))
