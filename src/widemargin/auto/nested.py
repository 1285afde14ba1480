"""Cross-validation of ``--tune`` itself: no row has a say in the settings of the model that predicts it.

The search is run again without the rows that are to be scored. To save time, several folds may share one such
search, which then sees only the rows that all of them train on.
"""

import warnings
from contextlib import nullcontext, suppress
from functools import reduce

import numpy as np

from widemargin.auto.observer import Advance, Observer
from widemargin.auto.scorer import Predictions
from widemargin.auto.study import Study
from widemargin.auto.time_limit import SEARCH_SHARE, TimeLimit
from widemargin.auto.tuning import tune

# With fewer rows than this a search is quick, and needs all the rows that it can get.
_FEW_ROWS, _SEARCHES_OF_FEW_ROWS = 1000, 5
# With more, two searches see about half of the rows each. Together they cost less than one of all the rows.
_SEARCHES_OF_MANY_ROWS = 2
_SILENT = Observer(lambda note: None, lambda stage: nullcontext(lambda share: None))


def nested_predictions(study: Study, limit: TimeLimit, advance: Advance) -> Predictions:
    """Of the folds that there is time for. Their labels follow any threshold."""
    n_folds, found = len(study.folds), list[Predictions]()
    count = min(n_folds, _SEARCHES_OF_FEW_ROWS if len(study.data.y) < _FEW_ROWS else _SEARCHES_OF_MANY_ROWS)
    for place in range(count):
        folds = range(place * n_folds // count, (place + 1) * n_folds // count)
        own = limit.part(1 / (count - place))
        part = study.on(reduce(np.intersect1d, [study.folds[fold][0] for fold in folds]), _SILENT)
        # Where these rows are too few to choose by, or time runs out, the defaults stay.
        with warnings.catch_warnings(action="ignore"):
            with suppress(ValueError):
                tune(part, own.part(SEARCH_SHARE))
            with suppress(ValueError):
                part.tune_threshold(own.part(SEARCH_SHARE))
        try:
            predicted = study.cross_predict(part.pipeline, limit, lambda share: None, folds)
        except ValueError:
            if not found or limit.left():
                raise
            break
        found.append(predicted if part.threshold is None else part.threshold.applied(predicted))
        advance((place + 1) / count)
    return Predictions.joined(found)
