"""The fits of a search: along paths on one `Fitter` where they can share work, and otherwise one by one."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from widemargin._arrays import Indices
from widemargin.engines.array.values import take
from widemargin.estimators.kernel_arguments import resolve_kernel
from widemargin.estimators.search.scoring import RESPONSES, HeldOutModel, Responses, Scoring
from widemargin.estimators.search.sharing import Run, SharedFits, can_share
from widemargin.estimators.search.splits import EachRowOut
from widemargin.estimators.search.trials import FitPath, Folds, Grid
from widemargin.native.deadline import check_deadline
from widemargin.problems.budget import Budget


class FoldFits:
    """``plain(**parameters)`` makes a learner. ``unfinished`` counts the fits that did not converge."""

    def __init__(
        self, plain: Callable[..., Any], folds: Folds, budget: Budget, failure: type[Exception]
    ) -> None:
        self._plain, self._folds, self._budget, self._failure = plain, folds, budget, failure
        self.unfinished, self.last_error = 0, ""

    @contextmanager
    def paths(self, grid: Grid, scoring: Scoring) -> Iterator[FitPath]:
        folds, first, gammas = self._folds, next(iter(grid)), grid.get("gamma", [])
        learner = self._plain(**({"gamma": gammas[(len(gammas) - 1) // 2]} if gammas else {}))
        on_path = first == "C" and grid["C"][-1] < math.inf and grid.keys() <= {"C", "gamma", "epsilon"}
        on_path &= not (scoring.needs_model or folds.each_row)
        if not on_path or not learner._follows_paths(folds.X, len(folds.splits)):
            fit = partial(self._pooled, scoring.labels_only) if folds.each_row else self._fit
            yield partial(self._one_by_one, fit, first)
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
                        Responses(HeldOutModel(learner, folds.problem, fit), np.arange(len(tests[fold])))
                        for fold, fit in zip(chosen, fits, strict=True)
                    ]

            yield fit_path

    def _one_by_one(
        self,
        fit: Callable[[Any, Any], Responses | None],
        name: str,
        others: dict[str, float],
        values: list[float],
        chosen: list[int],
    ) -> Iterator[list[Responses | None]]:
        for value in values:
            yield [fit(self._plain(**{name: value}, **others), self._folds.splits[fold]) for fold in chosen]

    def _pooled(self, labels_only: bool, learner: Any, split: tuple[Indices, Indices]) -> Responses | None:
        """Each row's answers, by the fit without that row."""
        folds, splits = self._folds, EachRowOut(len(self._folds.y))
        # The search's deadline interrupts a shared fit, which has no use for a model that is half done.
        learner.classes_, unlimited = folds.problem.classes, clone(learner).set_params(max_time=None)
        with suppress(ValueError):
            if can_share(unlimited):
                fits = SharedFits(unlimited, folds.X, folds.y, folds.weights, labels_only)
                known, sound = fits.answers([Run(split[0], splits)])
                if sound.all():
                    return Responses(learner, None, {method: values[0] for method, values in known.items()})
        answers: dict[str, list[Any]] = {method: [] for method in RESPONSES if hasattr(learner, method)}
        for own in splits:
            if (fit := self._fit(clone(learner), own)) is None:
                return None
            # A model that lacks a class has other columns, and only its labels can be pooled.
            if folds.labels is not None and len(fit.model.classes_) < len(learner.classes_):
                answers = {"predict": answers["predict"]}
            for method, values in answers.items():
                values.append(getattr(fit.model, method)(fit.X))
        return Responses(
            learner, None, {method: np.concatenate(values) for method, values in answers.items()}
        )

    def _fit(self, learner: Any, split: tuple[Indices, Indices]) -> Responses | None:
        check_deadline()
        (train, test), weights = split, self._folds.weights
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
