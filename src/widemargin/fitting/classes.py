"""Fits a classifier: solves its problems, lays out their coefficients, and calibrates its probabilities."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from widemargin._arrays import Floats
from widemargin.fitting.classification import N_FOLDS, Classification, Earlier
from widemargin.fitting.crammer_singer import CrammerSinger, crammer_singer_loss, solve_crammer_singer
from widemargin.fitting.folds import stratified_folds
from widemargin.fitting.platt import pair_sigmoids
from widemargin.fitting.samples import Sample
from widemargin.fitting.training import Fit, Training
from widemargin.models.pairs import class_pairs
from widemargin.models.votes import NEVER
from widemargin.problems.budget import Outcome
from widemargin.problems.reductions import Batch, Reduction, hinge_losses
from widemargin.solvers.formulations.machines import Machines
from widemargin.solvers.formulations.margins import Margin


@dataclass(frozen=True, eq=False)
class Calibration:
    """How probabilities are fitted: the source of the folds, and the arguments of `pair_sigmoids`."""

    rng: "np.random.RandomState"
    weights: Floats
    class_weights: Floats | None = None


def fit_classes(
    training: Training,
    reduction: Reduction,
    classes: Any,
    formulation: Margin | CrammerSinger,
    calibration: Calibration | None = None,
    earlier: Earlier | None = None,
) -> Fit:
    """``classes`` are the names for errors. ``earlier`` is a model to start from."""
    folds = None
    if calibration:
        folds = stratified_folds(reduction.labels, reduction.weights, N_FOLDS, calibration.rng)

    def solve(task: Classification) -> tuple[Machines, list[tuple[Batch, Floats]]]:
        if isinstance(formulation, CrammerSinger):
            return solve_crammer_singer(task, formulation)
        return task.solve(formulation)

    def solve_sample(trial: Training, weights: Floats) -> Machines:
        return solve(
            Classification(replace(reduction, weights=weights), classes, trial.engine, trial.budget)
        )[0]

    sample = None if earlier else Sample.largest(training, reduction.weights, solve_sample, reduction.labels)
    machines, held_out = solve(
        Classification(reduction, classes, training.engine, training.budget, earlier, folds)
    )
    if sample:
        losses = crammer_singer_loss if isinstance(formulation, CrammerSinger) else hinge_losses
        machines = sample.stand_in(machines, training, partial(losses, reduction))
    fit = lay_out_classes(training, reduction, machines)
    if not calibration:
        return fit
    sigmoids = pair_sigmoids(reduction, held_out, calibration.weights, calibration.class_weights)
    return replace(fit, sigmoids=np.array(sigmoids))


def lay_out_classes(training: Training, reduction: Reduction, machines: Machines) -> Fit:
    """The model, with its support vectors grouped by class, and a place for every class."""
    k, labels = reduction.n_classes, reduction.labels
    used = np.zeros(len(labels), dtype=bool)
    used[machines.points] = True
    support = used.nonzero()[0]
    support = support[labels[support].argsort(kind="stable")]
    sides = reduction.sides[machines.functions]
    rows = sides[:, 0]
    if reduction.pairwise:
        rows = np.where(labels[machines.points] == rows, sides[:, 1] - 1, rows)
    n_support = np.bincount(labels[support], minlength=k)
    fit = training.finish(machines, support, n_support, rows, k - reduction.pairwise)
    if len(reduction.present) == k:
        return fit
    return replace(fit, machines=_with_absent_classes(reduction, fit.machines))


def _with_absent_classes(reduction: Reduction, machines: Machines) -> Machines:
    """A class without weight gets constant functions, under which it always loses."""
    present = np.isin(np.arange(reduction.n_classes), reduction.present)
    intercepts = np.full(reduction.n_classes, NEVER)
    if reduction.pairwise:
        intercepts = np.where(present[class_pairs(reduction.n_classes)[:, 0]], 1.0, -1.0)
    intercepts[reduction.slots] = machines.intercepts
    padded = {}
    if len(machines.norm) == len(machines.intercepts):
        for name in ("norm", "primal", "dual", "outcome", "steps"):
            values = getattr(machines, name)
            padded[name] = np.full(
                len(intercepts), Outcome.CONVERGED * (name == "outcome"), dtype=values.dtype
            )
            padded[name][reduction.slots] = values
    return replace(machines, intercepts=intercepts, **padded)
