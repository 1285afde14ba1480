"""The fits of a search: along paths on one `Fitter` where they can share work, and otherwise one by one."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.engines.array.values import take
from widemargin.estimators.kernel_arguments import resolve_kernel
from widemargin.estimators.search.scoring import Responses
from widemargin.estimators.search.trials import FitPath, Folds, Grid
from widemargin.models.rules import EachLabel, Rule
from widemargin.native.deadline import check_deadline
from widemargin.problems.budget import Budget
from widemargin.problems.problem import Problem
from widemargin.problems.solution import FoldScores


class FoldFits:
    """``plain(**parameters)`` makes a learner. ``unfinished`` counts the fits that did not converge."""

    def __init__(
        self, plain: Callable[..., Any], folds: Folds, budget: Budget, failure: type[Exception]
    ) -> None:
        self._plain, self._folds, self._budget, self._failure = plain, folds, budget, failure
        self.unfinished, self.last_error = 0, ""

    @contextmanager
    def paths(self, grid: Grid, needs_model: bool) -> Iterator[FitPath]:
        """``needs_model``: a scorer wants a whole estimator, and not just its held-out answers."""
        folds, first, gammas = self._folds, next(iter(grid)), grid.get("gamma", [])
        learner = self._plain(**({"gamma": gammas[(len(gammas) - 1) // 2]} if gammas else {}))
        on_path = first == "C" and grid["C"][-1] < math.inf and grid.keys() <= {"C", "gamma", "epsilon"}
        if needs_model or not on_path or not learner._follows_paths(folds.X, len(folds.splits)):
            yield partial(self._one_by_one, first)
            return
        with learner._fitter(
            folds.X, folds.problem, keep_dots=len(gammas) > 1, n_jobs=learner.n_jobs
        ) as fitter:
            problems = [learner._problem(folds.y, weights) for weights in folds.training_weights()]
            tests = [test for _, test in folds.splits]
            follow = fitter.paths(folds.problem, problems, tests)

            def fit_path(
                others: dict[str, float], Cs: list[float], chosen: list[int]
            ) -> Iterator[list[Responses | None] | None]:
                if gammas:
                    fitter.set_kernel(resolve_kernel(learner.set_params(gamma=others.pop("gamma")), folds.X))
                for fits in follow([{"C": C, **others} for C in Cs], chosen, self._budget):
                    self.unfinished += sum(not fit.converged for fit in fits or ())
                    yield fits and [
                        Responses(_HeldOutModel(learner, folds.problem, fit), np.arange(len(tests[fold])))
                        for fold, fit in zip(chosen, fits, strict=True)
                    ]

            yield fit_path

    def _one_by_one(
        self, name: str, others: dict[str, float], values: list[float], chosen: list[int]
    ) -> Iterator[list[Responses | None]]:
        for value in values:
            yield [self._fit(self._plain(**{name: value}, **others), fold) for fold in chosen]

    def _fit(self, learner: Any, fold: int) -> Responses | None:
        check_deadline()
        (train, test), weights = self._folds.splits[fold], self._folds.weights
        X, X_test = take(self._folds.X, train), take(self._folds.X, test)
        if learner.__sklearn_tags__().input_tags.pairwise:
            X, X_test = X[:, train], X_test[:, train]
        learner.verbose = False
        calibration = self._folds.for_calibration(learner, train)
        try:
            notice = learner._fit(
                X,
                self._folds.y[train],
                None if weights is None else weights[train],
                self._budget,
                calibration,
            )
        except self._failure as error:
            self.last_error = str(error)
            return None
        check_deadline()
        self.unfinished += notice is not None
        return Responses(learner, X_test)


class _HeldOutModel:
    """A fold's fit as a scorer sees it. It predicts positions among the fold's held-out rows."""

    def __init__(self, learner: Any, problem: Problem, fit: FoldScores) -> None:
        self.__sklearn_tags__, self.classes_, self._fit = learner.__sklearn_tags__, problem.classes, fit
        self._rule: Rule = EachLabel() if problem.multilabel else Rule()
        if problem.single_label:
            self._rule = learner._rule(len(problem.classes), problem.scheme)

    def decision_function(self, rows: Indices) -> Floats:
        return self._rule.decisions(self._fit.scores(rows))

    def predict(self, rows: Indices) -> Any:
        if self._fit.winners is None:
            answers = self._rule.decide(self._fit.scores(rows))
        elif (unknown := (answers := self._fit.winners[rows]) < 0).any():
            answers[unknown] = self._rule.decide(self._fit.scores(rows[unknown]))
        return self._rule.labels(answers, self.classes_)
