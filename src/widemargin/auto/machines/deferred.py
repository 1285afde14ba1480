"""The held-out scores of an exact kernel model. They take as long as its fit, so they wait until wanted.

`first_order` takes a row out of the final fit, but a learnt kernel has seen that row too. On a small table
this matters: intervals for 90% would hold about 82% of new rows. So there the kernel is learnt again without
each third of the rows, and that third is scored by a fit with that kernel.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices, Matrix
from widemargin.auto.machines.first_order import exact_changes
from widemargin.auto.machines.learnt import learnt_machine
from widemargin.auto.machines.task import Task
from widemargin.engines.array.values import joined
from widemargin.io.table_features import TableFeatures

# With more rows, a kernel that has seen them all costs a coverage of 0.9 about 0.01 or less.
_MOST_ROWS_TO_RELEARN = 1000
# Each fold takes as long as the whole fit. A kernel needs far fewer rows than the final fit does.
_FOLDS = 3


def needed_rows(learner: Any, points: Matrix, task: Task, rows: Indices, hurried: bool) -> dict[str, Any]:
    """What `held_out_scores` needs of these ``rows``. The model has the points of its support vectors."""
    vectors = np.flatnonzero(np.isin(learner.support_, rows))
    others = rows[~np.isin(rows, learner.support_)]
    rows = np.r_[learner.support_[vectors], others]
    kept = {"vectors": vectors, "others": points[others], "y": task.y[rows], "weights": task.weights[rows]}
    kept["costs"] = learner.C * task.row_weights[learner.support_]
    # A kernel that is learnt at leisure would flatter one whose learning was cut short.
    return kept | {"relearns": len(task.y) <= _MOST_ROWS_TO_RELEARN and not hurried}


def held_out_scores(kept: dict[str, Any], preparation: Any, learner: Any) -> tuple[Matrix, Floats]:
    """The points of the rows that were ``kept``, and a row of scores for each."""
    model, vectors = learner._model(), kept["vectors"]
    points = joined(model.functions.vectors[vectors], kept["others"])
    scores = model.scores(points)
    scores[: len(vectors)] += exact_changes(model, kept["costs"], learner.n_jobs)[vectors]
    if kept["relearns"] and isinstance(preparation, TableFeatures):
        folds = np.random.default_rng(0).permutation(len(scores)) % _FOLDS
        for held in (folds == fold for fold in range(_FOLDS)):
            if (found := _with_new_kernel(kept, points, ~held, preparation, learner)) is not None:
                scores[held] = found[held]
    return points, scores


def _with_new_kernel(
    kept: dict[str, Any], points: Floats, seen: Any, features: TableFeatures, learner: Any
) -> Floats | None:
    """Every row's held-out scores, under a kernel of the rows that are ``seen``. None if it has no rows."""
    y, classes = kept["y"], getattr(learner, "classes_", None)
    factors = None if classes is None or not learner.class_weight else learner.class_weight.values()
    by_code = None if factors is None else dict(enumerate(factors))
    task = Task(y, kept["weights"], classes is not None, by_code, 0, learner.n_jobs, lambda: math.inf, float)
    if not len(rows := replace(task, weights=task.weights * seen).drawn):
        return None
    other, reserve = learnt_machine(
        points[rows], features, replace(task, y=y[rows], weights=np.ones(len(rows)))
    )
    other.set_params(kernel=other.kernel + reserve, n_jobs=task.n_jobs).fit(points, y, task.row_weights)
    scores: Floats = (model := other._model()).scores(points)
    scores[other.support_] += exact_changes(model, other.C * task.row_weights[other.support_], task.n_jobs)
    return scores
