"""The folds of a linear classifier at several values of ``C``, all on one design matrix.

A fold's held-out rows get a cost of zero. Each fold, ``C`` and class is one *fit*, and the fits share their
work in one of two ways.

- In a bundle, one pass of coordinate descent serves up to 16 fits. Those of one class go together, since
  they have nearly the same rows on the margin.
- On a path, each ``C`` starts from the last. Under the squared hinge, Newton's method keeps its Hessian too.

The cores share the bundles or the paths.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from widemargin._arrays import Flags, Floats, Indices, pieces
from widemargin.engines.design import BUNDLE_SIZE, Design
from widemargin.problems.budget import Budget
from widemargin.problems.labelled_losses import box_loss_of, own_classes, row_costs, side_factors, signs_of
from widemargin.problems.problem import Problem
from widemargin.solvers.bounds import Bounds
from widemargin.solvers.primal.bundles import Bundle, after_bundle, bundle_spans, solve_bundle
from widemargin.solvers.primal.coordinate_descent import VIOLATION_SHARE, suits_sweeps
from widemargin.solvers.primal.objective import Objective
from widemargin.solvers.primal.solver import NATIVE_SMOOTH_STEPS, UNSCALED_STIFFNESS, minimise
from widemargin.solvers.threads import parallel_map

# With more rows for each feature than this, or fewer features than this, a path is quicker than a bundle.
_MOST_BUNDLED_ROWS_PER_FEATURE, _LEAST_BUNDLED_WIDTH = 6, 64
# A bundle holds some 400 bytes for each feature, which is too much with more of them than this.
_MOST_BUNDLED_WIDTH = 1_100_000
# Dense rows are bound by arithmetic, so their bundles pay only for a squared loss, up to this C‖x‖².
_MOST_DENSE_STIFFNESS = 100.0
# Beyond this many dense features, BLAS makes a new Hessian sooner than a native path updates its own.
_WIDEST_NATIVE_PATH = 160
# A bundle or a path takes about this many passes over the rows, which says whether threads will pay.
_PASSES = 30
# Paths and bundles judge a fit by its whole objective, which costs more unequal than this could swamp.
_MOST_COST_RATIO = 1e4
# Folds that train on a smaller share of the rows are solved sooner on copies of them.
_LEAST_TRAINING_SHARE = 0.4


class _Fit(NamedTuple):
    function: int
    step: int  # the position of its C
    fold: int


def can_share_design(folds: Sequence[Problem]) -> bool:
    """Whether these are separate hinge problems with all the classes, which agree on each row's cost."""
    first = folds[0]
    if first.loss not in ("hinge", "squared_hinge") or first.scheme != "ovr" or first.l1:
        return False
    if np.mean([len(fold.rows) for fold in folds]) < _LEAST_TRAINING_SHARE * len(first.weights):
        return False
    costs = _shared_costs(folds)
    if not 0 < costs.max() <= _MOST_COST_RATIO * costs.min(where=costs > 0, initial=np.inf):
        return False
    return all(
        len(fold.present) == len(fold.classes) and np.array_equal(_costs(fold), costs * (fold.weights > 0))
        for fold in folds
    )


def _costs(fold: Problem) -> Floats:
    return row_costs(fold) / fold.C


def _shared_costs(folds: Sequence[Problem]) -> Floats:
    return np.asarray(np.max([_costs(fold) for fold in folds], axis=0))


def solve_folds(
    design: Design, folds: Sequence[Problem], tests: Sequence[Indices], Cs: Floats, budget: Budget
) -> tuple[list[Floats], Flags]:
    """Each fold's scores, of shape (Cs, functions, its test rows), and which of (folds, Cs) converged."""
    run = _FoldRun(design, folds, tests, Cs, budget)
    run.solve()
    return run.scores, np.asarray(run.converged.all(axis=0)).T


