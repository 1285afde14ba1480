"""Intervals and sets of classes that hold the truth for a chosen share of new rows.

Each training row has an *error*, by a model that has not seen it. For a quantity that is the distance from
the prediction, over the local spread. For a class it is the odds against the true one. If new rows are like
those, a new row's error is as likely to take any rank among theirs. So the answer holds whatever would have
an error of no more than the right quantile: that is conformal prediction.

A fit leaves a dict of arrays, which a model file can hold. Most learners' errors cost next to nothing, and
are in it. An exact kernel model's are `deferred`: the dict has the ``rows`` that they need, and
`with_errors` finds them when they are first wanted. Where rows come in groups or in order of time, those
errors are too small, and `of_predictions` replaces them.
"""

import math
import warnings
from numbers import Real
from typing import Any

import numpy as np

from widemargin._arrays import Flags, Floats, Indices, Matrix
from widemargin.auto.machines.deferred import held_out_scores, needed_rows
from widemargin.auto.machines.first_order import low_rank_changes
from widemargin.auto.machines.spread import fit_spread, spread_at
from widemargin.auto.machines.task import Task
from widemargin.auto.scorer import Predictions
from widemargin.estimators.kernel.low_rank import LowRankMachine
from widemargin.fitting.temperature import log_odds_of_rivals
from widemargin.models.calibration import LARGEST_LOG_ODDS, Coupling
from widemargin.models.expansion import KernelFunctions
from widemargin.models.model import Model
from widemargin.models.rules import worst_scores
from widemargin.problems.solution import HeldOut
from widemargin.solvers.threads import serial_blas

# With this many errors, chance moves a coverage of 0.9 by 0.004.
_MOST_ROWS = 6000


def after_fit(
    learner: Any, points: Matrix, task: Task, held_out: HeldOut | None, hurried: bool
) -> dict[str, Any]:
    """What a ``learner`` that was just fitted must keep. If ``hurried``, max_time may have cut it short."""
    model = learner._model()
    if getattr(learner, "probability", False):
        return _ranked(*_of_folds(model, task, held_out))
    rows = np.random.default_rng(task.seed).permutation(len(task.y))[:_MOST_ROWS]
    if not isinstance(learner, LowRankMachine):
        return {"rows": needed_rows(learner, points, task, rows, hurried)}
    scores, y = model.scores(sample := points[rows]), task.y[rows]
    with serial_blas():
        scores += low_rank_changes(model, scores, y, learner.C * task.row_weights[rows], len(task.y))
        return _of_scores(model, sample, scores, y, task.weights[rows])


def with_errors(kept: dict[str, Any], preparation: Any, learner: Any) -> dict[str, Any]:
    """From what `after_fit` gave: the ``errors`` in order, their ``weights``, and a quantity's ``spread``."""
    if (rows := kept.get("rows")) is None:
        return kept
    with serial_blas():
        points, scores = held_out_scores(rows, preparation, learner)
        return _of_scores(learner._model(), points, scores, rows["y"], rows["weights"])


def of_predictions(found: Predictions, classes: Any, n_groups: int | None) -> dict[str, Any]:
    """From a cross-validation of whole fits. These errors are ``plain``: distances, or minus probabilities.

    They get no spread, which would learn each group's error and know nothing of a new group's. A group's
    rows may all err together, so with ``n_groups`` a group has the weight that a row otherwise has.
    """
    if classes is None:
        errors = abs(found.y - found.labels)
    else:
        assert found.scores is not None
        # A fold that never saw a class gave it no chance.
        errors = -np.nan_to_num(found.scores[np.arange(len(found.y)), np.searchsorted(classes, found.y)])
    weights = np.full(len(errors), (n_groups or len(errors)) / len(errors))
    return _ranked(errors, weights) | {"plain": True, "in_groups": bool(n_groups)}


def intervals(kept: dict[str, Any], model: Model, points: Matrix, coverage: float) -> Floats:
    assert isinstance(model.functions, KernelFunctions)
    bound, predictions = _bound(kept, coverage, "interval is infinite"), model.predict(points)
    spreads = 1 if "plain" in kept else spread_at(kept["spread"], model.functions.kernel, points, predictions)
    return np.column_stack([predictions - bound * spreads, predictions + bound * spreads])


