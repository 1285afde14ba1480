"""The fits of one setting on many folds, which may differ in their rows, their labels and their columns.

Each fold gets the answers that a fit on its own rows would give. There are three ways to share the work.

- `Fitter.left_out` starts every fold of leave-one-out from the fit on all the rows.
- A fitter's `side_by_side` solves folds of small tables, and folds with labels of their own, as one batch.
- `Fitter.paths` takes the others, as it does in a search.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from widemargin._arrays import Flags, Floats, Indices, Matrix, pieces
from widemargin._parameters import check_parameters
from widemargin.engines import FEWEST_FOR_FLOAT32
from widemargin.engines.array.values import count
from widemargin.engines.qps import offsets_of
from widemargin.engines.strategy import is_noisy
from widemargin.estimators.inputs import checked_weights
from widemargin.estimators.kernel.machine import KernelMachine
from widemargin.estimators.kernel_arguments import is_function, resolve_kernel, takes_gamma
from widemargin.estimators.search.scoring import HeldOutModel
from widemargin.estimators.search.splits import EachRowOut, Splits, held_out_rows
from widemargin.estimators.search.tables import ScaleGammas, narrowed, scaled_copies
from widemargin.fitting.dual import DualFitter
from widemargin.fitting.linear_dual import dual_budget, dual_kernel, dual_problem, has_dual
from widemargin.problems.budget import SCORE_ERROR_PER_GAP, Budget
from widemargin.problems.problem import Problem
from widemargin.problems.solution import FoldScores
from widemargin.solvers.formulations.side_by_side import count_functions
from widemargin.solvers.primal.small_tables import suits_newton

#: A fit on so few rows takes less time than the Python around it, so their folds and tables make one batch.
MOST_ROWS_OF_A_SMALL_TABLE = 300
# Fewer rows are left out sooner by a batch of fresh fits than by pivoting.
_FEWEST_ROWS_TO_PIVOT = 120
# Leave-one-out fits all the rows once for each gamma, which pays only if so many rows share each on average.
_FEWEST_ROWS_PER_SETTING = 3
# With more classes than this, even a small table's pairs are solved sooner on their own classes' rows.
_MOST_CLASSES_SIDE_BY_SIDE = 12
# Folds are laid out a part at a time, with about this many targets, scores or features in each part.
_VALUES_IN_A_PART = 1 << 23
# A search's batch holds several arrays for each fold, so it gets only this many folds at a time.
_MOST_FOLDS_ON_A_PATH = 10
# Dot products that cost more multiplications than this are worth caching even for noisy folds.
_MOST_COST_TO_FIT_ALONE = 400
# Folds with gammas of their own share only dot products. These cheap ones do not repay the memory they fill.
_MOST_COST_TO_SHARE_NO_DOTS = 128
# Pairs of so many classes, with at most so many rows, share their kernel rows well even among noisy folds.
_FEWEST_CLASSES_TO_SHARE, _MOST_ROWS_OF_A_SHARED_PAIR = 6, 2500
_LEARNERS = [
    "SVC",
    "NuSVC",
    "SVR",
    "LinearSVC",
    "LinearSVR",
    "LeastSquaresClassifier",
    "LeastSquaresRegressor",
]


class Run(NamedTuple):
    """One cross-validation. Row ``i`` has the target of row ``order[i]``."""

    order: Indices
    splits: Splits


class _Fold(NamedTuple):
    run: int
    problem: Problem
    train: Indices
    test: Indices
    places: Indices  # of its answers, among those of all the runs


def can_share(learner: Any) -> bool:
    """Whether a fit is decided by its optimum alone, and not by a subclass, a limit or random folds."""
    kind, patched = type(learner), type(learner).__module__ == "widemargin.patching"
    if not (patched or kind.__module__ == "widemargin") or kind.__name__ not in _LEARNERS:
        return False
    check_parameters(learner)
    limited = learner.max_time is not None or 0 <= learner.max_iter < kind().max_iter
    if isinstance(learner, KernelMachine):
        limited |= learner.max_iter >= 0 or learner.device != "cpu" or learner.distributed
        # A stand-in for scikit-learn's class may have to pass its function a fold's rows all at once.
        limited |= patched and is_function(learner.kernel)
    elif not getattr(learner, "penalize_intercept", True):
        # A loss with kinks may leave a free intercept a whole range, in which each solver has its own choice.
        limited |= not learner.loss.startswith("squared")
    return not (limited or getattr(learner, "_calibrates", False)) and getattr(learner, "C", 1) < math.inf


class SharedFits:
    """``X`` is a stack of ``n_tables`` small tables of the same rows, or any one table.

    With ``labels_only``, no ``decision_function`` is wanted. Input that a plain fit would refuse is a
    `ValueError`, and so is a problem whose fits cannot be shared.
    """

    def __init__(
        self, learner: Any, X: Any, y: Any, weights: Any, labels_only: bool, n_tables: int = 1
    ) -> None:
        self._learner = learner = clone(learner)
        self._X, self._n_tables = learner._training_points(X), n_tables
        self._n = n = count(self._X) // n_tables
        whole: Problem = learner._problem(y, checked_weights(weights, n))
        self._whole = whole
        self._labels_only, self._balanced = labels_only, getattr(learner, "class_weight", None) == "balanced"
        self._small, self._gammas = n <= MOST_ROWS_OF_A_SMALL_TABLE, None
        kernel = getattr(learner, "kernel", "linear")
        if takes_gamma(kernel) and learner.gamma == "scale":
            self._gammas = ScaleGammas(self._X, n_tables, kernel)
        elif takes_gamma(kernel) and learner.gamma == "auto":
            learner.gamma = 1 / self._X.shape[1]
        # Under a kernel that is not positive, the optimum depends on the start.
        if whole.multilabel or not getattr(self._kernel(1.0), "_positive", True):
            raise ValueError("These fits cannot be shared.")
        # In float32, the engine itself keeps dot products for every gamma.
        if n < FEWEST_FOR_FLOAT32 and has_dual(whole) and n_tables == 1:
            self._X = narrowed(self._X, kernel, whole.balanced)
        # A small table is copied for each fold, and scaled so that one kernel serves all their gammas.
        self._copies = self._gammas and self._small and self._X.shape[1] <= n
        self._machine = isinstance(learner, KernelMachine)
        self._newton = kernel == "linear" and not self._machine and suits_newton(self._X, whole)
        # The dual loop's tolerance is one on scores, so it must not swamp small targets.
        size = 1.0 if whole.classes is not None else float(whole.y.std(axis=0).min()) or 1.0
        self._budget = replace(dual_budget(learner._budget(), n), tol=learner.tol * min(size, 1))
        # A relative change in gamma moves scores by less than that share of their size.
        self._precision = learner.tol * (1 if self._machine else SCORE_ERROR_PER_GAP)

    def answers(self, runs: Sequence[Run]) -> tuple[dict[str, Any], Flags]:
        """Each method's answers, of shape (tables, the held-out rows of each fold of each run, ...).

        The flags, of shape (tables, runs), say which are sound. The others are left for plain fits.
        """
        starts, whole = offsets_of([len(held_out_rows(run.splits)) for run in runs]), self._whole
        self._known: dict[str, Any] = {}
        self._size, self._sound = int(starts[-1]), np.ones((self._n_tables, len(runs)), dtype=bool)
        each_row = all(isinstance(run.splits, EachRowOut) for run in runs)
        if each_row and self._starts_from_whole():
            relabelled = (replace(whole, y=whole.y[run.order]) for run in runs)
            if all(map(self._leave_each_out, range(len(runs)), relabelled, starts)):
                return self._known, self._sound
        way = self._way(each_row, len(runs))
        width = count_functions(whole) + (self._X.shape[1] if self._copies else 0)
        folds, most = self._folds(runs, starts), max(_VALUES_IN_A_PART // (count(self._X) * width), 1)
        while part := list(islice(folds, most)):
            way(part)
        return self._known, self._sound

    def _starts_from_whole(self) -> bool:
        """Whether leave-one-out is quickest by `Fitter.left_out`."""
        whole = self._whole
        enough = not self._small if self._newton else self._n >= _FEWEST_ROWS_TO_PIVOT
        pivots = (self._newton or has_dual(whole)) and whole.loss != "nu_hinge" and enough
        return self._n_tables == 1 and (pivots or whole.is_least_squares)

    def _way(self, each_row: bool, n_runs: int) -> Callable[[list[_Fold]], None]:
        """The quicker of the other two."""
        whole = self._whole
        on_paths = self._n_tables == 1 and not each_row and self._learner._follows_paths(self._X, 1)
        # Side by side, each pair of classes has all of a table's rows, and most of them are idle.
        few_pairs = whole.scheme != "ovo" or len(whole.classes) <= (
            _MOST_CLASSES_SIDE_BY_SIDE if self._small else 2
        )
        batched = not on_paths or (few_pairs and (self._small or n_runs > 1))
        if self._newton or (batched and has_dual(whole) and (self._small or self._machine)):
            return self._side_by_side
        if not on_paths:
            raise ValueError("These fits cannot be shared.")
        return self._along_paths

    # What each fold's own fit would make of its rows

    def _folds(self, runs: Sequence[Run], starts: Indices) -> Iterator[_Fold]:
        for index, (order, splits) in enumerate(runs):
            y, first = self._whole.y[order], starts[index]
            for train, test in splits:
                yield _Fold(index, self._problem(index, y, train), train, test, first + np.arange(len(test)))
                first += len(test)

    def _problem(self, run: int, y: Any, train: Indices) -> Problem:
        whole, learner = self._whole, self._learner
        problem = replace(whole, y=y, weights=whole.weights * np.bincount(train, minlength=self._n))
        if not problem.weights.any():
            raise ValueError("A fold has no training rows with weight.")
        if whole.classes is None:
            return problem
        if self._balanced:
            factors = learner._class_weights(whole.classes, y[train], whole.weights[train])
            problem = replace(problem, class_weights=factors)
        learner._check_classes(problem)
        # Without one of the classes, a model has other columns of scores, and LIBLINEAR has other problems.
        if len(problem.present) < len(whole.classes) and (whole.own_problem_only or not self._labels_only):
            self._sound[:, run] = False
        return problem

    def _fold_gammas(self, folds: list[_Fold]) -> Floats:
        """Of shape (tables, folds). They are ones unless ``gamma="scale"``."""
        if not self._gammas:
            return np.ones((self._n_tables, len(folds)))
        counts = np.array([np.bincount(fold.train, minlength=self._n) for fold in folds])
        return self._gammas.of_folds(counts * self._learner._weights_in_gamma(self._whole.weights))

    def _alike(self, gammas: Floats, *others: Any) -> list[Indices]:
        """Groups of the positions whose gammas agree within the tolerance, and whose ``others`` are equal."""
        keys = np.rint(np.log(gammas / np.median(gammas)) / (2 * self._precision))
        groups = np.unique(np.column_stack([keys, *others]), axis=0, return_inverse=True)[1].ravel()
        return np.split(groups.argsort(kind="stable"), np.bincount(groups).cumsum()[:-1])

    def _kernel(self, gammas: Floats | float) -> Any:
        """For folds whose gammas are alike."""
        if self._gammas:
            self._learner.gamma = float(np.mean(gammas))
        if getattr(self._learner, "kernel", "linear") == "linear":
            return dual_kernel(self._whole, (self._n, self._X.shape[1]))
        return resolve_kernel(self._learner, self._X)

    def _fitter(self, X: Matrix, gammas: Floats, dual: bool, keep_dots: bool = False) -> tuple[Any, Budget]:
        """The ``dual`` loop's fitter, or the learner's own, with its budget."""
        learner, kernel = self._learner, self._kernel(gammas)
        if not dual:
            return learner._fitter(X, self._whole), learner._budget()
        options = {"cache_size": getattr(learner, "cache_size", "auto"), "n_jobs": learner.n_jobs}
        options |= {"may_shift": self._whole.balanced, "keep_dots": keep_dots}
        return DualFitter(X, kernel, self._budget.tol, **options), self._budget

    # The three ways

    def _leave_each_out(self, run: int, whole: Problem, first: int) -> bool:
        """False if the folds differ too much in their settings to start from one fit."""
        learner, everyone, weights = self._learner, np.arange(self._n), whole.weights
        gammas, signs_only = np.ones(self._n), False
        if self._gammas:
            gammas = self._gammas.without_each(learner._weights_in_gamma(weights))
        if whole.classes is not None:
            for row in np.flatnonzero(whole.reduction.counts[whole.y] <= 1):
                self._problem(run, whole.y, np.delete(everyone, row))  # for its checks
            by_votes = whole.reduction.pairwise and not getattr(learner, "break_ties", False)
            signs_only = self._labels_only and by_votes
        # Balanced weights must be exact: if all the coefficients are bounded, any excess moves the intercept.
        groups = self._alike(gammas, whole.y, weights) if self._balanced else self._alike(gammas)
        if len(groups) * _FEWEST_ROWS_PER_SETTING > self._n:
            return False
        for rows in groups if self._sound[0, run] else ():
            problem = whole
            if self._balanced:
                factors = self._problem(run, whole.y, np.delete(everyone, rows[0])).class_weights
                problem = replace(problem, class_weights=factors)
            fitter, budget = self._fitter(self._X, gammas[rows], self._machine)
            with fitter:
                self._keep(run, first + rows, fitter.left_out(problem, budget, rows, signs_only))
        return True

    def _side_by_side(self, folds: list[_Fold]) -> None:
        gammas, X, dual = self._fold_gammas(folds), self._X, not self._newton
        tables = np.arange(self._n_tables).repeat(len(folds)).reshape(gammas.shape)
        if self._copies:
            X = scaled_copies(X, gammas, self._learner.kernel)
            tables, gammas = np.arange(gammas.size).reshape(gammas.shape), np.ones(gammas.shape)
        groups = self._alike(gammas[0])
        fitter, budget = self._fitter(X, gammas[0, groups[0]], dual, len(groups) > 1)
        with fitter:
            for group in groups:
                if self._gammas:
                    fitter.set_kernel(self._kernel(gammas[0, group]))
                runs, problems, _, tests, places = zip(*(folds[index] for index in group), strict=True)
                problems = tuple(map(dual_problem, problems)) if dual else problems
                scores, converged = fitter.side_by_side(problems, tests, tables[:, group], budget)
                everywhere = np.concatenate(places) + self._size * np.arange(self._n_tables)[:, None]
                self._keep(0, everywhere.ravel(), FoldScores.of(scores))
                np.logical_and.at(self._sound.T, list(runs), converged.T)

    def _unless_noisy(self, folds: list[_Fold]) -> list[_Fold]:
        """Fits folds alone for as long as that seems quicker, and returns the others.

        Alone, a noisy QP that is small enough is solved from half of its own matrix. That beats reading
        most rows of a shared cache in every round.
        """
        whole, functions, share = self._whole, count_functions(self._whole), 1.0
        if whole.classes is not None and whole.reduction.pairwise:
            counts = np.sort(whole.reduction.counts)
            if len(counts) >= _FEWEST_CLASSES_TO_SHARE and counts[-2:].sum() <= _MOST_ROWS_OF_A_SHARED_PAIR:
                return folds
            share = 2 / len(counts)  # of the rows, in each QP
        elif functions > 1:
            return folds
        for done, fold in enumerate(folds):
            fitter, budget = self._fitter(self._X, self._fold_gammas([fold]), True)
            with fitter:
                size, cost = share * len(fold.train), fitter.engine.costs.compute
                small = size <= fitter.engine.strategy.whole_if_noisy and cost <= _MOST_COST_TO_FIT_ALONE
                if not (small or (self._gammas and cost <= _MOST_COST_TO_SHARE_NO_DOTS)):
                    return folds[done:]
                solution = fitter.solve(fold.problem, replace(budget, certify=False))
                scores = fitter._engine_scores(solution, fold.test)
            self._keep(fold.run, fold.places, FoldScores.of(scores, solution.all_converged))
            if not is_noisy(len(solution.weights.points) / (size * functions)):
                return folds[done + 1 :]
        return []

    def _along_paths(self, folds: list[_Fold]) -> None:
        if self._machine and not (folds := self._unless_noisy(folds)):
            return
        gammas = self._fold_gammas(folds)[0]
        fitter, budget = self._fitter(self._X, gammas[:1], self._machine, bool(self._gammas))
        with fitter:
            for run, members in groupby(zip(folds, gammas, strict=True), lambda pair: pair[0].run):
                own, own_gammas = zip(*members, strict=True)
                _, problems, _, tests, places = zip(*own, strict=True)
                follow = fitter.paths(replace(self._whole, y=problems[0].y), problems, tests)
                for group in self._alike(np.array(own_gammas)):
                    if self._gammas:
                        fitter.set_kernel(self._kernel(np.take(own_gammas, group)))
                    for part in pieces(len(group), _MOST_FOLDS_ON_A_PATH):
                        chosen = group[part].tolist()
                        for fold, fit in zip(chosen, next(follow([{}], chosen, budget)), strict=True):
                            self._keep(run, places[fold], fit)

    def _keep(self, run: int, places: Indices, fit: FoldScores) -> None:
        """The answers of a run's fit, at these places among all the tables' held-out rows."""
        model, decides = HeldOutModel(self._learner, self._whole, fit), self._whole.classes is not None
        self._sound[0, run] &= fit.converged
        for part in pieces(len(places), max(_VALUES_IN_A_PART // count_functions(self._whole), 1)):
            for method in ["predict", "decision_function"][: 1 + (decides and not self._labels_only)]:
                values = getattr(model, method)(np.arange(part.start, part.stop))
                if method not in self._known:
                    shape = self._n_tables, self._size, *values.shape[1:]
                    self._known[method] = np.zeros(shape, values.dtype)
                self._known[method][np.divmod(places[part], self._size)] = values