class _FoldRun:
    def __init__(
        self, design: Design, folds: Sequence[Problem], tests: Sequence[Indices], Cs: Floats, budget: Budget
    ) -> None:
        self.design, self.folds, self.tests, self.Cs, self.budget = design, folds, tests, Cs, budget
        self.classes, self.costs = own_classes(folds[0]), _shared_costs(folds)
        self.squared, self.free_intercept = folds[0].squared, folds[0].constant is None
        self.scores = [np.empty((len(Cs), len(self.classes), len(test))) for test in tests]
        self.converged = np.ones((len(self.classes), len(Cs), len(folds)), dtype=bool)
        self._copies: dict[int, Design] = {}

    def solve(self) -> None:
        design = self.design
        if self._suits_bundles():
            bundles = self._bundles()
            parallel_map(design, lambda index: self._solve_bundle(bundles[index]), len(bundles), _PASSES)
            return
        follow = self._follow_natively if self._suits_native_path() else self._follow
        paths = list(product(range(len(self.classes)), range(len(self.folds))))
        parallel_map(design, lambda index: follow(*paths[index]), len(paths), _PASSES)

    def _suits_bundles(self) -> bool:
        design, costs = self.design, self.costs[self.costs > 0]
        least_width = max(design.count / _MOST_BUNDLED_ROWS_PER_FEATURE, _LEAST_BUNDLED_WIDTH)
        if self.budget.dual is False or not least_width < design.width < _MOST_BUNDLED_WIDTH:
            return False
        stiffness = self.Cs * costs.mean() * design.mean_norm
        if not design.is_sparse and not (self.squared and stiffness.max() < _MOST_DENSE_STIFFNESS):
            return False
        return bool(np.median(stiffness) < UNSCALED_STIFFNESS) and design.suits_float32(costs, self.Cs)

    def _suits_native_path(self) -> bool:
        design = self.design
        tall = design.is_sparse and not suits_sweeps(design)
        return self.squared and not self.budget.dual and (tall or design.width <= _WIDEST_NATIVE_PATH)

    def _bundles(self) -> list[list[_Fit]]:
        """Each has neighbouring values of ``C``. The largest take longest, so they come first."""
        bundles, functions, folds = [], range(len(self.classes)), range(len(self.folds))
        steps = np.argsort(-self.Cs).tolist()
        for span in pieces(len(steps), max(BUNDLE_SIZE // len(folds), 1)):
            fits = [_Fit(*each) for each in product(functions, steps[span], folds)]
            bundles += [fits[part] for part in bundle_spans(len(fits), len(fits) // len(functions))]
        return bundles

    def _solve_bundle(self, fits: list[_Fit]) -> None:
        design, members, factors = self.design, np.zeros(self.design.count, np.uint32), []
        for lane, fit in enumerate(fits):
            fold, own = self.folds[fit.fold], self.classes[fit.function]
            members |= (signs_of(fold, own, dtype=np.int8) > 0) * np.uint32(1 << lane)
            members |= (fold.weights == 0) * np.uint32(1 << BUNDLE_SIZE + lane)
            factors.append(self.Cs[fit.step] * np.array(side_factors(fold, own)))
        bundle = Bundle(members.view(np.int32), self.costs, np.array(factors), self.squared)
        weights = np.empty((len(fits), design.width))
        found, accurate = solve_bundle(design, bundle, self.free_intercept, self.budget, weights, None)
        for fit, bounds in zip(fits, found, strict=True):
            if not (accurate and bounds.converged):
                rest = after_bundle(design, self.budget, bounds.steps, self.squared)
                start = bounds.weights, bounds.coefficients[self.folds[fit.fold].rows]
                bounds = self._minimise(fit, rest, start)
            self._keep(fit, bounds.weights)

    def _follow_natively(self, function: int, fold: int) -> None:
        design, budget = self.design, self.budget
        loss = box_loss_of(replace(self.folds[fold], C=1.0), self.classes[function])
        weights = np.empty((len(self.Cs), design.width))
        problems = design.rows, loss.targets, loss.C, self.Cs, self.free_intercept
        effort = VIOLATION_SHARE * budget.tol, min(budget.steps, NATIVE_SMOOTH_STEPS)
        if solved := design.core.linear_newton_path(*problems, design.threads, weights, *effort):
            self.scores[fold][:solved, function] = design.scores(weights[:solved], self.tests[fold]).T
        self._follow(function, fold, solved)

    def _follow(self, function: int, fold: int, first: int = 0) -> None:
        start = None
        for step in range(first, len(self.Cs)):
            bounds = self._minimise(fit := _Fit(function, step, fold), self.budget, start)
            self._keep(fit, bounds.weights)
            start = bounds.weights, bounds.coefficients

    def _minimise(self, fit: _Fit, budget: Budget, start: tuple[Floats, Floats] | None) -> Bounds:
        """On a copy of the fold's rows, since many passes over the held-out ones take longer than copying."""
        fold = self.folds[fit.fold]
        if fit.fold not in self._copies:
            self._copies[fit.fold] = self.design.derive(self.design.X[fold.rows], self.design.constant)
        design = self._copies[fit.fold]
        design.threads = self.design.threads
        problem = replace(fold, C=float(self.Cs[fit.step])).on(fold.rows)
        loss = box_loss_of(problem, self.classes[fit.function])
        point = start and (start[0], loss.feasible(start[1]))
        bounds = minimise(Objective(design, loss, self.free_intercept), budget, point)
        self.converged[fit] = bounds.converged
        return bounds

    def _keep(self, fit: _Fit, weights: Floats) -> None:
        self.scores[fit.fold][fit.step, fit.function] = self.design.scores(weights, self.tests[fit.fold])