def sets(kept: dict[str, Any], model: Model, points: Matrix, coverage: float) -> Flags:
    bound = _bound(kept, coverage, "set has all the classes")
    if "plain" in kept:
        return np.asarray(-model.predict_proba(points) <= bound)
    return np.asarray(
        model._convert(points, lambda scores: _odds_against(model, scores) <= bound, model.calibration)
    )


def check_coverage(coverage: Any) -> None:
    if not (isinstance(coverage, Real) and 0 < float(coverage) < 1):
        raise ValueError(f"The coverage must be a share between 0 and 1, such as 0.9, and not {coverage!r}.")


def _bound(kept: dict[str, Any], coverage: float, outcome: str) -> float:
    """The new row counts as one more, of a typical weight, whose error might be the largest."""
    totals = np.cumsum(np.r_[kept["weights"], 1.0])
    # A coverage of 0.9 needs nine errors of nine, whichever way the product is rounded.
    reach = coverage * (1 - 1e-12)
    rank = totals.searchsorted(reach * totals[-1])
    if rank < len(kept["errors"]):
        return float(kept["errors"][rank])
    unit, how = ("groups", ", with --folds 5") if kept.get("in_groups") else ("rows", "")
    warnings.warn(
        f"A coverage of {coverage:g} takes {math.ceil(reach / (1 - coverage)):,} held-out {unit}, and this "
        f"model has {totals[-1] - 1:,.0f}. So every {outcome}. Ask for less, or train on more {unit}{how}.",
        stacklevel=5,
    )
    return np.inf


def _ranked(errors: Floats, weights: Floats) -> dict[str, Any]:
    order = np.argsort(errors, kind="stable")
    return {"errors": errors[order], "weights": weights[order]}


def _of_scores(model: Model, points: Matrix, scores: Floats, y: Any, weights: Floats) -> dict[str, Any]:
    """From the held-out ``scores`` of some ``points``."""
    if model.classes is not None:
        return _ranked(_odds_against(model, scores.T)[np.arange(len(y)), y], weights)
    assert isinstance(model.functions, KernelFunctions)
    predictions = scores[:, 0]
    errors, shifts = abs(y - predictions), abs(model.predict(points) - predictions)
    spread, spreads = fit_spread(model.functions.kernel, points, predictions, shifts, errors, weights)
    return _ranked(errors / spreads, weights) | {"spread": spread}


def _of_folds(model: Model, task: Task, held_out: HeldOut | None) -> tuple[Floats, Floats]:
    """The errors and weights of the rows that were held out to fit the probabilities."""
    if held_out is None:  # time ran out
        return np.empty(0), np.empty(0)
    k, missing = task.n_classes, np.isnan(held_out.scores)
    known = ~(missing.all(axis=0) if _in_pairs(model) else missing.any(axis=0))
    rows, scores = held_out.rows[known], held_out.scores[:, known]
    y: Indices = task.y[rows]
    if pairs := _in_pairs(model):
        logs = log_odds_of_rivals(pairs.A, pairs.B, scores, y, np.arange(k), k)
        errors = _odds(logs.max(axis=1, where=np.arange(k) != y[:, None], initial=-np.inf))
    else:
        errors = _odds_against(model, scores)[np.arange(len(y)), y]
    # A class's only row cannot be held out, and a model without it would do its worst on it.
    counts = np.bincount(task.y)
    errors[counts[y] == 1] = errors.max(initial=0)
    # The folds score a larger share of a rare class.
    weights = task.weights[rows] * counts[y] / np.bincount(y)[y]
    return errors, weights * len(y) / max(counts[np.unique(y)].sum(), 1)


def _in_pairs(model: Model) -> Coupling | None:
    """The sigmoids of a model that has a function for each pair of over two classes."""
    in_pairs = isinstance(model.functions, KernelFunctions) and model.functions.in_pairs
    return model.calibration if in_pairs and isinstance(model.calibration, Coupling) else None


def _odds_against(model: Model, scores: Floats) -> Floats:
    """A row for each point, and a column for each class.

    Folds score a row only in the pairs of its own class, so in pairs these are the strongest rival's odds.
    """
    if pairs := _in_pairs(model):
        return _odds(-worst_scores(-(pairs.A[:, None] * scores + pairs.B[:, None]), pairs.n_classes).T)
    assert model.calibration
    return np.expm1(np.minimum(-model.calibration.log_probabilities(model.rule, scores), LARGEST_LOG_ODDS))


def _odds(logs: Floats) -> Floats:
    return np.exp(np.minimum(logs, LARGEST_LOG_ODDS))
