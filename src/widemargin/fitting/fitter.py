"""The one path from a problem to a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from widemargin._arrays import Floats, Indices, Matrix, sparse
from widemargin.engines.array.values import take
from widemargin.fitting.held_out import solve_fold_by_fold
from widemargin.fitting.wild_targets import solve_clipped
from widemargin.models.linear import LinearFunctions
from widemargin.models.model import Model
from widemargin.models.rules import NEVER, EachLabel, Rule, class_rule
from widemargin.native.deadline import until
from widemargin.problems.budget import Budget
from widemargin.problems.problem import Problem
from widemargin.problems.solution import FoldScores, Solution

if TYPE_CHECKING:  # liblinear-train needs neither, and they would take a tenth of its time to load
    from widemargin.fitting.calibration import Calibrator
    from widemargin.models.expansion import KernelFunctions

# Held-out scores need no narrower relative gap than this.
_GAP_OF_FOLD = 1e-2
#: Given a path of changes to the problem, such as rising values of ``C``, and some of the folds: yields those
#: folds' scores at each step, or None where they are as at the last step. It ends early if time runs out.
FollowPath = Callable[[list[dict[str, Any]], list[int], Budget], Iterator[list[FoldScores] | None]]


class Fitter(ABC):
    """Holds the training rows, and whatever fits on them can share, such as a kernel cache.

    It fits any `Problem` on those rows. A subclass says how: by the dual loop, or by a primal method.
    """

    #: The ``tol`` of a fit that only gives held-out scores, in the units of the fitter's own stopping rule.
    tol_of_fold = _GAP_OF_FOLD

    def __init__(self, X: Matrix) -> None:
        self.X = X

    @abstractmethod
    def solve(self, problem: Problem, budget: Budget, start: Solution | None = None) -> Solution:
        """If the problem has folds, a solver that can share work with them adds their scores."""

    @abstractmethod
    def model(self, problem: Problem, solution: Solution) -> Model:
        """The solution's functions, in a form that needs no training data, with the problem's rule."""

    def fit(
        self,
        problem: Problem,
        budget: Budget,
        start: Solution | None = None,
        calibrator: "Calibrator | None" = None,
    ) -> tuple[Model, Solution]:
        """``start`` may be of other rows, labels or ``C``. A ``calibrator`` adds probabilities."""
        if calibrator:
            problem = replace(problem, folds=calibrator.folds(problem))
            solution = self.solve_with_held_out(problem, budget, start)
        else:
            solution = solve_clipped(self.solve, self._scores, problem, budget, start)
        if not budget.again:
            self._forget()
        model = self.model(problem, solution)
        if calibrator and solution.held_out:
            # A calibrator never raises at the deadline. It stops refining.
            with until(budget.cutoff()):
                model = replace(model, calibration=calibrator.fit(problem, solution.held_out))
        return model, solution

    def solve_with_held_out(self, problem: Problem, budget: Budget, start: Solution | None) -> Solution:
        """For a classifier's problem with folds."""
        return solve_fold_by_fold(self, problem, budget, start)

    def score_table(self, problem: Problem, solution: Solution, rows: Indices, budget: Budget) -> Floats:
        """The scores of some rows, laid out as in `HeldOut`."""
        return self._scores(problem, solution, rows).T

    def paths(self, whole: Problem, folds: Sequence[Problem], tests: Sequence[Indices]) -> FollowPath:
        """For a search. A fold is ``whole`` with other weights, and each fit starts from the fold's last."""

        def of_fold(fold: int, changes: list[dict[str, Any]], budget: Budget) -> Iterator[FoldScores]:
            solution, X = None, take(self.X, tests[fold])
            for change in takewhile(lambda _: not budget.late(), changes):
                problem = replace(folds[fold], **change)
                solution = solve_clipped(self.solve, self._scores, problem, budget, solution)
                if not budget.late():
                    scores = self.model(problem, solution).scores(X).T
                    yield FoldScores.of(scores, solution.all_converged)

        def follow(
            changes: list[dict[str, Any]], chosen: list[int], budget: Budget
        ) -> Iterator[list[FoldScores]]:
            return map(list, zip(*(of_fold(fold, changes, budget) for fold in chosen), strict=False))

        return follow

    def left_out(
        self,
        problem: Problem,
        budget: Budget,
        rows: Indices,
        signs_only: bool = False,
        start: Solution | None = None,
    ) -> FoldScores:
        """The scores of some rows, each by the fit without that row.

        With ``signs_only``, their sizes may be wrong. ``start`` is for the fit on all the rows.
        """
        whole = solve_clipped(self.solve, self._scores, problem, budget, start)
        scores, converged = self._scores(problem, whole, rows).T, whole.all_converged
        pending = problem.row_weights[rows] > 0
        with suppress(np.linalg.LinAlgError):
            if (found := self._left_out_at_once(problem, whole, budget)) is not None:
                scores[:, pending] = found[:, problem.rows.searchsorted(rows[pending])]
                # A class that loses its only row has no function.
                lone = problem.single_label and problem.reduction.counts[problem.y[rows]] == 1
                pending &= lone | np.isnan(scores).any(axis=0)
        if pending.any():
            rest = self._refitted(problem, budget, rows[pending], signs_only, whole)
            scores[:, pending], converged = (
                rest.scores(np.arange(pending.sum())),
                converged and rest.converged,
            )
        return FoldScores.of(scores, converged)

    def _refitted(
        self, problem: Problem, budget: Budget, rows: Indices, signs_only: bool, whole: Solution
    ) -> FoldScores:
        """`left_out` for the rows that have no closed form."""
        scores, converged = [], True
        for row in rows:
            fold = replace(problem, weights=problem.weights * (np.arange(len(problem.weights)) != row))
            solution = solve_clipped(self.solve, self._scores, fold, budget, whole)
            scores.append(self._scores(fold, solution, row[None]).T)
            converged &= solution.all_converged
        return FoldScores.of(np.hstack(scores), converged)

    def _left_out_at_once(self, problem: Problem, solution: Solution, budget: Budget) -> Floats | None:
        """`left_out` for all the rows that take part, if there is a closed form. NaN asks for a fit."""
        return None

    def points(self, problem: Problem) -> Matrix:
        """The rows that take part."""
        return self.X if len(problem.rows) == len(problem.weights) else take(self.X, problem.rows)

    def _scores(self, problem: Problem, solution: Solution, rows: Indices) -> Floats:
        return self.model(problem, solution).scores(take(self.X, rows))

    def _forget(self) -> None:  # noqa: B027
        """No more will be solved, so a cache can make room for the model."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:  # noqa: B027
        """Lets go of whatever is held in other processes or on a device."""


def model_for(problem: Problem, functions: "LinearFunctions | KernelFunctions", intercepts: Floats) -> Model:
    """With the usual rule for the problem."""
    rule = EachLabel() if problem.multilabel else Rule()
    if problem.single_label:
        rule = class_rule(len(problem.classes), problem.scheme)
    model = Model(functions, intercepts, rule, problem.classes, loss=problem.loss)
    return model.as_novelty_detector() if problem.loss == "one_class" else model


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
