"""How much each of a table's columns moves a model's scores."""

from typing import Any

import numpy as np

from widemargin._arrays import Floats, dense
from widemargin.io.preprocessing import Preprocessor
from widemargin.models.linear import LinearFunctions

# Each column is changed in up to this many rows. A wide model gets fewer, to make about the second number.
_MOST_ROWS, _ROWS_IN_ALL, _FEWEST_ROWS = 512, 32_768, 16


def importances(preparation: Preprocessor, learner: Any) -> Floats:
    """For each of the input columns of ``preparation``, its share of the total.

    A kernel model is scored on some support vectors, with one column at a time taken from other vectors, and
    the measure is the root mean square of the scores' change. A linear model's is the length of the column's
    weights.
    """
    model, columns, width = learner._model(), preparation._feature_columns(), preparation.n_features_in_
    functions, squares = model.functions, np.zeros(width)
    if isinstance(functions, LinearFunctions):
        squares += np.bincount(columns, np.square(dense(functions.weights)).sum(axis=0), width)
    elif count := functions.vectors.shape[0]:
        size = np.clip(_ROWS_IN_ALL // width, _FEWEST_ROWS, _MOST_ROWS)
        rows, others = (
            dense(functions.vectors[at]) for at in np.random.default_rng(0).integers(count, size=(2, size))
        )
        scores = model.scores(rows)
        for column in np.unique(columns[(rows != others).any(axis=0)]):
            squares[column] = np.square(
                model.scores(np.where(columns == column, others, rows)) - scores
            ).sum()
    return np.asarray(np.sqrt(squares) / (np.sqrt(squares).sum() or 1.0))
