"""The permutation test of ``--permutations``: how often shuffled labels score as well as the real ones."""

import math
import warnings
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from dataclasses import replace

import numpy as np

from widemargin._arrays import Indices, pieces
from widemargin.auto.observer import Advance
from widemargin.auto.scorer import Predictions
from widemargin.auto.study import Study
from widemargin.auto.summary import Summary
from widemargin.io.phrases import counted

# So many shuffles share their fits. More would gain little, and would leave the progress bar standing.
_SHUFFLES_AT_ONCE = 100


def permutation_summary(study: Study, found: Predictions, advance: Advance) -> Summary | None:
    """``found`` are the predictions of the real labels. None if there was no time for one shuffle."""
    metric, score, scores = study.scorer.metric, study.scorer.value(found), []
    with warnings.catch_warnings(action="ignore"), suppress(ValueError):  # which says that time is up
        for shuffled in _shuffled_predictions(study, np.unique(np.asarray(found.folds)).tolist()):
            if len(shuffled.y) < len(found.y):
                break
            scores.append(
                study.scorer.value(shuffled if study.threshold is None else study.threshold.applied(shuffled))
            )
            advance(len(scores) / study.plan.permutations)
    if not scores or math.isnan(score):
        study.observer.note("No permutation test: there was no score, or no time for one shuffle.")
        return None
    # A shuffle without a score counts against the model.
    matches = np.count_nonzero(~(metric.sign * np.array(scores) < metric.sign * score))
    p = (matches + 1) / (len(scores) + 1)
    line = f"p = {p:.3g}: {matches:,} of {counted(len(scores), 'shuffle')} of the labels scored as well"
    return Summary([line], {"p_value": p, "permutations": len(scores)})


def _shuffled_predictions(study: Study, folds: list[int]) -> Iterator[Predictions]:
    random, (units, blocks) = np.random.default_rng(study.plan.seed), _exchangeable(study)
    firsts = np.unique(units, return_index=True)[1]
    in_order = blocks[firsts].argsort(kind="stable")
    for part in pieces(study.plan.permutations, _SHUFFLES_AT_ONCE):
        orders = []
        for _ in range(part.start, part.stop):
            sources = np.empty_like(firsts)
            sources[in_order] = firsts[np.lexsort([random.random(len(firsts)), blocks[firsts]])]
            orders.append(sources[units])
        if shared := study.shared_predictions(study.pipeline, orders):
            yield from shared
            continue
        for order in orders:
            other = copy(study)
            other.data = replace(study.data, y=study.data.y[order])
            yield other.cross_predict(study.pipeline, study.limit, lambda share: None, folds)


def _exchangeable(study: Study) -> tuple[Indices, Indices]:
    """For each row: its unit, whose rows get one label together, and the block that the label comes from.

    Groups whose labels vary are shuffled within, and others trade their labels whole, as a row's copies do.
    Stratified folds were chosen by the real labels, so labels stay within their folds, or only the real ones
    would be even.
    """
    y, rows = study.data.y, np.arange(len(study.data.y))
    units = rows if study.copies is None else study.copies
    if study.plan.group is not None:
        units = study.splitter.groups()
    if not np.array_equal(y, y[np.unique(units, return_index=True)[1][units]]):
        return rows, units
    blocks = 0 * rows
    for place, (_, held_out) in enumerate(
        study.folds if study.scorer.classes is not None and not study.plan.each_alone else ()
    ):
        blocks[held_out] = place
    return units, blocks
